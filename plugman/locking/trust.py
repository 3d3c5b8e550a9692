"""Trust between marketplaces: only a root plugin's own marketplace can allow another."""

from collections.abc import Container
from dataclasses import replace

from plugman.locking.marketplaces import Marketplaces
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.graph import crossings, reachable, show_chain
from plugman.model.manifest import Manifest


def with_trust(
    lock: Lockfile, manifest: Manifest, marketplaces: Marketplaces, fresh: Container[PluginId]
) -> Lockfile:
    """Refuse a crossing that is not allowed, and record in each root the ones that are.

    An entry that is not `fresh` keeps its recorded `trusts` for as long as they are enough.
    """
    trusting = {}
    for id, locked in lock.items():
        reached = {each.marketplace for each in reachable(lock, manifest.plugins.keys() & {id})}
        reached.discard(id.marketplace)
        chains = list(crossings(lock, id, manifest.plugins)) if reached else []
        allowed = frozenset(locked.trusts)
        if (reached and id in fresh) or any(c[-1].marketplace not in allowed for c in chains):
            allowed = marketplaces.marketplace(id.marketplace).catalog.trusts
        for chain in chains:
            if chain[-1].marketplace not in allowed:
                raise _refusal(chain)
        trusting[id] = replace(locked, trusts=tuple(sorted(allowed & reached)))
    return trusting


def _refusal(chain: list[PluginId]) -> PlugmanError:
    root, target = chain[0], chain[-1]
    return PlugmanError(
        f"{root} may not depend on {target}, which is in another marketplace",
        f"if you trust it, make it your own choice: `plugman install {target} {root}`",
        details=[
            show_chain(chain),
            f"`{root.marketplace}` does not list `{target.marketplace}` "
            "in `allowCrossMarketplaceDependenciesOn`",
        ],
    )
