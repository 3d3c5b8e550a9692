"""Writing or checking the lock, without installing."""

from plugman.context import Context
from plugman.installer.changes import Changes
from plugman.installer.policy import enforce
from plugman.installer.rescan import fetch_and_recompute, recompute
from plugman.installer.transaction import changing
from plugman.locking.freshness import require_fresh
from plugman.locking.plan import Plan
from plugman.locking.review import CAUTIOUS, ApprovalOptions
from plugman.model.errors import PlugmanError, Unreachable
from plugman.model.lock.entry import Lockfile
from plugman.model.manifest import Manifest


def lock(context: Context, terms: ApprovalOptions = CAUTIOUS) -> Changes:
    with changing(context) as files:
        context.manifest(files)
        plan = Plan(context, files, mend=True, terms=terms)
        plan.resolve()
        plan.refresh_runs()
        return plan.save()


def check_lock(context: Context) -> Changes:
    manifest, locked = context.load()
    enforce(context, manifest, locked, installing=False)
    require_fresh(context, manifest, locked)
    _require_true(context, manifest, locked)
    return Changes(locked)


def _require_true(context: Context, manifest: Manifest, lock: Lockfile) -> None:
    """As `sync` does, hold each block against its plugin's files."""
    try:
        found = fetch_and_recompute(context, manifest, lock.values())
    except Unreachable as error:
        context.reporter.warn(f"cannot check every block against its files: {error.message}")
        found = recompute(context, lock.values())
    false = [(id, key) for id, true in found.items() for key in lock[id].false_keys(true)]
    if false:
        others = " ".join(sorted({str(id) for id, key in false if key != "runs"}))
        raise PlugmanError(
            "`plugman.lock` is out of date",
            f"restore it from git, or run `plugman {f'update {others}' if others else 'lock'}`",
            details=[f"{id}: the lock misstates its `{key}`" for id, key in false],
        )
