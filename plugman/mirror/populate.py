"""Copying plugins, and the packages that their servers launch, into a mirror."""

import shlex
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from plugman.context import ProjectState
from plugman.mirror.writer import Writer
from plugman.model.catalog import CatalogEntry, ResolvedSource, Revision
from plugman.model.diagnostics import Diagnostic
from plugman.model.digest import Artifact, Records, plugin_digest
from plugman.model.folders import measure
from plugman.model.ids import Aliases, Banned, PluginId, SearchDepth, precedence
from plugman.packages.node import named_packages
from plugman.plugin.components import Components, remote_bundles
from plugman.plugin.launchers import PackageRequest, parse_launch
from plugman.plugin.plugin import Plugin
from plugman.policy.bans import digests_of
from plugman.policy.rules import PolicyViolation
from plugman.policy.violations import refusal, violations
from plugman.project.launched import LockedPackage, Platform, Unservable
from plugman.project.lint import lockable_launches, start_up_downloads
from plugman.project.lock import LOCK_NAME, LockedPlugin
from plugman.resolve.packages import resolve_tree
from plugman.sources.base import Extracted, Marketplace, Pinned
from plugman.sources.fetch import Fetcher
from plugman.sources.mirror_records import Copy, Pointer, StartUp, VersionList, source_key
from plugman.sources.upstream import Upstream
from plugman.store.cache import WrongDigest
from plugman.store.project import Project
from plugman.system.errors import Invalid, PlugmanError, Reporter
from plugman.system.threads import in_parallel

_FORBIDDEN = (PolicyViolation, Banned)
_REPORT_SECONDS = 2
# An index keeps a process for each repository that it has read, and each release's catalog.
_REPOSITORIES_AT_ONCE = 64
_ENTRIES_AT_ONCE = 100_000
# Once the files are fetched, more threads only wait for the interpreter.
_PACKERS = 2


class BuildProgress:
    """Counts a build's plugins and collects its failures. Called from any thread."""

    def __init__(self, reporter: Reporter) -> None:
        self.failures: dict[str, Diagnostic] = {}
        self.refused: set[str] = set()
        self.unserved: set[tuple[str, str]] = set()
        """A plugin's id, and something that it needs and the mirror cannot hold."""
        self.in_project: dict[PluginId, list[StartUp]] = {}
        """Of the plugins that get no copy."""
        self._reporter = reporter
        self._expected = self._done = 0
        self._reported = time.monotonic()

    def expect(self, number: int) -> None:
        self._expected += number

    def advance(self, number: int = 1) -> None:
        self._done += number
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._reporter.note(f"mirrored {self._done:,} of {self._expected:,} plugins")

    @contextmanager
    def attempt(
        self, label: str, id: PluginId | None = None, *, is_locked: bool = False
    ) -> Iterator[None]:
        """Run one step, recording its failure so that the build goes on.

        What policy forbids is merely left out, unless a lock needs it.
        """
        try:
            with self._reporter.activity(f"Mirroring {label}"):
                yield
        except PlugmanError as error:
            if isinstance(error, _FORBIDDEN) and not is_locked:
                self.refused.add(label)
                self._reporter.note(f"left out {label}: {' '.join(error.details) or error.message}")
            else:
                self.fail(label, id, error)

    def note_unserved(self, id: PluginId, reasons: Iterable[str]) -> None:
        self.unserved.update((str(id), each) for each in reasons)

    def fail(self, label: str, id: PluginId | None, error: PlugmanError) -> None:
        code = "invalid" if isinstance(error, Invalid) else "unreachable"
        if isinstance(error, _FORBIDDEN):
            code = "policy"
        self.failures[label] = Diagnostic(code, f"cannot mirror {label}: {error.message}", id)


class MirrorEntry(NamedTuple):
    """A lock's entry, with the means to fetch it."""

    locked: LockedPlugin
    fetcher: Fetcher
    """For the entry's own marketplace, with the full source if a manifest gives it."""

    @property
    def pinned(self) -> Pinned:
        return self.fetcher.pinned(self.locked)


class NamedLock(NamedTuple):
    fetcher: Fetcher
    entries: list[MirrorEntry]


