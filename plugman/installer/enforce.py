"""Enforcing policy on a lockfile, before anything is fetched or installed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.factory import any_obeys_managed_settings
from plugman.installer.bans import banned_entries, fetch_evidence
from plugman.installer.fetch import Fetcher
from plugman.installer.policy import host_violations, refusal, server_violations, violations
from plugman.installer.rescan import (
    fetch_and_recompute,
    from_tree,
    of_other_scanners,
    recompute,
    unconfirmed_runs,
)
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import Invalid
from plugman.model.lock.consistency import source_mismatch
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.selection import Selection, select
from plugman.model.plugin.runs import DeclaredServer, servers_in
from plugman.model.tree.files import Tree
from plugman.policy.policy import Policy
from plugman.store.builtin import find_builtin
from plugman.store.environment import Environment


def enforce(
    state: ProjectState,
    fetcher: Fetcher,
    lock: Lockfile,
    *,
    installing: bool = True,
    keeps_banned: bool = False,
) -> None:
    """Installing withholds a banned entry. Anything else refuses it, unless `keeps_banned`."""
    manifest, policy = state.manifest, state.policy.rules
    selection = select(manifest, lock, find_builtin)
    problems = violations(state.policy, manifest.marketplaces, lock, selection)
    is_managed = installing and any_obeys_managed_settings(manifest.hosts)
    if is_managed:
        problems += host_violations(policy, state.environment, selection)
    if state.policy.bans and not (installing or keeps_banned):
        if not problems and not banned_entries(state, lock):
            fetch_evidence(state, fetcher, lock.values())
        problems += banned_entries(state, lock)
    if not problems and _judges_servers(policy):
        problems = _unlisted_violations(state, fetcher, lock, selection)
    if problems:
        raise refusal(problems)
    if is_managed:
        for warning in _warnings(policy.managed, state.environment, selection):
            state.reporter.warn(warning)


def _judges_servers(policy: Policy) -> bool:
    return any(
        rules.denied_servers or rules.allowed_servers is not None or rules.forbids_unpinned
        for rules in policy.layers
    )


def _unlisted_violations(
    state: ProjectState, fetcher: Fetcher, lock: Lockfile, selection: Selection
) -> list[Diagnostic]:
    """An entry of another scanner need not list every server, so its files are judged too."""
    entries = [
        each for each in of_other_scanners(lock) if not source_mismatch(state.manifest, each)
    ]
    found = fetch_and_recompute(
        state.environment, fetcher, [b for b in entries if b.id in selection]
    )
    found |= recompute(state.environment, [b for b in entries if b.id not in selection])
    return [
        problem
        for actual in found.values()
        for problem in server_violations(state.policy.rules, actual)
    ]


def unlisted_problems(
    environment: Environment,
    policy: Policy | None,
    lock: Lockfile,
    upstream: Mapping[LockedPlugin, Tree],
) -> Iterator[Diagnostic]:
    """For `verify`: what the files at hand show that entries of another scanner do not."""
    from plugman.model.plugin.lint import unpinned_packages

    entries = of_other_scanners(lock)
    found = recompute(environment, [each for each in entries if each not in upstream])
    for locked in (each for each in entries if each in upstream):
        with suppress(Invalid):
            found[locked.id] = from_tree(locked, upstream[locked])
    for id, actual in found.items():
        yield from unpinned_packages(actual)
        yield from server_violations(policy, actual) if policy else ()
        yield from unconfirmed_runs(lock[id], actual)


def _warnings(policy: Policy, environment: Environment, selection: Selection) -> Iterator[str]:
    for id, (locked, enabled, _) in selection.items():
        if enabled and (reason := policy.disabling_refusal(id)):
            yield f"Claude Code may load its own copy of {id} beside the locked one: {reason}"
        for server in servers_in(locked.namespace, locked.runs) if enabled else ():
            root = environment.folder_of(locked)
            if reason := policy.server_refusal(_as_claude_sees(server, root)):
                yield f"Claude Code will not start the MCP server `{server.name}` of {id}: {reason}"


def _as_claude_sees(server: DeclaredServer, root: Path) -> DeclaredServer:
    """It knows a plugin's server by its full name alone, and fills in the plugin's folder first."""
    command = tuple(word.replace("${CLAUDE_PLUGIN_ROOT}", str(root)) for word in server.command)
    return server._replace(name=f"plugin:{server.plugin}:{server.name}", command=command)
