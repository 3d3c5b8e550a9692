"""The exhaustive search: conflict-directed backjumping, which reports why it failed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId, Requirement
from plugman.model.versions import ANY, satisfies
from plugman.resolver.candidates import Candidates
from plugman.resolver.provider import Candidate

STEPS = 200_000
# A dead end with more causes than this is unlikely to be met again.
_MOST_CAUSES = 4


class GaveUp(PlugmanError):
    """The search used all its steps."""


@dataclass(frozen=True, slots=True, eq=False)
class Constraint:
    """A requirement, and how it came about."""

    id: PluginId
    range: str
    by: Candidate | None = None
    """None for the manifest."""
    because: "Constraint | None" = None
    """The constraint that brought in `by`."""


class Conflict(NamedTuple):
    """Requirements on one plugin that could not be met together."""

    id: PluginId
    constraints: tuple[Constraint, ...]


class _DeadEnd(NamedTuple):
    """Candidates that are known not to work together."""

    together: list[Candidate]
    conflicts: dict[object, Conflict]


@dataclass(slots=True)
class _Decision:
    id: PluginId
    untried: Iterator[Candidate]
    blamed: set[PluginId]
    """The earlier decisions that ruled out its candidates so far."""
    made: list[Constraint] = field(default_factory=list)
    conflicts: dict[object, Conflict] = field(default_factory=dict)


def search(
    roots: Sequence[Requirement], candidates: Candidates
) -> dict[PluginId, Candidate] | list[Conflict]:
    return _Search(candidates).run(roots)


class _Search:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._constraints = defaultdict[PluginId, list[Constraint]](list)
        self._chosen: dict[PluginId, Candidate] = {}
        self._open: dict[PluginId, int] = {}
        self._conflicting: set[PluginId] = set()
        self._dead_ends = defaultdict[Candidate, list[_DeadEnd]](list)
        self._steps = 0

    def run(self, roots: Sequence[Requirement]) -> dict[PluginId, Candidate] | list[Conflict]:
        for root in roots:
            self._add(Constraint(*root))
        stack: list[_Decision] = []
        while self._open:
            stack.append(self._next_decision())
            while not self._advance(stack[-1]):
                failed = stack.pop()
                self._conflicting |= {failed.id, *failed.blamed}
                # Decisions that played no part in the failure could not fix it.
                while stack and stack[-1].id not in failed.blamed:
                    self._undo(stack.pop())
                if not stack:
                    return list(failed.conflicts.values())
                dead_end = _DeadEnd([self._chosen[id] for id in failed.blamed], failed.conflicts)
                if len(dead_end.together) <= _MOST_CAUSES:
                    self._dead_ends[self._chosen[stack[-1].id]].append(dead_end)
                self._backtrack(stack[-1], dead_end)
        return self._chosen

    def _next_decision(self) -> _Decision:
        self._spend(len(self._open) // 100)
        among = [id for id in self._open if id in self._conflicting] or self._open
        id = min(among, key=self._open.__getitem__)
        decision = _Decision(id, self._matching(id), self._requirers(id))
        if next(self._matching(id), None) is None:
            self._record_conflict(decision, id)
        return decision

    def _advance(self, decision: _Decision) -> bool:
        """Choose its next candidate that does not conflict at once."""
        constraints = self._constraints[decision.id]
        because = next((each for each in constraints if each.range != ANY), constraints[0])
        for candidate in decision.untried:
            self._spend(1)
            self._chosen[decision.id] = candidate
            del self._open[decision.id]
            if dead_end := self._known_dead_end(candidate):
                self._backtrack(decision, dead_end)
                continue
            for id, range_ in self._candidates.dependencies(candidate):
                decision.made.append(constraint := Constraint(id, range_, candidate, because))
                self._add(constraint)
                if (blamed := self._blame(id, range_)) is not None:
                    decision.blamed |= blamed - {decision.id}
                    self._record_conflict(decision, id)
                    break
            else:
                return True
            self._undo(decision)
        return False

    def _known_dead_end(self, candidate: Candidate) -> _DeadEnd | None:
        self._spend(len(self._dead_ends[candidate]) // 5)
        for dead_end in self._dead_ends[candidate]:
            if all(self._chosen.get(each.id) is each for each in dead_end.together):
                return dead_end
        return None

    def _backtrack(self, decision: _Decision, dead_end: _DeadEnd) -> None:
        self._undo(decision)
        decision.blamed |= {each.id for each in dead_end.together} - {decision.id}
        decision.conflicts |= dead_end.conflicts

    def _blame(self, id: PluginId, range_: str) -> set[PluginId] | None:
        """The decisions that keep a new requirement from being met; None if it can be."""
        if id in self._chosen:
            return None if satisfies(self._chosen[id].version, range_) else {id}
        return None if next(self._matching(id), None) else self._requirers(id)

    def _requirers(self, id: PluginId) -> set[PluginId]:
        """The decisions that make a plugin needed, or that limit its versions."""
        first, *later = self._constraints[id]
        binding = [first, *(each for each in later if each.range != ANY)]
        return {each.by.id for each in binding if each.by}

    def _matching(self, id: PluginId) -> Iterator[Candidate]:
        return self._candidates.matching(id, {each.range for each in self._constraints[id]})

    def _record_conflict(self, decision: _Decision, id: PluginId) -> None:
        constraints = tuple(self._constraints[id])
        key = id, frozenset((each.range, each.by) for each in constraints)
        decision.conflicts[key] = Conflict(id, constraints)

    def _add(self, constraint: Constraint) -> None:
        self._constraints[constraint.id].append(constraint)
        if constraint.id not in self._chosen:
            self._open[constraint.id] = self._candidates.priority(constraint.id)

    def _undo(self, decision: _Decision) -> None:
        while decision.made:
            id = decision.made.pop().id
            self._constraints[id].pop()
            if not self._constraints[id]:
                del self._open[id]
        del self._chosen[decision.id]
        self._open[decision.id] = self._candidates.priority(decision.id)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > STEPS:
            busiest = ", ".join(sorted(map(str, self._conflicting))[:5])
            raise GaveUp(
                f"gave up after trying {STEPS:,} combinations of versions",
                f"narrow the search with ranges in `plugman.toml`, starting with {busiest}",
            )
