"""Lock entries, and reading and writing plugman.lock as lockfile-spec.md specifies it.

Equal locks are equal bytes, on every system. The other kinds of plugin that an environment holds,
built-in and editable, are here too, since they share a lock entry's fields.
"""

import json
import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, field, fields, replace
from functools import cached_property, lru_cache
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar

from plugman.model import frozen
from plugman.model.catalog import ResolvedSource, Revision
from plugman.model.digest import DIGEST, fingerprint, short
from plugman.model.ids import PluginId, Requirement, check_name
from plugman.model.sources import parse_locked_source, parse_marketplace_source, parse_plugin_source
from plugman.model.trees import Tree
from plugman.plugin.components import Components
from plugman.plugin.launchers import requests_in, with_own_registry
from plugman.plugin.plugin import Plugin
from plugman.plugin.runs import HELPER, REMOTE, SCANNER, SERVER_KINDS, Run
from plugman.plugin.transform import Filter, Patch, Transform
from plugman.project.manifest import BASELINE_TABLES, MANIFEST_NAME, Baseline, Manifest
from plugman.system.documents import (
    Conflicted,
    Json,
    as_object,
    canonical_json,
    decode,
    parse_json_object,
    parse_toml,
)
from plugman.system.errors import Invalid
from plugman.system.text import without_logins

if TYPE_CHECKING:
    from plugman.project.launched import LockedPackage
    from plugman.project.shims import Shims

LOCK_NAME = "plugman.lock"
FORMAT_VERSION = 3
"""The newest format. A lock that uses none of `_FORMAT_3_KEYS` is written as format 2."""
_FORMAT_3_KEYS = frozenset(
    {
        "baselines",
        "bundled",
        "constraints",
        "required",
        "scripts",
        "uv run",
        "claude-code",
        "optional",
        "pinned-by",
    }
)
"""The keys, of the file, a plugin or a launched package, that plugman 0.2 cannot honour."""
FORMAT_REVISION = 1
"""It added the keys of `_FEATURES`. A reader reads any revision."""
_FEATURES = {
    "filter": ("include", "exclude", "filtered-entry"),
    "patch": ("patch",),
    "packages": ("packages",),
}
"""The names in a lock's `requires` that this plugman implements, and the keys that need each."""
_HEADER = "# Written by plugman. Commit this file; do not edit it.\n"
_TOP_KEYS = frozenset({"version", "revision", "requires", "baselines", "plugins", "packages"})
_FROM_FILES = (
    "version",
    "digest",
    "namespace",
    "default-enabled",
    "entry",
    "filtered-entry",
    "claude-code",
    "scanner",
    "runs",
)
"""The keys that an entry lacks if git pins it, so that an edit leaves the lock alone."""
_UNREAD = f"sha256:{'0' * 64}"
_RUN_KEYS = ("kind", "where", "name", "matcher", "command", "url", "text")
_RESTORE = "restore it from git, or delete it and run `plugman lock`"
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_T = TypeVar("_T")

FORMAT_1_SCANNER = 1
"""The revision of the scanner that wrote format 1, whose `runs` are lines of fewer kinds."""

_FORMAT_1_KINDS = ("bundle", "channel", "executable", "hook", "monitor", "permission", "setting")
_URL = re.compile(rf"{re.escape(REMOTE)}|[A-Za-z]+://")

Renames: TypeAlias = tuple[tuple[PluginId, PluginId], ...]

_PLAIN_KINDS = ("hook", "mcp", "lsp", "bundle", "monitor", "mod")


