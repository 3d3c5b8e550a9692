"""Matching an MCP server against `allowedMcpServers` and `deniedMcpServers`."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from plugman.model.documents import Json, as_object
from plugman.model.plugin.runs import DeclaredServer
from plugman.model.text import MASK, mask_logins, without_logins
from plugman.model.variables import REFERENCE, Expander

Variables = Mapping[str, str]

_KEYS = ("serverName", "serverCommand", "serverUrl")
_ALLOWABLE_NAME = re.compile(r"[A-Za-z0-9_-]+")
_URL = r"([^:/]*)://(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)(?::([^/?#]*))?([^#]*)"
_URL_STRUCTURE = r"[/\\?#@*]|^\.*$"
_DEFAULT_PORTS = {"http": "80", "https": "443", "ws": "80", "wss": "443"}


def entry_error(entry: Any) -> str | None:
    keys = [key for key in _KEYS if key in as_object(entry)]
    if len(keys) != 1:
        return f"it needs exactly one of {', '.join(_KEYS)}"
    value = entry[keys[0]]
    if keys[0] != "serverCommand":
        return None if value and isinstance(value, str) else f"its `{keys[0]}` must be a string"
    is_command = value and isinstance(value, list) and all(isinstance(w, str) for w in value)
    return None if is_command else "its `serverCommand` must be a list of strings"


def denies(entries: Sequence[Json], server: DeclaredServer, variables: Variables) -> bool:
    return any(_matches(entry, server, variables, without_logins) for entry in entries)


def admits(entries: Sequence[Json], server: DeclaredServer, variables: Variables) -> bool:
    """A name counts only while the list has no entry of the stricter kind for this server."""
    stricter = "serverCommand" if server.url is None else "serverUrl"
    binding = [entry for entry in entries if stricter in entry] or entries
    if not _ALLOWABLE_NAME.fullmatch(server.name):
        binding = [entry for entry in binding if "serverName" not in entry]
    return any(
        _matches(entry, server, variables, _without_plain_credentials)
        for entry in binding
        if not _is_reshaped(entry.get("serverUrl", ""), variables)
    )


def _without_plain_credentials(word: str) -> str:
    """The lockfile holds none. Anything else in their place may be code, and has to match."""
    return mask_logins(word).replace(f"://{MASK}", "://")


def _matches(
    entry: Json, server: DeclaredServer, variables: Variables, normalize: Callable[[str], str]
) -> bool:
    expand = Expander(variables)

    def expanded(words: Sequence[str]) -> list[str]:
        return [normalize(expand(word)) for word in words]

    if "serverName" in entry:
        return entry["serverName"] in (server.name, f"plugin:{server.plugin}:{server.name}")
    if "serverCommand" in entry:
        return expanded(entry["serverCommand"]) == expanded(server.command)
    return server.url is not None and _fits(expand(server.url), expand(entry["serverUrl"]))


def _is_reshaped(pattern: str, variables: Variables) -> bool:
    """Whether a variable would give the pattern another scheme, host or path than it shows."""
    names = (name for name, _ in REFERENCE.findall(pattern))
    return any(re.search(_URL_STRUCTURE, variables[name]) for name in names if name in variables)


def _fits(url: str, pattern: str) -> bool:
    """Part by part, so that a `*` in the host never reaches into the path or the credentials."""
    actual, wanted = re.match(_URL, url.strip().replace("\\", "/")), re.match(_URL, pattern)
    if actual is None or wanted is None:
        return _glob(url, pattern)
    scheme, usual_port = actual[1].lower(), _DEFAULT_PORTS.get(actual[1].lower(), "")
    any_port = wanted[2].endswith("*") and wanted[3] is None
    path, mark, query = actual[4].partition("?")
    path = re.sub("(?i)%2e", ".", path)
    path = posixpath.normpath(path or "/").rstrip("/") + "/" * (not path or path.endswith("/"))
    return (
        _glob(scheme, wanted[1].lower())
        and _glob(unquote(actual[2]).lower().rstrip("."), wanted[2].lower().rstrip("."))
        and (any_port or _glob((actual[3] or usual_port).lstrip("0"), wanted[3] or usual_port))
        and _glob((path or "/") + mark + query, wanted[4] or "*")
    )


def _glob(text: str, pattern: str) -> bool:
    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern))
