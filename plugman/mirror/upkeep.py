"""Maintaining a mirror: listing and revoking its releases, pruning it and verifying it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from plugman.context import ProjectState
from plugman.mirror.page import listings
from plugman.mirror.populate import read_locks
from plugman.mirror.writer import Writer, files_in, require_mirror, signer_for, tables_of, writing
from plugman.model.diagnostics import Diagnostic, Report
from plugman.model.digest import DIGEST, sha256
from plugman.model.folders import read_chunks
from plugman.model.ids import ANY, Ban, PluginId, is_version
from plugman.policy.bans import ORIGIN, Bans
from plugman.project.launched import LockedPackage
from plugman.project.lock import LockedPlugin
from plugman.sources import mirror_records as records
from plugman.sources.base import Pinned
from plugman.sources.mirror_records import (
    INDEX,
    PAGE,
    TUF,
    LaunchRecord,
    MarketplaceRecord,
    MirrorIndex,
    MirrorRecord,
    Summary,
    VersionList,
)
from plugman.sources.mirror_site import Damaged, FolderSite, MissingFile, Site, expiry_message
from plugman.system.errors import (
    Invalid,
    PlugmanError,
    Reporter,
    Untrusted,
    UsageError,
    did_you_mean,
)
from plugman.system.threads import in_parallel

SHORT_DIGEST = len("sha256:") + 12
_T = TypeVar("_T")


class MirrorRelease(NamedTuple):
    """One release that a mirror holds or has revoked."""

    id: str
    version: str | None
    digest: str | None
    held: bool
    revoked: str | None
    """The reason."""

    def is_called(self, text: str) -> bool:
        """Return whether the text is its version, or the start of its digest."""
        if not text.startswith("sha256:"):
            return text == self.version
        return len(text) >= SHORT_DIGEST and (self.digest or "").startswith(text)


def list_releases(folder: Path) -> list[MirrorRelease]:
    """Return the releases that a mirror holds, and any others that it has revoked."""
    require_mirror(folder)
    site = FolderSite(folder)
    index = site.index()
    held = _held(site, index)
    digests = {each.digest for each in held}
    others = [each for each in map(_revoked, index.revoked) if each.digest not in digests]
    return sorted([*held, *others], key=_order)


def yank(
    state: ProjectState, folder: Path, name: str, reason: str, keys: Path | None, *, force: bool
) -> list[MirrorRelease]:
    """Revoke a release: its version under this id, and its bytes under any id."""
    id, wanted = _parse(name)
    require_mirror(folder)
    with writing(folder, state.reporter, signer_for(state, folder, keys)) as writer:
        index = writer.index
        known = [*_held(writer.site, index), *map(_revoked, index.revoked)]
        digests = [each.digest for each in known if each.id == id and each.is_called(wanted)]
        if not digests:
            if not force:
                raise _unknown(id, wanted, known)
            if not (is_version(wanted) or DIGEST.fullmatch(wanted)):
                raise Invalid(
                    f"the mirror does not hold {id} {wanted}, which is no semantic version",
                    "give its whole digest, from a `plugman.lock`, in place of the version",
                )
            digests = [None if is_version(wanted) else wanted]
        # A digest names those bytes alone, though other copies may carry the same version.
        versions = wanted if is_version(wanted) else ANY
        entries = (Ban(id, versions, each, reason).to_json() for each in dict.fromkeys(digests))
        bans = [Ban.parse(entry, ORIGIN) for entry in entries]
        replaced = {ban[:3] for ban in bans}
        index.revoked = [*(ban for ban in index.revoked if ban[:3] not in replaced), *bans]
        writer.commit()
    return [_revoked(ban) for ban in bans]


def unyank(state: ProjectState, folder: Path, name: str, keys: Path | None) -> list[MirrorRelease]:
    """Lift the revocations of a release, and return it."""
    id, wanted = _parse(name)
    require_mirror(folder)
    with writing(folder, state.reporter, signer_for(state, folder, keys)) as writer:
        index = writer.index
        held = _held(writer.site, index)
        digests = {each.digest for each in held if each.id == id and each.is_called(wanted)}
        lifted = [
            ban
            for ban in index.revoked
            if ban.digest in digests or (ban.id == id and _revoked(ban).is_called(wanted))
        ]
        if not lifted:
            raise Invalid(f"{id} {wanted} is not revoked", "`plugman mirror list` shows what is")
        index.revoked = [ban for ban in index.revoked if ban not in lifted]
        writer.commit()
    return [_revoked(ban)._replace(revoked=None) for ban in lifted]


def _parse(name: str) -> tuple[str, str]:
    id, _, wanted = name.rpartition("@")
    if id.count("@") != 1 or not wanted or not all(id.split("@")) or "*" in id.partition("@")[0]:
        raise UsageError(
            f"`{name}` must be `NAME@MARKETPLACE@VERSION`, such as `deploy@acme@1.2.0`"
        )
    return id, wanted


def _held(site: Site, index: MirrorIndex) -> list[MirrorRelease]:
    """Return each copy once for each marketplace that has listed it, or else as `NAME@*`."""
    plugins = {key: site.record(VersionList, hashed) for key, hashed in index.plugins.items()}
    markets = {key: site.record(MarketplaceRecord, h) for key, h in index.marketplaces.items()}
    ids = defaultdict[tuple[str, bool], set[PluginId]](set)
    for each in listings(site, markets, plugins, latest=False):
        ids[each.key, each.is_certain].add(each.id)
    bans, found = Bans(index.revoked), []
    for key, versions in plugins.items():
        for id in ids[key, True] or ids[key, False] or [PluginId(versions.name, "*")]:
            for digest, copy in versions.copies.items():
                ban = bans.judge_release(id, copy.version, digest)
                reason = ban.reason if ban else None
                found.append(MirrorRelease(str(id), copy.version, digest, True, reason))
    return found


def _revoked(ban: Ban) -> MirrorRelease:
    return MirrorRelease(
        ban.id, None if ban.versions == ANY else ban.versions, ban.digest, False, ban.reason
    )


def _unknown(id: str, wanted: str, known: Sequence[MirrorRelease]) -> Invalid:
    own = sorted((each for each in known if each.id == id), key=_order)
    names = dict.fromkeys(each.version or (each.digest or "")[:SHORT_DIGEST] for each in own)
    ids = {each.id for each in known}
    hints = [f"it has {', '.join(names)}"] if own else did_you_mean(id, ids)
    return Invalid(
        f"the mirror does not hold {id} {wanted}", *hints, "`--force` revokes it all the same"
    )


def _order(release: MirrorRelease) -> tuple[str, list[str], str]:
    parts = (release.version or "").replace("-", ".").split(".")
    return release.id, [part.zfill(20) for part in parts], release.digest or ""


class PrunedMirror(NamedTuple):
    files: int
    size: int


def prune(
    state: ProjectState, folder: Path, locks: Sequence[Path], keys: Path | None, *, dry_run: bool
) -> PrunedMirror:
    """Cut a mirror down to what these locks need. The index changes before any file goes."""
    require_mirror(folder)
    signer = signer_for(state, folder, keys)
    entries = [each for lock in read_locks(state, locks) for each in lock.entries]
    with writing(folder, state.reporter, signer, dry_run=dry_run) as writer:
        needed: list[MirrorRecord] = [
            *_cut_marketplaces(writer, [each.pinned for each in entries]),
            *_cut_plugins(writer, [each.pinned for each in entries], state.reporter),
            *_cut_launches(writer, [each.locked for each in entries]),
        ]
        kept = {record.path(sha256([record.to_bytes()])) for record in needed}
        kept |= {path for record in needed for path, *_ in _files_of(writer.site, record)}
        unneeded = [folder / path for path in files_in(folder) - kept]
        pruned = PrunedMirror(len(unneeded), sum(path.stat().st_size for path in unneeded))
        if not dry_run:
            revoked = writer.index.revoked
            listed = writer.index.packages.items()
            unpinned = {name: each for name, each in listed if records.package_path(each) in kept}
            writer.index = MirrorIndex(packages=unpinned)
            writer.index.revoked = revoked
            writer.commit()
            for path in unneeded:
                path.unlink()
    return pruned


def _cut_marketplaces(writer: Writer, pins: Sequence[Pinned]) -> Iterator[MarketplaceRecord]:
    """Yield the pins' marketplaces, each left with only its latest and its locked catalogs."""
    for group in _grouped(pins, lambda pin: records.source_key(pin.marketplace)):
        record = writer.marketplace(group[0].marketplace)
        wanted = {pin.catalog or "" for pin in group}
        wanted.add(record.latest.label or "" if record.latest else "")
        record.catalogs = {label: h for label, h in record.catalogs.items() if label in wanted}
        record.is_whole = False
        yield record


