"""The files that make Claude Code load a folder of plugins as a seed, under their own ids.

Each plugin has an alias too. It is off, until a checkout that masks the plugin's id turns it on.
"""

import json
from collections import defaultdict

from plugman.hosts.base import alias_version, seed_alias
from plugman.hosts.claude.alias_guard import GUARD
from plugman.model.catalog import CATALOG_PATH
from plugman.model.documents import Json, pretty_json
from plugman.model.ids import PluginId
from plugman.model.lock.entry import PluginEntry
from plugman.model.lock.selection import Selected, Selection
from plugman.model.plugin.transform import host_entry
from plugman.model.sources import MarketplaceSource
from plugman.store.claude_files import SEEDS_VARIABLE, cache_folder

SETTINGS = "settings.json"
CATALOGS = "marketplaces"
PARTS = ("cache", CATALOGS, "known_marketplaces.json", SETTINGS)

# The host reads a seed's cache only for a remote source. This one can never be downloaded.
_NOWHERE = "https://seed.invalid/"


def variables(folder: str) -> dict[str, str]:
    # Without the second, the first start in a new home lists the plugins but has no skills.
    return {SEEDS_VARIABLE: folder, "CLAUDE_CODE_SYNC_PLUGIN_INSTALL": "1"}


def plugin_folder(locked: PluginEntry) -> str:
    """With the digest in it, so that a user's own copy of the same version is never taken."""
    return f"{cache_folder(locked.id)}/{locked.copy_name}"


def alias_folder(id: PluginId) -> str:
    """A link to the plugin's folder."""
    return f"{cache_folder(seed_alias(id))}/{alias_version(id)}"


def host_files(selection: Selection) -> dict[str, bytes]:
    by_marketplace = defaultdict[str, list[Selected]](list)
    for id, each in selection.items():
        by_marketplace[id.marketplace].append(each)
        by_marketplace[seed_alias(id).marketplace].append(each)
    files, known = {}, {}
    for name, plugins in sorted(by_marketplace.items()):
        entries = [_entry(each.locked, name) for each in plugins]
        catalog = {"name": name, "owner": {"name": "plugman"}, "plugins": entries}
        files[f"{CATALOGS}/{name}/{CATALOG_PATH}"] = pretty_json(catalog)
        known[name] = {
            "source": _source(name, plugins[0].locked.resolved.marketplace),
            "installLocation": "",
            "lastUpdated": "1970-01-01T00:00:00.000Z",
            "autoUpdate": False,
        }
    # For the guard, since a folder's name has lost the dots of an id.
    for id in selection:
        files[f"{CATALOGS}/{seed_alias(id).marketplace}/{alias_version(id)}"] = f"{id}\n".encode()
    switches = {str(id): each.enabled for id, each in selection.items()}
    # So that these settings give one copy even where they outrank a checkout's.
    switches |= {str(seed_alias(id)): False for id in selection}
    # Here the guard runs at every start, so a home obeys before it first meets such a checkout.
    settings = {"enabledPlugins": switches, "hooks": {"SessionStart": [GUARD]}}
    return files | {"known_marketplaces.json": pretty_json(known), SETTINGS: pretty_json(settings)}


def _entry(locked: PluginEntry, marketplace: str) -> Json:
    is_alias = marketplace != locked.id.marketplace
    return {
        "name": locked.id.name,
        "version": alias_version(locked.id) if is_alias else locked.copy_name,
        "source": {"source": "url", "url": f"{_NOWHERE}{locked.id.name}.git"},
        **host_entry(json.loads(locked.declarations)),
    }


def _source(name: str, source: MarketplaceSource) -> Json:
    """The real one where it can be, since reserved names and managed allowlists depend on it."""
    if source.is_local:
        return {"source": "url", "url": f"{_NOWHERE}{name}.json"}
    return source.for_host()
