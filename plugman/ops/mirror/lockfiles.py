"""Reading the lockfiles that a mirror serves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.model.errors import Invalid
from plugman.model.lock.entry import LockedPlugin
from plugman.model.lock.file import LOCK_NAME, parse_lock
from plugman.sources.base import Pinned
from plugman.store.project import Project


class MirrorEntry(NamedTuple):
    locked: LockedPlugin
    fetcher: Fetcher
    """For the entry's own marketplace, with the full source if a manifest gives it."""

    @property
    def pinned(self) -> Pinned:
        return self.fetcher.pinned(self.locked)


class NamedLock(NamedTuple):
    fetcher: Fetcher
    entries: list[MirrorEntry]


def read_locks(state: ProjectState, paths: Sequence[Path]) -> Iterator[NamedLock]:
    """Each path is a lockfile, or the folder of one. It needs no manifest beside it."""
    for path in paths:
        file = path / LOCK_NAME if path.is_dir() else path
        if not file.is_file():
            raise Invalid(f"there is no lock at `{file}`", "run `plugman lock` to create one")
        fetcher = Fetcher.of(state.for_project(Project.at(file.parent, state.home)))
        lock = parse_lock(file.read_bytes(), str(file))
        yield NamedLock(fetcher, [_entry(fetcher, locked) for locked in lock.values()])


def _entry(fetcher: Fetcher, locked: LockedPlugin) -> MirrorEntry:
    name, source = locked.id.marketplace, locked.resolved.marketplace
    declared = fetcher.marketplaces.get(name)
    if declared is not None and declared.as_locked() == source:
        source = declared
    return MirrorEntry(locked, fetcher.with_marketplaces({name: source}))
