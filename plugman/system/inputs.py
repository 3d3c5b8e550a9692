"""Collecting what a result depends on, so that it can be reused until any of that changes."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path

from plugman.model.frozen import frozen

_recordings: list["Inputs"] = []


@frozen
class Inputs:
    paths: set[str] = field(default_factory=set)
    """They need not exist. One that ends with a separator is a folder whose names matter too."""
    searches: list[tuple[str, Sequence[str]]] = field(default_factory=list)
    """Folders in which only the names that match some patterns matter."""
    seen: dict[str, os.stat_result] = field(default_factory=dict)
    """What `lstat` gave for some of the paths, so that it need not be asked again."""
    searched: dict[str, tuple[list[str], list[str]]] = field(default_factory=dict)
    """Likewise what a search of a folder found, and the folders that it entered."""
    variables: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    """Those of which it matters where they are on `PATH`."""

    def add(self, *paths: str | Path) -> None:
        self.paths.update(map(str, paths))

    def add_seen(self, seen: Mapping[str, os.stat_result]) -> None:
        self.paths.update(seen)
        self.seen.update(seen)

    def add_below(self, folder: str | Path, paths: Iterable[str]) -> None:
        self.paths.update(f"{folder}{os.sep}{path}" for path in paths)

    def add_folder(self, folder: str | Path, depth: float = 1) -> None:
        """With its names and what they name, down to that depth. It enters no link below."""
        self.paths.add(os.path.join(folder, ""))
        try:
            with os.scandir(folder) as listing:
                children = list(listing)
        except OSError:
            return
        for child in children:
            if depth > 1 and child.is_dir(follow_symlinks=False):
                self.add_folder(child.path, depth - 1)
            else:
                self.paths.add(child.path)

    def add_tree(self, folder: str | Path) -> None:
        self.add_folder(folder, float("inf"))


@contextmanager
def recording() -> Iterator[Inputs]:
    """Of every thread."""
    _recordings.append(inputs := Inputs())
    try:
        yield inputs
    finally:
        _recordings.pop()


def being_recorded() -> Inputs | None:
    """For code whose callers cannot know what it reads, such as what it asks of git."""
    return _recordings[-1] if _recordings else None
