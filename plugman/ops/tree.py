"""What a project has, and why."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.bans import withheld_entries
from plugman.model.ids import PluginId, Requirement, identify
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.graph import chain_to, reachable
from plugman.model.lock.selection import Withheld


class Branch(NamedTuple):
    requirement: Requirement
    locked: LockedPlugin | None
    depth: int
    is_last: bool
    is_repeat: bool
    """Its dependencies have been shown already."""
    withheld: Withheld | None


class ChainLink(NamedTuple):
    locked: LockedPlugin
    ranges: Sequence[str]
    """What the step before it, or the manifest, asks of it."""


def tree(state: ProjectState) -> list[Branch]:
    """The dependency graph, depth first."""
    manifest, lock = state.merged.require_locked()
    branches, shown = [], set[PluginId]()
    withheld = withheld_entries(state, lock)

    def siblings(some: Sequence[Requirement], depth: int) -> list[tuple[Requirement, int, bool]]:
        return [(each, depth, each == some[-1]) for each in reversed(some)]

    pending = siblings(manifest.requirements, 0)
    while pending:
        requirement, depth, is_last = pending.pop()
        locked = lock.get(requirement.id)
        is_repeat = bool(locked and locked.dependencies and locked.id in shown)
        ban = withheld.get(requirement.id)
        branches.append(Branch(requirement, locked, depth, is_last, is_repeat, ban))
        if locked and not is_repeat:
            shown.add(locked.id)
            pending += siblings(locked.dependencies, depth + 1)
    return branches


def why(state: ProjectState, name: str) -> list[list[ChainLink]]:
    """A shortest chain from the manifest through each plugin that requires this one."""
    manifest, lock = state.merged.require_locked()
    id = identify(name, lock.keys())
    parents = reachable(lock, sorted(manifest.plugins))
    chains = [[id]] if id in manifest.plugins else []
    chains += [[*chain_to(each, parents), id] for each in parents if _ranges(lock, each, id)]
    return [
        [
            ChainLink(lock[chain[0]], [manifest.plugins[chain[0]].range]),
            *(ChainLink(lock[b], _ranges(lock, a, b)) for a, b in itertools.pairwise(chain)),
        ]
        for chain in chains
    ]


def _ranges(lock: Lockfile, dependent: PluginId, id: PluginId) -> list[str]:
    return [each.range for each in lock[dependent].dependencies if each.id == id]
