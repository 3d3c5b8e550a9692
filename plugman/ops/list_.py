from pathlib import Path
from typing import NamedTuple

from plugman.context import Context
from plugman.installer.editable import with_editables
from plugman.installer.warnings import cost_of, warn_if_over_budget
from plugman.model.lock.entry import LockedPlugin
from plugman.model.lock.selection import select


class ListedPlugin(NamedTuple):
    locked: LockedPlugin
    enabled: bool
    direct: bool
    path: Path
    installed: bool
    context_characters: int


def list_plugins(context: Context) -> list[ListedPlugin]:
    """The plugins that the lock selects for this machine."""
    files, environment = context.project.read(), context.environment
    active = environment.active()
    # While a change is under way the files may be ahead of what the host loads.
    if files.lock is None or context.journal.pending():
        selection = active
    else:
        selection = with_editables(context, select(*context.load(files)))
    listed = []
    for id, each in selection.items():
        path = environment.working_copy(each.locked).folder
        installed = active.get(id) == each and path.is_dir()
        cost = cost_of(context, each.locked) if each.enabled else 0
        listed.append(ListedPlugin(each.locked, each.enabled, each.direct, path, installed, cost))
    for id in sorted(id for id in active.keys() - selection.keys() if active[id].enabled):
        context.reporter.warn(f"{id} is no longer wanted, but still loads", "run `plugman install`")
    warn_if_over_budget(context, [(each.locked, each.context_characters) for each in listed])
    return listed