def _cut_plugins(
    writer: Writer, pins: Sequence[Pinned], reporter: Reporter
) -> Iterator[VersionList]:
    """Yield the pins' plugins, each left with only its locked copies."""
    for group in _grouped(pins, lambda pin: records.plugin_key(pin.origin, pin.id.name)):
        record = writer.versions(group[0].origin, group[0].id.name)
        digests = {pin.digest for pin in group}
        record.copies = {digest: x for digest, x in record.copies.items() if digest in digests}
        for pin in group:
            if not (pin.origin.travels_with_project or pin.digest in record.copies):
                reporter.warn(f"the mirror does not have the locked copy of {pin.id}")
        yield record


def _grouped(items: Iterable[_T], key: Callable[[_T], str]) -> Iterator[list[_T]]:
    return (list(group) for _, group in groupby(sorted(items, key=key), key))


def _cut_launches(writer: Writer, entries: Sequence[LockedPlugin]) -> Iterator[LaunchRecord]:
    """Yield the records of the locked package trees, each left with only those trees' files."""
    locked_trees = (tree for locked in entries for tree in locked.packages)
    for trees in _grouped(locked_trees, lambda tree: str(tree.request.with_versions(tree.chosen))):
        record, needed = writer.launch_of(trees[0]), {h for tree in trees for h in _hashes(tree)}
        record.tarballs = [each for each in record.tarballs if each in needed]
        record.wheels = [each for each in record.wheels if each in needed]
        if (offered := record.offered()) and all(offered.rows != each.rows for each in trees):
            record.tree = None
        yield record


