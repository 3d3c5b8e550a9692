"""All about one plugin, before it is installed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.provenance import resolved_source_of
from plugman.locking.addresses import plugin_at
from plugman.locking.marketplaces import Marketplaces
from plugman.locking.provider import MarketplaceProvider
from plugman.model.documents import Json
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId, PluginRequest
from plugman.model.lock.entry import LockedPlugin
from plugman.model.manifest import PluginSpec
from plugman.model.plugin.context_cost import standing_characters
from plugman.model.plugin.markdown_components import MarkdownComponents
from plugman.model.plugin.parts import component_names
from plugman.model.plugin.plugin import Plugin
from plugman.model.versions import ANY, SearchDepth, precedence
from plugman.ops.banned_releases import locked_bans, version_ban
from plugman.ops.search import searchable
from plugman.resolver.candidates import Candidates
from plugman.resolver.complete_search import Conflict, Constraint
from plugman.resolver.explain import explain
from plugman.sources.parse import is_address


class Info(NamedTuple):
    offered: LockedPlugin
    """The entry that installing it would write."""
    locked: LockedPlugin | None
    versions: Sequence[str]
    banned: Mapping[str, str]
    """Those of the versions that cannot be installed, each with the reason."""
    locked_ban: str | None
    about: Json
    """The descriptive fields of its plugin.json and its entry."""
    components: Mapping[str, Sequence[str]]
    context_characters: int
    choices: Sequence[str]
    """The names that `include` and `exclude` choose from."""


def info(state: ProjectState, text: str) -> Info:
    fetcher = Fetcher.of(state).with_marketplaces({} if is_address(text) else searchable(state))
    marketplaces = Marketplaces(fetcher)
    if is_address(text):
        text = str(plugin_at(marketplaces, text))
    request = PluginRequest.parse(text, fetcher.marketplaces)
    name, marketplace, range_ = request.name, request.marketplace, request.range or ANY
    marketplace = marketplace or next(
        (each.marketplace for each in state.merged.lock if each.name == name), None
    )
    id = PluginId(name, marketplace) if marketplace else marketplaces.locate(name)
    name = marketplaces.marketplace(id.marketplace).catalog.current_name(name) or name
    id = PluginId(name, id.marketplace)

    provider = MarketplaceProvider(marketplaces, {id: PluginSpec(range_)}, {}, ())
    candidates = Candidates(provider)
    best = next(candidates.matching(id, [range_]), None)
    if best is None:
        raise explain([Conflict(id, (Constraint(id, range_),))], candidates)
    offered, warnings, _ = provider.examined(best)
    for warning in warnings:
        state.reporter.warn(f"{id}: {warning}")

    index, (market, entry) = fetcher.index, marketplaces.entry(id)
    resolved = resolved_source_of(offered, marketplaces.sources)
    plugin = Plugin(id, index.content(resolved).tree, resolved.entry)
    parts = MarkdownComponents(plugin)
    known = candidates.known(id)
    with suppress(Invalid):
        known.append(provider.current(id))
    listed = [each.version for each in known]
    # The provider has no releases of a plugin whose catalog approves one commit.
    listed += [each.version for each in index.releases(market, entry, SearchDepth.RELEASES)]
    versions = sorted(dict.fromkeys(filter(None, listed)), key=precedence, reverse=True)
    kinds = {
        "skills": parts.skills,
        "commands": parts.commands,
        "agents": parts.agents,
        "output_styles": parts.output_styles,
    }
    locked = state.merged.lock.get(id)
    if locked and locked.resolved.marketplace != offered.resolved.marketplace:
        locked = None
    return Info(
        offered,
        locked,
        versions,
        {v: why for v in versions if (why := version_ban(state, provider, id, v, known))},
        locked_bans(state).get(id) if locked else None,
        entry.fields | (plugin.manifest or {}),
        {kind: [part.name for part in found] for kind, found in kinds.items()},
        standing_characters(parts),
        component_names(plugin),
    )
