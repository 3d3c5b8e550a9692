"""The `PluginIndex` and `Backend` interfaces, and the credentials and timeouts that they share."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import field, fields
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from plugman.model import frozen, urls
from plugman.model.catalog import Catalog, CatalogEntry, ResolvedSource, Revision
from plugman.model.digest import Artifact
from plugman.model.ids import PluginId, SearchDepth
from plugman.model.sources import Headers, MarketplaceSource
from plugman.model.trees import Folder, Tree
from plugman.plugin.launchers import PackageRequest
from plugman.project.manifest import Manifest
from plugman.store.home import Config, Home
from plugman.store.project import Project
from plugman.system.documents import as_object
from plugman.system.errors import Invalid, Reporter
from plugman.system.text import without_secrets

if TYPE_CHECKING:
    from plugman.project.launched import LockedPackage

# Claude Code drops these from a catalog entry too: they route a request, or say who sent it.
_NOT_FOR_AN_ENTRY = (
    r"(?i)host|cookie2?|forwarded|via|connection|upgrade|te|content-length|transfer-encoding"
    r"|(proxy|x-forwarded|x-original|x-rewrite|x-http-method|x-method)(-.*)?|.*-(real|client)-ip"
)

RETRY_DELAYS = (0.25, 0.5, 1.0)
"""The seconds to wait before each retry."""
TIMEOUT_HINT = "try again, or raise `PLUGMAN_TIMEOUT`"

# Bytes a second. A git server that only reports its progress sends about twice this.
_LOWEST_RATE = 20

_S = TypeVar("_S", contravariant=True)
Revisions = list[tuple[str | None, Revision]]
"""Revisions, each with the version that its tag or registry claims for it."""


class Credentials:
    """The secrets that came with this command's sources. They are held in memory alone."""

    def __init__(self) -> None:
        self._written: dict[str, str] = {}
        self._headers: dict[str, Headers] = {}
        self._entry_headers: dict[str, dict[str, str]] = {}

    def learn_marketplace(self, source: MarketplaceSource) -> None:
        self.learn(source.written)
        if source.headers and (url := source.location):
            self._headers[url] = source.headers
            self._headers.setdefault(urls.origin_of(url), source.headers)

    def learn_catalog(self, catalog: Catalog) -> None:
        """Remember the credentials in a catalog's entries, since a lock holds none."""
        for entry in catalog.entries.values():
            source = entry.get("source")
            self.learn(as_object(source).get("url") or as_object(source).get("registry") or source)
            self.learn(as_object(source).get("package"))
            if as_object(source).get("source") == "archive" and "headers" in entry:
                self._learn_entry_headers(str(as_object(source).get("url")), entry["headers"])

    def entry_headers(self, url: str) -> dict[str, str]:
        """Return the headers of the entry that lists an archive. They are never templates."""
        return self._entry_headers.get(url, {})

    def restored(self, url: str) -> str:
        """Return a URL as it was written, with its credentials."""
        return self._written.get(url.rstrip("/"), url)

    def headers(self, url: str) -> Headers:
        """Return the headers for a URL. A catalog's serve for all of its origin."""
        return self._headers.get(url) or self._headers.get(urls.origin_of(url), ())

    def learn(self, written: object) -> None:
        """Remember the credentials in a URL, if it is one."""
        if isinstance(written, str) and (url := without_secrets(written)) != written:
            # An entry that nobody installs must not redirect the fetch of another.
            with suppress(Invalid):
                self._written.setdefault(url.rstrip("/"), urls.check_credentials(written))

    def _learn_entry_headers(self, written: str, headers: object) -> None:
        allowed = {
            name: value
            for name, value in as_object(headers).items()
            if isinstance(value, str)
            and not re.fullmatch(_NOT_FOR_AN_ENTRY, name.replace("_", "-"))
        }
        self._entry_headers.setdefault(without_secrets(written), allowed)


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
    """A marketplace's catalog at one revision, under the project's name for it."""

    name: str
    source: MarketplaceSource
    revision: Revision
    catalog: Catalog

    def resolve(
        self, entry: CatalogEntry, revision: Revision, *, versioned: bool = True
    ) -> ResolvedSource:
        """Return one of the entries at a revision of its own source."""
        id, label = PluginId(entry.name, self.name), self.revision.label
        declared = entry.declarations(versioned=versioned)
        return ResolvedSource(id, self.source, entry.source, revision, label, declared)


