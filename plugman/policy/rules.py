"""Parsing policy documents, and matching marketplaces and servers against their rules.

Every document must agree, so adding one can only tighten the policy. A mistake in a document that
could let something through is an error. Each question is answered with the reason for a refusal,
or with None. An allowlist entry matches narrowly, and a blocklist entry matches every spelling.
"""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from plugman.model import frozen
from plugman.model.catalog import RESERVED
from plugman.model.ids import Ban, PluginId
from plugman.model.sources import GitSource, MarketplaceSource
from plugman.model.urls import GITHUB, repository_of
from plugman.plugin.runs import DeclaredServer
from plugman.policy.documents import ALLOWLIST, ALLOWLIST_ALIAS, PolicyDocuments, SettingsDocument
from plugman.store.home import MirrorChoice, folder_or_url
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid, PlugmanError, did_you_mean
from plugman.system.text import MASK, REFERENCE, Expander, mask_logins, without_logins

# The fields that an allowlist compares for each type of entry. An entry must have the first.
# The last type names no source that plugman has.
_FIELDS = {
    "github": ("repo", "ref", "path"),
    "git": ("url", "ref", "path"),
    "url": ("url",),
    "npm": ("package", "registry"),
    "file": ("path",),
    "directory": ("path",),
    "hostPattern": ("hostPattern",),
    "pathPattern": ("pathPattern",),
    "settings": ("name", "plugins"),
    "skills-dir": ("source",),
}
_URL = r"[A-Za-z+]+://(?:[^/]*@)?(\[[^\]]*\]|[^/:?#]*)(?::[0-9]*)?([^#]*)"
_SCP = r"([^/@:]+@)?([^/@:]+):(.*)"
_GITHUB_HOSTS = ("github.com", "www.github.com", "ssh.github.com", "codeload.github.com")
_LOOK_ALIKES = str.maketrans("01l", "oii", "-_.")


def is_known_type(entry: Any) -> bool:
    return str(as_object(entry).get("source")) in _FIELDS


def marketplace_entry_error(entry: Any) -> str | None:
    if not is_known_type(entry):
        return f"its `source` must be one of {', '.join(_FIELDS)}"
    field = _FIELDS[entry["source"]][0]
    if not isinstance(entry.get(field), str):
        return f"it needs `{field}` to be a string"
    if field.endswith("Pattern"):
        try:
            re.compile(entry[field])
        except re.error as error:
            return f"its `{field}` is not a regular expression ({error})"
    return None


def allows(entry: Json, source: Json) -> bool:
    """Return whether an allowlist entry admits a source. A local one needs its absolute path."""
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
    return all(_same(entry, source, f) for f in _FIELDS[kind])


def blocks(entry: Json, source: Json) -> bool:
    kind = entry["source"]
    if kind.endswith("Pattern"):
        return _fits_pattern(entry, source, strictly=False)
    # A part of what is blocked can be installed by its own path, or as a zip below its URL.
    is_direct = "plugin" in source
    if is_direct and kind == "directory" and source["source"] in ("directory", "file"):
        return _is_inside(source["path"], entry["path"])
    if not {kind, source["source"]} <= {"github", "git", "url"}:
        return kind == source["source"] and _same(entry, source, _FIELDS[kind][0])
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
    """Return a source's host and path, the same for every way to write one URL."""
    host, path = _host_and_path(_url_of(source))
    host, path = host.rstrip("."), posixpath.normpath(f"/{unquote(path).partition('?')[0]}")
    if host in _GITHUB_HOSTS:
        host, path = "github.com", path.lower()
    return host, path.removesuffix(".git").strip("/")


def _skeleton(name: str) -> str:
    """Reduce a name so that case, punctuation and look-alike characters make no difference."""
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
    """Return why a marketplace may not have this official name, or an imitation of one."""
    if isinstance(source, GitSource) and _ANTHROPICS.fullmatch(repository_of(source.url)):
        return None
    if name.lower() in RESERVED:
        return f"the name `{name}` is reserved for the `anthropics` organisation, not {source}"
    if _skeleton(name) in _RESERVED or re.search(_IMITATION, _skeleton(name)):
        return f"the name `{name}` imitates an official marketplace, but its source is {source}"
    return None


