"""A change to the manifest and the lockfile, worked out in memory before anything is written."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from plugman.context import ProjectState
from plugman.installer import transaction
from plugman.installer.bans import banned_entries, fetch_evidence, refuse_banned, warn_of_bans
from plugman.installer.changes import Changes, moves_between
from plugman.installer.editable import require_loadable, with_editables
from plugman.installer.enforce import enforce
from plugman.installer.fetch import Fetcher, raise_all_offline
from plugman.installer.node_packages import require_node_packages
from plugman.installer.rescan import (
    fetch_and_recompute,
    recompute,
    rescanned,
    rescanned_moves,
    with_scanned_runs,
)
from plugman.locking.customise import customised
from plugman.locking.marketplaces import Marketplaces
from plugman.locking.packages import PackageLocker
from plugman.locking.personal import (
    copy_marketplaces,
    require_applicable,
    require_fresh_team,
    require_same_layer,
)
from plugman.locking.preferences import (
    Preferences,
    keep_if_unchanged,
    preferences_of,
    preferences_of_both_sides,
    still_valid,
)
from plugman.locking.provider import MarketplaceProvider
from plugman.locking.review import ApprovalOptions, Side, reviews_between, seek_approval
from plugman.locking.trust import with_trust
from plugman.model.diagnostics import Diagnostic
from plugman.model.documents import Conflicted
from plugman.model.errors import Invalid, Offline, PlugmanError
from plugman.model.ids import PluginId, identify
from plugman.model.lock.consistency import name_clashes
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.file import format_lock, require_rewritable
from plugman.model.lock.selection import locked_in, select
from plugman.model.manifest import Manifest
from plugman.model.manifest_editor import ManifestEditor
from plugman.model.plugin.lint import findings
from plugman.resolver.explain import Impossible
from plugman.resolver.solve import Solution, solve
from plugman.store.builtin import find_builtin
from plugman.store.cache import VerifiedTree
from plugman.store.project import ProjectFiles

_Hints = Mapping[Diagnostic, Sequence[str]]


class Plan:
    """Edit through `editor`, then `resolve`, then `install` or `save`."""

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
        self.editor = ManifestEditor(state.files.manifest)
        self.marketplaces = Marketplaces(self._fetcher)
        self.editables = {each.id: each for each in state.environment.editables()}
        self._approval = approval
        self._fetched: dict[PluginId, VerifiedTree] = {}
        self._refreshed: list[PluginId] = []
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
        """With the edits up to the last `resolve`."""
        return self._after.manifest

    def identify(self, text: str, others: Iterable[PluginId] = ()) -> PluginId:
        """One of `others` counts only while the project has no plugin of its name."""
        known = self.old_manifest.wanted.keys() | self.old_lock.keys()
        names = {id.name for id in known}
        try:
            return identify(text, known | {id for id in others if id.name not in names})
        except Invalid:
            require_same_layer(self._before, text)
            raise

    def editable_named(self, text: str) -> PluginId | None:
        """A bare name means the editable copy before the locked one."""
        return next((id for id in self.editables if text in (id.name, str(id))), None)

    def prefer(self, entries: Lockfile) -> None:
        """Treat these as locked already, where the lockfile has no entry of its own."""
        self._preferences = {**preferences_of(entries), **self._preferences}

    def resolve(
        self,
        update: Collection[PluginId] = (),
        *,
        hold: Collection[PluginId] = (),
        look_again: bool = True,
    ) -> None:
        """Those in `hold` stay as they are locked, unless the manifest names another source."""
        self._apply_edits()
        preferences = still_valid(
            self._fetcher, self.manifest, self._preferences, look_again=look_again
        )
        held = {id: entries for id, entries in self._preferences.items() if id in hold}
        held = dict(still_valid(self._fetcher, self.manifest, held, look_again=False))
        preferences = {**preferences, **held, **preferences_of(self._pins)}
        update = [id for id in update if id not in self._pins]
        pinned = {
            id: f"{id} stays at {entries[0].version or 'its pin'}, as it is left out of this update"
            for id, entries in held.items()
            if entries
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
        chosen = {id: provider.examined(candidate) for id, candidate in solution.chosen.items()}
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
        unlocked = self._lock_packages(update, complete=look_again)
        self.lock = {id: self._pins.get(id, each) for id, each in self.lock.items()}
        enforce(self._after, self._fetcher, self.lock, installing=False, keeps_banned=True)
        if self._changes_lock():
            self._upgrade_entries(fetch=look_again)
        self._report(solution)
        for id in sorted(id for id in fresh if lock[id] not in preferences.get(id, ())):
            for warning in chosen[id].warnings:
                self._reporter.warn(f"{id}: {warning}")
            if lock[id].resolved.is_off_approved_commit:
                self._reporter.note(
                    f"your range moves {lock[id]} off the commit that its catalog approved"
                )
        self._report_findings(preferences, unlocked)

    def refresh_runs(self) -> None:
        """Correct the `runs` that a plugin's files contradict. No version moves."""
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
            self._refreshed = sorted(stale)
            self.lock = with_scanned_runs(self.lock, stale)
            self._upgrade_entries(fetch=False)
            enforce(self._after, self._fetcher, self.lock, installing=False, keeps_banned=True)

    def changes(self) -> Changes:
        if self._changes and self._changes.lock is self.lock:
            return self._changes
        old = Side(self.old_manifest, self.old_lock)
        new = Side(self.manifest, self.lock, self._fetched)
        reviews = reviews_between(self._fetcher, old, new, self._former_ids)
        moves = rescanned_moves(self._environment, moves_between(self.old_lock, self.lock))
        moves = [move for move in moves if move.id not in self._pins]
        self._changes = Changes(self.lock, moves, reviews=reviews)
        return self._changes

    def save(self) -> Changes:
        for problem in banned_entries(self._after, self.lock):
            self._reporter.warn(problem.message, str(problem.fix))
        plan = self._approved_changes()
        transaction.save(self._before, self._new_state())
        return replace(plan, refreshed=self._refreshed)

    def install(
        self, *, switch_on: Iterable[PluginId] = (), files: Mapping[str, bytes] | None = None
    ) -> Changes:
        """`switch_on` undoes a host's own switches. `files` are written in the same transaction."""
        after = replace(self._new_state(), switched_on=frozenset(switch_on))
        after = after.with_patches({**after.patches, **(files or {})}).merged
        fetcher = self._fetcher.with_marketplaces(after.manifest.marketplaces)
        if self._before.is_personal:
            require_fresh_team(after, fetcher)
            require_applicable(self._before, after)
        kept = [each for id, each in after.lock.items() if id not in self._fetched]
        fetch_evidence(after, fetcher, kept)
        selection = with_editables(
            self._before, select(after.manifest, after.lock, find_builtin), self.editables.values()
        )
        added = (self.lock.keys() | self.editables.keys()) - {*self.old_lock, *self._pins}
        added -= self._environment.active().keys()
        refuse_banned(selection, {*after.switched_on, *added})
        require_loadable(self._before.home, selection)
        enforce(after, fetcher, after.lock)
        plan = self._approved_changes()
        if self._approval and self._approval.strict:
            require_node_packages(fetcher, locked_in(selection).values())
        is_edit = (
            self._new_state().files != self._before.files
            or bool(after.patches)
            or {*self.editables} != {each.id for each in self._environment.editables()}
        )
        changes = transaction.activate(self._before, after, fetcher, after.lock, selection)
        if is_edit:
            warn_of_bans(self._reporter, selection)
        # A plugin can change in the lockfile alone, or in the environment alone.
        moves = {move.id: move for move in (*changes.moves, *plan.moves)}
        ordered = [moves[id] for id in sorted(moves, key=str)]
        changes = replace(changes, moves=ordered, reviews=plan.reviews, is_edit=is_edit)
        return transaction.with_advice(after, changes)

    def _approved_changes(self) -> Changes:
        plan = self.changes()
        seek_approval(self._reporter, plan.reviews, self._approval)
        return plan

    def _lock_packages(self, update: Collection[PluginId], *, complete: bool) -> _Hints:
        """Returns the findings about servers that stay unlocked."""
        known = {id: entries[0] for id, entries in self._preferences.items() if entries}
        known |= {id: known[old] for id, old in self._former_ids.items() if old in known}
        # Git merges two trees line by line, so neither side of a conflict need be whole.
        mixed = (id for id, b in self._preferences.items() if len({e.packages for e in b}) > 1)
        strict = bool(self._approval and self._approval.strict)
        locker = PackageLocker(self._after, self._fetcher, self._fetched, strict=strict)
        self.lock = locker.lock(self.lock, known, {*update, *mixed}, complete=complete)
        return locker.unlocked

    def _report_findings(self, preferences: Preferences, unlocked: _Hints) -> None:
        """Of the plugins that are new or have moved; with `--strict`, of all."""
        strict = bool(self._approval and self._approval.strict)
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
        """Without those whose files cannot be had, since keeping an entry needs none."""
        if fetch:
            with suppress(PlugmanError):
                return fetch_and_recompute(self._environment, self._fetcher, entries)
        return recompute(self._environment, entries)

    def _changes_lock(self) -> bool:
        is_new = self._before.files.lock is None or self._is_merged
        return is_new or format_lock(self.lock) != format_lock(self.old_lock)

    def _new_state(self) -> ProjectState:
        lock = self._before.files.lock
        # A lockfile that says the same keeps its bytes: its format, and a Windows checkout's CRLF.
        if self._changes_lock():
            if lock is not None and not self._is_merged:
                require_rewritable(lock)
            lock = format_lock(self.lock)
        return self._before.with_files(ProjectFiles(self.editor.to_bytes(), lock))

    def _apply_edits(self) -> None:
        files = self._before.files._replace(manifest=self.editor.to_bytes())
        self._after = self._before.with_files(files)
        self._fetcher = self._fetcher.with_marketplaces(self.manifest.marketplaces)

    def _provider(
        self, preferences: Preferences, update: Collection[PluginId], pinned: Mapping[PluginId, str]
    ) -> MarketplaceProvider:
        provider = MarketplaceProvider(
            self.marketplaces, self.manifest.plugins, preferences, update, pinned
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
            hints = *error.hints, *self._conflict_hints(error.roots)
            raise Impossible(error.message, *hints, details=error.details) from None

    def _conflict_hints(self, culprits: Sequence[PluginId]) -> list[str]:
        """How to get the rest of the change through, if one plugin is in its way."""
        if len(culprits) != 1:
            return []
        if culprits[0] in self.old_manifest.plugins:
            return [f"to go on without {culprits[0]}, run `plugman remove {culprits[0]}`"]
        added = self.manifest.plugins.keys() - self.old_manifest.plugins.keys()
        return [f"leave out {culprits[0]} to install the others"] if len(added) > 1 else []

    def _report(self, solution: Solution) -> None:
        for error in solution.passed_over:
            self._reporter.warn(f"passed over a version: {error.message}")
        for id, best in sorted(solution.held_back.items()):
            self._reporter.note(
                f"{id} is held at {solution.chosen[id].version}: {best.version} does not fit; "
                f"`plugman install {id}@{best.version}` moves what is in its way, or says why not"
            )
