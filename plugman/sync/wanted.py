"""The wanted set: the lock's plugins, with editable ones put in and forbidden ones withheld.

An editable plugin loads live from its author's folder. That is a fact of one machine, so the active
set holds it, and neither manifest nor lock does. A withheld plugin stays in the set, switched off.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.base import any_obeys_managed_settings
from plugman.model.catalog import ResolvedSource, Revision
from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import Ban, PluginId, check_name, satisfies
from plugman.model.sources import LocalSource, RelativeSource
from plugman.model.trees import Tree
from plugman.plugin.components import Components
from plugman.plugin.launchers import requests_in
from plugman.plugin.plugin import Plugin
from plugman.plugin.runs import servers_in
from plugman.plugin.transform import Filter, Transform
from plugman.policy.bans import Bans, aliases_of, revocations
from plugman.policy.rules import Policy, PolicyViolation
from plugman.policy.violations import (
    host_violations,
    marketplace_violations,
    refusal,
    server_violations,
    violations,
)
from plugman.project.lock import BuiltinPlugin, EditablePlugin, LockedPlugin, Lockfile, PluginEntry
from plugman.project.manifest import Manifest
from plugman.project.selection import (
    Selected,
    Selection,
    Withheld,
    editables_in,
    locked_in,
    select,
    source_mismatch,
    withheld_in,
)
from plugman.sources.fetch import Fetcher
from plugman.store.cache import find_builtin, saved_catalog
from plugman.store.environment import Environment
from plugman.store.home import Home
from plugman.sync.freshness import (
    fetch_and_recompute,
    from_tree,
    of_other_scanners,
    recompute,
    unconfirmed_runs,
)
from plugman.system.documents import as_list, as_object
from plugman.system.errors import Invalid, PlugmanError, Reporter


def obeying_bans(
    state: ProjectState, selection: Selection, others: Sequence[Ban] = ()
) -> Selection:
    """Withhold each plugin that is banned or that `others` match, and whatever depends on one."""
    bans = readable_bans(state).adding(others)
    selection = bans.withhold(selection, partial(aliases_of, state.environment))
    withheld, direct = withheld_in(selection), defaultdict[PluginId, list[PluginId]](list)
    for id, each in withheld.items():
        if each.direct:
            direct[each.culprit].append(id)
    for id, each in withheld.items():
        ids = [id] if each.direct else direct[each.culprit] or [id]
        each.fix = _ban_fix(state, ids, selection[each.culprit].locked, each.ban)
    return selection


def obeying_policy(state: ProjectState, selection: Selection) -> Selection:
    """Withhold what any rule forbids. Installing refuses a rule's violation; unloading cannot."""
    broken: list[Ban] = []
    declared = {}
    with suppress(PlugmanError, OSError):
        # The lock does not hold the path of a folder outside the project.
        declared = dict(state.manifest.marketplaces) if state.policy.rules.layers else {}
    with suppress(PlugmanError):
        for id, (locked, *_) in selection.items() if state.policy.rules.layers else ():
            problems = list(server_violations(state.policy.rules, locked))
            if isinstance(locked, EditablePlugin):
                source = LocalSource("directory", str(locked.folder))
                problems += marketplace_violations(state.policy, EDITABLE, source)
            elif not isinstance(locked, BuiltinPlugin):
                published = declared.get(id.marketplace, locked.resolved.marketplace)
                if published.as_locked() != locked.resolved.marketplace:
                    published = locked.resolved.marketplace
                problems += marketplace_violations(state.policy, id.marketplace, published)
            broken += [Ban(str(id), origin=each.message) for each in problems[:1]]
    return _withholding(state, selection, broken)


def _withholding(state: ProjectState, selection: Selection, others: list[Ban]) -> Selection:
    """Withhold what policy's bans or `others` match, and what a required mirror has refused."""
    with suppress(PlugmanError):
        if (mirror := state.policy.mirror) and mirror.required_by:
            why = f"`pluginMirror` in `{mirror.required_by}` requires a mirror that lacks it"
            lacking = filter(Fetcher.bare(state).origins.is_refused, locked_in(selection).values())
            others = [*others, *(Ban(str(b.id), digest=b.digest, origin=why) for b in lacking)]
    return obeying_bans(state, selection, others)


