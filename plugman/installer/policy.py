"""Holding a project to the policy in force. The lock is judged before anything is fetched."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from plugman.context import Context
from plugman.installer.rescan import fetch_and_recompute, from_tree, of_other_scanners, recompute
from plugman.model.diagnostics import CODES, Diagnostic
from plugman.model.documents import canonical_json
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import source_mismatch
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.selection import Selection, select
from plugman.model.manifest import Manifest
from plugman.model.plugin.lint import unpinned_packages
from plugman.model.plugin.runs import DeclaredServer, servers_in
from plugman.model.sources import MarketplaceSource
from plugman.model.text import count
from plugman.model.tree.files import Tree
from plugman.policy.names import name_fault
from plugman.policy.policy import Policy, PolicyViolation
from plugman.store.environment import Environment
from plugman.store.managed_settings import as_judged, policy_documents


def policy_of(project: Path) -> Policy:
    return Policy.of(policy_documents(project))


def enforce(
    context: Context, manifest: Manifest, lock: Lockfile, *, installing: bool = True
) -> None:
    policy, selection = policy_of(context.project.root), select(manifest, lock)
    problems = violations(policy, context.project.root, manifest, lock, selection)
    serves_claude = installing and "claude" in manifest.hosts
    if serves_claude:
        problems += host_violations(policy, context.environment, selection)
    if not problems and _judges_servers(policy):
        problems = _unlisted_violations(context, policy, manifest, lock, selection)
    if problems:
        raise refusal(problems)
    for warning in (
        _cautions(policy.managed, context.environment, selection) if serves_claude else ()
    ):
        context.reporter.warn(warning)


def refusal(problems: list[Diagnostic]) -> PolicyViolation:
    hints = [CODES[each.code].remedy for each in problems]
    if len(problems) == 1:
        return PolicyViolation(problems[0].message, *hints)
    return PolicyViolation(
        "policy forbids this", *hints, details=[each.message for each in problems]
    )


def violations(
    policy: Policy, project: Path, manifest: Manifest, lock: Lockfile, selection: Selection
) -> list[Diagnostic]:
    problems: list[Diagnostic] = []
    for id, locked in lock.items():
        source = manifest.marketplaces.get(id.marketplace, locked.resolved.marketplace)
        problems += (
            problem._replace(message=f"{id}: {problem.message}", plugin=id)
            for problem in marketplace_violations(policy, project, id.marketplace, source)
        )
        problems += plugin_violations(policy, id)
        problems += server_violations(policy, locked)
    for id, each in selection.items():
        if not each.enabled and (reason := policy.disabling_refusal(id)):
            problems.append(Diagnostic("policy-plugin", f"{id} may not be disabled: {reason}", id))
    return problems


def marketplace_violations(
    policy: Policy, project: Path, name: str, source: MarketplaceSource
) -> list[Diagnostic]:
    problems = []
    if fault := name_fault(name, source):
        problems.append(Diagnostic("reserved-name", fault))
    if reason := policy.marketplace_refusal(as_judged(source, project)):
        message = f"policy forbids the marketplace {source}: {reason}"
        problems.append(Diagnostic("policy-marketplace", message))
    return problems


def plugin_violations(policy: Policy, id: PluginId) -> list[Diagnostic]:
    reason = policy.plugin_refusal(id)
    return [Diagnostic("policy-plugin", f"policy forbids {id}: {reason}", id)] if reason else []


def host_violations(
    policy: Policy, environment: Environment, selection: Selection
) -> list[Diagnostic]:
    """Why managed settings would make Claude Code drop what plugman hands it."""
    loaded = [id for id, each in selection.items() if each.enabled]
    managed = policy.managed
    problems = [
        problem._replace(plugin=id)
        for id in loaded
        for problem in plugin_violations(managed, PluginId(id.name, environment.name))
    ]
    reason = managed.marketplace_refusal({"source": "directory", "path": str(environment.folder)})
    if loaded and reason:
        # Only what JavaScript takes as special, so that the entry stays readable.
        folder = re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", f"{environment.folder.parent}{os.sep}")
        entry = canonical_json({"source": "pathPattern", "pathPattern": f"^{folder}"})
        message = (
            f"Claude Code would not load plugman's marketplace `{environment.folder}`: {reason}; "
            f"this entry must be in `strictKnownMarketplaces`, and not blocked: {entry}"
        )
        problems.append(Diagnostic("policy-host", message))
    return problems


def server_violations(policy: Policy, locked: LockedPlugin) -> Iterator[Diagnostic]:
    id = locked.id
    for server in servers_in(locked.namespace, locked.runs):
        if reason := policy.server_refusal(server, personal=False):
            message = f"policy forbids the MCP server `{server.name}` of {id}: {reason}"
            yield Diagnostic("policy-server", message, id)
    if reason := policy.unpinned_refusal():
        for finding in unpinned_packages(locked):
            yield Diagnostic("policy-server", f"{finding.message}; {reason}", id)


def _judges_servers(policy: Policy) -> bool:
    return any(
        rules.denied_servers or rules.allowed_servers is not None or rules.forbids_unpinned
        for rules in policy.layers
    )


def _unlisted_violations(
    context: Context, policy: Policy, manifest: Manifest, lock: Lockfile, selection: Selection
) -> list[Diagnostic]:
    """A block of another scanner need not list every server, so its files are judged too."""
    blocks = [each for each in of_other_scanners(lock) if not source_mismatch(manifest, each)]
    found = fetch_and_recompute(context, manifest, [b for b in blocks if b.id in selection])
    found |= recompute(context, [b for b in blocks if b.id not in selection])
    return [problem for true in found.values() for problem in server_violations(policy, true)]


def unlisted_problems(
    context: Context, policy: Policy | None, lock: Lockfile, proved: Mapping[LockedPlugin, Tree]
) -> Iterator[Diagnostic]:
    """For `verify`: what the files at hand show that blocks of another scanner do not."""
    blocks = of_other_scanners(lock)
    found = recompute(context, [each for each in blocks if each not in proved])
    for locked in (each for each in blocks if each in proved):
        with suppress(Invalid):
            found[locked.id] = from_tree(locked, proved[locked])
    for id, true in found.items():
        yield from unpinned_packages(true)
        yield from server_violations(policy, true) if policy else ()
        if lock[id].has_newer_scanner and (unlisted := set(true.runs) - set(lock[id].runs)):
            message = (
                f"{id}: a newer plugman wrote its `runs`, which cannot be checked, and which lack "
                f"{count(len(unlisted), 'line')} that this one finds, such as `{min(unlisted)}`"
            )
            yield Diagnostic("unverifiable", message, id)


def _cautions(policy: Policy, environment: Environment, selection: Selection) -> Iterator[str]:
    for id, (locked, enabled, _) in selection.items():
        if enabled and (reason := policy.disabling_refusal(id)):
            yield f"Claude Code may load its own copy of {id} beside the locked one: {reason}"
        for server in servers_in(locked.namespace, locked.runs) if enabled else ():
            root = environment.working_copy(locked).folder
            if reason := policy.server_refusal(_as_claude_sees(server, root)):
                yield f"Claude Code will not start the MCP server `{server.name}` of {id}: {reason}"


def _as_claude_sees(server: DeclaredServer, root: Path) -> DeclaredServer:
    """It knows a plugin's server by its full name alone, and fills in the plugin's folder first."""
    command = tuple(word.replace("${CLAUDE_PLUGIN_ROOT}", str(root)) for word in server.command)
    return server._replace(name=f"plugin:{server.plugin}:{server.name}", command=command)
