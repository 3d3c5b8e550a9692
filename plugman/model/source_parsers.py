"""Reading Claude Code's source objects. A parsed source is valid, and its URL has no login."""

import re
from dataclasses import replace
from typing import Any

from plugman.model import urls
from plugman.model.documents import Json, as_object, canonical_json
from plugman.model.errors import Invalid, did_you_mean
from plugman.model.sources import (
    ArchiveSource,
    GitSource,
    Headers,
    InlineSource,
    LocalSource,
    MarketplaceSource,
    NpmSource,
    PluginSource,
    RelativeSource,
    UrlSource,
    github_url,
)
from plugman.model.text import without_secrets
from plugman.model.tree.paths import inner_path


def parse_marketplace_source(value: Any) -> MarketplaceSource:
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
            known = ("github", "git", "npm", "archive", "url", "directory", "file", "settings")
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
            return replace(_archive_source(value), written=None)
        case "command":
            raise Invalid(
                "a `command` source cannot be locked: its files are whatever a program prints, "
                "and installing runs no plugin code"
            )
        case kind:
            raise _unknown_kind(kind, ("github", "url", "git-subdir", "npm", "archive"))


def parse_locked_source(value: Any) -> MarketplaceSource:
    """A marketplace's source as `as_locked` shortened it."""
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
