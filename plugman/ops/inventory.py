"""What every project on this machine has locked and loading. It changes and fetches nothing."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.bans import readable_bans
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import Lockfile, PluginEntry
from plugman.model.lock.file import LOCK_NAME, parse_lock
from plugman.model.lock.selection import Selected, Selection, Withheld, withheld_in
from plugman.model.personal import PERSONAL_LOCK_NAME
from plugman.policy.bans import Bans
from plugman.store.aliases import aliases_of
from plugman.store.environment import Environment, is_environment_name
from plugman.store.project import Project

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


def inventory(state: ProjectState) -> list[HeldPlugins]:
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
    lock: Lockfile = {}
    exists = False
    for read, name in ((Project.read_personal, PERSONAL_LOCK_NAME), (Project.read, LOCK_NAME)):
        try:
            exists = bool(root and root.is_dir())
            if project and exists and (data := read(project).lock):
                lock = {**lock, **_parse_lock(data, name)}
        except (PlugmanError, OSError) as error:
            errors.append(str(error))
    active = environment.recorded(environment.active_id())
    if active is None and environment.active_since(0):
        errors.append("the record of what it loads is damaged; run `plugman sync` there")
    judge = partial(bans.withhold, aliases_of=partial(aliases_of, environment))
    wanted: Selection = {id: Selected(each, True, True) for id, each in lock.items()}
    plugins = []
    withheld = withheld_in(judge(wanted))
    for id, locked in lock.items():
        now = (active or {}).get(id)
        is_loading = bool(now and now.enabled and now.locked.identity == locked.digest)
        plugins.append(HeldPlugin(locked, True, is_loading, withheld.get(id)))
    # After a `git pull` with no `sync`, what loads is not what is locked.
    unlocked = [
        (id, each)
        for id, each in (active or {}).items()
        if id not in lock or lock[id].digest != each.locked.identity
    ]
    withheld = withheld_in(judge(active or {})) if unlocked else {}
    plugins += (HeldPlugin(s.locked, False, s.enabled, withheld.get(id)) for id, s in unlocked)
    plugins.sort(key=lambda each: str(each.entry.id))
    return HeldPlugins(environment.name, project, exists, plugins, list(dict.fromkeys(errors)))
