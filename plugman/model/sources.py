"""Where a marketplace or a plugin is published, and reading Claude Code's source objects.

A parsed source is valid, and its URL has no credentials. Code elsewhere asks a source for its
properties, and does not test its type. So a new kind is a subclass of `BaseSource`, a case in the
parsers below, and a backend in `sources/`.
"""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeAlias, cast
from urllib.parse import quote

from plugman.model import frozen, urls
from plugman.model.digest import from_hex
from plugman.model.ids import check_name
from plugman.model.trees import inner_path
from plugman.system.documents import Json, as_object, canonical_json
from plugman.system.errors import Invalid, did_you_mean
from plugman.system.text import without_secrets

KINDS = ("github", "git", "npm", "archive", "url", "directory", "file")
"""The kinds of marketplace that an address on the command line can name."""
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# Where forges keep what strangers propose. Git finds such a ref with or without `refs/`.
_PROPOSAL = re.compile(r"refs/(?!heads/|tags/)|(pull|pull-requests|merge-requests|changes)/\d+/")
Headers: TypeAlias = tuple[tuple[str, str], ...]


class BaseSource(ABC):
    """The properties of every kind of source. A subclass overrides those that do not fit."""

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
        """The source without what picks a version. Sources with one place have one publisher."""

    @abstractmethod
    def to_json(self) -> Any:
        """Return the canonical spelling, which parses back to an equal value."""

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
    def fetched_from(self) -> str:
        """A name that is the same for all sources that one fetch can serve."""
        return self.location or self.place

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
        """Return the source that holds a plugin's files, given the marketplace that lists it."""
        return marketplace if self.is_relative else cast("Source", self)

    def as_locked(self) -> Self:
        """Return the source as the lock records it: with no absolute path, header or catalog."""
        return self

    def named(self, plugin: str) -> Self:
        """Return this source as the direct source of the named plugin."""
        if not self.has_files:
            raise Invalid(f"{self} is a catalog, so it cannot be a plugin")
        return cast(Self, replace(cast(Any, self), plugin=check_name(plugin)))

    def for_host(self) -> Json:
        """Return this marketplace as Claude Code's settings would spell it."""
        return {key: value for key, value in self.to_json().items() if key != "plugin"}


@frozen
class GitSource(BaseSource):
    """A git repository, or a folder in one."""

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
        place = {"source": "git", "url": self.url}
        if self.repo:
            place = {"source": "github", "repo": self.repo}
        return _present(**place, path=self.path, ref=self.ref, sha=self.sha, plugin=self.plugin)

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
    """A plugin or a marketplace in an npm package."""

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
class TarballSource(ArchiveSource):
    """A plugin in an npm tarball that its catalog names by URL."""

    def to_json(self) -> Json:
        return {"source": "npm", "package": self.url}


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
        """Return the source with only its `${VAR}` headers, since any other may be a secret."""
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


def parse_marketplace_source(value: Any) -> MarketplaceSource:
    """Parse a marketplace's source, or a direct source if it has `plugin`."""
    return _with_plugin(_marketplace_source(value), value)


def _with_plugin(source: MarketplaceSource, value: Json) -> MarketplaceSource:
    return source.named(value["plugin"]) if "plugin" in value else source


def _marketplace_source(value: Any) -> MarketplaceSource:
    if not isinstance(value, dict):
        raise Invalid('a source is a table, such as `{ source = "github", repo = "owner/repo" }`')
    match value.get("source"):
        case dict(inner):
            # As in Claude Code's settings, beside `autoUpdate`, which means nothing to a lock.
            return parse_marketplace_source(inner)
        case "github" | "git":
            return _git_source(value)
        case "directory" | "file" as kind:
            return LocalSource(kind, _text(value, "path"))
        case "npm":
            return _npm_source(value)
        case "archive":
            return _archive_source(value)
        case "url":
            url = _text(value, "url")
            return UrlSource(urls.check_web_url(url), _headers(value), url)
        case "settings":
            return _inline_source(value)
        case kind:
            raise _unknown_kind(kind, (*KINDS, "settings"))


def parse_plugin_source(value: Any, plugin_root: str | None = None) -> PluginSource:
    """Parse a catalog entry's `source`. A bare name starts at `plugin_root`."""
    if isinstance(value, str):
        if not value.startswith("https://"):
            return _written_path(value, plugin_root)
        value = {"source": "url", "url": value}
    if not isinstance(value, dict):
        raise Invalid("it has no `source`")
    match value.get("source"):
        case "url" if re.match(r"\.(/|$)", str(value.get("url"))):
            return RelativeSource(inner_path(f"{value['url']}/{_optional(value, 'path') or ''}"))
        case "github" | "url" | "git" | "git-subdir":
            return _git_plugin_source(value)
        case "local":
            return RelativeSource(inner_path(_text(value, "path")))
        case "npm" if re.match("https?://", str(value.get("package"))):
            return TarballSource(urls.check_web_url(value["package"]))
        case "npm":
            return _npm_source(value)
        case "archive":
            return replace(_archive_source(value), written=None)
        case "command":
            raise Invalid(
                "a `command` source cannot be locked: its files are whatever a program prints, "
                "and installing runs no plugin code"
            )
        case kind:
            raise _unknown_kind(kind, ("github", "url", "git-subdir", "npm", "archive"))


