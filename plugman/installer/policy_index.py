"""A plugin index that checks policy before it fetches anything."""

from collections.abc import Iterable
from pathlib import Path

from plugman.context import ProjectPolicy
from plugman.installer.policy import ban_violations, marketplace_violations, refusal
from plugman.model.artifact import Artifact
from plugman.model.catalog import CatalogEntry
from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import PluginId
from plugman.model.packages.locked import LockedPackage
from plugman.model.packages.request import PackageRequest
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import MarketplaceSource
from plugman.model.versions import SearchDepth
from plugman.sources.base import Content, Marketplace, PluginIndex, Release


class PolicyIndex:
    def __init__(self, index: PluginIndex, policy: ProjectPolicy) -> None:
        self._index = index
        self._policy = policy
        self._own_names: dict[str, str] = {}
        """What each catalog calls itself, so that adding it under another name evades no rule."""

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        """With no name, it is judged by the one that its catalog gives."""
        _refuse(marketplace_violations(self._policy, name, source))
        found = self._index.marketplace(name, source, at)
        if not name:
            _refuse(marketplace_violations(self._policy, found.catalog.name, source))
        self._own_names[name] = found.catalog.name
        return found

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        _refuse(self._violations(PluginId(entry.name, marketplace.name), marketplace.source))
        return self._index.current(marketplace, entry)

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, reach: SearchDepth
    ) -> list[Release]:
        _refuse(self._violations(PluginId(entry.name, marketplace.name), marketplace.source))
        return self._index.releases(marketplace, entry, reach)

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        self._index.prefetch(
            o for o in resolved_sources if not self._violations(o.id, o.marketplace)
        )

    def content(self, resolved: ResolvedSource) -> Content:
        _refuse(self._violations(resolved.id, resolved.marketplace))
        return self._index.content(resolved)

    def artifact(self, artifact: Artifact) -> Path:
        return self._index.artifact(artifact)

    def packages(self, request: PackageRequest) -> LockedPackage:
        return self._index.packages(request)

    def _violations(self, id: PluginId, source: MarketplaceSource) -> list[Diagnostic]:
        own_id = PluginId(id.name, self._own_names.get(id.marketplace, id.marketplace))
        bans = self._policy.bans
        return (
            marketplace_violations(self._policy, id.marketplace, source)
            or ban_violations(id, bans.judge_id(id))
            or ban_violations(own_id, bans.judge_id(own_id, blocked_only=True))
        )


def _refuse(problems: list[Diagnostic]) -> None:
    if problems:
        raise refusal(problems)
