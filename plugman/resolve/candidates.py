"""Which versions of a plugin the resolver tries, and in which order.

Nothing is loaded until its turn:

1. What is locked, unless the plugin is being updated.
2. With no range on it: the catalog's current copy, then releases, newest first.
   With a range: the highest version, and a release before the current copy of the same version.
3. Other tags, then history, once some range has been found that no release satisfies.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from plugman.model.ids import (
    ANY,
    Banned,
    PluginId,
    Requirement,
    SearchDepth,
    is_prerelease,
    overlap,
    precedence,
    satisfies,
)
from plugman.system.errors import Invalid, NotMirrored


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """One revision of a plugin. Two with the same version may differ, so identity is equality."""

    id: PluginId
    version: str | None

    def __str__(self) -> str:
        return f"{self.id} {self.version}" if self.version else str(self.id)


class Provider(Protocol):
    """Looks up versions and dependencies, and gives the same objects each time it is asked.

    `Invalid` means that the plugin or candidate cannot be used, so another is tried. Any other
    error, such as an unreachable source, ends the search.
    """

    manifest_name: str
    """The file that lists the plugins being resolved."""

    def locked(self, id: PluginId) -> Sequence[Candidate]:
        """Return a plugin's lock entries. There can be two after a merge."""

    def is_updated(self, id: PluginId) -> bool:
        """Return whether the user asked to move the plugin."""

    def current(self, id: PluginId) -> Candidate:
        """Return the copy that the plugin's catalog offers."""

    def releases(self, id: PluginId, depth: SearchDepth) -> Sequence[Candidate]:
        """Return the releases found at exactly this depth, in any order."""

    def dependencies(self, candidate: Candidate) -> Sequence[Requirement]: ...

    def advice(self, id: PluginId) -> Sequence[str]:
        """Return hints for when no version of the plugin will do."""


class Candidates:
    """The candidates of every plugin, cached across searches."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.fixed: dict[PluginId, Candidate] = {}
        """Plugins that may have one candidate only."""
        self.movable: set[PluginId] | None = None
        """The only plugins that may leave their locked versions. None lets all."""
        self.ranged: set[PluginId] = set()
        """Plugins that are known to end up with a range on them."""
        self.errors: dict[PluginId | Candidate, Invalid] = {}
        """Why a plugin's current copy, or some other candidate, cannot be used."""
        self.widenings = 0
        self._depth = defaultdict[PluginId, SearchDepth](lambda: SearchDepth.RELEASES)
        self._orders: dict[tuple[PluginId, bool, SearchDepth], list[Candidate]] = {}
        self._dependencies: dict[Candidate, Sequence[Requirement]] = {}
        self._considered: set[tuple[PluginId, frozenset[str]]] = set()

    def priority(self, id: PluginId) -> int:
        """Rank a plugin: updated, then locked, then new. A lower rank is decided sooner."""
        return 0 if self.provider.is_updated(id) else 1 if self.provider.locked(id) else 2

    def preferences(self, id: PluginId) -> Sequence[Candidate]:
        """Return the lock entries to try first, of which an updated plugin has none."""
        return () if self.provider.is_updated(id) else self.provider.locked(id)

    def matching(self, id: PluginId, ranges: Collection[str]) -> Iterator[Candidate]:
        """Yield a plugin's usable candidates within all of these ranges, the best first."""
        ranges = set(ranges) - {ANY}
        yield from self._usable(
            [self.fixed[id]] if id in self.fixed else self.preferences(id), ranges
        )
        if self._is_fixed(id):
            return
        for range_ in sorted(ranges):
            self.widen_for(id, [range_])
        ranged = bool(ranges) or id in self.ranged
        if not ranged:
            current = self._current(id)
            # Quietly installing an old release would hide that the plugin is broken.
            if current is None and not isinstance(self.errors[id], Banned):
                return
            yield from self._usable(filter(None, [current]), ())
        yield from self._usable(self._order(id, ranged), ranges)

    def dependencies(self, candidate: Candidate) -> Sequence[Requirement]:
        """Return the requirements of a candidate that `matching` gave."""
        return self._dependencies[candidate]

    def widen_for(self, id: PluginId, ranges: Collection[str]) -> None:
        """Look further, step by step, until something upstream satisfies all of these ranges."""
        key = id, frozenset(ranges) - {ANY}
        if key in self._considered or not key[1] or self._is_fixed(id):
            return
        self._considered.add(key)
        locked = self.provider.locked(id)
        while self._depth[id] < SearchDepth.HISTORY:
            upstream = (each for each in self._order(id, ranged=True) if each not in locked)
            if next(self._usable(upstream, ranges), None) or not overlap(ranges):
                return
            self._depth[id] = SearchDepth(self._depth[id] + 1)
            self.widenings += 1

    def known(self, id: PluginId) -> list[Candidate]:
        """Return every candidate of a plugin that has been found so far."""
        return [*self.preferences(id), *self._order(id, ranged=True)]

    def _is_fixed(self, id: PluginId) -> bool:
        may_move = self.movable is None or id in self.movable or not self.preferences(id)
        return id in self.fixed or not may_move

    def _order(self, id: PluginId, ranged: bool) -> list[Candidate]:
        """List a plugin's upstream candidates down to its present depth, the best first."""
        key = id, ranged, self._depth[id]
        if key not in self._orders:
            current = self._current(id)
            found = list(self._releases(id, SearchDepth.RELEASES))
            found += [current] if ranged and current else []
            for depth in range(1, self._depth[id] + 1):
                found += self._releases(id, SearchDepth(depth))
            # An update must not fall below what is locked just because that was never tagged.
            found += self.provider.locked(id) if self.provider.is_updated(id) else ()
            # Equal versions keep their order.
            order = sorted(found, key=lambda each: precedence(each.version), reverse=True)
            if not ranged:
                order.sort(key=lambda candidate: is_prerelease(candidate.version))
            self._orders[key] = order
        return self._orders[key]

    def _current(self, id: PluginId) -> Candidate | None:
        if id not in self.errors:
            try:
                current = self.provider.current(id)
                # A copy that the mirror lacks is an obstacle only when its turn comes.
                with suppress(NotMirrored):
                    self._dependencies[current] = self.provider.dependencies(current)
            except Invalid as error:
                self.errors[id] = error
            else:
                return current
        return None

    def _releases(self, id: PluginId, depth: SearchDepth) -> Sequence[Candidate]:
        try:
            return self.provider.releases(id, depth)
        except Invalid as error:
            self.errors.setdefault(id, error)
        except NotMirrored:
            # If a release would fit but for a ban, that is the news, and not the lack of history.
            banned = (each for each, error in self.errors.items() if isinstance(error, Banned))
            if not any(isinstance(each, Candidate) and each.id == id for each in banned):
                raise
        return ()

    def _usable(self, some: Iterable[Candidate], ranges: Collection[str]) -> Iterator[Candidate]:
        """Yield those within the ranges whose metadata can be read, and note why others cannot."""
        for candidate in some:
            if not all(satisfies(candidate.version, range_) for range_ in ranges):
                continue
            if candidate not in self._dependencies and candidate not in self.errors:
                try:
                    self._dependencies[candidate] = self.provider.dependencies(candidate)
                except Invalid as error:
                    self.errors[candidate] = error
            if candidate in self._dependencies:
                yield candidate
