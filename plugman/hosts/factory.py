"""Which hosts a project serves: those that its manifest names, and any that it has just left."""

import importlib
from collections.abc import Collection

from plugman.hosts.base import Caveat, Host, Target
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import PlugmanError
from plugman.model.lock.selection import Selection
from plugman.system.atomic import write_file
from plugman.system.inputs import Inputs

# Imported only when chosen.
_CLASSES = {
    "agents-skills": "agents_skills.AgentsSkills",
    "claude": "claude.host.ClaudeCode",
    "codex": "codex.Codex",
    "copilot": "copilot.Copilot",
}


def host_class(name: str) -> type[Host]:
    module, _, class_name = _CLASSES[name].rpartition(".")
    found: type[Host] = getattr(importlib.import_module(f"plugman.hosts.{module}"), class_name)
    return found


def any_obeys_managed_settings(names: Collection[str]) -> bool:
    return any(host_class(name).obeys_managed_settings for name in names)


def hosts_of(target: Target, chosen: Collection[str]) -> dict[str, Host]:
    served = {marker.name for marker in target.environment.folder.glob("hosts/*")}
    return {
        name: _Served(target, name, is_chosen=name in chosen)
        for name in _CLASSES
        if name in chosen or name in served
    }


class _Served(Host):
    """Marks the host as served, so that once it is dropped it is handed the empty set."""

    def __init__(self, target: Target, name: str, *, is_chosen: bool) -> None:
        self._host = host_class(name)(target)
        self._marker = target.environment.folder / "hosts" / name
        self._is_chosen = is_chosen

    def prepare(self, selection: Selection) -> None:
        if not self._is_chosen:
            return
        was_served = self._marker.exists()
        write_file(self._marker, b"")
        try:
            self._host.prepare(selection)
        except PlugmanError:
            # Or a host that refused its first set would go on refusing after it is dropped.
            write_file(self._marker, b"" if was_served else None)
            raise

    def finish(self, selection: Selection) -> None:
        if not self._is_chosen:
            self.stop_checking()
        self._host.finish(selection if self._is_chosen else {})
        write_file(self._marker, b"" if self._is_chosen else None)

    def stop_checking(self) -> None:
        self._host.stop_checking()

    def forget(self) -> None:
        self._host.forget()

    def is_up_to_date(self, selection: Selection) -> bool:
        return self._is_chosen and self._host.is_up_to_date(selection)

    def check(self, selection: Selection) -> list[Diagnostic]:
        return self._host.check(selection if self._is_chosen else {})

    def advise(self, selection: Selection) -> None:
        if self._is_chosen:
            self._host.advise(selection)

    def add_inputs(self, inputs: Inputs, selection: Selection) -> None:
        self._host.add_inputs(inputs, selection)

    def not_loaded(self, selection: Selection) -> list[Diagnostic]:
        return self._host.not_loaded(selection) if self._is_chosen else []

    def caveats(self, selection: Selection) -> list[Caveat]:
        return self._host.caveats(selection) if self._is_chosen else []

    def command(self, selection: Selection, arguments: list[str]) -> list[str]:
        return self._host.command(selection, arguments)
