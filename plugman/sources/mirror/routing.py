"""With a mirror set, upstream is asked only about what is on this machine, or as a fallback."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from plugman.model.artifact import Artifact
from plugman.model.catalog import CatalogEntry
from plugman.model.errors import Gone, NotMirrored, Offline, PlugmanError, Unreachable
from plugman.model.packages.locked import LockedPackage
from plugman.model.packages.request import PackageRequest
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import MarketplaceSource, Source
from plugman.model.versions import SearchDepth
from plugman.sources.base import Content, FetchOptions, Marketplace, PluginIndex, Release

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
        return self._ask(source, lambda index: index.marketplace(name, source, at))

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        origin = entry.source.origin(marketplace.source)
        return self._ask(origin, lambda index: index.current(marketplace, entry))

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, depth: SearchDepth
    ) -> list[Release]:
        origin = entry.source.origin(marketplace.source)
        listed = dict[PluginIndex, dict[str, Release]]()

        def by_version(index: PluginIndex) -> dict[str, Release]:
            if index not in listed:
                found = index.releases(marketplace, entry, depth)
                listed[index] = {each.version: each for each in found}
            return listed[index]

        def resolved(version: str, index: PluginIndex) -> ResolvedSource:
            if version not in by_version(index):
                raise Gone(f"{origin} no longer has {entry.name} {version}")
            return by_version(index)[version].resolved()

        return [
            Release(version, partial(self._ask, origin, partial(resolved, version)))
            for version in self._ask(origin, by_version)
        ]

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        local, remote = list[ResolvedSource](), list[ResolvedSource]()
        for each in resolved_sources:
            (local if each.origin.is_read_in_place else remote).append(each)
        self._mirror.prefetch(remote)
        lacking = filter(self._is_lacking, remote if self._fallback else ())
        self._upstream.prefetch([*local, *lacking])

    def content(self, resolved: ResolvedSource) -> Content:
        return self._ask(resolved.origin, lambda index: index.content(resolved))

    def artifact(self, artifact: Artifact) -> Path:
        return self._ask(None, lambda index: index.artifact(artifact))

    def packages(self, request: PackageRequest) -> LockedPackage:
        return self._ask(None, lambda index: index.packages(request))

    def _ask(self, origin: Source | None, question: Callable[[PluginIndex], _T]) -> _T:
        if origin and origin.is_read_in_place:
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
