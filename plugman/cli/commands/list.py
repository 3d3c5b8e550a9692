"""`list`: what a project has and what else loads there, or what the whole machine has."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import click

from plugman.cli.app import examples, project_command
from plugman.cli.summary import locked_json, show_version
from plugman.cli.terminal import Piece, Styled, Terminal, show_table
from plugman.context import ProjectState
from plugman.hosts.base import hosts_of
from plugman.hosts.claude.loading import HostPlugin, Loading, starting_folder
from plugman.hosts.claude.settings import SettingsFiles
from plugman.model.digest import short
from plugman.model.ids import Ban, PluginId
from plugman.plugin.markdown import cost_json, show_cost
from plugman.policy.bans import Bans, aliases_of
from plugman.project.lock import LOCK_NAME, EditablePlugin, LockedPlugin, PluginEntry, parse_lock
from plugman.project.manifest import PERSONAL_LOCK_NAME, Manifest, PluginSpec
from plugman.project.selection import (
    Selected,
    Selection,
    Withheld,
    select,
    with_groups,
    withheld_in,
)
from plugman.steps import pending
from plugman.store.cache import find_builtin
from plugman.store.environment import Environment, is_environment_name
from plugman.store.project import Project
from plugman.sync.advice import cost_of, report_personal, warn_if_over_budget
from plugman.sync.changes import Changes
from plugman.sync.freshness import rescanned
from plugman.sync.wanted import obeying_policy, readable_bans, with_editables
from plugman.system.documents import Json
from plugman.system.errors import PlugmanError
from plugman.system.snapshot import Snapshot
from plugman.system.text import count

# Clones and worktrees of one repository have the same lockfile.
_parse_lock = cache(parse_lock)


class HeldPlugin(NamedTuple):
    entry: PluginEntry
    is_locked: bool
    is_loading: bool
    withheld: Withheld | None


class HeldPlugins(NamedTuple):
    environment: str
    project: Project | None
    """None if the environment no longer says whose it is."""
    exists: bool
    plugins: list[HeldPlugin]
    errors: list[str]


class OtherPlugin(NamedTuple):
    """A plugin that is switched on here, or masked for a ban, and is not the project's own."""

    plugin: HostPlugin
    is_loaded: bool
    ban: Ban | None
    culprit: PluginId
    """The plugin that the ban is on: this one, or one that it depends on."""


def inventory(state: ProjectState) -> list[HeldPlugins]:
    """Return what every project on this machine has locked and loading. It fetches nothing."""
    try:
        _ = state.policy.rules, state.policy.bans
    except PlugmanError as error:
        state.reporter.warn(f"some bans may not be shown: {error.message}")
    bans, home = readable_bans(state), state.home
    names = (each.name for each in home.environments.glob("*") if is_environment_name(each.name))
    found = (_of_project(Environment(home, name), bans) for name in names)
    return sorted(
        (each for each in found if each.plugins or each.errors),
        key=lambda each: str(each.project.root if each.project else Path(each.environment)),
    )


def _of_project(environment: Environment, bans: Bans) -> HeldPlugins:
    errors: list[str] = []
    root = environment.project
    project = Project(root, root == environment.home.global_project) if root else None
    lock: dict[PluginId, PluginEntry] = {}
    exists = False
    for read, name in ((Project.read_personal, PERSONAL_LOCK_NAME), (Project.read, LOCK_NAME)):
        try:
            exists = bool(root and root.is_dir())
            if project and exists and (data := read(project).lock):
                lock.update(_parse_lock(data, name))
        except (PlugmanError, OSError) as error:
            errors.append(str(error))
    recorded = environment.recorded(environment.active_id())
    if recorded is None and environment.active_since(0):
        errors.append("the record of what it loads is damaged; run `plugman sync` there")
    active = recorded or {}
    both = lock.keys() & active.keys()
    # A local folder is known here only as it was last synced.
    lock |= {id: active[id].locked for id in both if lock[id].resolved.is_live}
    same = {id for id in both if lock[id].identity == active[id].locked.identity}
    judge = partial(bans.withhold, aliases_of=partial(aliases_of, environment))
    wanted: Selection = {id: Selected(each, True, True) for id, each in lock.items()}
    plugins, withheld = [], withheld_in(judge(wanted))
    for id, locked in lock.items():
        is_loading = id in same and active[id].is_offered
        plugins.append(HeldPlugin(locked, True, is_loading, withheld.get(id)))
    # After a `git pull` with no `sync`, what loads is not what is locked.
    unlocked = [(id, each) for id, each in active.items() if id not in same]
    withheld = withheld_in(judge(active)) if unlocked else {}
    plugins += (HeldPlugin(s.locked, False, s.is_offered, withheld.get(id)) for id, s in unlocked)
    plugins.sort(key=lambda each: str(each.entry.id))
    return HeldPlugins(environment.name, project, exists, plugins, list(dict.fromkeys(errors)))