Variables = Mapping[str, str]

_SERVER_KEYS = ("serverName", "serverCommand", "serverUrl")
_ALLOWABLE_NAME = re.compile(r"[A-Za-z0-9_-]+")
_SERVER_URL = r"([^:/]*)://(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)(?::([^/?#]*))?([^#]*)"
_URL_STRUCTURE = r"[/\\?#@*]|^\.*$"
_DEFAULT_PORTS = {"http": "80", "https": "443", "ws": "80", "wss": "443"}


def server_entry_error(entry: Any) -> str | None:
    keys = [key for key in _SERVER_KEYS if key in as_object(entry)]
    if len(keys) != 1:
        return f"it needs exactly one of {', '.join(_SERVER_KEYS)}"
    value = entry[keys[0]]
    if keys[0] != "serverCommand":
        return None if value and isinstance(value, str) else f"its `{keys[0]}` must be a string"
    is_command = value and isinstance(value, list) and all(isinstance(w, str) for w in value)
    return None if is_command else "its `serverCommand` must be a list of strings"


def denies(entries: Sequence[Json], server: DeclaredServer, variables: Variables) -> bool:
    return any(_matches(entry, server, variables, without_logins) for entry in entries)


def admits(entries: Sequence[Json], server: DeclaredServer, variables: Variables) -> bool:
    """Return whether an allowlist admits a server. A command or URL entry outranks any name."""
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
    """Drop a URL's plain credentials, as the lock does. Anything else there may be code."""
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
    """Match a URL part by part, so that a `*` in the host never reaches into the path."""
    actual = re.match(_SERVER_URL, url.strip().replace("\\", "/"))
    wanted = re.match(_SERVER_URL, pattern)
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


_HOST_ID = re.compile(r"[^@*\s]+@[^@*\s]+")
_KEYS = (
    ALLOWLIST,
    ALLOWLIST_ALIAS,
    "blockedMarketplaces",
    "enabledPlugins",
    "blockedPlugins",
    "allowedPlugins",
    "allowedMcpServers",
    "deniedMcpServers",
    "allowManagedMcpServersOnly",
    "forbidUnpinnedPackages",
    "forbidInstallScripts",
    "pluginMirror",
    "reviewAllText",
)
_MIRROR_KEYS = {"url": str, "trust": str, "approved": bool}


class Rules(NamedTuple):
    origin: str
    is_managed: bool
    allowed_marketplaces: Sequence[Json] | None = None
    """None allows all, and an empty list none."""
    blocked_marketplaces: Sequence[Json] = ()
    enabled_plugins: Mapping[str, Any] = {}
    allowed_servers: Sequence[Json] | None = None
    denied_servers: Sequence[Json] = ()
    own_servers_only: bool = False
    """Whether personal settings may not add to `allowed_servers`."""
    forbids_unpinned: bool = False
    forbids_scripts: bool = False
    variables: Mapping[str, str] = {}
    reviews_all_text: bool = False

    @classmethod
    def parse(cls, settings: SettingsDocument, *, is_managed: bool) -> "Rules":
        origin, values = settings
        unreadable = partial(_unreadable, origin)

        def entries(key: str, error_of: Callable[[Any], str | None]) -> list[Json] | None:
            if key not in values:
                return None
            if not isinstance(values[key], list):
                raise unreadable(f"`{key}` must be a list")
            for number, entry in enumerate(values[key], 1):
                if (error := error_of(entry)) and not (is_managed and _may_drop(key, entry)):
                    raise unreadable(f"entry {number} of `{key}` is malformed: {error}")
            return [entry for entry in values[key] if not error_of(entry)]

        if not is_managed and (typo := _unknown_key(values.keys() - {"$schema"}, _KEYS)):
            raise unreadable(typo)
        enabled_plugins = _enabled_plugins(settings, is_managed)
        # These are read elsewhere, and checked here so that any mistake stops every command.
        entries("blockedPlugins", _ban_error)
        entries("allowedPlugins", _ban_error)
        required_mirror(settings)
        allowlist = ALLOWLIST if ALLOWLIST in values else ALLOWLIST_ALIAS
        return cls(
            origin,
            is_managed,
            entries(allowlist, marketplace_entry_error),
            entries("blockedMarketplaces", marketplace_entry_error) or (),
            enabled_plugins,
            entries("allowedMcpServers", server_entry_error),
            entries("deniedMcpServers", server_entry_error) or (),
            not is_managed or values.get("allowManagedMcpServersOnly", False) is not False,
            values.get("forbidUnpinnedPackages", False) is not False,
            values.get("forbidInstallScripts", False) is not False,
            settings.variables if is_managed else {},
            values.get("reviewAllText", False) is not False,
        )

    @classmethod
    def personal(cls, settings: SettingsDocument) -> "Rules":
        """Read the MCP lists of a user's or a project's settings, less any malformed entry."""

        def entries(key: str) -> list[Json]:
            return [e for e in as_list(settings.values.get(key)) if not server_entry_error(e)]

        has_allowlist = "allowedMcpServers" in settings.values
        return cls(
            settings.origin,
            is_managed=False,
            allowed_servers=entries("allowedMcpServers") if has_allowlist else None,
            denied_servers=entries("deniedMcpServers"),
        )


