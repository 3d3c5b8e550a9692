"""From a plugin's files to its entry in the lockfile."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.validation import check_loadable
from plugman.model.resolved_source import ResolvedSource
from plugman.model.tree.digest import plugin_digest
from plugman.sources.base import PluginIndex
from plugman.store.cache import VerifiedTree
from plugman.system.folders import measure


class Metadata(NamedTuple):
    locked: LockedPlugin
    warnings: Sequence[str] = ()
    files: VerifiedTree | None = None
    """None for an entry that was taken from the lockfile."""


def read_metadata(
    index: PluginIndex,
    resolved: ResolvedSource,
    actual_id: Callable[[PluginId], PluginId] = lambda id: id,
) -> Metadata:
    """Raises `Invalid` if the host would drop it. `actual_id` says what a dependency is called."""
    tree, warnings = index.content(resolved)
    files = VerifiedTree(tree, measure(tree))
    digest = plugin_digest(files.records, resolved.entry)
    components = Components(Plugin(resolved.id, tree, resolved.entry))
    warnings = warnings + check_loadable(components)
    declared = sorted({id for id, _ in components.plugin.dependencies})
    renames = tuple((id, actual) for id in declared if (actual := actual_id(id)) != id)
    return Metadata(LockedPlugin.describe(resolved, digest, components, renames), warnings, files)
