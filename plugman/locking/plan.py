"""A change to the manifest and the lock, worked out in memory before anything is written."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from plugman.context import Context
from plugman.installer import transaction
from plugman.installer.changes import Changes, moves_between
from plugman.installer.editable import require_loadable, with_editables
from plugman.installer.fetch import fetch
from plugman.installer.missing import raise_all_offline
from plugman.installer.policy import enforce
from plugman.installer.rescan import (
    fetch_and_recompute,
    recompute,
    rescanned,
    rescanned_moves,
    with_scanned_runs,
)
from plugman.locking.marketplaces import Marketplaces
from plugman.locking.preferences import (
    Preferences,
    preferences_of,
    preferences_of_both_sides,
    steadied,
    still_valid,
)
from plugman.locking.provider import MarketplaceProvider
from plugman.locking.review import ApprovalOptions, Side, reviews_between, seek_approval
from plugman.locking.trust import with_trust
from plugman.model.documents import Conflicted
from plugman.model.errors import Offline, PlugmanError
from plugman.model.ids import PluginId, identify
from plugman.model.lock.consistency import name_clashes
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.file import format_lock, parse_lock, require_rewritable
from plugman.model.lock.selection import select
from plugman.model.manifest import Manifest
from plugman.model.manifest_editor import ManifestEditor
from plugman.model.plugin.lint import findings
from plugman.resolver.explain import Impossible
from plugman.resolver.solve import Solution, solve
from plugman.store.cache import VerifiedTree
from plugman.store.project import ProjectFiles


class Plan:
    """Edit through `editor`, then `resolve`, then `install` or `save`."""

    def __init__(
        self,
        context: Context,
        files: ProjectFiles,
        *,
        mend: bool = False,
        terms: ApprovalOptions | None = None,
    ) -> None:
        """`terms` is None for a command that has no `--yes`."""
        self.context = context
        self.old_manifest = self.manifest = Manifest.parse(files.manifest or b"")
        self.editor = ManifestEditor(files.manifest)
        self.directory = Marketplaces(context, self.manifest)
        self.editables = {each.id: each for each in context.environment.editables()}
        self._files = files
        self._terms = terms
        self._fetched: dict[PluginId, VerifiedTree] = {}
        self._refreshed: list[PluginId] = []
        self._former_ids: dict[PluginId, PluginId] = {}
        try:
            self._preferences = preferences_of({} if files.lock is None else parse_lock(files.lock))
            self._is_mended = False
        except Conflicted:
            if not mend or files.lock is None:
                raise
            self._preferences = preferences_of_both_sides(context, self.manifest, files.lock)
            self._is_mended = True
        self.old_lock: Lockfile = {
            id: blocks[0] for id, blocks in self._preferences.items() if blocks
        }
        self.lock: Lockfile = self.old_lock

    def identify(self, text: str, others: Iterable[PluginId] = ()) -> PluginId:
        """One of `others` counts only while the project has no plugin of its name."""
        known = self.old_manifest.wanted.keys() | self.old_lock.keys()
        names = {id.name for id in known}
        return identify(text, known | {id for id in others if id.name not in names})

    def editable_named(self, text: str) -> PluginId | None:
        """A bare name means the editable copy before the locked one."""
        return next((id for id in self.editables if text in (id.name, str(id))), None)

    def prefer(self, blocks: Lockfile) -> None:
        """Treat these as locked already, where the lock has no block of its own."""
        self._preferences = {**preferences_of(blocks), **self._preferences}

    def resolve(self, update: Collection[PluginId] = (), *, look_again: bool = True) -> None:
        self._reread()
        preferences = still_valid(
            self.context, self.manifest, self._preferences, look_again=look_again
        )
        index = MarketplaceProvider(
            self.context, self.manifest, self.directory, preferences, update
        )
        index.warm(self.manifest.requirements)
        try:
            if self._follow_renames(index):
                index = MarketplaceProvider(
                    self.context, self.manifest, self.directory, preferences, update
                )
                index.warm(self.manifest.requirements)
            solution = self._solve(index)
        except Offline:
            raise_all_offline(self.manifest.requirements, lambda root: solve([root], index))
            raise
        chosen = {id: index.examined(candidate) for id, candidate in solution.chosen.items()}
        lock = {id: steadied(each.locked, preferences.get(id, ())) for id, each in chosen.items()}
        fresh = {
            id
            for id, each in solution.chosen.items()
            if id in update or each not in index.locked(id)
        }
        self.lock = with_trust(lock, self.manifest, self.directory, fresh)
        for clash in name_clashes(self.lock):
            raise PlugmanError(clash.message, "leave one of them out, or use `plugman remove`")
        for name in sorted({id.marketplace for id in lock} - self.manifest.marketplaces.keys()):
            source = self.directory.source(name)
            self.editor.add_marketplace(name, source)
            self.context.reporter.note(f"adding the marketplace `{name}` ({source})")
        self._reread()
        enforce(self.context, self.manifest, self.lock, installing=False)
        if self._changes_lock():
            self._upgrade_blocks(fetch=look_again)
        self._report(solution)
        for id in sorted(id for id in fresh if lock[id] not in preferences.get(id, ())):
            for warning in chosen[id].warnings:
                self.context.reporter.warn(f"{id}: {warning}")
            if lock[id].resolved.is_off_approved_commit:
                self.context.reporter.note(
                    f"your range moves {lock[id]} off the commit that its catalog approved"
                )
        self._fetched = {id: each.files for id, each in chosen.items() if each.files}
        self._report_findings(preferences)

    def refresh_runs(self) -> None:
        """Correct the `runs` that a plugin's files contradict. No version moves."""
        pinned = [each for id, each in self.lock.items() if id not in self._fetched]
        found = self._recomputed(pinned, fetch=True)
        stale = {id: true for id, true in found.items() if self.lock[id].has_false_runs(true)}
        for id, true in sorted(stale.items()):
            was, now = ({str(run) for run in each.runs} for each in (self.lock[id], true))
            for line in sorted(was ^ now):
                fault = "left out" if line in now else "wrongly listed"
                self.context.reporter.warn(f"{id}: the lock {fault} `{line}`")
        if stale:
            self._refreshed = sorted(stale)
            self.lock = with_scanned_runs(self.lock, stale)
            self._upgrade_blocks(fetch=False)
            enforce(self.context, self.manifest, self.lock, installing=False)

    def plan(self) -> Changes:
        old = Side(self.old_manifest, self.old_lock)
        new = Side(self.manifest, self.lock, self._fetched)
        reviews = reviews_between(self.context, old, new, self._former_ids)
        moves = rescanned_moves(self.context, moves_between(self.old_lock, self.lock))
        return Changes(self.lock, moves, reviews=reviews)

    def save(self) -> Changes:
        plan = self._approved_plan()
        transaction.save(self.context, self._files, self._new_files())
        return replace(plan, refreshed=self._refreshed)

    def install(self) -> Changes:
        selection = with_editables(
            self.context, select(self.manifest, self.lock), self.editables.values()
        )
        require_loadable(self.context, selection)
        enforce(self.context, self.manifest, self.lock)
        plan = self._approved_plan()
        changes = transaction.activate(
            self.context, self._files, self._new_files(), self.manifest, self.lock, selection
        )
        # A plugin can change in the lock alone, or in the environment alone.
        moves = {move.id: move for move in (*changes.moves, *plan.moves)}
        ordered = [moves[id] for id in sorted(moves, key=str)]
        return transaction.advised(
            self.context, replace(changes, moves=ordered, reviews=plan.reviews)
        )

    def _approved_plan(self) -> Changes:
        plan = self.plan()
        seek_approval(self.context.reporter, plan.reviews, self._terms)
        return plan

    def _report_findings(self, preferences: Preferences) -> None:
        """Of the plugins that are new or have moved; with `--strict`, of all."""
        strict = bool(self._terms and self._terms.strict)
        blocks = [b for id, b in self.lock.items() if strict or b not in preferences.get(id, ())]
        pinned = [each for each in blocks if strict and each.id not in self._fetched]
        files = self._fetched | fetch(self.context, self.manifest, pinned)
        blocks = [b if b.has_current_scanner else rescanned(self.context, b) for b in blocks]
        found = [p for b in blocks for p in findings(b, files[b.id].tree if b.id in files else {})]
        if found and strict:
            raise PlugmanError(
                "`--strict` allows no findings",
                "leave those plugins out, or go on without `--strict`",
                details=[each.message for each in found],
            )
        for each in found:
            self.context.reporter.warn(each.message)

    def _upgrade_blocks(self, *, fetch: bool) -> None:
        """Rescan those of an older scanner. A false one stays as it is, and so is still refused."""
        old = [b for b in self.lock.values() if not (b.has_current_scanner or b.has_newer_scanner)]
        found = self._recomputed(old, fetch=fetch)
        honest = {id: true for id, true in found.items() if not self.lock[id].has_false_runs(true)}
        self.lock = with_scanned_runs(self.lock, honest)

    def _recomputed(self, blocks: Sequence[LockedPlugin], *, fetch: bool) -> Lockfile:
        """Without those whose files cannot be had, since a pin needs none."""
        if fetch:
            with suppress(PlugmanError):
                return fetch_and_recompute(self.context, self.manifest, blocks)
        return recompute(self.context, blocks)

    def _changes_lock(self) -> bool:
        is_new = self._files.lock is None or self._is_mended
        return is_new or format_lock(self.lock) != format_lock(self.old_lock)

    def _new_files(self) -> ProjectFiles:
        # A lock that says the same keeps its bytes: its format, and a Windows checkout's CRLF.
        if not self._changes_lock():
            return ProjectFiles(self.editor.to_bytes(), self._files.lock)
        if self._files.lock is not None and not self._is_mended:
            require_rewritable(self._files.lock)
        return ProjectFiles(self.editor.to_bytes(), format_lock(self.lock))

    def _reread(self) -> None:
        self.manifest = Manifest.parse(self.editor.to_bytes())

    def _follow_renames(self, index: MarketplaceProvider) -> bool:
        before = self.manifest
        for id in sorted(before.plugins):
            actual = index.actual_id(id)
            if actual is None and index.is_updated(id):
                self.context.reporter.note(f"{id} has been removed from its marketplace")
                self.editor.remove_plugin(id)
            elif actual is not None and actual != id:
                self.context.reporter.note(f"{id} has been renamed to {actual}")
                self.editor.rename_plugin(id, actual)
                self._former_ids[actual] = id
        self._reread()
        return self.manifest != before

    def _solve(self, index: MarketplaceProvider) -> Solution:
        try:
            return solve(self.manifest.requirements, index)
        except Impossible as error:
            hints = *error.hints, *self._ways_out(error.roots)
            raise Impossible(error.message, *hints, details=error.details) from None

    def _ways_out(self, culprits: Sequence[PluginId]) -> list[str]:
        """How to get the rest of the change through, if one plugin is in its way."""
        if len(culprits) != 1:
            return []
        if culprits[0] in self.old_manifest.plugins:
            return [f"to go on without {culprits[0]}, run `plugman remove {culprits[0]}`"]
        added = self.manifest.plugins.keys() - self.old_manifest.plugins.keys()
        return [f"leave out {culprits[0]} to install the others"] if len(added) > 1 else []

    def _report(self, solution: Solution) -> None:
        for fault in solution.passed_over:
            self.context.reporter.warn(f"passed over a version: {fault.message}")
        for id, best in sorted(solution.held_back.items()):
            self.context.reporter.note(
                f"{id} is held at {solution.chosen[id].version}: {best.version} does not fit; "
                f"`plugman install {id}@{best.version}` moves what is in its way, or says why not"
            )