def show_inventory(
    terminal: Terminal, projects: list[HeldPlugins], native: list[OtherPlugin]
) -> None:
    if terminal.wants_json:
        copies = [{k: v for k, v in _other_json(each).items() if k != "loaded"} for each in native]
        terminal.json({"projects": [*map(_project_json, projects)], "native": copies})
        return
    for each in projects:
        name = str(each.project.root) if each.project else each.environment
        note = " (global)" if each.project and each.project.is_global else ""
        terminal.line(Styled(name, "bold"), note if each.exists else " (gone)")
        if each.plugins:
            show_table(terminal, list(map(_held_row, each.plugins)))
        for error in each.errors:
            terminal.warn(f"in `{name}`: {error}")
    if native:
        terminal.line(Styled("Installed by Claude Code", "bold"))
        rows: list[list[Piece]] = [
            [f"  {each.id}", each.version or "", _note(str(each.place), ban, each.id, culprit)]
            for each, _, ban, culprit in native
        ]
        show_table(terminal, rows)
    loading = sum(any(p.withheld and p.is_loading for p in each.plugins) for each in projects)
    rest = f"; a banned plugin still loads in {loading}, until `plugman sync` there"
    terminal.summary(Styled(count(len(projects), "project") + (rest if loading else ""), "dim"))


def _note(text: str, ban: Ban | None, id: PluginId, culprit: PluginId) -> Styled:
    """Return a row's last cell, with any ban on the plugin or on one that it needs."""
    if ban is None:
        return Styled(text, "dim")
    why = f"banned: {ban}" if culprit == id else f"needs {culprit}, which is banned"
    return Styled(f"{text}, {why}" if text else why, "red")


def show_ban(withheld: Withheld, text: str = "") -> Styled:
    return _note(text, withheld.ban, withheld.locked.id, withheld.culprit)


def _held_row(plugin: HeldPlugin) -> list[Piece]:
    entry, is_locked, is_loading, withheld = plugin
    state = ("loading" if is_loading else "not loading") + ("" if is_locked else ", not locked")
    is_live = isinstance(entry, EditablePlugin)
    return [
        f"  {entry.id}",
        show_version(entry),
        "" if is_live else short(entry.identity)[:12],
        str(entry.folder if isinstance(entry, EditablePlugin) else entry.resolved.origin),
        show_ban(withheld, state) if withheld else Styled(state, "dim"),
    ]


def _project_json(held: HeldPlugins) -> Json:
    return {
        "path": held.project and str(held.project.root),
        "environment": held.environment,
        "global": bool(held.project and held.project.is_global),
        "exists": held.exists,
        "plugins": list(map(_plugin_json, held.plugins)),
        "errors": held.errors,
    }


def _plugin_json(plugin: HeldPlugin) -> Json:
    entry, resolved = plugin.entry, plugin.entry.resolved
    folder = str(entry.folder) if isinstance(entry, EditablePlugin) else None
    return {
        "id": str(entry.id),
        "version": entry.version,
        "digest": None if folder else entry.identity,
        "commit": resolved.revision.commit,
        "source": folder or resolved.source.to_json(),
        "marketplace": None if folder else resolved.marketplace.to_json(),
        "locked": plugin.is_locked,
        "loading": plugin.is_loading,
        "ban": plugin.withheld.ban_json() if plugin.withheld else None,
    }


class ListedPlugin(NamedTuple):
    """One of the project's own plugins."""

    selected: Selected
    facts: Json
    """What `--json` gives beside its lock entry."""
    context_characters: int
    obstacle: str | None
    """Why a host does not load it here, though it is enabled."""


