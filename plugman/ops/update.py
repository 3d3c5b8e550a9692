"""`update` and `lock`: the commands that move or rewrite the lockfile's entries."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.changes import Changes
from plugman.installer.enforce import enforce
from plugman.installer.fetch import Fetcher
from plugman.installer.rescan import fetch_and_recompute, recompute, unconfirmed_runs
from plugman.installer.transaction import changing
from plugman.installer.unloading import unloading_on_failure
from plugman.locking.freshness import require_fresh
from plugman.locking.plan import Plan
from plugman.locking.review import DEFAULT_APPROVAL, ApprovalOptions
from plugman.locking.update import Updater
from plugman.model.errors import Offline, PlugmanError, Unreachable
from plugman.model.ids import PluginId
from plugman.model.lock.entry import Lockfile


class UpdateResult(NamedTuple):
    changes: Changes
    declined: Sequence[PluginId]
    failed: dict[PluginId, PlugmanError]
    """The plugins that `keep_going` left at their pins."""


def update(
    state: ProjectState,
    names: Sequence[str],
    approval: ApprovalOptions = DEFAULT_APPROVAL,
    *,
    exclude: Sequence[str] = (),
    latest: bool = False,
    keep_going: bool = False,
    dry_run: bool = False,
    install: bool = True,
) -> UpdateResult:
    """With no names, every plugin."""
    unloading = unloading_on_failure(state.merged) if install and not dry_run else nullcontext()
    with unloading, changing(state) as state:
        state.require_manifest()
        updater = Updater(state, names, exclude, approval, latest=latest)
        try:
            plan = updater.plan_what_works() if keep_going else updater.plan()
        except Unreachable as error:
            if isinstance(error, Offline) or len(names) == 1 or keep_going:
                raise
            leave_out = "to leave it out and update the others, add `--keep-going`"
            raise Unreachable(error.message, *error.hints, leave_out) from None
        if not dry_run:
            plan = updater.approved(plan)
        for id, spec in plan.manifest.plugins.items():
            if (old := plan.old_manifest.plugins.get(id, spec)).range != spec.range:
                state.reporter.note(f"the range of {id} goes from `{old.range}` to `{spec.range}`")
        changes = plan.changes() if dry_run else plan.install() if install else plan.save()
        return UpdateResult(changes, sorted(updater.declined), updater.failed)


def lock(state: ProjectState, approval: ApprovalOptions = DEFAULT_APPROVAL) -> Changes:
    with changing(state) as state:
        state.require_manifest()
        plan = Plan(state, merge=True, approval=approval)
        plan.resolve()
        plan.refresh_runs()
        return plan.save()


def check_lock(state: ProjectState) -> Changes:
    manifest, locked = state.require_locked()
    fetcher = Fetcher.of(state)
    enforce(state, fetcher, locked, installing=False)
    require_fresh(fetcher, manifest, locked)
    _check_against_files(state, fetcher, locked)
    return Changes(locked)


def _check_against_files(state: ProjectState, fetcher: Fetcher, lock: Lockfile) -> None:
    """As `sync` does, check each entry against its plugin's files."""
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
