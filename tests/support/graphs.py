"""Dependency graphs in memory, and an oracle that tries every combination."""

import itertools
import random

from plugman.model.ids import PluginId, Requirement, SearchDepth, precedence, satisfies
from plugman.resolve.candidates import Candidate
from plugman.resolve.solver import Impossible, solve
from plugman.system.errors import Invalid


def need(name, range_="*"):
    return Requirement(PluginId(name, "m"), range_)


class MemoryIndex:
    """`graph` is {name: {version: [requirements]}}. The newest version is the current copy."""

    manifest_name = "plugman.toml"

    def __init__(self, graph, pins=None):
        self.loaded = set()
        self._releases, self._needs = {}, {}
        for name, versions in graph.items():
            id = PluginId(name, "m")
            self._releases[id] = [Candidate(id, version) for version in versions]
            self._needs |= zip(self._releases[id], versions.values(), strict=True)
        self._pins = {
            id: [each for each in releases if each.version == (pins or {}).get(id.name)]
            for id, releases in self._releases.items()
        }

    def locked(self, id):
        return self._pins.get(id, ())

    def is_updated(self, id):
        return False

    def current(self, id):
        if id not in self._releases:
            raise Invalid(f"there is no {id}")
        return max(self._releases[id], key=lambda each: precedence(each.version))

    def releases(self, id, reach):
        return self._releases.get(id, ()) if reach is SearchDepth.RELEASES else ()

    def dependencies(self, candidate):
        self.loaded.add(candidate)
        return self._needs[candidate]

    def advice(self, id):
        return ()


def resolve(graph, roots, pins=None):
    """{name: version}, or None if the resolver says that there is no solution."""
    try:
        chosen = solve(roots, MemoryIndex(graph, pins)).chosen
    except Impossible as error:
        assert error.details or error.message.startswith("there is no")
        return None
    return {id.name: candidate.version for id, candidate in chosen.items()}


def needed_part(graph, roots, choice):
    """What the roots need of a choice of versions, or None if it breaks a requirement."""
    needed, pending = {}, list(roots)
    while pending:
        (name, _), range_ = pending.pop()
        if name not in choice or not satisfies(choice[name], range_):
            return None
        if name not in needed:
            needed[name] = choice[name]
            pending += graph[name][choice[name]]
    return needed


def all_solutions(graph, roots):
    choices = (dict(zip(graph, each, strict=True)) for each in itertools.product(*graph.values()))
    return [found for choice in choices if (found := needed_part(graph, roots, choice))]


def random_case(seed):
    """Small and dense, with cycles, missing plugins, prereleases and pins."""
    chance = random.Random(seed)
    names = "abcdef"[: chance.randint(2, 6)]
    versions = ["0.1.0", "1.0.0", "1.1.0", "2.0.0-rc.1", "2.0.0", "3.0.0"]
    ranges = ["*", "*", "^1", "^2", ">=1.1", "<2", "<3", ">=0.1", "1 || 3", "^2.0.0-0", "^0.1"]

    def some_needs(most):
        targets = chance.sample(names, chance.randint(0, min(most, len(names))))
        missing = ["ghost"] if chance.random() < 0.03 else []
        return [need(name, chance.choice(ranges)) for name in targets + missing]

    graph = {
        name: {each: some_needs(3) for each in chance.sample(versions, chance.randint(2, 4))}
        for name in names
    }
    roots = [need(name, chance.choice(["*"] * 20 + ranges)) for name in chance.sample(names, 2)]
    pins = {name: chance.choice([*graph[name]]) for name in names if chance.random() < 0.3}
    return graph, roots, pins


def disagreement(seed):
    """How the resolver differs from the oracle on one random graph, or None."""
    graph, roots, pins = random_case(seed)
    found, solutions = resolve(graph, roots, pins), all_solutions(graph, roots)
    if found is None:
        return "it missed a solution" if solutions else None
    if found not in solutions:
        return "its answer is no solution"

    def moved(solution):
        return {name for name in pins if solution.get(name, pins[name]) != pins[name]}

    # Moving one pin instead of another is a matter of taste, and no fault.
    if any(moved(other) < moved(found) for other in solutions):
        return "it moved a pin that could have stayed"
    return None
