"""Which locked plugins this machine installs, and which of those the host loads."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from plugman.model.bans import Ban
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import name_clashes
from plugman.model.lock.entry import (
    BuiltinPlugin,
    EditablePlugin,
    LockedPlugin,
    Lockfile,
    PluginEntry,
)
from plugman.model.lock.graph import chain_to, reachable, show_chain
from plugman.model.manifest import Manifest


class Selected(NamedTuple):
    locked: PluginEntry
    enabled: bool
    direct: bool


class Withheld(Selected):
    """A plugin that a ban keeps from loading. It is neither fetched nor built.

    It stays in the set as a disabled one, so that the hosts go on masking other copies of it.
    """

    ban: Ban
    culprit: PluginId
    """The banned plugin: this one, or one that it depends on."""
    why: str
    was_enabled: bool | None
    """None if that is not known."""

    @classmethod
    def of(cls, selected: Selected, ban: Ban, culprit: PluginEntry) -> "Withheld":
        self = cls(selected.locked, enabled=False, direct=selected.direct)
        self.ban, self.culprit, self.why = ban, culprit.id, ban.verdict(culprit)
        self.was_enabled = selected.enabled
        if culprit.id != self.locked.id:
            self.why = f"{self.locked} needs {culprit}, which is banned"
        return self

    def ban_json(self) -> dict[str, str]:
        return {"plugin": str(self.culprit), "reason": self.ban.reason, "origin": self.ban.origin}


Selection: TypeAlias = Mapping[PluginId, Selected]


def locked_in(selection: Selection) -> dict[PluginId, LockedPlugin]:
    """The plugins with files to check by a digest: all but the editable and the withheld ones."""
    return {
        id: each.locked
        for id, each in selection.items()
        if isinstance(each.locked, LockedPlugin) and not isinstance(each, Withheld)
    }


def withheld_in(selection: Selection) -> dict[PluginId, Withheld]:
    return {id: each for id, each in selection.items() if isinstance(each, Withheld)}


def editables_in(selection: Selection) -> list[EditablePlugin]:
    return [s.locked for s in selection.values() if isinstance(s.locked, EditablePlugin)]


def select(
    manifest: Manifest, lock: Lockfile, find_builtin: Callable[[PluginId], BuiltinPlugin | None]
) -> Selection:
    """A dependency is enabled exactly when something enabled needs it."""
    for builtin in filter(None, map(find_builtin, sorted(manifest.builtins))):
        lock = {**lock, builtin.id: builtin}
        for clash in name_clashes(lock):
            raise Invalid(clash.message, f"run `plugman remove {builtin.id}`")
    asked = manifest.wanted
    roots = {id: w for id, w in sorted(asked.items()) if id in lock and w.applies_here}
    switched_on = [
        id
        for id, wanted in roots.items()
        if (lock[id].default_enabled if wanted.enabled is None else wanted.enabled)
    ]
    enabled = reachable(lock, switched_on)
    for id, wanted in roots.items():
        if wanted.enabled is False and id in enabled:
            chain = chain_to(id, enabled)
            raise Invalid(
                f"{id} cannot be disabled while {chain[0]} needs it ({show_chain(chain)})",
                f"run `plugman disable {chain[0]} {id}`, or `plugman enable {id}`",
            )
    return {
        id: Selected(lock[id], id in enabled, id in asked)
        for id in sorted(reachable(lock, roots), key=str)
    }
