"""The kinds of plugin that an environment holds: locked, built-in and editable.

file.py reads and writes lock entries, and lockfile-spec.md specifies them.
"""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

from plugman.model.documents import canonical_json
from plugman.model.frozen import frozen
from plugman.model.ids import PluginId, Requirement
from plugman.model.lock import format1
from plugman.model.packages.locked import LockedPackage
from plugman.model.packages.request import with_own_registry
from plugman.model.packages.shims import Shims
from plugman.model.plugin.components import Components
from plugman.model.plugin.patch import Patch
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.runs import SCANNER, Run
from plugman.model.plugin.transform import Transform
from plugman.model.resolved_source import ResolvedSource
from plugman.model.tree.digest import fingerprint, short
from plugman.model.tree.files import Tree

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
        from plugman.model.plugin import scanner

        plugin = components.plugin
        dependencies = {Requirement(renamed.get(id, id), r) for id, r in plugin.dependencies}
        return cls(
            resolved=replace(resolved, marketplace=resolved.marketplace.as_locked()),
            version=resolved.released_version or plugin.version,
            namespace=plugin.namespace,
            default_enabled=plugin.default_enabled,
            dependencies=tuple(sorted(each for each in dependencies if each.id != resolved.id)),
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
    packages: tuple[LockedPackage, ...] = ()
    """What its servers launch, in the order of their commands."""

    @property
    def identity(self) -> str:
        return self.digest

    @property
    def declarations(self) -> str:
        entry = self.transform.entry or self.resolved.entry
        return canonical_json(self.shims.declare(json.loads(entry))) if self.shims else entry

    @property
    def shims(self) -> Shims | None:
        return Shims(self.packages) if self.packages else None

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
        return cls.from_files(resolved, components, dict(renames), digest=digest, renames=renames)

    def plugin(self, published: Tree) -> Plugin:
        """The effective plugin: the published files after this entry's transform."""
        return self.transform.apply(Plugin(self.id, published, self.resolved.entry))[0]

    def patched(self, published: Tree) -> Plugin:
        """After its patch, but with every component."""
        patch = self.transform.step(Patch)
        return replace(self, transform=Transform((patch,) if patch else ())).plugin(published)

    def has_same_files(self, other: "LockedPlugin") -> bool:
        return (self.digest, self.transform) == (other.digest, other.transform)

    def recomputed(self, components: Components) -> "LockedPlugin":
        """This entry as the plugin's own files have it."""
        true = self.describe(self.resolved, self.digest, components, self.renames)
        entry, steps = canonical_json(components.plugin.entry), self.transform.steps
        transform = Transform(steps, entry if steps and entry != self.resolved.entry else None)
        unlockable = with_own_registry(components.mcp_servers) if self.packages else ()
        packages = tuple(each for each in self.packages if each.request not in unlockable)
        return replace(true, trusts=self.trusts, transform=transform, packages=packages)

    def with_runs_of(self, other: "LockedPlugin") -> "LockedPlugin":
        return replace(self, runs=other.runs, scanner=other.scanner, lines=other.lines)

    def mismatches(self, components: Components) -> list[str]:
        """The keys of this entry that the plugin's own files contradict."""
        return self.mismatches_with(self.recomputed(components))

    def mismatches_with(self, true: "LockedPlugin") -> list[str]:
        facts = ("version", "namespace", "default_enabled", "dependencies", "packages")
        keys = [f.replace("_", "-") for f in facts if getattr(self, f) != getattr(true, f)]
        keys += ["filtered-entry"] if self.transform != true.transform else []
        return [*keys, "runs"] if self.has_mismatched_runs(true) else keys

    def has_mismatched_runs(self, true: "LockedPlugin") -> bool:
        """Only what its own scanner must have found can be held against an entry."""
        if self.scanner == true.scanner:
            return self.runs != true.runs
        if self.has_newer_scanner:
            return not _plain_runs(true.runs) <= _plain_runs(self.runs)
        return self.scanner == format1.SCANNER and not format1.lines_agree(self.lines, true.runs)


def _plain_runs(runs: Iterable[Run]) -> Counter[tuple[str, str]]:
    """What every later scanner lists too, though it may spell the details otherwise."""
    return Counter((r.kind, r.name) for r in runs if r.kind in _PLAIN_KINDS and not r.where)


class BuiltinPlugin(LockedPlugin):
    """A plugin that ships inside plugman. It is checked by its digest, but no lock holds it."""


Lockfile: TypeAlias = Mapping[PluginId, LockedPlugin]
