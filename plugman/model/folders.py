"""Trees on disk: writing them, reading them back, and telling whether a folder has changed.

This is the one writer of trees, so its rules hold for every source.
"""

import json
import marshal
import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from plugman.model.digest import Record, Records, is_kept, kept_in_memory, sha256
from plugman.model.trees import File, Kind, Tree, ancestry, check_tree_paths
from plugman.system import limits
from plugman.system.files import (
    clone_file,
    is_junction,
    is_link,
    read_if_present,
    require_storable,
    staging,
)
from plugman.system.snapshot import component_files, signature, watch_seen

_BINARY = getattr(os, "O_BINARY", 0)
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
_MODES = {"file": 0o666, "exec": 0o777, "link": 0o666}
HAS_CHANGE_TIMES = sys.platform != "win32"
"""Whether every edit shows in a file's metadata. On Windows `st_ctime` is when it was made."""
EVERY_FILE = (".*", ".*")


class Stamp(NamedTuple):
    """What a folder looked like when its files last had the right hashes."""

    paths: list[str]
    """The listed files, and the folders that hold them."""
    metadata: str
    """A hash of what `lstat` gave for those. Empty if one was missing."""
    patterns: Sequence[str]
    """Which other files matter, as `component_files` takes them."""
    components: list[str]
    """The files that matched those patterns."""


class Comparison(NamedTuple):
    """A folder, hashed against its listing."""

    files: Tree
    """The listed files that are there."""
    records: Records
    """Their kinds and hashes now."""
    extras: Tree
    """The files that are not listed."""
    stamp: Stamp
    """To be written if all is well."""


class VerifiedFolder:
    """A folder whose files have known hashes, with a listing and a stamp beside it.

    `compare` hashes every byte. `is_unchanged` looks only at file metadata and the stamp. A folder
    that has no stamp, such as one from an earlier plugman, is hashed once and then stamped.
    """

    is_shared_with_plugin = False
    """Whether programs may write in it at any moment, even just as it is being stamped."""

    def __init__(self, folder: Path, listing_suffix: str, staging_area: Path) -> None:
        self.folder = folder
        self.listing_file = self.beside(listing_suffix)
        self._staging_area = staging_area

    @property
    def verified_as(self) -> str:
        """What the files were checked against. A stamp holds only while this stays the same."""
        return ""

    def beside(self, suffix: str) -> Path:
        return self.folder.with_name(f"{self.folder.name}.{suffix}")

    def compare(self, expected: Records, *, keep: bool = False, stamps: bool = True) -> Comparison:
        """Hash each listed file. With `keep`, small ones stay in memory for copying.

        Without `stamps` the stamp is blank, which saves time where none will be written.
        """
        surveyed, paths = survey(self.folder), with_folders(expected) if stamps else []
        # Before hashing, so that the stamp misses no edit that is made meanwhile.
        metadata = self._metadata(paths, surveyed)[0] if stamps else ""
        stamp = Stamp(paths, metadata, EVERY_FILE, sorted(surveyed))
        tree = read_as_written(self.folder, expected, self._staging_area, surveyed)
        files: Tree = {path: file for path, file in tree.items() if path in expected}
        files = kept_in_memory(files) if keep else files
        extras = {path: tree[path] for path in sorted(tree.keys() - expected.keys())}
        return Comparison(files, records_on_disk(files), extras, stamp)

    def is_unchanged(self) -> bool:
        """Return whether file metadata alone shows the folder to be as it was when stamped."""
        if not HAS_CHANGE_TIMES or (stamp := self.stamp()) is None or not stamp.metadata:
            return False
        metadata, newest = self._metadata(stamp.paths)
        # An edit in the same tick of the clock as the stamp would leave no trace.
        if self.is_shared_with_plugin and newest >= self.beside("stamp").stat().st_mtime_ns:
            return False
        return metadata == stamp.metadata and (
            component_files(self.folder, stamp.patterns) == stamp.components
        )

    def stamp(self) -> Stamp | None:
        try:
            return Stamp(*json.loads(read_if_present(self.beside("stamp")) or b""))
        except (OSError, ValueError, TypeError):
            return None

    def write_stamp(self, stamp: Stamp) -> None:
        self.beside("stamp").write_bytes(json.dumps(stamp).encode())

    def stamp_as_written(
        self, written: Records, patterns: Sequence[str], components: list[str]
    ) -> None:
        """Stamp files that were hashed as they were written, and have just been put in place."""
        paths = with_folders(written)
        self.write_stamp(Stamp(paths, self._metadata(paths)[0], patterns, components))

    def _metadata(
        self, paths: list[str], known: Mapping[str, os.stat_result] = {}
    ) -> tuple[str, int]:
        """Return a hash of these paths' and the listing's metadata, and a file's last change."""
        folder, listing = str(self.folder), str(self.listing_file)
        try:
            places = {f"{folder}{os.sep}{path}": known.get(path) for path in paths}
            inner = {place: seen or os.lstat(place) for place, seen in places.items()}
            found = {folder: os.lstat(folder), **inner, listing: os.stat(listing)}
        except OSError:
            return "", 0
        watch_seen(found)
        facts = marshal.dumps([*map(signature, found.values())], 2)
        # A plugin's state changes its folders' times.
        times = (each.st_ctime_ns for each in inner.values() if not stat.S_ISDIR(each.st_mode))
        return sha256([self.verified_as.encode(), facts]), max(times, default=0)


