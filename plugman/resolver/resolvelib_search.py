"""The fast search, with resolvelib. It can be wrong either way, so solve.py checks its answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from resolvelib import AbstractProvider, BaseReporter
from resolvelib.resolvers import Resolution, ResolverException

from plugman.model.ids import PluginId, Requirement
from plugman.model.versions import satisfies
from plugman.resolver.candidates import Candidates
from plugman.resolver.provider import Candidate

# Past a few dead ends the complete search is the faster one.
_CONFLICTS = 20
_ROUNDS = 1_000_000

# A candidate also stands for the requirement of exactly itself. Each one requires that, which
# makes resolvelib backtrack where it would otherwise swap a candidate and keep stale dependencies.
_Requirement = Requirement | Candidate


def search(
    roots: Sequence[Requirement], candidates: Candidates
) -> dict[PluginId, Candidate] | None:
    # `Resolution`, not `Resolver`, which goes on to build a graph and recurses on cycles.
    resolution = Resolution(_Provider(candidates), _ConflictLimit())
    try:
        return dict(resolution.resolve(roots, max_rounds=_ROUNDS).mapping)
    except ResolverException:
        return None


class _ConflictLimit(BaseReporter[_Requirement, Candidate, PluginId]):
    conflicts = 0

    def resolving_conflicts(self, causes: Any) -> None:
        self.conflicts += 1
        if self.conflicts > _CONFLICTS:
            raise ResolverException


class _Provider(AbstractProvider[_Requirement, Candidate, PluginId]):
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._ranks: dict[PluginId, tuple[int, int]] = {}

    def identify(self, requirement_or_candidate: _Requirement) -> PluginId:
        return requirement_or_candidate.id

    def get_preference(self, identifier: PluginId, *_: Any, **__: Any) -> tuple[int, int]:
        return self._ranks[identifier]

    def narrow_requirement_selection(
        self, identifiers: Iterable[PluginId], *_: Any, **context: Any
    ) -> list[PluginId]:
        """Those in the last conflict first, so that unrelated plugins are not decided again."""
        causes = context["backtrack_causes"]
        conflicting = {party.id for cause in causes for party in cause if party is not None}
        open_ids = list(identifiers)
        return [min(conflicting.intersection(open_ids) or open_ids, key=self._ranks.__getitem__)]

    def find_matches(
        self,
        identifier: PluginId,
        requirements: Mapping[PluginId, Iterator[_Requirement]],
        incompatibilities: Mapping[PluginId, Iterator[Candidate]],
    ) -> Callable[[], Iterable[Candidate]]:
        if identifier not in self._ranks:
            self._ranks[identifier] = self._candidates.priority(identifier), len(self._ranks)
        needs = list(requirements[identifier])
        rejected = set(incompatibilities[identifier])
        ranges = {need.range for need in needs if isinstance(need, Requirement)}
        chosen = next((need for need in needs if isinstance(need, Candidate)), None)

        def matches() -> Iterator[Candidate]:
            if chosen is None:
                yield from self._candidates.matching(identifier, ranges)
            elif all(self.is_satisfied_by(need, chosen) for need in needs):
                yield chosen
            else:
                for range_ in sorted(ranges):
                    if not satisfies(chosen.version, range_):
                        self._candidates.widen_for(identifier, [range_])

        return lambda: (each for each in matches() if each not in rejected)

    def is_satisfied_by(self, requirement: _Requirement, candidate: Candidate) -> bool:
        if isinstance(requirement, Candidate):
            return requirement is candidate
        return satisfies(candidate.version, requirement.range)

    def get_dependencies(self, candidate: Candidate) -> list[_Requirement]:
        return [candidate, *self._candidates.dependencies(candidate)]
