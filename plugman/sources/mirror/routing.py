"""With a mirror set, upstream is asked only about what is on this machine, or as a fallback."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from plugman.model.catalog import CatalogEntry
from plugman.model.errors import Gone, NotMirrored, Offline, PlugmanError, Unreachable
from plugman.model.plugin.node_lock import NodePackage
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import InlineSource, LocalSource, MarketplaceSource, Source
from plugman.model.versions import SearchDepth
from plugman.sources.base import Content, FetchOptions, Marketplace, PluginIndex, Release
from plugman.sources.mirror.client import origin_of

_T = TypeVar("_T")


class Routed:
    def __init__(
        self, options: FetchOptions, mirror: PluginIndex, upstream: PluginIndex, fallback: bool
    ) -> None:
        self._options = options
        self._mirror = mirror
        self._upstream = upstream
        self._fallback = fallback

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        self._options.credentials.learn_marketplace(source)
        if at is None and self._fallback and self._options.cutoff is not None:
            return self._upstream.marketplace(name, source)
        return self._ask(source, lambda supplier: supplier.marketplace(name, source, at))

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        return self._ask(origin_of(marketplace, entry), lambda s: s.current(marketplace, entry))

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, reach: SearchDepth
    ) -> list[Release]:
        origin, listed = origin_of(marketplace, entry), dict[PluginIndex, dict[str, Release]]()

        def by_version(supplier: PluginIndex) -> dict[str, Release]:
            if supplier not in listed:
                found = supplier.releases(marketplace, entry, reach)
                listed[supplier] = {each.version: each for each in found}
            return listed[supplier]

        def resolved(version: str, supplier: PluginIndex) -> ResolvedSource:
            if version not in by_version(supplier):
                raise Gone(f"{origin} no longer has {entry.name} {version}")
            return by_version(supplier)[version].resolved()

        return [
            Release(version, partial(self._ask, origin, partial(resolved, version)))
            for version in self._ask(origin, by_version)
        ]

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        resolved_sources = list(resolved_sources)
        remote = [resolved for resolved in resolved_sources if not _is_here(resolved.origin)]
        self._mirror.prefetch(remote)
        lacking = filter(self._is_lacking, remote if self._fallback else ())
        self._upstream.prefetch(
            [*(resolved for resolved in resolved_sources if _is_here(resolved.origin)), *lacking]
        )

    def content(self, resolved: ResolvedSource) -> Content:
        return self._ask(resolved.origin, lambda supplier: supplier.content(resolved))

    def node_package(self, package: NodePackage) -> Path:
        return self._ask(None, lambda supplier: supplier.node_package(package))

    def _ask(self, origin: Source | None, question: Callable[[PluginIndex], _T]) -> _T:
        if _is_here(origin):
            try:
                return question(self._upstream)
            except Unreachable:
                # A folder outside the project may be on the machine that built the mirror only.
                with suppress(Unreachable):
                    return question(self._mirror)
                raise
        try:
            return question(self._mirror)
        except Unreachable as error:
            if not self._fallback:
                raise
            quiet = isinstance(error, NotMirrored | Offline)
            tell = self._options.reporter.detail if quiet else self._options.reporter.warn
            tell(f"{error.message}; going upstream")
        return question(self._upstream)

    def _is_lacking(self, resolved: ResolvedSource) -> bool:
        with suppress(PlugmanError):
            self._mirror.content(resolved)
            return False
        return True


def _is_here(source: Source | None) -> bool:
    return isinstance(source, LocalSource | InlineSource)
