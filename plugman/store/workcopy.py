"""The writable copy of a plugin that the host loads.

Its receipt lies beside it and lets it be checked with no cache: the published listing, and the
few published files that the derivation changes or is worked out from. The block's claims are
recomputed from those, and from the files in the copy itself that hash to the listing.
Nothing in the receipt is believed unless it hashes to the lock's digest. The exception is the
listing of installed Node packages, which no lock holds: it is as the install left them.
"""

import base64
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

from plugman import __version__
from plugman.model.components import Components
from plugman.model.derivation import derive
from plugman.model.digest import (
    Difference,
    Records,
    differences,
    fingerprint,
    listing,
    read_listing,
    records_of,
    sha256,
)
from plugman.model.documents import canonical_json
from plugman.model.errors import Invalid
from plugman.model.links import without_links
from plugman.model.lock import Locked
from plugman.model.lockfile import block_to_json
from plugman.model.node_lock import MODULES, lockfile_of
from plugman.model.plugin import Plugin
from plugman.model.tree import File, Tree
from plugman.store.atomic import Batch, overlay
from plugman.store.by_products import is_by_product
from plugman.store.cache import Checked
from plugman.store.disk import disk_at
from plugman.store.folders import read_as_written, survey, write_installed, write_tree
from plugman.store.modules import records_from_json

_T = TypeVar("_T")


class Inspection(NamedTuple):
    differences: list[Difference]
    by_products: list[str]
    misstatements: list[str]
    """The keys of the block that the plugin's files contradict."""
    lacks_modules: bool = False
    """Whether its Node packages are still to be installed."""
    has_checked_claims: bool = True
    """False if that needs a published file which is neither in the copy nor in its receipt."""


class _NotAtHand(Exception):
    """A published file cannot be read back."""


