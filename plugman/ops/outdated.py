"""What `update` could move to, plugin by plugin."""

from collections import defaultdict
from typing import Literal, NamedTuple

from plugman.context import Context
from plugman.locking.marketplaces import Marketplaces
from plugman.locking.preferences import preferences_of, steadied, still_valid
from plugman.locking.provider import MarketplaceProvider
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId, Requirement
from plugman.model.lock.entry import LockedPlugin
from plugman.model.versions import SearchDepth, is_prerelease, precedence
from plugman.resolver.candidates import Candidates


class Standing(NamedTuple):
    locked: LockedPlugin
    status: Literal["current", "outdated", "held", "renamed", "removed", "error"]
    """`held` means that there is a newer version, but not within the ranges."""
    allowed: str | None = None
    newest: str | None = None
    remark: str | None = None


def outdated(context: Context) -> list[Standing]:
    manifest, lock = context.load()
    preferences = still_valid(context, manifest, preferences_of(lock), look_again=True)
    index = MarketplaceProvider(
        context, manifest, Marketplaces(context, manifest), preferences, updated=lock
    )
    index.warm(Requirement(id) for id in lock)
    candidates = Candidates(index)
    ranges = defaultdict[PluginId, set[str]](set)
    for id, range_ in (*manifest.requirements, *(r for b in lock.values() for r in b.dependencies)):
        ranges[id].add(range_)

    def standing(locked: LockedPlugin) -> Standing:
        id = locked.id
        if (actual := index.actual_id(id)) != id:
            return Standing(
                locked, "renamed" if actual else "removed", remark=actual and str(actual)
            )
        best = next(candidates.matching(id, ranges[id]), None)
        if best is None:
            raise candidates.faults.get(id) or Invalid("no version satisfies its ranges any more")
        others = [*index.releases(id, SearchDepth.RELEASES), *candidates.known(id)]
        versions = [best.version, *(c.version for c in others if not is_prerelease(c.version))]
        newest = max(versions, key=precedence)
        if steadied(index.examined(best).locked, preferences[id]) != locked:
            remark = "changed under the same version" if best.version == locked.version else None
            return Standing(locked, "outdated", best.version, newest, remark)
        return Standing(
            locked, "current" if newest == best.version else "held", best.version, newest
        )

    standings = []
    for id in sorted(lock, key=str):
        try:
            standings.append(standing(lock[id]))
        except PlugmanError as error:
            standings.append(Standing(lock[id], "error", remark=error.message))
    return standings