def _hashes(tree: LockedPackage) -> Iterator[str | None]:
    yield from (each.artifact.integrity for each in tree.node_packages)
    yield from (hashed for each in tree.distributions for hashed in each.wheels.values())


def verify_signature(folder: Path, root: Path | None) -> datetime | None:
    """Check a mirror's signature, and return when it expires, or None if it is unsigned.

    With no `root`, the mirror's own first root is trusted.
    """
    require_mirror(folder)
    site = FolderSite(folder)
    if not (root or site.is_signed() or site.index().signed):
        return None
    from plugman.sources.mirror_trust import read_root, verified_index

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
    """Check every file of a mirror against its hash, with no network."""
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

    def check_record(kind: type[MirrorRecord], hashed: str) -> None:
        if record := checked(kind.path(hashed), partial(site.record, kind, hashed)):
            for each in _files_of(site, record):
                checked(*each)

    with reporter.activity("Checking the mirror"):
        if index := checked(INDEX, site.index):
            for kind, hashes in tables_of(index).items():
                in_parallel(partial(check_record, kind), hashes.values())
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


def _files_of(site: Site, record: MirrorRecord) -> Iterator[tuple[str, Callable[[], object], str]]:
    """Yield the path of each file that a record names, a function that checks it, and its owner."""
    if isinstance(record, MarketplaceRecord):
        for hashed in set(record.catalogs.values()):
            yield records.catalog_path(hashed), partial(site.catalog, hashed), ""
    elif isinstance(record, LaunchRecord):
        owner = f"`{record.command}`"
        for kind, hashes in (("npm", record.tarballs), ("pypi", record.wheels)):
            for each in hashes:
                yield records.artifact_path(kind, each), partial(site.artifact, kind, each), owner
    elif isinstance(record, VersionList):
        packages = set(record.packages)
        for digest, copy in record.copies.items():
            packages.update(copy.packages)
            owner = f"{record.name} {copy.version or ''}".rstrip()
            yield records.archive_path(digest), partial(site.tree, digest, copy), owner
            if copy.summary:
                yield Summary.path(copy.summary), partial(site.record, Summary, copy.summary), owner
        for hashed in packages:
            yield records.package_path(hashed), partial(site.artifact, "npm", hashed), record.name