def read_locks(state: ProjectState, paths: Sequence[Path]) -> Iterator[NamedLock]:
    """Read each lock, given as a file or its folder. It needs no manifest beside it."""
    for path in paths:
        file = path / LOCK_NAME if path.is_dir() else path
        if not file.is_file():
            raise Invalid(f"there is no lock at `{file}`", "run `plugman lock` to create one")
        fetcher = Fetcher.of(owner := state.for_project(Project.at(file.parent, state.home)))
        entries = []
        for locked in owner.read_lock(file.read_bytes(), str(file)).values():
            name, source = locked.id.marketplace, locked.resolved.marketplace
            if (declared := fetcher.marketplaces.get(name)) and declared.as_locked() == source:
                source = declared
            entries.append(MirrorEntry(locked, fetcher.with_marketplaces({name: source})))
        yield NamedLock(fetcher, entries)


class _Task(NamedTuple):
    """One version of a plugin to examine. Its pointer goes into `table[key]`."""

    label: str
    resolved: ResolvedSource
    versions: VersionList
    table: dict[str, Pointer]
    key: str
    is_release: bool


class Populator:
    """Copies one batch of plugins into a mirror, and records what upstream offers."""

    def __init__(self, fetcher: Fetcher, writer: Writer, progress: BuildProgress) -> None:
        self._fetcher = fetcher
        self._writer = writer
        self._progress = progress
        self._index = fetcher.index
        self._reporter = fetcher.reporter
        self._catalogs_read = 0

    def survey(
        self, marketplace: Marketplace, waiting: deque[CatalogEntry], *, store: bool
    ) -> None:
        """Take one batch of plugins, record what upstream offers, and with `store` copy it all."""

        def plan(entry: CatalogEntry) -> list[_Task]:
            id = PluginId(entry.name, marketplace.name)
            tasks: list[_Task] = []
            with self._progress.attempt(str(id), id):
                for task in self._tasks(marketplace, entry, store):
                    if not self._is_done(task, store):
                        tasks.append(task)
            return tasks

        def run(tasks: list[_Task]) -> None:
            for task in tasks:
                with self._progress.attempt(task.label, task.resolved.id):
                    self._examine(task, store, marketplace.catalog.name)
            self._progress.advance()

        # From the catalog, a new index learns which credentials its entries have.
        self._index.marketplace(marketplace.name, marketplace.source, marketplace.revision)
        plans: list[list[_Task]] = []
        outside: list[CatalogEntry] = []
        catalogs = _ENTRIES_AT_ONCE // (len(marketplace.catalog.entries) + 1)
        while waiting and len(outside) < _REPOSITORIES_AT_ONCE and self._catalogs_read <= catalogs:
            if (entry := waiting.popleft()).source.is_relative:
                plans.append(plan(entry))
            else:
                outside.append(entry)
        plans += in_parallel(plan, outside)
        self._progress.advance(plans.count([]))
        self._index.prefetch(task.resolved for tasks in plans for task in tasks)
        in_parallel(run, filter(None, plans), _PACKERS)

    def add_locked(self, pin: Pinned, content: Extracted) -> None:
        """Add a locked plugin's files, which must have the lock's digest."""
        measured = measure(content.tree)
        if (digest := plugin_digest(measured, pin.entry)) != pin.digest:
            raise WrongDigest(f"its digest is {digest}, but the lock says {pin.digest}")
        self._add(pin, content, measured, digest)

    def _tasks(self, marketplace: Marketplace, entry: CatalogEntry, store: bool) -> Iterator[_Task]:
        """Yield a task for an entry's current copy, and for each release that needs one."""
        id, origin = PluginId(entry.name, marketplace.name), entry.source.origin(marketplace.source)
        versions, key = self._writer.versions(origin, entry.name), source_key(origin)
        current = self._index.current(marketplace, entry)
        if entry.source.is_relative:
            table = self._writer.marketplace(marketplace.source).current
            yield _Task(str(id), current, versions, table, entry.name, False)
        else:
            yield _Task(str(id), current, versions, versions.current, key, False)
        releases = self._index.releases(marketplace, entry, SearchDepth.RELEASES)
        known = versions.releases.get(key, {})
        table = versions.releases[key] = {v: known.get(v) or Pointer() for v, *_ in releases}
        held = {copy.version for copy in versions.copies.values()}
        is_inside = entry.source.is_relative
        for version, find, revision in releases:
            if is_inside and self._is_unchanged(marketplace, versions, table[version], revision):
                continue
            if store or version in held:
                self._catalogs_read += is_inside
                with self._progress.attempt(f"{id} {version}", id):
                    try:
                        resolved = find()
                    except Invalid as error:
                        table[version] = self._passed_over(f"{id} {version}", Pointer(), error)
                        continue
                    if resolved.source.is_relative:
                        self._add_catalog_of(resolved)
                    yield _Task(f"{id} {version}", resolved, versions, table, version, True)

    def _is_unchanged(
        self, marketplace: Marketplace, versions: VersionList, known: Pointer, now: Revision | None
    ) -> bool:
        """Return whether a release inside a marketplace is held, and its tag has not moved."""
        return (
            now is not None
            and known.revision == now
            and self._has_scanned(versions, known.digest)
            and self._writer.holds_catalog(marketplace.source, now.label)
            and versions.copies[known.digest or ""].unbundled is None
            and not self._fetcher.policy.bans
        )

    def _has_scanned(self, versions: VersionList, digest: str | None) -> bool:
        is_held = self._writer.holds(versions, digest)
        return is_held and versions.copies[digest or ""].start_up is not None

    def _add_catalog_of(self, resolved: ResolvedSource) -> None:
        if not self._writer.holds_catalog(resolved.marketplace, resolved.catalog):
            then = self._index.marketplace(
                resolved.id.marketplace, resolved.marketplace, resolved.revision
            )
            self._writer.add_catalog(then)

    def _is_done(self, task: _Task, store: bool) -> bool:
        """Return whether an earlier build did this task, and nothing has changed since."""
        known = task.table.get(task.key)
        if known is None or known.digest is None or task.resolved.is_live:
            return False
        if not known.is_of(task.resolved):
            return False
        if not self._writer.holds(task.versions, known.digest):
            is_described = task.is_release or known.version is not None
            return not store and known.digest not in task.versions.copies and is_described
        copy = task.versions.copies[known.digest]
        if self._fetcher.policy.bans.judge_release(task.resolved.id, copy.version, known.digest):
            return False
        is_whole = not store or copy.start_up is not None
        return is_whole and copy.entry == task.resolved.entry and copy.unbundled is None

    def _examine(self, task: _Task, store: bool, catalog_name: str) -> None:
        """Read one version from upstream, and record its digest, or why it cannot be used."""
        pointer = Pointer.to(task.resolved)
        try:
            content = self._index.content(task.resolved)
            measured = measure(content.tree)
            digest = plugin_digest(measured, task.resolved.entry)
            if store:
                self._add(task.resolved, content, measured, digest, catalog_name)
            pointer.digest = digest
            if not task.is_release:
                plugin = Plugin(task.resolved.id, content.tree, task.resolved.entry)
                # None would mean that nobody has looked, and the next build would fetch it again.
                pointer.version = plugin.version or ""
        except Banned as error:
            # Clients pass over it, as they would upstream.
            task.table[task.key] = pointer.model_copy(update={"ban": error.message})
            raise
        except Invalid as error:
            if not task.is_release:
                task.table[task.key] = pointer.model_copy(update={"fault": error.message})
                raise
            pointer = self._passed_over(task.label, pointer, error)
        task.table[task.key] = pointer

    def _add(
        self,
        resolved: ResolvedSource,
        content: Extracted,
        measured: Records,
        digest: str,
        catalog_name: str | None = None,
    ) -> None:
        """Add a plugin's files, or raise if policy forbids them.

        Given the name that its catalog has, it also describes them while they are in memory.
        """
        versions = self._writer.versions(resolved.origin, resolved.id.name)
        if self._has_scanned(versions, digest) and not self._fetcher.policy.bans:
            return
        plugin = Plugin(resolved.id, content.tree, resolved.entry)
        locked = LockedPlugin.describe(resolved, digest, components := Components(plugin))
        policy, marketplaces = self._fetcher.policy, self._fetcher.marketplaces
        if found := violations(policy, marketplaces, {resolved.id: locked}, {}):
            raise refusal(found)
        if ban := policy.bans.judge(locked, Aliases(digests=digests_of(locked, measured))):
            raise Banned(ban.verdict(locked))
        if self._has_scanned(versions, digest):
            return
        packages = self._add_packages(plugin)
        requests, downloads = lockable_launches(locked, components)
        start_up = StartUp(launches=sorted(map(str, requests)), downloads=downloads)
        if resolved.origin.travels_with_project:
            self._progress.in_project.setdefault(resolved.id, []).append(start_up)
            versions.packages = sorted({*versions.packages, *packages})
        else:
            own, bundles = f"@{resolved.id.marketplace}", remote_bundles(plugin)
            rest = {path: record for path, record in measured.items() if path not in bundles}
            copy = versions.copies[digest] = Copy(
                archive=self._writer.add_archive(digest, resolved.entry, content.tree, measured),
                entry=resolved.entry,
                version=locked.version,
                dependencies=sorted({str(id).removesuffix(own) for id, _ in locked.dependencies}),
                packages=packages,
                warnings=content.warnings,
                unbundled=plugin_digest(rest, resolved.entry) if bundles else None,
                start_up=start_up,
            )
            if catalog_name:
                listed = Plugin(
                    PluginId(resolved.id.name, catalog_name), plugin.tree, resolved.entry
                )
                with suppress(Invalid):  # `add_summaries` tries again, and reports it.
                    self._writer.add_summary(copy, listed, locked.runs)
            if not resolved.revision.tag:
                copy.revision, copy.listed_at = resolved.revision, resolved.catalog_revision
                copy.serial = max(each.serial for each in versions.copies.values()) + 1

    def _add_packages(self, plugin: Plugin) -> list[str]:
        """Add the plugin's Node packages, and return their integrities."""
        try:
            packages = named_packages(self._fetcher, plugin.tree)
        except Invalid as error:
            # It fails in the same way from upstream.
            self._reporter.warn(
                f"{plugin.id} is mirrored without its Node packages: {error.message}"
            )
            return []
        add = partial(self._writer.add_artifact, fetch=self._fetcher.artifact)
        try:
            return sorted(set(in_parallel(add, packages)))
        except Invalid as error:
            # The registry's error is not the plugin's, so it must not be recorded as one.
            raise PlugmanError(error.message, *error.hints) from None

    def _passed_over(self, label: str, pointer: Pointer, error: Invalid) -> Pointer:
        """Mark a release as broken, so that clients skip it as they would upstream."""
        self._reporter.warn(f"passed over {label}: {error.message}")
        return pointer.model_copy(update={"fault": error.message})


