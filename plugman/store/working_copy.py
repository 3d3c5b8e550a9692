"""The writable copy of a plugin that the host loads.

A file added where no host looks is the plugin's state: it is never read, and it stays. An added
component, or a locked file that is changed or gone, is damage.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

from plugman import __version__
from plugman.model.digest import (
    Difference,
    Records,
    differences,
    digest_of,
    fingerprint,
    listing,
    read_listing,
    records_from_json,
    sha256,
)
from plugman.model.folders import (
    HAS_CHANGE_TIMES,
    Comparison,
    Stamp,
    VerifiedFolder,
    changed_at,
    disk_at,
    read_tree,
    records_on_disk,
    survey,
    with_folders,
    write_installed,
    write_tree,
)
from plugman.model.trees import File, Tree, ancestry, without_links
from plugman.plugin.components import MODULES, Components, load_patterns, lockfile_of
from plugman.plugin.plugin import Edits, Plugin, edited
from plugman.plugin.runs import SCANNER
from plugman.plugin.transform import edited_records
from plugman.project.lock import LockedPlugin, locked_to_json
from plugman.store.cache import Cache, VerifiedTree
from plugman.system.documents import canonical_json
from plugman.system.errors import Invalid
from plugman.system.files import Batch, overlay, read_if_present, require_storable
from plugman.system.snapshot import component_files

_T = TypeVar("_T")
_SCANNED = "scanned"


# Whole paths, not folders: a host would load `skills/__pycache__/SKILL.md` like any other skill.
_CODE = r"(.*/)?__pycache__/[^/]+\.pyc|\.mcpb-cache/.+"
_MARKER = r"(.*/)?\.DS_Store|\.in_use/[0-9]+|\.orphaned_at"


class Receipt(NamedTuple):
    """The file beside a working copy that lets it be checked with no cache.

    It holds the published listing, and the few published files that the copy changes or that say
    where components are. A check believes none of it unless it hashes to the lock's digest, except
    for the listing of installed Node packages, which no lock holds.
    """

    listing: bytes
    originals: dict[str, bytes]
    modules: Records | None
    """None if the Node packages are still to be installed."""
    copies_links: bool
    derived: Records | None
    """What was written in place of published files, or beside them. Older receipts lack it."""

    @classmethod
    def read(cls, folder: Path) -> "Receipt | None":
        try:
            saved = json.loads(read_if_present(receipt_file(folder)) or b"")
            modules, derived = saved.get("modules"), saved.get("derived")
            return cls(
                saved["listing"].encode(),
                {path: base64.b64decode(text) for path, text in saved["consulted"].items()},
                None if modules is None else records_from_json(modules),
                saved["copies-links"],
                None if derived is None else records_from_json(derived),
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def write(self, folder: Path) -> None:
        saved = {
            "listing": self.listing.decode(),
            "consulted": {p: base64.b64encode(b).decode() for p, b in self.originals.items()},
            "modules": self.modules,
            "copies-links": self.copies_links,
            "derived": self.derived,
        }
        receipt_file(folder).write_bytes(json.dumps(saved).encode())

    def written(self) -> Records:
        """Return the records of the files that plugman put in the copy, by the receipt's word."""
        published = read_listing(self.listing, digest_of(self.listing))
        return {**(self.modules or {}), **published, **(self.derived or {})}

    def intact_originals(self, published: Records) -> dict[str, File]:
        """Return those of its published files that have the listed hashes."""
        return {
            path: File.of(content, published[path].kind)
            for path, content in self.originals.items()
            if path in published and sha256([content]) == published[path].sha256
        }


def receipt_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.receipt")


def written_since(folder: Path) -> list[str]:
    """List the files that a plugin or a person added or changed. With no receipt, all."""
    surveyed = {path: s for path, s in survey(folder).items() if not is_by_product(path)}
    receipt = Receipt.read(folder) if surveyed else None
    if receipt is None:
        return sorted(surveyed)
    ours, built = receipt.written(), receipt_file(folder).stat().st_mtime_ns
    newer = {path: s for path, s in surveyed.items() if changed_at(s) > built}
    # The builds that wrote no `derived` left nothing in the folder but their own files.
    added = (newer if receipt.derived is None else surveyed).keys() - ours.keys()
    suspects = newer if HAS_CHANGE_TIMES or receipt.derived is None else surveyed
    touched = records_on_disk(read_tree(folder, {p: s for p, s in suspects.items() if p in ours}))
    return sorted(added | {p for p, now in touched.items() if now.sha256 != ours[p].sha256})


