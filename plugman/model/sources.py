"""Where a marketplace or a plugin is published.

Code elsewhere asks a source for its properties, and does not test its type. So a new kind is a
subclass of `BaseSource`, a case in source_parsers.py, and a backend in `sources/`.
"""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeAlias, cast
from urllib.parse import quote

from plugman.model import urls
from plugman.model.documents import Json
from plugman.model.errors import Invalid
from plugman.model.frozen import frozen
from plugman.model.ids import check_name
from plugman.model.tree.integrity import from_hex

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# Where forges keep what strangers propose. Git finds such a ref with or without `refs/`.
_PROPOSAL = re.compile(r"refs/(?!heads/|tags/)|(pull|pull-requests|merge-requests|changes)/\d+/")
Headers: TypeAlias = tuple[tuple[str, str], ...]


class BaseSource(ABC):
    """What every kind of source answers. A subclass overrides the defaults that do not fit it."""

    revision_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of a `Revision` that a lock must give for it. The first is the label."""
    is_relative: ClassVar[bool] = False
    is_read_in_place: ClassVar[bool] = False
    """Whether it is read where it is, and never downloaded."""
    is_package: ClassVar[bool] = False
    """Whether a registry publishes it, in numbered versions that never change."""
    has_files: ClassVar[bool] = True
    """False for a catalog that comes without the files around it."""
    keeps_old_revisions: ClassVar[bool] = True
    sha: str | None = None
    """The commit or tag id that the catalog approves."""
    version: str | None = None
    """A range or a dist-tag."""
    headers: Headers = ()
    written: str | None = None
    """The URL as it was given, with any credentials. It is never compared, shown or saved."""
    plugin: str | None = None
    """Makes it a direct source: it has no catalog, and is itself the one plugin of this name."""

    @property
    @abstractmethod
    def place(self) -> str:
        """All but what only picks a version: two sources with one place have one publisher."""

    @abstractmethod
    def to_json(self) -> Any:
        """The canonical spelling, which parses back to an equal value."""

    @property
    def identity(self) -> Any:
        """What a mirror keys it by: the same for HTTPS and SSH, and whatever its headers."""
        return self.to_json()

    @property
    def is_local(self) -> bool:
        """Whether it is on the user's own disk."""
        return self.is_read_in_place or self.local_path is not None

    @property
    def travels_with_project(self) -> bool:
        """Whether whoever has the project has it too, so that no mirror holds it."""
        return self.is_read_in_place and not urls.is_absolute(self.local_path or "")

    @property
    def folder(self) -> str:
        """The path that it selects within what is fetched."""
        return ""

    @property
    def location(self) -> str | None:
        """The URL that it is fetched from, unless a registry decides that."""
        return None

    @property
    def local_path(self) -> str | None:
        """Where it is on this machine. A relative path starts at the project."""
        return None

    @property
    def proposal_ref(self) -> str | None:
        """Its `ref`, if that is neither a branch nor a tag, such as a pull request's."""
        return None

    @property
    def purl(self) -> str | None:
        """Its package URL, without a version."""
        return None

    @property
    def integrity(self) -> str | None:
        """The hash that the catalog demands of its download."""
        return None

    def origin(self, marketplace: "MarketplaceSource") -> "Source":
        """The source that holds a plugin's files, given the marketplace that lists it."""
        return marketplace if self.is_relative else cast("Source", self)

    def as_locked(self) -> Self:
        """As the lock records it: with no absolute path, header or catalog."""
        return self

    def named(self, plugin: str) -> Self:
        """As the direct source of that plugin."""
        if not self.has_files:
            raise Invalid(f"{self} is a catalog, so it cannot be a plugin")
        return cast(Self, replace(cast(Any, self), plugin=check_name(plugin)))

    def for_host(self) -> Json:
        """As Claude Code's settings would spell this marketplace."""
        return {key: value for key, value in self.to_json().items() if key != "plugin"}


@frozen
class GitSource(BaseSource):
    revision_fields = ("commit",)

    url: str
    ref: str | None = None
    sha: str | None = None
    path: str = ""
    """A plugin's folder, or a marketplace's catalog."""
    written: str | None = field(default=None, compare=False, repr=False)
    plugin: str | None = None

    @cached_property
    def repo(self) -> str | None:
        """`owner/repo`, if the URL is the one that this shorthand stands for."""
        repo = self.url.removeprefix(urls.GITHUB).removesuffix(".git")
        return repo if urls.is_repo(repo) and self.url == github_url(repo) else None

    @property
    def place(self) -> str:
        return f"git {urls.repository_of(self.url)} {self.path}"

    @property
    def identity(self) -> Any:
        return [self.place, self.ref, self.sha, *filter(None, [self.plugin])]

    @property
    def local_path(self) -> str | None:
        return urls.local_path(self.url) if urls.is_local(self.url) else None

    @property
    def proposal_ref(self) -> str | None:
        return self.ref if self.ref and _PROPOSAL.match(self.ref) else None

    @property
    def folder(self) -> str:
        return self.path

    @property
    def location(self) -> str:
        return self.url

    @property
    def purl(self) -> str | None:
        return self.repo and f"pkg:github/{self.repo.lower()}"

    def to_json(self) -> Json:
        kind = {"source": "github", "repo": self.repo} if self.repo else {"source": "git"}
        url = None if self.repo else self.url
        fields = _present(**kind, url=url, path=self.path, ref=self.ref, sha=self.sha)
        return _present(**fields, plugin=self.plugin)

    def __str__(self) -> str:
        ref = f"{'@' if self.repo else '#'}{self.ref}" if self.ref else ""
        return f"{self.repo or self.url}{ref}{f' ({self.path})' if self.path else ''}"


