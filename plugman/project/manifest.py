"""Parsing the manifests, which say what is wanted. editor.py changes them.

plugman.toml is the team's. It may extend baselines, whose tables come from the project's lock, so
reading a manifest never fetches. plugman.local.toml holds one person's additions and choices.
"""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, NamedTuple, cast

from plugman import __version__
from plugman.model import frozen
from plugman.model.catalog import Catalog, Revision
from plugman.model.ids import (
    ANY,
    SHORT_COMMIT,
    PluginId,
    Requirement,
    check_name,
    is_version,
    parse_range,
)
from plugman.model.sources import (
    InlineSource,
    LocalSource,
    MarketplaceSource,
    parse_locked_source,
    parse_marketplace_source,
)
from plugman.model.trees import inner_path
from plugman.plugin.transform import Filter, Patch, patch_path
from plugman.system.documents import Json, as_list, parse_toml
from plugman.system.errors import Invalid, did_you_mean
from plugman.system.text import without_secrets

MANIFEST_NAME = "plugman.toml"
PERSONAL_MANIFEST_NAME = "plugman.local.toml"
PERSONAL_LOCK_NAME = "plugman.local.lock"
BUILTIN = "builtin"
"""The marketplace of the plugins that ship inside plugman."""

HOSTS = ("claude", "copilot", "codex", "agents-skills", "opencode", "gemini", "cursor")
CONTEXT_BUDGET = 8000

_SETTINGS = ("extends", "hosts", "context-budget", "minimum-age", "requires-plugman")
KEYS = ("marketplaces", "plugins", "groups", "audit", *_SETTINGS)
_PLUGIN_KEYS = (
    "version",
    "commit",
    "groups",
    "markers",
    "enabled",
    "include",
    "exclude",
    "patch",
    "packages",
)
_RELEASE_KEYS = frozenset({"version", "commit"})
"""The keys with which a plugin's entry chooses its release, over any baseline's choice."""
SOURCE_KEYS = ("source", "repo", "url", "package", "registry", "path", "ref", "sha", "sha256")
"""The keys with which a plugin's entry gives its direct source."""
_DISPUTED = {
    "marketplaces": "marketplace",
    "digests": "version of",
    "plugins": "plugin",
    "groups": "group",
}
_AGE = re.compile(r"([0-9]{1,5}) ?([hdw])")
_SECONDS = {"h": 3600, "d": 86400, "w": 604800}


@frozen
class PluginSpec:
    """One plugin's entry in a manifest."""

    range: str = ANY
    markers: str | None = None
    enabled: bool | None = None
    """None leaves it to the plugin's own default."""
    filter: Filter | None = None
    patch: str | None = None
    """The path of its patch file, from the project's folder."""
    packages: tuple[tuple[str, str], ...] | None = ()
    """The versions that it chooses for launched packages, by name. None leaves them unlocked."""
    groups: tuple[str, ...] = ()
    """If there are any, the plugin loads only where one of them is on."""
    baseline: str | None = None
    """The address of the baseline that the entry is inherited from."""
    inherited_patch: Patch | None = None
    """The content of `patch`, if that file is the baseline's."""
    commit: str | None = None
    """The start of the commit that it is pinned to, or of its digest if it has no commit."""

    @property
    def chooses_release(self) -> bool:
        """Whether the user has a range or a pin, which outranks the catalog's own `sha`."""
        return self.range != ANY or self.commit is not None

    @property
    def applies_here(self) -> bool:
        """Whether this machine matches the entry's environment markers."""
        if self.markers is None:
            return True
        from packaging.markers import Marker

        try:
            return Marker(self.markers).evaluate()
        except (ValueError, KeyError) as error:
            raise Invalid(
                f"`{self.markers}` is not an environment marker: {str(error).splitlines()[0]}",
                "write it as in Python packaging, such as `sys_platform == 'darwin'`",
            ) from None


class Group(NamedTuple):
    """Where the plugins of one group load."""

    paths: tuple[str, ...] = ()
    """Folders of the project, in which `*` stands for any part of one name."""
    enabled: bool | None = None
    """True is on everywhere, and False nowhere. None is on in `paths`."""

    def covers(self, folder: str) -> bool:
        """Return whether a folder of the project is one of `paths`, or lies below one."""
        patterns = (re.escape(path).replace(r"\*", "[^/]*") for path in self.paths)
        return any(re.fullmatch(f"{each}(/.*)?", folder) for each in patterns)