@frozen
class PluginEntry(ABC):
    """A plugin of any kind. What it runs follows from its files, and has no part in `==`."""

    _: KW_ONLY
    resolved: ResolvedSource
    version: str | None
    namespace: str
    default_enabled: bool
    dependencies: tuple[Requirement, ...]
    optional: tuple[PluginId, ...] = ()
    """Those of its `dependencies` that it can do without."""
    engine: str | None = None
    """The versions of Claude Code that it needs."""
    runs: tuple[Run, ...] = field(compare=False)
    scanner: int = field(compare=False)
    """The revision of the scanner that found `runs`."""
    lines: tuple[str, ...] = field(default=(), compare=False)
    """The `runs` of a format 1 entry, as they were written."""

    @property
    def id(self) -> PluginId:
        return self.resolved.id

    @property
    def declarations(self) -> str:
        """What its catalog entry declares to a host, as JSON."""
        return self.resolved.entry

    @property
    def pin(self) -> str:
        """The hex digits that name this copy in a pin: its commit, or else its digest."""
        return self.resolved.revision.commit or self.identity.removeprefix("sha256:")

    @property
    def required(self) -> tuple[Requirement, ...]:
        """The dependencies without which it does not load."""
        return tuple(each for each in self.dependencies if each.id not in self.optional)

    @property
    def has_current_scanner(self) -> bool:
        return self.scanner == SCANNER

    @property
    def has_newer_scanner(self) -> bool:
        return self.scanner > SCANNER

    @property
    @abstractmethod
    def identity(self) -> str:
        """What tells it from other plugins of its id, in the form of a digest."""

    @property
    @abstractmethod
    def copy_name(self) -> str:
        """The name of the folder that a host loads it from, in an environment or a seed."""

    def __str__(self) -> str:
        return f"{self.id} {self.version}" if self.version else str(self.id)

    @classmethod
    def from_files(
        cls,
        resolved: ResolvedSource,
        components: Components,
        renamed: Mapping[PluginId, PluginId],
        **own: Any,
    ) -> Self:
        """The entry that these files call for. `own` has the fields that only this kind has."""
        from plugman.plugin import scanner

        plugin = components.plugin
        dependencies = {Requirement(renamed.get(id, id), r) for id, r in plugin.dependencies}
        return cls(
            resolved=replace(resolved, marketplace=resolved.marketplace.as_locked()),
            version=resolved.released_version or plugin.version,
            namespace=plugin.namespace,
            default_enabled=plugin.default_enabled,
            dependencies=tuple(sorted(each for each in dependencies if each.id != resolved.id)),
            engine=plugin.engine,
            runs=scanner.scan(components),
            scanner=SCANNER,
            **own,
        )

    @classmethod
    def of(cls, other: "PluginEntry", **own: Any) -> Self:
        """An entry of this kind for the same plugin."""
        return cls(**{each.name: getattr(other, each.name) for each in fields(PluginEntry)}, **own)


@frozen
class EditablePlugin(PluginEntry):
    """A plugin that loads live from its author's folder, so there is nothing to check it by."""

    _: KW_ONLY
    folder: Path

    @property
    def identity(self) -> str:
        return f"sha256:{fingerprint(str(self.folder), 64)}"

    @property
    def copy_name(self) -> str:
        return f"editable-{short(self.identity)}"


class GitPin(NamedTuple):
    """Marks a plugin in the project's own repository, whose files git pins."""

    launches: tuple[str, ...]
    """The packages that its servers asked for when it was locked."""
    fault: str | None = None
    """Why it has to be locked again, as its files are now."""

    @classmethod
    def of(cls, entry: PluginEntry) -> Self:
        return cls(tuple(sorted(map(str, requests_in(entry.runs)))))