def is_by_product(path: str) -> bool:
    """Return whether Python, macOS or the host leaves such a file in ordinary use."""
    return is_cached_code(path) or re.fullmatch(_MARKER, path) is not None


def is_cached_code(path: str) -> bool:
    """Return whether Python or the host may run a file in place of a locked one."""
    return re.fullmatch(_CODE, path) is not None


class Inspection(NamedTuple):
    """What hashing a working copy found."""

    differences: list[Difference]
    files: Tree
    """The locked files that are there."""
    extras: Tree
    """State and by-products."""
    mismatches: list[str]
    """The keys of the lock entry that the plugin's files contradict."""
    published: Tree | None
    """What those were recomputed from. None if a file needed is in neither copy nor receipt."""
    lacks_modules: bool
    """Whether its Node packages are still to be installed."""
    stamp: Stamp

    @property
    def is_as_locked(self) -> bool:
        return self.published is not None and not self.differences and not self.mismatches


class _Unavailable(Exception):
    """A published file cannot be read back."""


class WorkingCopy(VerifiedFolder):
    """One lock entry's files in an environment, derived from the published ones for the host."""

    is_shared_with_plugin = True

    def __init__(self, locked: LockedPlugin, folder: Path) -> None:
        super().__init__(folder, "receipt", folder.parent)
        self.locked = locked

    def build(
        self,
        published: VerifiedTree,
        batch: Batch,
        modules: VerifiedTree | None = None,
        *,
        set_aside: Callable[[list[str]], None] | None = None,
        keep_state: bool = True,
        cache: Cache | None = None,
    ) -> None:
        """Stage the copy in a batch, at whose end it is in place.

        Where there is a copy already, `set_aside` must move out the paths that it is given.
        With a `cache`, a lock entry is held against its files only once in a home.
        """
        check = self.verified_as, _SCANNED
        checks = cache.checks(self.locked) if cache else None
        if check not in (checks or ()):
            self._require_true(published.tree)
            # Where there is no record yet, its absence means something.
            if cache and checks is not None:
                cache.add_checks(self.locked, {check})
        originals: dict[str, bytes] = {}
        plugin, changes = self._derive(_noting_reads(published.tree, originals))
        patterns = load_patterns(plugin)
        for path in changes.keys() & published.tree.keys():
            originals[path] = b"".join(published.tree[path].chunks())
        tree = edited(published.tree, changes)
        expected = edited_records(published.records, changes)
        has_links = any(record.kind == "link" for record in expected.values())
        if copies_links := has_links and not disk_at(batch.area).has_links:
            tree, expected = _copying_links(plugin, tree), _copying_links(plugin, expected)
        receipt = Receipt(
            listing(published.records, self.locked.resolved.entry),
            originals,
            modules.records if modules else None,
            copies_links,
            {path: r for path, r in expected.items() if r != published.records.get(path)},
        )
        written = {**(receipt.modules or {}), **expected}
        require_storable(self.folder, written)

        def publish(staged: Path) -> None:
            # Without a stamp, every `sync` looks at it again.
            self.beside("stamp").unlink(missing_ok=True)
            if set_aside and self.folder.exists():
                set_aside(self._in_the_way(written, patterns, keep_state))
            components = component_files(staged, patterns)
            overlay(staged, self.folder, keep_extras=True)
            receipt.write(self.folder)
            if modules or lockfile_of(plugin.root) is None:
                self.stamp_as_written(written, patterns, components)

        with batch.stage(publish) as staged:
            if write_tree(tree, staged) != expected or (
                modules and write_installed(modules.tree, staged) != modules.records
            ):
                raise Invalid("its files changed while they were being copied", "try again")

    def inspect(self, *, stamps: bool = True) -> Inspection | None:
        """Hash every locked byte. Returns None if the copy or its receipt is unusable.

        Without `stamps`, the result's stamp is blank.
        """
        receipt = Receipt.read(self.folder)
        try:
            return self._inspect(receipt, stamps) if receipt and self.folder.is_dir() else None
        except (Invalid, _Unavailable):
            return None

    def _inspect(self, receipt: Receipt, stamps: bool) -> Inspection:
        records = read_listing(receipt.listing, self.locked.digest)
        originals = receipt.intact_originals(records)
        plugin, changes = self._derive(_published(records, originals))
        expected = edited_records(records, changes)
        if receipt.copies_links:
            expected = _copying_links(plugin, expected)
        if needs_modules := lockfile_of(plugin.root):
            modules = (receipt.modules or {}).items()
            expected = {**{p: r for p, r in modules if MODULES in p.split("/")}, **expected}

        found = self.compare(expected, stamps=stamps)
        available = {p: found.files[p] for p, now in found.records.items() if now == records.get(p)}
        available |= originals
        # An older receipt lacks most links, and one that was damaged leads nowhere.
        readable = {p: r for p, r in records.items() if r.kind != "link" or p in available}
        effective = self.locked.plugin(published := _published(readable, available))
        stamp = found.stamp
        # A copy with exactly the expected files has no added component to search for.
        if stamps or found.extras or found.records != expected:
            patterns = load_patterns(effective)
            components = component_files(self.folder, patterns)
            stamp = stamp._replace(patterns=patterns, components=components)
        added = _added(found, expected, stamp.components)
        damage = [*differences(expected, found.records), *(Difference("added", p) for p in added)]

        try:
            if readable != records:
                effective = self.locked.plugin(published := _published(records, available))
            mismatches, is_read = self.locked.mismatches(Components(effective)), True
        except _Unavailable:
            mismatches, is_read = [], False
        if listing(records, self.locked.resolved.entry) != receipt.listing:
            mismatches.append("entry")
        return Inspection(
            sorted(damage, key=lambda each: each.path),
            found.files,
            {path: file for path, file in found.extras.items() if path not in added},
            mismatches,
            published if is_read else None,
            bool(needs_modules) and receipt.modules is None,
            stamp,
        )

    def _in_the_way(self, written: Records, patterns: Sequence[str], keep_state: bool) -> list[str]:
        """List what others wrote that has to leave the folder before these files go in."""
        found, receipt = self.compare(written), Receipt.read(self.folder)
        # An earlier plugman may have derived other files from the same lock entry.
        earlier = receipt.written() if receipt else {}
        changed = {
            path
            for path, now in found.records.items()
            if now.sha256 != written[path].sha256 and now != earlier.get(path)
        }
        # Left behind, a SQLite journal would be replayed into the wrong database.
        journals = {path + suffix for path in changed for suffix in ("-wal", "-shm", "-journal")}
        changed |= journals & found.extras.keys()
        if keep_state:
            return sorted(changed | _added(found, written, component_files(self.folder, patterns)))
        # Whole folders, so that a database and its journal move together.
        ours = set(with_folders(written)) - written.keys()
        extras = map(ancestry, found.extras)
        return sorted({*changed, *(next((p for p in e if p not in ours), e[-1]) for e in extras)})

    @cached_property
    def verified_as(self) -> str:
        """A hash of the lock entry and of this plugman, since another may judge it otherwise."""
        locked = self.locked
        facts = [__version__, SCANNER, str(locked.id), locked_to_json(locked)]
        return fingerprint(canonical_json(facts), 64)

    def _require_true(self, published: Tree) -> None:
        """Refuse a lock entry that the plugin's files contradict."""
        if mismatches := self.locked.mismatches(Components(self.locked.plugin(published))):
            relock = "lock" if mismatches == ["runs"] else f"update {self.locked.id}"
            raise Invalid(
                f"the lock does not tell the truth about its {' and '.join(mismatches)}",
                f"restore `plugman.lock` from git, or run `plugman {relock}`",
            )

    def _derive(self, published: Tree) -> tuple[Plugin, Edits]:
        locked = self.locked
        return locked.transform.derive(
            Plugin(locked.id, published, locked.resolved.entry), locked.shims
        )