class Baseline(NamedTuple):
    """What a project's lock records of another project that it extends."""

    address: str
    """As `extends` has it, less any credentials."""
    source: MarketplaceSource
    revision: Revision
    tables: Mapping[str, Json]
    """Each of `BASELINE_TABLES`. The last two are by plugin id, and come from its lock."""

    def digest_of(self, id: PluginId) -> str | None:
        return self.tables["digests"].get(str(id))


BASELINE_TABLES = ("marketplaces", "plugins", "groups", "digests", "patches")


@frozen
class Manifest:
    """A parsed manifest. `inheriting` adds what its baselines give."""

    marketplaces: Mapping[str, MarketplaceSource] = field(default_factory=dict)
    plugins: Mapping[PluginId, PluginSpec] = field(default_factory=dict)
    minimum_age: int | None = None
    """In seconds."""
    hosts: tuple[str, ...] = HOSTS[:1]
    context_budget: int = CONTEXT_BUDGET
    """How many characters of skill descriptions may be loaded into every conversation."""
    builtins: Mapping[PluginId, PluginSpec] = field(default_factory=dict)
    """The built-in plugins that it switches. They are not among `plugins`, which are resolved."""
    ignored_advisories: Mapping[str, str] = field(default_factory=dict)
    """The reason for each id that `audit` lets pass."""
    groups: Mapping[str, Group] = field(default_factory=dict)
    """Every group that has a table or a plugin."""
    extends: tuple[str, ...] = ()
    baselines: Sequence[Baseline] = ()
    """Those of `extends` that the lock records."""
    held: Mapping[PluginId, Baseline] = field(default_factory=dict)
    """The baseline whose lock decides each plugin's release, dependencies included."""
    own_marketplaces: Collection[str] = ()
    """The names in `marketplaces` that are not inherited."""
    tables: Mapping[str, Json] = field(default_factory=dict, compare=False)
    """The entries of `plugins` and `groups` as written, without direct sources."""

    @property
    def wanted(self) -> Mapping[PluginId, PluginSpec]:
        """Every plugin that it names, the built-in ones too."""
        return {**self.plugins, **self.builtins}

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement(id, spec.range) for id, spec in sorted(self.plugins.items())]

    def is_pinned(self, id: PluginId) -> bool:
        """Return whether this manifest holds a plugin at one commit or one exact version."""
        spec = None if id in self.held else self.plugins.get(id)
        return spec is not None and (spec.commit is not None or is_version(spec.range))

    @classmethod
    @lru_cache(maxsize=4)
    def parse(cls, data: bytes, where: str = MANIFEST_NAME) -> "Manifest":
        document = parse_toml(data, where)
        with Invalid.prefixed(f"in `{where}`"):
            # First, because a newer plugman may know keys that this one does not.
            _check_own_version(document.get("requires-plugman"))
            _check_keys(document, KEYS)
            marketplaces, entries = _sources_and_entries(document)
            budget = document.get("context-budget", CONTEXT_BUDGET)
            if type(budget) is not int:
                raise Invalid("`context-budget` must be a number of characters")
            age = document.get("minimum-age")
            with Invalid.prefixed("`[audit]`"):
                ignored = _ignored_advisories(_table(document, "audit"))
            return cls(
                marketplaces,
                minimum_age=None if age is None else parse_age(age, "`minimum-age`"),
                hosts=_hosts(document.get("hosts", ["claude"])),
                context_budget=budget,
                ignored_advisories=ignored,
                own_marketplaces=tuple(marketplaces),
                extends=_addresses(as_list(document.get("extends"))),
            )._with_tables(entries, _table(document, "groups"))

    def inheriting(self, recorded: Sequence[Baseline]) -> "Manifest":
        """Lay this manifest over its baselines. Its own keys win, one by one."""
        addresses = list(map(without_secrets, self.extends))
        baselines = [each for each in recorded if each.address in addresses]
        own, own_groups = self.tables["plugins"], self.tables["groups"]
        released = {id for id, entry in own.items() if entry.keys() & _RELEASE_KEYS}
        marketplaces = dict(self.marketplaces)
        for name, each in _givers(baselines, "marketplaces", self.marketplaces).items():
            if name not in marketplaces:
                with Invalid.prefixed(f"the baseline `{each.address}`: marketplace `{name}`"):
                    marketplaces[declarable(name)] = _inheritable(each, name)
        held = {
            id: each
            for key, each in _givers(baselines, "digests", released).items()
            if key not in released
            if _is_unreplaced(each, (id := PluginId.parse(key)).marketplace, marketplaces)
        }
        entries, origins = dict(own), {}
        for key, each in _givers(baselines, "plugins", own).items():
            given = each.tables["plugins"][key].items()
            kept = {k: v for k, v in given if not (key in released and k in _RELEASE_KEYS)}
            entries[key], origins[key] = kept | own.get(key, {}), each
        groups = own_groups | {
            name: each.tables["groups"][name] | own_groups.get(name, {})
            for name, each in _givers(baselines, "groups", own_groups).items()
        }
        merged = replace(self, marketplaces=marketplaces, baselines=baselines, held=held)
        return merged._with_tables(entries, groups, origins)

    def groups_in(self, folder: str) -> list[str]:
        """Return the groups whose `paths` turn them on in a folder of the project."""
        return [
            n for n, group in self.groups.items() if group.enabled is None and group.covers(folder)
        ]

    def group_named(self, name: str) -> Group:
        if name not in self.groups:
            known = f"the groups are {', '.join(self.groups)}"
            start = f"start it with `plugman install ID --group {name}`"
            hints = did_you_mean(name, self.groups) or (known if self.groups else start,)
            raise Invalid(f"there is no group `{name}`", *hints)
        return self.groups[name]

    def _with_tables(
        self, entries: Json, tables: Json, origins: Mapping[str, Baseline] = {}
    ) -> "Manifest":
        """Parse the entries of `plugins` and the tables of `groups`."""
        plugins, builtins = dict[PluginId, PluginSpec](), dict[PluginId, PluginSpec]()
        for key, entry in entries.items():
            with Invalid.prefixed(f"plugin `{key}`"):
                id, spec = PluginId.parse(key), _plugin_spec(entry)
                if id.marketplace == BUILTIN and spec.chooses_release:
                    raise Invalid("a built-in plugin takes no range", "use `requires-plugman`")
                if id.marketplace == BUILTIN and (spec.filter or spec.patch):
                    raise Invalid("a built-in plugin cannot be filtered or patched")
            if origin := origins.get(key):
                text = origin.tables["patches"].get(key)
                is_inherited = "patch" not in self.tables["plugins"].get(key, ())
                patch = Patch(text) if text and is_inherited else None
                spec = replace(spec, baseline=origin.address, inherited_patch=patch)
            (builtins if id.marketplace == BUILTIN else plugins)[id] = spec
        used = (name for spec in (plugins | builtins).values() for name in spec.groups)
        groups = {name: _group(name, tables.get(name, {})) for name in sorted({*used, *tables})}
        written = {"plugins": entries, "groups": tables}
        return replace(self, plugins=plugins, builtins=builtins, groups=groups, tables=written)


