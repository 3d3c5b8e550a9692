"""Recomputing what locked plugins run from their files, whichever scanner wrote their blocks."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from plugman.context import Context
from plugman.installer.changes import Move
from plugman.installer.fetch import obtain
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.entry import Lock, Locked
from plugman.model.manifest import Manifest
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.reporter import Events
from plugman.model.tree.files import Tree
from plugman.store.cache import Cache


def recompute(context: Context, blocks: Collection[Locked]) -> dict[PluginId, Locked]:
    """The blocks that the files call for, of the plugins whose files are on this machine."""
    return {each.id: true for each in blocks if (true := _from_disk(context, each))}


def fetch_and_recompute(
    context: Context, manifest: Manifest, blocks: Collection[Locked]
) -> dict[PluginId, Locked]:
    """Like `recompute`, but it fetches what is missing, and fails if it cannot."""
    found = recompute(context, blocks)
    missing = [each for each in blocks if each.id not in found]
    files = obtain(context, manifest, missing)
    return found | {each.id: from_tree(each, files[each.id].tree) for each in missing}


def with_scanned_runs(lock: Lock, recomputed: Lock) -> Lock:
    return {id: b.with_runs_of(recomputed[id]) if id in recomputed else b for id, b in lock.items()}


def rescanned(context: Context, locked: Locked) -> Locked:
    """With the `runs` that its files show, if they are on this machine."""
    return locked.with_runs_of(_from_disk(context, locked) or locked)


def rescanned_moves(context: Context, moves: Sequence[Move]) -> list[Move]:
    """So that a summary lists all that was installed, even where the lock does not."""
    return [
        move._replace(new=rescanned(context, move.new))
        if move.new and not move.new.has_current_scanner
        else move
        for move in moves
    ]


def of_other_scanners(lock: Lock) -> list[Locked]:
    """The blocks that can be installed though their `runs` leave something out."""
    return [each for each in lock.values() if not each.has_current_scanner]


def _from_disk(context: Context, locked: Locked) -> Locked | None:
    if locked.editable:
        return None
    # Silent about damage, since nothing is going to be replaced here.
    cached = Cache(context.home, Events()).get(locked)
    installed = None if cached else context.environment.working_copy(locked).inspect()
    tree = cached.tree if cached else installed and installed.published
    with suppress(Invalid):
        return None if tree is None else from_tree(locked, tree)
    return None


def from_tree(locked: Locked, tree: Tree) -> Locked:
    return locked.recomputed(Components(Plugin(locked.id, tree, locked.offer.entry)))
