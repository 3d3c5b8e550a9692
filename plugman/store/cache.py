"""What is on this machine and needs no fetch: cached plugins and catalogs, and built-in plugins.

A cache entry is a plugin exactly as published, and all projects share it. It is staged, checked
against the lock's digest, renamed into place and never changed. Every use checks every byte, so
damage costs only a new fetch. Beside it are its listing, its stamp and an `.origins` file, which
has a line for each confirmed claim of origin, and for each lock entry that a scan has borne out. A
`.scanN` file has the scripts and instructions that `install` shows.
"""

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from plugman.model.catalog import ResolvedSource, Revision
from plugman.model.digest import (
    Difference,
    Record,
    Records,
    differences,
    digest_of,
    fingerprint,
    listing,
    plugin_digest,
    read_listing,
    records_of,
    with_locked_modes,
)
from plugman.model.folders import (
    EVERY_FILE,
    Comparison,
    VerifiedFolder,
    joined,
    write_tree,
    written_tree,
)
from plugman.model.ids import PluginId
from plugman.model.sources import LocalSource, MarketplaceSource, RelativeSource
from plugman.model.trees import File, Tree
from plugman.plugin.components import Components
from plugman.plugin.plugin import Plugin
from plugman.project.lock import BuiltinPlugin, LockedPlugin
from plugman.project.manifest import BUILTIN
from plugman.store.home import Home, file_lock, hold_shared_lock
from plugman.system.documents import canonical_json
from plugman.system.errors import Invalid, Reporter
from plugman.system.files import (
    STAGING,
    Batch,
    overlay,
    read_if_present,
    remove,
    require_storable,
    write_file,
)
from plugman.system.snapshot import watch


class WrongDigest(Invalid):
    """The files are not the ones that the lock names."""


class VerifiedTree(NamedTuple):
    """Files that were found to have a lock entry's digest."""

    tree: Tree
    records: Records


class _Entry(VerifiedFolder):
    """One plugin's folder in the cache."""

    def __init__(self, locked: LockedPlugin, folder: Path, staging_area: Path) -> None:
        super().__init__(folder, "listing", staging_area)
        self._locked = locked

    @property
    def verified_as(self) -> str:
        return self._locked.digest

    def records(self) -> Records:
        """Return the listing's records, or raise `Invalid` unless it has the locked digest."""
        return read_listing(read_if_present(self.listing_file) or b"", self._locked.digest)

    def inspect(self, *, keep: bool = False) -> tuple[list[Difference], Comparison | None]:
        """Hash every byte, and list the damage. An empty path stands for the whole entry."""
        try:
            found = self.compare(records := self.records(), keep=keep, stamps=not keep)
        except (Invalid, OSError):
            return [Difference("modified", "")], None
        extras = {path: Record(file.kind, "") for path, file in found.extras.items()}
        return differences(records, {**found.records, **extras}), found

    def intact_files(self) -> VerifiedTree | None:
        """Return the files, if they and the lock's catalog entry give the locked digest."""
        damage, found = self.inspect(keep=True)
        if damage or found is None:
            return None
        if plugin_digest(found.records, self._locked.resolved.entry) != self._locked.digest:
            return None
        return VerifiedTree(written_tree(self.folder, found.records, found.files), found.records)