def list_plugins(state: ProjectState) -> list[ListedPlugin]:
    """Return the plugins that the lock selects here."""
    state, environment = state.merged, state.environment
    active = environment.active()
    # While a change is under way the files may be ahead of what the host loads.
    if not (state.files.lock or state.personal_files.lock) or state.journal.pending():
        selection = active
    else:
        selection = obeying_policy(
            state, with_editables(state, select(*state.require_locked(), find_builtin))
        )
    obstacles: dict[PluginId | None, str] = {}
    with suppress(PlugmanError):
        for host in hosts_of(state).values() if selection else ():
            obstacles |= {each.plugin: each.message for each in host.not_loaded(selection)}
    for host in hosts_of(state).values() if selection and active == selection else ():
        with suppress(PlugmanError, OSError):
            for step in pending(each for each in host.needs(selection) if each.plugin):
                if step.problem:
                    state.reporter.warn(step.problem, "run `plugman sync`")
    listed, here = [], with_groups(selection, state.groups_here)
    forbidden = withheld_in(obeying_policy(state, active)) if withheld_in(selection) else {}
    for id, each in selection.items():
        path = environment.folder_of(each.locked)
        installed = active.get(id) == each and (isinstance(each, Withheld) or path.is_dir())
        if id in forbidden and active[id].enabled:
            _warn_of_loading(state, id)
        cost = cost_of(environment, each.locked) if each.is_offered else 0
        is_on, obstacle = here[id].enabled, obstacles.get(id)
        facts = {
            "path": str(path),
            "enabled": is_on,
            "direct": each.direct,
            "installed": installed,
            "personal": _is_personal(state, id),
            "loaded": is_on and installed and not obstacle,
            **_remarks(state.manifest, each),
            "context": cost_json(cost if is_on else 0),
        }
        listed.append(ListedPlugin(each, facts, cost, obstacle))
    for id in sorted(id for id in active.keys() - selection.keys() if active[id].enabled):
        state.reporter.warn(f"{id} is no longer wanted, but still loads", "run `plugman install`")
    costs = [(each.locked, cost) for each, facts, cost, _ in listed if facts["enabled"]]
    warn_if_over_budget(state, costs)
    report_personal(state, Changes({}))
    return listed


def _remarks(manifest: Manifest, selected: Selected) -> Json:
    """Return those of `groups`, `baseline`, `pinned` and `ban` that a plugin has."""
    held = manifest.held.get(id := selected.locked.id)
    remarks = {
        "groups": selected.groups,
        "baseline": held.address if held else manifest.wanted.get(id, PluginSpec()).baseline,
        "pinned": manifest.is_pinned(id),
        "ban": isinstance(selected, Withheld) and selected.ban_json(),
    }
    return {key: value for key, value in remarks.items() if value}


def other_plugins(state: ProjectState) -> list[OtherPlugin]:
    """Return what a plain `claude` finds here besides the project's plugins."""
    if "claude" not in state.manifest.hosts:
        return []
    loading, settings = Loading(state, starting_folder(state)), SettingsFiles(state)
    try:
        copies = {e.key: e for e in settings.unmasked.outside if e.key in settings.forbidden}
        copies |= {each.key: each for each in loading.switched_on if each.origin != "project"}
        bans = {key: loading.refusal(each) for key, each in copies.items() if not each.is_plugmans}
    except PlugmanError as error:
        state.reporter.warn(f"cannot tell what else Claude Code loads: {error.message}")
        return []
    withheld = {}
    for place in {each.place for each in copies.values() if each.is_plugmans}:
        other = state.for_project(Project.at(place, state.home))
        withheld[place] = withheld_in(obeying_policy(other, other.environment.active()))
    found, loaded = [], {each.key for each in loading.loaded}
    for key, each in copies.items():
        held = withheld[each.place].get(each.id) if each.is_plugmans else None
        ban, culprit = (held.ban, held.culprit) if held else (bans.get(key), each.id)
        # Until a clone is synced, the committed settings only repeat what the lock lists.
        if each.origin != "declared" or each.id not in state.merged.lock:
            found.append(OtherPlugin(each, key in loaded, ban, culprit))
            if ban and key in loaded:
                _warn_of_loading(state, each.id)
    return found


def native_installs(state: ProjectState) -> list[OtherPlugin]:
    """Return what Claude Code's own installer has put on this machine, in any project."""
    loading, found = Loading(state), []
    for each in loading.installed_anywhere():
        ban = None
        with suppress(PlugmanError):
            ban = loading.refusal(each)
        found.append(OtherPlugin(each, True, ban, each.id))
    return found


def _warn_of_loading(state: ProjectState, id: PluginId) -> None:
    state.reporter.warn(f"{id} still loads, despite a ban", "run `plugman sync`")


def _is_personal(state: ProjectState, id: PluginId) -> bool:
    if state.personal_files.manifest is None:
        return False
    team = state.team
    is_added = (id in state.lock and id not in team.lock) or id in state.excluded
    return is_added or state.manifest.wanted.get(id) != team.manifest.wanted.get(id)


_ORIGINS = {
    "global": "global",
    "inherited": "inherited from {}",
    "native": "Claude Code's own, not locked",
    "seed": "from a seed",
    "skills": "in {}, not locked",
    "synced": "synced from claude.ai, not locked",
    "session": "from {}, for this shell",
    "declared": "enabled in {}, not locked or installed",
}


