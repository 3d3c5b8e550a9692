"""Lock entries. file.py reads and writes them; lockfile-spec.md specifies them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from plugman.model.ids import PluginId, Requirement
from plugman.model.lock import format1
from plugman.model.plugin import scanner
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.runs import Run
from plugman.model.plugin.transform import Transform
from plugman.model.resolved_source import ResolvedSource
from plugman.model.tree.digest import short
from plugman.model.tree.files import Tree

Renames: TypeAlias = tuple[tuple[PluginId, PluginId], ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class LockedPlugin:
    """One lock entry. What it runs follows from its digest, and has no part in `==`."""

    resolved: ResolvedSource
    digest: str
    version: str | None
    namespace: str
    default_enabled: bool
    dependencies: tuple[Requirement, ...]
    runs: tuple[Run, ...] = field(compare=False)
    scanner: int = field(compare=False)
    """The revision of the scanner that found `runs`."""
    lines: tuple[str, ...] = field(default=(), compare=False)
    """The `runs` of a format 1 entry, as they were written."""
    renames: Renames = ()
    """Dependencies that the plugin declares under another id than the one that is locked."""
    trusts: tuple[str, ...] = ()
    """The other marketplaces that its dependencies reach by its catalog's permission."""
    transform: Transform = field(default_factory=Transform)
    editable: str | None = None
    """The author's folder that it loads from, live. No lock holds such a block."""

    @property
    def id(self) -> PluginId:
        return self.resolved.id

    @property
    def cache_name(self) -> str:
        """The name of the folder that holds its published files."""
        version = re.sub(r"[^A-Za-z0-9.-]|^[.-]", "_", (self.version or "unversioned")[:40])
        return f"{version}-{short(self.digest)}"

    @property
    def copy_name(self) -> str:
        """The name of its working copy's folder, in an environment or a seed."""
        return "-".join(filter(None, (self.cache_name, self.transform.key)))

    @property
    def has_current_scanner(self) -> bool:
        return self.scanner == scanner.REVISION

    @property
    def has_newer_scanner(self) -> bool:
        return self.scanner > scanner.REVISION

    def __str__(self) -> str:
        return f"{self.id} {self.version}" if self.version else str(self.id)

    @classmethod
    def describe(
        cls, resolved: ResolvedSource, digest: str, components: Components, renames: Renames = ()
    ) -> "LockedPlugin":
        """The entry that these files call for."""
        plugin, renamed = components.plugin, dict(renames)
        dependencies = {Requirement(renamed.get(id, id), r) for id, r in plugin.dependencies}
        return cls(
            resolved=replace(resolved, marketplace=resolved.marketplace.as_locked()),
            digest=digest,
            version=resolved.released_version or plugin.version,
            namespace=plugin.namespace,
            default_enabled=plugin.default_enabled,
            dependencies=tuple(sorted(each for each in dependencies if each.id != resolved.id)),
            runs=scanner.scan(components),
            scanner=scanner.REVISION,
            renames=renames,
        )

    def plugin(self, published: Tree) -> Plugin:
        """The effective plugin: the published files after this entry's transform."""
        return self.transform.apply(Plugin(self.id, published, self.resolved.entry))[0]

    def recomputed(self, components: Components) -> "LockedPlugin":
        """This entry as the plugin's own files have it."""
        true = self.describe(self.resolved, self.digest, components, self.renames)
        return replace(true, trusts=self.trusts, transform=self.transform)

    def with_runs_of(self, other: "LockedPlugin") -> "LockedPlugin":
        return replace(self, runs=other.runs, scanner=other.scanner, lines=other.lines)

    def mismatches(self, components: Components) -> list[str]:
        """The keys of this entry that the plugin's own files contradict."""
        return self.false_keys(self.recomputed(components))

    def false_keys(self, true: "LockedPlugin") -> list[str]:
        facts = ("version", "namespace", "default_enabled", "dependencies")
        keys = [f.replace("_", "-") for f in facts if getattr(self, f) != getattr(true, f)]
        return [*keys, "runs"] if self.has_false_runs(true) else keys

    def has_false_runs(self, true: "LockedPlugin") -> bool:
        """Only what its own scanner would have found can be held against an entry."""
        if self.scanner == true.scanner:
            return self.runs != true.runs
        return self.scanner == format1.SCANNER and not format1.lines_agree(self.lines, true.runs)


Lockfile: TypeAlias = Mapping[PluginId, LockedPlugin]
