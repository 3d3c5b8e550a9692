"""The resolver: it chooses one version of each needed plugin, or explains why none will do.

resolvelib searches first, because it is fast. It can be wrong either way, so its answer is checked,
and an exhaustive search with conflict-directed backjumping takes over when it fails.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from resolvelib import AbstractProvider, BaseReporter
from resolvelib.resolvers import Resolution, ResolverException

from plugman.model.ids import ANY, PluginId, Requirement, precedence, satisfies
from plugman.resolve.candidates import Candidate, Candidates, Provider
from plugman.system.errors import Invalid, Offline, PlugmanError
from plugman.system.text import shell_quote

STEPS = 200_000
# A dead end with more causes than this is unlikely to be met again.
_MOST_CAUSES = 4
_MOST_PLUGINS = 5
_MOST_VERSIONS = 12
# Past a few dead ends the complete search is the faster one.
_CONFLICTS = 20
_ROUNDS = 1_000_000

Chosen = Mapping[PluginId, Candidate]


class GaveUp(PlugmanError):
    """The search used all its steps."""


class Impossible(PlugmanError):
    """No choice of versions satisfies every requirement."""

    roots: Sequence[PluginId] = ()
    """The manifest's plugins that lead to the conflict."""


@dataclass(frozen=True, slots=True, eq=False)
class Constraint:
    """A requirement, and how it came about."""

    id: PluginId
    range: str
    by: Candidate | None = None
    """None for the manifest."""
    because: "Constraint | None" = None
    """The constraint that brought in `by`."""

    def __str__(self) -> str:
        return str(self.id) if self.range == ANY else f"{self.id} {self.range}"

    @property
    def chain(self) -> list["Constraint"]:
        """The constraints that lead to this one: first the manifest's, and last itself."""
        chain = [self]
        while link := chain[-1].because:
            chain.append(link)
        return chain[::-1]


class Conflict(NamedTuple):
    """Requirements on one plugin that could not be met together."""

    id: PluginId
    constraints: tuple[Constraint, ...]


class Solution(NamedTuple):
    """The chosen candidates, and what the user should hear about those that were not chosen."""

    chosen: Chosen
    held_back: Chosen
    """The candidate that a plugin would have had, but for what that candidate requires."""
    passed_over: list[Invalid]
    """Why versions of chosen plugins could not be considered."""


def solve(roots: Sequence[Requirement], provider: Provider) -> Solution:
    """Choose a candidate for every plugin that the roots need. Raises `Impossible` or `GaveUp`."""
    candidates = Candidates(provider)
    chosen = _solve(roots, candidates)
    # A plugin may have been decided before its range was met, and so in the wrong order.
    while late := _ranged_too_late(roots, chosen, candidates):
        candidates.ranged |= late
        chosen = _solve(roots, candidates)
    chosen = _restore_locked(roots, chosen, candidates)
    held_back = {
        id: best
        for id, ranges in _ranges(roots, chosen, candidates).items()
        if (best := next(candidates.matching(id, ranges))) not in candidates.preferences(id)
        and precedence(best.version) > precedence(chosen[id].version)
    }
    errors = [
        error
        for subject, error in candidates.errors.items()
        if (subject.id if isinstance(subject, Candidate) else subject) in chosen
    ]
    return Solution(chosen, held_back, errors)


def _solve(roots: Sequence[Requirement], candidates: Candidates) -> Chosen:
    """Search, looking further back for versions after each failure, while there are more."""
    while True:
        widenings = candidates.widenings
        result = _search(roots, candidates)
        if not isinstance(result, list):
            return result
        # Each range may have its releases while the ranges together have none.
        for id, constraints in result:
            ranges = [each.range for each in constraints]
            for some in [*([each] for each in ranges), ranges]:
                candidates.widen_for(id, some)
        if candidates.widenings == widenings:
            raise explain(result, candidates)


