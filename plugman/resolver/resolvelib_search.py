"""The first search, with resolvelib. It can be wrong either way, so solve.py checks its answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from resolvelib import AbstractProvider, BaseReporter
from resolvelib.resolvers import Resolution, ResolverException

from plugman.model.ids import PluginId, Requirement
from plugman.model.versions import satisfies
from plugman.resolver.candidates import Candidates
from plugman.resolver.provider import Candidate

# Past a few dead ends the thorough search is the faster one.
_CONFLICTS = 20
_ROUNDS = 1_000_000

# A candidate also stands for the requirement of exactly itself. Each one requires that, which
# makes resolvelib backtrack where it would otherwise swap a pin and keep stale dependencies.
_Need = Requirement | Candidate


def search(
    roots: Sequence[Requirement], candidates: Candidates
) -> dict[PluginId, Candidate] | None:
    # `Resolution`, not `Resolver`, which goes on to build a graph and recurses on cycles.
    resolution = Resolution(_Provider(candidates), _Impatient())
    try:
        return dict(resolution.resolve(roots, max_rounds=_ROUNDS).mapping)
    except ResolverException:
        return None


class _Impatient(BaseReporter[_Need, Candidate, PluginId]):
    conflicts = 0

    def resolving_conflicts(self, causes: Any) -> None:
        self.conflicts += 1
        if self.conflicts > _CONFLICTS:
            raise ResolverException


class _Provider(AbstractProvider[_Need, Candidate, PluginId]):
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._ranks: dict[PluginId, tuple[int, int]] = {}

    def identify(self, requirement_or_candidate: _Need) -> PluginId:
        return requirement_or_candidate.id

    def get_preference(self, identifier: PluginId, *_: Any, **__: Any) -> tuple[int, int]:
        return self._ranks[identifier]

    def narrow_requirement_selection(
        self, identifiers: Iterable[PluginId], *_: Any, **context: Any
    ) -> list[PluginId]:
        """Those in the last conflict first, so that unrelated plugins are not decided again."""
        troubled = {
            party.id
            for cause in context["backtrack_causes"]
            for party in cause
            if party is not None
        }
        open_ids = list(identifiers)
        return [min(troubled.intersection(open_ids) or open_ids, key=self._ranks.__getitem__)]

    def find_matches(
        self,
        identifier: PluginId,
        requirements: Mapping[PluginId, Iterator[_Need]],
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

    def is_satisfied_by(self, requirement: _Need, candidate: Candidate) -> bool:
        if isinstance(requirement, Candidate):
            return requirement is candidate
        return satisfies(candidate.version, requirement.range)

    def get_dependencies(self, candidate: Candidate) -> list[_Need]:
        return [candidate, *self._candidates.dependencies(candidate)]
