"""Enabling and disabling plugins. A disabled plugin stays locked and installed."""

from collections.abc import Sequence

from plugman.context import ProjectState
from plugman.installer.changes import Changes
from plugman.installer.transaction import changing
from plugman.installer.unloading import unloading_on_failure
from plugman.locking.plan import Plan
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.graph import reachable
from plugman.model.lock.selection import select
from plugman.ops import personal
from plugman.ops.revocations import refresh_revocations
from plugman.store.builtin import BUILTINS, find_builtin


def switch(state: ProjectState, names: Sequence[str], *, enabled: bool) -> Changes:
    with unloading_on_failure(state.merged), changing(state) as state:
        if not state.is_personal:
            state.require_locked()
        plan = Plan(state)
        for id in filter(None, map(plan.editable_named, names)):
            raise PlugmanError(
                f"{id} is editable, and so always enabled",
                f"to stop loading it, run `plugman remove {id}`",
            )
        if not state.is_personal:
            ids = sorted({plan.identify(name, BUILTINS) for name in names})
            _switch_for_the_team(state, plan, ids, enabled)
        elif enabled:
            personal.switch_on(state, plan, ids := personal.identify(state, plan, names))
        else:
            for id in (ids := personal.identify(state, plan, names)):
                personal.switch_off(state, plan, id)
        refresh_revocations(state)
        return plan.install(switch_on=[*ids, *reachable(state.merged.lock, ids)] if enabled else ())


def _switch_for_the_team(
    state: ProjectState, plan: Plan, ids: Sequence[PluginId], enabled: bool
) -> None:
    manifest, lock = state.manifest, state.lock
    now = select(manifest, lock, find_builtin)
    for id in ids:
        as_wanted = id in now and now[id].enabled == enabled
        if id in manifest.wanted or not as_wanted:
            starts_on = lock[id].default_enabled if id in lock else id in BUILTINS
            is_default = enabled and starts_on
            plan.editor.require(id)
            plan.editor.set_enabled(id, None if is_default else enabled)
        if state.personal.choices.get(id, enabled) != enabled:
            verb = "enable" if enabled else "disable"
            state.reporter.note(f"your own choice still holds; run `plugman {verb} --local {id}`")
    for id in reachable(lock, ids).keys() - ids if enabled else ():
        if id in manifest.plugins and manifest.plugins[id].enabled is False:
            plan.editor.set_enabled(id, None)
    plan.resolve(look_again=False)
