"""With a mirror set, upstream is asked only about what is on this machine, or as a fallback."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from plugman.model.catalog import Entry
from plugman.model.errors import Gone, NotMirrored, Offline, PlugmanError, Unreachable
from plugman.model.plugin.node_lock import NodePackage
from plugman.model.resolved_source import Offer, Revision
from plugman.model.sources import InlineSource, LocalSource, MarketplaceSource, Source
from plugman.model.versions import Reach
from plugman.sources.base import Access, Content, Marketplace, Release, Supplier
from plugman.sources.mirror.client import origin_of

_T = TypeVar("_T")


class Routed:
    def __init__(
        self, access: Access, mirror: Supplier, upstream: Supplier, fallback: bool
    ) -> None:
        self._access = access
        self._mirror = mirror
        self._upstream = upstream
        self._fallback = fallback

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        self._access.logins.learn_marketplace(source)
        if at is None and self._fallback and self._access.cutoff is not None:
            return self._upstream.marketplace(name, source)
        return self._ask(source, lambda supplier: supplier.marketplace(name, source, at))

    def current(self, marketplace: Marketplace, entry: Entry) -> Offer:
        return self._ask(origin_of(marketplace, entry), lambda s: s.current(marketplace, entry))

    def releases(self, marketplace: Marketplace, entry: Entry, reach: Reach) -> list[Release]:
        origin, listed = origin_of(marketplace, entry), dict[Supplier, dict[str, Release]]()

        def by_version(supplier: Supplier) -> dict[str, Release]:
            if supplier not in listed:
                found = supplier.releases(marketplace, entry, reach)
                listed[supplier] = {each.version: each for each in found}
            return listed[supplier]

        def offer(version: str, supplier: Supplier) -> Offer:
            if version not in by_version(supplier):
                raise Gone(f"{origin} no longer has {entry.name} {version}")
            return by_version(supplier)[version].offer()

        return [
            Release(version, partial(self._ask, origin, partial(offer, version)))
            for version in self._ask(origin, by_version)
        ]

    def prefetch(self, offers: Iterable[Offer]) -> None:
        offers = list(offers)
        remote = [offer for offer in offers if not _is_here(offer.origin)]
        self._mirror.prefetch(remote)
        lacking = filter(self._is_lacking, remote if self._fallback else ())
        self._upstream.prefetch([*(offer for offer in offers if _is_here(offer.origin)), *lacking])

    def content(self, offer: Offer) -> Content:
        return self._ask(offer.origin, lambda supplier: supplier.content(offer))

    def node_package(self, package: NodePackage) -> Path:
        return self._ask(None, lambda supplier: supplier.node_package(package))

    def _ask(self, origin: Source | None, question: Callable[[Supplier], _T]) -> _T:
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
            tell = self._access.events.detail if quiet else self._access.events.warn
            tell(f"{error.message}; going upstream")
        return question(self._upstream)

    def _is_lacking(self, offer: Offer) -> bool:
        with suppress(PlugmanError):
            self._mirror.content(offer)
            return False
        return True


def _is_here(source: Source | None) -> bool:
    return isinstance(source, LocalSource | InlineSource)
