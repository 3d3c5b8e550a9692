"""Where a marketplace's root and catalog lie within its source."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from plugman.model.catalog import CATALOG_PATH, OTHER_CATALOG_PATHS
from plugman.model.documents import parse_json_object, pretty_json
from plugman.model.errors import Invalid
from plugman.model.plugin.foreign_formats import PORTABLE_MANIFEST, is_portable
from plugman.model.sources import LocalSource, MarketplaceSource
from plugman.model.tree.files import File, Folder, walk
from plugman.model.tree.links import find_file, find_folder
from plugman.sources.direct import catalog_of, plugin_root

_CATALOG_PATHS = (CATALOG_PATH, *OTHER_CATALOG_PATHS)


class NoCatalog(Invalid):
    """The source is there, but is no marketplace."""


class Layout(NamedTuple):
    root: Folder
    """Relative sources start here, and links may not leave it."""
    catalog: File
    catalog_path: str


def find_layout(source: MarketplaceSource, everything: Folder) -> Layout:
    if source.plugin:
        folder = find_folder(everything, source.folder)
        if folder is None:
            raise Invalid(f"{source} has no such folder", "check the path")
        return Layout(plugin_root(source, folder), catalog_of(source, folder), CATALOG_PATH)
    # As in Claude Code, naming the catalog's file leaves the root at the repository's.
    named = source.folder if source.folder.endswith(".json") else None
    if isinstance(source, LocalSource) and source.kind == "file" and not is_zip(source.path):
        named = _split(source.path)[1]
    root = find_folder(everything, "" if named else source.folder) or {}
    for path in [named] if named else _CATALOG_PATHS:
        if catalog := find_file(root, path):
            return Layout(root, catalog, path)
    if not named and (catalog := _catalog_of_one(root)):
        return Layout(root, catalog, PORTABLE_MANIFEST)
    raise (Invalid if named else NoCatalog)(
        f"{source} is not a marketplace: it has no `{named or CATALOG_PATH}`",
        "check the source; a file that git ignores does not count",
    )


def usual_files(root: Folder, name: str) -> list[File]:
    """Those of a plugin of this name, if one lies where most catalogs keep theirs."""
    # Following a link would need its content.
    for parent in (root.get("plugins"), root.get("external_plugins"), root):
        folder = parent.get(name) if isinstance(parent, Mapping) else None
        if isinstance(folder, Mapping) and ".claude-plugin" in folder:
            return [file for _, file in walk(folder)]
    return []


def is_zip(path: str) -> bool:
    """A `.skill` file is a zipped skill."""
    return path.lower().endswith((".zip", ".skill"))


def local_folder(source: LocalSource, project: Path) -> Path:
    folder = source.path if source.kind == "directory" else _split(source.path)[0]
    return (project / Path(folder).expanduser()).resolve()


def _split(path: str) -> tuple[str, str]:
    """The path of a catalog's file, as its marketplace's root and the path from there."""
    folder, name = posixpath.split(path)
    for usual in filter(None, map(posixpath.dirname, _CATALOG_PATHS)):
        if f"/{folder}".endswith(f"/{usual}"):
            return folder.removesuffix(usual), f"{usual}/{name}"
    return folder, name


def _catalog_of_one(root: Folder) -> File | None:
    """Agent Plugins has no catalogs, so such a plugin is a marketplace that lists itself."""
    file = find_file(root, PORTABLE_MANIFEST)
    manifest = parse_json_object(file.read(), PORTABLE_MANIFEST) if file else {}
    if file is None or not is_portable(manifest):
        return None
    name = manifest.get("name")
    listing = pretty_json({"name": name, "plugins": [{"name": name, "source": "./"}]})
    return File("file", lambda: (listing,), ("listing", str(name)))