class Cache:
    """The folders of published plugins in a home, by lock entry."""

    def __init__(self, home: Home, reporter: Reporter) -> None:
        self._home = home
        self._reporter = reporter
        self._root = home.cache
        self._staging_area = home.cache / STAGING

    def folder(self, locked: LockedPlugin) -> Path:
        return joined(self._root, locked.id.marketplace, locked.id.name, locked.cache_name)

    def get(self, locked: LockedPlugin) -> VerifiedTree | None:
        """Return an entry's files after hashing them, or None if it is absent or damaged."""
        if not self.folder(locked).exists():
            return None
        found = self._entry(locked).intact_files()
        if found is None:
            self._reporter.warn(f"the cached copy of {locked} is damaged, and will be replaced")
        return found

    def batch(self) -> Batch:
        """Return a batch in which to `put` entries."""
        hold_shared_lock(self._home, self._reporter)
        # Every use hashes an entry, so a power cut costs only a new fetch.
        return Batch(self._staging_area, self._exclusive(), flushes=False)

    def put(self, locked: LockedPlugin, tree: Tree, batch: Batch) -> VerifiedTree:
        """Stage an entry, or raise `WrongDigest`. Its files can be read once the batch ends."""
        entry, folder = self._entry(locked), self.folder(locked)
        require_storable(folder, tree)
        tree = with_locked_modes(tree, locked.resolved.entry, locked.digest)

        def publish(staged: Path) -> None:
            # Another process may have got there first, and be reading its copy.
            if not folder.exists() or entry.intact_files() is None:
                folder.parent.mkdir(parents=True, exist_ok=True)
                entry.listing_file.write_bytes(listed)
                overlay(staged, folder)
                entry.stamp_as_written(records, EVERY_FILE, sorted(records))

        with batch.stage(publish) as staged:
            records = write_tree(tree, staged)
            listed = listing(records, locked.resolved.entry)
            if (digest := digest_of(listed)) != locked.digest:
                raise WrongDigest(f"its digest is {digest}, but the lock says {locked.digest}")
        return VerifiedTree(written_tree(folder, records, tree), records)

    def beside(self, locked: LockedPlugin, suffix: str) -> Path:
        """Return the path of a note about an entry, which `cache prune` deletes along with it."""
        return self._entry(locked).beside(suffix)

    def checks(self, locked: LockedPlugin) -> set[tuple[str, str]] | None:
        """Return each claim about an entry with who confirmed it, or None if there is no file."""
        data = read_if_present(self.beside(locked, "origins"))
        if data is None:
            return None
        rows = map(str.split, data.decode(errors="replace").splitlines())
        return {(row[0], row[1]) for row in rows if len(row) == 2}

    def add_checks(self, locked: LockedPlugin, checks: set[tuple[str, str]]) -> None:
        """Append claims to the `.origins` file. A line lost in a race costs a new check."""
        lines = [f"\n{claim} {by}" for claim, by in sorted(checks - (self.checks(locked) or set()))]
        with suppress(OSError):
            (path := self.beside(locked, "origins")).parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write("".join(lines).encode())

    def damage(self, locked: LockedPlugin) -> list[Difference]:
        """Hash an entry, if there is one, and list its damage. An empty path stands for all."""
        return self._entry(locked).inspect()[0] if os.path.lexists(self.folder(locked)) else []

    def is_untouched(self, locked: LockedPlugin) -> bool:
        """Return whether an entry is absent, or its file metadata alone shows it to be intact."""
        watch(folder := self.folder(locked))
        return not os.path.lexists(folder) or self._entry(locked).is_unchanged()

    def drop_if_damaged(self, locked: LockedPlugin) -> bool:
        """Delete an entry if it is damaged, and return whether it was. An intact one is stamped."""
        if self.is_untouched(locked):
            return False
        with self._exclusive():
            damage, found = (entry := self._entry(locked)).inspect()
            if damage:
                remove(entry.folder)
                remove(entry.listing_file)
            elif found:
                # The cache may be read-only.
                with suppress(OSError):
                    entry.write_stamp(found.stamp)
            return bool(damage)

    def records(self, locked: LockedPlugin) -> Records:
        """Return an entry's listed hashes, or raise `Invalid` if its listing is not intact."""
        return self._entry(locked).records()

    def _exclusive(self) -> AbstractContextManager[None]:
        return file_lock(self._home, "cache", "the cache", self._reporter)

    def _entry(self, locked: LockedPlugin) -> _Entry:
        return _Entry(locked, self.folder(locked), self._staging_area)


class SavedCatalog(NamedTuple):
    """The last good copy of a remote catalog, for working offline."""

    revision: Revision
    data: bytes
    fetched_at: float


def save_catalog(home: Home, source: MarketplaceSource, revision: Revision, data: bytes) -> None:
    path = catalog_file(home, source)
    write_file(path, json.dumps(revision).encode() + b"\n" + data)
    os.utime(path)


def saved_catalog(home: Home, source: MarketplaceSource) -> SavedCatalog | None:
    watch(path := catalog_file(home, source))
    try:
        header, _, data = path.read_bytes().partition(b"\n")
        return SavedCatalog(Revision(*json.loads(header)), data, path.stat().st_mtime)
    except (OSError, ValueError, TypeError):
        return None


def catalog_file(home: Home, source: MarketplaceSource) -> Path:
    return home.catalogs / fingerprint(canonical_json(source.to_json()))


class Builtin(NamedTuple):
    """A plugin that ships inside plugman, in the `builtin` marketplace.

    No lock holds one, so a lock is the same whichever plugman a teammate has. A manifest only
    switches it on or off.
    """

    name: str
    folder: Path
    default_enabled: bool = True
    is_available: Callable[[], bool] = lambda: True
    """One that is not available here stays off, whatever a manifest says."""

    @property
    def id(self) -> PluginId:
        return PluginId(self.name, BUILTIN)

    def tree(self) -> Tree:
        files = filter(Path.is_file, self.folder.rglob("*"))
        return {f.relative_to(self.folder).as_posix(): File.of(f.read_bytes()) for f in files}


_OWN = Builtin("plugman", Path(__file__).parents[1] / "builtin/plugman", default_enabled=False)
BUILTINS = {_OWN.id: _OWN}


def find_builtin(id: PluginId) -> BuiltinPlugin | None:
    """Describe one of plugman's own built-in plugins. None if unknown or unavailable."""
    if id not in BUILTINS or not BUILTINS[id].is_available():
        return None
    tree, place = BUILTINS[id].tree(), LocalSource("directory", "")
    resolved = ResolvedSource(id, place, RelativeSource(id.name), Revision(), None, "{}")
    components = Components(Plugin(id, tree, resolved.entry))
    digest = plugin_digest(records_of(tree), resolved.entry)
    return BuiltinPlugin.describe(resolved, digest, components)
