"""Putting the packages that servers launch into a mirror."""

import shlex
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from packaging.version import InvalidVersion, Version

from plugman.installer.fetch import Fetcher
from plugman.locking.packages import resolve_tree
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.packages.locked import LockedPackage
from plugman.model.packages.request import PackageRequest, parse_launch
from plugman.model.packages.targets import WheelTargets
from plugman.model.plugin.launchers import start_up_downloads
from plugman.model.versions import precedence
from plugman.ops.mirror.lockfiles import MirrorEntry
from plugman.ops.mirror.populate import BuildProgress
from plugman.sources.factory import mirror_location
from plugman.sources.mirror.records import LaunchRecord
from plugman.sources.mirror.writer import Writer
from plugman.sources.upstream import Upstream
from plugman.system.parallel import in_parallel


class PackagePopulator:
    def __init__(self, writer: Writer, progress: BuildProgress, targets: WheelTargets) -> None:
        self._writer = writer
        self._progress = progress
        self._targets = targets
        self._resolved: dict[PackageRequest, list[str]] = {}
        """What upstream was asked for in this build, with what keeps each from being installed."""

    def add_locked(self, entry: MirrorEntry) -> None:
        locked, fetcher = entry
        for tree in locked.packages:
            with self._progress.attempt(f"{tree} for {locked.id}", locked.id, is_locked=True):
                self._progress.note_unserved(locked.id, self._add_files(fetcher, tree))
                self._offer(fetcher, tree)
        if locked.runs:
            with self._progress.attempt(str(locked), locked.id, is_locked=True):
                self._name_downloads(entry)

    def add_latest(self, fetcher: Fetcher, id: PluginId, commands: Iterable[str]) -> None:
        """What upstream resolves each command to now."""
        for command in sorted(commands):
            if (launch := parse_launch(shlex.split(command))) is None:
                continue
            with self._progress.attempt(f"`{command}` for {id}", id):
                if launch.request not in self._resolved:
                    self._resolved[launch.request] = self._add_resolved(fetcher, launch.request)
                self._progress.note_unserved(id, self._resolved[launch.request])

    def _add_resolved(self, fetcher: Fetcher, request: PackageRequest) -> list[str]:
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
        """Returns why some targets cannot run it."""
        record = self._record(tree)
        add = partial(self._writer.add_artifact, fetch=fetcher.artifact)
        if tree.request.kind == "npm":
            tarballs = in_parallel(add, {each.artifact for each in tree.node_packages})
            record.tarballs = sorted({*record.tarballs, *tarballs})
            return []
        wheels, gaps = self._targets.wheels(tree)
        record.wheels = sorted({*record.wheels, *in_parallel(add, wheels)})
        return [f"{tree} cannot be installed everywhere: {each}" for each in gaps]

    def _offer(self, fetcher: Fetcher, tree: LockedPackage) -> None:
        """Let `install` lock it too, unless a newer one is on offer."""
        record, request = self._record(tree), tree.request.with_versions(tree.chosen)
        offered = record.offered()
        if offered and not _is_newer(tree, offered):
            return
        # A lock's claims are not believed, since others' installs will take this tree.
        try:
            if mirror_location(fetcher.home) is not None:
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

    def _record(self, tree: LockedPackage) -> LaunchRecord:
        return self._writer.launch(tree.request.with_versions(tree.chosen))

    def _name_downloads(self, entry: MirrorEntry) -> None:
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
    """By the launched package's version, then by how many of the others are ahead."""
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