@frozen
class LockedPlugin(PluginEntry):
    """One lock entry."""

    _: KW_ONLY
    digest: str
    renames: Renames = ()
    """Dependencies that the plugin declares under another id than the one that is locked."""
    trusts: tuple[str, ...] = ()
    """The other marketplaces that its dependencies reach by its catalog's permission."""
    transform: Transform = field(default_factory=Transform)
    packages: tuple["LockedPackage", ...] = ()
    """What its servers launch, in the order of their commands."""
    git_pin: GitPin | None = field(default=None, compare=False)
    """With one, the entry is incomplete until `ProjectState.read_lock` has read its files."""

    @property
    def identity(self) -> str:
        return self.digest

    @property
    def declarations(self) -> str:
        entry = self.transform.entry or self.resolved.entry
        return canonical_json(self.shims.declare(json.loads(entry))) if self.shims else entry

    @property
    def shims(self) -> "Shims | None":
        if not self.packages:
            return None
        from plugman.project.shims import Shims

        return Shims(self.packages)

    @cached_property
    def derivation(self) -> str:
        """Tells apart the working copies of one digest. Empty for the plugin as published."""
        return Transform((*self.transform.steps, *filter(None, [self.shims]))).key

    @cached_property
    def cache_name(self) -> str:
        """The name of the folder that holds its published files."""
        version = re.sub(r"[^A-Za-z0-9.-]|^[.-]", "_", (self.version or "unversioned")[:40])
        return f"{version}-{short(self.digest)}"

    @property
    def copy_name(self) -> str:
        return "-".join(filter(None, (self.cache_name, self.derivation)))

    @classmethod
    def describe(
        cls, resolved: ResolvedSource, digest: str, components: Components, renames: Renames = ()
    ) -> Self:
        """Make the entry for a plugin that has just been fetched."""
        return cls.from_files(resolved, components, dict(renames), digest=digest, renames=renames)

    def plugin(self, published: Tree) -> Plugin:
        """The effective plugin: the published files after this entry's transform."""
        return self.transform.apply(Plugin(self.id, published, self.resolved.entry))[0]

    def patched(self, published: Tree) -> Plugin:
        """The plugin after its patch, but with every component."""
        patch = self.transform.step(Patch)
        return replace(self, transform=Transform((patch,) if patch else ())).plugin(published)

    def has_same_files(self, other: "LockedPlugin") -> bool:
        return (self.digest, self.transform) == (other.digest, other.transform)

    def recomputed(self, components: Components) -> "LockedPlugin":
        """This entry as the plugin's own files have it."""
        true = self.describe(self.resolved, self.digest, components, self.renames)
        renamed, declared = dict(self.renames), components.plugin.optional_dependencies
        optional = (Requirement(renamed.get(id, id), range_) for id, range_ in declared)
        true = true.with_optional([each for each in optional if each.id in self.optional])
        entry, steps = canonical_json(components.plugin.entry), self.transform.steps
        transform = Transform(steps, entry if steps and entry != self.resolved.entry else None)
        unlockable = with_own_registry(components.mcp_servers) if self.packages else ()
        packages = tuple(each for each in self.packages if each.request not in unlockable)
        return replace(
            true, trusts=self.trusts, transform=transform, packages=packages, git_pin=self.git_pin
        )

    def with_optional(self, taken: Sequence[Requirement]) -> "LockedPlugin":
        """Return this entry with exactly these optional dependencies."""
        if not (taken or self.optional):
            return self
        ids = {id for id, _ in taken}
        return replace(
            self,
            dependencies=tuple(sorted({*self.required, *taken})),
            optional=tuple(sorted(ids)),
            renames=tuple(each for each in self.renames if each[1] not in {*self.optional} - ids),
        )

    def with_runs_of(self, other: "LockedPlugin") -> "LockedPlugin":
        return replace(self, runs=other.runs, scanner=other.scanner, lines=other.lines)

    def mismatches(self, components: Components) -> list[str]:
        """The keys of this entry that the plugin's own files contradict."""
        return self.mismatches_with(self.recomputed(components))

    def mismatches_with(self, true: "LockedPlugin") -> list[str]:
        facts = ("version", "namespace", "default_enabled", "dependencies", "packages", "optional")
        keys = [f.replace("_", "-") for f in facts if getattr(self, f) != getattr(true, f)]
        # plugman 0.2 did not record it.
        keys += ["claude-code"] if self.engine not in (None, true.engine) else []
        keys += ["filtered-entry"] if self.transform != true.transform else []
        return [*keys, "runs"] if self.has_mismatched_runs(true) else keys

    def has_mismatched_runs(self, true: "LockedPlugin") -> bool:
        """Whether `runs` differs from `true`'s in what this entry's scanner must have found."""
        if self.scanner == true.scanner:
            # plugman 0.2 kept the hooks in front matter that a filter excludes, and listed them.
            chosen = self.transform.step(Filter) or Filter()
            gone = set(filter(chosen.excludes_run, self.runs)).difference(true.runs)
            return tuple(run for run in self.runs if run not in gone) != true.runs
        if self.has_newer_scanner:
            return not _plain_runs(true.runs) <= _plain_runs(self.runs)
        return self.scanner == FORMAT_1_SCANNER and not lines_agree(self.lines, true.runs)