def with_folders(files: Collection[str]) -> list[str]:
    """Return these paths and every folder above them, sorted."""
    parents = {path.rpartition("/")[0] for path in files} - {""}
    return sorted({*files, *(folder for each in parents for folder in ancestry(each))})


@lru_cache(maxsize=512)
def joined(folder: Path, *names: str) -> Path:
    """Join paths with a cache, for those that are asked for many times. pathlib is slow to join."""
    return folder.joinpath(*names)


def changed_at(found: os.stat_result) -> int:
    """Return when a file last changed, as nearly as this system can tell."""
    return found.st_ctime_ns if HAS_CHANGE_TIMES else max(found.st_ctime_ns, found.st_mtime_ns)


def measure(tree: Tree) -> Records:
    """Hash a tree under the rules that `write_tree` applies."""
    check_tree_paths(tree)
    budget = _Budget()
    return {path: Record(f.kind, sha256(f.chunks(), budget.spend)) for path, f in tree.items()}


def write_tree(tree: Tree, folder: Path) -> Records:
    """Fill an empty folder, and return the records of what was written."""
    check_tree_paths(tree)
    return _write(tree, folder, _Budget())


def write_installed(tree: Tree, folder: Path) -> Records:
    """Add installed packages to a folder, under their own limit, and return their records."""
    return _write(tree, folder, _Budget(limits.NODE_BYTES))


def _write(tree: Tree, folder: Path, budget: "_Budget") -> Records:
    require_storable(folder, tree)
    prefix = os.path.join(folder, "")
    for parent in sorted({path.rpartition("/")[0] for path in tree}):
        os.makedirs(prefix + parent, exist_ok=True)
    records = {}
    # Links come last, so that nothing is ever written through one.
    for path, file in sorted(tree.items(), key=lambda item: item[1].kind == "link"):
        # Where there are no links, one is kept as git keeps it: as a file that holds its target.
        if file.kind == "link" and disk_at(folder.parent).has_links:
            os.symlink(content := file.read(), os.fsencode(prefix + path))
            records[path] = Record(file.kind, sha256([content]))
        elif _cloned(file, prefix + path, folder.parent):
            # The clone is hashed, since its source may have changed.
            records[path] = Record(file.kind, sha256(read_chunks(prefix + path), budget.spend))
        else:
            records[path] = _write_file(file, prefix + path, budget)
    return records


def _cloned(file: File, path: str, area: Path) -> bool:
    """Clone a file of a `written_tree` if the disk can, and return whether it did."""
    if not isinstance(file.key, _Written) or file.kind == "link" or not disk_at(area).has_clones:
        return False
    return clone_file(file.key, path, _MODES[file.kind])


def _write_file(file: File, path: str, budget: "_Budget") -> Record:
    def write(chunk: bytes) -> None:
        budget.spend(chunk)
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]

    descriptor = os.open(path, _CREATE, _MODES[file.kind])
    try:
        return Record(file.kind, sha256(file.chunks(), write))
    finally:
        os.close(descriptor)


def survey(folder: Path) -> dict[str, os.stat_result]:
    """Return the metadata of all below a folder but its subfolders. A link in its place has none.

    A running plugin may be writing there: what vanishes meanwhile is left out, and a folder that
    cannot be read is listed itself.
    """
    found = {}
    pending = [""] if folder.is_dir() and not is_link(folder) else []
    while pending:
        prefix = pending.pop()
        try:
            children = list(os.scandir(os.path.join(folder, prefix)))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            if not prefix:
                raise
            found[prefix[:-1]] = os.lstat(os.path.join(folder, prefix))
            continue
        for child in children:
            if child.is_dir(follow_symlinks=False) and not is_junction(child):
                pending.append(f"{prefix}{child.name}/")
            else:
                with suppress(FileNotFoundError):
                    found[prefix + child.name] = child.stat(follow_symlinks=False)
    return found