class WorkingCopy:
    def __init__(self, locked: Locked, folder: Path) -> None:
        self.locked = locked
        self.folder = folder
        self._receipt = folder.with_name(f"{folder.name}.receipt")
        self._stamp_file = folder.with_name(f"{folder.name}.stamp")

    def build(self, published: Checked, batch: Batch, modules: Checked | None = None) -> None:
        """It is in place once the batch has ended."""
        if false_keys := self._misstatements(published.tree):
            raise Invalid(
                f"the lock does not tell the truth about its {' and '.join(false_keys)}",
                f"restore `plugman.lock` from git, or run `plugman update {self.locked.id}`",
            )
        consulted: dict[str, bytes] = {}
        plugin = self._plugin(_noting_reads(published.tree, consulted))
        changes = derive(plugin)
        for path in changes.keys() & published.tree.keys():
            consulted[path] = b"".join(published.tree[path].chunks())
        tree = {path: file for path, file in {**published.tree, **changes}.items() if file}
        expected = _derived(published.records, changes)
        has_links = any(record.kind == "link" for record in expected.values())
        if copies_links := has_links and not disk_at(batch.area).has_links:
            tree, expected = _copying_links(plugin, tree), _copying_links(plugin, expected)
        is_complete = modules or lockfile_of(plugin.root) is None
        receipt = {
            "listing": listing(published.records, self.locked.offer.entry).decode(),
            "consulted": {path: base64.b64encode(b).decode() for path, b in consulted.items()},
            "modules": modules and modules.records,
            "copies-links": copies_links,
        }

        def publish(staged: Path) -> None:
            # Without a stamp, every `sync` looks at it again.
            self._stamp_file.unlink(missing_ok=True)
            overlay(staged, self.folder)
            self._receipt.write_text(json.dumps(receipt))
            if is_complete:
                self._stamp_file.write_text(self._stamp(survey(self.folder)))

        with batch.stage(publish) as staged:
            if write_tree(tree, staged) != expected or (
                modules and write_installed(modules.tree, staged) != modules.records
            ):
                raise Invalid("its files changed while they were being copied", "try again")

    def is_unchanged(self) -> bool:
        """Whether it is known from file metadata alone to be as it was when last checked."""
        try:
            surveyed = survey(self.folder)
            newest = max((s.st_ctime_ns for s in surveyed.values()), default=0)
            # An edit in the same tick of the clock as the stamp would leave no trace.
            settled = newest < self._stamp_file.stat().st_mtime_ns
            return settled and self._stamp_file.read_text() == self._stamp(surveyed)
        except (OSError, ValueError):
            return False

    def is_sound(self) -> bool:
        """Like `is_unchanged`, but hashes the files before it says no."""
        if self.is_unchanged():
            return True
        surveyed = survey(self.folder)
        found = self.inspect()
        if found is None or found.differences or found.misstatements or found.lacks_modules:
            return False
        if not found.has_checked_claims:
            return False
        self._stamp_file.write_text(self._stamp(surveyed))
        return True

    def inspect(self) -> Inspection | None:
        """Hash every byte. None if it is not installed, or its receipt is damaged."""
        try:
            receipt = json.loads(self._receipt.read_bytes())
            listed = receipt["listing"].encode()
            records = read_listing(listed, self.locked.digest)
            kept = _from_receipt(records, receipt["consulted"])
            plugin = self._plugin(_published(records, kept))
            expected = _derived(records, derive(plugin))
            if receipt["copies-links"]:
                expected = _copying_links(plugin, expected)
            needs_modules, modules = lockfile_of(plugin.root), receipt.get("modules")
            if needs_modules and modules:
                listed_modules = records_from_json(modules).items()
                expected = {
                    **{p: r for p, r in listed_modules if MODULES in p.split("/")},
                    **expected,
                }
        except (OSError, ValueError, LookupError, TypeError, AttributeError, Invalid, _NotAtHand):
            return None
        if not self.folder.is_dir():
            return None
        tree = read_as_written(self.folder, expected, self.folder.parent)
        added = (p for p, file in tree.items() if p not in expected and file.kind != "link")
        extras = set(filter(is_by_product, added))
        actual = records_of({path: file for path, file in tree.items() if path not in extras})
        intact = {p: tree[p] for p, record in actual.items() if record == records.get(p)}
        try:
            false_keys, is_checked = self._misstatements(_published(records, intact | kept)), True
        except (_NotAtHand, Invalid):
            false_keys, is_checked = [], False
        if listing(records, self.locked.offer.entry) != listed:
            false_keys.append("entry")
        return Inspection(
            differences(expected, actual),
            sorted(extras),
            false_keys,
            bool(needs_modules) and modules is None,
            is_checked,
        )

    def _misstatements(self, published: Tree) -> list[str]:
        return self.locked.misstatements(Components(self._plugin(published)))

    def _plugin(self, tree: Tree) -> Plugin:
        return Plugin(self.locked.id, tree, self.locked.offer.entry)

    def _stamp(self, surveyed: Mapping[str, os.stat_result]) -> str:
        files = {**surveyed, "": self._receipt.stat()}
        facts = sorted(
            (path, s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)
            for path, s in files.items()
        )
        # Another version of plugman may judge the same files otherwise.
        return fingerprint(canonical_json([__version__, block_to_json(self.locked), facts]), 64)


class LiveCopy(WorkingCopy):
    """An author's own folder, which is right whatever it holds."""

    def is_unchanged(self) -> bool:
        return True


def _copying_links(plugin: Plugin, files: Mapping[str, _T]) -> dict[str, _T]:
    """For a disk that has no links: a copy of its target stands in for each."""
    originals = without_links(plugin.tree).items()
    return {path: files[original] for path, original in originals if original in files}


def _derived(records: Records, changes: Mapping[str, File | None]) -> Records:
    kept = {path: record for path, record in records.items() if path not in changes}
    return {**kept, **records_of({path: file for path, file in changes.items() if file})}


def _noting_reads(tree: Tree, consulted: dict[str, bytes]) -> Tree:
    def noting(path: str, file: File) -> File:
        return File(file.kind, lambda: (consulted.setdefault(path, file.read()),))

    return {path: noting(path, file) for path, file in tree.items()}


def _from_receipt(records: Records, consulted: Mapping[str, str]) -> dict[str, File]:
    contents = {path: base64.b64decode(text) for path, text in consulted.items()}
    return {
        path: File.of(content, records[path].kind)
        for path, content in contents.items()
        if sha256([content]) == records[path].sha256
    }


def _published(records: Records, at_hand: Tree) -> Tree:
    """Every published path. Reading one that is not at hand raises `_NotAtHand`."""

    def refuse() -> NoReturn:
        raise _NotAtHand

    return {path: at_hand.get(path) or File(each.kind, refuse) for path, each in records.items()}
