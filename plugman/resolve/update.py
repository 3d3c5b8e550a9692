"""`update` and `lock`: the operations that move or rewrite the lock's entries."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.model.ids import ANY, PluginId, is_version, satisfies
from plugman.project.editor import merge_manifest
from plugman.project.lock import LOCK_NAME, LockedPlugin
from plugman.project.manifest import MANIFEST_NAME
from plugman.resolve.approval import ApprovalOptions, declined_of, seek_approval
from plugman.resolve.locking import Plan
from plugman.resolve.packages import WouldUnlock
from plugman.resolve.provider import locked_bans
from plugman.sources.fetch import Fetcher
from plugman.sync.apply import changing
from plugman.sync.changes import Changes
from plugman.sync.freshness import fetch_and_recompute, recompute, require_fresh, unconfirmed_runs
from plugman.sync.unloading import unloading_on_failure
from plugman.sync.wanted import enforce, withheld_entries
from plugman.system.documents import Conflicted
from plugman.system.errors import Offline, PlugmanError, Reporter, Unreachable, UsageError


class UpdateOptions(NamedTuple):
    """The flags of `plugman update`."""

    exclude: Sequence[str] = ()
    latest: bool = False
    keep_going: bool = False
    dry_run: bool = False
    no_install: bool = False


class UpdateResult(NamedTuple):
    """What an update changed, and which plugins it left where they were."""

    changes: Changes
    declined: Sequence[PluginId]
    failed: dict[PluginId, PlugmanError]
    """The plugins that `keep_going` left out."""
    pinned: Sequence[PluginId]


def update(
    state: ProjectState, names: Sequence[str], approval: ApprovalOptions, options: UpdateOptions
) -> UpdateResult:
    """Move the named plugins, or all, to what upstream offers now."""
    installs = not (options.no_install or options.dry_run)
    unloading = unloading_on_failure(state.merged) if installs else nullcontext()
    with unloading, changing(state) as state:
        state.require_manifest()
        updater = Updater(state, names, approval, options)
        try:
            plan = updater.plan_what_works() if options.keep_going else updater.plan()
        except Unreachable as error:
            if isinstance(error, Offline) or len(names) == 1 or options.keep_going:
                raise
            leave_out = "to leave it out and update the others, add `--keep-going`"
            raise Unreachable(error.message, *error.hints, leave_out) from None
        if not options.dry_run:
            plan = updater.approved(plan)
        for id, spec in plan.manifest.plugins.items():
            if id in plan.manifest.held:
                continue
            if (old := plan.old_manifest.plugins.get(id, spec)).range != spec.range:
                state.reporter.note(f"the range of {id} goes from `{old.range}` to `{spec.range}`")
            if old.commit and not spec.commit:
                state.reporter.note(f"{id} loses its pin, since that release is banned")
        if held := updater.named & plan.manifest.held.keys():
            for id in sorted(held & withheld_entries(state, plan.lock).keys()):
                baseline = plan.manifest.held[id].address
                state.reporter.warn(
                    f"the baseline `{baseline}` holds {id} where it is banned",
                    f"to choose another release, run `plugman install {id}@VERSION`",
                )
        pinned = sorted(filter(plan.manifest.is_pinned, updater.named))
        changes = plan.changes() if options.dry_run else plan.install() if installs else plan.save()
        return UpdateResult(changes, sorted(updater.declined), updater.failed, pinned)


class Updater:
    """Chooses what an update moves: the named plugins that are not pinned, excluded or declined.

    Each choice is resolved afresh. The plans share a fetcher, and so see one upstream.
    """

    def __init__(
        self,
        state: ProjectState,
        names: Sequence[str],
        approval: ApprovalOptions,
        options: UpdateOptions,
    ) -> None:
        self._state, self._approval, self._latest = state, approval, options.latest
        self._silent = replace(state.with_files(state.files), reporter=Reporter())
        self._fetcher = Fetcher.of(state)
        blank = self._new_plan(state)
        self._excluded = {blank.identify(name) for name in options.exclude}
        named = {blank.identify(name) for name in names}
        if both := named & self._excluded:
            raise UsageError(f"{min(both)} is both named and excluded")
        self.named = named or blank.old_lock.keys() | blank.old_manifest.plugins.keys()
        pinned = {id for id, spec in blank.old_manifest.plugins.items() if spec.commit}
        pinned -= blank.old_manifest.held.keys()
        # A ban's hint names `update ID` as the way to an allowed release, so it outranks the pin.
        self._unpinned = named & pinned and named & pinned & locked_bans(state).keys()
        self._wanted = self.named - (pinned - self._unpinned)
        self.declined: set[PluginId] = set()
        self.failed: dict[PluginId, PlugmanError] = {}

    def plan(self) -> Plan:
        """Resolve the update of every plugin that may still move."""
        while True:
            try:
                return self._resolved(self._state, self._wanted)
            except WouldUnlock as error:
                if self._approval.strict or error.plugin in self._held:
                    raise
                self._excluded.add(error.plugin)
                message = f"{error.plugin} stays at its pin: {error.message}"
                self._state.reporter.warn(message, *error.hints)

    def plan_what_works(self) -> Plan:
        """Resolve without each plugin whose update fails, and raise only if all do."""
        ids = sorted(self._wanted - self._excluded)
        self._find_failures([], ids)
        if self.failed and len(self.failed) == len(ids):
            raise self.failed[ids[0]]
        for id, error in self.failed.items():
            self._state.reporter.warn(f"{id} is not updated: {error.message}", *error.hints)
        return self.plan()

    def approved(self, plan: Plan) -> Plan:
        """Ask the user, and return a plan in which they have accepted every plugin that moves."""
        reporter = self._state.reporter
        if seek_approval(reporter, plan.changes().reviews, self._approval, one_by_one=True):
            return plan
        accepted: list[list[LockedPlugin | None]] = []
        while declined := declined_of(reporter, plan.changes().reviews, accepted):
            if again := declined & self._held:
                raise PlugmanError(
                    f"the manifest asks for that change to {min(again)}; nothing was changed",
                    "undo that edit, or accept the change",
                )
            self.declined |= declined
            plan = self.plan()
        return plan

    @property
    def _held(self) -> set[PluginId]:
        return self._excluded | self.declined | self.failed.keys()

    def _find_failures(self, good: list[PluginId], ids: Sequence[PluginId]) -> None:
        """Bisect `ids`, and add to `good` those that can be updated together with it."""
        try:
            self._resolved(self._silent, [*good, *ids])
            good += ids
        except PlugmanError as error:
            if isinstance(error, Offline) or not ids:
                raise
            if len(ids) == 1:
                self.failed[ids[0]] = error
            else:
                self._find_failures(good, ids[: len(ids) // 2])
                self._find_failures(good, ids[len(ids) // 2 :])

    def _resolved(self, state: ProjectState, ids: Collection[PluginId]) -> Plan:
        moving = set(ids) - self._held
        plan = self._new_plan(state)
        for id in moving & self._unpinned:
            plan.editor.set_key(id, "commit", None)
        for id, range_ in self._latest_ranges(moving).items() if self._latest else ():
            plan.editor.require(id, range_)
        plan.resolve(moving, hold=self._held)
        return plan

    def _latest_ranges(self, moving: Collection[PluginId]) -> dict[PluginId, str]:
        """Return a new range for each plugin that would leave its own without the upper bound."""
        trial = self._new_plan(self._silent)
        manifest = trial.old_manifest
        specs = {id: spec for id, spec in manifest.plugins.items() if id not in manifest.held}
        ranges = {id: specs[id].range for id in moving if id in specs and specs[id].range != ANY}
        if not ranges:
            return {}
        for id, range_ in ranges.items():
            locked = trial.old_lock[id].version if id in trial.old_lock else None
            trial.editor.require(id, f"{range_} || >={locked if is_version(locked) else '0.0.0'}")
        trial.resolve(moving, hold=self._held)
        return {
            id: f"{_operator(range_)}{version}"
            for id, range_ in ranges.items()
            if id in trial.lock and not satisfies(version := trial.lock[id].version, range_)
        }

    def _new_plan(self, state: ProjectState) -> Plan:
        # `approved` does the asking.
        return Plan(state, self._fetcher, approval=self._approval._replace(yes=True))


def _operator(range_: str) -> str:
    """Return the prefix for a rewritten range: `~` and exact keep their form, the rest get `^`."""
    if is_version(range_.removeprefix("=")):
        return ""
    return "~" if re.fullmatch(r"~\S+", range_) else "^"


def lock(state: ProjectState, approval: ApprovalOptions) -> Changes:
    """Bring the lock up to the manifest without installing, and resolve conflicts in either."""
    with changing(state) as on_disk:
        state = _with_merged_manifest(on_disk)
        plan = Plan(state, merge=True, approval=approval)
        plan.resolve()
        refreshed = plan.refresh_runs()
        changes = replace(plan.save(on_disk), refreshed=refreshed)
        before, after = on_disk.files, on_disk.project.read()
        repairs = [
            f"the merge conflict in `{name}`, keeping the changes of both sides"
            for name, data in zip((MANIFEST_NAME, LOCK_NAME), before, strict=True)
            if re.search(rb"(?m)^<{7}", data or b"")
        ]
        if before != after and not (repairs or changes.has_changes):
            repairs = [f"`{LOCK_NAME}`, which was {'out of date' if before.lock else 'missing'}"]
        return replace(changes, restored=repairs)


def _with_merged_manifest(state: ProjectState) -> ProjectState:
    """Return the state with both sides of any conflict in the manifest, unless they clash."""
    try:
        state.require_manifest()
    except Conflicted as error:
        # Only the common ancestor tells a line that one side added from one that the other removed.
        base = state.project.read_committed(":1").manifest or b""
        if (merged := merge_manifest(state.files.manifest or b"", base)) is None:
            raise Conflicted(
                f"{error.message}, and the two sides clash",
                "keep the lines that you want from each side, then run `plugman lock`",
            ) from None
        return state.with_files(state.files._replace(manifest=merged))
    return state


def check_lock(state: ProjectState) -> Changes:
    """Fail unless the lock fits the manifest and policy, and each entry fits its plugin's files."""
    manifest, lock = state.require_locked()
    fetcher = Fetcher.of(state)
    enforce(state, fetcher, lock, installing=False)
    require_fresh(fetcher, manifest, lock)
    if manifest.baselines:
        from plugman.resolve.baselines import check_baselines

        check_baselines(fetcher, manifest)
    try:
        found = fetch_and_recompute(state.environment, fetcher, lock.values())
    except Unreachable as error:
        state.reporter.warn(f"cannot check every entry against its files: {error.message}")
        found = recompute(state.environment, lock.values())
    for id, actual in found.items():
        for problem in unconfirmed_runs(lock[id], actual):
            state.reporter.warn(problem.message, "see what it runs with `plugman diff`")
    mismatches = [
        (id, key) for id, actual in found.items() for key in lock[id].mismatches_with(actual)
    ]
    if mismatches:
        others = " ".join(sorted({str(id) for id, key in mismatches if key != "runs"}))
        raise PlugmanError(
            "`plugman.lock` is out of date",
            f"restore it from git, or run `plugman {f'update {others}' if others else 'lock'}`",
            details=[f"{id}: the lock misstates its `{key}`" for id, key in mismatches],
        )
    return Changes(lock)
