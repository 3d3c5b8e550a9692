"""Where a marketplace or a plugin is published, in Claude Code's spelling of source objects.

A source is valid by construction when it comes from one of the parsers. Its URL holds no login;
`written` is the URL as it was given, and is never compared, shown or saved.
`to_json` gives the canonical spelling, which parses back to an equal value. `place` leaves out
whatever only picks a version, so two sources with one place are the same publisher.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from plugman.model import urls
from plugman.model.documents import Json, canonical_json
from plugman.model.errors import Invalid, did_you_mean
from plugman.model.text import without_secrets
from plugman.model.tree.paths import inner_path

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
Headers: TypeAlias = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class GitSource:
    url: str
    ref: str | None = None
    sha: str | None = None
    path: str = ""
    """A plugin's folder, or a marketplace's catalog."""
    written: str | None = field(default=None, compare=False, repr=False)

    @property
    def repo(self) -> str | None:
        """`owner/repo`, if the URL is the one that this shorthand stands for."""
        repo = self.url.removeprefix(urls.GITHUB).removesuffix(".git")
        return repo if urls.is_repo(repo) and self.url == _github_url(repo) else None

    @property
    def place(self) -> str:
        return f"git {urls.repository_of(self.url)} {self.path}"

    def to_json(self) -> Json:
        kind = {"source": "github", "repo": self.repo} if self.repo else {"source": "git"}
        url = None if self.repo else self.url
        return _present(**kind, url=url, path=self.path, ref=self.ref, sha=self.sha)

    def __str__(self) -> str:
        ref = f"{'@' if self.repo else '#'}{self.ref}" if self.ref else ""
        return f"{self.repo or self.url}{ref}{f' ({self.path})' if self.path else ''}"


@dataclass(frozen=True, slots=True)
class LocalSource:
    """A marketplace on this machine. A relative path starts at the project."""

    kind: Literal["directory", "file"]
    path: str

    @property
    def place(self) -> str:
        return f"{self.kind} {self.path}"

    def to_json(self) -> Json:
        return _present(source=self.kind, path=self.path)

    def __str__(self) -> str:
        return self.path or f"a {self.kind} outside the project"


@dataclass(frozen=True, slots=True)
class RelativeSource:
    """A plugin inside its marketplace."""

    path: str

    @property
    def place(self) -> str:
        return str(self)

    def to_json(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return f"./{self.path}"


@dataclass(frozen=True, slots=True)
class NpmSource:
    package: str
    version: str | None = None
    """A range or a dist-tag."""
    registry: str | None = None
    """None leaves it to npm's configuration."""
    written: str | None = field(default=None, compare=False, repr=False)

    @property
    def place(self) -> str:
        return f"npm {self.package} {self.registry or ''}"

    def to_json(self) -> Json:
        return _present(
            source="npm", package=self.package, version=self.version, registry=self.registry
        )

    def __str__(self) -> str:
        version = f"@{self.version}" if self.version else ""
        return f"npm:{self.package}{version}{f' ({self.registry})' if self.registry else ''}"


@dataclass(frozen=True, slots=True)
class ArchiveSource:
    """A plugin in a zip file."""

    url: str
    sha256: str | None = None

    @property
    def place(self) -> str:
        return f"archive {self.url}"

    def to_json(self) -> Json:
        return _present(source="archive", url=self.url, sha256=self.sha256)

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True, slots=True)
class UrlSource:
    """A catalog on its own, with none of the files around it."""

    url: str
    headers: Headers = field(default=(), compare=False, repr=False)
    written: str | None = field(default=None, compare=False, repr=False)

    @property
    def place(self) -> str:
        return f"url {self.url}"

    def to_json(self) -> Json:
        """A header that is spelled out may be a secret, so only those with `${VAR}` are given."""
        headers = {name: value for name, value in self.headers if VARIABLE.search(value)}
        return _present(source="url", url=self.url, headers=headers)

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True, slots=True)
class InlineSource:
    """A catalog that is written where its source would be."""

    catalog: str = "{}"
    as_written: str = field(default="{}", compare=False, repr=False)

    @property
    def place(self) -> str:
        return "settings"

    def to_json(self) -> Json:
        return {"source": "settings", **json.loads(self.catalog)}

    def __str__(self) -> str:
        return "a catalog in the manifest"