def _search(roots: Sequence[Requirement], candidates: Candidates) -> Chosen | list[Conflict]:
    """Return resolvelib's answer if it holds, else the exhaustive search's or its conflicts."""
    checked = _checked(roots, _guess(roots, candidates), candidates)
    return _Search(candidates).run(roots) if checked is None else checked


def _checked(roots: Sequence[Requirement], guess: Chosen, candidates: Candidates) -> Chosen | None:
    """Return the part of a guess that the roots need, if that satisfies every requirement."""
    needed: dict[PluginId, Candidate] = {}
    pending = list(roots)
    while pending:
        id, range_ = pending.pop()
        if id not in guess or not satisfies(guess[id].version, range_):
            return None
        if id not in needed:
            needed[id] = guess[id]
            pending += candidates.dependencies(guess[id])
    return needed


def _ranges(
    roots: Sequence[Requirement], chosen: Chosen, candidates: Candidates
) -> Mapping[PluginId, set[str]]:
    """Collect the ranges that the manifest and the chosen candidates put on each plugin."""
    ranges = defaultdict[PluginId, set[str]](set)
    for id, range_ in (*roots, *(r for c in chosen.values() for r in candidates.dependencies(c))):
        ranges[id].add(range_)
    return ranges


def _ranged_too_late(
    roots: Sequence[Requirement], chosen: Chosen, candidates: Candidates
) -> set[PluginId]:
    """Return the plugins that were chosen before their range was met, and would now differ."""
    known = candidates.ranged | {id for id, range_ in roots if range_ != ANY}
    return {
        id
        for id, ranges in _ranges(roots, chosen, candidates).items()
        if ranges != {ANY}
        and id not in known
        and next(candidates.matching(id, ranges)) is not chosen[id]
    }


def _restore_locked(roots: Sequence[Requirement], chosen: Chosen, candidates: Candidates) -> Chosen:
    """Put back each locked plugin that moved although it did not have to."""

    def moved() -> set[PluginId]:
        return {
            id for id, each in chosen.items() if each not in (candidates.preferences(id) or [each])
        }

    is_updated = candidates.provider.is_updated
    for id in sorted(moved()):
        if id in moved():
            candidates.fixed = {i: c for i, c in chosen.items() if is_updated(i)}
            candidates.movable = moved() - {id}
            with suppress(GaveUp, Offline):
                result = _search(roots, candidates)
                chosen = chosen if isinstance(result, list) else result
    candidates.fixed, candidates.movable = {}, None
    return chosen


class _DeadEnd(NamedTuple):
    """Candidates that are known not to work together."""

    together: list[Candidate]
    conflicts: dict[object, Conflict]


@dataclass(slots=True)
class _Decision:
    """The search's open choice for one plugin."""

    id: PluginId
    untried: Iterator[Candidate]
    blamed: set[PluginId]
    """The earlier decisions that ruled out its candidates so far."""
    made: list[Constraint] = field(default_factory=list)
    conflicts: dict[object, Conflict] = field(default_factory=dict)