class PersonalManifest(NamedTuple):
    """What one person wants in a project, beyond or instead of the team's set."""

    additions: Manifest
    switches: Mapping[PluginId, bool]
    """The entries that hold `enabled` alone. They switch a plugin that something else installs."""

    @classmethod
    def parse(cls, data: bytes) -> "PersonalManifest":
        manifest = Manifest.parse(data, PERSONAL_MANIFEST_NAME)
        document = parse_toml(data, PERSONAL_MANIFEST_NAME)
        for key in sorted(document.keys() - {"marketplaces", "plugins", "groups"}):
            raise Invalid(
                f"`{key}` cannot be set in `{PERSONAL_MANIFEST_NAME}`",
                f"move it to `{MANIFEST_NAME}`",
            )
        switches = {
            id: entry["enabled"]
            for key, entry in document.get("plugins", {}).items()
            if isinstance(entry, dict) and entry.keys() == {"enabled"}
            if (id := PluginId.parse(key)) in manifest.plugins
        }
        plugins = {id: spec for id, spec in manifest.plugins.items() if id not in switches}
        return cls(replace(manifest, plugins=plugins), switches)

    @property
    def choices(self) -> dict[PluginId, bool]:
        """Every plugin that it turns on or off."""
        wanted = self.additions.wanted.items()
        return {id: s.enabled for id, s in wanted if s.enabled is not None} | dict(self.switches)


def declarable(marketplace: str) -> str:
    """Return the name, if a manifest may give it to a marketplace."""
    if marketplace == BUILTIN:
        raise Invalid(f"the name `{BUILTIN}` is for plugman's own plugins", "choose another")
    return check_name(marketplace, "marketplace")


