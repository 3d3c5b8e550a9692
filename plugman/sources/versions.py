"""Reading which version a plugin had at many revisions, with two fetches for them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from plugman.model.catalog import Catalog, CatalogEntry
from plugman.model.documents import Json, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.plugin.foreign_formats import OTHER_MANIFESTS
from plugman.model.plugin.plugin import MANIFEST_PATH, declared_version
from plugman.model.resolved_source import Revision
from plugman.model.sources import MarketplaceSource
from plugman.model.tree.files import File, Folder
from plugman.model.tree.links import find_file
from plugman.model.tree.paths import join
from plugman.sources.git.trees import prefetch
from plugman.sources.layout import Layout, find_layout

_RootAt = Callable[[Revision], Folder]
_Declarations = tuple[File | None, Json]
"""A plugin's plugin.json at one revision, and its entry's fields then."""


def in_repository(revisions: Sequence[Revision], root_at: _RootAt, path: str) -> list[str | None]:
    return _versions([(_manifest(root_at(each), path), {}) for each in revisions])


def prefetch_catalogs(
    revisions: Sequence[Revision], root_at: _RootAt, source: MarketplaceSource
) -> None:
    prefetch(layout.catalog for layout in _layouts(revisions, root_at, source) if layout)


def in_marketplace(
    revisions: Sequence[Revision], root_at: _RootAt, source: MarketplaceSource, name: str
) -> list[str | None]:
    """The plugin's folder may have moved, so each revision's own catalog says where it is."""
    entries: dict[Any, CatalogEntry | None] = {}

    def declarations(layout: Layout | None) -> _Declarations:
        if layout and layout.catalog.key not in entries:
            entries[layout.catalog.key] = _entry(layout, name)
        entry = entries[layout.catalog.key] if layout else None
        if layout is None or entry is None or not entry.source.is_relative:
            return None, {}
        return _manifest(layout.root, entry.source.folder), entry.fields

    return _versions([declarations(layout) for layout in _layouts(revisions, root_at, source)])


def _layouts(
    revisions: Sequence[Revision], root_at: _RootAt, source: MarketplaceSource
) -> Iterator[Layout | None]:
    """One at a time, because the trees of a long history would fill the memory."""
    for revision in revisions:
        try:
            yield find_layout(source, root_at(revision))
        except Invalid:
            yield None


def _manifest(root: Folder, plugin: str) -> File | None:
    files = (find_file(root, join(plugin, path)) for path in (MANIFEST_PATH, *OTHER_MANIFESTS))
    return next(filter(None, files), None)


def _entry(layout: Layout, name: str) -> CatalogEntry | None:
    catalog = layout.catalog.read()
    with suppress(Invalid):
        if f'"{name}"'.encode() in catalog:
            return Catalog.parse(catalog, layout.catalog_path).entry(name)
    return None


def _versions(found: list[_Declarations]) -> list[str | None]:
    files = {file.key: file for file, _ in found if file}
    prefetch(files.values())
    manifests = {}
    for key, file in files.items():
        with suppress(Invalid):
            manifests[key] = parse_json_object(file.read(), MANIFEST_PATH)
    return [declared_version(manifests.get(file and file.key), entry) for file, entry in found]
