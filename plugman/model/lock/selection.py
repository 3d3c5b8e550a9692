"""Which locked plugins this machine installs, and which of those the host loads."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from plugman.model.builtin import BUILTINS
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import name_clashes
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.graph import chain_to, reachable, show_chain
from plugman.model.manifest import Manifest


class Selected(NamedTuple):
    locked: LockedPlugin
    enabled: bool
    direct: bool


Selection: TypeAlias = Mapping[PluginId, Selected]


def select(manifest: Manifest, lock: Lockfile) -> Selection:
    """A dependency is enabled exactly when something enabled needs it."""
    lock, asked = _with_builtins(manifest, lock), manifest.wanted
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


def _with_builtins(manifest: Manifest, lock: Lockfile) -> Lockfile:
    """A name that plugman does not ship may be a built-in plugin of a program that embeds it."""
    for id in sorted(manifest.builtins.keys() & BUILTINS.keys()):
        if BUILTINS[id].is_available():
            lock = {**lock, id: BUILTINS[id].block()}
            for clash in name_clashes(lock):
                raise Invalid(clash.message, f"run `plugman remove {id}`")
    return lock