def _plain_runs(runs: Iterable[Run]) -> Counter[tuple[str, str]]:
    """Count the runs that every later scanner lists too, if perhaps with other details."""
    return Counter((r.kind, r.name) for r in runs if r.kind in _PLAIN_KINDS and not r.where)


class BuiltinPlugin(LockedPlugin):
    """A plugin that ships inside plugman. It is checked by its digest, but no lock holds it."""


Lockfile: TypeAlias = Mapping[PluginId, LockedPlugin]


def parse_lock(data: bytes, where: str = LOCK_NAME) -> Lockfile:
    return _parse(data, where).plugins


@lru_cache(maxsize=4)
def read_manifest(
    manifest: bytes | None, lock: bytes | None, where: str = MANIFEST_NAME
) -> Manifest:
    """Parse a manifest, with what it inherits from the baselines that its lock records."""
    own = Manifest.parse(manifest or b"", where)
    return own.inheriting(baselines_in(lock)) if own.extends else own


def baselines_in(data: bytes | None) -> Sequence[Baseline]:
    """Return the baselines that a lock records, less any that a merge conflict disputes."""
    try:
        return _parse(data, LOCK_NAME).baselines if data else ()
    except Conflicted:
        ours, theirs = (_parse(side, LOCK_NAME).baselines for side in conflict_sides(data or b""))
        both = [*ours, *(each for each in theirs if each not in ours)]
        uses = Counter(each.address for each in both)
        return [each for each in both if uses[each.address] == 1]


def require_rewritable(data: bytes) -> None:
    """Refuse a lock of a later revision, since writing it would drop the keys that were skipped."""
    if (revision := _parse(data, LOCK_NAME).revision) > FORMAT_REVISION:
        raise Invalid(
            f"cannot change `{LOCK_NAME}`: it has format revision {revision}, and this plugman "
            f"would drop what was added after revision {FORMAT_REVISION}",
            "upgrade plugman",
        )


class _Parsed(NamedTuple):
    plugins: Lockfile
    baselines: Sequence[Baseline]
    revision: int


@lru_cache(maxsize=2)
def _parse(data: bytes, where: str) -> _Parsed:
    try:
        document = parse_toml(data, where)
    except Conflicted as error:
        hint = "run `plugman lock` to repair it, keeping the versions of both sides"
        raise Conflicted(error.message, hint) from None
    revision = _check_header(document, where)
    lock = {}
    for id, entry in entries_in(document).items():
        try:
            locked = locked_from_json(id, entry, skip_unknown=revision > FORMAT_REVISION)
        except Invalid as error:
            raise Invalid(f"`{where}` has a bad entry `{id}`: {error.message}", _RESTORE) from None
        lock[locked.id] = locked
    baselines = []
    for address, table in as_object(document.get("baselines")).items():
        with Invalid.prefixed(f"`{where}` has a bad baseline `{address}`", _RESTORE):
            baselines.append(_baseline_from_json(address, dict(as_object(table))))
    return _Parsed(lock, baselines, revision)


def entries_in(document: Json) -> Json:
    """Each plugin's table, with its part of the `packages` table inside it."""
    trees = as_object(document.get("packages"))
    return {
        id: entry | {"packages": trees[id]} if id in trees and isinstance(entry, dict) else entry
        for id, entry in as_object(document.get("plugins")).items()
    }


def _check_header(document: Json, where: str) -> int:
    """Refuse a lock that this plugman would misread, and return its format revision."""
    version, entries = document.get("version"), document.get("plugins", {})
    if type(version) is int and version > FORMAT_VERSION:
        raise Invalid(
            f"`{where}` has format version {version}, which is newer than this plugman reads "
            f"({FORMAT_VERSION})",
            "upgrade plugman",
        )
    if type(version) is not int or version < 1 or not isinstance(entries, dict):
        raise Invalid(
            f"`{where}` is not a lock: it needs `version` and a `plugins` table", _RESTORE
        )
    revision, required = document.get("revision", 0), document.get("requires", [])
    if type(revision) is not int or revision < 0 or not isinstance(required, list):
        raise Invalid(f"`{where}` has a bad `revision` or `requires`", _RESTORE)
    for feature in (each for each in required if str(each) not in _FEATURES):
        raise Invalid(
            f"`{where}` requires the feature `{feature}`, which this plugman does not have",
            "upgrade plugman",
        )
    if version > 1 and revision <= FORMAT_REVISION and (unknown := document.keys() - _TOP_KEYS):
        raise Invalid(f"`{where}` has the unknown key `{min(unknown)}`", _RESTORE)
    return revision


