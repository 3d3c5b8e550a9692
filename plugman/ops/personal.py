"""Editing the personal manifest for `--local`, which also reaches plugins that others installed."""

from collections.abc import Iterable, Sequence

from plugman.context import ProjectState
from plugman.hosts.factory import host_class
from plugman.locking.plan import Plan
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.graph import reachable
from plugman.model.lock.selection import locked_in, select
from plugman.model.versions import ANY, satisfies
from plugman.store.builtin import BUILTINS, find_builtin
from plugman.store.environment import Environment
from plugman.store.project import Project


def identify(state: ProjectState, plan: Plan, names: Iterable[str]) -> list[PluginId]:
    """A name means the project's plugin before a global or native one."""
    from plugman.hosts.claude.loaded import loaded_plugins

    own = {*state.merged.manifest.wanted, *state.merged.lock, *state.personal.switches}
    loaded = (each.id for each in loaded_plugins(state.target, state.policy.documents))
    outside = {*state.global_plugins(), *loaded, *BUILTINS}
    known = own | {id for id in outside if id.name not in {each.name for each in own}}
    return sorted({plan.identify(name, known) for name in names})


def switch_off(state: ProjectState, plan: Plan, id: PluginId) -> None:
    if id in state.personal.additions.plugins:
        plan.editor.set_enabled(id, False)
    else:
        plan.editor.set_switch(id, False)
    _warn_if_still_loaded(state, id)


def _warn_if_still_loaded(state: ProjectState, id: PluginId) -> None:
    """Only a host with settings for each project can mask a global plugin in one."""
    user = state.for_project(Project.of_user(state.home))
    if id.name not in {e.locked.id.name for e in user.environment.active().values() if e.enabled}:
        return
    here = state.merged.manifest.hosts
    for name in user.manifest.hosts:
        if not host_class(name).can_mask:
            fix = f"to switch it off everywhere, run `plugman --global disable {id.name}`"
        elif name not in here:
            fix = f"add `{name}` to `hosts` in this project's `plugman.toml`"
        else:
            continue
        state.reporter.warn(f"the host `{name}` still loads your global {id.name} here", fix)


def switch_on(state: ProjectState, plan: Plan, ids: Sequence[PluginId]) -> None:
    """Where the plugin is on without it, no personal entry is left."""
    personal, lock, team = state.personal, state.merged.lock, state.team
    for_the_team = select(team.manifest, team.lock, find_builtin)
    user = Environment.of(state.home, state.home.global_project).active()
    copied = []
    for id in reachable(lock, ids).keys() - ids:
        if personal.switches.get(id) is False:
            plan.editor.remove_plugin(id)
        elif personal.choices.get(id) is False:
            plan.editor.set_enabled(id, None)
    for id in ids:
        is_on = id in for_the_team and for_the_team[id].enabled
        if id in personal.additions.plugins:
            is_default = is_on or (id not in team.lock and id in lock and lock[id].default_enabled)
            plan.editor.set_enabled(id, None if is_default else True)
        elif not is_on and (id in lock or id in BUILTINS):
            plan.editor.set_switch(id, True)
        else:
            if id in personal.switches or id in personal.additions.builtins:
                plan.editor.remove_plugin(id)
            # The global environment does not list a disabled plugin, so the project needs a copy.
            if id not in lock and id in user and not user[id].enabled:
                copied.append(id)
                plan.editor.require(id)
                plan.editor.set_enabled(id, None if user[id].locked.default_enabled else True)
    if copied:
        entries = {id: locked_in(user)[id] for id in reachable(locked_in(user), copied)}
        for name in sorted({id.marketplace for id in entries} - state.manifest.marketplaces.keys()):
            plan.editor.add_marketplace(name, plan.marketplaces.source(name))
        plan.prefer(entries)
        plan.resolve(look_again=False)


def own_to_remove(state: ProjectState, plan: Plan, names: Iterable[str]) -> list[PluginId]:
    """Those that the personal files install. The others are switched off instead."""
    own = {*state.manifest.wanted, *(state.lock.keys() - state.pins.keys())}
    ids = identify(state, plan, names)
    for id in ids:
        if id not in own:
            switch_off(state, plan, id)
            state.reporter.note(f"{id} is not yours alone, so it is disabled for you instead")
        elif id in state.pins:
            state.reporter.note(f"{id} stays installed, because the team locks it too")
    return [id for id in ids if id in own]


def prepare_addition(
    state: ProjectState, plan: Plan, id: PluginId, range_: str | None, filters: Sequence[str]
) -> None:
    if id in state.pins and (filters or not satisfies(state.pins[id].version, range_ or ANY)):
        raise PlugmanError(
            f"the team locks {state.pins[id]}, and `--local` never changes that",
            "take it as it is, or change it for everyone by leaving out `--local`",
        )
    if id in state.personal.switches:
        plan.editor.remove_plugin(id)
    if (spec := state.team.manifest.plugins.get(id)) and spec.enabled is False:
        plan.editor.set_enabled(id, True)
