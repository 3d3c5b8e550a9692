"""Deriving a working copy from a plugin's published files. The same input gives the same bytes.

A `Transform`'s own steps come first, and give the effective plugin: the one that is scanned,
reviewed and counted. Then every plugin is adapted for the host:

- plugin.json loses `dependencies`. plugman has resolved them, and the host would look for them
  under ids that do not exist in an environment, or that a project has masked.
- A bundle's URL becomes the path of the locked file, so that the host downloads nothing.
- Where an entry at its marketplace's root lists skills, the others lose their `SKILL.md`. The
  host applies that rule only at the root, and a working copy is not there.
- A plugin in another agent's layout gains a plugin.json that says the same. Its `.mcp.json` is
  rewritten to match, and hooks in that agent's own format are left out.
- A server that launches a locked package starts through a shim (packages/shims.py).
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from plugman.model.documents import Json, as_list, canonical_json, pretty_json
from plugman.model.plugin.bundles import with_local_bundles
from plugman.model.plugin.foreign_formats import HOOKS_PATH, SERVERS_PATH, has_other_hooks
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.tree.digest import Records, fingerprint, records_of
from plugman.model.tree.files import File, Tree
from plugman.model.tree.links import find

_NOT_FOR_THE_HOST = ("dependencies", "defaultEnabled", "source", "version")

Edits: TypeAlias = dict[str, File | None]
"""The paths that differ: each one's new content, or None where it is left out."""


class Step(Protocol):
    """A change that a project asks for in one plugin. It must be hashable, and compare by value."""

    @property
    def inputs(self) -> Json:
        """All that its edits depend on, besides the plugin."""

    def apply(self, plugin: Plugin) -> tuple[Edits, Json]:
        """Its edits to the files, and the catalog entry's declarations afterwards."""


_S = TypeVar("_S", bound=Step)


class Transform(NamedTuple):
    steps: tuple[Step, ...] = ()
    entry: str | None = None
    """The catalog entry that the steps leave, if they change it. A host needs it with no files."""

    @property
    def key(self) -> str:
        """Tells apart the working copies of one digest. Empty if there is no step."""
        inputs = [step.inputs for step in self.steps]
        return fingerprint(canonical_json(inputs)) if inputs else ""

    def step(self, kind: type[_S]) -> _S | None:
        return next((each for each in self.steps if isinstance(each, kind)), None)

    def apply(self, published: Plugin) -> tuple[Plugin, Edits]:
        """The effective plugin, and how its files differ from the published ones."""
        plugin, edits = published, Edits()
        for step in self.steps:
            changes, entry = step.apply(plugin)
            edits |= changes
            plugin = Plugin(plugin.id, edited(published.tree, edits), canonical_json(entry))
        return plugin, edits

    def derive(self, published: Plugin, shims: Step | None = None) -> tuple[Plugin, Edits]:
        """The effective plugin, and how a working copy differs from the published files."""
        plugin, edits = self.apply(published)
        edits |= layout_edits(plugin, _host_manifest)
        if shims:
            adapted = Plugin(plugin.id, edited(published.tree, edits), canonical_json(plugin.entry))
            edits |= shims.apply(adapted)[0]
        return plugin, edits


def edited(tree: Tree, edits: Edits) -> Tree:
    return {path: file for path, file in {**tree, **edits}.items() if file}


def edited_records(records: Records, edits: Edits) -> Records:
    kept = {path: record for path, record in records.items() if path not in edits}
    return {**kept, **records_of({path: file for path, file in edits.items() if file})}


def layout_edits(plugin: Plugin, adapt: Callable[[Json], Json] = dict) -> Edits:
    """Those that decide which components the host finds. `adapt` changes plugin.json further."""
    if plugin.other_manifest is not None:
        return _from_other_layout(plugin)
    unlisted = _unlisted_skills(plugin)
    edits = Edits.fromkeys(unlisted or ())
    manifest, found = plugin.manifest, find(plugin.root, MANIFEST_PATH)
    kept = adapt({k: v for k, v in (manifest or {}).items() if unlisted is None or k != "skills"})
    if found and kept != manifest:
        edits["/".join(found.parts)] = File.of(pretty_json(kept))
    return edits


def _host_manifest(manifest: Json) -> Json:
    return with_local_bundles({k: v for k, v in manifest.items() if k != "dependencies"})


def host_entry(entry: Json) -> Json:
    """The part of an entry's declarations that the host is given."""
    return with_local_bundles({k: v for k, v in entry.items() if k not in _NOT_FOR_THE_HOST})


def _from_other_layout(plugin: Plugin) -> Edits:
    manifest = plugin.definition
    edits: Edits = {MANIFEST_PATH: File.of(pretty_json(manifest))}
    if SERVERS_PATH in plugin.tree:
        edits[SERVERS_PATH] = File.of(pretty_json({"mcpServers": manifest.get("mcpServers", {})}))
    if has_other_hooks(plugin.root) and (hooks := find(plugin.root, HOOKS_PATH)):
        edits["/".join(hooks.parts)] = None
    return edits


def _unlisted_skills(plugin: Plugin) -> list[str] | None:
    """The files that would make the host find skills beyond the entry's list, if that binds."""
    if plugin.entry.get("source") != "./":
        return None
    paths = (path for path in as_list(plugin.entry.get("skills")) if isinstance(path, str))
    listed = {found.parts for path in paths if (found := find(plugin.root, path))}
    if not listed or listed & {(), ("skills",)}:
        return None
    unlisted = []
    for path, file in plugin.tree.items():
        parts = tuple(path.split("/"))
        if parts[0] == "skills" and (
            parts[2:] == ("SKILL.md",) or (len(parts) == 2 and file.kind == "link")
        ):
            skill = find(plugin.root, "/".join(parts[:2]))
            if skill and skill.parts not in listed:
                unlisted.append(path)
    return unlisted
