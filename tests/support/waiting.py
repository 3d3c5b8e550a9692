"""Waiting for something that another process or task brings about."""

import time

import anyio
import psutil

from support.platforms import has


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def sync_until_noted(project):
    """Until it has left the fast path's note, on a platform that has one."""
    notes = project.machine.plugman_home / "settled"
    wait_until(lambda: project.ok("sync") and (any(notes.glob("*")) or not has("change times")))
