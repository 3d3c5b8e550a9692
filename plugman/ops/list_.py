"""Listing a project's plugins."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.hosts.claude.loaded import HostPlugin, loaded_plugins
from plugman.installer.bans import obeying_bans
from plugman.installer.changes import Changes
from plugman.installer.editable import with_editables
from plugman.installer.personal import report_personal
from plugman.installer.rescan import rescanned
from plugman.installer.warnings import cost_of, warn_if_over_budget
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin, PluginEntry
from plugman.model.lock.selection import Withheld, select, withheld_in
from plugman.store.builtin import find_builtin
from plugman.store.project import Project


class ListedPlugin(NamedTuple):
    locked: PluginEntry
    enabled: bool
    direct: bool
    path: Path
    installed: bool
    context_characters: int
    personal: bool
    """Whether the user's personal files add it or switch it."""
    obstacle: str | None
    """Why a host does not load it here, though it is enabled."""
    withheld: Withheld | None


def list_plugins(state: ProjectState, *, scan: bool = False) -> list[ListedPlugin]:
    """The plugins that the lockfile selects for this machine. `scan` takes `runs` from files."""
    state, environment = state.merged, state.environment
    active = environment.active()
    # While a change is under way the files may be ahead of what the host loads.
    if not (state.files.lock or state.personal_files.lock) or state.journal.pending():
        selection = active
    else:
        selection = with_editables(state, select(*state.require_locked(), find_builtin))
    obstacles: dict[PluginId | None, str] = {}
    for host in state.hosts.values() if selection else ():
        with suppress(PlugmanError):
            unswitched = (each for each in host.check(selection) if each.plugin in active)
            obstacles |= {each.plugin: each.message for each in host.not_loaded(selection)}
            for problem in unswitched if active == selection else ():
                state.reporter.warn(problem.message, "run `plugman sync`")
    listed = []
    for id, each in selection.items():
        path = environment.folder_of(each.locked)
        withheld = each if isinstance(each, Withheld) else None
        installed = active.get(id) == each and (bool(withheld) or path.is_dir())
        if withheld and id in active and active[id].enabled:
            _warn_of_loading(state, id)
        cost = cost_of(environment, each.locked) if each.enabled else 0
        locked = each.locked
        if scan and isinstance(locked, LockedPlugin):
            locked = rescanned(environment, locked)
        personal = _is_personal(state, id)
        listed.append(
            ListedPlugin(
                locked, *each[1:], path, installed, cost, personal, obstacles.get(id), withheld
            )
        )
    for id in sorted(id for id in active.keys() - selection.keys() if active[id].enabled):
        state.reporter.warn(f"{id} is no longer wanted, but still loads", "run `plugman install`")
    warn_if_over_budget(state, [(each.locked, each.context_characters) for each in listed])
    report_personal(state, Changes({}))
    return listed


def other_plugins(state: ProjectState) -> list[HostPlugin]:
    """What a plain `claude` loads here besides: global, native and inherited plugins."""
    if "claude" not in state.manifest.hosts:
        return []
    try:
        loaded = list(loaded_plugins(state.target, state.policy.documents))
    except PlugmanError as error:
        state.reporter.warn(f"cannot tell what else Claude Code loads: {error.message}")
        return []
    # Until a clone is synced, the committed settings only repeat what the lock lists.
    locked = state.merged.lock
    return [
        each
        for each in loaded
        if each.origin != "project" and not (each.origin == "declared" and each.id in locked)
    ]


def bans_on(state: ProjectState, others: Sequence[HostPlugin]) -> dict[HostPlugin, Withheld]:
    """For those that plugman installed elsewhere, and has not synced since their ban."""
    installed = [each for each in others if each.origin in ("global", "inherited")]
    withheld: dict[Path, dict[PluginId, Withheld]] = {}
    for place in {each.place for each in installed}:
        other = state.for_project(Project.at(place, state.home))
        withheld[place] = withheld_in(obeying_bans(other, other.environment.active()))
    bans = {each: ban for each in installed if (ban := withheld[each.place].get(each.id))}
    for each in bans:
        _warn_of_loading(state, each.id)
    return bans


def _warn_of_loading(state: ProjectState, id: PluginId) -> None:
    state.reporter.warn(f"{id} still loads, despite a ban", "run `plugman sync`")


def _is_personal(state: ProjectState, id: PluginId) -> bool:
    if state.personal_files.manifest is None:
        return False
    team = state.team
    is_added = id in state.lock and id not in team.lock
    return is_added or state.manifest.wanted.get(id) != team.manifest.wanted.get(id)
