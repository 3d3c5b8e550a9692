"""Adding to a mirror. A file appears whole, and nothing refers to it until the index is renamed."""

import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from plugman.context import ProjectState
from plugman.mirror.page import MirrorListing, is_rendered, page_listings, render, summarize
from plugman.model.archives import flush_names, pack
from plugman.model.digest import SUFFIXES, Artifact, Records, integrity_of, sha256
from plugman.model.folders import read_chunks
from plugman.model.sources import MarketplaceSource, Source
from plugman.model.trees import Tree
from plugman.plugin.components import Components
from plugman.plugin.instructions import REVISION
from plugman.plugin.launchers import PackageRequest
from plugman.plugin.plugin import Plugin
from plugman.plugin.runs import Run
from plugman.plugin.scanner import scan
from plugman.project.launched import LockedPackage
from plugman.project.manifest import parse_age
from plugman.sources import mirror_records as records
from plugman.sources.base import Marketplace
from plugman.sources.mirror_records import (
    FOLDERS,
    INDEX,
    PAGE,
    TUF,
    Copy,
    LaunchRecord,
    MarketplaceRecord,
    MirrorIndex,
    MirrorRecord,
    Summary,
    VersionList,
)
from plugman.sources.mirror_site import Damaged, FolderSite, unpacked
from plugman.store.home import holding
from plugman.system.errors import Invalid, PlugmanError, Reporter
from plugman.system.files import STAGING, read_if_present, remove, rename
from plugman.system.threads import Memo

if TYPE_CHECKING:
    from plugman.mirror.signing import Signer

_OWN = re.compile(
    r"[0-9a-f]{64}\.(json|tar\.gz)|sha(1|256|384|512)-[0-9a-f]{40,128}"
    f"({'|'.join(map(re.escape, SUFFIXES.values()))})"
)
_R = TypeVar("_R", bound=MirrorRecord)


