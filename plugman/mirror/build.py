"""Choosing what goes into a mirror: what some locks need, or whole marketplaces."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from plugman.context import ProjectState
from plugman.mirror.populate import (
    BuildProgress,
    MirrorEntry,
    NamedLock,
    PackagePopulator,
    Populator,
    WheelTargets,
    read_locks,
)
from plugman.mirror.writer import Writer, writing
from plugman.model.catalog import CatalogEntry, Revision
from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import Banned, PluginId
from plugman.model.sources import MarketplaceSource
from plugman.packages.node import platform_name
from plugman.project.launched import Platform
from plugman.project.selection import marketplace_mismatch
from plugman.sources.base import Marketplace, Pinned, PluginIndex
from plugman.sources.fetch import Fetcher
from plugman.sources.mirror_records import source_key
from plugman.system import git
from plugman.system.errors import Invalid, PlugmanError, Reporter, did_you_mean
from plugman.system.text import shell_quote
from plugman.system.threads import in_parallel

if TYPE_CHECKING:
    from plugman.mirror.signing import Signer


class PluginFilter(NamedTuple):
    """The plugins to mirror, as shell patterns that each match a name or a whole id."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def includes(self, id: PluginId) -> bool:
        return (not self.include or _matches(id, self.include)) and not self.excludes(id)

    def excludes(self, id: PluginId) -> bool:
        return _matches(id, self.exclude)


class BuiltMirror(NamedTuple):
    """What a mirror holds after a build, and what the build had to leave out."""

    plugins: int
    archives: int
    added: int
    """How many of the archives are new."""
    refused: list[str]
    problems: list[Diagnostic]
    unserved: list[str]
    """What the plugins need at start-up, and the mirror cannot hold."""


def build(
    state: ProjectState,
    folder: Path,
    locks: Sequence[Path],
    everything: PluginFilter | None = None,
    signer: "Signer | None" = None,
    *,
    platforms: Sequence[str] = (),
    pythons: Sequence[str] = (),
) -> BuiltMirror:
    """Add what the locks need to a mirror and, with `everything`, the project's marketplaces.

    With no locks named, it takes the project's own. A plugin that fails costs only itself.
    """
    if everything is not None or not locks:
        state.require_manifest()
    if not locks and (everything is None or state.files.lock is not None):
        locks = [state.project.root]
    named = list(read_locks(state, locks))
    if (mirror := state.policy.mirror) and mirror.required_by:
        state.reporter.warn(
            f"building from the mirror that `{mirror.required_by}` requires, not from upstream",
            "to reach upstream, build on a machine whose policy has no `pluginMirror`",
        )
    elif mirror:
        state.reporter.warn(
            "building from the mirror that you have set, not from upstream",
            "to reach upstream, run this with `PLUGMAN_MIRROR=` in front",
        )
    progress = BuildProgress(state.reporter)
    targets = WheelTargets(list(map(Platform.parse, platforms or [platform_name()])), pythons)
    with writing(folder, state.reporter, signer) as writer:
        builder = _Builder(writer, progress, PackagePopulator(writer, progress, targets))
        for lock in named:
            builder.add_lock(lock)
        if everything is not None:
            own = (lock.fetcher for lock in named if lock.fetcher.root == state.project.root)
            builder.add_marketplaces(next(own, None) or Fetcher.of(state), everything)
        builder.offer_locked(named)
        writer.add_summaries()
        writer.commit()
    failures = [progress.failures[label] for label in sorted(progress.failures)]
    unserved = [f"{id}: {reason}" for id, reason in sorted(progress.unserved)]
    for each in unserved:
        state.reporter.warn(f"the mirror cannot fully serve {each}")
    return BuiltMirror(
        len(writer.index.plugins), *writer.archives(), sorted(progress.refused), failures, unserved
    )


