"""Turning a project's lock into a seed."""

from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.hosts.claude import seed as layout
from plugman.installer.enforce import enforce
from plugman.installer.fetch import Fetcher
from plugman.locking.freshness import require_fresh
from plugman.model.lock.selection import Selection, select
from plugman.ops.seed.contents import fill
from plugman.ops.seed.publish import check_may_replace, is_archive, place, staging_for
from plugman.store.builtin import find_builtin
from plugman.store.file_locks import file_lock

_SUGGESTED_FOLDER = "/opt/claude-seed"


class BuiltSeed(NamedTuple):
    selection: Selection
    is_archive: bool
    variables: dict[str, str]
    settings: str
    """Where the settings that enable the set will be."""


def build(state: ProjectState, target: Path) -> BuiltSeed:
    target = target.resolve()
    check_may_replace(target)
    manifest, lock = state.require_locked()
    fetcher = Fetcher.of(state)
    enforce(state, fetcher, lock, installing=False)
    require_fresh(fetcher, manifest, lock)
    selection = dict(select(manifest, lock, find_builtin))
    for id in sorted(selection.keys() - lock.keys()):
        state.reporter.note(f"left out {id}: it is part of plugman, which a seed does without")
        del selection[id]
    with staging_for(target) as staged:
        fill(fetcher, staged, selection)
        with file_lock(state.home, "seed", "a seed", state.reporter):
            place(staged, target)
    folder = _SUGGESTED_FOLDER if is_archive(target) else str(target)
    settings = f"{folder}/{layout.SETTINGS}"
    return BuiltSeed(selection, is_archive(target), layout.variables(folder), settings)