def has_rules(state: ProjectState) -> bool:
    """Return whether there is any policy or revocation that could forbid a plugin."""
    with suppress(PlugmanError):
        documents = state.policy.documents
        if any(each.values for each in (*documents.managed, *documents.files)):
            return True
    return bool(readable_bans(state))


def readable_bans(state: ProjectState) -> Bans:
    """Return the bans that can be read, which hold even while `enforce` fails on the rest."""
    with suppress(PlugmanError):
        return state.policy.bans
    with suppress(PlugmanError):
        return Bans.of(state.policy.documents)
    with suppress(PlugmanError):
        return Bans(revocations(state.home))
    return Bans()


def ban_problems(selection: Selection) -> Iterator[Diagnostic]:
    for id, each in withheld_in(selection).items():
        yield Diagnostic("policy-plugin", each.why, id, fix=each.fix)


def warn_of_bans(reporter: Reporter, selection: Selection | None) -> None:
    for problem in ban_problems(selection or {}):
        reporter.warn(f"not loading: {problem.message}", str(problem.fix))


def ban_error(selection: Selection) -> PolicyViolation:
    """Return the error that a command ends with, once it has installed what is not banned."""
    problems = list(ban_problems(selection))
    return PolicyViolation(
        "a ban keeps these plugins from loading; any others are in place",
        *(str(each.fix) for each in problems),
        details=[each.message for each in problems],
    )


def refuse_banned(selection: Selection, wanted: Collection[PluginId]) -> None:
    """Fail a command that is there to make these plugins load, if one is banned."""
    if problems := [each for each in ban_problems(selection) if each.plugin in wanted]:
        raise refusal(problems)


def withheld_entries(state: ProjectState, lock: Lockfile) -> dict[PluginId, Withheld]:
    """Return what bans withhold from the whole lock, whatever this machine would install."""
    needed = {id for locked in lock.values() for id, _ in locked.dependencies}
    everything = {id: Selected(locked, True, id not in needed) for id, locked in lock.items()}
    return withheld_in(_withholding(state, everything, []))


def banned_entries(state: ProjectState, lock: Lockfile) -> list[Diagnostic]:
    """Report the lock's banned entries, without the plugins that only depend on them."""
    withheld = withheld_entries(state, lock)
    culprits = {each.culprit for each in withheld.values()}
    return [problem for problem in ban_problems(withheld) if problem.plugin in culprits]


def fetch_evidence(state: ProjectState, fetcher: Fetcher, entries: Iterable[LockedPlugin]) -> bool:
    """Fetch what a warm machine would judge these by: files, catalogs and revocations.

    Returns whether to judge again. What fails here fails again later, unless a ban catches it.
    """
    if not state.policy.bans.blocked and state.policy.mirror is None:
        return False
    place_of, bans = state.environment.place_of, state.policy.bans
    new = [each for each in entries if not (place_of(each).exists() or bans.judge(each))]
    for name, source in {e.id.marketplace: e.resolved.marketplace for e in new}.items():
        if bans.blocked and not saved_catalog(state.home, source):
            with suppress(PlugmanError):
                fetcher.index.marketplace(name, fetcher.marketplaces.get(name, source))
    with suppress(PlugmanError):
        fetcher.fetch([each for each in new if not fetcher.cache.folder(each).exists()])
    return bool(new)


def _ban_fix(state: ProjectState, ids: Sequence[PluginId], culprit: PluginEntry, ban: Ban) -> str:
    """Say how to get a banned plugin out of the lock. `ids` are the plugins that bring it in."""
    team, own, is_own_release = Manifest(), Manifest(), False
    # A banned plugin is unloaded whatever state these files are in.
    with suppress(PlugmanError, OSError):
        team, own = state.team.manifest, state.personal.additions
        is_own_release = culprit.id in state.personal_lock and culprit.id not in state.team.lock
    personal = [id for id in ids if id in own.plugins]
    inherited = [id for id in ids if id in team.plugins and team.plugins[id].baseline]
    shared = [
        id for id in ids if id not in inherited and (id in team.plugins or id not in personal)
    ]
    removals = [
        f"run `plugman {command} {' '.join(map(str, some))}`"
        for command, some in (("remove", shared), ("remove --local", personal))
        if some
    ]
    removals += (f"have the baseline `{team.plugins[id].baseline}` drop {id}" for id in inherited)
    fix = " and ".join(removals)
    if isinstance(culprit, EditablePlugin | BuiltinPlugin) or ban.is_whole:
        return fix
    flag = "--local " if is_own_release else ""
    return f"run `plugman update {flag}{culprit.id}` to lock a release that is allowed, or {fix}"


