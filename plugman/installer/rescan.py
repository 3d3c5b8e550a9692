"""Recomputing what locked plugins run from their files, whichever scanner wrote their entries."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from plugman.installer.changes import PluginChange
from plugman.installer.fetch import Fetcher
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.plugin.components import Components
from plugman.model.reporter import Reporter
from plugman.model.text import count
from plugman.model.tree.files import Tree
from plugman.store.cache import Cache
from plugman.store.environment import Environment


def recompute(
    environment: Environment, entries: Collection[LockedPlugin]
) -> dict[PluginId, LockedPlugin]:
    """The entries that the files call for, of the plugins whose files are on this machine."""
    return {each.id: actual for each in entries if (actual := _from_disk(environment, each))}


def fetch_and_recompute(
    environment: Environment, fetcher: Fetcher, entries: Collection[LockedPlugin]
) -> dict[PluginId, LockedPlugin]:
    """Like `recompute`, but it fetches what is missing, and fails if it cannot."""
    found = recompute(environment, entries)
    missing = [each for each in entries if each.id not in found]
    files = fetcher.fetch(missing)
    return found | {each.id: from_tree(each, files[each.id].tree) for each in missing}


def with_scanned_runs(lock: Lockfile, recomputed: Lockfile) -> Lockfile:
    return {id: b.with_runs_of(recomputed[id]) if id in recomputed else b for id, b in lock.items()}


def rescanned(environment: Environment, locked: LockedPlugin) -> LockedPlugin:
    """With the `runs` that its files show, if they are on this machine."""
    return locked.with_runs_of(_from_disk(environment, locked) or locked)


def rescanned_moves(environment: Environment, moves: Sequence[PluginChange]) -> list[PluginChange]:
    """So that a summary lists all that was installed, even where the lockfile does not."""
    return [
        move._replace(new=rescanned(environment, move.new))
        if isinstance(move.new, LockedPlugin) and not move.new.has_current_scanner
        else move
        for move in moves
    ]


def of_other_scanners(lock: Lockfile) -> list[LockedPlugin]:
    """The entries that can be installed though their `runs` leave something out."""
    return [each for each in lock.values() if not each.has_current_scanner]


def unconfirmed_runs(locked: LockedPlugin, actual: LockedPlugin) -> list[Diagnostic]:
    """What a newer scanner's entry lacks, where that scanner may be right to leave it out."""
    unlisted = set(actual.runs) - set(locked.runs)
    if not (locked.has_newer_scanner and unlisted) or locked.has_mismatched_runs(actual):
        return []
    message = (
        f"{locked.id}: a newer plugman wrote its `runs`, which cannot be checked, and which lack "
        f"{count(len(unlisted), 'line')} that this one finds, such as `{min(unlisted)}`"
    )
    return [Diagnostic("unverifiable", message, locked.id)]


def _from_disk(environment: Environment, locked: LockedPlugin) -> LockedPlugin | None:
    # Silent about damage, since nothing is going to be replaced here.
    cached = Cache(environment.home, Reporter()).get(locked)
    installed = None if cached else environment.working_copy(locked).inspect()
    tree = cached.tree if cached else installed and installed.published
    with suppress(Invalid):
        return None if tree is None else from_tree(locked, tree)
    return None


def from_tree(locked: LockedPlugin, tree: Tree) -> LockedPlugin:
    return locked.recomputed(Components(locked.plugin(tree)))
