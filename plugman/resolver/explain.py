"""The error for a failed resolution: what requires what, which versions exist, and what to try."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from plugman.model import shell
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.versions import ANY, precedence
from plugman.resolver.candidates import Candidates
from plugman.resolver.complete_search import Conflict, Constraint

_MOST_PLUGINS = 5
_MOST_VERSIONS = 12


class Impossible(PlugmanError):
    """No choice of versions satisfies every requirement."""

    roots: Sequence[PluginId] = ()
    """The manifest's plugins that lead to the conflict."""


def explain(conflicts: Sequence[Conflict], candidates: Candidates) -> Impossible:
    error = _describe(conflicts, candidates)
    error.roots = sorted({_top(each).id for _, constraints in conflicts for each in constraints})
    return error


def _describe(conflicts: Sequence[Conflict], candidates: Candidates) -> Impossible:
    constraints = defaultdict[PluginId, list[Constraint]](list)
    for conflict in conflicts:
        constraints[conflict.id] += conflict.constraints
    details: list[str] = []
    hints: list[str] = []
    for id in list(constraints)[:_MOST_PLUGINS]:
        error = candidates.errors.get(id)
        unranged = all(each.range == ANY for each in constraints[id])
        unusable = error is not None and (unranged or not candidates.known(id))
        if error and unusable and len(constraints) == 1:
            requirers = _requirements(each for each in constraints[id] if each.by)
            return Impossible(error.message, *error.hints, details=[*error.details, *requirers])
        details += _requirements(constraints[id])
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


def _requirements(constraints: Iterable[Constraint]) -> Iterator[str]:
    """One line per requirer and range, however many of the requirer's versions say the same."""
    alike = defaultdict[tuple[PluginId | None, str], list[Constraint]](list)
    for constraint in constraints:
        alike[constraint.by.id if constraint.by else None, constraint.range].append(constraint)
    for group in alike.values():
        constraint = group[0]
        wanted = _with_range(constraint)
        if constraint.by is None:
            yield f"plugman.toml requires {wanted}"
            continue
        chain, link = [], constraint.because
        while link:
            chain.append(_with_range(link))
            link = link.because
        versions = _list_versions(each.by.version for each in group if each.by)
        requirer = f"{constraint.by.id} {versions}".rstrip()
        yield f"{requirer} requires {wanted} ({' -> '.join(['plugman.toml', *reversed(chain)])})"


def _available(id: PluginId, candidates: Candidates) -> Iterator[str]:
    known = candidates.known(id)
    versions = _list_versions(each.version for each in known if each not in candidates.errors)
    yield f"  {id} is available as {versions}" if versions else f"  {id} has no version number"
    for candidate in [each for each in known if each in candidates.errors][:3]:
        yield f"  {candidates.errors[candidate].message}"


def _hints(id: PluginId, constraints: Sequence[Constraint]) -> Iterator[str]:
    tops = {_top(each).id: _top(each) for each in constraints if each.range != ANY}
    for top in tops.values():
        if top.range != ANY:
            any_version = shell.quote(f"{top.id}@*")
            yield f"widen the range of {top.id}, as with `plugman install {any_version}`"
    others = [str(other) for other in tops if other != id]
    if others:
        yield f"leave out {' or '.join(others)}, or ask for a release that accepts another {id}"


def _top(constraint: Constraint) -> Constraint:
    while constraint.because:
        constraint = constraint.because
    return constraint


def _with_range(constraint: Constraint) -> str:
    return str(constraint.id) if constraint.range == ANY else f"{constraint.id} {constraint.range}"


def _list_versions(versions: Iterable[str | None]) -> str:
    ordered = sorted({version for version in versions if version}, key=precedence)
    if len(ordered) > _MOST_VERSIONS:
        ordered[2 : 3 - _MOST_VERSIONS] = [f"({len(ordered) - _MOST_VERSIONS + 1} more)"]
    return ", ".join(ordered)
