"""From a plugin's files to its block in the lock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plugman.model.ids import PluginId
from plugman.model.lock.entry import Locked
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.validation import check_loadable
from plugman.model.resolved_source import Offer
from plugman.model.tree.digest import digest_of, listing
from plugman.sources.base import Supplier
from plugman.store.cache import Checked
from plugman.system.folders import measure


class Examined(NamedTuple):
    locked: Locked
    warnings: Sequence[str] = ()
    files: Checked | None = None
    """None for a block that was taken from the lock."""


def examine(
    supplier: Supplier, offer: Offer, actual_id: Callable[[PluginId], PluginId] = lambda id: id
) -> Examined:
    """Raises `Invalid` if the host would drop it. `actual_id` says what a dependency is called."""
    tree, warnings = supplier.content(offer)
    files = Checked(tree, measure(tree))
    digest = digest_of(listing(files.records, offer.entry))
    components = Components(Plugin(offer.id, tree, offer.entry))
    warnings = warnings + check_loadable(components)
    declared = sorted({id for id, _ in components.plugin.dependencies})
    renames = tuple((id, actual) for id in declared if (actual := actual_id(id)) != id)
    return Examined(Locked.describe(offer, digest, components, renames), warnings, files)
