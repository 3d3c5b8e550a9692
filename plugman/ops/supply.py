"""The checked files of locked plugins: from the cache, which is filled first if need be."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plugman.model.ids import PluginId
from plugman.model.lock import Locked
from plugman.model.manifest import Manifest
from plugman.ops.absences import Absences
from plugman.ops.context import Context
from plugman.ops.modules import node_modules
from plugman.ops.origins import CheckedOrigins
from plugman.store.cache import Checked


class Provided(NamedTuple):
    files: Checked
    modules: Checked | None
    """None if npm or bun is missing."""


def obtain(
    context: Context, manifest: Manifest, blocks: Sequence[Locked]
) -> dict[PluginId, Checked]:
    with Absences() as absences:
        return _obtain(context, manifest, blocks, absences)


def check_origins(context: Context, manifest: Manifest, blocks: Iterable[Locked]) -> None:
    """For blocks whose files are not needed: refuse what fetching them would refuse."""
    origins = CheckedOrigins(context, manifest)
    obtain(context, manifest, [b for b in blocks if not b.editable and not origins.holds(b)])


def from_cache(context: Context, manifest: Manifest, locked: Locked) -> Checked | None:
    """Its files, if they need neither a fetch nor a check of their origin."""
    return context.cache.get(locked) if CheckedOrigins(context, manifest).holds(locked) else None


def obtain_with_modules(
    context: Context, manifest: Manifest, blocks: Sequence[Locked]
) -> dict[PluginId, Provided]:
    provided = {}
    with Absences() as absences:
        found = _obtain(context, manifest, blocks, absences)
        for locked in (each for each in blocks if each.id in found):
            with absences.noting(f"the Node packages of {locked}"):
                modules = node_modules(context, manifest, locked, found[locked.id].tree)
                provided[locked.id] = Provided(found[locked.id], modules)
    return provided


def _obtain(
    context: Context, manifest: Manifest, blocks: Sequence[Locked], absences: Absences
) -> dict[PluginId, Checked]:
    found, origins = {}, CheckedOrigins(context, manifest)
    for locked in blocks:
        if origins.holds(locked) and (cached := context.cache.get(locked)):
            context.events.detail(f"{locked}: from the cache")
            found[locked.id] = cached
    if missing := [locked for locked in blocks if locked.id not in found]:
        from plugman.ops.fetching import fetch_into_cache

        found |= fetch_into_cache(context, manifest, missing, origins, absences)
    return found
