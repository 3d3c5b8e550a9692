"""Why a plugin's Node packages could not be installed, where trying again would end the same way.

node/<plugin's digest>-failure   the cause and hints, and the package manager that was on `PATH`
"""

import json
from contextlib import suppress
from pathlib import Path

from plugman.model.lock.entry import LockedPlugin
from plugman.model.tree.digest import short
from plugman.store.home import Home
from plugman.system.atomic import write_file
from plugman.system.inputs import being_recorded
from plugman.system.programs import find_program


def save_failure(home: Home, locked: LockedPlugin, manager: str, reason: list[str]) -> None:
    with suppress(OSError):
        write_file(
            _file(home, locked), json.dumps([manager, find_program(manager), reason]).encode()
        )


def forget_failure(home: Home, locked: LockedPlugin) -> None:
    write_file(_file(home, locked), None)


def standing_failure(home: Home, locked: LockedPlugin) -> list[str] | None:
    """The cause and its hints, unless another package manager is on `PATH` by now."""
    with suppress(OSError, ValueError, TypeError):
        manager, program, reason = json.loads(_file(home, locked).read_bytes())
        if inputs := being_recorded():
            inputs.add(_file(home, locked))
            inputs.programs.add(manager)
        return list(reason) if find_program(manager) == program else None
    return None


def _file(home: Home, locked: LockedPlugin) -> Path:
    return home.modules / f"{short(locked.digest)}-failure"
