"""Which versions of a plugin are tried, and in which order. Nothing is loaded until its turn.

1. What is locked, unless the plugin is being updated.
2. With no range on it: the catalog's current copy, then releases, newest first.
   With a range: the highest version, and a release before the current copy of the same version.
3. Other tags, then history, once some range has been found that no release satisfies.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from plugman.model.errors import Invalid
from plugman.model.ids import PluginId, Requirement
from plugman.model.versions import ANY, SearchDepth, is_prerelease, overlap, precedence, satisfies
from plugman.resolver.provider import Candidate, Provider


class Candidates:
    def __init__(self, index: Provider) -> None:
        self.index = index
        self.fixed: dict[PluginId, Candidate] = {}
        """Plugins that may have one candidate only."""
        self.movable: set[PluginId] | None = None
        """The only plugins that may leave their pins. None lets all."""
        self.ranged: set[PluginId] = set()
        """Plugins that are known to end up with a range on them."""
        self.faults: dict[PluginId | Candidate, Invalid] = {}
        """Why a plugin's current copy, or some other candidate, cannot be used."""
        self.widenings = 0
        self._reach = defaultdict[PluginId, SearchDepth](lambda: SearchDepth.RELEASES)
        self._orders: dict[tuple[PluginId, bool, SearchDepth], list[Candidate]] = {}
        self._dependencies: dict[Candidate, Sequence[Requirement] | None] = {}
        self._considered: set[tuple[PluginId, frozenset[str]]] = set()

    def priority(self, id: PluginId) -> int:
        """Lower is decided sooner, and so gets its way: updates, then pins, then what is new."""
        return 0 if self.index.is_updated(id) else 1 if self.index.locked(id) else 2

    def preferences(self, id: PluginId) -> Sequence[Candidate]:
        return () if self.index.is_updated(id) else self.index.locked(id)

    def matching(self, id: PluginId, ranges: Collection[str]) -> Iterator[Candidate]:
        ranges = set(ranges) - {ANY}
        yield from self._usable(
            [self.fixed[id]] if id in self.fixed else self.preferences(id), ranges
        )
        if self._is_held(id):
            return
        for range_ in sorted(ranges):
            self.widen_for(id, [range_])
        ranged = bool(ranges) or id in self.ranged
        if not ranged:
            current = self._current(id)
            # Quietly installing an old release would hide that the plugin is broken.
            if current is None:
                return
            yield current
        yield from self._usable(self._order(id, ranged), ranges)

    def dependencies(self, candidate: Candidate) -> Sequence[Requirement]:
        """Of a candidate that `matching` gave."""
        return self._dependencies[candidate] or ()

    def widen_for(self, id: PluginId, ranges: Collection[str]) -> None:
        """Look further, step by step, until something upstream satisfies all of these ranges."""
        key = id, frozenset(ranges) - {ANY}
        if key in self._considered or not key[1] or self._is_held(id):
            return
        self._considered.add(key)
        locked = self.index.locked(id)
        while self._reach[id] < SearchDepth.HISTORY:
            upstream = (each for each in self._order(id, ranged=True) if each not in locked)
            if next(self._usable(upstream, ranges), None) or not overlap(ranges):
                return
            self._reach[id] = SearchDepth(self._reach[id] + 1)
            self.widenings += 1

    def known(self, id: PluginId) -> list[Candidate]:
        return [*self.preferences(id), *self._order(id, ranged=True)]

    def _is_held(self, id: PluginId) -> bool:
        may_move = self.movable is None or id in self.movable or not self.preferences(id)
        return id in self.fixed or not may_move

    def _order(self, id: PluginId, ranged: bool) -> list[Candidate]:
        key = id, ranged, self._reach[id]
        if key not in self._orders:
            current = self._current(id)
            first = [
                *self._releases(id, SearchDepth.RELEASES),
                *([current] if ranged and current else []),
            ]
            further = [
                c for r in SearchDepth if 0 < r <= self._reach[id] for c in self._releases(id, r)
            ]
            # An update must not fall below what is locked just because that was never tagged.
            kept = self.index.locked(id) if self.index.is_updated(id) else ()
            order = _newest_first([*first, *further, *kept])
            if not ranged:
                order.sort(key=lambda candidate: is_prerelease(candidate.version))
            self._orders[key] = order
        return self._orders[key]

    def _current(self, id: PluginId) -> Candidate | None:
        if id not in self.faults:
            try:
                current = self.index.current(id)
                self._dependencies[current] = self.index.dependencies(current)
            except Invalid as fault:
                self.faults[id] = fault
            else:
                return current
        return None

    def _releases(self, id: PluginId, reach: SearchDepth) -> Sequence[Candidate]:
        try:
            return self.index.releases(id, reach)
        except Invalid as fault:
            self.faults.setdefault(id, fault)
            return ()

    def _usable(self, some: Iterable[Candidate], ranges: Collection[str]) -> Iterator[Candidate]:
        for candidate in some:
            if not all(satisfies(candidate.version, range_) for range_ in ranges):
                continue
            if candidate not in self._dependencies:
                try:
                    self._dependencies[candidate] = self.index.dependencies(candidate)
                except Invalid as fault:
                    self._dependencies[candidate] = None
                    self.faults[candidate] = fault
            if self._dependencies[candidate] is not None:
                yield candidate


def _newest_first(candidates: list[Candidate]) -> list[Candidate]:
    """Equal versions keep their order."""
    return sorted(candidates, key=lambda candidate: precedence(candidate.version), reverse=True)