def required_mirror(settings: SettingsDocument) -> MirrorChoice | None:
    """Read a document's `pluginMirror`. No error repeats the address, which may be secret."""
    origin, values = settings
    if "pluginMirror" not in values:
        return None
    table = as_object(values["pluginMirror"])
    if typo := _unknown_key(table, _MIRROR_KEYS):
        raise _unreadable(origin, f"in `pluginMirror`, {typo}")
    if "url" not in table or not all(isinstance(v, _MIRROR_KEYS[k]) for k, v in table.items()):
        shape = '{"url": "https://…", "trust": "/…/root.json", "approved": true}'
        raise _unreadable(origin, f"`pluginMirror` must look like {shape}")
    url, trust = table["url"], table.get("trust")
    # The user chooses the working folder and the home, so no path may depend on either.
    if not ("://" in url or os.path.isabs(url)) or not (trust is None or os.path.isabs(trust)):
        raise _unreadable(origin, "a path in `pluginMirror` must be absolute")
    root = None if trust is None else Path(trust)
    return MirrorChoice(
        folder_or_url(url, Path()), root, False, origin, table.get("approved", False)
    )


def _unreadable(origin: str, error: str) -> PlugmanError:
    hint = "nothing is allowed until it is fixed"
    return PlugmanError(f"cannot read the policy: in `{origin}`, {error}", hint)


def _may_drop(key: str, entry: Any) -> bool:
    """Whether leaving out a bad entry, as Claude Code does, lets nothing more through."""
    if key == "blockedMarketplaces":
        return "source" in as_object(entry) and not is_known_type(entry)
    return key not in ("deniedMcpServers", "blockedPlugins", "allowedPlugins")


def _ban_error(entry: Any) -> str | None:
    try:
        Ban.parse(entry, "")
    except Invalid as error:
        return error.message
    return None


def _unknown_key(keys: Iterable[str], known: Collection[str]) -> str | None:
    """Name the first key that is not known, since a typo would silently switch a rule off."""
    for key in sorted(set(keys).difference(known)):
        advice = did_you_mean(key, known) or (f"the keys are {', '.join(known)}",)
        return f"the key `{key}` is unknown; {advice[0]}"
    return None


def _enabled_plugins(settings: SettingsDocument, is_managed: bool) -> Json:
    """Read `enabledPlugins` in lower case. In managed settings only a denial must be an id."""
    origin, switches = settings.origin, settings.values.get("enabledPlugins", {})
    shape = "`enabledPlugins` must map plugin ids to `true` or `false`"
    if not isinstance(switches, dict):
        raise _unreadable(origin, shape)
    for id, on in switches.items():
        if not isinstance(on, bool | list if is_managed else bool):
            raise _unreadable(origin, shape)
        try:
            PluginId.parse(id)
        except Invalid:
            if not is_managed or (on is False and not _HOST_ID.fullmatch(id)):
                why = "names no plugin; write exactly `name@marketplace`"
                raise _unreadable(origin, f"`{id}` in `enabledPlugins` {why}") from None
    denied = {id.lower(): False for id, on in switches.items() if on is False}
    return {id.lower(): on for id, on in switches.items()} | denied


