"""Which policy rules a marketplace, plugin or server violates. Nothing here fetches."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path

from plugman.model import frozen
from plugman.model.diagnostics import CODES, Diagnostic, Report
from plugman.model.ids import Ban, PluginId
from plugman.model.sources import MarketplaceSource
from plugman.plugin.runs import servers_in
from plugman.policy.bans import Bans, revocations
from plugman.policy.documents import PolicyDocuments, as_judged, policy_documents
from plugman.policy.rules import Policy, PolicyViolation, name_fault, required_mirror
from plugman.project.lock import LockedPlugin, Lockfile, PluginEntry
from plugman.project.selection import Selection
from plugman.store.environment import Environment
from plugman.store.home import Home, MirrorChoice, mirror_trust, users_mirror
from plugman.system.checkout import Checkout
from plugman.system.documents import canonical_json


@frozen
class ProjectPolicy:
    """The policy in force in a folder. It is read once, on first use."""

    root: Path

    @cached_property
    def documents(self) -> PolicyDocuments:
        return policy_documents(self.root)

    @cached_property
    def rules(self) -> Policy:
        return Policy.of(self.documents)

    @property
    def bans(self) -> Bans:
        """The policy's bans and the mirror's revocations, which a fetch may just have changed."""
        return self._own_bans.adding(revocations(self._home))

    @cached_property
    def mirror(self) -> MirrorChoice | None:
        """The mirror to fetch from: the highest policy's `pluginMirror`, or else the user's."""
        for document in (*self.documents.managed, *self.documents.files):
            if mirror := required_mirror(document):
                return mirror._replace(trust=mirror.trust or mirror_trust(self._home))
        return users_mirror(self._home)

    def mirror_approval(self) -> str | None:
        """Name the rule by which all that the mirror offers is approved, if there is one."""
        origin = self.mirror.required_by if self.mirror and self.mirror.is_approved else None
        return f"`pluginMirror` in `{origin}`" if origin and self._may_approve(origin) else None

    def digest_approval(self, locked: PluginEntry) -> str | None:
        """Name the `allowedPlugins` that lists this release by its digest, if there is one."""
        for document in (*self.documents.managed, *self.documents.files):
            digests = Bans.of(PolicyDocuments([document])).allowed_digests(locked.id)
            if locked.identity in digests and self._may_approve(document.origin):
                return f"`allowedPlugins` in `{document.origin}`"
        return None

    def _may_approve(self, origin: str) -> bool:
        """Return whether a document lies outside the project. One inside it can only forbid."""
        checkout = Checkout.around(self.root)
        top = (checkout.root if checkout else self.root).resolve()
        # A home folder that is a repository of dotfiles does not make its files a project's.
        top = self.root.resolve() if top == Path.home().resolve() else top
        path = Path(origin).absolute()
        places = (each.resolve() for each in (path, *path.parents)) if path.exists() else ()
        return not any(place.is_relative_to(top) for place in places)

    @cached_property
    def _home(self) -> Home:
        return Home.locate()

    @cached_property
    def _own_bans(self) -> Bans:
        return Bans.of(self.documents)


def refusal(problems: list[Diagnostic]) -> PolicyViolation:
    hints = [each.fix or CODES[each.code].remedy for each in problems]
    if len(problems) == 1:
        return PolicyViolation(problems[0].message, *hints)
    return PolicyViolation(
        "policy forbids this", *hints, details=[each.message for each in problems]
    )


def violations(
    policy: ProjectPolicy,
    marketplaces: Mapping[str, MarketplaceSource],
    lock: Lockfile,
    selection: Selection,
) -> list[Diagnostic]:
    problems: list[Diagnostic] = []
    for id, locked in lock.items():
        source = marketplaces.get(id.marketplace, locked.resolved.marketplace)
        problems += (
            Diagnostic.of(id, problem.code, problem.message)
            for problem in marketplace_violations(policy, id.marketplace, source)
        )
        problems += server_violations(policy.rules, locked)
    for id, each in selection.items():
        if not each.enabled and (reason := policy.rules.disabling_refusal(id)):
            problems.append(Diagnostic("policy-plugin", f"{id} may not be disabled: {reason}", id))
    return problems


def marketplace_violations(
    policy: ProjectPolicy, name: str, source: MarketplaceSource
) -> list[Diagnostic]:
    problems = []
    if reason := name_fault(name, source):
        problems.append(Diagnostic("reserved-name", reason))
    if reason := policy.rules.marketplace_refusal(as_judged(source, policy.root)):
        message = f"policy forbids the marketplace {source}: {reason}"
        problems.append(Diagnostic("policy-marketplace", message))
    return problems


def ban_violations(id: PluginId, ban: Ban | None) -> list[Diagnostic]:
    return [Diagnostic("policy-plugin", f"policy forbids {id}: {ban}", id)] if ban else []


def host_violations(
    policy: Policy, environment: Environment, selection: Selection
) -> list[Diagnostic]:
    """Report why managed settings would make Claude Code drop what plugman hands it."""
    loaded = [id for id, each in selection.items() if each.is_offered]
    managed = policy.managed
    problems: list[Diagnostic] = []
    for id in loaded:
        # Of the rules about plugins, Claude Code obeys only `enabledPlugins`.
        own = PluginId(id.name, environment.name)
        if reason := managed.plugin_refusal(own):
            problems.append(Diagnostic("policy-plugin", f"policy forbids {own}: {reason}", id))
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


def server_violations(policy: Policy, locked: PluginEntry) -> Iterator[Diagnostic]:
    id, is_refused = locked.id, False
    for server in servers_in(locked.namespace, locked.runs):
        if reason := policy.server_refusal(server, personal=False):
            is_refused = True
            message = f"policy forbids the MCP server `{server.name}` of {id}: {reason}"
            yield Diagnostic("policy-server", message, id)
    for tree in locked.packages if isinstance(locked, LockedPlugin) else ():
        is_build = tree.request.kind == "pypi"
        if tree.scripts and (reason := policy.scripts_refusal(is_build=is_build)):
            detail = f"the lock lets {tree} run install scripts or builds; {reason}"
            fix = f"run `plugman update {id}`, which locks it without them"
            yield Diagnostic.of(id, "policy-server", detail)._replace(fix=fix)
    # No packages are locked for a plugin that is refused, so its servers would all seem unpinned.
    if not is_refused and (reason := policy.unpinned_refusal()):
        from plugman.project.lint import unpinned_packages

        for finding in unpinned_packages(locked):
            yield Diagnostic.of(id, "policy-server", f"{finding.detail}; {reason}")


def check_project_servers(report: Report, root: Path, policy: Policy | None) -> None:
    """Report the project's own MCP servers that policy forbids, or that launch unpinned."""
    from plugman.plugin.scanner import project_servers
    from plugman.project.lint import floating_packages

    fix = (
        "to lock it, move the server into the `.mcp.json` of a plugin in this repository, and run "
        "`plugman install ./FOLDER`; or give the package an exact version"
    )
    for run in project_servers(root):
        if run.kind == "unreadable":
            report.unchecked.append(f"the servers in `{run.where}`: {run.text}")
        for server in servers_in("", [run]):
            name = f"the MCP server `{server.name}` in `{run.where}`"
            problem = partial(Diagnostic, path=run.where, fix=fix)
            if policy and (reason := policy.server_refusal(server, personal=False)):
                message, remedy = f"policy forbids {name}: {reason}", "remove it from that file"
                report.diagnostics.append(problem("policy-server", message, fix=remedy))
                continue
            for package in floating_packages(server.command):
                message = f"{name} launches the unpinned package `{package}`, outside the lock"
                if policy and (rule := policy.unpinned_refusal()):
                    report.diagnostics.append(problem("policy-server", f"{message}; {rule}"))
                else:
                    report.diagnostics.append(problem("unpinned-package", message))
