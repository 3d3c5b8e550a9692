"""Which plugins a mirror holds, under the ids that their marketplaces give them."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.sources import RelativeSource
from plugman.sources.mirror.records import MarketplaceRecord, MirrorIndex, VersionList, plugin_key
from plugman.sources.mirror.site import Site


class Holding(NamedTuple):
    id: PluginId
    versions: VersionList


def holdings(site: Site, index: MirrorIndex) -> list[Holding]:
    """A plugin that two marketplaces list comes twice. One that none lists is `NAME@*`."""
    lists = {key: site.record(VersionList, hashed) for key, hashed in index.plugins.items()}
    by_name, listers = defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
    inside = defaultdict[str, set[str]](set)
    for key, versions in lists.items():
        by_name[versions.name].append(key)
    for source_key, hashed in index.marketplaces.items():
        record = site.record(MarketplaceRecord, hashed)
        for catalog in map(site.catalog, set(record.catalogs.values())):
            for name in by_name.keys() & catalog.entries.keys():
                with suppress(Invalid):
                    entry = catalog.entry(name)
                    if entry and not isinstance(entry.source, RelativeSource):
                        listers[plugin_key(entry.source, name)].add(catalog.name)
                        continue
                    # Its key comes from the marketplace's place, which no record has.
                    inside[name].add(catalog.name)
                    for key in by_name[name]:
                        if source_key in lists[key].releases:
                            listers[key].add(catalog.name)
    found = [
        Holding(PluginId(versions.name, marketplace), versions)
        for key, versions in lists.items()
        for marketplace in listers[key] or inside[versions.name] or {"*"}
    ]
    return sorted(found, key=lambda holding: holding.id)