def format_lock(lock: Lockfile, baselines: Sequence[Baseline] = ()) -> bytes:
    # Not tomlkit, which is slow to import and to run, and whose layout may change.
    entries = {str(id): _as_written(lock[id]) for id in sorted(lock, key=str)}
    used = {key for entry in entries.values() for key in entry}
    used.update(["baselines"] if baselines else [])
    required = sorted(name for name, keys in _FEATURES.items() if used.intersection(keys))
    # A lock with no key of a later revision stays one that an older plugman can change.
    revision = FORMAT_REVISION if required else 0
    trees = {id: entry.pop("packages", {}) for id, entry in entries.items()}
    used.update(key for tree in trees.values() for table in tree.values() for key in table)
    used.update("uv run" for tree in trees.values() for key in tree if key.startswith("uv run "))
    version = 3 if used & _FORMAT_3_KEYS else 2
    text = [_HEADER, f"version = {version}\n", f"revision = {revision}\n"]
    if required:
        text.append(f"requires = {inline_toml(required)}\n")
    for address, source, at, tables in sorted(baselines, key=lambda each: each.address):
        pin = {"source": source.to_json(), **at._asdict()}
        for name, table in {"": pin, **{f".{n}": tables[n] for n in BASELINE_TABLES}}.items():
            rows = [f"{_key(k)} = {inline_toml(v)}\n" for k, v in table.items() if v is not None]
            text += (f"\n[baselines.{inline_toml(address)}{name}]\n", *rows) if rows else ()
    for id, entry in entries.items():
        text.append(f"\n[plugins.{inline_toml(id)}]\n")
        text += starmap(_key_lines, entry.items())
    # Last, since they are long and nobody reads them.
    for id, by_command in trees.items():
        for command, table in by_command.items():
            text.append(f"\n[packages.{inline_toml(id)}.{inline_toml(command)}]\n")
            rows = table.pop("tree")
            text += starmap(_key_lines, table.items())
            # Literal strings, which parse several times faster.
            text += ("tree = [\n", *(f"  '{row}',\n" for row in rows), "]\n")
    return "".join(text).encode()


def _key_lines(key: str, value: Any) -> str:
    """Spell a key and its value, with a line for each item of a list."""
    if not isinstance(value, list):
        return f"{key} = {inline_toml(value)}\n"
    return "".join([f"{key} = [\n", *(f"  {inline_toml(each)},\n" for each in value), "]\n"])


def conflict_sides(data: bytes) -> tuple[bytes, bytes]:
    """The file as each side of a merge conflict would have it."""
    ours: list[str] = []
    theirs: list[str] = []
    targets = {"<<<<<<<": [ours], "|||||||": [], "=======": [theirs], ">>>>>>>": [ours, theirs]}
    current = [ours, theirs]
    for line in decode(data, LOCK_NAME).split("\n"):
        if line[:7] in targets:
            current = targets[line[:7]]
        else:
            for side in current:
                side.append(f"{line}\n")
    return "".join(ours).encode(), "".join(theirs).encode()


def _as_written(locked: LockedPlugin) -> Json:
    """Return an entry's table in the lock file."""
    entry = locked_to_json(locked)
    if locked.git_pin is None:
        return entry
    launches = {"launches": list(locked.git_pin.launches)} if locked.git_pin.launches else {}
    return {
        "pinned-by": "git",
        **launches,
        **{k: v for k, v in entry.items() if k not in _FROM_FILES},
    }