MarketplaceSource: TypeAlias = GitSource | LocalSource | NpmSource | UrlSource | InlineSource
PluginSource: TypeAlias = RelativeSource | GitSource | NpmSource | ArchiveSource
Source: TypeAlias = MarketplaceSource | ArchiveSource
"""Something that can be fetched on its own."""


def parse_marketplace_source(value: Any) -> MarketplaceSource:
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
        case "url":
            url = _text(value, "url")
            return UrlSource(urls.check_web_url(url), _headers(value), url)
        case "settings":
            return _inline_source(value)
        case kind:
            known = ("github", "git", "npm", "url", "directory", "file", "settings")
            raise _unknown_kind(kind, known)


def parse_plugin_source(value: Any, plugin_root: str | None = None) -> PluginSource:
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
        case "npm":
            return _npm_source(value)
        case "archive":
            sha256 = _optional(value, "sha256")
            if sha256 and not re.fullmatch(r"[0-9A-Fa-f]{64}", sha256):
                raise Invalid("`sha256` must be 64 hex digits")
            url = urls.check_web_url(_text(value, "url"))
            return ArchiveSource(url, sha256 and sha256.lower())
        case "command":
            raise Invalid(
                "a `command` source cannot be locked: its files are whatever a program prints, "
                "and installing runs no plugin code"
            )
        case kind:
            raise _unknown_kind(kind, ("github", "url", "git-subdir", "npm", "archive"))


def is_local(source: Source | RelativeSource) -> bool:
    """Whether the source is on the user's own disk."""
    if isinstance(source, GitSource):
        return urls.is_local(source.url)
    return isinstance(source, LocalSource | InlineSource)


def as_locked(source: MarketplaceSource) -> MarketplaceSource:
    """A marketplace's source as the lock records it: with no absolute path, header or catalog."""
    if isinstance(source, LocalSource) and urls.is_absolute(source.path):
        return LocalSource(source.kind, "")
    if isinstance(source, UrlSource):
        return UrlSource(source.url)
    return InlineSource() if isinstance(source, InlineSource) else source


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
    if isinstance(value, dict):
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
    address = _text(value, "repo" if value["source"] == "github" else "url")
    if urls.is_repo(address):
        url = _github_url(address.removesuffix(".git"))
    elif value["source"] == "github":
        raise Invalid(f"`{address}` is not of the form `owner/repo`")
    else:
        url = urls.check_git_url(address)
    ref, sha = _optional(value, "ref"), _optional(value, "sha")
    return GitSource(
        url,
        ref and urls.check_ref(ref),
        sha and urls.check_commit(sha),
        inner_path(_optional(value, "path") or ""),
        address,
    )


def _git_plugin_source(value: Json) -> GitSource:
    source = _git_source(value)
    # Some catalogs point at the plugin's manifest when they mean its folder.
    folder = re.sub(r"(^|/)\.(\w+-plugin|github/plugin)(/plugin\.json)?$", "", source.path)
    return GitSource(source.url, source.ref, source.sha, folder)


def _github_url(repo: str) -> str:
    return f"{urls.GITHUB}{repo}.git"


def _optional(value: Json, key: str) -> str | None:
    return None if value.get(key) in (None, "") else _text(value, key)


def _text(value: Json, key: str) -> str:
    text = value.get(key)
    if not isinstance(text, str) or not text or "\0" in text:
        raise Invalid(f"a `{value['source']}` source needs `{key}` to be a string")
    return text


def _present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def _unknown_kind(kind: object, known: tuple[str, ...]) -> Invalid:
    return Invalid(
        f"the source type `{kind}` is not one of {', '.join(known)}",
        *did_you_mean(str(kind), known),
    )