@project_command("list")
@click.option("--all-projects", is_flag=True, help="List what every project on this machine has.")
@examples("plugman list --json", "plugman list --all-projects")
def command(state: ProjectState, terminal: Terminal, all_projects: bool) -> None:
    """List this project's plugins, and what else loads here."""
    if all_projects:
        with Snapshot():
            show_inventory(terminal, inventory(state), native_installs(state))
        return
    with Snapshot():
        others = other_plugins(state)
        if not terminal.wants_json and _has_only_the_global_set(state, others):
            terminal.use_global_set()
            state = state.for_project(Project.of_user(state.home))
            others = [each for each in others if each.plugin.origin != "global"]
        plugins = list_plugins(state)
    total = sum(each.context_characters for each in plugins if each.facts["enabled"])
    groups = _groups_json(state.merged, plugins)
    if terminal.wants_json:
        own = [_as_json(state, each) for each in plugins]
        listed: Json = {"plugins": own, "others": [*map(_other_json, others)]}
        listed |= {"groups": groups} if groups else {}
        terminal.json(listed | {"context": cost_json(total)})
    elif plugins or others:
        show_table(terminal, [*map(_row, plugins), *map(_other_row, others)])
        if plugins:
            owner = "your global" if state.project.is_global else "this project's"
            whose = f", from {owner} plugins" if others else ""
            cost = f"Context: {show_cost(total)} in every conversation{whose}"
            terminal.summary(Styled(cost, "dim"))
        for name, group in groups.items():
            terminal.summary(Styled(_group_line(name, group), "dim"))
    else:
        terminal.note("no plugins here; add one with `plugman install NAME@MARKETPLACE`")
    if not terminal.wants_json:
        for id in sorted(state.overlay.masked):
            terminal.note(f"you have disabled {id} here; `plugman enable --local {id}` undoes that")
    if plugins and state.environment.ejected_file.exists():
        terminal.warn("you have ejected this project", "to load these again, run `plugman sync`")
    elif not all(each.facts["installed"] for each in plugins):
        terminal.warn("the installed set is not the locked one", "run `plugman sync`")


def _has_only_the_global_set(state: ProjectState, others: Sequence[OtherPlugin]) -> bool:
    """Return whether there is no project here, and the global set loads as it does anywhere."""
    is_kept_off = any(each.plugin.origin == "global" and not each.is_loaded for each in others)
    return bool(state.project.is_vacant(state.home) and state.global_plugins() and not is_kept_off)


def _groups_json(state: ProjectState, plugins: Sequence[ListedPlugin]) -> Json:
    """Describe each group, with the context that its plugins add wherever it is on."""
    groups = {}
    for name, (paths, enabled) in state.manifest.groups.items():
        members = [each for each in plugins if name in each.selected.groups]
        groups[name] = {
            "on": bool(enabled) or name in state.groups_here,
            "paths": list(paths if enabled is None else ()),
            "plugins": [str(each.selected.locked.id) for each in members],
            "context": cost_json(sum(each.context_characters for each in members)),
        }
    return groups


def _group_line(name: str, group: Json) -> str:
    where = f"on in {', '.join(group['paths'])}" if group["paths"] else "off"
    cost = show_cost(group["context"]["characters"])
    return f"Group {name}: {cost}, {'on here' if group['on'] else where}"


def _row(listed: ListedPlugin) -> list[Piece]:
    selected, facts, _, obstacle = listed
    locked, groups = selected.locked, " or ".join(selected.groups)
    if isinstance(selected, Withheld):
        return [str(locked.id), show_version(locked), show_ban(selected)]
    notes = {
        "dependency": not selected.direct,
        "pinned": "pinned" in facts,
        f"live from {facts['path']}": isinstance(locked, EditablePlugin),
        "disabled": not (facts["enabled"] or groups),
        f"group {groups}{'' if facts['enabled'] else ' (off here)'}": groups,
        f"from {facts.get('baseline')}": "baseline" in facts,
        "your choice": facts["personal"],
        "not installed": not facts["installed"],
        f"not loaded: {obstacle}": obstacle,
    }
    said = ", ".join(note for note, applies in notes.items() if applies)
    return [str(locked.id), show_version(locked), Styled(said, "dim")]


def _other_row(other: OtherPlugin) -> list[Piece]:
    plugin, is_loaded, ban, culprit = other
    said = _ORIGINS[plugin.origin].format(plugin.place)
    said += ", not loaded" if plugin.folder and not is_loaded else ""
    return [str(plugin.id), plugin.version or "", _note(said, ban, plugin.id, culprit)]


def _other_json(other: OtherPlugin) -> Json:
    plugin, is_loaded, ban, culprit = other
    facts: Json = {"id": str(plugin.id), "version": plugin.version, "origin": plugin.origin}
    facts |= {"place": str(plugin.place), "loaded": is_loaded}
    if ban:
        facts["ban"] = {"plugin": str(culprit), "reason": ban.reason, "origin": ban.origin}
    return facts


def _as_json(state: ProjectState, listed: ListedPlugin) -> Json:
    """Describe a plugin, with the `runs` that its files show."""
    if isinstance(locked := listed.selected.locked, LockedPlugin):
        locked = rescanned(state.environment, locked)
    return locked_json(locked) | listed.facts