def locked_to_json(locked: LockedPlugin) -> Json:
    resolved, has_lines = locked.resolved, locked.scanner == FORMAT_1_SCANNER
    entry = {
        "version": locked.version,
        "digest": locked.digest,
        **resolved.revision._asdict(),
        "catalog": resolved.catalog,
        "namespace": None if locked.namespace == resolved.id.name else locked.namespace,
        "default-enabled": None if locked.default_enabled else False,
        "entry": None if resolved.entry == "{}" else resolved.entry,
        "dependencies": [str(each) for each in locked.dependencies],
        "optional": [str(id) for id in locked.optional],
        "claude-code": locked.engine,
        "renames": {str(old): str(new) for old, new in locked.renames},
        "trusts": list(locked.trusts),
        **_transform_to_json(locked.transform),
        "scanner": None if has_lines else locked.scanner,
        "runs": list(locked.lines if has_lines else map(_run_to_json, locked.runs)),
        # Lines that seldom change come last, so that git merges changes to neighbouring entries.
        "source": resolved.source.to_json(),
        "marketplace": resolved.marketplace.to_json(),
        "packages": {str(each.request): each.to_json() for each in locked.packages},
    }
    return {key: value for key, value in entry.items() if value not in (None, [], {})}


def locked_from_json(name: str, entry: Any, *, skip_unknown: bool = False) -> LockedPlugin:
    if not isinstance(entry, dict):
        raise Invalid("it is not a table")
    fields = dict(entry)
    resolved = _resolved_from_json(PluginId.parse(name), fields)
    git_pin = None
    if (pinned_by := fields.pop("pinned-by", None)) is not None:
        if pinned_by != "git" or not resolved.is_live:
            raise Invalid('`pinned-by` must be `"git"`, and is only for a folder of the project')
        git_pin = GitPin(tuple(_strings(fields, "launches")), "its files have not been read")
    digest = _take(fields, "digest", str) or (_UNREAD if git_pin else "")
    if not DIGEST.fullmatch(digest):
        raise Invalid("`digest` must be `sha256:` and 64 hex digits")
    renames = (_take(fields, "renames", dict) or {}).items()
    scanner, lines = fields.pop("scanner", FORMAT_1_SCANNER), []
    if type(scanner) is not int or scanner < FORMAT_1_SCANNER:
        raise Invalid("`scanner` must be a whole number from 1 up")
    if scanner == FORMAT_1_SCANNER:
        lines = sorted(_strings(fields, "runs"))
        runs = [parse_line(line) for line in lines]
    else:
        runs = [_run_from_json(run, skip_unknown) for run in _take(fields, "runs", list) or []]
    locked = LockedPlugin(
        resolved=resolved,
        digest=digest,
        version=_take(fields, "version", str),
        namespace=_take(fields, "namespace", str) or resolved.id.name,
        default_enabled=_take(fields, "default-enabled", bool) is not False,
        dependencies=tuple(sorted(map(Requirement.parse, _strings(fields, "dependencies")))),
        optional=tuple(sorted(map(PluginId.parse, _strings(fields, "optional")))),
        engine=_take(fields, "claude-code", str),
        renames=tuple(sorted((PluginId.parse(a), PluginId.parse(str(b))) for a, b in renames)),
        trusts=tuple(sorted(check_name(n, "marketplace") for n in _strings(fields, "trusts"))),
        transform=_transform_from_json(fields),
        packages=tuple(_packages_from_json(fields, skip_unknown)),
        runs=tuple(sorted(runs)),
        scanner=scanner,
        lines=tuple(lines),
        git_pin=git_pin,
    )
    if fields and not skip_unknown:
        raise Invalid(f"the key `{min(fields)}` is unknown")
    return locked


def _baseline_from_json(address: str, fields: Json) -> Baseline:
    source = parse_marketplace_source(fields.pop("source", None))
    revision = Revision(*(_take(fields, key, str) for key in Revision._fields))
    revision.check_for(source)
    tables = {name: _take(fields, name, dict) or {} for name in BASELINE_TABLES}
    for name, table in tables.items():
        kind = str if name in ("digests", "patches") else dict
        if not all(isinstance(each, kind) for each in table.values()):
            raise Invalid(f"`{name}` has the wrong type")
    return Baseline(address, source, revision, tables)


def _transform_to_json(transform: Transform) -> Json:
    chosen, patch = transform.step(Filter), transform.step(Patch)
    # On one line, so that git never merges two patches into a third.
    pinned = patch and {"digest": patch.digest, "text": patch.text}
    return {**(chosen.inputs if chosen else {}), "filtered-entry": transform.entry, "patch": pinned}