class Writer:
    """Changes a mirror's records in place, then commits them. Safe in several threads."""

    def __init__(
        self, folder: Path, reporter: Reporter, signer: "Signer | None", *, trust_index: bool
    ) -> None:
        self.folder = folder
        self.site = FolderSite(folder)
        self._signer = signer
        if signer and not trust_index:
            self.index = signer.index(self.replace)
        else:
            self.index = self.site.index() if (folder / INDEX).exists() else MirrorIndex()
        self._owns_page = bool(self.index.page) or not _has_other_page(folder)
        self._reporter = reporter
        self._present = files_in(folder)
        self._added: set[str] = set()
        self._records: dict[type, dict[str, Any]] = {kind: {} for kind in tables_of(self.index)}
        self._memo = Memo()

    def marketplace(self, source: MarketplaceSource) -> MarketplaceRecord:
        key = records.source_key(source)
        return self._record(MarketplaceRecord, key, source=str(source.as_locked()))

    def versions(self, origin: Source, name: str) -> VersionList:
        return self._record(VersionList, records.plugin_key(origin, name), name=name)

    def launch(self, request: PackageRequest) -> LaunchRecord:
        return self._record(LaunchRecord, str(request), command=str(request))

    def launch_of(self, tree: LockedPackage) -> LaunchRecord:
        return self.launch(tree.request.with_versions(tree.chosen))

    def add_summaries(self) -> None:
        """Scan each copy for the page, unless this version of the scanner already has."""
        with self._reporter.activity("Describing the plugins"):
            for id, _, versions, *_ in self.listings():
                for digest, copy in versions.copies.items():
                    if (known := self._summary_of(copy)) and known.scanner >= REVISION:
                        continue
                    try:
                        plugin = Plugin(id, self.site.tree(digest, copy), copy.entry)
                        self.add_summary(copy, plugin, scan(Components(plugin)))
                    except (Damaged, Invalid) as error:
                        self._reporter.warn(f"the page has no details of {id}: {error.message}")

    def add_summary(self, copy: Copy, plugin: Plugin, scanned: Sequence[Run]) -> None:
        summary = summarize(plugin, scanned, copy.warnings)
        copy.summary = self._add_document(summary.path, summary.to_bytes())

    def holds(self, versions: VersionList, digest: str | None) -> bool:
        """Return whether the mirror has this copy's archive and its Node packages."""
        copy = versions.copies.get(digest or "")
        if digest is None or copy is None:
            return False
        paths = [records.archive_path(digest), *map(records.package_path, copy.packages)]
        return self._present.issuperset(paths)

    def holds_catalog(self, source: MarketplaceSource, label: str | None) -> bool:
        hashed = self.marketplace(source).catalogs.get(label) if label else None
        return hashed is not None and records.catalog_path(hashed) in self._present

    def add_catalog(self, marketplace: Marketplace) -> None:
        source, label = marketplace.source, marketplace.revision.label

        def add() -> None:
            data = records.catalog_bytes(marketplace.catalog)
            hashed = self._add_document(records.catalog_path, data)
            self.marketplace(source).catalogs[label or ""] = hashed

        if not source.travels_with_project and not self.holds_catalog(source, label):
            self._memo((source, label), add)

    def add_archive(self, digest: str, entry: str, tree: Tree, measured: Records) -> str:
        """Pack a plugin's files, and return the archive's own hash."""
        path = records.archive_path(digest)

        def write(staged: Path) -> None:
            if pack(tree, staged) != measured:
                raise PlugmanError("its files changed while they were being read", "try again")

        def add() -> str:
            if path in self._present:
                # An interrupted run left it, or another plugin has the same files.
                try:
                    unpacked(self.folder / path, digest, entry)
                except Invalid:
                    self._present.discard(path)
            self._add(path, write)
            return sha256(read_chunks(self.folder / path))

        return self._memo(path, add)

    def add_artifact(self, artifact: Artifact, fetch: Callable[[Artifact], Path]) -> str:
        """Add a package's tarball or wheel, and return its integrity."""
        integrity = artifact.integrity or self.index.packages.get(str(artifact))
        if integrity is None:
            integrity = integrity_of(read_chunks(fetch(artifact)), "sha512")
            self.index.packages[str(artifact)] = integrity
        path = records.artifact_path(artifact.kind, integrity)
        self._memo(path, lambda: self._add(path, lambda to: shutil.copyfile(fetch(artifact), to)))
        return integrity

    def archives(self) -> tuple[int, int]:
        """Return how many archives there are, and how many of them this run wrote."""
        there = {path for path in self._present if path.startswith("archives/")}
        return len(there), len(there & self._added)

    def commit(self) -> None:
        """Write the changed records, then the signature, the index and the page."""
        for kind, hashes in tables_of(self.index).items():
            for key, record in self._records[kind].items():
                if not record.is_empty:
                    hashes[key] = self._add_document(record.path, record.to_bytes())
        self.index.signed = self._signer is not None
        page = self._render_page()
        self.index.page = sha256([page]) if page else None
        data = self.index.to_bytes()
        flush_names(self.folder / name for name in FOLDERS)
        if page and read_if_present(self.folder / PAGE) != page:
            # After a kill there is then no page, rather than one that lacks a revocation.
            (self.folder / PAGE).unlink(missing_ok=True)
        if self._signer:
            self._signer.sign(data, self.replace)
        self.replace(INDEX, data)
        if page:
            self.replace(PAGE, page)
        flush_names([self.folder])

    def replace(self, name: str, data: bytes) -> None:
        """Write a file that is not named for its content, unless it is the same."""
        path = self.folder / name

        def write(staged: Path) -> None:
            staged.write_bytes(data)
            # nginx and copying tools tell one index from the next by size and whole seconds.
            with suppress(FileNotFoundError):
                if int(staged.stat().st_mtime) <= int(before := path.stat().st_mtime):
                    os.utime(staged, (before + 1, before + 1))

        if read_if_present(path) != data:
            self._publish(name, write)

    def _render_page(self) -> bytes | None:
        if self._owns_page:
            return render(self.listings(), self._summary_as_offered, self.index.revoked)
        self._reporter.note(f"left your own `{PAGE}` alone; delete it to get the catalog page")
        return None

    def _record(self, kind: type[_R], key: str, **new: str) -> _R:
        """Return the record under a key, to be changed in place. `new` names one that is absent."""
        loaded: dict[str, _R] = self._records[kind]
        if key not in loaded:
            hashed = tables_of(self.index)[kind].get(key)
            try:
                loaded.setdefault(key, self.site.record(kind, hashed) if hashed else kind(**new))
            except Damaged as error:
                self._reporter.warn(
                    f"{error.message}, and is made afresh",
                    "name each older lock with `--lock` to have its versions listed again",
                )
                self._present.discard(kind.path(hashed or ""))
                loaded.setdefault(key, kind(**new))
        return loaded[key]

    def listings(self) -> list[MirrorListing]:
        """Return the page's plugins, as they will be committed."""
        for kind in (MarketplaceRecord, VersionList):
            hashes, loaded = tables_of(self.index)[kind], self._records[kind]
            for key in sorted(hashes.keys() - loaded.keys()):
                try:
                    loaded[key] = self.site.record(kind, hashes[key])
                except Damaged as error:
                    self._reporter.warn(f"{error.message}, so the page leaves it out")
        listed = self._records[MarketplaceRecord], self._records[VersionList]
        return page_listings(self.site, *listed)

    def _summary_of(self, copy: Copy) -> Summary | None:
        try:
            return self.site.record(Summary, copy.summary) if copy.summary else None
        except Damaged:
            self._present.discard(Summary.path(copy.summary or ""))
            return None

    def _summary_as_offered(self, copy: Copy) -> Summary | None:
        """Return a copy's summary, with a finding for each server whose packages are not here."""
        if summary := self._summary_of(copy):
            for command, finding in summary.launches.items():
                if not self._record(LaunchRecord, command, command=command).tree:
                    summary.findings.append(finding)
        return summary

    def _add_document(self, path_of: Callable[[str], str], data: bytes) -> str:
        hashed = sha256([data])
        self._add(path_of(hashed), lambda staged: staged.write_bytes(data))
        return hashed

    def _add(self, path: str, write: Callable[[Path], object]) -> None:
        if path not in self._present:
            self._publish(path, write)
            self._present.add(path)
            self._added.add(path)

    def _publish(self, path: str, write: Callable[[Path], object]) -> None:
        """Have `write` fill a staged file, then flush it and rename it into place."""
        staged = self.folder / STAGING / str(threading.get_ident())
        try:
            write(staged)
            with staged.open("r+b") as file:
                os.fsync(file.fileno())
            rename(staged, self.folder / path)
        finally:
            staged.unlink(missing_ok=True)