@frozen
class LocalSource(BaseSource):
    """A marketplace on this machine. A relative path starts at the project."""

    is_read_in_place = True

    kind: Literal["directory", "file"]
    path: str
    plugin: str | None = None

    @property
    def place(self) -> str:
        return f"{self.kind} {self.path}"

    @property
    def local_path(self) -> str:
        return self.path

    def as_locked(self) -> "LocalSource":
        return self if self.travels_with_project else replace(self, path="")

    def to_json(self) -> Json:
        return _present(source=self.kind, path=self.path, plugin=self.plugin)

    def __str__(self) -> str:
        return self.path or f"a {self.kind} outside the project"


@frozen
class RelativeSource(BaseSource):
    """A plugin inside its marketplace."""

    is_relative = True

    path: str

    @property
    def place(self) -> str:
        return str(self)

    @property
    def folder(self) -> str:
        return self.path

    def to_json(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return f"./{self.path}"


@frozen
class NpmSource(BaseSource):
    revision_fields = ("release", "integrity")
    is_package = True

    package: str
    version: str | None = None
    registry: str | None = None
    """None leaves it to npm's configuration."""
    written: str | None = field(default=None, compare=False, repr=False)
    plugin: str | None = None

    @property
    def place(self) -> str:
        return f"npm {self.package} {self.registry or ''}"

    @property
    def purl(self) -> str:
        return f"pkg:npm/{quote(self.package)}"

    def to_json(self) -> Json:
        fields = _present(package=self.package, version=self.version, registry=self.registry)
        return _present(source="npm", **fields, plugin=self.plugin)

    def __str__(self) -> str:
        version = f"@{self.version}" if self.version else ""
        return f"npm:{self.package}{version}{f' ({self.registry})' if self.registry else ''}"


@frozen
class HttpSource(BaseSource):
    """One file at a URL."""

    revision_fields = ("integrity",)
    keeps_old_revisions = False

    url: str

    @property
    def place(self) -> str:
        return f"{self.to_json()['source']} {self.url}"

    @property
    def location(self) -> str:
        return self.url

    def __str__(self) -> str:
        return self.url


@frozen
class ArchiveSource(HttpSource):
    """A plugin or a marketplace in a zip file."""

    sha256: str | None = None
    written: str | None = field(default=None, compare=False, repr=False)
    plugin: str | None = None

    @property
    def integrity(self) -> str | None:
        return self.sha256 and from_hex(self.sha256, "sha256")

    def to_json(self) -> Json:
        return _present(source="archive", url=self.url, sha256=self.sha256, plugin=self.plugin)

    def for_host(self) -> Json:
        return {"source": "url", "url": self.url}


@frozen
class UrlSource(HttpSource):
    """A catalog at a URL."""

    has_files = False

    headers: Headers = field(default=(), compare=False, repr=False)
    written: str | None = field(default=None, compare=False, repr=False)

    @property
    def identity(self) -> Any:
        return self.as_locked().to_json()

    def as_locked(self) -> "UrlSource":
        return UrlSource(self.url)

    def to_json(self) -> Json:
        """A header that is spelled out may be a secret, so only those with `${VAR}` are given."""
        headers = {name: value for name, value in self.headers if VARIABLE.search(value)}
        return _present(source="url", url=self.url, headers=headers)


@frozen
class InlineSource(BaseSource):
    """A catalog that is written out in the manifest or in Claude Code's settings."""

    is_read_in_place = True
    has_files = False

    catalog: str = "{}"
    as_written: str = field(default="{}", compare=False, repr=False)

    @property
    def place(self) -> str:
        return "settings"

    def as_locked(self) -> "InlineSource":
        return InlineSource()

    def to_json(self) -> Json:
        return {"source": "settings", **json.loads(self.catalog)}

    def __str__(self) -> str:
        return "a catalog in the manifest"


MarketplaceSource: TypeAlias = (
    GitSource | LocalSource | NpmSource | ArchiveSource | UrlSource | InlineSource
)
PluginSource: TypeAlias = RelativeSource | GitSource | NpmSource | ArchiveSource
Source: TypeAlias = MarketplaceSource
"""Something that can be fetched on its own."""


def github_url(repo: str) -> str:
    return f"{urls.GITHUB}{repo}.git"


def _present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}