def _packages_from_json(fields: Json, skip_unknown: bool) -> Iterator["LockedPackage"]:
    for command, table in sorted((_take(fields, "packages", dict) or {}).items()):
        from plugman.project.launched import LockedPackage

        yield LockedPackage.from_json(command, table, skip_unknown=skip_unknown)


def _transform_from_json(fields: Json) -> Transform:
    chosen = Filter.parse(fields.pop("include", None), fields.pop("exclude", None))
    patch = None
    if (pinned := _take(fields, "patch", dict)) is not None:
        patch = Patch(str(pinned.get("text")))
        if patch.digest != pinned.get("digest"):
            raise Invalid("the `text` of its `patch` does not have that `digest`")
    if (entry := _take(fields, "filtered-entry", str)) is not None:
        parse_json_object(entry, "filtered-entry")
    return Transform(tuple(step for step in (patch, chosen) if step), entry)


def _run_to_json(run: Run) -> Json:
    values = {key: getattr(run, key) for key in _RUN_KEYS} | {"command": list(run.command)}
    return {key: value for key, value in values.items() if value}


def _run_from_json(table: Any, skip_unknown: bool) -> Run:
    if not isinstance(table, dict) or not table.get("kind"):
        raise Invalid("each of its `runs` must be a table with a `kind`")
    fields = dict(table)
    command = tuple(_strings(fields, "command"))
    texts = {key: _take(fields, key, str) or "" for key in _RUN_KEYS if key != "command"}
    if fields and not skip_unknown:
        raise Invalid(f"the key `{min(fields)}` in `runs` is unknown")
    return Run(command=command, **texts)


def _resolved_from_json(id: PluginId, fields: Json) -> ResolvedSource:
    resolved = ResolvedSource(
        id,
        parse_locked_source(fields.pop("marketplace", None)),
        parse_plugin_source(fields.pop("source", None)),
        Revision(*(_take(fields, key, str) for key in Revision._fields)),
        _take(fields, "catalog", str),
        _take(fields, "entry", str) or "{}",
    )
    parse_json_object(resolved.entry, "entry")
    resolved.check()
    return resolved


def _take(fields: Json, key: str, kind: type[_T]) -> _T | None:
    value = fields.pop(key, None)
    if value is not None and not isinstance(value, kind):
        raise Invalid(f"`{key}` has the wrong type")
    return value


def _strings(fields: Json, key: str) -> list[str]:
    values = _take(fields, key, list) or []
    if not all(isinstance(each, str) for each in values):
        raise Invalid(f"`{key}` must be a list of strings")
    return values


def inline_toml(value: Any) -> str:
    """Spell a value as TOML on one line."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {inline_toml(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline_toml, value))}]"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    # JSON's strings and booleans are TOML's too. No character may hide from a reviewer.
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else "".join(map(_visible, text))


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else inline_toml(key)


def _visible(character: str) -> str:
    if character.isprintable():
        return character
    return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"


def parse_line(line: str) -> Run:
    """Parse one line of the `runs` of format 1."""
    head, _, text = line.partition(": ")
    kind, _, name = head.partition(" ")
    if head == "mcp bundle":
        return Run("bundle", text=text)
    if kind not in SERVER_KINDS:
        return Run(kind, name, text)
    name = "" if name == "%" else re.sub(r"%([0-9A-F]{4})", lambda m: chr(int(m[1], 16)), name)
    if _URL.match(text):
        url, _, helper = text.removeprefix(REMOTE).partition(HELPER)
        return Run(kind, name, helper, url=url)
    with suppress(ValueError):
        return Run(kind, name, command=tuple(shlex.split(text)))
    return Run(kind, name, text)


def lines_agree(lines: Iterable[str], scanned: Iterable[Run]) -> bool:
    """Whether these are the lines that format 1 has for a plugin that runs this."""
    listed = (
        run for run in scanned if run.kind in _FORMAT_1_KINDS + SERVER_KINDS and not run.where
    )
    return set(map(_comparable, lines)) == {_comparable(str(run)) for run in listed}


def _comparable(line: str) -> Run:
    """Parse a line without its credentials, which format 1 cut out and a run now masks."""
    return parse_line(without_logins(line).rstrip(": "))