def parse_locked_source(value: Any) -> MarketplaceSource:
    """Parse a marketplace's source that `as_locked` may have shortened."""
    kind = as_object(value).get("source")
    if kind in ("directory", "file") and value.keys() <= {"source", "plugin"}:
        return _with_plugin(LocalSource(kind, ""), value)
    return InlineSource() if value == {"source": "settings"} else parse_marketplace_source(value)


def _archive_source(value: Json) -> ArchiveSource:
    sha256, written = _optional(value, "sha256"), _text(value, "url")
    if sha256 and not re.fullmatch(r"[0-9A-Fa-f]{64}", sha256):
        raise Invalid("`sha256` must be 64 hex digits")
    return ArchiveSource(urls.check_web_url(written), sha256 and sha256.lower(), written)


def _npm_source(value: Json) -> NpmSource:
    package, version = _text(value, "package"), _optional(value, "version")
    if version is None and "@" in package[1:]:
        package, _, version = package.rpartition("@")
    if version and not re.fullmatch(r"[\w.+*^~<>=| -]+", version):
        raise Invalid(f"`{version}` is neither a version range nor a dist-tag")
    written = _optional(value, "registry")
    registry = written and urls.check_web_url(written).rstrip("/")
    return NpmSource(urls.check_package(package), version or None, registry, written)


def _headers(value: Json) -> Headers:
    headers = value.get("headers", {})
    if not isinstance(headers, dict) or not all(
        re.fullmatch(r"[A-Za-z0-9_-]+", name) and isinstance(text, str) and text.isprintable()
        for name, text in headers.items()
    ):
        raise Invalid('`headers` must be a table such as `{ Authorization = "Bearer ${TOKEN}" }`')
    if "headersHelper" in value:
        raise Invalid("`headersHelper` would run a program", "use `headers` with `${VAR}`")
    return tuple(sorted(headers.items()))


def _inline_source(value: Json) -> InlineSource:
    if not isinstance(value.get("plugins"), list):
        raise Invalid("a `settings` source needs `plugins` to be a list")
    catalog = {key: each for key, each in value.items() if key not in ("source", "autoUpdate")}
    try:
        written = canonical_json({"name": "", **catalog})
    except TypeError:
        raise Invalid("a `settings` source cannot hold a date; put it in quotes") from None
    return InlineSource(canonical_json(_without_secrets(catalog)), written)


def _without_secrets(value: Any) -> Any:
    """Return an inline catalog without its entries' headers, credentials and nulls."""
    if isinstance(value, dict):
        if isinstance(value.get("source"), dict):  # An entry's own headers may be a secret.
            value = {key: each for key, each in value.items() if key != "headers"}
        return {key: _without_secrets(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_secrets(each) for each in value if each is not None]
    is_url = isinstance(value, str) and re.fullmatch(r"[a-z+]+://\S+", value)
    return without_secrets(value) if is_url else value


def _written_path(text: str, plugin_root: str | None) -> RelativeSource:
    path = inner_path(text)
    if text == "." or text.startswith("./"):
        return RelativeSource(path)
    # The root is "" in other agents' catalogs, whose paths need no `./`.
    if plugin_root is None or ("/" in text and plugin_root) or not path:
        raise Invalid(f"the source `{text}` must start with `./`")
    return RelativeSource(inner_path(f"{plugin_root or '.'}/{path}"))


def _git_source(value: Json) -> GitSource:
    written = _text(value, "repo" if value["source"] == "github" else "url")
    if urls.is_repo(written):
        url = github_url(written.removesuffix(".git"))
    elif value["source"] == "github":
        raise Invalid(f"`{written}` is not of the form `owner/repo`")
    else:
        url = urls.check_git_url(written)
    ref, sha = _optional(value, "ref"), _optional(value, "sha")
    return GitSource(
        url,
        ref and urls.check_ref(ref),
        sha and urls.check_commit(sha),
        inner_path(_optional(value, "path") or ""),
        written,
    )


def _git_plugin_source(value: Json) -> GitSource:
    source = _git_source(value)
    # Some catalogs point at the plugin's manifest when they mean its folder.
    folder = re.sub(r"(^|/)\.(\w+-plugin|github/plugin)(/plugin\.json)?$", "", source.path)
    return GitSource(source.url, source.ref, source.sha, folder)


def _optional(value: Json, key: str) -> str | None:
    return None if value.get(key) in (None, "") else _text(value, key)


def _text(value: Json, key: str) -> str:
    text = value.get(key)
    if not isinstance(text, str) or not text or "\0" in text:
        raise Invalid(f"a `{value['source']}` source needs `{key}` to be a string")
    return text


def _unknown_kind(kind: object, known: tuple[str, ...]) -> Invalid:
    return Invalid(
        f"the source type `{kind}` is not one of {', '.join(known)}",
        *did_you_mean(str(kind), known),
    )
