"""Checking every byte of a mirror, with no network."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from plugman.model.diagnostics import Diagnostic, Report
from plugman.model.errors import PlugmanError, Untrusted
from plugman.model.reporter import Reporter
from plugman.model.tree.digest import sha256
from plugman.sources.mirror import records
from plugman.sources.mirror.records import (
    INDEX,
    PAGE,
    TUF,
    LaunchRecord,
    MarketplaceRecord,
    Summary,
    VersionList,
)
from plugman.sources.mirror.site import Damaged, FolderSite, MissingFile, expiry_message
from plugman.sources.mirror.writer import files_in, require_mirror
from plugman.system.folders import read_chunks
from plugman.system.parallel import in_parallel

_T = TypeVar("_T")


def verify_signature(folder: Path, root: Path | None) -> datetime | None:
    """When it expires, or None if the mirror is unsigned. With no `root`, by the mirror's own."""
    require_mirror(folder)
    site = FolderSite(folder)
    if not (root or site.is_signed() or site.index().signed):
        return None
    from plugman.sources.mirror.trust import read_root, verified_index

    restore = "restore the mirror from a copy, and find out who changed it"
    try:
        with TemporaryDirectory() as memory:
            trusted = read_root(root or folder / TUF / "1.root.json")
            verified = verified_index(trusted, Path(memory), site.read)
    except Untrusted as error:
        raise Untrusted(error.message, restore) from None
    again = "run `plugman mirror sign DIR --keys KEYS`"
    if verified.data != (folder / INDEX).read_bytes():
        raise Untrusted(f"`{INDEX}` is not the index that was signed", f"{again} to put that back")
    if verified.is_expired:
        raise PlugmanError(expiry_message(verified.expires), again)
    return verified.expires


def verify(folder: Path, reporter: Reporter) -> Report:
    require_mirror(folder)
    site, problems, seen = FolderSite(folder), dict[str, Diagnostic](), set[str]()

    def checked(path: str, read: Callable[[], _T], owner: str = "") -> _T | None:
        seen.add(path)
        try:
            return read()
        except Damaged as error:
            code = "missing" if isinstance(error, MissingFile) else "modified"
            problems[path] = Diagnostic(code, f"{owner and f'{owner}: '}{error.message}", path=path)
            return None

    def check_marketplace(hashed: str) -> None:
        read = partial(site.record, MarketplaceRecord, hashed)
        record = checked(MarketplaceRecord.path(hashed), read)
        for each in set(record.catalogs.values()) if record else ():
            checked(records.catalog_path(each), partial(site.catalog, each))

    def check_plugin(hashed: str) -> None:
        versions = checked(VersionList.path(hashed), partial(site.record, VersionList, hashed))
        for path, read, owner in _files_of(site, versions) if versions else ():
            checked(path, read, owner)

    def check_launch(hashed: str) -> None:
        if record := checked(LaunchRecord.path(hashed), partial(site.record, LaunchRecord, hashed)):
            for each in record.artifacts:
                read = partial(site.artifact, *each)
                checked(records.artifact_path(*each), read, f"`{record.command}`")

    with reporter.activity("Checking the mirror"):
        if index := checked(INDEX, site.index):
            in_parallel(check_marketplace, index.marketplaces.values())
            in_parallel(check_plugin, index.plugins.values())
            in_parallel(check_launch, index.launches.values())
            if index.page and (folder / PAGE).exists():
                checked(PAGE, partial(_check_page, folder, index.page))
            elif index.page:
                reporter.warn(f"the mirror's `{PAGE}` is missing", "the next build writes it")
            # Clients that hold an earlier index still read these.
            for path in files_in(folder) - seen:
                checked(path, partial(site.check_unlisted, path))
    return Report([problems[path] for path in sorted(problems)], len(seen))


def _check_page(folder: Path, hashed: str) -> None:
    if sha256(read_chunks(folder / PAGE)) != hashed:
        raise Damaged(f"the mirror's `{PAGE}` is damaged: it has the wrong checksum")


def _files_of(
    site: FolderSite, versions: VersionList
) -> Iterator[tuple[str, Callable[[], object], str]]:
    for digest, copy in versions.copies.items():
        owner = f"{versions.name} {copy.version or ''}".rstrip()
        yield records.archive_path(digest), partial(site.tree, digest, copy), owner
        if copy.summary:
            yield Summary.path(copy.summary), partial(site.record, Summary, copy.summary), owner
    for integrity in versions.all_packages:
        read = partial(site.artifact, "npm", integrity)
        yield records.package_path(integrity), read, versions.name
