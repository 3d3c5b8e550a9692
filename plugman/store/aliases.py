"""What else an installed plugin may be known by, so that repackaging it evades no ban."""

import json
from contextlib import suppress
from functools import lru_cache

from plugman.model.bans import Aliases
from plugman.model.documents import Json, canonical_json, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.entry import EditablePlugin, LockedPlugin, PluginEntry
from plugman.model.reporter import Reporter
from plugman.model.tree.digest import Records, plugin_digest, read_listing, records_of
from plugman.store.cache import Cache
from plugman.store.catalogs import saved_catalog
from plugman.store.environment import Environment
from plugman.store.receipt import Receipt
from plugman.system.folders import read_tree


def aliases_of(environment: Environment, entry: PluginEntry) -> Aliases:
    """As far as what is on disk shows."""
    home, ids = environment.home, []
    if saved := saved_catalog(home, entry.resolved.marketplace):
        ids.append(PluginId(entry.id.name, _catalog_name(saved.data)))
    records = _published_records(environment, entry)
    digests = digests_of(entry, records) if records else []
    return Aliases(ids, digests)


def digests_of(entry: PluginEntry, records: Records) -> list[str]:
    """A digest covers the catalog's entry too. Most declare nothing, or only a version."""
    declared: Json = json.loads(entry.resolved.entry)
    declared.pop("version", None)
    return [
        plugin_digest(records, canonical_json(rest | strict | version))
        for rest in (declared, Json())
        for strict in ({}, {"strict": False})
        for version in ({}, {"version": entry.version})
    ]


@lru_cache(maxsize=16)
def _catalog_name(data: bytes) -> str:
    with suppress(Invalid):
        return str(parse_json_object(data, "a catalog").get("name"))
    return ""


def _published_records(environment: Environment, entry: PluginEntry) -> Records | None:
    with suppress(Invalid, OSError):
        if isinstance(entry, EditablePlugin):
            return records_of(read_tree(entry.folder))
        if receipt := Receipt.read(environment.place_of(entry)):
            return read_listing(receipt.listing, entry.identity)
    with suppress(Invalid, OSError):
        if isinstance(entry, LockedPlugin):
            return Cache(environment.home, Reporter()).records(entry)
    return None
