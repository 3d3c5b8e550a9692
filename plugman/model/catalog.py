"""A marketplace's catalog. Entries are checked one by one, when they are asked for."""

from collections.abc import Mapping
from typing import Any

from plugman.model.documents import Json, as_list, as_object, canonical_json, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.frozen import frozen
from plugman.model.ids import check_name
from plugman.model.source_parsers import parse_plugin_source
from plugman.model.sources import PluginSource, RelativeSource

CATALOG_PATH = ".claude-plugin/marketplace.json"
# Codex, Copilot, Cursor and Open Plugins.
OTHER_CATALOG_PATHS = (
    ".agents/plugins/marketplace.json",
    ".github/plugin/marketplace.json",
    ".cursor-plugin/marketplace.json",
    ".plugin/marketplace.json",
    "marketplace.json",
)

# The keys of an entry that change what is loaded. The rest describe it, and are not locked.
DECLARING_KEYS = frozenset(
    [
        "agents",
        "channels",
        "commands",
        "defaultEnabled",
        "dependencies",
        "experimental",
        "hooks",
        "lspServers",
        "mcpServers",
        "monitors",
        "outputStyles",
        "settings",
        "skills",
        "strict",
        "themes",
        "userConfig",
        "version",
        "workflows",
    ]
)


@frozen
class CatalogEntry:
    name: str
    source: PluginSource
    fields: Json

    def declarations(self, *, versioned: bool = True) -> str:
        """What the entry itself declares, as the text that the lock and the digest hold."""
        declared = {key: self.fields[key] for key in DECLARING_KEYS & self.fields.keys()}
        if declared.get("strict") is True:
            del declared["strict"]
        if not versioned:
            declared.pop("version", None)
        # At the marketplace's root, a list of skills replaces the scan of `skills/`.
        if "skills" in declared and self.source == RelativeSource(""):
            declared["source"] = "./"
        return canonical_json(declared)


@frozen
class Catalog:
    name: str
    entries: Mapping[str, Json]
    """Unchecked entries by name. Of two with one name, the first counts."""
    plugin_root: str | None
    trusts: frozenset[str]
    """The marketplaces that its plugins may depend on."""
    renames: Mapping[str, Any]
    has_files: bool = True
    """False if it came on its own, so that a relative source leads nowhere."""

    @classmethod
    def parse(cls, data: bytes | str, where: str) -> "Catalog":
        document = parse_json_object(data, where)
        if not isinstance(document.get("plugins"), list):
            raise Invalid(f"`{where}` is not a catalog: it has no `plugins` list")
        if not isinstance(document.get("name"), str):
            raise Invalid(f"`{where}` is not a catalog: it has no `name`")
        entries: dict[str, Json] = {}
        for fields in document["plugins"]:
            if isinstance(name := as_object(fields).get("name"), str):
                entries.setdefault(name, fields)
        root = as_object(document.get("metadata")).get("pluginRoot")
        if not isinstance(root, str):
            root = "" if where in OTHER_CATALOG_PATHS else None
        trusts = as_list(document.get("allowCrossMarketplaceDependenciesOn"))
        return cls(
            document["name"],
            entries,
            root,
            frozenset(name for name in trusts if isinstance(name, str)),
            as_object(document.get("renames")),
        )

    def entry(self, name: str) -> CatalogEntry | None:
        fields = self.entries.get(name)
        if fields is None:
            return None
        source = parse_plugin_source(fields.get("source"), self.plugin_root)
        if source.is_relative and not self.has_files:
            raise Invalid(
                f"its source `{source}` is relative, and this catalog came without its files",
                "add the marketplace by its git repository instead",
            )
        return CatalogEntry(check_name(name), source, fields)

    def bad_entries(self) -> dict[str, Invalid]:
        bad = {}
        for name in self.entries:
            try:
                self.entry(name)
            except Invalid as error:
                bad[name] = error
        return bad

    def current_name(self, name: str) -> str | None:
        """What a plugin is called now, after every rename. None if it was removed."""
        chain = [name]
        seen = {name}
        while name not in self.entries and name in self.renames:
            if self.renames[name] is None:
                return None
            name = check_name(self.renames[name])
            chain.append(name)
            if name in seen:
                raise Invalid(f"the catalog's `renames` form a cycle: {' -> '.join(chain)}")
            seen.add(name)
        return name
