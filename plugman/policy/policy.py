"""The policy in force. Every document must agree, so adding one can only tighten it.

Each question is answered with the reason for a refusal, or with None.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from plugman.model.documents import Json
from plugman.model.errors import PlugmanError
from plugman.model.frozen import frozen
from plugman.model.ids import PluginId
from plugman.model.plugin.runs import DeclaredServer
from plugman.model.policy_documents import PolicyDocuments
from plugman.policy import marketplaces, servers
from plugman.policy.rules import Rules


class PolicyViolation(PlugmanError):
    """Policy forbids it. Not `Invalid`, which the resolver would quietly work around."""

    def within(self, context: str, *hints: str) -> PlugmanError:
        """Its message already names what is forbidden, so it takes no context."""
        return PolicyViolation(self.message, *self.hints, *hints, details=self.details)


@frozen
class Policy:
    layers: Sequence[Rules] = ()
    personal: Sequence[Rules] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    user_variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, documents: PolicyDocuments) -> "Policy":
        return cls(
            [Rules.parse(each, is_managed=True) for each in documents.managed]
            + [Rules.parse(each, is_managed=False) for each in documents.files],
            [Rules.personal(each) for each in documents.personal],
            documents.variables,
            documents.user_variables,
        )

    @property
    def managed(self) -> "Policy":
        """The part that Claude Code enforces too."""
        return replace(self, layers=[rules for rules in self.layers if rules.is_managed])

    def marketplace_refusal(self, source: Json) -> str | None:
        """`source` is in Claude Code's spelling, and any local path in it is absolute."""
        for rules in self.layers:
            if any(marketplaces.blocks(entry, source) for entry in rules.blocked_marketplaces):
                return f"`blockedMarketplaces` in `{rules.origin}` blocks it"
        for rules in self.layers:
            allowed = rules.allowed_marketplaces
            if allowed is not None and not any(marketplaces.allows(e, source) for e in allowed):
                return f"`strictKnownMarketplaces` in `{rules.origin}` does not list it"
        return None

    def plugin_refusal(self, id: PluginId) -> str | None:
        origin = self._origin_of(id, on=False)
        return origin and f"`enabledPlugins` in `{origin}` blocks it"

    def disabling_refusal(self, id: PluginId) -> str | None:
        origin = self._origin_of(id, on=True)
        return origin and f"`enabledPlugins` in `{origin}` keeps it on"

    def unpinned_refusal(self) -> str | None:
        origin = next((rules.origin for rules in self.layers if rules.forbids_unpinned), None)
        return origin and f"`forbidUnpinnedPackages` in `{origin}` forbids that"

    def server_refusal(self, server: DeclaredServer, *, personal: bool = True) -> str | None:
        """Without `personal`, a server that only the user or project has turned down passes."""
        for rules in (*self.layers, *(self.personal if personal else ())):
            fixed = self._variables(rules)
            readings = fixed, {**self.user_variables, **fixed}
            if any(servers.denies(rules.denied_servers, server, each) for each in readings):
                return f"`deniedMcpServers` in `{rules.origin}` blocks it"
        own = [rules for rules in self.personal if rules.allowed_servers is not None]
        added = [entry for rules in own for entry in rules.allowed_servers or ()]
        lists = [
            (rules, [*rules.allowed_servers, *(() if rules.own_servers_only else added)])
            for rules in self.layers
            if rules.allowed_servers is not None
        ]
        if personal and not any(
            r.is_managed and (r.own_servers_only or r.allowed_servers is not None)
            for r in self.layers
        ):
            lists += [(rules, added) for rules in own[:1]]
        for rules, entries in lists:
            if not servers.admits(entries, server, self._variables(rules)):
                return f"`allowedMcpServers` in `{rules.origin}` does not list it"
        return None

    def _origin_of(self, id: PluginId, *, on: bool) -> str | None:
        return next(
            (r.origin for r in self.layers if r.enabled_plugins.get(str(id).lower()) is on), None
        )

    def _variables(self, rules: Rules) -> Mapping[str, str]:
        return {**self.variables, **rules.variables}
