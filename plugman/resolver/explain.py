"""Why there is no solution: who asked for what, which versions exist, and what to try."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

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


def explain(clashes: Sequence[Conflict], candidates: Candidates) -> Impossible:
    error = _describe(clashes, candidates)
    error.roots = sorted({_top(ask).id for clash in clashes for ask in clash.asks})
    return error


def _describe(clashes: Sequence[Conflict], candidates: Candidates) -> Impossible:
    asks = defaultdict[PluginId, list[Constraint]](list)
    for clash in clashes:
        asks[clash.id] += clash.asks
    details: list[str] = []
    hints: list[str] = []
    for id in list(asks)[:_MOST_PLUGINS]:
        fault = candidates.faults.get(id)
        unranged = all(ask.range == ANY for ask in asks[id])
        unusable = fault is not None and (unranged or not candidates.known(id))
        if fault and unusable and len(asks) == 1:
            askers = _requirements(ask for ask in asks[id] if ask.by)
            return Impossible(fault.message, *fault.hints, details=[*fault.details, *askers])
        details += _requirements(asks[id])
        if not unusable:
            details += _offered(id, candidates)
            hints += [*candidates.index.advice(id), *_remedies(id, asks[id])]
        if fault:
            details.append(f"  {fault.message}")
            hints += fault.hints
    if len(asks) > _MOST_PLUGINS:
        details.append(f"{len(asks) - _MOST_PLUGINS} more plugins are in conflict")
    subject = f"no version of {clashes[0].id}" if len(asks) == 1 else "no set of versions"
    return Impossible(f"{subject} satisfies every requirement", *hints, details=details)


def _requirements(asks: Iterable[Constraint]) -> Iterator[str]:
    """One line per asker and range, however many of the asker's versions say the same."""
    alike = defaultdict[tuple[PluginId | None, str], list[Constraint]](list)
    for ask in asks:
        alike[ask.by.id if ask.by else None, ask.range].append(ask)
    for group in alike.values():
        ask = group[0]
        wanted = _with_range(ask)
        if ask.by is None:
            yield f"plugman.toml requires {wanted}"
            continue
        chain, link = [], ask.because
        while link:
            chain.append(_with_range(link))
            link = link.because
        versions = _list_versions(each.by.version for each in group if each.by)
        asker = f"{ask.by.id} {versions}".rstrip()
        yield f"{asker} requires {wanted} ({' -> '.join(['plugman.toml', *reversed(chain)])})"


def _offered(id: PluginId, candidates: Candidates) -> Iterator[str]:
    known = candidates.known(id)
    versions = _list_versions(each.version for each in known if each not in candidates.faults)
    yield f"  {id} is available as {versions}" if versions else f"  {id} has no version number"
    for candidate in [each for each in known if each in candidates.faults][:3]:
        yield f"  {candidates.faults[candidate].message}"


def _remedies(id: PluginId, asks: Sequence[Constraint]) -> Iterator[str]:
    tops = {_top(ask).id: _top(ask) for ask in asks if ask.range != ANY}
    for top in tops.values():
        if top.range != ANY:
            yield f"widen the range of {top.id}, as with `plugman install '{top.id}@*'`"
    others = [str(other) for other in tops if other != id]
    if others:
        yield f"leave out {' or '.join(others)}, or ask for a release that accepts another {id}"


def _top(ask: Constraint) -> Constraint:
    while ask.because:
        ask = ask.because
    return ask


def _with_range(ask: Constraint) -> str:
    return str(ask.id) if ask.range == ANY else f"{ask.id} {ask.range}"


def _list_versions(versions: Iterable[str | None]) -> str:
    ordered = sorted({version for version in versions if version}, key=precedence)
    if len(ordered) > _MOST_VERSIONS:
        ordered[2 : 3 - _MOST_VERSIONS] = [f"({len(ordered) - _MOST_VERSIONS + 1} more)"]
    return ", ".join(ordered)