def _added(found: Comparison, expected: Records, components: Iterable[str]) -> set[str]:
    """Return the added files that are not state: components, and any in a locked file's place."""
    added = set(components) - expected.keys()
    # In any case, since the disk may ignore it.
    missing = {path.casefold() for path in expected.keys() - found.files.keys()}
    needed = set(with_folders(missing))
    for path in found.extras if missing else ():
        if path.casefold() in needed or missing.intersection(ancestry(path.casefold())):
            added.add(path)
    return added


def _copying_links(plugin: Plugin, files: Mapping[str, _T]) -> dict[str, _T]:
    """Replace each link with a copy of its target, for a disk that has no links."""
    originals = without_links(plugin.tree).items()
    return {path: files[original] for path, original in originals if original in files}


def _noting_reads(tree: Tree, contents: dict[str, bytes]) -> Tree:
    """Return a tree that saves in `contents` each file that is read from it."""

    def noting(path: str, file: File) -> File:
        return File(file.kind, lambda: (contents.setdefault(path, file.read()),))

    return {path: noting(path, file) for path, file in tree.items()}


def _published(records: Records, available: Tree) -> Tree:
    """Return every published path. Reading one that is not available raises `_Unavailable`."""

    def refuse() -> NoReturn:
        raise _Unavailable

    return {path: available.get(path) or File(each.kind, refuse) for path, each in records.items()}
