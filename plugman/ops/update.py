"""Moving locked plugins to what upstream offers now."""

from collections.abc import Sequence

from plugman.context import Context
from plugman.installer.changes import Outcome
from plugman.installer.transaction import changing
from plugman.locking.plan import Draft
from plugman.locking.review import CAUTIOUS, Terms
from plugman.model.errors import Offline, Unreachable


def update(
    context: Context, names: Sequence[str], terms: Terms = CAUTIOUS, *, dry_run: bool = False
) -> Outcome:
    """With no names, every plugin."""
    with changing(context) as files:
        context.manifest(files)
        draft = Draft(context, files, terms=terms)
        everything = draft.old_lock.keys() | draft.old_manifest.plugins.keys()
        try:
            draft.resolve({draft.identify(name) for name in names} or everything)
        except Unreachable as error:
            if isinstance(error, Offline) or len(names) == 1:
                raise
            leave_out = "to leave it out, name the others: `plugman update ID...`"
            raise Unreachable(error.message, *error.hints, leave_out) from None
        return draft.plan() if dry_run else draft.install()
