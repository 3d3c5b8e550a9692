"""Adding and removing plugins."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from plugman.context import ProjectState
from plugman.installer.changes import Changes
from plugman.installer.editable import editable_entry
from plugman.installer.transaction import changing
from plugman.installer.unloading import unloading_on_failure
from plugman.locking.plan import Plan
from plugman.locking.review import DEFAULT_APPROVAL, ApprovalOptions
from plugman.model.errors import PlugmanError, UsageError
from plugman.model.ids import PluginId, PluginRequest
from plugman.model.lock.graph import chain_to, reachable, show_chain
from plugman.model.manifest import BUILTIN
from plugman.model.plugin.filter import Filter
from plugman.ops import personal
from plugman.ops.revocations import refresh_revocations
from plugman.sources.parse import is_address
from plugman.store.builtin import BUILTINS
from plugman.store.claude_files import SHARED_SETTINGS
from plugman.store.shared_settings import declared_plugins, without_plugins


def install(
    state: ProjectState,
    requests: Sequence[str],
    approval: ApprovalOptions = DEFAULT_APPROVAL,
    editables: Sequence[Path] = (),
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    name: str | None = None,
) -> Changes:
    """`include` and `exclude`, where given, replace those keys of the plugin's entry."""
    if (include or exclude) and len(requests) != 1:
        raise UsageError("`--include` and `--exclude` apply to exactly one plugin")
    if name is not None and [*map(is_address, requests)] != [True]:
        raise UsageError("`--name` applies to exactly one SOURCE")
    Filter.parse(list(include) or None, list(exclude))
    with unloading_on_failure(state.merged), changing(state) as state:
        if not requests and not editables:
            state.require_manifest()
        plan = Plan(state, approval=approval)
        entries = (editable_entry(state.home, state.reporter, folder) for folder in editables)
        plan.editables |= {each.id: each for each in entries}
        asked = []
        for text in requests:
            if is_address(text):
                from plugman.locking.addresses import plugin_at

                id, range_ = plugin_at(plan.marketplaces, text, name), None
            else:
                request = PluginRequest.parse(text, plan.manifest.marketplaces)
                id, range_ = _id_for(request, plan, state), request.range
            if state.is_personal:
                personal.prepare_addition(state, plan, id, range_, [*include, *exclude])
            plan.editor.require(id, range_)
            if is_address(text) and (source := plan.marketplaces.source(id.marketplace)).plugin:
                plan.editor.add_marketplace(id.marketplace, source)
            asked.append(id)
            for key, patterns in (("include", include), ("exclude", exclude)):
                if patterns:
                    plan.editor.set_key(id, key, list(patterns))
        plan.resolve()
        refresh_revocations(state)
        return plan.install(switch_on=asked)


def remove(state: ProjectState, names: Sequence[str]) -> Changes:
    with changing(state) as state:
        manifest = state.manifest if state.is_personal else state.require_manifest()
        plan = Plan(state)
        live = {name: id for name in names if (id := plan.editable_named(name))}
        for id in set(live.values()):
            del plan.editables[id]
        names = [name for name in names if name not in live]
        declared = [] if state.is_personal else declared_plugins(state.project)
        if state.is_personal:
            ids = personal.own_to_remove(state, plan, names)
        else:
            ids = sorted({plan.identify(name, declared) for name in names})
        for id in manifest.wanted.keys() & ids:
            plan.editor.remove_plugin(id)
        plan.resolve(look_again=False)
        needed = reachable(plan.lock, plan.manifest.plugins)
        for id in (id for id in ids if id in needed):
            chain = chain_to(id, needed)
            reason = f"{chain[0]} needs it ({show_chain(chain)})"
            if id not in manifest.plugins:
                raise PlugmanError(f"cannot remove {id}: {reason}", f"remove {chain[0]} instead")
            state.reporter.note(f"{id} stays installed, because {reason}")
        if gone := [id for id in declared if id not in needed and id in {*ids, *plan.old_lock}]:
            return _install_without(state, plan, gone)
        return plan.install()


def _install_without(state: ProjectState, plan: Plan, gone: Sequence[PluginId]) -> Changes:
    """Claude Code would go on loading what the committed settings enable."""
    path, listed = state.project.root / SHARED_SETTINGS, ", ".join(map(str, gone))
    if path.resolve() != path:
        message = f"`{SHARED_SETTINGS}` still enables {listed}, and is behind a link"
        state.reporter.warn(message, "take that out of its `enabledPlugins` yourself")
        return plan.install()
    changes = plan.install(files={SHARED_SETTINGS: without_plugins(state.project, gone)})
    state.reporter.note(f"took {listed} out of `{SHARED_SETTINGS}`; commit that too")
    unlocked = {id: False for id in gone if id not in plan.old_lock}
    return replace(changes, masks={**changes.masks, **unlocked})


def _id_for(request: PluginRequest, plan: Plan, state: ProjectState) -> PluginId:
    if request.marketplace == BUILTIN and PluginId(request.name, BUILTIN) not in BUILTINS:
        shipped = ", ".join(f"`{id}`" for id in BUILTINS)
        raise PlugmanError(f"there is no built-in plugin `{request.name}`", f"there is {shipped}")
    if request.marketplace:
        return PluginId(request.name, request.marketplace)
    chosen = [id for id in plan.manifest.wanted if id.name == request.name]
    chosen = chosen or [id for id in declared_plugins(state.project) if id.name == request.name]
    if len(chosen) == 1:
        return chosen[0]
    from plugman.ops.search import searchable

    return plan.marketplaces.locate(request.name, searchable(state))
