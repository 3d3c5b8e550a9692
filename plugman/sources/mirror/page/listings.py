"""The plugins of a mirror, each with the catalog entry that lists it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from plugman.model.catalog import Catalog, CatalogEntry
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.sources import RelativeSource
from plugman.sources.mirror.records import (
    MarketplaceRecord,
    VersionList,
    plugin_key,
    source_key,
)
from plugman.sources.mirror.site import Damaged, Site


class PageListing(NamedTuple):
    id: PluginId
    """Its marketplace is named as the catalog has it, which may be any text."""
    versions: VersionList
    entry: CatalogEntry
    marketplace: MarketplaceRecord
    marketplace_key: str
    is_latest: bool
    """Whether the marketplace's latest catalog lists it."""

    def offered(self) -> tuple[str | None, dict[str, str | None]]:
        """The digests that `install` chooses from: the current copy's, and each release's."""
        if not self.is_latest:
            return None, {}
        if isinstance(self.entry.source, RelativeSource):
            key, current = self.marketplace_key, self.marketplace.current.get(self.id.name)
        else:
            key = source_key(self.entry.source)
            current = self.versions.current.get(key)
        # The resolver reads the current copy before it chooses any release.
        if not current or not (current.digest in self.versions.copies or current.ban):
            return None, {}
        return current.digest, {v: p.digest for v, p in self.versions.releases.get(key, {}).items()}


def listings(
    site: Site, marketplaces: Mapping[str, MarketplaceRecord], plugins: Mapping[str, VersionList]
) -> list[PageListing]:
    """Those of which a copy is held. Older catalogs are read only for what no latest one lists."""
    held = defaultdict[str, dict[str, VersionList]](dict)
    for key, versions in sorted(plugins.items()):
        if versions.copies:
            held[versions.name][key] = versions
    unlisted = {key for lists in held.values() for key in lists}
    found = []

    def read(market_key: str, label: str, *, is_latest: bool) -> None:
        record = marketplaces[market_key]
        with suppress(Damaged):
            catalog = site.catalog(record.catalogs[label])
            names = held.keys() if is_latest else {plugins[key].name for key in unlisted}
            for entry in _entries(catalog, sorted(names & catalog.entries.keys())):
                for key, versions in held[entry.name].items():
                    if _lists(entry, market_key, key, versions, is_latest=is_latest) and (
                        is_latest or key in unlisted
                    ):
                        id = PluginId(entry.name, catalog.name)
                        found.append(
                            PageListing(id, versions, entry, record, market_key, is_latest)
                        )
                        unlisted.discard(key)

    for key, record in sorted(marketplaces.items()):
        if record.latest and (label := record.latest.label or "") in record.catalogs:
            read(key, label, is_latest=True)
    for key, record in sorted(marketplaces.items()):
        for label in sorted(record.catalogs):
            if unlisted:
                read(key, label, is_latest=False)
    return found


def _entries(catalog: Catalog, names: list[str]) -> Iterator[CatalogEntry]:
    for name in names:
        with suppress(Invalid):
            yield from filter(None, [catalog.entry(name)])


def _lists(
    entry: CatalogEntry, market_key: str, key: str, versions: VersionList, *, is_latest: bool
) -> bool:
    if not isinstance(entry.source, RelativeSource):
        return key == plugin_key(entry.source, entry.name)
    # Its key comes from the marketplace's place, which no record has. A copy that only a lock
    # asked for has no releases to tell it by.
    return market_key in versions.releases or not (is_latest or versions.releases)