@contextmanager
def writing(
    folder: Path,
    reporter: Reporter,
    signer: "Signer | None" = None,
    *,
    trust_index: bool = False,
    dry_run: bool = False,
) -> Iterator[Writer]:
    """Lock a mirror's folder, which may be new, and yield its writer.

    With `trust_index`, the signer takes `index.json` as it is, whatever was signed before.
    """
    names = {name for name in _names(folder) if not name.startswith(".")} - {"lost+found", TUF}
    if PAGE in names and not _has_other_page(folder):
        names.remove(PAGE)
    if folder.is_file() or (INDEX not in names and not names.issubset(FOLDERS)):
        raise Invalid(f"`{folder}` is not a mirror, and not empty", "name a new or empty folder")
    if INDEX in names:
        _check_index(folder)
    for name in FOLDERS:
        (folder / name).mkdir(parents=True, exist_ok=True)
    # In the mirror itself, since two machines may write to one.
    with holding(folder / ".lock", "this mirror", reporter):
        if signer and trust_index:
            signer.forget()
        remove(folder / STAGING)
        (folder / STAGING).mkdir()
        try:
            writer = Writer(folder, reporter, signer, trust_index=trust_index)
            if not (signer or dry_run) and (writer.site.is_signed() or writer.index.signed):
                raise Invalid(
                    f"`{folder}` is signed, so clients would not see this change",
                    "name the folder of its keys with `--keys`",
                )
            yield writer
        finally:
            remove(folder / STAGING)


def signer_for(
    state: ProjectState, folder: Path, keys: Path | None, expires: str | None = None
) -> "Signer | None":
    """Return the signer that `--keys` and `--expires` ask for, or None."""
    if keys is None:
        if expires:
            raise Invalid("`--expires` goes with `--keys`")
        return None
    from plugman.mirror.signing import Keys, Signer

    lifetime = None if expires is None else parse_age(expires, "`--expires`")
    if lifetime == 0:
        raise Invalid("`--expires` must be more than zero")
    return Signer(Keys(keys), folder, state.home, state.reporter, lifetime)


def require_mirror(folder: Path) -> None:
    if not (folder / INDEX).is_file():
        raise Invalid(f"`{folder}` is not a mirror: it has no `{INDEX}`")


def tables_of(index: MirrorIndex) -> dict[type[MirrorRecord], dict[str, str]]:
    """Return the index's hashes of each kind of record, by key."""
    return {
        MarketplaceRecord: index.marketplaces,
        VersionList: index.plugins,
        LaunchRecord: index.launches,
    }


def files_in(folder: Path) -> set[str]:
    """Return the paths of a mirror's own files, but for the index and the page."""
    return {f"{name}/{n}" for name in FOLDERS for n in _names(folder / name) if _OWN.fullmatch(n)}


def _has_other_page(folder: Path) -> bool:
    """Return whether the folder has an `index.html` that plugman did not write."""
    page = read_if_present(folder / PAGE)
    return page is not None and not is_rendered(page)


def _check_index(folder: Path) -> None:
    try:
        FolderSite(folder).index()
    except Damaged:
        raise Invalid(
            f"`{folder}` is not a mirror, or its `{INDEX}` is damaged",
            "if it is a mirror, restore that file, or delete it and build again with every lock",
        ) from None


def _names(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []
