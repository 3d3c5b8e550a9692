"""Moving locked plugins to what upstream offers now."""

from collections.abc import Sequence

from plugman.context import Context
from plugman.installer.changes import Changes
from plugman.installer.transaction import changing
from plugman.locking.plan import Plan
from plugman.locking.review import CAUTIOUS, ApprovalOptions
from plugman.model.errors import Offline, Unreachable


def update(
    context: Context,
    names: Sequence[str],
    terms: ApprovalOptions = CAUTIOUS,
    *,
    dry_run: bool = False,
) -> Changes:
    """With no names, every plugin."""
    with changing(context) as files:
        context.manifest(files)
        plan = Plan(context, files, terms=terms)
        everything = plan.old_lock.keys() | plan.old_manifest.plugins.keys()
        try:
            plan.resolve({plan.identify(name) for name in names} or everything)
        except Unreachable as error:
            if isinstance(error, Offline) or len(names) == 1:
                raise
            leave_out = "to leave it out, name the others: `plugman update ID...`"
            raise Unreachable(error.message, *error.hints, leave_out) from None
        return plan.plan() if dry_run else plan.install()
