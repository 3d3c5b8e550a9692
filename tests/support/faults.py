"""Stopping a command in the middle, and judging what it left."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from support.files import read, read_json, remove_tree
from support.platforms import needs
from support.world import Result

SABOTEUR = [sys.executable, "-P", str(Path(__file__).with_name("saboteur.py"))]


def sabotaged(project, fault, step, *arguments, env=None):
    if fault == "kill":
        needs("signals")
    done = subprocess.run(
        [*SABOTEUR, fault, str(step), *map(str, arguments)],
        cwd=project.path,
        env=project.machine.variables(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def host_view(project):
    """The files of each plugin that Claude Code would load here, found the way it finds them."""
    registry = project.machine.claude_home / "plugins/known_marketplaces.json"
    view = {}
    for name, record in read_json(registry).items() if registry.exists() else ():
        root = Path(record["installLocation"])
        for entry in read_json(root / ".claude-plugin/marketplace.json")["plugins"]:
            if project.switches().get(f"{entry['name']}@{name}"):
                view[entry["name"]] = read(root / entry["source"])
    return view


def leftovers(*folders):
    patterns = "*.tmp", ".staging/*", ".plugman-*", "pending.json"
    return [path for folder in folders for each in patterns for path in folder.rglob(each)]


def processes_of(machine):
    """Those that still run with this scratch home."""
    seen = (each.info for each in psutil.process_iter(["environ", "cmdline"]))
    return [e["cmdline"] for e in seen if (e["environ"] or {}).get("HOME") == str(machine.home)]


class Snapshot:
    """Folders that can be put back as they were, at the same paths."""

    def __init__(self, world, *folders):
        self._copies = {folder: world.new_folder("snapshot") / "copy" for folder in folders}
        for folder, copy in self._copies.items():
            shutil.copytree(folder, copy, symlinks=True)

    def restore(self):
        for folder, copy in self._copies.items():
            remove_tree(folder)
            shutil.copytree(copy, folder, symlinks=True)


def thorough():
    """Whether to try every step, and not just a seeded few."""
    return bool(os.environ.get("PLUGMAN_TEST_THOROUGH"))