EDITABLE = "editable"


def editable_entry(home: Home, reporter: Reporter, folder: Path) -> EditablePlugin:
    """Return the entry that represents an author's folder in an environment."""
    from plugman.plugin.validation import check_loadable
    from plugman.sources.local import AuthorFolder

    with Invalid.prefixed(f"cannot load `{folder}` live"):
        author = AuthorFolder(home, reporter, folder)
        subjects = [s for s in author.subjects() if author.root / s.path == author.folder]
        if len(subjects) != 1:
            raise Invalid("it is a marketplace", "name the folder of one of its plugins")
        plugin = author.plugin(subjects[0])[0]
        _check_dependencies_are_bare(plugin)
        for warning in check_loadable(components := Components(plugin)):
            reporter.warn(f"{plugin.id.name}: {warning}")
    id, place = PluginId(check_name(plugin.id.name), EDITABLE), LocalSource("directory", "")
    resolved = ResolvedSource(id, place, RelativeSource(""), Revision(), None, subjects[0].entry)
    return EditablePlugin.from_files(resolved, components, {}, folder=author.folder)


def with_editables(
    state: ProjectState, selection: Selection, editables: Iterable[EditablePlugin] | None = None
) -> Selection:
    """Return the set to activate, with the editable plugins in, and the banned ones withheld.

    Each editable takes the place of a locked plugin of its name. By default, the active ones.
    The components that the user has excluded are left out.
    """
    editables = state.environment.editables() if editables is None else editables
    live = [each for each in editables if _may_load(state, each)]
    names = {name for each in live for name in (each.id.name, each.namespace)}
    merged = {id: s for id, s in selection.items() if not names & {id.name, s.locked.namespace}}
    merged |= {each.id: Selected(each, enabled=True, direct=True) for each in live}
    versions = {id.name: each.locked.version for id, each in merged.items() if each.enabled}
    for each in live:
        for need in each.dependencies:
            if need.id.name not in versions or not satisfies(versions[need.id.name], need.range):
                raise Invalid(
                    f"the editable plugin `{each.id.name}` needs `{need.id.name}` {need.range}",
                    f"install and enable that first, or run `plugman remove {each.id}`",
                )
    wanted = dict(obeying_bans(state, dict(sorted(merged.items(), key=lambda item: str(item[0])))))
    for id, locked in locked_in(wanted).items() if state.excluded else ():
        if id in state.excluded:
            wanted[id] = wanted[id]._replace(locked=_narrowed(state, locked))
    return wanted


def _narrowed(state: ProjectState, locked: LockedPlugin) -> LockedPlugin:
    """Return the team's entry without the components that the user excludes.

    No personal lock holds the result, so an exclusion goes on holding when the team updates.
    """
    team = locked.transform.step(Filter) or Filter()
    own = Filter(team.include, tuple(sorted({*team.exclude, *state.excluded[locked.id]})))
    steps = (*(each for each in locked.transform.steps if each != team), own)
    tree = Fetcher.of(state).fetch([locked])[locked.id].tree
    narrowed = from_tree(replace(locked, transform=Transform(steps)), tree)
    launched = requests_in(narrowed.runs)
    return replace(narrowed, packages=tuple(p for p in narrowed.packages if p.request in launched))


def load_error(home: Home, editable: EditablePlugin) -> Invalid | None:
    """Why the host would drop an editable plugin as its folder stands now."""
    try:
        editable_entry(home, Reporter(), editable.folder)
    except Invalid as error:
        return error
    return None


def require_loadable(home: Home, selection: Selection) -> None:
    """Fail if an author has broken an editable plugin. A locked one was checked when locked."""
    for each in editables_in(selection):
        if error := load_error(home, each):
            raise Invalid(error.message, *error.hints, f"fix it, or run `plugman remove {each.id}`")


def _may_load(state: ProjectState, editable: EditablePlugin) -> bool:
    folder = str(editable.folder)
    if not editable.folder.is_dir():
        state.reporter.warn(f"dropping {editable.id}: `{folder}` is gone")
        return False
    problems = marketplace_violations(state.policy, EDITABLE, LocalSource("directory", folder))
    if problems := [*problems, *server_violations(state.policy.rules, editable)]:
        raise refusal(problems).within(f"cannot load {editable.id}")
    return True


