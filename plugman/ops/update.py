"""Moving locked plugins to what upstream offers now."""

from collections.abc import Sequence

from plugman.context import ProjectState
from plugman.installer.changes import Changes
from plugman.installer.transaction import changing
from plugman.locking.plan import Plan
from plugman.locking.review import DEFAULT_APPROVAL, ApprovalOptions
from plugman.model.errors import Offline, Unreachable


def update(
    state: ProjectState,
    names: Sequence[str],
    approval: ApprovalOptions = DEFAULT_APPROVAL,
    *,
    dry_run: bool = False,
) -> Changes:
    """With no names, every plugin."""
    with changing(state) as state:
        state.require_manifest()
        plan = Plan(state, approval=approval)
        everything = plan.old_lock.keys() | plan.old_manifest.plugins.keys()
        try:
            plan.resolve({plan.identify(name) for name in names} or everything)
        except Unreachable as error:
            if isinstance(error, Offline) or len(names) == 1:
                raise
            leave_out = "to leave it out, name the others: `plugman update ID...`"
            raise Unreachable(error.message, *error.hints, leave_out) from None
        return plan.changes() if dry_run else plan.install()