class _Search:
    """The exhaustive search: conflict-directed backjumping, which reports why it failed."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._constraints = defaultdict[PluginId, list[Constraint]](list)
        self._chosen: dict[PluginId, Candidate] = {}
        self._open: dict[PluginId, int] = {}
        self._conflicting: set[PluginId] = set()
        self._dead_ends = defaultdict[Candidate, list[_DeadEnd]](list)
        self._steps = 0

    def run(self, roots: Sequence[Requirement]) -> dict[PluginId, Candidate] | list[Conflict]:
        """Return a candidate for each needed plugin, or the conflicts that rule all choices out."""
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
        """Open the next choice, preferring a plugin that has been in a conflict."""
        self._spend(len(self._open) // 100)
        among = [id for id in self._open if id in self._conflicting] or self._open
        id = min(among, key=self._open.__getitem__)
        decision = _Decision(id, self._matching(id), self._requirers(id))
        if next(self._matching(id), None) is None:
            self._record_conflict(decision, id)
        return decision

    def _advance(self, decision: _Decision) -> bool:
        """Choose the decision's next candidate that does not conflict at once, if it has one."""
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
        """Take a choice back, and remember which earlier ones shared in its failure."""
        self._undo(decision)
        decision.blamed |= {each.id for each in dead_end.together} - {decision.id}
        decision.conflicts |= dead_end.conflicts

    def _blame(self, id: PluginId, range_: str) -> set[PluginId] | None:
        """Return the decisions that keep a new requirement from being met, or None if it can be."""
        if id in self._chosen:
            return None if satisfies(self._chosen[id].version, range_) else {id}
        return None if next(self._matching(id), None) else self._requirers(id)

    def _requirers(self, id: PluginId) -> set[PluginId]:
        """Return the decisions that make a plugin needed, or that limit its versions."""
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
            file = self._candidates.provider.manifest_name
            raise GaveUp(
                f"gave up after trying {STEPS:,} combinations of versions",
                f"narrow the search with ranges in `{file}`, starting with {busiest}",
            )


# A candidate also stands for the requirement of exactly itself. Each one requires that, which
# makes resolvelib backtrack where it would otherwise swap a candidate and keep stale dependencies.
_Requirement = Requirement | Candidate


def _guess(roots: Sequence[Requirement], candidates: Candidates) -> Chosen:
    """Return resolvelib's choice, which is empty if it fails or meets too many conflicts.

    It checks every plugin at every round. So a root whose best candidate needs nothing is left
    out, unless another plugin turns out to need that root.
    """
    ranges = _ranges(roots, {}, candidates)
    best = {id: next(candidates.matching(id, each), None) for id, each in ranges.items()}
    needs = {id: candidates.dependencies(each) for id, each in best.items() if each}
    needed = {need.id for each in needs.values() for need in each}
    alone = {id: each for id, each in best.items() if each and not needs[id] and id not in needed}
    while True:
        # `Resolution`, not `Resolver`, which goes on to build a graph and recurses on cycles.
        resolution = Resolution(provider := _Provider(candidates), _ConflictLimit())
        try:
            guess = resolution.resolve([r for r in roots if r.id not in alone], _ROUNDS).mapping
        except ResolverException:
            return {}
        if alone.keys().isdisjoint(provider.ranks):
            return {**alone, **guess}
        alone = {id: each for id, each in alone.items() if id not in provider.ranks}


class _ConflictLimit(BaseReporter[_Requirement, Candidate, PluginId]):
    """Stops resolvelib once it has met too many conflicts."""

    conflicts = 0

    def resolving_conflicts(self, causes: Any) -> None:
        self.conflicts += 1
        if self.conflicts > _CONFLICTS:
            raise ResolverException


