"""Listing a project's plugins."""

from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.editable import with_editables
from plugman.installer.rescan import rescanned
from plugman.installer.warnings import cost_of, warn_if_over_budget
from plugman.model.lock.entry import LockedPlugin, PluginEntry
from plugman.model.lock.selection import select
from plugman.store.builtin import find_builtin


class ListedPlugin(NamedTuple):
    locked: PluginEntry
    enabled: bool
    direct: bool
    path: Path
    installed: bool
    context_characters: int


def list_plugins(state: ProjectState, *, scan: bool = False) -> list[ListedPlugin]:
    """The plugins that the lockfile selects for this machine. `scan` takes `runs` from files."""
    environment = state.environment
    active = environment.active()
    # While a change is under way the files may be ahead of what the host loads.
    if state.files.lock is None or state.journal.pending():
        selection = active
    else:
        selection = with_editables(state, select(*state.require_locked(), find_builtin))
    listed = []
    for id, each in selection.items():
        path = environment.folder_of(each.locked)
        installed = active.get(id) == each and path.is_dir()
        cost = cost_of(environment, each.locked) if each.enabled else 0
        locked = each.locked
        if scan and isinstance(locked, LockedPlugin):
            locked = rescanned(environment, locked)
        listed.append(ListedPlugin(locked, each.enabled, each.direct, path, installed, cost))
    for id in sorted(id for id in active.keys() - selection.keys() if active[id].enabled):
        state.reporter.warn(f"{id} is no longer wanted, but still loads", "run `plugman install`")
    warn_if_over_budget(state, [(each.locked, each.context_characters) for each in listed])
    return listed
