"""All about one plugin, before it is installed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from plugman.context import Context
from plugman.locking.marketplaces import Directory
from plugman.locking.provider import MarketIndex
from plugman.model.documents import Json
from plugman.model.ids import PluginId, Request
from plugman.model.lock.consistency import offer_of
from plugman.model.lock.entry import Locked
from plugman.model.lock.file import parse_lock
from plugman.model.manifest import Manifest, Wanted
from plugman.model.plugin.context_cost import standing_characters
from plugman.model.plugin.markdown_components import MarkdownComponents
from plugman.model.plugin.plugin import Plugin
from plugman.model.versions import ANY, Reach, precedence
from plugman.ops.search import searchable
from plugman.resolver.candidates import Candidates
from plugman.resolver.complete_search import Ask, Clash
from plugman.resolver.explain import explain


class Info(NamedTuple):
    offered: Locked
    """The block that installing it would write."""
    locked: Locked | None
    versions: Sequence[str]
    about: Json
    """The descriptive fields of its plugin.json and its entry."""
    components: Mapping[str, Sequence[str]]
    context_characters: int


def info(context: Context, text: str) -> Info:
    files = context.project.read()
    manifest = replace(Manifest.parse(files.manifest or b""), marketplaces=searchable(context))
    request, directory = Request.parse(text, manifest.marketplaces), Directory(context, manifest)
    name, marketplace, range_ = request.name, request.marketplace, request.range or ANY
    id = PluginId(name, marketplace) if marketplace else directory.locate(name)
    name = directory.marketplace(id.marketplace).catalog.current_name(name) or name
    id = PluginId(name, id.marketplace)

    manifest = replace(manifest, plugins={id: Wanted(range_)})
    index = MarketIndex(context, manifest, directory, {}, ())
    candidates = Candidates(index)
    best = next(candidates.matching(id, [range_]), None)
    if best is None:
        raise explain([Clash(id, (Ask(id, range_),))], candidates)
    offered, warnings, _ = index.examined(best)
    for warning in warnings:
        context.events.warn(f"{id}: {warning}")

    supplier, (market, entry) = context.supplier(manifest), directory.entry(id)
    offer = offer_of(offered, replace(manifest, marketplaces=directory.sources))
    plugin = Plugin(id, supplier.content(offer).tree, offer.entry)
    parts = MarkdownComponents(plugin)
    versions = {each.version for each in candidates.known(id)}
    versions |= {each.version for each in supplier.releases(market, entry, Reach.RELEASES)}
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
