"""A view of the disk in which each file is read once, with a record of all that was looked at.

Code that plans a change reads through the functions here and through `files.read_if_present`.
Inside `with Snapshot():` they note each path, so the fast path's note needs no list of its own.
Outside one they are plain reads.

The fast path imports this module, so it imports next to nothing: `pathlib` or `typing` would
double the time of a `sync` with nothing to do.
"""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
    from pathlib import Path
    from typing import Any, TypeVar

    _T = TypeVar("_T")

Facts = tuple[int, ...]

_open: list[Snapshot] = []


class Snapshot:
    """What has been read in a `with` block, by any thread."""

    def __init__(self, *, for_note: bool = False) -> None:
        self.for_note = for_note
        """Whether the record must be complete, even where that costs a run of git."""
        self.paths: dict[str, os.stat_result | None] = {}
        """Each path, with what `lstat` gave if that is known. It need not exist. A path that ends
        with a separator is a folder whose list of names matters too."""
        self.searches: dict[str, tuple[list[str], list[str], list[str]]] = {}
        """For each folder that `component_files` searched: patterns, results, folders entered."""
        self.variables: set[str] = set()
        self.programs: set[str] = set()
        self.results: dict[tuple[Hashable, ...], Any] = {}

    def __enter__(self) -> Snapshot:
        _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.pop()
        forget()


def once(read: Callable[..., _T], *arguments: Hashable) -> _T:
    """Return `read(*arguments)`, which is called once in a snapshot. Do not change the result."""
    if not _open:
        return read(*arguments)
    results, key = _open[-1].results, (read, *arguments)
    if key not in results:
        results[key] = read(*arguments)
    result: _T = results[key]
    return result


def forget() -> None:
    """Make `once` read everything again, because files may have changed."""
    if _open:
        _open[-1].results = {}


def is_for_note() -> bool:
    """Return whether the present snapshot will become the fast path's note."""
    return bool(_open) and _open[-1].for_note


def watch(*paths: str | Path) -> None:
    """Record that the result depends on these paths, such as those that git reads for us."""
    for path in paths if is_for_note() else ():
        _open[-1].paths.setdefault(str(path), None)


def watch_below(folder: str | Path, names: Iterable[str]) -> None:
    """Record these paths in a folder. The empty name stands for its list of names."""
    watch(*(f"{folder}{os.sep}{name}" for name in names))


def watch_seen(seen: Mapping[str, os.stat_result]) -> None:
    """Record paths with what `lstat` has just given for them, to save asking again."""
    if is_for_note():
        _open[-1].paths.update(seen)


def watch_tree(folder: str | Path) -> None:
    """Record a folder and everything in it, entering no link below."""
    watch_below(folder, [""])
    for parent, folders, files in os.walk(folder) if is_for_note() else ():
        watch_below(parent, ["", *folders, *files])


def watch_variables(names: Iterable[str]) -> None:
    """Record that the result depends on these environment variables."""
    if is_for_note():
        _open[-1].variables.update(names)


def watch_program(name: str) -> None:
    """Record that the result depends on where a program is on `PATH`."""
    if is_for_note():
        _open[-1].programs.add(name)


def exists(path: str | Path) -> bool:
    watch(path)
    return os.path.exists(path)


def is_dir(path: str | Path) -> bool:
    watch(path)
    return os.path.isdir(path)


def is_file(path: str | Path) -> bool:
    watch(path)
    return os.path.isfile(path)


def children(folder: Path) -> list[Path]:
    """Return what a folder holds, in order. A missing folder holds nothing."""
    watch_below(folder, [""])
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except OSError:
        if os.path.isdir(folder):
            raise
        return []


def real_path(path: Path) -> Path:
    """Return the path with its links resolved, recording each folder on the way."""
    real = path.resolve()
    watch(path, *path.parents, real, *real.parents)
    return real


def component_files(folder: str | os.PathLike[str], patterns: Sequence[str]) -> list[str]:
    """List the files that a host would load from a plugin's folder, given its `load_patterns`.

    A snapshot records the search, not the folders' names, among which a plugin keeps its state.
    """
    import re
    import unicodedata
    from contextlib import suppress

    loads, leads_on = (re.compile(each, re.IGNORECASE | re.DOTALL).fullmatch for each in patterns)
    found, entered, pending = [], [], [""]
    while pending:
        entered.append(os.path.join(folder, prefix := pending.pop()))
        # A running plugin may remove a folder of its own meanwhile, or keep others out of it.
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            os.scandir(entered[-1]) as listing,
        ):
            for child in listing:
                normal = unicodedata.normalize("NFC", path := prefix + child.name)
                if child.is_dir(follow_symlinks=False):
                    pending += [f"{path}/"] if leads_on(normal) else []
                elif loads(normal) or (child.is_symlink() and leads_on(normal)):
                    found.append(path)
    found.sort()
    if is_for_note():
        _open[-1].searches[os.fspath(folder)] = list(patterns), found, entered
    return found


def facts_of(path: str, found: os.stat_result | None = None) -> Facts:
    """Return a path's mode, inode, size and change time, and for a link its target's too.

    An absent path has no facts. A folder has no size or time, unless its path ends with a
    separator.
    """
    facts: Facts = ()
    try:
        found = found or os.lstat(path)
        # The fast path asks this of a thousand files.
        if stat.S_ISREG(mode := found.st_mode):
            return mode, found.st_ino, found.st_size, found.st_ctime_ns
        if stat.S_ISLNK(mode):
            facts = found.st_mode, found.st_ino, found.st_size, found.st_ctime_ns
            found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return facts
    if stat.S_ISDIR(found.st_mode) and path[-1] != os.sep:
        return (*facts, found.st_mode, found.st_ino, 0, 0)
    return (*facts, found.st_mode, found.st_ino, found.st_size, found.st_ctime_ns)


def signature(found: os.stat_result) -> list[int]:
    """Return metadata that changes with any edit to a file. A folder's ignores its names."""
    if stat.S_ISDIR(found.st_mode):
        return [found.st_mode, found.st_ino]
    return [found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
