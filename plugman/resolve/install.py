"""Adding, removing, enabling and disabling plugins, for the team or with `--local`.

A disabled plugin stays locked and installed. A personal switch can also reach a plugin that
something else installs: the team, the global set or Claude Code itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.base import host_class
from plugman.model.ids import ANY, PluginId, PluginRequest, is_version, satisfies
from plugman.plugin.transform import Filter
from plugman.project.manifest import BUILTIN, MANIFEST_NAME, Group, Manifest, PluginSpec
from plugman.project.selection import Selection, chain_to, locked_in, reachable, select, show_chain
from plugman.resolve.approval import DEFAULT_APPROVAL, ApprovalOptions
from plugman.resolve.locking import Plan
from plugman.sources.fetch import Fetcher
from plugman.sources.layout import is_address
from plugman.store.cache import BUILTINS, find_builtin
from plugman.store.claude_files import SHARED_SETTINGS
from plugman.store.environment import Environment
from plugman.store.project import Project
from plugman.sync.apply import changing
from plugman.sync.changes import Changes
from plugman.sync.unloading import unloading_on_failure
from plugman.sync.wanted import editable_entry
from plugman.system.errors import PlugmanError, UsageError
from plugman.system.text import shell_quote


def install(
    state: ProjectState,
    requests: Sequence[str],
    approval: ApprovalOptions = DEFAULT_APPROVAL,
    editables: Sequence[Path] = (),
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    name: str | None = None,
    groups: Sequence[str] = (),
    fetcher: Fetcher | None = None,
) -> Changes:
    """Add these plugins to the manifest, then lock and install all that it asks for.

    `include`, `exclude` and `groups` add to those keys of the plugin's entry. A `fetcher` that
    has begun the work is used if the project's files have not changed since.
    """
    if (include or exclude) and len(requests) != 1:
        raise UsageError("`--include` and `--exclude` apply to exactly one plugin")
    if name is not None and [*map(is_address, requests)] != [True]:
        raise UsageError("`--name` applies to exactly one SOURCE")
    if groups and not requests:
        raise UsageError("`--group` needs a plugin to add to the group")
    Filter.parse(list(include) or None, list(exclude))
    earlier = fetcher and state.files
    with unloading_on_failure(state.merged), changing(state) as state:
        if not requests and not editables:
            state.require_manifest()
        plan = Plan(state, fetcher if state.files == earlier else None, approval=approval)
        if requests:
            plan.read_new_baselines()
        entries = (editable_entry(state.home, state.reporter, folder) for folder in editables)
        plan.editables |= {each.id: each for each in entries}
        asked = [_add(state, plan, text, name, include, exclude) for text in requests]
        for id in asked if groups else ():
            _join(state, plan, id, groups)
        plan.resolve()
        _ask_mirror(state)
        changes = plan.install(switch_on=asked)
    # The line of a plugin that moved says this already.
    for id in sorted({*asked} - {move.id for move in changes.moves}):
        if (chosen := (changes.selection or {}).get(id)) and not chosen.is_offered:
            state.reporter.note(f"{id} is disabled; {changes.how_to_enable(id)}")
    return changes


def try_out(state: ProjectState, requests: Sequence[str]) -> Selection:
    """Build plugins for one session, as a personal install would, but change no file or set."""
    with changing(replace(state, layer="personal")) as state:
        plan = Plan(state)
        asked = [_add(state, plan, text, None, (), ()) for text in requests]
        for id in asked:
            plan.editor.set_enabled(id, True)
            if id.marketplace not in (BUILTIN, *plan.manifest.marketplaces):
                source = plan.marketplaces.source(id.marketplace)
                plan.editor.add_marketplace(id.marketplace, source)
        plan.resolve(look_again=False)
        return plan.try_out(asked)


def _add(
    state: ProjectState,
    plan: Plan,
    text: str,
    name: str | None,
    include: Sequence[str],
    exclude: Sequence[str],
) -> PluginId:
    """Write one request, an id or an address, into the plan's manifest."""
    range_ = commit = skill = None
    if is_address(text):
        from plugman.resolve.addresses import plugin_or_skill_at

        id, skill = plugin_or_skill_at(plan.marketplaces, text, name)
    else:
        request = PluginRequest.parse(text, plan.manifest.marketplaces)
        id, range_, commit = _id_for(request, plan, state), request.range, request.commit
    # A plugin that is installed whole has the skill already.
    if skill and (id not in plan.manifest.plugins or "include" in plan.editor.entry(id)):
        include = [*include, skill]
    if state.is_personal:
        undone = {*include} & {*plan.editor.entry(id).get("exclude", ())}
        is_customised = bool(commit or {*include} - undone)
        _prepare_personal(state, plan, id, range_, is_customised, bool(exclude or undone))
    if commit or range_:
        _release_old_choice(state, plan, id, commit)
    plan.editor.require(id, range_)
    if commit:
        plan.editor.set_key(id, "commit", commit)
    if is_address(text) and (source := plan.marketplaces.source(id.marketplace)).plugin:
        shared, path = state.project.personal_root, source.local_path
        if state.is_personal and path and not (shared / path).exists():
            raise PlugmanError(
                f"this worktree shares its personal files with `{shared}`, which has no `{path}`",
                f"load it here alone with `plugman install --editable {shell_quote(path)}`",
            )
        plan.editor.add_marketplace(id.marketplace, source)
    plan.editor.extend_filter(id, include, exclude)
    return id


