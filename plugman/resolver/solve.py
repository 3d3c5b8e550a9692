"""The resolver's entry point: one version of each needed plugin, if such a choice exists."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from plugman.model.errors import Invalid, Offline
from plugman.model.ids import PluginId, Requirement
from plugman.model.versions import ANY, precedence, satisfies
from plugman.resolver import complete_search, resolvelib_search
from plugman.resolver.candidates import Candidates
from plugman.resolver.complete_search import Conflict, GaveUp
from plugman.resolver.explain import explain
from plugman.resolver.provider import Candidate, Provider

Chosen = Mapping[PluginId, Candidate]


class Solution(NamedTuple):
    chosen: Chosen
    held_back: Chosen
    """The candidate that a plugin would have had, but for what that candidate requires."""
    passed_over: list[Invalid]
    """Why versions of chosen plugins could not be considered."""


def solve(roots: Sequence[Requirement], provider: Provider) -> Solution:
    """Raises `Impossible` or `GaveUp`."""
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
    guess = resolvelib_search.search(roots, candidates)
    checked = None if guess is None else _checked(roots, guess, candidates)
    return complete_search.search(roots, candidates) if checked is None else checked


def _checked(roots: Sequence[Requirement], guess: Chosen, candidates: Candidates) -> Chosen | None:
    """The part of a guess that the roots need, if that satisfies every requirement."""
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
    ranges = defaultdict[PluginId, set[str]](set)
    for id, range_ in (*roots, *(r for c in chosen.values() for r in candidates.dependencies(c))):
        ranges[id].add(range_)
    return ranges


def _ranged_too_late(
    roots: Sequence[Requirement], chosen: Chosen, candidates: Candidates
) -> set[PluginId]:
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
