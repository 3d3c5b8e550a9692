"""The `PluginIndex` and `Backend` interfaces, and the values that they exchange."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import field, fields
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from plugman.model.artifact import Artifact
from plugman.model.catalog import Catalog, CatalogEntry
from plugman.model.frozen import frozen
from plugman.model.ids import PluginId
from plugman.model.packages.locked import LockedPackage
from plugman.model.packages.request import PackageRequest
from plugman.model.reporter import Reporter
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import MarketplaceSource
from plugman.model.tree.files import Folder, Tree
from plugman.model.versions import SearchDepth
from plugman.sources.credentials import Credentials
from plugman.store.home import Home

_S = TypeVar("_S", contravariant=True)
Revisions = list[tuple[str | None, Revision]]
"""Revisions, each with the version that its tag or registry claims for it."""


@frozen
class FetchOptions:
    """The settings with which one command fetches."""

    home: Home
    project: Path
    """Where relative paths start."""
    reporter: Reporter
    offline: bool = False
    cutoff: float | None = None
    """Anything published after this moment does not exist yet."""
    credentials: Credentials = field(default_factory=Credentials, compare=False)
    expected: Collection[PluginId] = field(default=(), compare=False)
    """Plugins that are about to be asked for, whose files may be fetched with their catalog."""


class Marketplace(NamedTuple):
    name: str
    source: MarketplaceSource
    revision: Revision
    catalog: Catalog

    def resolve(
        self, entry: CatalogEntry, revision: Revision, *, versioned: bool = True
    ) -> ResolvedSource:
        id, label = PluginId(entry.name, self.name), self.revision.label
        declared = entry.declarations(versioned=versioned)
        return ResolvedSource(id, self.source, entry.source, revision, label, declared)


class Release(NamedTuple):
    version: str
    resolved: Callable[[], ResolvedSource]
    """May fetch. Raises `Invalid` if the release turns out not to hold the plugin."""
    revision: Revision | None = None
    """Where it is, if that is known without fetching."""


class Content(NamedTuple):
    tree: Tree
    warnings: list[str]


class Catalogs(Protocol):
    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        """The catalog as it is now, or as it was. Raises `Gone` if that cannot be had."""


class PluginIndex(Catalogs, Protocol):
    """Safe to call from several threads. Nothing is fetched twice."""

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        """The copy that the entry points at."""

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, depth: SearchDepth
    ) -> list[Release]:
        """The versions that exactly this depth finds, in any order."""

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        """Fetch many at once, for speed. A failure waits for the call to `content`."""

    def content(self, resolved: ResolvedSource) -> Content: ...

    def artifact(self, artifact: Artifact) -> Path:
        """Its file, checked against its hash."""

    def packages(self, request: PackageRequest) -> LockedPackage:
        """The tree that a launcher would install now. `Invalid` if it cannot be locked."""


class Backend(Protocol[_S]):
    """One kind of source. `whole` says that all of it will be read, not just a folder or two."""

    def latest(self, source: _S, whole: bool) -> Revision:
        """What the source points at."""

    def root(self, source: _S, revision: Revision, whole: bool) -> Folder:
        """All that the source holds. Links may lead anywhere in it."""

    def revisions(self, source: _S, name: str, depth: SearchDepth) -> Revisions:
        """Where releases may be. History is newest first."""
        return []


@frozen
class Pinned(ResolvedSource):
    """With its locked digest, by which a mirror can serve a commit that it never saw."""

    digest: str

    @classmethod
    def of(cls, resolved: ResolvedSource, digest: str) -> "Pinned":
        return cls(
            **{f.name: getattr(resolved, f.name) for f in fields(ResolvedSource)}, digest=digest
        )


class Mirrored(Content):
    """Files that came from the mirror."""
