"""All about one plugin, before it is installed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from plugman.context import Context
from plugman.locking.marketplaces import Marketplaces
from plugman.locking.provider import MarketplaceProvider
from plugman.model.documents import Json
from plugman.model.ids import PluginId, PluginRequest
from plugman.model.lock.consistency import resolved_source_of
from plugman.model.lock.entry import LockedPlugin
from plugman.model.lock.file import parse_lock
from plugman.model.manifest import Manifest, PluginSpec
from plugman.model.plugin.context_cost import standing_characters
from plugman.model.plugin.markdown_components import MarkdownComponents
from plugman.model.plugin.plugin import Plugin
from plugman.model.versions import ANY, SearchDepth, precedence
from plugman.ops.search import searchable
from plugman.resolver.candidates import Candidates
from plugman.resolver.complete_search import Conflict, Constraint
from plugman.resolver.explain import explain


class Info(NamedTuple):
    offered: LockedPlugin
    """The block that installing it would write."""
    locked: LockedPlugin | None
    versions: Sequence[str]
    about: Json
    """The descriptive fields of its plugin.json and its entry."""
    components: Mapping[str, Sequence[str]]
    context_characters: int


def info(context: Context, text: str) -> Info:
    files = context.project.read()
    manifest = replace(Manifest.parse(files.manifest or b""), marketplaces=searchable(context))
    request, directory = (
        PluginRequest.parse(text, manifest.marketplaces),
        Marketplaces(context, manifest),
    )
    name, marketplace, range_ = request.name, request.marketplace, request.range or ANY
    id = PluginId(name, marketplace) if marketplace else directory.locate(name)
    name = directory.marketplace(id.marketplace).catalog.current_name(name) or name
    id = PluginId(name, id.marketplace)

    manifest = replace(manifest, plugins={id: PluginSpec(range_)})
    index = MarketplaceProvider(context, manifest, directory, {}, ())
    candidates = Candidates(index)
    best = next(candidates.matching(id, [range_]), None)
    if best is None:
        raise explain([Conflict(id, (Constraint(id, range_),))], candidates)
    offered, warnings, _ = index.examined(best)
    for warning in warnings:
        context.reporter.warn(f"{id}: {warning}")

    supplier, (market, entry) = context.supplier(manifest), directory.entry(id)
    resolved = resolved_source_of(offered, replace(manifest, marketplaces=directory.sources))
    plugin = Plugin(id, supplier.content(resolved).tree, resolved.entry)
    parts = MarkdownComponents(plugin)
    versions = {each.version for each in candidates.known(id)}
    versions |= {each.version for each in supplier.releases(market, entry, SearchDepth.RELEASES)}
    kinds = {
        "skills": parts.skills,
        "commands": parts.commands,
        "agents": parts.agents,
        "output_styles": parts.output_styles,
    }
    return Info(
        offered,
        parse_lock(files.lock).get(id) if files.lock else None,
        sorted(filter(None, versions), key=precedence, reverse=True),
        entry.fields | (plugin.manifest or {}),
        {kind: [part.name for part in found] for kind, found in kinds.items()},
        standing_characters(parts),
    )