def _join(state: ProjectState, plan: Plan, id: PluginId, groups: Sequence[str]) -> None:
    """Add a plugin to these groups, beside any that it is in."""
    if state.is_personal and id in state.team.manifest.plugins:
        raise PlugmanError(f"the team chooses the groups of {id}", "leave out `--local`")
    joined = plan.editor.value(id, "groups") or ()
    plan.editor.set_key(id, "groups", sorted({*joined, *groups}))


def _release_old_choice(state: ProjectState, plan: Plan, id: PluginId, commit: str | None) -> None:
    """Drop the pin that a new range replaces, or the exact version that a new pin does."""
    spec = plan.manifest.plugins.get(id, PluginSpec())
    if commit and is_version(spec.range):
        plan.editor.require(id, ANY)
    elif spec.commit and not commit:
        plan.editor.set_key(id, "commit", None)
        state.reporter.note(f"{id} is no longer pinned to {spec.commit}")


def _id_for(request: PluginRequest, plan: Plan, state: ProjectState) -> PluginId:
    """Complete a request's id: from the manifest or the committed settings, else the catalogs."""
    if request.marketplace == BUILTIN and PluginId(request.name, BUILTIN) not in BUILTINS:
        shipped = ", ".join(f"`{id}`" for id in BUILTINS)
        raise PlugmanError(f"there is no built-in plugin `{request.name}`", f"there is {shipped}")
    if request.marketplace:
        return PluginId(request.name, request.marketplace)
    from plugman.hosts.claude.native import declared_plugins

    chosen = [id for id in plan.manifest.wanted if id.name == request.name]
    chosen = chosen or [id for id in declared_plugins(state.project) if id.name == request.name]
    if len(chosen) == 1:
        return chosen[0]
    from plugman.resolve.search import searchable

    return plan.marketplaces.locate(request.name, searchable(state))


def _prepare_personal(
    state: ProjectState,
    plan: Plan,
    id: PluginId,
    range_: str | None,
    is_customised: bool,
    narrows: bool,
) -> None:
    """Clear the way for a personal addition, or refuse one that would change the team's copy."""
    if id in state.pins and (is_customised or not satisfies(state.pins[id].version, range_ or ANY)):
        raise PlugmanError(
            f"the team locks {state.pins[id]}, and a personal choice never changes that",
            f"take the team's copy, or change it for everyone in `{MANIFEST_NAME}`",
            "`install --local` can leave out parts of the team's copy, with `--exclude`",
        )
    if id in state.personal.switches and not narrows:
        plan.editor.remove_plugin(id)
    spec = state.team.manifest.plugins.get(id)
    if spec and not narrows and (spec.enabled is False or spec.groups):
        plan.editor.set_enabled(id, True)


