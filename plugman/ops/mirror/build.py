"""Deciding what goes into a mirror."""

import shlex
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from plugman.context import Context
from plugman.installer.fetch import check_provenance, download, pinned
from plugman.model.catalog import CatalogEntry
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import Invalid, PlugmanError, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import source_mismatch
from plugman.model.manifest import Manifest
from plugman.model.resolved_source import Revision
from plugman.model.sources import MarketplaceSource
from plugman.ops.mirror.lockfiles import Block, NamedLock, read_locks
from plugman.ops.mirror.populate import Populator
from plugman.ops.mirror.progress import BuildProgress
from plugman.sources.base import Marketplace, PluginIndex
from plugman.sources.factory import mirror_address
from plugman.sources.mirror.client import origin_of
from plugman.sources.mirror.records import source_key, travels_with_project
from plugman.sources.mirror.writer import Writer, writing
from plugman.system import git
from plugman.system.parallel import in_parallel


class Filter(NamedTuple):
    """Shell patterns, each for a plugin's name or its whole id."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def includes(self, id: PluginId) -> bool:
        return (not self.include or _matches(id, self.include)) and not self.excludes(id)

    def excludes(self, id: PluginId) -> bool:
        return _matches(id, self.exclude)


class BuiltMirror(NamedTuple):
    plugins: int
    archives: int
    added: int
    """How many of the archives are new."""
    refused: list[str]
    problems: list[Diagnostic]


def build(
    context: Context, folder: Path, locks: Sequence[Path], everything: Filter | None = None
) -> BuiltMirror:
    """With no locks named, the project's own."""
    files = context.project.read()
    manifest = context.manifest(files) if everything is not None or not locks else None
    if not locks and (everything is None or files.lock is not None):
        locks = [context.project.root]
    named = list(read_locks(context, locks))
    if mirror_address(context.home) is not None:
        context.reporter.warn(
            "building from the mirror that you have set, not from upstream",
            "to reach upstream, run this with `PLUGMAN_MIRROR=` in front",
        )
    tally = BuildProgress(context.reporter)
    with writing(folder, context.reporter) as writer:
        builder = _Builder(writer, tally)
        for lock in named:
            builder.add_lock(lock)
        if manifest is not None and everything is not None:
            builder.add_marketplaces(context, manifest, everything)
        builder.offer_locked(named)
        writer.commit()
    failures = [tally.failures[label] for label in sorted(tally.failures)]
    return BuiltMirror(
        len(writer.index.plugins), *writer.archives(), sorted(tally.refused), failures
    )


