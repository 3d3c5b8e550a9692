"""Recomputing what locked plugins run from their files, whichever scanner wrote their blocks."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from plugman.context import Context
from plugman.installer.changes import PluginChange
from plugman.installer.fetch import fetch
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.manifest import Manifest
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.reporter import Reporter
from plugman.model.tree.files import Tree
from plugman.store.cache import Cache


def recompute(context: Context, blocks: Collection[LockedPlugin]) -> dict[PluginId, LockedPlugin]:
    """The blocks that the files call for, of the plugins whose files are on this machine."""
    return {each.id: true for each in blocks if (true := _from_disk(context, each))}


def fetch_and_recompute(
    context: Context, manifest: Manifest, blocks: Collection[LockedPlugin]
) -> dict[PluginId, LockedPlugin]:
    """Like `recompute`, but it fetches what is missing, and fails if it cannot."""
    found = recompute(context, blocks)
    missing = [each for each in blocks if each.id not in found]
    files = fetch(context, manifest, missing)
    return found | {each.id: from_tree(each, files[each.id].tree) for each in missing}


def with_scanned_runs(lock: Lockfile, recomputed: Lockfile) -> Lockfile:
    return {id: b.with_runs_of(recomputed[id]) if id in recomputed else b for id, b in lock.items()}


def rescanned(context: Context, locked: LockedPlugin) -> LockedPlugin:
    """With the `runs` that its files show, if they are on this machine."""
    return locked.with_runs_of(_from_disk(context, locked) or locked)


def rescanned_moves(context: Context, moves: Sequence[PluginChange]) -> list[PluginChange]:
    """So that a summary lists all that was installed, even where the lock does not."""
    return [
        move._replace(new=rescanned(context, move.new))
        if move.new and not move.new.has_current_scanner
        else move
        for move in moves
    ]


def of_other_scanners(lock: Lockfile) -> list[LockedPlugin]:
    """The blocks that can be installed though their `runs` leave something out."""
    return [each for each in lock.values() if not each.has_current_scanner]


def _from_disk(context: Context, locked: LockedPlugin) -> LockedPlugin | None:
    if locked.editable:
        return None
    # Silent about damage, since nothing is going to be replaced here.
    cached = Cache(context.home, Reporter()).get(locked)
    installed = None if cached else context.environment.working_copy(locked).inspect()
    tree = cached.tree if cached else installed and installed.published
    with suppress(Invalid):
        return None if tree is None else from_tree(locked, tree)
    return None


def from_tree(locked: LockedPlugin, tree: Tree) -> LockedPlugin:
    return locked.recomputed(Components(Plugin(locked.id, tree, locked.resolved.entry)))