def remove(state: ProjectState, names: Sequence[str]) -> Changes:
    """Take plugins out of the manifest, and uninstall whatever nothing else needs."""
    with changing(state) as state:
        manifest = state.manifest if state.is_personal else state.require_manifest()
        plan = Plan(state)
        live = {name: id for name in names if (id := plan.editable_named(name))}
        for id in set(live.values()):
            del plan.editables[id]
        names = [name for name in names if name not in live]
        from plugman.hosts.claude.native import NativeInstall, declared_plugins

        declared = [] if state.is_personal else declared_plugins(state.project)
        if state.is_personal:
            ids = _own_to_remove(state, plan, names)
        else:
            ids = sorted({plan.identify(name, declared) for name in names})
        for id in manifest.wanted.keys() & ids:
            plan.editor.remove_plugin(id)
        plan.resolve(look_again=False)
        needed = reachable(plan.lock, plan.manifest.plugins)
        for id in (id for id in ids if id in needed):
            chain = chain_to(id, needed)
            reason = f"{chain[0]} needs it ({show_chain(chain)})"
            if id in plan.manifest.plugins:
                reason = f"the baseline `{plan.manifest.plugins[id].baseline}` has it"
            if id not in manifest.plugins:
                raise PlugmanError(f"cannot remove {id}: {reason}", f"remove {chain[0]} instead")
            state.reporter.note(f"{id} stays installed, because {reason}")
        native = NativeInstall(state.project, state.environment)
        copies = native.keep_off(plan.old_lock.keys() - needed.keys())
        gone = [id for id in declared if id not in needed and (id in ids or id in plan.old_lock)]
        changes = _install_without(state, plan, gone) if gone else plan.install()
    for each, stays_off in copies.items():
        fate = "stays off" if stays_off else "loads again"
        hint = f"`claude plugin uninstall {each}` deletes it"
        state.reporter.note(f"Claude Code's own copy {fate}; {hint}")
    return changes


def _install_without(state: ProjectState, plan: Plan, gone: Sequence[PluginId]) -> Changes:
    """Install the plan, and take these plugins out of the committed Claude Code settings."""
    path, listed = state.project.root / SHARED_SETTINGS, ", ".join(map(str, gone))
    if path.resolve() != path:
        message = f"`{SHARED_SETTINGS}` still enables {listed}, and is behind a link"
        state.reporter.warn(message, "take that out of its `enabledPlugins` yourself")
        return plan.install()
    from plugman.hosts.claude.native import without_plugins

    changes = plan.install(files={SHARED_SETTINGS: without_plugins(state.project, gone)})
    state.reporter.note(f"took {listed} out of `{SHARED_SETTINGS}`; commit that too")
    unlocked = {id: False for id in gone if id not in plan.old_lock}
    return replace(changes, masks={**changes.masks, **unlocked})


def switch(
    state: ProjectState, ids: Sequence[str], groups: Sequence[str], *, enabled: bool
) -> Changes:
    """Enable or disable either plugins or groups, and install the result."""
    if bool(ids) == bool(groups):
        raise UsageError("name either plugins or a `--group`")
    with unloading_on_failure(state.merged), changing(state) as state:
        if groups or not state.is_personal:
            (state.merged if groups else state).require_locked()
        plan, named = Plan(state), list[PluginId]()
        for id in filter(None, map(plan.editable_named, ids)):
            raise PlugmanError(
                f"{id} is editable, and so always enabled",
                f"to stop loading it, run `plugman remove {id}`",
            )
        if groups:
            _switch_groups(state, plan, groups, enabled)
        elif not state.is_personal:
            named = sorted({plan.identify(name, BUILTINS) for name in ids})
            _switch_for_the_team(state, plan, named, enabled)
        elif enabled:
            _switch_on(state, plan, named := _identify_personal(state, plan, ids))
        else:
            for id in _identify_personal(state, plan, ids):
                _switch_off(state, plan, id)
        _ask_mirror(state)
        switch_on = [*named, *reachable(state.merged.lock, named)] if enabled else []
        return plan.install(switch_on=switch_on)


