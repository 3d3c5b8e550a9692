"""On a disk that can clone, a working copy shares the cache's blocks, and never its fate."""

import ctypes
import os
import shlex
import shutil
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from plugman.model.folders import write_tree, written_tree
from plugman.model.trees import File
from support.files import Executable
from support.tools import require
from support.world import PLUGMAN

KILOBYTES = 8000


@pytest.mark.needs("linux")
def test_a_second_project_takes_no_room_on_xfs_and_an_edit_stays_in_one(world, market, project):
    """Only root can mount an image. Anyone else gets tmpfs, which cannot clone."""
    content = os.urandom(KILOBYTES * 1024)
    market.publish("big", files={"data": content, "tool": Executable("x" * 300_000)})
    second, image = world.project(machine=project.machine), world.folder / "disk"
    with image.open("wb") as file:
        file.truncate(320 * 2**20)
    subprocess.run([require("mkfs.xfs"), "-q", image], check=True)
    project.machine.plugman_home.mkdir()
    script = f"""
        plugman() {{ {shlex.join(PLUGMAN)} "$@" >&2; }}
        used() {{ sync -f "$PLUGMAN_HOME"; df --output=used "$PLUGMAN_HOME" | tail -1; }}
        mount -o loop {image} "$PLUGMAN_HOME" || mount -t tmpfs none "$PLUGMAN_HOME"
        stat -f -c %T "$PLUGMAN_HOME"
        plugman install big@m
        edited=$(find "$PLUGMAN_HOME/envs" -name data)
        printf edit | dd of="$edited" conv=notrunc
        used
        cp plugman.toml plugman.lock {second.path}
        (cd {second.path}; plugman sync; plugman verify)
        used
        plugman verify || echo damaged
    """
    user = ["--map-root-user"] if os.geteuid() else []

    done = subprocess.run(
        [require("unshare"), "--mount", *user, "sh", "-ec", script],
        cwd=project.path,
        env=project.machine.variables(),
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    disk, before, after, verdict = done.stdout.split()
    assert round((int(after) - int(before)) / KILOBYTES) == {"xfs": 0, "tmpfs": 1}[disk]
    assert verdict == "damaged"
    assert "will be replaced" not in done.stderr


@pytest.mark.needs("modes")
def test_a_clone_on_macos_gets_its_own_mode_and_is_hashed_itself(tmp_path, monkeypatch):
    """The stand-in does what `man 2 clonefile` says: it needs a new name, and copies the mode."""
    cloned = []

    def clonefile(source, target, flags):
        assert not os.path.lexists(target)
        shutil.copy2(source, target)
        cloned.append(os.path.basename(target))
        return 0

    cache, copy = tmp_path / "cache", tmp_path / "copy"
    records = write_tree({"data": File.of(b"one"), "tool": File.of(b"two", "exec")}, cache)
    modes = {name: stat.S_IMODE((cache / name).stat().st_mode) for name in records}
    (cache / "data").write_bytes(b"changed")
    for name in records:
        (cache / name).chmod(0o444)

    with monkeypatch.context() as patched:
        patched.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(clonefile=clonefile))
        patched.setattr(sys, "platform", "darwin")
        written = write_tree(written_tree(cache, records), copy)

    assert {b"data", b"tool"} <= set(cloned)
    assert [name for name in records if written[name] != records[name]] == ["data"]
    assert {name: stat.S_IMODE((copy / name).stat().st_mode) for name in records} == modes
