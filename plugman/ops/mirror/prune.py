"""Cutting a mirror down to what some locks need. The index goes first, then the files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.model.lock.entry import LockedPlugin
from plugman.model.packages.locked import LockedPackage
from plugman.ops.mirror.lockfiles import read_locks
from plugman.ops.mirror.sign import signer_for
from plugman.sources.mirror import records
from plugman.sources.mirror.records import LaunchRecord, MarketplaceRecord, Summary, VersionList
from plugman.sources.mirror.writer import Writer, files_in, require_mirror, writing


class PrunedMirror(NamedTuple):
    files: int
    size: int


def prune(
    state: ProjectState, folder: Path, locks: Sequence[Path], keys: Path | None, *, dry_run: bool
) -> PrunedMirror:
    require_mirror(folder)
    signer = signer_for(state, folder, keys)
    entries = [each for lock in read_locks(state, locks) for each in lock.entries]
    resolved_sources = [each.pinned for each in entries]
    with writing(folder, state.reporter, signer, dry_run=dry_run) as writer:
        marketplaces, plugins = dict[str, MarketplaceRecord](), dict[str, VersionList]()
        labels, digests = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for resolved in resolved_sources:
            key = records.source_key(resolved.marketplace)
            marketplaces[key] = writer.marketplace(resolved.marketplace)
            labels[key].add(resolved.catalog or "")
            key = records.plugin_key(resolved.origin, resolved.id.name)
            plugins[key] = writer.versions(resolved.origin, resolved.id.name)
            digests[key].add(resolved.digest)
            if not resolved.origin.travels_with_project and (
                resolved.digest not in plugins[key].copies
            ):
                state.reporter.warn(f"the mirror does not have the locked copy of {resolved.id}")
        kept = set[str]()
        for key, versions in plugins.items():
            versions.copies = {d: copy for d, copy in versions.copies.items() if d in digests[key]}
            kept.update(map(records.archive_path, versions.copies))
            kept.update(Summary.path(x.summary) for x in versions.copies.values() if x.summary)
            kept.update(map(records.package_path, versions.all_packages))
        for key, record in marketplaces.items():
            wanted = {*labels[key], record.latest.label or "" if record.latest else ""}
            record.catalogs = {label: h for label, h in record.catalogs.items() if label in wanted}
            record.is_whole = False
            kept.update(map(records.catalog_path, record.catalogs.values()))
        kept.update(each.own_path for each in (*marketplaces.values(), *plugins.values()))
        for launch in _cut_launches(writer, [each.locked for each in entries]):
            kept.update([launch.own_path], (records.artifact_path(*x) for x in launch.artifacts))
        unneeded = [folder / path for path in files_in(folder) - kept]
        pruned = PrunedMirror(len(unneeded), sum(path.stat().st_size for path in unneeded))
        if not dry_run:
            revoked = writer.index.revoked
            listed = writer.index.packages.items()
            unpinned = {name: each for name, each in listed if records.package_path(each) in kept}
            writer.index = records.MirrorIndex(packages=unpinned)
            writer.index.revoked = revoked
            writer.commit()
            for path in unneeded:
                path.unlink()
    return pruned


def _cut_launches(writer: Writer, entries: Sequence[LockedPlugin]) -> Iterator[LaunchRecord]:
    """The records of the locked trees, each left with only those trees' files."""
    by_request = defaultdict(list)
    for tree in (tree for locked in entries for tree in locked.packages):
        by_request[tree.request.with_versions(tree.chosen)].append(tree)
    for request, trees in by_request.items():
        record, needed = writer.launch(request), {h for tree in trees for h in _hashes(tree)}
        record.tarballs = [each for each in record.tarballs if each in needed]
        record.wheels = [each for each in record.wheels if each in needed]
        if (offered := record.offered()) and all(offered.rows != each.rows for each in trees):
            record.tree = None
        yield record


def _hashes(tree: LockedPackage) -> Iterator[str | None]:
    yield from (each.artifact.integrity for each in tree.node_packages)
    yield from (hashed for each in tree.distributions for hashed in each.wheels.values())