class _Provider(AbstractProvider[_Requirement, Candidate, PluginId]):
    """Presents `Candidates` to resolvelib."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self.ranks: dict[PluginId, tuple[int, int]] = {}

    def identify(self, requirement_or_candidate: _Requirement) -> PluginId:
        return requirement_or_candidate.id

    def get_preference(self, identifier: PluginId, *_: Any, **__: Any) -> tuple[int, int]:
        return self.ranks[identifier]

    def narrow_requirement_selection(
        self, identifiers: Iterable[PluginId], *_: Any, **context: Any
    ) -> list[PluginId]:
        """Pick from the last conflict first, so that unrelated plugins are not decided again."""
        causes = context["backtrack_causes"]
        conflicting = {party.id for cause in causes for party in cause if party is not None}
        open_ids = list(identifiers)
        return [min(conflicting.intersection(open_ids) or open_ids, key=self.ranks.__getitem__)]

    def find_matches(
        self,
        identifier: PluginId,
        requirements: Mapping[PluginId, Iterator[_Requirement]],
        incompatibilities: Mapping[PluginId, Iterator[Candidate]],
    ) -> Callable[[], Iterable[Candidate]]:
        if identifier not in self.ranks:
            self.ranks[identifier] = self._candidates.priority(identifier), len(self.ranks)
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


def explain(conflicts: Sequence[Conflict], candidates: Candidates) -> Impossible:
    """Build the error for a failure: what requires what, which versions exist, and what to try."""
    error = _describe(conflicts, candidates)
    error.roots = sorted({each.chain[0].id for _, constraints in conflicts for each in constraints})
    return error


def _describe(conflicts: Sequence[Conflict], candidates: Candidates) -> Impossible:
    constraints = defaultdict[PluginId, list[Constraint]](list)
    for conflict in conflicts:
        constraints[conflict.id] += conflict.constraints
    details: list[str] = []
    hints: list[str] = []
    file = candidates.provider.manifest_name
    for id in list(constraints)[:_MOST_PLUGINS]:
        error = candidates.errors.get(id)
        unranged = all(each.range == ANY for each in constraints[id])
        unusable = error is not None and (unranged or not candidates.known(id))
        if error and unusable and len(constraints) == 1:
            requirers = _requirements((each for each in constraints[id] if each.by), file)
            return Impossible(error.message, *error.hints, details=[*error.details, *requirers])
        details += _requirements(constraints[id], file)
        if not unusable:
            details += _available(id, candidates)
            hints += [*candidates.provider.advice(id), *_hints(id, constraints[id])]
        if error:
            details.append(f"  {error.message}")
            hints += error.hints
    if len(constraints) > _MOST_PLUGINS:
        details.append(f"{len(constraints) - _MOST_PLUGINS} more plugins are in conflict")
    subject = f"no version of {conflicts[0].id}" if len(constraints) == 1 else "no set of versions"
    return Impossible(f"{subject} satisfies every requirement", *hints, details=details)


def _requirements(constraints: Iterable[Constraint], manifest_name: str) -> Iterator[str]:
    """Yield one line per requirer and range, however many of its versions say the same."""
    alike = defaultdict[tuple[PluginId | None, str], list[Constraint]](list)
    for constraint in constraints:
        alike[constraint.by.id if constraint.by else None, constraint.range].append(constraint)
    for group in alike.values():
        constraint = group[0]
        if constraint.by is None:
            yield f"{manifest_name} requires {constraint}"
            continue
        chain = " -> ".join(map(str, [manifest_name, *constraint.chain[:-1]]))
        versions = _list_versions(each.by.version for each in group if each.by)
        requirer = f"{constraint.by.id} {versions}".rstrip()
        yield f"{requirer} requires {constraint} ({chain})"


def _available(id: PluginId, candidates: Candidates) -> Iterator[str]:
    known = candidates.known(id)
    versions = _list_versions(each.version for each in known if each not in candidates.errors)
    yield f"  {id} is available as {versions}" if versions else f"  {id} has no version number"
    for candidate in [each for each in known if each in candidates.errors][:3]:
        yield f"  {candidates.errors[candidate].message}"


def _hints(id: PluginId, constraints: Sequence[Constraint]) -> Iterator[str]:
    tops = {each.chain[0].id: each.chain[0] for each in constraints if each.range != ANY}
    for top in tops.values():
        if top.range != ANY:
            any_version = shell_quote(f"{top.id}@*")
            yield f"widen the range of {top.id}, as with `plugman install {any_version}`"
    others = [str(other) for other in tops if other != id]
    if others:
        yield f"leave out {' or '.join(others)}, or ask for a release that accepts another {id}"


def _list_versions(versions: Iterable[str | None]) -> str:
    ordered = sorted({version for version in versions if version}, key=precedence)
    if len(ordered) > _MOST_VERSIONS:
        ordered[2 : 3 - _MOST_VERSIONS] = [f"({len(ordered) - _MOST_VERSIONS + 1} more)"]
    return ", ".join(ordered)
