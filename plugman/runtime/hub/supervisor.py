"""Runs a server so that neither it nor its children outlive plugman, even if plugman is killed.

usage: python -I -S supervisor.py PARENT_PID PROGRAM [ARGUMENT...]

It must be started as the leader of a new process group, and ends by killing that group.
"""

import os
import signal
import sys
import time
from contextlib import suppress

assert sys.platform != "win32"

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 1


def main(parent: int, line: list[str]) -> None:
    orphaned_at: float | None = None

    def watch_parent(*_: object) -> None:
        nonlocal orphaned_at
        if orphaned_at is None and os.getppid() != parent:
            orphaned_at = time.monotonic()
            os.killpg(os.getpid(), signal.SIGTERM)
        elif orphaned_at is not None and time.monotonic() > orphaned_at + _GRACE_SECONDS:
            os.killpg(os.getpid(), signal.SIGKILL)

    # The server gets this signal too, and the supervisor stays to clean up after it.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGALRM, watch_parent)
    try:
        server = os.posix_spawnp(line[0], line, os.environ, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        sys.exit(f"cannot run {line[0]}: {error.strerror}")
    os.closerange(0, 2)
    signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)
    status = os.waitstatus_to_exitcode(os.waitpid(server, 0)[1])
    if status:
        ending = f"exited with status {status}" if status > 0 else f"killed by signal {-status}"
        with suppress(OSError):
            os.write(2, f"\n({ending})\n".encode())
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