def _check_dependencies_are_bare(plugin: Plugin) -> None:
    """Refuse a dependency that names a marketplace, since we cannot edit an author's file."""
    for declared in as_list((plugin.manifest or {}).get("dependencies")):
        marketplace = as_object(declared).get("marketplace")
        if marketplace or (isinstance(declared, str) and declared.partition("@")[2][:1].isalpha()):
            raise Invalid(
                "one of its `dependencies` names a marketplace, and Claude Code would drop it",
                "add its marketplace's folder with `plugman marketplace add`, install it from "
                "there, and run `plugman install` after each edit",
            )


def baseline_violations(state: ProjectState, manifest: Manifest) -> list[Diagnostic]:
    """Judge each baseline's address as a marketplace's."""
    sources = (each.source for each in manifest.baselines)
    return [p for source in sources for p in marketplace_violations(state.policy, "", source)]


def enforce(
    state: ProjectState,
    fetcher: Fetcher,
    lock: Lockfile,
    *,
    installing: bool = True,
    keeps_banned: bool = False,
) -> None:
    """Refuse a lock that policy forbids, before anything is fetched or installed.

    Installing withholds a banned entry. Anything else refuses it, unless `keeps_banned`.
    """
    manifest, policy = state.manifest, state.policy.rules
    selection = select(manifest, lock, find_builtin)
    problems = violations(state.policy, manifest.marketplaces, lock, selection)
    problems += baseline_violations(state, manifest)
    is_managed = installing and any_obeys_managed_settings(manifest.hosts)
    if is_managed:
        problems += host_violations(policy, state.environment, selection)
    if (state.policy.bans or state.policy.mirror) and not (installing or keeps_banned):
        if state.policy.bans and not problems and not banned_entries(state, lock):
            fetch_evidence(state, fetcher, lock.values())
        problems += banned_entries(state, lock)
    if not problems and policy.judges_servers:
        problems += _unlisted_violations(state, fetcher, lock, selection)
    if problems:
        raise refusal(problems)
    if is_managed:
        _warn_of_refused_servers(state, selection)


def _unlisted_violations(
    state: ProjectState, fetcher: Fetcher, lock: Lockfile, selection: Selection
) -> Iterator[Diagnostic]:
    """Judge the files of entries that another scanner locked, which may not list every server."""
    entries = [
        each for each in of_other_scanners(lock) if not source_mismatch(state.manifest, each)
    ]
    selected = [each for each in entries if each.id in selection]
    found = fetch_and_recompute(state.environment, fetcher, selected)
    found |= recompute(state.environment, [b for b in entries if b.id not in selection])
    for actual in found.values():
        yield from server_violations(state.policy.rules, actual)


def unlisted_problems(
    environment: Environment,
    policy: Policy | None,
    lock: Lockfile,
    upstream: Mapping[LockedPlugin, Tree],
) -> Iterator[Diagnostic]:
    """Report what the files at hand show, and entries that another scanner locked do not."""
    from plugman.project.lint import unpinned_packages

    entries = of_other_scanners(lock)
    found = recompute(environment, [each for each in entries if each not in upstream])
    for locked in (each for each in entries if each in upstream):
        with suppress(Invalid):
            found[locked.id] = from_tree(locked, upstream[locked])
    for id, actual in found.items():
        yield from unpinned_packages(actual)
        yield from server_violations(policy, actual) if policy else ()
        yield from unconfirmed_runs(lock[id], actual)


def _warn_of_refused_servers(state: ProjectState, selection: Selection) -> None:
    """Warn of each server that managed settings will keep Claude Code from starting."""
    managed = state.policy.rules.managed
    for id, (locked, enabled, *_) in selection.items():
        for server in servers_in(locked.namespace, locked.runs) if enabled else ():
            # Claude Code judges a server by its full name, with its folder filled in.
            root = str(state.environment.folder_of(locked))
            command = tuple(word.replace("${CLAUDE_PLUGIN_ROOT}", root) for word in server.command)
            seen = server._replace(name=f"plugin:{server.plugin}:{server.name}", command=command)
            if reason := managed.server_refusal(seen):
                message = f"Claude Code will not start the MCP server `{server.name}` of {id}"
                state.reporter.warn(f"{message}: {reason}")