class WheelTargets(NamedTuple):
    """The platforms and Pythons that a mirror holds wheels for."""

    platforms: Sequence[Platform]
    pythons: Sequence[str]
    """Empty for whichever a tree has wheels for."""

    def wheels(self, tree: LockedPackage) -> tuple[set[Artifact], list[str]]:
        """Return every wheel that these machines may choose, and why some cannot run the tree."""
        supported = list(filter(tree.supports, self.pythons or tree.pythons))
        wheels, gaps = set[Artifact](), []
        if unsupported := [each for each in self.pythons if each not in supported]:
            gaps.append(f"it needs Python {tree.python}, not {' or '.join(unsupported)}")
        for platform in self.platforms:
            lacking = []
            for python in supported:
                try:
                    # Which wheel a machine takes depends on its glibc or macOS, so all are kept.
                    wheels.update(*tree.files_for(platform.target(python)))
                    # A marker may tell the first patch release from the last.
                    with suppress(Unservable):
                        wheels.update(*tree.files_for(platform.target(python, micro=0)))
                except Invalid as error:
                    lacking.append(error.message)
            gaps += lacking if self.pythons else lacking[:1] * (len(lacking) == len(supported))
        return wheels, gaps


class PackagePopulator:
    """Copies the npm and PyPI packages that servers launch into a mirror."""

    def __init__(self, writer: Writer, progress: BuildProgress, targets: WheelTargets) -> None:
        self._writer = writer
        self._progress = progress
        self._targets = targets
        self._resolved: dict[PackageRequest, list[str]] = {}
        """What upstream was asked for in this build, with what keeps each from being installed."""

    def add_locked(self, entry: MirrorEntry) -> None:
        """Add the package trees that a lock holds for one plugin."""
        locked, fetcher = entry
        for tree in locked.packages:
            with self._progress.attempt(f"{tree} for {locked.id}", locked.id, is_locked=True):
                self._progress.note_unserved(locked.id, self._add_files(fetcher, tree))
                self._offer(fetcher, tree)
        if locked.runs:
            with self._progress.attempt(str(locked), locked.id, is_locked=True):
                self._name_downloads(entry)

    def add_latest(self, fetcher: Fetcher, id: PluginId, commands: Iterable[str]) -> None:
        """Add the packages that upstream now resolves each launcher's command to."""
        for command in sorted(commands):
            if (launch := parse_launch(shlex.split(command))) is None:
                continue
            with self._progress.attempt(f"`{command}` for {id}", id):
                if launch.request not in self._resolved:
                    self._resolved[launch.request] = self._add_resolved(fetcher, launch.request)
                self._progress.note_unserved(id, self._resolved[launch.request])

    def _add_resolved(self, fetcher: Fetcher, request: PackageRequest) -> list[str]:
        """Add and offer one request's tree. Return what keeps it from being installed."""
        record, cannot = self._writer.launch(request), f"`{request}` cannot be locked"
        try:
            tree = fetcher.index.packages(request)
        except Invalid as error:
            record.tree, record.fault, record.hints = None, error.message, list(error.hints)
            return [f"{cannot}: {error.message}"]
        gaps = self._add_files(fetcher, tree)
        record.offer(tree)
        try:
            resolve_tree(fetcher, request, ())
        except Invalid as error:
            gaps.append(f"{cannot}: {error.message}")
        return gaps

    def _add_files(self, fetcher: Fetcher, tree: LockedPackage) -> list[str]:
        """Add a tree's tarballs or wheels. Return why some targets cannot run it."""
        record = self._writer.launch_of(tree)
        add = partial(self._writer.add_artifact, fetch=fetcher.artifact)
        if tree.request.kind == "npm":
            tarballs = in_parallel(add, {each.artifact for each in tree.node_packages})
            record.tarballs = sorted({*record.tarballs, *tarballs})
            return []
        wheels, gaps = self._targets.wheels(tree)
        record.wheels = sorted({*record.wheels, *in_parallel(add, wheels)})
        return [f"{tree} cannot be installed everywhere: {each}" for each in gaps]

    def _offer(self, fetcher: Fetcher, tree: LockedPackage) -> None:
        """Offer a locked tree to `install` too, unless a newer one is on offer."""
        record, request = self._writer.launch_of(tree), tree.request.with_versions(tree.chosen)
        offered = record.offered()
        if offered and not _is_newer(tree, offered):
            return
        # A lock's claims are not believed, since others' installs will take this tree.
        try:
            if fetcher.policy.mirror:
                is_same = fetcher.index.packages(request).rows == tree.rows
                doubts = [] if is_same else ["the mirror that you have set offers another"]
            else:
                doubts = Upstream(fetcher.options()).contradictions(tree)
        except PlugmanError as error:
            doubts = [error.message]
        if not tree.is_in_range:
            doubts.append(f"`{request}` does not allow that version")
        if doubts:
            fetcher.reporter.warn(f"the locked tree of {tree} serves only its lock: {doubts[0]}")
        else:
            record.offer(tree)

    def _name_downloads(self, entry: MirrorEntry) -> None:
        """Note what a locked plugin downloads at start-up, which a mirror cannot hold."""
        (locked, fetcher), resolved = entry, entry.pinned
        copies = self._writer.versions(resolved.origin, locked.id.name).copies
        if resolved.origin.travels_with_project:
            files = fetcher.index.content(resolved).tree
        elif locked.digest in copies:
            files = self._writer.site.tree(locked.digest, copies[locked.digest])
        else:
            return
        self._progress.note_unserved(locked.id, start_up_downloads(locked, files))


def _is_newer(tree: LockedPackage, other: LockedPackage) -> bool:
    """Compare two trees by the launched package's version, then by how many others are ahead."""
    rank: Callable[[str], Any] = precedence if tree.request.kind == "npm" else Version
    try:
        ours, theirs = (
            dict(sorted((name, rank(version)) for name, version in each.versions))
            for each in (tree, other)
        )
        first, others_first = rank(tree.first.version), rank(other.first.version)
    except InvalidVersion:
        return False
    shared = [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()]
    ahead = sum((a > b) - (a < b) for a, b in shared)
    # Commits have no order here, so the lock that came last wins.
    return bool((first, ahead, tree.commit != other.commit) > (others_first, 0, False))
