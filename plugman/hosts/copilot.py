"""Copilot CLI, which reads the environment in place, as Claude Code does."""

import os
from collections.abc import Iterator
from pathlib import Path

from plugman.hosts.base import Caveat, Host, safe_path
from plugman.hosts.switches import (
    HostState,
    SwitchTable,
    declaration,
    host_names,
    switched_on,
    switches_for,
)
from plugman.model.trees import name_some
from plugman.project.selection import Selection
from plugman.steps import Step
from plugman.store.claude_files import enabled_plugins
from plugman.store.environment import GLOBAL_NAME, is_project_id, split_id
from plugman.system.snapshot import is_dir

_LOCAL_SETTINGS = ".github/copilot/settings.local.json"
_SHARED_SETTINGS = ".github/copilot/settings.json"


class Copilot(Host):
    program = "copilot"
    has_sessions = True

    def needs(self, selection: Selection) -> Iterator[Step]:
        environment, root = self._environment, self._project.root
        files = [_user_settings()]
        names = host_names(selection) | {id.name for id in self._state.masked}
        record = HostState.load(environment, "copilot")
        # A copy that is off because plugman masked it is still a copy.
        copies = [id for id, was in record.masked.items() if was]
        if not self._project.is_global:
            files += [root / _SHARED_SETTINGS, safe_path(root, _LOCAL_SETTINGS)]
            copies += [f"{id.name}@{GLOBAL_NAME}" for id in (*selection, *self._state.masked)]
        copies += [id for path in files for id in switched_on(path) if not is_project_id(id)]
        yield from self._ignoring(_LOCAL_SETTINGS, before_swap=True)
        yield declaration(files[-1], environment, is_wanted=bool(selection))
        table = SwitchTable(files[-1], environment, record, self._is_of_this_home)
        yield from table.needs(selection, switches_for(selection, environment, names, copies))

    def warnings(self, selection: Selection) -> Iterator[Caveat]:
        yield from super().warnings(selection)
        if selection and self._is_nested():
            yield Caveat(
                "plain `copilot` reads its settings at the repository's root, not here",
                "run `plugman run copilot` to start it with this folder's plugins",
            )
            if others := self._unmaskable(selection):
                yield Caveat(
                    f"Copilot loads {name_some(others)} here too, even under `plugman run`",
                    "disable those that you do not want where they are installed",
                )

    def command(self, selection: Selection, arguments: list[str]) -> list[str]:
        active = {} if self._is_nested() else self._environment.active()
        added = (each for id, each in selection.items() if each.enabled and each != active.get(id))
        folders = (self._environment.for_one_session(each.locked) for each in added)
        return ["copilot", *(f"--plugin-dir={folder}" for folder in folders), *arguments]

    def _unmaskable(self, selection: Selection) -> list[str]:
        """Return the outer project's plugins and the second copies that load in a nested one."""
        assert self._checkout
        root, names = self._checkout.root, host_names(selection)
        files = _user_settings(), root / _SHARED_SETTINGS, root / _LOCAL_SETTINGS
        switches = {id: on for path in files for id, on in enabled_plugins(path).items()}
        loaded = sorted(id for id, on in switches.items() if on)
        return [id for id in loaded if is_project_id(id) or split_id(id).name in names]

    def _is_nested(self) -> bool:
        return self._checkout is not None and self._checkout.root != self._project.root

    def _is_of_this_home(self, environment: str) -> bool:
        return is_dir(self._environment.home.environments / environment)


def _user_settings() -> Path:
    return Path(os.environ.get("COPILOT_HOME") or Path.home() / ".copilot", "settings.json")