class Release(NamedTuple):
    """One version of a plugin."""

    version: str
    resolved: Callable[[], ResolvedSource]
    """May fetch. Raises `Invalid` if the release turns out not to hold the plugin."""
    revision: Revision | None = None
    """Where it is, if that is known without fetching."""


class Extracted(NamedTuple):
    """A plugin's files, with a warning for each thing that was left out."""

    tree: Tree
    warnings: list[str]


class Catalogs(Protocol):
    """Gives marketplaces' catalogs."""

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        """Return the catalog as it is now or was `at` a revision, or raise `Gone`."""


class PluginIndex(Catalogs, Protocol):
    """Gives catalogs, releases and files, fetching nothing twice. Threads may share one."""

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        """Return the copy that the entry points at."""

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, depth: SearchDepth
    ) -> list[Release]:
        """List the versions that exactly this depth finds, in any order."""

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        """Fetch many at once, for speed. A failure waits for the call to `content`."""

    def content(self, resolved: ResolvedSource) -> Extracted: ...

    def artifact(self, artifact: Artifact) -> Path:
        """Return a package's file, checked against its hash."""

    def packages(self, request: PackageRequest) -> "LockedPackage":
        """Return the tree that a launcher would install now, or raise `Invalid`."""


class Backend(Protocol[_S]):
    """Reads one kind of source. `whole` says that all of it will be read, not just a folder."""

    def latest(self, source: _S, whole: bool) -> Revision:
        """Return the revision that the source points at."""

    def root(self, source: _S, revision: Revision, whole: bool) -> Folder:
        """Return all that the source holds. Links may lead anywhere in it."""

    def revisions(self, source: _S, name: str, depth: SearchDepth) -> Revisions:
        """List the revisions where releases may be. History is newest first."""
        return []


@frozen
class Pinned(ResolvedSource):
    """A source with its locked digest, by which a mirror can serve a commit that it never saw."""

    digest: str

    @classmethod
    def of(cls, resolved: ResolvedSource, digest: str) -> "Pinned":
        return cls(**{**vars(resolved), "digest": digest})

    def without_digest(self) -> ResolvedSource:
        return ResolvedSource(*(getattr(self, each.name) for each in fields(ResolvedSource)))


class Mirrored(Extracted):
    """Files that came from the mirror."""


class TooSlow(TimeoutError):
    """A transfer has stalled, or nearly."""


class StallDetector:
    """Gives up on a transfer that stays under the lowest rate for as long as the timeout."""

    def __init__(self) -> None:
        self._timeout = timeout_seconds()
        self._received, self._waited = 0, 0.0

    def note(self, received: int, waited: float) -> None:
        self._received += received
        self._waited += waited
        if self._received >= _LOWEST_RATE * max(self._timeout, self._waited):
            self._received, self._waited = 0, 0.0
        elif self._waited > self._timeout:
            what = f"sent under {_LOWEST_RATE} bytes a second" if self._received else "was silent"
            raise TooSlow(f"it {what} for {self._timeout:g} seconds")


def timeout_seconds() -> float:
    """Return for how many seconds a server may stay silent."""
    text = os.environ.get("PLUGMAN_TIMEOUT") or "60"
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise Invalid(f"`PLUGMAN_TIMEOUT` must be a number of seconds above zero, not `{text}`")
    return float(text)


def require_trust(options: FetchOptions, url: str, asker: str, shown: str) -> None:
    """Refuse to send a variable's value to an origin that the user has not named as trusted."""
    home = options.home
    own = Manifest.parse(Project.of_user(home).read().manifest or b"").marketplaces.values()
    trusted = [
        *os.environ.get("PLUGMAN_TRUSTED_ORIGINS", "").replace(",", " ").split(),
        *Config.load(home).trusted_origins,
        *(source.location for source in own if source.headers and source.location),
    ]
    origins = {urls.origin_of(t if "://" in t else f"https://{t}") for t in trusted}
    if options.project != home.global_project and urls.origin_of(url) not in origins:
        raise Invalid(
            f"{asker} would send one of your environment variables to {shown}",
            "if you trust it, add its origin to `PLUGMAN_TRUSTED_ORIGINS`, or to "
            f"`trusted-origins` in `{home.path / 'config.toml'}`",
        )
