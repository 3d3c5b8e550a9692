"""Working out a change to the manifest and the lock in memory, before anything is written."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from plugman.context import ProjectState
from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import PluginId, Requirement, identify
from plugman.model.trees import Tree, name_some
from plugman.plugin.components import Components
from plugman.plugin.plugin import Plugin
from plugman.plugin.runs import SERVER_KINDS
from plugman.plugin.transform import Filter, Patch, Transform, matches
from plugman.plugin.validation import check_loadable
from plugman.project.editor import ManifestEditor
from plugman.project.lock import GitPin, LockedPlugin, Lockfile, format_lock, require_rewritable
from plugman.project.manifest import MANIFEST_NAME, PERSONAL_MANIFEST_NAME, Manifest, PluginSpec
from plugman.project.selection import (
    Selection,
    locked_in,
    name_clashes,
    reachable,
    select,
)
from plugman.resolve.approval import (
    ApprovalOptions,
    Side,
    reviews_between,
    scanning_meanwhile,
    seek_approval,
    with_instructions,
)
from plugman.resolve.marketplaces import Marketplaces, with_trust
from plugman.resolve.provider import (
    MarketplaceProvider,
    Metadata,
    Preferences,
    keep_if_unchanged,
    preferences_of,
    preferences_of_both_sides,
    still_valid,
)
from plugman.resolve.solver import Impossible, Solution, solve
from plugman.sources.fetch import Fetcher, raise_all_offline
from plugman.steps import take
from plugman.store.cache import VerifiedTree, find_builtin
from plugman.store.project import ProjectFiles, read_patch
from plugman.sync import apply as transaction
from plugman.sync.advice import with_advice
from plugman.sync.changes import Changes, moves_between
from plugman.sync.freshness import (
    copy_marketplaces,
    fetch_and_recompute,
    recompute,
    require_applicable,
    require_fresh_team,
    require_same_layer,
    rescanned,
    rescanned_moves,
    with_scanned_runs,
)
from plugman.sync.plan import file_steps
from plugman.sync.wanted import (
    banned_entries,
    enforce,
    fetch_evidence,
    refuse_banned,
    require_loadable,
    warn_of_bans,
    with_editables,
)
from plugman.system.documents import Conflicted
from plugman.system.errors import (
    Gone,
    Invalid,
    Offline,
    PlugmanError,
    Unreachable,
    Untrusted,
    did_you_mean,
)


def customised(
    state: ProjectState, fetcher: Fetcher, chosen: Mapping[PluginId, Metadata]
) -> dict[PluginId, Metadata]:
    """Give resolved plugins the patch and the filter that the manifest asks for.

    This follows resolution, so a patch that does not apply never picks an older version.
    """
    result = dict(chosen)
    for id, (locked, warnings, files) in sorted(chosen.items()):
        spec = state.manifest.plugins.get(id, PluginSpec())
        patch = spec.patch and (spec.inherited_patch or _patch(state, spec.patch))
        steps = tuple(step for step in (patch, spec.filter) if isinstance(step, Patch | Filter))
        if steps != locked.transform.steps:
            files = files or fetcher.fetch([locked])[id]
            with Invalid.prefixed(f"cannot install {locked}"):
                old = check_loadable(Components(locked.plugin(files.tree))) if warnings else []
                locked, new = _with_steps(state, locked, files.tree, spec, Transform(steps))
            # The steps may have removed or mended what a warning is about.
            warnings = [each for each in warnings if each in new or each not in old]
            result[id] = Metadata(locked, warnings, files)
    return result


def _patch(state: ProjectState, path: str) -> Patch:
    pending = state.patches.get(path)
    return Patch.parse(pending, path) if pending else read_patch(state.project, path)


def _with_steps(
    state: ProjectState, locked: LockedPlugin, tree: Tree, spec: PluginSpec, transform: Transform
) -> tuple[LockedPlugin, list[str]]:
    """Return the entry with this transform, and the warnings about the plugin that it gives."""
    from plugman.plugin.parts import missed_components

    locked = replace(locked, transform=transform)
    with Invalid.prefixed(
        f"the patch `{spec.patch}` does not apply",
        "correct the patch file, or remove the `patch` key and make the edit again with "
        f"`plugman patch {locked.id}`",
    ):
        patched = locked.patched(tree)
    if spec.filter:
        _check_names(spec.filter, patched, _locked_filter(state, locked.id))
        for name, path, _ in missed_components(patched, spec.filter):
            state.reporter.warn(
                f"{locked.id}: what you chose refers to `{path}`, which is left out with `{name}`",
                f"if it needs that file, take `{name}` too",
            )
    components = Components(locked.plugin(tree))
    try:
        warnings = check_loadable(components)
    except Invalid as error:
        raise Invalid(f"with this project's changes, {error.message}") from None
    locked = locked.recomputed(components)
    for run in filter(spec.filter.excludes_run, locked.runs) if spec.filter else ():
        state.reporter.warn(
            f"{locked.id}: `exclude` cannot remove `{run}`", "exclude the component that has it"
        )
    return locked, warnings


def _locked_filter(state: ProjectState, id: PluginId) -> Filter:
    try:
        return state.lock[id].transform.step(Filter) or Filter()
    except (KeyError, Invalid):
        return Filter()


def _check_names(wanted: Filter, plugin: Plugin, locked: Filter) -> None:
    """Refuse a pattern that matches no component.

    An exclusion passes if it is locked already, or is a kind or a wildcard: its component may have
    gone, or may be yet to come.
    """
    from plugman.plugin.parts import component_names

    names = component_names(plugin)
    exact = (each for each in wanted.exclude if "/" in each and "*" not in each)
    new = [each for each in exact if each not in locked.exclude]
    for key, patterns in (("include", wanted.include), ("exclude", new)):
        for pattern in patterns:
            if not any(matches(pattern, name) for name in names):
                offered = f"it has {name_some(names, 12)}" if names else "it has no components"
                hints = did_you_mean(pattern, names) or (offered,)
                raise Invalid(f"`{pattern}` in `{key}` matches none of its components", *hints)


_Hints = Mapping[Diagnostic, Sequence[str]]


class Plan:
    """One change to a project. Edit through `editor`, then `resolve`, then `install` or `save`."""

    def __init__(
        self,
        state: ProjectState,
        fetcher: Fetcher | None = None,
        *,
        merge: bool = False,
        approval: ApprovalOptions | None = None,
    ) -> None:
        """`merge` accepts conflict markers. `approval` is None for a command without `--yes`."""
        self._before = self._after = state
        self._environment, self._reporter = state.environment, state.reporter
        self._fetcher = fetcher or Fetcher.of(state)
        self.old_manifest = state.manifest
        self._baselines = () if state.is_personal else state.manifest.baselines
        self.editor = ManifestEditor(state.files.manifest, self._baselines)
        self._lock_file = state.files.lock
        """The old lock, with the baselines of the last `resolve`."""
        self.marketplaces = Marketplaces(self._fetcher)
        self.editables = {each.id: each for each in state.environment.editables()}
        self._approval, self._is_strict = approval, bool(approval and approval.strict)
        self._fetched: dict[PluginId, VerifiedTree] = {}
        self._changes: Changes | None = None
        self._former_ids: dict[PluginId, PluginId] = {}
        try:
            self._preferences = preferences_of(state.lock)
            self._is_merged = False
        except Conflicted:
            if not merge or (data := state.files.lock) is None:
                raise
            self._preferences = preferences_of_both_sides(self._fetcher, self.manifest, data)
            self._is_merged = True
        self.old_lock: Lockfile = {
            id: entries[0] for id, entries in self._preferences.items() if entries
        }
        self.lock: Lockfile = self.old_lock
        self._pins = state.pins
        self._preferences = {**self._preferences, **preferences_of(self._pins)}

    @property
    def manifest(self) -> Manifest:
        """The manifest, with the edits up to the last `resolve`."""
        return self._after.manifest

    def identify(self, text: str, others: Iterable[PluginId] = ()) -> PluginId:
        """Return the plugin that a name means. The project's own come before `others`."""
        known = self.old_manifest.wanted.keys() | self.old_lock.keys()
        names = {id.name for id in known}
        try:
            return identify(text, known | {id for id in others if id.name not in names})
        except Invalid:
            require_same_layer(self._before, text)
            raise

    def editable_named(self, text: str) -> PluginId | None:
        """Return the editable plugin that a name or id means, if any."""
        return next((id for id in self.editables if text in (id.name, str(id))), None)

    def prefer(self, entries: Lockfile, *, over_lock: bool = False) -> None:
        """Treat these as locked already. The lock's own entries win, unless `over_lock`."""
        given, own = preferences_of(entries), self._preferences
        self._preferences = {**own, **given} if over_lock else {**given, **own}

    def read_new_baselines(self) -> None:
        """Have `editor` add to the entries of baselines that the lock does not record yet."""
        manifest = self.manifest
        if not self._before.is_personal and len(manifest.baselines) < len(manifest.extends):
            from plugman.resolve.baselines import baselines_for

            found = baselines_for(self._fetcher, manifest, self.old_lock, None, ())
            self.editor = ManifestEditor(self.editor.to_bytes(), [each.baseline for each in found])

    def resolve(
        self,
        update: Collection[PluginId] | None = None,
        *,
        hold: Collection[PluginId] = (),
        look_again: bool = True,
    ) -> None:
        """Lock the edited manifest, moving only what it needs and the plugins in `update`.

        Those in `hold` stay as they are locked, unless the manifest names another source.
        """
        self._apply_edits()
        inherited = self._inherit(update, hold)
        preferences = still_valid(
            self._fetcher, self.manifest, self._preferences, look_again=look_again
        )
        held = {id: entries for id, entries in self._preferences.items() if id in hold}
        held = dict(still_valid(self._fetcher, self.manifest, held, look_again=False))
        known = {**preferences, **held, **preferences_of(self._pins)}
        # An entry whose files are the same keeps its commit, but takes the baseline's packages.
        inherited = {
            id: replace(keep_if_unchanged(each, known.get(id, ())), packages=each.packages)
            for id, each in inherited.items()
        }
        preferences = {**known, **preferences_of(inherited)}
        update = [id for id in update or () if id not in self._pins and id not in inherited]
        pinned = {
            id: f"{id} stays at {entries[0].version or 'its pin'}, as it is left out of this update"
            for id, entries in held.items()
            if entries
        }
        pinned |= {
            id: f"the baseline `{self.manifest.held[id].address}` locks {each}; to choose for "
            f'yourself, run `plugman install "{id}@RANGE"`'
            for id, each in inherited.items()
        }
        pinned |= {
            id: f"the team locks {each}, and `--local` never moves that"
            for id, each in self._pins.items()
        }
        provider = self._provider(preferences, update, pinned)
        try:
            if self._follow_renames(provider):
                provider = self._provider(preferences, update, pinned)
            solution = self._solve(provider)
        except Offline:
            raise_all_offline(self.manifest.requirements, lambda root: solve([root], provider))
            raise
        solution, chosen = self._with_optional(provider, solution)
        own = {id: each for id, each in chosen.items() if id not in self._pins}
        chosen |= customised(self._after, self._fetcher, own)
        lock = {
            id: keep_if_unchanged(each.locked, preferences.get(id, ()))
            for id, each in chosen.items()
        }
        fresh = {
            id
            for id, each in solution.chosen.items()
            if id in update or each not in provider.locked(id)
        }
        self.lock = with_trust(lock, self.manifest, self.marketplaces, fresh)
        for conflict in name_clashes(self.lock):
            raise PlugmanError(conflict.message, "leave one of them out, or use `plugman remove`")
        for name in sorted({id.marketplace for id in lock} - self.manifest.marketplaces.keys()):
            source = self.marketplaces.source(name)
            self.editor.add_marketplace(name, source)
            self._reporter.note(f"adding the marketplace `{name}` ({source})")
        if self._before.is_personal:
            copy_marketplaces(self._before, self.editor, lock)
        self._apply_edits()
        self._fetched = {id: each.files for id, each in chosen.items() if each.files}
        unlocked = self._lock_packages(update, inherited, complete=look_again)
        self.lock = {id: self._pins.get(id) or self._as_pinned(b) for id, b in self.lock.items()}
        enforce(self._after, self._fetcher, self.lock, installing=False, keeps_banned=True)
        if self._changes_lock():
            self._upgrade_entries(fetch=look_again)
        self._report(solution)
        for id in sorted(id for id in fresh if lock[id] not in preferences.get(id, ())):
            for warning in chosen[id].warnings:
                self._reporter.warn(f"{id}: {warning}")
            if lock[id].resolved.is_off_approved_commit:
                choice = "pin" if self.manifest.plugins[id].commit else "range"
                self._reporter.note(
                    f"your {choice} moves {lock[id]} off the commit that its catalog approved"
                )
        self._report_findings(known, unlocked)

    def refresh_runs(self) -> list[PluginId]:
        """Correct the `runs` that a plugin's files contradict, and say whose. No version moves."""
        pinned = [each for id, each in self.lock.items() if id not in self._fetched]
        found = self._recomputed(pinned, fetch=True)
        stale = {
            id: actual for id, actual in found.items() if self.lock[id].has_mismatched_runs(actual)
        }
        for id, actual in sorted(stale.items()):
            was, now = ({str(run) for run in each.runs} for each in (self.lock[id], actual))
            for line in sorted(was ^ now):
                how = "left out" if line in now else "wrongly listed"
                self._reporter.warn(f"{id}: the lock {how} `{line}`")
        if stale:
            self.lock = with_scanned_runs(self.lock, stale)
            self._upgrade_entries(fetch=False)
            enforce(self._after, self._fetcher, self.lock, installing=False, keeps_banned=True)
        return sorted(stale)

    def changes(self) -> Changes:
        """Return what moves between the old lock and the new one, with its reviews."""
        changes, new = self._reviewed(), Side(self.manifest, self.lock, self._fetched)
        moves = [with_instructions(move, new, self._fetcher.cache) for move in changes.moves]
        return replace(changes, moves=moves)

    def _reviewed(self) -> Changes:
        if self._changes and self._changes.lock is self.lock:
            return self._changes
        old = Side(self.old_manifest, self.old_lock)
        new = Side(self.manifest, self.lock, self._fetched)
        reviews = reviews_between(self._fetcher, old, new, self._former_ids)
        moves = rescanned_moves(self._environment, moves_between(self.old_lock, self.lock))
        moves = [move for move in moves if move.id not in self._pins]
        self._changes = Changes(self.lock, moves, reviews=reviews)
        return self._changes

    def save(self, on_disk: ProjectState | None = None) -> Changes:
        """Write the two files. `on_disk` is the state that they replace, if not the plan's own."""
        for problem in banned_entries(self._after, self.lock):
            self._reporter.warn(problem.message, str(problem.fix))
        plan = self.changes()
        seek_approval(self._reporter, plan.reviews, self._approval)
        transaction.save(on_disk or self._before, self._new_state())
        return plan

    def install(
        self, *, switch_on: Iterable[PluginId] = (), files: Mapping[str, bytes] | None = None
    ) -> Changes:
        """Write the two files and any other `files`, and activate the set, in one transaction.

        A host's own switches are undone for the plugins in `switch_on`.
        """
        after, fetcher, selection = self._checked(switch_on, files or {})
        seek_approval(self._reporter, self._reviewed().reviews, self._approval)
        if self._is_strict:
            from plugman.packages.node import require_node_packages

            require_node_packages(fetcher, locked_in(selection).values())
        is_edit = (
            self._new_state().files != self._before.files
            or bool(after.patches)
            or {*self.editables} != {each.id for each in self._environment.editables()}
        )
        new = Side(self.manifest, self.lock, self._fetched)
        with scanning_meanwhile(self._reviewed().moves, new, fetcher.cache):
            changes = transaction.activate(self._before, after, fetcher, after.lock, selection)
        plan = self.changes()
        if is_edit:
            warn_of_bans(self._reporter, selection)
        # A plugin can change in the lockfile alone, or in the environment alone.
        moves = {move.id: move for move in (*changes.moves, *plan.moves)}
        ordered = [moves[id] for id in sorted(moves, key=str)]
        changes = replace(changes, moves=ordered, reviews=plan.reviews, is_edit=is_edit)
        if self._before.is_personal:
            from plugman.sync.sync import sync_sharer

            sync_sharer(after)
        return with_advice(after, changes)

    def try_out(self, ids: Sequence[PluginId]) -> Selection:
        """Build these plugins and their dependencies, and write no file of the project."""
        after, fetcher, selection = self._checked(ids, {})
        tried = {id: selection[id] for id in reachable(after.lock, ids) if id in selection}
        self._environment.create(after.project.root)
        take(file_steps(self._environment, fetcher, tried))
        fetcher.check_origins(locked_in(tried).values())
        return tried

    def _checked(
        self, switch_on: Iterable[PluginId], files: Mapping[str, bytes]
    ) -> tuple[ProjectState, Fetcher, Selection]:
        """Return the new state and its wanted set, unless a ban or policy forbids them."""
        after = replace(self._new_state(), switched_on=frozenset(switch_on))
        after = after.with_patches({**after.patches, **files}).merged
        fetcher = self._fetcher.with_marketplaces(after.manifest.marketplaces)
        if self._before.is_personal:
            require_fresh_team(after, fetcher)
            require_applicable(self._before, after)
            for id, patterns in after.excluded.items():
                if patterns != (known := self._before.merged.excluded.get(id, ())):
                    plugin = after.lock[id].patched(fetcher.fetch([after.lock[id]])[id].tree)
                    _check_names(Filter(exclude=patterns), plugin, Filter(exclude=known))
        kept = [each for id, each in after.lock.items() if id not in self._fetched]
        fetch_evidence(after, fetcher, kept)
        selection = with_editables(
            after, select(after.manifest, after.lock, find_builtin), self.editables.values()
        )
        added = (self.lock.keys() | self.editables.keys()) - {*self.old_lock, *self._pins}
        added -= self._environment.active().keys()
        refuse_banned(selection, {*after.switched_on, *added})
        require_loadable(self._before.home, selection)
        enforce(after, fetcher, after.lock)
        return after, fetcher, selection

    def _inherit(self, update: Collection[PluginId] | None, hold: Collection[PluginId]) -> Lockfile:
        """Lock the baselines, and return the entries that they decide."""
        if self._before.is_personal or not self.manifest.extends:
            return {}
        from plugman.resolve.baselines import baselines_for

        found = list(baselines_for(self._fetcher, self.manifest, self.old_lock, update, hold))
        before = {each.address: each.revision.label for each in self._baselines}
        self._baselines = [each.baseline for each in found]
        for address, _, revision, _ in self._baselines:
            if (old := before.get(address)) and (new := revision.label) and old != new:
                self._reporter.note(f"the baseline `{address}` moves from {old[:12]} to {new[:12]}")
        self._lock_file = format_lock(self.old_lock, self._baselines)
        self._apply_edits()
        for name, source in self.manifest.marketplaces.items():
            self.marketplaces.declare(name, source)
        given = {each.baseline.address: each.lock for each in found}
        held = self.manifest.held.items()
        return {id: given[each.address].get(id) or self.old_lock[id] for id, each in held}

    def _as_pinned(self, locked: LockedPlugin) -> LockedPlugin:
        """Leave the files of a plugin in the project's own repository to git.

        A personal lock keeps the digest, for the branches and worktrees that lack the folder.
        """
        if self._before.is_personal or not locked.resolved.is_live:
            return replace(locked, git_pin=None) if locked.git_pin else locked
        from plugman.sources.local import is_pinned_by_git

        is_own = is_pinned_by_git(self._before.project, locked)
        return replace(locked, git_pin=GitPin.of(locked) if is_own else None)

    def _lock_packages(
        self, update: Collection[PluginId], inherited: Lockfile, *, complete: bool
    ) -> _Hints:
        """Lock what the servers launch, and return the findings about those that stay unlocked."""
        runs = (run for each in self.lock.values() for run in each.runs)
        has_choices = any(spec.packages for spec in self.manifest.plugins.values())
        has_trees = any(each.packages for each in self.lock.values())
        if not (has_choices or has_trees or any(run.kind in SERVER_KINDS for run in runs)):
            return {}
        from plugman.resolve.packages import PackageLocker

        known = {id: entries[0] for id, entries in self._preferences.items() if entries}
        known |= {id: known[old] for id, old in self._former_ids.items() if old in known}
        known |= inherited
        # Git merges two trees line by line, so neither side of a conflict need be whole.
        mixed = (id for id, b in self._preferences.items() if len({e.packages for e in b}) > 1)
        locker = PackageLocker(self._after, self._fetcher, self._fetched, strict=self._is_strict)
        self.lock = locker.lock(self.lock, known, {*update, *mixed}, complete=complete)
        return locker.unlocked

    def _report_findings(self, preferences: Preferences, unlocked: _Hints) -> None:
        """Warn of findings in the plugins that are new or have moved. `--strict` refuses any."""
        from plugman.project.lint import findings

        strict = self._is_strict
        entries = [b for id, b in self.lock.items() if strict or b not in preferences.get(id, ())]
        pinned = [each for each in entries if strict and each.id not in self._fetched]
        files = self._fetched | self._fetcher.fetch(pinned)
        entries = [b if b.has_current_scanner else rescanned(self._environment, b) for b in entries]
        trees = {b.id: b.plugin(files[b.id].tree).tree for b in entries if b.id in files}
        found = [p for b in entries for p in findings(b, trees.get(b.id, {}))]
        found = list(dict.fromkeys([*found, *unlocked]))
        if found and strict:
            raise PlugmanError(
                "`--strict` allows no findings",
                *(reason for reason, *_ in unlocked.values()),
                "leave those plugins out, or go on without `--strict`",
                details=[each.message for each in found],
            )
        for each in found:
            self._reporter.warn(each.message, *unlocked.get(each, ()))

    def _upgrade_entries(self, *, fetch: bool) -> None:
        """Rescan those of an older scanner. One with a mismatch stays, and so is still refused."""
        old = [b for b in self.lock.values() if not (b.has_current_scanner or b.has_newer_scanner)]
        found = self._recomputed(old, fetch=fetch)
        accurate = {
            id: actual
            for id, actual in found.items()
            if not self.lock[id].has_mismatched_runs(actual)
        }
        self.lock = with_scanned_runs(self.lock, accurate)

    def _recomputed(self, entries: Sequence[LockedPlugin], *, fetch: bool) -> Lockfile:
        """Recompute the entries whose files can be had. Keeping the others needs no files."""
        if fetch:
            with suppress(PlugmanError):
                return fetch_and_recompute(self._environment, self._fetcher, entries)
        return recompute(self._environment, entries)

    def _changes_lock(self) -> bool:
        is_new = self._before.files.lock is None or self._is_merged
        old = () if self._before.is_personal else self.old_manifest.baselines
        return is_new or format_lock(self.lock, self._baselines) != format_lock(self.old_lock, old)

    def _new_state(self) -> ProjectState:
        lock = self._before.files.lock
        # A lockfile that says the same keeps its bytes: its format, and a Windows checkout's CRLF.
        if self._changes_lock():
            if lock is not None and not self._is_merged:
                require_rewritable(lock)
            lock = format_lock(self.lock, self._baselines)
        return self._before.with_files(ProjectFiles(self.editor.to_bytes(), lock))

    def _apply_edits(self) -> None:
        self._after = self._before.with_files(ProjectFiles(self.editor.to_bytes(), self._lock_file))
        self._fetcher = self._fetcher.with_marketplaces(self.manifest.marketplaces)

    def _provider(
        self, preferences: Preferences, update: Collection[PluginId], pinned: Mapping[PluginId, str]
    ) -> MarketplaceProvider:
        file = PERSONAL_MANIFEST_NAME if self._before.is_personal else MANIFEST_NAME
        provider = MarketplaceProvider(
            self.marketplaces, self.manifest.plugins, preferences, update, pinned, file
        )
        provider.warm(self.manifest.requirements)
        return provider

    def _follow_renames(self, provider: MarketplaceProvider) -> bool:
        before = self.manifest
        for id in sorted(before.plugins):
            actual = provider.actual_id(id)
            if actual is None and provider.is_updated(id):
                self._reporter.note(f"{id} has been removed from its marketplace")
                self.editor.remove_plugin(id)
            elif actual is not None and actual != id:
                self._reporter.note(f"{id} has been renamed to {actual}")
                self.editor.rename_plugin(id, actual)
                self._former_ids[actual] = id
        self._apply_edits()
        return self.manifest != before

    def _solve(self, provider: MarketplaceProvider) -> Solution:
        try:
            return solve(self.manifest.requirements, provider)
        except Impossible as error:
            # If one plugin is in the way, say how to get the rest of the change through.
            old = self.old_manifest.plugins
            match error.roots:
                case [id] if id in old:
                    error.hints += (f"to go on without {id}, run `plugman remove {id}`",)
                case [id] if len(self.manifest.plugins.keys() - old) > 1:
                    error.hints += (f"leave out {id} to install the others",)
            raise

    def _with_optional(
        self, provider: MarketplaceProvider, solution: Solution
    ) -> tuple[Solution, dict[PluginId, Metadata]]:
        """Add each optional dependency that fits without moving anything, and name the others."""
        taken = defaultdict[PluginId, list[Requirement]](list)

        def entries(found: Solution) -> dict[PluginId, Metadata]:
            examined = {id: provider.examined(each) for id, each in found.chosen.items()}
            return {
                id: each._replace(locked=each.locked.with_optional(taken[id]))
                for id, each in examined.items()
            }

        def attempt() -> Solution:
            found = solve([*self.manifest.requirements, *chain(*taken.values())], provider)
            for id, candidate in solution.chosen.items():
                if found.chosen.get(id) is not candidate:
                    raise Invalid(f"it does not fit with {candidate}")
            lock = {id: each.locked for id, each in entries(found).items()}
            with_trust(lock, self.manifest, self.marketplaces, ())
            for conflict in name_clashes(lock):
                raise Invalid(conflict.message)
            return found

        # The list grows with the plugins that optional dependencies bring.
        for id in (dependents := sorted(solution.chosen)):
            locked = provider.examined(solution.chosen[id]).locked
            for wish in (each for each in locked.dependencies if each.id in locked.optional):
                taken[id].append(wish)
                try:
                    larger = attempt()
                except PlugmanError as error:
                    # A lock must not depend on whether the network happened to work.
                    if isinstance(error, Unreachable | Untrusted) and not isinstance(error, Gone):
                        raise
                    taken[id].pop()
                    why = f"left out {wish}, an optional dependency of {id}: {error.message}"
                    self._reporter.note(why)
                else:
                    dependents += sorted(larger.chosen.keys() - solution.chosen.keys())
                    solution = larger
        return solution, entries(solution)

    def _report(self, solution: Solution) -> None:
        for error in solution.passed_over:
            self._reporter.warn(f"passed over a version: {error.message}")
        for id, best in sorted(solution.held_back.items()):
            self._reporter.note(
                f"{id} is held at {solution.chosen[id].version}: {best.version} does not fit; "
                f"`plugman install {id}@{best.version}` moves what is in its way, or says why not"
            )