def _table(document: Json, key: str) -> Json:
    table = document.get(key, {})
    if not isinstance(table, dict):
        raise Invalid(f"`{key}` must be a table")
    for name in _SETTINGS:
        # A marketplace may have such a name, but then its value is a table.
        if name in table and not isinstance(table[name], dict):
            raise Invalid(f"`{name}` stands inside `[{key}]`", "move it to the top of the file")
    return table


def _check_keys(table: Json, known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            hints = did_you_mean(key, known) or (f"the keys are {', '.join(known)}",)
            raise Invalid(f"the key `{key}` is unknown", *hints)


def _sources_and_entries(document: Json) -> tuple[dict[str, MarketplaceSource], Json]:
    """Return every marketplace, direct sources included, and each plugin's other keys."""
    marketplaces, entries = {}, {}
    for name, source in _table(document, "marketplaces").items():
        with Invalid.prefixed(f"marketplace `{name}`"):
            marketplaces[declarable(name)] = parse_marketplace_source(source)
    for key, value in _table(document, "plugins").items():
        if key in KEYS:
            raise Invalid(f"`{key}` is under `[plugins]`", "move it to the top of the file")
        entry = dict(value) if isinstance(value, dict) else {"version": value}
        with Invalid.prefixed(f"plugin `{key}`"):
            id = PluginId.parse(key)
            if "source" in entry:
                if id.marketplace in marketplaces:
                    raise Invalid(
                        f"it has a `source`, and `{id.marketplace}` has one already",
                        "write another name after the `@`",
                    )
                fields = {name: entry.pop(name) for name in SOURCE_KEYS if name in entry}
                direct = parse_marketplace_source(fields).named(id.name)
                marketplaces[declarable(id.marketplace)] = direct
        entries[key] = {k: v for k, v in entry.items() if (k, v) != ("version", ANY)}
    return marketplaces, entries


def _plugin_spec(table: Json) -> PluginSpec:
    _check_keys(table, (*_PLUGIN_KEYS, "source"))
    version = table.get("version", ANY)
    markers, enabled = table.get("markers"), table.get("enabled")
    if not isinstance(version, str):
        raise Invalid('its version must be a range in quotes, such as `"^1.2"` or `"*"`')
    if not isinstance(markers, str | None) or not isinstance(enabled, bool | None):
        raise Invalid("`markers` must be a string, and `enabled` must be `true` or `false`")
    spec = PluginSpec(
        parse_range(version),
        markers,
        enabled,
        filter=Filter.parse(table.get("include"), table.get("exclude")),
        patch=None if table.get("patch", False) is False else patch_path(table["patch"]),
        groups=tuple(check_name(each, "group") for each in _strings(table, "groups", "web")),
        packages=_package_choices(table.get("packages", True)),
        commit=table.get("commit"),
    )
    if "commit" in table and not (type(spec.commit) is str and SHORT_COMMIT.fullmatch(spec.commit)):
        raise Invalid("`commit` must be 7 or more lower-case hex digits, in quotes")
    _ = spec.applies_here
    return spec


def _package_choices(value: Any) -> tuple[tuple[str, str], ...] | None:
    if isinstance(value, bool):
        return () if value else None
    if not isinstance(value, dict) or not all(isinstance(v, str) and v for v in value.values()):
        raise Invalid('`packages` must be `false`, or versions such as `{ "@a/server" = "1.2.0" }`')
    return tuple(sorted(value.items()))


def _group(name: str, table: Any) -> Group:
    with Invalid.prefixed(f"group `{check_name(name, 'group')}`"):
        if not isinstance(table, dict):
            raise Invalid('it must be a table, such as `{ paths = ["web"] }`')
        _check_keys(table, Group._fields)
        if not isinstance(enabled := table.get("enabled"), bool | None):
            raise Invalid("`enabled` must be `true` or `false`")
        for path in (paths := _strings(table, "paths", "apps/*")):
            if path.startswith("~") or not inner_path(path) or "**" in path:
                raise Invalid(f"`{path}` is not a folder inside the project, such as `apps/*`")
        return Group(tuple(map(inner_path, paths)), enabled)


def _strings(table: Json, key: str, example: str) -> list[str]:
    values = table.get(key, [])
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise Invalid(f'`{key}` must be a list, such as `["{example}"]`')
    return sorted(set(values))


def _addresses(addresses: list[Any]) -> tuple[str, ...]:
    if not all(isinstance(each, str) and each.strip() for each in addresses):
        raise Invalid('`extends` must be an address such as `"acme/baseline"`, or a list of them')
    return tuple(dict.fromkeys(addresses))


def _givers(baselines: Sequence[Baseline], table: str, own: Collection[str]) -> dict[str, Baseline]:
    """Return the baseline that gives each entry of a table. Two that give one must agree.

    `own` has the entries that the project settles: wholly, or if they are tables, key by key.
    """
    givers: dict[str, Baseline] = {}
    for each in baselines:
        for name, ours in each.tables[table].items():
            first = givers.setdefault(name, each)
            theirs, what = first.tables[table][name], f"the {_DISPUTED[table]} `{name}`"
            if table in ("plugins", "groups"):
                settled = _RELEASE_KEYS.union(cast(Json, own).get(name, ()))
                keys = [k for k in {*ours, *theirs} - settled if ours.get(k) != theirs.get(k)]
                if not keys:
                    continue
                what = f"`{min(keys)}` of {what}"
            elif ours == theirs or name in own:
                continue
            raise Invalid(
                f"the baselines `{first.address}` and `{each.address}` disagree about {what}",
                f"make the choice yourself in `{MANIFEST_NAME}`",
            )
    return givers


def _is_unreplaced(baseline: Baseline, name: str, sources: Mapping[str, MarketplaceSource]) -> bool:
    """Return whether the project takes this marketplace from where the baseline does."""
    theirs = parse_locked_source(baseline.tables["marketplaces"].get(name))
    return sources[name].as_locked() == theirs.as_locked()


def _inheritable(baseline: Baseline, name: str) -> MarketplaceSource:
    """Return a baseline's marketplace, unless it would read a secret or the user's own files."""
    source, own = parse_locked_source(baseline.tables["marketplaces"][name]), baseline.source
    hint = f"if you trust it, declare `{name}` under `[marketplaces]` in your own `{MANIFEST_NAME}`"
    if source.headers:
        raise Invalid("a baseline cannot have your environment variables sent in `headers`", hint)
    if isinstance(source, InlineSource):
        catalog = Catalog.parse(source.as_written, name)
        entries = map(catalog.entry, catalog.entries.keys() - catalog.bad_entries().keys())
        is_allowed = not any(each and each.source.is_local for each in entries)
    elif isinstance(source, LocalSource):
        path = PurePosixPath(posixpath.normpath(source.path))
        is_allowed = isinstance(own, LocalSource) and path.is_relative_to(own.path)
        is_allowed = is_allowed and ".." not in path.relative_to(str(own.local_path)).parts
    else:
        is_allowed = own.is_local or not source.is_local
    if not is_allowed:
        raise Invalid(f"a baseline cannot name a path on your machine, as in {source}", hint)
    return source


def _ignored_advisories(audit: Json) -> dict[str, str]:
    _check_keys(audit, ("ignore",))
    ignored = audit.get("ignore", {})
    if not isinstance(ignored, dict) or not all(
        isinstance(reason, str) and reason.strip() for reason in ignored.values()
    ):
        raise Invalid(
            "each ignored advisory needs a reason",
            'write `"CVE-2026-1234" = "why it does no harm here"` under `[audit.ignore]`',
        )
    return ignored


def _hosts(names: Any) -> tuple[str, ...]:
    if not isinstance(names, list):
        raise Invalid('`hosts` must be a list, such as `["claude", "codex"]`')
    for name in names:
        if name not in HOSTS:
            hints = did_you_mean(str(name), HOSTS) or (f"the hosts are {', '.join(HOSTS)}",)
            raise Invalid(f"`{name}` is not a host", *hints)
    return tuple(names)


def parse_age(value: Any, what: str) -> int:
    """Return the seconds in an age such as `7d`. `what` names it in an error."""
    match = _AGE.fullmatch(str(value))
    if not match:
        raise Invalid(f'{what} must be hours, days or weeks, such as `"12h"`, `"7d"`, `"2w"`')
    return int(match[1]) * _SECONDS[match[2]]


def _check_own_version(specifier: Any) -> None:
    if specifier is None:
        return
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(str(specifier)).contains(__version__, prereleases=True)
    except InvalidSpecifier:
        raise Invalid('`requires-plugman` must be spelled as in pip, such as `">=0.1"`') from None
    if not allowed:
        raise Invalid(
            f"`requires-plugman` asks for {specifier}, and this is plugman {__version__}",
            "install a plugman in that range",
        )