def read_tree(folder: Path, surveyed: Mapping[str, os.stat_result] | None = None) -> Tree:
    """Return a folder's files, whose content is read when it is asked for."""
    surveyed = survey(folder) if surveyed is None else surveyed
    prefix = os.path.join(folder, "")
    return {path: disk_file(prefix + path, found.st_mode) for path, found in surveyed.items()}


def read_as_written(
    folder: Path,
    records: Records,
    staging_area: Path,
    surveyed: Mapping[str, os.stat_result] | None = None,
) -> Tree:
    """Read a folder with the links and executable bits that the disk could not keep."""
    tree = dict(read_tree(folder, surveyed))
    for path in tree.keys() & records.keys():
        written, seen = records[path].kind, tree[path].kind
        if written != seen and disk_at(staging_area).could_show(written, seen):
            tree[path] = tree[path]._replace(kind=written)
    return tree


def records_on_disk(tree: Tree) -> Records:
    """Hash a tree from disk. A file that has gone, or may not be read, matches no hash."""
    records = {}
    for path, file in tree.items():
        try:
            records[path] = Record(file.kind, sha256(file.chunks()))
        except (FileNotFoundError, PermissionError):
            records[path] = Record(file.kind, "")
    return records


class _Written(str):
    """The path of a file that `write_tree` wrote."""

    def chunks(self) -> Iterable[bytes]:
        return disk_file(self, os.lstat(self).st_mode).chunks()


def written_tree(folder: Path, records: Records, in_memory: Tree | None = None) -> Tree:
    """Return the tree that `write_tree` wrote, without touching the disk until it is read.

    Those files of `in_memory` whose content is kept stand for the same ones on disk, since
    writing a small file is quicker than cloning it.
    """
    places = {path: _Written(os.path.join(folder, path)) for path in records}
    tree = {path: File(records[path].kind, place.chunks, place) for path, place in places.items()}
    return tree | {path: file for path, file in (in_memory or {}).items() if is_kept(file)}


def disk_file(path: str, mode: int) -> File:
    """Return the file or link at a path, given the mode from its `lstat`."""
    if stat.S_ISLNK(mode):
        return File("link", lambda: (os.readlink(os.fsencode(path)),))
    if not stat.S_ISREG(mode):
        # Reading a pipe or a device could block. As a link with no target it equals nothing.
        return File.of(b"", "link")
    kind: Kind = "exec" if mode & stat.S_IXUSR else "file"
    return File(kind, partial(read_chunks, path))


def read_chunks(path: str | Path) -> Iterator[bytes]:
    # For a small file, a file object costs as much as the reading.
    descriptor = os.open(path, os.O_RDONLY | _BINARY)
    try:
        while chunk := os.read(descriptor, limits.CHUNK_BYTES):
            yield chunk
    finally:
        os.close(descriptor)


class _Budget:
    """Counts the bytes that are read from a tree, and raises once they pass the limit."""

    def __init__(self, limit: int = limits.PLUGIN_BYTES) -> None:
        self._limit, self._spent = limit, 0

    def spend(self, chunk: bytes) -> None:
        self._spent += len(chunk)
        if self._spent > self._limit:
            raise limits.too_large(self._limit)


class Disk(NamedTuple):
    """Whether a filesystem keeps symbolic links and executable bits, and can clone a file."""

    has_links: bool = True
    has_modes: bool = True
    has_clones: bool = False

    def could_show(self, written: Kind, seen: Kind) -> bool:
        """Return whether a file written as one kind may rightly be read back as the other."""
        if written == "link":
            return not self.has_links
        return seen != "link" and not self.has_modes


@cache
def disk_at(area: Path) -> Disk:
    """Probe a disk with temporary files. One that cannot be probed gets `Disk`'s defaults."""
    try:
        with staging(area) as folder:
            plain, program = folder / "plain", folder / "program"
            plain.touch(0o666)
            program.touch(0o777)
            runs = [bool(each.stat().st_mode & stat.S_IXUSR) for each in (plain, program)]
            has_clones = clone_file(str(plain), str(folder / "clone"), 0o666)
            return Disk(_can_link(folder), runs == [False, True], has_clones)
    except OSError:
        return Disk()


def _can_link(folder: Path) -> bool:
    try:
        (folder / "link").symlink_to("plain")
    except OSError:
        # Raises too if the disk is merely full.
        (folder / "link").touch()
        return False
    return True
