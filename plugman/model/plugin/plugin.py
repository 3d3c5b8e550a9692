"""One plugin: its files, together with what its catalog entry declares."""

from functools import cached_property
from typing import Any

from plugman.model.documents import Json, as_list, parse_json, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId, Requirement, check_name
from plugman.model.plugin.foreign_formats import other_manifest, translated
from plugman.model.text import printable
from plugman.model.tree.files import Folder, Tree, nest
from plugman.model.tree.links import find_file
from plugman.model.versions import parse_range

MANIFEST_PATH = ".claude-plugin/plugin.json"
_NON_COMPONENT_KEYS = {"version", "dependencies", "defaultEnabled"}


class Plugin:
    def __init__(self, id: PluginId, tree: Tree, entry: str) -> None:
        self.id = id
        self.tree = tree
        self.entry = parse_json_object(entry, "the catalog entry")

    @cached_property
    def root(self) -> Folder:
        return nest(self.tree)

    @cached_property
    def manifest(self) -> Json | None:
        """Its plugin.json, or the one that stands for another agent's."""
        if self.other_manifest is None:
            return read_manifest(self.root)
        return translated(self.root, self.other_manifest, self.id.name)

    @cached_property
    def other_manifest(self) -> Json | None:
        """Another agent's manifest, if nothing defines the plugin for Claude Code."""
        if find_file(self.root, MANIFEST_PATH) or self.entry.keys() - _NON_COMPONENT_KEYS:
            return None
        return other_manifest(self.root)

    @property
    def definition(self) -> Json:
        """What defines its components: plugin.json, or the entry where there is none."""
        return self.entry if self.manifest is None else self.manifest

    @property
    def namespace(self) -> str:
        """The prefix of its skills, commands and agents."""
        name = (self.manifest or {}).get("name")
        return printable(name) if isinstance(name, str) else self.id.name

    @property
    def version(self) -> str | None:
        return declared_version(self.manifest, self.entry)

    @property
    def default_enabled(self) -> bool:
        return self.entry.get("defaultEnabled", self.definition.get("defaultEnabled")) is not False

    @property
    def dependencies(self) -> tuple[Requirement, ...]:
        """Those of plugin.json and of the entry together, sorted."""
        found = set()
        for document in (self.manifest or {}, self.entry):
            is_entry = document is self.entry
            declared = document.get("dependencies", [])
            if not isinstance(declared, list):
                raise Invalid("`dependencies` must be a list")
            found |= {
                _dependency(each, self.id.marketplace, is_entry=is_entry) for each in declared
            }
        return tuple(sorted(each for each in found if each.id != self.id))

    def declared(self, key: str) -> list[Any]:
        """The items under this key in plugin.json, then those in the entry."""
        return as_list((self.manifest or {}).get(key)) + as_list(self.entry.get(key))

    def json(self, path: str) -> Any:
        """A JSON file's value, or None if there is no such file."""
        file = find_file(self.root, path)
        return None if file is None else parse_json(file.read(), path)


def read_manifest(root: Folder) -> Json | None:
    file = find_file(root, MANIFEST_PATH)
    return None if file is None else parse_json_object(file.read(), MANIFEST_PATH)


def declared_version(manifest: Json | None, entry: Json) -> str | None:
    for document in (manifest or {}, entry):
        if isinstance(version := document.get("version"), str) and version:
            return printable(version)
    return None


def _dependency(declared: Any, home: str, *, is_entry: bool) -> Requirement:
    """Reads `name`, `name@marketplace`, either with `@RANGE`, and the object form."""
    if isinstance(declared, str):
        name, *rest = declared.split("@", 2)
        if len(rest) == 1 and rest[0].startswith(tuple("<>=^~*")):
            rest.insert(0, home)
        declared = {"name": name, **dict(zip(("marketplace", "version"), rest, strict=False))}
    if not isinstance(declared, dict) or "name" not in declared:
        raise Invalid("each of `dependencies` must be a name, or an object with a `name`")
    # The host passes over a range that is not text, and never reads an entry's.
    written = declared.get("version")
    try:
        range_ = parse_range(written if isinstance(written, str) else "")
    except Invalid:
        if not is_entry:
            raise
        range_ = parse_range("")
    marketplace = check_name(declared.get("marketplace") or home, "marketplace")
    return Requirement(PluginId(check_name(declared["name"]), marketplace), range_)
