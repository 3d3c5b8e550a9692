"""A folder that an author is working in: a marketplace, or one plugin, perhaps inside one."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from plugman.model.catalog import CATALOG_PATH, Catalog
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.plugin.plugin import Plugin, read_manifest
from plugman.model.reporter import Reporter
from plugman.model.resolved_source import Revision
from plugman.model.sources import LocalSource
from plugman.model.tree.files import Folder
from plugman.model.tree.links import extract, find_file
from plugman.model.versions import SearchDepth
from plugman.sources.base import FetchOptions
from plugman.sources.git.backend import GitBackend
from plugman.sources.local import LocalBackend
from plugman.store.checkout import Checkout
from plugman.store.home import Home

STANDALONE = "local"


class Subject(NamedTuple):
    """One plugin in an author's folder."""

    name: str
    path: str
    """Within the root of the author's folder."""
    entry: str = "{}"


class AuthorFolder:
    def __init__(self, home: Home, reporter: Reporter, path: Path) -> None:
        path = path.resolve()
        path = path.parent if path.is_file() else path
        self.folder = path.parent if path.name == ".claude-plugin" else path
        self.checkout = Checkout.around(self.folder)
        options = FetchOptions(home, self.folder, reporter)
        self._backend = LocalBackend(options, GitBackend(options))
        self.root = next(self._marketplace_roots(), self.folder)
        self.source = LocalSource("directory", self.root.as_posix())
        file = find_file(self.files(), CATALOG_PATH)
        self.catalog = Catalog.parse(file.read(), CATALOG_PATH) if file else None

    @property
    def is_marketplace(self) -> bool:
        return self.catalog is not None and self.root == self.folder

    def files(self, revision: Revision | None = None) -> Folder:
        return self._backend.root(self.source, revision or Revision(), whole=False)

    def subjects(self) -> list[Subject]:
        """Every plugin that lies in the marketplace, or just the one in this folder."""
        path = self.folder.relative_to(self.root).as_posix().removesuffix(".")
        listed = _listed(self.catalog)
        if self.is_marketplace:
            return listed
        own = (read_manifest(self.plugin(Subject("plugin", path))[0].root) or {}).get("name")
        unlisted = Subject(own if isinstance(own, str) else self.folder.name, path)
        return [each for each in listed if each.path == path] or [unlisted]

    def plugin(
        self, subject: Subject, revision: Revision | None = None
    ) -> tuple[Plugin, list[str]]:
        """With the warnings about its links. At a revision, that catalog says where it lay."""
        root = self.files(revision)
        if revision and (file := find_file(root, CATALOG_PATH)):
            then = _listed(Catalog.parse(file.read(), CATALOG_PATH))
            subject = next((each for each in then if each.name == subject.name), subject)
        tree, warnings = extract(root, subject.path)
        id = PluginId(subject.name, self.catalog.name if self.catalog else STANDALONE)
        return Plugin(id, tree, subject.entry), warnings

    def releases(self, name: str) -> dict[str | None, Revision]:
        return dict(self._backend.revisions(self.source, name, SearchDepth.RELEASES))

    def _marketplace_roots(self) -> Iterator[Path]:
        for folder in (self.folder, *self.folder.parents):
            if (folder / CATALOG_PATH).is_file():
                yield folder
            if self.checkout and folder == self.checkout.root:
                return


def _listed(catalog: Catalog | None) -> list[Subject]:
    subjects = []
    for name in catalog.entries if catalog else ():
        try:
            entry = catalog.entry(name) if catalog else None
        except Invalid:
            continue
        if entry and entry.source.is_relative:
            subjects.append(Subject(name, entry.source.folder, entry.declarations()))
    return subjects