class _Builder:
    def __init__(self, writer: Writer, tally: BuildProgress) -> None:
        self._writer = writer
        self._tally = tally

    def add_lock(self, lock: NamedLock) -> None:
        """Exactly its blocks, each with the catalog that listed it."""
        context, writer, tally = lock.context, self._writer, self._tally
        vouched: list[Block] = []

        def check(block: Block) -> None:
            locked, manifest = block
            with tally.attempt(str(locked), locked.id, is_locked=True):
                if fault := source_mismatch(manifest, locked):
                    raise Invalid(fault)
                keeping = _KeepingCatalogs(context.supplier(manifest), writer)
                check_provenance(context, keeping, locked, pinned(*block))
                vouched.append(block)

        def add(block: Block) -> None:
            supplier, resolved = context.supplier(block.manifest), pinned(*block)
            with tally.attempt(str(block.locked), resolved.id, is_locked=True):
                stock = Populator(context, block.manifest, writer, tally)
                download(supplier, resolved, partial(stock.add_locked, resolved, resolved.digest))
            tally.advance()

        if lacking := [block for block in lock.blocks if not self._holds(block)]:
            supplier = context.supplier(lacking[0].manifest)
            in_parallel(check, lacking)
            tally.expect(len(vouched))
            supplier.prefetch(pinned(*block) for block in vouched)
            in_parallel(add, vouched)

    def add_marketplaces(self, context: Context, manifest: Manifest, chosen: Filter) -> None:
        """Every plugin and release that the filter includes, and what those depend on."""
        supplier, found = context.supplier(manifest), dict[str, Marketplace]()

        def fetch(name: str) -> None:
            with self._tally.attempt(f"the marketplace `{name}`"):
                found[name] = supplier.marketplace(name, manifest.marketplaces[name])

        in_parallel(fetch, manifest.marketplaces)
        ids = [PluginId(name, m) for m in sorted(found) for name in found[m].catalog.entries]
        for pattern in chosen.include:
            if not any(_matches(id, [pattern]) for id in ids):
                names = {id.name for id in ids}
                context.reporter.warn(
                    f"no plugin matches `{pattern}`", *did_you_mean(pattern, names)
                )
        before = {name: self._move_to(marketplace) for name, marketplace in found.items()}
        wave = [id for id in ids if chosen.includes(id)]
        seen = set(wave)
        while wave:
            needed = set[PluginId]()
            for name, marketplace in found.items():
                entries = self._entries(marketplace, (id for id in wave if id.marketplace == name))
                self._survey(context, manifest, marketplace, entries, store=True)
                needed.update(self._dependencies(context, marketplace, entries, found))
            wave = sorted(id for id in needed - seen if not chosen.excludes(id))
            seen.update(wave)
        for name, marketplace in found.items():
            self._writer.marketplace(marketplace.source).is_whole = True
            rest = {plugin for plugin in before[name] if PluginId(plugin, name) not in seen}
            self._look_at(context, manifest, marketplace, rest)

    def offer_locked(self, locks: Sequence[NamedLock]) -> None:
        """Let `install` find the locked plugins too, where they are what upstream offers."""
        names = defaultdict[str, set[str]](set)
        places = {}
        for context, blocks in locks:
            for locked, manifest in blocks:
                source = manifest.marketplaces[locked.id.marketplace]
                if not self._writer.marketplace(source).is_whole:
                    names[source_key(source)].add(locked.id.name)
                    places[source_key(source)] = context, manifest, locked.id.marketplace
        for key, (context, manifest, name) in places.items():
            try:
                supplier = replace(context).supplier(manifest)
                marketplace = supplier.marketplace(name, manifest.marketplaces[name])
            except PlugmanError as error:
                context.reporter.warn(f"cannot tell what `{name}` offers now: {error.message}")
            else:
                self._look_at(
                    context, manifest, marketplace, names[key] | self._move_to(marketplace)
                )

    def _holds(self, block: Block) -> bool:
        resolved, writer = pinned(*block), self._writer
        return writer.holds(
            writer.versions(resolved.origin, resolved.id.name), resolved.digest
        ) and (writer.holds_catalog(resolved.marketplace, resolved.catalog))

    def _move_to(self, marketplace: Marketplace) -> set[str]:
        """Make this the latest catalog. Returns the plugins that were on offer until now."""
        if travels_with_project(marketplace.source):
            return set()
        record = self._writer.marketplace(marketplace.source)
        offered = {name for name, pointer in record.current.items() if pointer.digest}
        self._writer.add_catalog(marketplace)
        if record.latest != marketplace.revision:
            record.latest, record.current = marketplace.revision, {}
        return offered

    def _look_at(
        self, context: Context, manifest: Manifest, marketplace: Marketplace, names: set[str]
    ) -> None:
        """Offer these plugins wherever the mirror already has the files. None has to succeed."""
        optional = _Builder(self._writer, BuildProgress(context.reporter))
        ids = (PluginId(name, marketplace.name) for name in sorted(names))
        entries = optional._entries(marketplace, ids)
        optional._survey(context, manifest, marketplace, entries, store=False)
        for failure in optional._tally.failures.values():
            context.reporter.detail(failure.message)

    def _entries(self, marketplace: Marketplace, ids: Iterable[PluginId]) -> list[CatalogEntry]:
        entries = []
        for id in ids:
            try:
                entries.append(marketplace.catalog.entry(id.name))
            except Invalid as error:
                self._tally.fail(str(id), id, error)
        return list(filter(None, entries))

    def _survey(
        self,
        context: Context,
        manifest: Manifest,
        marketplace: Marketplace,
        entries: Sequence[CatalogEntry],
        *,
        store: bool,
    ) -> None:
        waiting = deque(entries)
        self._tally.expect(len(waiting))
        while waiting:
            # A new context has a new supplier, so what the last batch read is let go.
            stock = Populator(replace(context), manifest, self._writer, self._tally)
            stock.survey(marketplace, waiting, store=store)
            git.stop_all()

    def _dependencies(
        self,
        context: Context,
        marketplace: Marketplace,
        entries: Sequence[CatalogEntry],
        known: dict[str, Marketplace],
    ) -> Iterator[PluginId]:
        for entry in entries:
            copies = self._writer.versions(origin_of(marketplace, entry), entry.name).copies
            for written in {each for copy in copies.values() for each in copy.dependencies}:
                name, _, home = written.partition("@")
                home = marketplace.name if home in ("", marketplace.catalog.name) else home
                if home not in known:
                    context.reporter.warn(
                        f"some plugins depend on the marketplace `{home}`, which is not mirrored",
                        f"add it with `plugman marketplace add SOURCE --name {shlex.quote(home)}`",
                    )
                    continue
                with suppress(Invalid):
                    if renamed := known[home].catalog.current_name(name):
                        yield PluginId(renamed, home)


class _KeepingCatalogs(NamedTuple):
    """Mirrors each catalog that a check asks for, since a client's check will ask the same."""

    supplier: PluginIndex
    writer: Writer

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        found = self.supplier.marketplace(name, source, at)
        self.writer.add_catalog(found)
        return found


def _matches(id: PluginId, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(str(id) if "@" in each else id.name, each) for each in patterns)
