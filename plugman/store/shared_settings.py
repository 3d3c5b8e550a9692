"""What a project's committed Claude Code settings declare, for those who have no plugman."""

from collections.abc import Collection
from contextlib import suppress

from plugman.model.documents import Json, as_object
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.manifest import BUILTIN, declarable
from plugman.model.source_parsers import parse_marketplace_source
from plugman.model.sources import MarketplaceSource
from plugman.store.claude_files import SHARED_SETTINGS, enabled_plugins, read_settings
from plugman.store.environment import is_environment_name
from plugman.store.project import Project
from plugman.system.json_edit import edited_json


def declared_plugins(project: Project) -> list[PluginId]:
    """Those that they switch on."""
    found = []
    for key, value in enabled_plugins(project.root / SHARED_SETTINGS).items():
        with suppress(Invalid):
            id = PluginId.parse(key)
            if value and id.marketplace != BUILTIN and not is_environment_name(id.marketplace):
                found.append(id)
    return sorted(found)


def declared_marketplaces(project: Project) -> dict[str, MarketplaceSource]:
    settings, found = read_settings(project.root / SHARED_SETTINGS), {}
    for name, each in as_object(settings.get("extraKnownMarketplaces")).items():
        with suppress(Invalid):
            found[declarable(name)] = parse_marketplace_source(as_object(each).get("source"))
    return found


def without_plugins(project: Project, ids: Collection[PluginId]) -> bytes:
    """The file's content once these are taken out of it."""

    def change(settings: Json) -> None:
        for id in ids:
            settings["enabledPlugins"].pop(str(id), None)

    path = project.root / SHARED_SETTINGS
    return edited_json(path.read_bytes(), path, change)