class PolicyViolation(PlugmanError):
    """Policy forbids it. Not `Invalid`, which the resolver would quietly work around."""

    def within(self, context: str, *hints: str) -> PlugmanError:
        """Add hints but no context, since the message already names what is forbidden."""
        return PolicyViolation(self.message, *self.hints, *hints, details=self.details)


@frozen
class Policy:
    layers: Sequence[Rules] = ()
    personal: Sequence[Rules] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    user_variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, documents: PolicyDocuments) -> "Policy":
        return cls(
            [Rules.parse(each, is_managed=True) for each in documents.managed]
            + [Rules.parse(each, is_managed=False) for each in documents.files],
            [Rules.personal(each) for each in documents.personal],
            documents.variables,
            documents.user_variables,
        )

    @property
    def managed(self) -> "Policy":
        """The part that Claude Code enforces too."""
        return replace(self, layers=[rules for rules in self.layers if rules.is_managed])

    @property
    def judges_servers(self) -> bool:
        """Whether any rule concerns what a plugin's servers start."""
        return any(
            rules.denied_servers or rules.allowed_servers is not None or rules.forbids_unpinned
            for rules in self.layers
        )

    def marketplace_refusal(self, source: Json) -> str | None:
        """Return why a source, as `as_judged` spells it, is forbidden."""
        for rules in self.layers:
            if any(blocks(entry, source) for entry in rules.blocked_marketplaces):
                return f"`blockedMarketplaces` in `{rules.origin}` blocks it"
        for rules in self.layers:
            allowed = rules.allowed_marketplaces
            if allowed is not None and not any(allows(e, source) for e in allowed):
                return f"`strictKnownMarketplaces` in `{rules.origin}` does not list it"
        return None

    def plugin_refusal(self, id: PluginId) -> str | None:
        origin = self._origin_of(id, on=False)
        return origin and f"`enabledPlugins` in `{origin}` blocks it"

    def disabling_refusal(self, id: PluginId) -> str | None:
        origin = self._origin_of(id, on=True)
        return origin and f"`enabledPlugins` in `{origin}` keeps it on"

    def unpinned_refusal(self) -> str | None:
        origin = next((rules.origin for rules in self.layers if rules.forbids_unpinned), None)
        return origin and f"`forbidUnpinnedPackages` in `{origin}` forbids that"

    def scripts_refusal(self, *, is_build: bool = False) -> str | None:
        """Return why install scripts may not run. A build also fetches unpinned packages."""
        if origin := next((rules.origin for rules in self.layers if rules.forbids_scripts), None):
            return f"`forbidInstallScripts` in `{origin}` forbids that"
        return self.unpinned_refusal() if is_build else None

    @property
    def reviews_all_text(self) -> bool:
        """Whether every change to a plugin's documents needs approval."""
        return any(rules.reviews_all_text for rules in self.layers)

    def server_refusal(self, server: DeclaredServer, *, personal: bool = True) -> str | None:
        """Return why a server is forbidden. `personal` also counts user and project settings."""
        for rules in (*self.layers, *(self.personal if personal else ())):
            fixed = self._variables(rules)
            readings = fixed, {**self.user_variables, **fixed}
            if any(denies(rules.denied_servers, server, each) for each in readings):
                return f"`deniedMcpServers` in `{rules.origin}` blocks it"
        own = [rules for rules in self.personal if rules.allowed_servers is not None]
        added = [entry for rules in own for entry in rules.allowed_servers or ()]
        lists = [
            (rules, [*rules.allowed_servers, *(() if rules.own_servers_only else added)])
            for rules in self.layers
            if rules.allowed_servers is not None
        ]
        if personal and not any(
            r.is_managed and (r.own_servers_only or r.allowed_servers is not None)
            for r in self.layers
        ):
            lists += [(rules, added) for rules in own[:1]]
        for rules, entries in lists:
            if not admits(entries, server, self._variables(rules)):
                return f"`allowedMcpServers` in `{rules.origin}` does not list it"
        return None

    def _origin_of(self, id: PluginId, *, on: bool) -> str | None:
        return next(
            (r.origin for r in self.layers if r.enabled_plugins.get(str(id).lower()) is on), None
        )

    def _variables(self, rules: Rules) -> Mapping[str, str]:
        return {**self.variables, **rules.variables}
