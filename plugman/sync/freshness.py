"""Comparing the lock with the files on this machine.

Local sources and patches are read again, to tell whether the lock is out of date. And what an entry
says that its plugin runs is worked out again, whichever scanner wrote it.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from plugman.context import ProjectState
from plugman.model.diagnostics import Diagnostic
from plugman.model.digest import plugin_digest, with_locked_modes
from plugman.model.folders import measure
from plugman.model.ids import PluginId
from plugman.model.trees import Tree
from plugman.plugin.components import Components, remote_bundles
from plugman.plugin.plugin import Plugin
from plugman.plugin.transform import Patch
from plugman.policy.rules import PolicyViolation
from plugman.project.lock import LockedPlugin, Lockfile
from plugman.project.manifest import Manifest
from plugman.project.selection import inconsistencies, source_mismatch
from plugman.sources.fetch import Fetcher, resolved_source_of
from plugman.store.cache import Cache
from plugman.store.environment import Environment
from plugman.store.project import Project, read_patch
from plugman.sync.changes import PluginChange
from plugman.system.errors import Invalid, PlugmanError, Reporter, Unreachable
from plugman.system.text import count

if TYPE_CHECKING:
    from plugman.project.editor import ManifestEditor


def staleness(fetcher: Fetcher, manifest: Manifest, lock: Lockfile) -> list[Diagnostic]:
    """Return every reason why the lock is out of date."""
    problems = inconsistencies(manifest, lock)
    for id, locked in lock.items():
        if source_mismatch(manifest, locked) is None and has_changed_locally(fetcher, locked):
            how = f": {locked.git_pin.fault}" if locked.git_pin else ""
            message = f"{id} has changed in its local source{how}"
            problems.append(Diagnostic("local-change", message, id))
    return [*problems, *changed_patches(Project.at(fetcher.root, fetcher.home), manifest, lock)]


def changed_patches(project: Project, manifest: Manifest, lock: Lockfile) -> Iterator[Diagnostic]:
    """Yield a problem for each patch that is not the one in the lock."""
    for id, spec in sorted(manifest.plugins.items()):
        if spec.patch and id in lock and (pinned := lock[id].transform.step(Patch)):
            try:
                now = spec.inherited_patch or read_patch(project, spec.patch)
                # plugman 0.2 locked a patch from `diff -N` as it was written.
                if now != pinned and now != Patch.parse(pinned.text.encode(), spec.patch):
                    message = f"`{spec.patch}` is not the patch that {id} is locked with"
                    yield Diagnostic("local-change", message, id)
            except Invalid as error:
                yield Diagnostic.of(id, "local-change", error.message)


def require_fresh(fetcher: Fetcher, manifest: Manifest, lock: Lockfile) -> None:
    if problems := staleness(fetcher, manifest, lock):
        raise PlugmanError(
            "`plugman.lock` is out of date",
            "run `plugman install` (or `plugman lock`) to bring it up to date",
            details=[problem.message for problem in problems],
        )


def has_changed_locally(fetcher: Fetcher, locked: LockedPlugin) -> bool:
    """Return whether a local marketplace now lists or holds something else for this entry."""
    if locked.git_pin:
        return locked.git_pin.fault is not None
    resolved = resolved_source_of(locked, fetcher.marketplaces)
    is_release = resolved.source.is_relative and not resolved.is_live
    if not resolved.marketplace.is_read_in_place or is_release:
        return False
    index = fetcher.index
    try:
        catalog = index.marketplace(resolved.id.marketplace, resolved.marketplace).catalog
    except Unreachable as error:
        # Like a remote that is down: the locked bytes may still be in the cache.
        fetcher.reporter.warn(
            f"cannot tell if `{resolved.id.marketplace}` has changed: {error.message}"
        )
        return False
    try:
        entry = catalog.entry(resolved.id.name)
        if (
            entry is None
            or entry.source != resolved.source
            or not catalog.trusts >= set(locked.trusts)
        ):
            return True
        if not resolved.is_live:
            return not entry.declares(resolved.entry)
        tree = dict(index.content(fetcher.pinned(locked)).tree)
        # A bundle at a URL is no local file: it stays as it was locked until an update.
        if bundles := remote_bundles(Plugin(resolved.id, tree, resolved.entry)):
            pinned = fetcher.fetch([locked])[resolved.id].tree
            tree |= {path: pinned[path] for path in bundles if path in pinned}
        records = measure(with_locked_modes(tree, entry.declarations(), locked.digest))
    except Invalid:
        return True
    except PolicyViolation:
        # A banned plugin's files are not read, and it does not load.
        return False
    return plugin_digest(records, entry.declarations()) != locked.digest


def require_fresh_team(state: ProjectState, fetcher: Fetcher) -> None:
    """Raise if the team's lock is out of date. A project may have personal files alone."""
    if state.team_files.manifest is not None:
        require_fresh(fetcher, *state.team.require_locked())


def changed_personal_sources(state: ProjectState, fetcher: Fetcher) -> list[Diagnostic]:
    """Return a warning for each personal plugin of a merged state that has changed on disk."""
    own = {id: each for id, each in state.lock.items() if id not in state.team.lock}
    found = staleness(fetcher, state.manifest, own) if own else []
    fix = "run `plugman install --local`"
    return [p._replace(code="personal", fix=fix) for p in found if p.code == "local-change"]


def require_same_layer(state: ProjectState, text: str) -> None:
    """Explain a name that is unknown because the other pair of files has it."""
    other = state.team.lock if state.is_personal else state.personal_lock
    for id in (id for id in other if text in (id.name, str(id))):
        if state.is_personal:
            raise PlugmanError(f"{id} is the team's plugin", "leave out `--local`")
        raise PlugmanError(f"{id} is your own plugin, not the team's", "add `--local`")


def copy_marketplaces(state: ProjectState, editor: "ManifestEditor", lock: Lockfile) -> None:
    """Copy marketplaces into the personal manifest, so that its plugins outlive the team's."""
    own, team = state.personal.additions.marketplaces, state.team.manifest.marketplaces
    for name in sorted({id.marketplace for id in lock} & team.keys()):
        if own.get(name) != team[name]:
            editor.add_marketplace(name, team[name])


def require_applicable(before: ProjectState, after: ProjectState) -> None:
    """Refuse a new personal choice that would have no effect."""
    for id, reason in after.overlay.left_out.items():
        if id not in before.overlay.left_out:
            raise PlugmanError(f"{id} does not fit the team's plugins: {reason}", "leave it out")
    for id, reason in after.overlay.overruled.items():
        if id not in before.overlay.overruled:
            raise PlugmanError(
                f"{id} may not be disabled: {reason}", "ask whoever keeps the policy"
            )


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
    """Return the entry with the `runs` that its files show, if they are on this machine."""
    return locked.with_runs_of(_from_disk(environment, locked) or locked)


def rescanned_moves(environment: Environment, moves: Sequence[PluginChange]) -> list[PluginChange]:
    """Rescan the entries of other scanners, so that a summary lists all that was installed."""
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