def _switch_groups(state: ProjectState, plan: Plan, names: Sequence[str], enabled: bool) -> None:
    """Turn groups on or off in every folder, for the team or in the personal manifest."""

    def manifest_of(layer: ProjectState) -> Manifest:
        return (layer.merged if layer.is_personal else layer).manifest

    for name in names:
        manifest_of(state).group_named(name)
        # The key is left out wherever the layers below say the same.
        plan.editor.set_group(name, "enabled", None)
        below = state.with_files(state.files._replace(manifest=plan.editor.to_bytes()))
        group = manifest_of(below).groups.get(name, Group())
        if group.enabled is not enabled and (enabled or group.enabled or group.paths):
            plan.editor.set_group(name, "enabled", enabled)
        own = state.personal.additions.groups.get(name, Group()).enabled
        if not state.is_personal and own not in (None, enabled):
            command = f"plugman {'enable' if enabled else 'disable'} --local --group {name}"
            state.reporter.note(f"your own choice still holds; run `{command}`")
    plan.resolve(look_again=False)


def _switch_for_the_team(
    state: ProjectState, plan: Plan, ids: Sequence[PluginId], enabled: bool
) -> None:
    """Set `enabled` in the team's manifest, leaving the key out where the default does."""
    manifest, lock = state.manifest, state.lock
    now = select(manifest, lock, find_builtin)
    for id in ids:
        as_wanted = id in now and (now[id].enabled if enabled else not now[id].is_offered)
        if id in manifest.wanted or not as_wanted:
            starts_on = lock[id].default_enabled if id in lock else id in BUILTINS
            is_default = enabled and starts_on
            plan.editor.require(id)
            plan.editor.set_enabled(id, None if is_default else enabled)
        if enabled and not as_wanted and (groups := manifest.wanted.get(id, PluginSpec()).groups):
            state.reporter.note(
                f"{id} loads only with its group; see `plugman enable --group {groups[0]}`"
            )
        if state.personal.choices.get(id, enabled) != enabled:
            verb = "enable" if enabled else "disable"
            state.reporter.note(f"your own choice still holds; run `plugman {verb} --local {id}`")
    for id in reachable(lock, ids).keys() - ids if enabled else ():
        if id in manifest.plugins and manifest.plugins[id].enabled is False:
            plan.editor.set_enabled(id, None)
    plan.resolve(look_again=False)


def _identify_personal(state: ProjectState, plan: Plan, names: Iterable[str]) -> list[PluginId]:
    """Find the plugins that `--local` names. The project's come before global or native ones."""
    from plugman.hosts.claude.loading import Loading

    own = {*state.merged.manifest.wanted, *state.merged.lock, *state.personal.switches}
    loaded = (each.id for each in Loading(state).switched_on)
    outside = {*state.global_plugins(), *loaded, *BUILTINS}
    known = own | {id for id in outside if id.name not in {each.name for each in own}}
    return sorted({plan.identify(name, known) for name in names})


def _own_to_remove(state: ProjectState, plan: Plan, names: Iterable[str]) -> list[PluginId]:
    """Return the named plugins that the personal files install, and switch the others off."""
    own = {*state.manifest.wanted, *(state.lock.keys() - state.pins.keys())}
    ids = _identify_personal(state, plan, names)
    for id in ids:
        if id not in own:
            _switch_off(state, plan, id)
            state.reporter.note(f"{id} is not yours alone, so it is disabled for you instead")
        elif id in state.pins:
            state.reporter.note(f"{id} stays installed, because the team locks it too")
    return [id for id in ids if id in own]


def _switch_on(state: ProjectState, plan: Plan, ids: Sequence[PluginId]) -> None:
    """Enable plugins in the personal manifest, leaving no entry where one is on anyway."""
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
        elif personal.switches.get(id) is False and id in for_the_team and for_the_team[id].groups:
            plan.editor.remove_plugin(id)  # It goes back to its groups.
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


def _switch_off(state: ProjectState, plan: Plan, id: PluginId) -> None:
    """Disable a plugin in the personal manifest, and warn of hosts that load a global copy."""
    if id in state.personal.additions.plugins:
        plan.editor.set_enabled(id, False)
    else:
        plan.editor.set_switch(id, False)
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


def _ask_mirror(state: ProjectState) -> None:
    """Fetch the mirror's revocations, if there is a mirror and they are due."""
    if state.policy.mirror:
        from plugman.sync.sync import refresh_revocations

        refresh_revocations(state)
