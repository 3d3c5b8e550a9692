"""The rules for marketplaces: the allowlist, the blocklist and Anthropic's reserved names.

An allowlist entry matches narrowly, and a blocklist entry matches every spelling.
"""

import os
import posixpath
import re
from typing import Any
from urllib.parse import unquote

from plugman.model.documents import Json, as_object
from plugman.model.official import RESERVED
from plugman.model.sources import GitSource, MarketplaceSource
from plugman.model.urls import GITHUB, repository_of

# The field that each type of entry needs. The last names no source that plugman has.
_FIELDS = {
    "github": "repo",
    "git": "url",
    "url": "url",
    "npm": "package",
    "file": "path",
    "directory": "path",
    "hostPattern": "hostPattern",
    "pathPattern": "pathPattern",
    "settings": "name",
    "skills-dir": "source",
}
_ALSO_EXACT = {
    "github": ("ref", "path"),
    "git": ("ref", "path"),
    "npm": ("registry",),
    "settings": ("plugins",),
}
_URL = r"[A-Za-z+]+://(?:[^/]*@)?(\[[^\]]*\]|[^/:?#]*)(?::[0-9]*)?([^#]*)"
_SCP = r"([^/@:]+@)?([^/@:]+):(.*)"
_GITHUB_HOSTS = ("github.com", "www.github.com", "ssh.github.com", "codeload.github.com")
_LOOK_ALIKES = str.maketrans("01l", "oii", "-_.")


def is_known_type(entry: Any) -> bool:
    return str(as_object(entry).get("source")) in _FIELDS


def entry_error(entry: Any) -> str | None:
    if not is_known_type(entry):
        return f"its `source` must be one of {', '.join(_FIELDS)}"
    field = _FIELDS[entry["source"]]
    if not isinstance(entry.get(field), str):
        return f"it needs `{field}` to be a string"
    if field.endswith("Pattern"):
        try:
            re.compile(entry[field])
        except re.error as error:
            return f"its `{field}` is not a regular expression ({error})"
    return None


def allows(entry: Json, source: Json) -> bool:
    """A local source must come with its absolute path."""
    kind = entry["source"]
    if kind.endswith("Pattern"):
        return _fits_pattern(entry, source, strictly=True)
    if kind == "git" and source["source"] == "github":
        # plugman keeps this one URL and its shorthand as the same source.
        source = source | {"source": "git", "url": _url_of(source)}
    if kind != source["source"]:
        return False
    if kind == "github" and (owner := _wildcard_owner(entry)):
        return (
            source["repo"].partition("/")[0] == owner
            and _same(entry, source, "ref")
            and (not entry.get("path") or _same(entry, source, "path"))
        )
    return all(_same(entry, source, f) for f in (_FIELDS[kind], *_ALSO_EXACT.get(kind, ())))


def blocks(entry: Json, source: Json) -> bool:
    kind = entry["source"]
    if kind.endswith("Pattern"):
        return _fits_pattern(entry, source, strictly=False)
    # A part of what is blocked can be installed by its own path, or as a zip below its URL.
    is_direct = "plugin" in source
    if is_direct and kind == "directory" and source["source"] in ("directory", "file"):
        return _is_inside(source["path"], entry["path"])
    if not {kind, source["source"]} <= {"github", "git", "url"}:
        return kind == source["source"] and _same(entry, source, _FIELDS[kind])
    host, path = _location(source)
    if kind == "github" and (owner := _wildcard_owner(entry)):
        is_there = (host, path.partition("/")[0]) == ("github.com", owner.lower())
    elif source["source"] == "url" and (is_direct or path.endswith(".zip")):
        is_there = _is_inside(f"{host}/{path}", "/".join(_location(entry)))
    else:
        is_there = _location(entry) == (host, path)
    if is_direct and _is_inside(source.get("path") or "", entry.get("path") or ""):
        entry = entry | {"path": None}
    return is_there and all(_same(entry, source, f) for f in ("ref", "path") if entry.get(f))


def _is_inside(path: str, folder: Any) -> bool:
    # Windows has backslashes, and ignores case.
    both = (os.path.normcase(str(each)).replace(os.sep, "/") for each in (path, folder))
    path, folder = (posixpath.normpath(f"/./{each}").rstrip("/") for each in both)
    return f"{path}/".startswith(f"{folder}/")


def _same(entry: Json, source: Json, field: str) -> bool:
    one, other = (each.get(field) or "" for each in (entry, source))
    if field in ("path", "registry"):
        return posixpath.normpath(str(one)) == posixpath.normpath(str(other))
    return bool(one == other)


def _wildcard_owner(entry: Json) -> str | None:
    owner, _, name = entry["repo"].partition("/")
    return owner if name == "*" else None


def _fits_pattern(entry: Json, source: Json, *, strictly: bool) -> bool:
    def fits(subject: str) -> bool:
        return bool(subject and re.search(entry[entry["source"]], subject))

    if entry["source"] == "pathPattern":
        return source["source"] in ("file", "directory") and fits(source["path"])
    # SSH takes the host from after the last `@`, but a web client stops at any of these.
    readings = _url_of(source), re.split(r"[?#\\]", _url_of(source))[0]
    hosts = [_host_and_path(url, needs_user=strictly)[0] for url in readings]
    return all(map(fits, hosts)) if strictly else any(map(fits, [*hosts, _location(source)[0]]))


def _url_of(source: Json) -> str:
    if source["source"] == "github":
        return f"{GITHUB}{source['repo'].removesuffix('.git')}.git"
    return str(source.get("url", ""))


def _host_and_path(url: str, *, needs_user: bool = False) -> tuple[str, str]:
    if match := re.match(_URL, url):
        return match[1].lower(), match[2]
    if (match := re.fullmatch(_SCP, url)) and (match[1] or not needs_user):
        return match[2].lower(), match[3]
    return "", url


def _location(source: Json) -> tuple[str, str]:
    """The host and path, the same for every way to write one URL."""
    host, path = _host_and_path(_url_of(source))
    host, path = host.rstrip("."), posixpath.normpath(f"/{unquote(path).partition('?')[0]}")
    if host in _GITHUB_HOSTS:
        host, path = "github.com", path.lower()
    return host, path.removesuffix(".git").strip("/")


def _skeleton(name: str) -> str:
    """The same for names that differ only in case, punctuation or look-alike characters."""
    return name.lower().translate(_LOOK_ALIKES)


_RESERVED = frozenset(map(_skeleton, RESERVED))
_BRAND = f"(?:{_skeleton('claude')}|anthropics?)"
_OFFICIAL = _skeleton("official")
_IMITATION = (
    f"{_OFFICIAL}{_BRAND}|{_BRAND}(?:code)?{_OFFICIAL}"
    f"|^{_BRAND}(?:{_skeleton('plugins')}|{_skeleton('marketplace')}"
    f"|{_skeleton('director')}(?:y|{_skeleton('ies')}))"
)
_ANTHROPICS = re.compile(r"github\.com/anthropics/(?!\.\.?$)[\w.-]+")


def name_fault(name: str, source: MarketplaceSource) -> str | None:
    """Names outside ASCII never get this far: they are not names at all."""
    if isinstance(source, GitSource) and _ANTHROPICS.fullmatch(repository_of(source.url)):
        return None
    if name.lower() in RESERVED:
        return f"the name `{name}` is reserved for the `anthropics` organisation, not {source}"
    if _skeleton(name) in _RESERVED or re.search(_IMITATION, _skeleton(name)):
        return f"the name `{name}` imitates an official marketplace, but its source is {source}"
    return None
