"""Walks over the dependency graph of a lock, which may have cycles and may be incomplete."""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping

from plugman.model.ids import PluginId
from plugman.model.lock.entry import Lockfile

Parents = Mapping[PluginId, PluginId | None]


def reachable(lock: Lockfile, roots: Iterable[PluginId], stop: Container[PluginId] = ()) -> Parents:
    """Every locked plugin that the roots need, with its parent on a shortest chain."""
    parents: dict[PluginId, PluginId | None] = {id: None for id in roots if id in lock}
    queue = deque(parents)
    while queue:
        parent = queue.popleft()
        for id, _ in lock[parent].dependencies:
            if id in lock and id not in parents and id not in stop:
                parents[id] = parent
                queue.append(id)
    return parents


def chain_to(id: PluginId, parents: Parents) -> list[PluginId]:
    chain = [id]
    while (parent := parents[chain[-1]]) is not None:
        chain.append(parent)
    return chain[::-1]


def crossings(
    lock: Lockfile, root: PluginId, direct: Container[PluginId]
) -> Iterator[list[PluginId]]:
    """The chains from a root that end in another marketplace, at a plugin nobody chose."""
    parents = reachable(lock, [root], stop=direct)
    for id in parents:
        if id.marketplace != root.marketplace:
            yield chain_to(id, parents)


def show_chain(chain: Iterable[object]) -> str:
    return " -> ".join(map(str, chain))
