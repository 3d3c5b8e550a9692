"""The locks that a mirror is kept for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from plugman.context import Context
from plugman.model.errors import Invalid
from plugman.model.lock.entry import LockedPlugin
from plugman.model.lock.file import LOCK_NAME, parse_lock
from plugman.model.manifest import Manifest, PluginSpec
from plugman.model.sources import as_locked
from plugman.store.project import Project


class Block(NamedTuple):
    locked: LockedPlugin
    manifest: Manifest
    """One that agrees with the block, and has the full source of its marketplace if known."""


class NamedLock(NamedTuple):
    context: Context
    blocks: list[Block]


def read_locks(context: Context, paths: Sequence[Path]) -> Iterator[NamedLock]:
    """Each path is a lock, or the folder of one. It needs no manifest beside it."""
    for path in paths:
        file = path / LOCK_NAME if path.is_dir() else path
        if not file.is_file():
            raise Invalid(f"there is no lock at `{file}`", "run `plugman lock` to create one")
        project = Project.at(file.parent, context.home)
        beside = Manifest.parse(project.read().manifest or b"")
        lock = parse_lock(file.read_bytes(), str(file))
        blocks = [Block(locked, _agreeing(beside, locked)) for locked in lock.values()]
        is_own = project == context.project
        yield NamedLock(context if is_own else replace(context, project=project), blocks)


def _agreeing(beside: Manifest, locked: LockedPlugin) -> Manifest:
    name, source = locked.id.marketplace, locked.resolved.marketplace
    declared = beside.marketplaces.get(name)
    if declared is not None and as_locked(declared) == source:
        source = declared
    return replace(beside, marketplaces={name: source}, plugins={locked.id: PluginSpec(">=0")})