class _Builder:
    """Walks locks and marketplaces, and has a `Populator` copy what they name."""

    def __init__(self, writer: Writer, progress: BuildProgress, packages: PackagePopulator) -> None:
        self._writer = writer
        self._packages = packages
        self._progress = progress

    def add_lock(self, lock: NamedLock) -> None:
        """Add exactly a lock's entries, each with the catalog that listed it."""
        writer, progress = self._writer, self._progress
        listed: list[MirrorEntry] = []

        def check(entry: MirrorEntry) -> None:
            locked, fetcher = entry
            with progress.attempt(str(locked), locked.id, is_locked=True):
                if mismatch := marketplace_mismatch(entry.pinned.marketplace, locked):
                    raise Invalid(mismatch)
                fetcher.check_provenance(locked, _MirroringCatalogs(fetcher.index, writer))
                listed.append(entry)

        def add(entry: MirrorEntry) -> None:
            fetcher, resolved = entry.fetcher, entry.pinned
            with progress.attempt(str(entry.locked), resolved.id, is_locked=True):
                populator = Populator(fetcher, writer, progress)
                fetcher.download(resolved, partial(populator.add_locked, resolved))
            progress.advance()

        allowed = []
        for entry in lock.entries:
            with progress.attempt(str(entry.locked), entry.locked.id, is_locked=True):
                if ban := entry.fetcher.policy.bans.judge(entry.locked):
                    raise Banned(ban.verdict(entry.locked))
                allowed.append(entry)
        if lacking := [each for each in allowed if not self._holds(each.pinned)]:
            index = lock.fetcher.index
            in_parallel(check, lacking)
            progress.expect(len(listed))
            index.prefetch(each.pinned for each in listed)
            in_parallel(add, listed)
        for entry in lock.entries:
            if str(entry.locked) not in progress.failures:
                self._packages.add_locked(entry)

    def add_marketplaces(self, fetcher: Fetcher, chosen: PluginFilter) -> None:
        """Add every plugin and release that the filter includes, and their dependencies."""
        index, found = fetcher.index, dict[str, Marketplace]()

        def fetch(name: str) -> None:
            with self._progress.attempt(f"the marketplace `{name}`"):
                found[name] = index.marketplace(name, fetcher.marketplaces[name])

        in_parallel(fetch, fetcher.marketplaces)
        ids = [PluginId(name, m) for m in sorted(found) for name in found[m].catalog.entries]
        for pattern in chosen.include:
            if not any(_matches(id, [pattern]) for id in ids):
                names = {id.name for id in ids}
                fetcher.reporter.warn(
                    f"no plugin matches `{pattern}`", *did_you_mean(pattern, names)
                )
        before = {name: self._move_to(marketplace) for name, marketplace in found.items()}
        wave = [id for id in ids if chosen.includes(id)]
        seen = set(wave)
        while wave:
            needed = set[PluginId]()
            for name, marketplace in found.items():
                entries = self._entries(marketplace, (id for id in wave if id.marketplace == name))
                self._survey(fetcher, marketplace, entries, store=True)
                self._add_launched(fetcher, marketplace, entries)
                needed.update(self._dependencies(fetcher.reporter, marketplace, entries, found))
            wave = sorted(id for id in needed - seen if not chosen.excludes(id))
            seen.update(wave)
        for name, marketplace in found.items():
            self._writer.marketplace(marketplace.source).is_whole = True
            rest = {plugin for plugin in before[name] if PluginId(plugin, name) not in seen}
            self._look_at(fetcher, marketplace, rest)

    def offer_locked(self, locks: Sequence[NamedLock]) -> None:
        """Let `install` find the locked plugins too, where they are what upstream offers."""
        names = defaultdict[str, set[str]](set)
        places = {}
        for locked, fetcher in (each for lock in locks for each in lock.entries):
            source = fetcher.marketplaces[locked.id.marketplace]
            if not self._writer.marketplace(source).is_whole:
                names[source_key(source)].add(locked.id.name)
                places[source_key(source)] = fetcher, locked.id.marketplace, source
        for key, (fetcher, name, source) in places.items():
            try:
                marketplace = fetcher.with_new_index().index.marketplace(name, source)
            except PlugmanError as error:
                fetcher.reporter.warn(f"cannot tell what `{name}` offers now: {error.message}")
            else:
                self._look_at(fetcher, marketplace, names[key] | self._move_to(marketplace))

    def _holds(self, resolved: Pinned) -> bool:
        """Return whether the mirror has a locked plugin's files and its catalog."""
        writer = self._writer
        has_files = writer.holds(
            writer.versions(resolved.origin, resolved.id.name), resolved.digest
        )
        return has_files and writer.holds_catalog(resolved.marketplace, resolved.catalog)

    def _move_to(self, marketplace: Marketplace) -> set[str]:
        """Make this the latest catalog, and return the plugins that were on offer until now."""
        if marketplace.source.travels_with_project:
            return set()
        record = self._writer.marketplace(marketplace.source)
        offered = {name for name, pointer in record.current.items() if pointer.digest}
        self._writer.add_catalog(marketplace)
        if record.latest != marketplace.revision:
            record.latest, record.current = marketplace.revision, {}
        return offered

    def _look_at(self, fetcher: Fetcher, marketplace: Marketplace, names: set[str]) -> None:
        """Offer these plugins wherever the mirror already has the files. None has to succeed."""
        optional = _Builder(self._writer, BuildProgress(fetcher.reporter), self._packages)
        ids = (PluginId(name, marketplace.name) for name in sorted(names))
        entries = optional._entries(marketplace, ids)
        optional._survey(fetcher, marketplace, entries, store=False)
        for failure in optional._progress.failures.values():
            fetcher.reporter.detail(failure.message)

    def _entries(self, marketplace: Marketplace, ids: Iterable[PluginId]) -> list[CatalogEntry]:
        entries = []
        for id in ids:
            try:
                entries.append(marketplace.catalog.entry(id.name))
            except Invalid as error:
                self._progress.fail(str(id), id, error)
        return list(filter(None, entries))

    def _survey(
        self,
        fetcher: Fetcher,
        marketplace: Marketplace,
        entries: Sequence[CatalogEntry],
        *,
        store: bool,
    ) -> None:
        """Record what upstream offers for these entries and, with `store`, copy it."""
        waiting = deque(entries)
        self._progress.expect(len(waiting))
        while waiting:
            # A new index, so that what the last batch read is freed.
            populator = Populator(fetcher.with_new_index(), self._writer, self._progress)
            populator.survey(marketplace, waiting, store=store)
            git.stop_all()

    def _add_launched(
        self, fetcher: Fetcher, marketplace: Marketplace, entries: Sequence[CatalogEntry]
    ) -> None:
        """Add the packages that each plugin's current copy and releases launch."""
        inside = self._writer.marketplace(marketplace.source).current
        for entry in entries:
            id = PluginId(entry.name, marketplace.name)
            origin = entry.source.origin(marketplace.source)
            versions, key = self._writer.versions(origin, entry.name), source_key(origin)
            now = inside.get(entry.name) if entry.source.is_relative else versions.current.get(key)
            commands = set[str]()
            for pointer in filter(None, (now, *versions.releases.get(key, {}).values())):
                if (copy := versions.copies.get(pointer.digest or "")) and copy.start_up:
                    commands.update(copy.start_up.launches)
                    self._progress.note_unserved(id, copy.start_up.downloads * (pointer is now))
            for start_up in self._progress.in_project.get(id, ()):
                commands.update(start_up.launches)
                self._progress.note_unserved(id, start_up.downloads)
            self._packages.add_latest(fetcher, id, commands)

    def _dependencies(
        self,
        reporter: Reporter,
        marketplace: Marketplace,
        entries: Sequence[CatalogEntry],
        known: dict[str, Marketplace],
    ) -> Iterator[PluginId]:
        """Yield the plugins that any copy of these entries depends on."""
        for entry in entries:
            copies = self._writer.versions(
                entry.source.origin(marketplace.source), entry.name
            ).copies
            for written in {each for copy in copies.values() for each in copy.dependencies}:
                name, _, home = written.partition("@")
                home = marketplace.name if home in ("", marketplace.catalog.name) else home
                if home not in known:
                    reporter.warn(
                        f"some plugins depend on the marketplace `{home}`, which is not mirrored",
                        f"add it with `plugman marketplace add SOURCE --name {shell_quote(home)}`",
                    )
                    continue
                with suppress(Invalid):
                    if renamed := known[home].catalog.current_name(name):
                        yield PluginId(renamed, home)


class _MirroringCatalogs(NamedTuple):
    """Mirrors each catalog that a check asks for, since a client's check will ask the same."""

    catalogs: PluginIndex
    writer: Writer

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        found = self.catalogs.marketplace(name, source, at)
        self.writer.add_catalog(found)
        return found


def _matches(id: PluginId, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(str(id) if "@" in each else id.name, each) for each in patterns)
