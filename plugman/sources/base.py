"""The interfaces of this layer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from plugman.model.catalog import Catalog, CatalogEntry
from plugman.model.plugin.node_lock import NodePackage
from plugman.model.reporter import Reporter
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import MarketplaceSource
from plugman.model.tree.files import Folder, Tree
from plugman.model.versions import SearchDepth
from plugman.sources.credentials import Credentials
from plugman.store.home import Home

_S = TypeVar("_S", contravariant=True)


@dataclass(frozen=True, slots=True)
class FetchOptions:
    """The terms on which one command reaches its sources."""

    home: Home
    project: Path
    """Where relative paths start."""
    reporter: Reporter
    offline: bool = False
    cutoff: float | None = None
    """Anything published after this moment does not exist yet."""
    credentials: Credentials = field(default_factory=Credentials, compare=False)


class Marketplace(NamedTuple):
    name: str
    source: MarketplaceSource
    revision: Revision
    catalog: Catalog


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
        self, marketplace: Marketplace, entry: CatalogEntry, reach: SearchDepth
    ) -> list[Release]:
        """The versions that exactly this step finds, in any order."""

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        """Fetch many at once, for speed. A failure waits for the call to `content`."""

    def content(self, resolved: ResolvedSource) -> Content: ...

    def node_package(self, package: NodePackage) -> Path:
        """The tarball of a package that a plugin's lockfile names, checked against its hash."""


class Backend(Protocol[_S]):
    """One kind of source. `whole` says that all of it will be read, not just a folder or two."""

    def latest(self, source: _S, whole: bool) -> Revision:
        """What the source points at."""

    def root(self, source: _S, revision: Revision, whole: bool) -> Folder:
        """All that the source holds. Links may lead anywhere in it."""

    def revisions(
        self, source: _S, name: str, reach: SearchDepth
    ) -> list[tuple[str | None, Revision]]:
        """Where releases may be, each with the version that it claims. History is newest first."""


@dataclass(frozen=True, slots=True)
class Pinned(ResolvedSource):
    """By its digest a mirror can serve a lock that was made at a commit it never saw."""

    digest: str

    @classmethod
    def of(cls, resolved: ResolvedSource, digest: str) -> "Pinned":
        return cls(
            **{f.name: getattr(resolved, f.name) for f in fields(ResolvedSource)}, digest=digest
        )


class Mirrored(Content):
    """Files that came from the mirror."""
