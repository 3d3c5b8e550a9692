"""Finding the marketplace, plugin or skill at an address that was typed on the command line."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from plugman.model import urls
from plugman.model.catalog import WELL_KNOWN, CatalogEntry
from plugman.model.ids import PluginId, check_name
from plugman.model.sources import MarketplaceSource
from plugman.plugin.markdown import SKILL_FILE
from plugman.policy.rules import PolicyViolation, name_fault
from plugman.project.manifest import BUILTIN
from plugman.resolve.marketplaces import Marketplaces, rooted
from plugman.sources.base import Marketplace
from plugman.sources.fetch import Fetcher
from plugman.sources.layout import NoCatalog, name_in_address, read_sources
from plugman.system.errors import Gone, Invalid, NotMirrored, Offline, PlugmanError, UsageError
from plugman.system.text import count, shell_quote, without_secrets

_MOST_LISTED = 30
# A plugin's own marketplace gets this in front of its name, where the name alone will not do.
_PREFIX = "direct-"


def marketplace_at(
    fetcher: Fetcher, text: str, name: str | None, kind: str | None, headers: Sequence[str]
) -> Marketplace:
    """Open the marketplace at an address. `kind` and `headers` are those of `marketplace add`."""
    readings = read_sources(text, kind, headers)
    try:
        return _open(fetcher, text, readings, partial(fetcher.index.marketplace, name or ""))
    except NoCatalog as error:
        hint = f"for a plugin or skills, run `plugman install {_quoted(text)}`"
        raise NoCatalog(error.message, hint, *error.hints) from None


def plugin_or_skill_at(
    marketplaces: Marketplaces, text: str, name: str | None = None
) -> tuple[PluginId, str | None]:
    """Find the plugin at an address, and the one skill of it that the address names, if any.

    In `owner/repo@word`, the word is a branch or tag, else a plugin that the repository lists,
    else one of its skills.
    """
    try:
        return _plugin_at(marketplaces, text, name), None
    except Gone as error:
        repo, _, word = text.partition("@")
        if not (urls.is_repo(repo) and re.fullmatch(r"[\w.-]+", word)):
            raise
        with suppress(Gone, NoCatalog):
            found = marketplace_at(marketplaces.fetcher, repo, None, None, ())
            if word in found.catalog.entries:
                id = _listed_plugin(found, repo, marketplaces.sources, word)
                marketplaces.declare(id.marketplace, found.source)
                return id, None
        with suppress(Gone, Invalid):
            found = _as_plugin(marketplaces, read_sources(repo)[0], name)
            index, (entry,) = marketplaces.fetcher.index, found.catalog.entries
            whole = index.current(found, cast(CatalogEntry, found.catalog.entry(entry)))
            if f"skills/{word}/{SKILL_FILE}" in index.content(whole).tree:
                return _declared(marketplaces, found, repo, name), f"skills/{word}"
        raise error.within(f"{repo} has no branch, tag, plugin or skill `{word}`") from None


def _plugin_at(marketplaces: Marketplaces, text: str, name: str | None) -> PluginId:
    """Find the one plugin at an address, and tell `marketplaces` the source of its marketplace."""
    fetcher, declared = marketplaces.fetcher, marketplaces.sources
    name = name and check_name(name)

    def read(source: MarketplaceSource) -> Marketplace:
        known = (n for n, s in declared.items() if not s.plugin and s.identity == source.identity)
        if alias := next(known, None):
            return marketplaces.marketplace(alias)
        try:
            return fetcher.index.marketplace("", source)
        except (NoCatalog, NotMirrored):
            if not source.has_files:
                raise
        return _as_plugin(marketplaces, source, name)

    return _declared(marketplaces, _open(fetcher, text, read_sources(text), read), text, name)


def direct_plugin_at(marketplaces: Marketplaces, source: MarketplaceSource, name: str) -> PluginId:
    """Declare a source as one plugin of this name, even if the source also has a catalog."""
    return _declared(marketplaces, _as_plugin(marketplaces, source, check_name(name)), "", name)


def _as_plugin(
    marketplaces: Marketplaces, source: MarketplaceSource, name: str | None
) -> Marketplace:
    """Open a source as a marketplace that lists only itself. An installed one keeps its name."""
    declared, index = marketplaces.sources.values(), marketplaces.fetcher.index
    given = name or next((each.plugin for each in declared if _is_at(each, source)), None)
    found = index.marketplace(_PREFIX, source.named(given or name_in_address(source)))
    return found._replace(source=source.named(given or found.catalog.name))


def _declared(
    marketplaces: Marketplaces, found: Marketplace, text: str, name: str | None
) -> PluginId:
    """Choose the id of a marketplace's only plugin, and declare the marketplace under it."""
    if found.source.plugin:
        _check_apart(found.source, marketplaces.fetcher.root)
        id = _direct_id(found.source.plugin, found.source, marketplaces.sources)
    else:
        id = _listed_plugin(found, text, marketplaces.sources)
        if name not in (None, id.name):
            raise UsageError(f"`--name` cannot rename {id}, which a marketplace lists")
    marketplaces.declare(id.marketplace, found.source)
    return id


def _open(
    fetcher: Fetcher,
    text: str,
    readings: Sequence[MarketplaceSource],
    read: Callable[[MarketplaceSource], Marketplace],
) -> Marketplace:
    """Read the first reading whose branch exists. An address does not say where a branch ends."""
    errors: list[PlugmanError] = []
    for source in readings:
        try:
            found = read(rooted(source, Path.cwd(), fetcher.root))
        except (Gone, Offline, PolicyViolation) as error:
            errors.append(error)
            continue
        if without_secrets(text) != text:
            fetcher.reporter.warn(
                "the credentials in that URL were used once, and are not saved",
                "for later commands, store them in a git credential helper or `~/.netrc`",
            )
        return found
    raise next((error for error in errors if isinstance(error, PolicyViolation)), errors[0])


def _check_apart(source: MarketplaceSource, project: Path) -> None:
    """Refuse a local folder that contains the project, whose lock would change the plugin."""
    if source.is_read_in_place and project.is_relative_to(project / str(source.local_path)):
        raise Invalid(
            f"`{source}` holds this project's own lock, so it would never be up to date",
            "name a folder inside it, such as `./skills`",
            f"or load it live with `plugman install --editable {_quoted(str(source))}`",
        )


def _is_at(declared: MarketplaceSource, source: MarketplaceSource) -> bool:
    return declared.plugin is not None and declared.place == source.place


def _direct_id(
    name: str, source: MarketplaceSource, declared: Mapping[str, MarketplaceSource]
) -> PluginId:
    """Return the id for a plugin with no marketplace: the one that it has, or a free one."""
    for marketplace, other in declared.items():
        if other.plugin == name and _is_at(other, source):
            return PluginId(name, marketplace)
        if other.plugin and other.plugin.lower() == name.lower():
            raise PlugmanError(
                f"the name `{name}` is taken by a plugin from another source",
                "install this one under another name with `--name`",
                f"or run `plugman remove {other.plugin}` first",
                details=[f"declared: {other}", f"given:    {source}"],
            )
    for marketplace in (name, f"{_PREFIX}{name}"):
        is_taken = marketplace in (*declared, *WELL_KNOWN, BUILTIN, "editable")
        if not is_taken and not name_fault(marketplace, source):
            return PluginId(name, check_name(marketplace))
    raise Invalid(f"the name `{name}` cannot be used here", "choose another with `--name`")


def _listed_plugin(
    found: Marketplace, text: str, declared: Mapping[str, MarketplaceSource], name: str = ""
) -> PluginId:
    """Return the id of a marketplace's named or only plugin. With several, list them and fail."""
    catalog, home = found.catalog, found.name or found.catalog.name
    add = f"plugman marketplace add {_quoted(text)}"
    try:
        is_usable = declared.get(check_name(home), found.source) == found.source
    except Invalid:
        is_usable = False
    if not is_usable:
        raise PlugmanError(
            f"{found.source} is a marketplace whose name, `{home}`, cannot be used here",
            f"add it under another with `{add} --name NAME`",
        )
    names = sorted(catalog.entries.keys() - catalog.bad_entries().keys())
    if name or len(names) == 1 or len(catalog.entries) == 1:
        return PluginId(check_name(name or (names or [*catalog.entries])[0]), home)
    is_known = home in declared or WELL_KNOWN.get(home) == found.source
    steps = f"{'' if is_known else f'`{add}`, then '}`plugman install NAME@{home}`"
    listed = [f"{each}@{home}" for each in names[:_MOST_LISTED]]
    if rest := len(names) - len(listed):
        when = "" if is_known else " once you add it"
        listed.append(f"and {rest:,} more, which `plugman search --marketplace {home}` lists{when}")
    raise PlugmanError(
        f"{found.source} is a marketplace with {count(len(names), 'plugin')}",
        *([f"to install one, run {steps}"] if names else []),
        details=listed,
    )


def _quoted(text: str) -> str:
    return shell_quote(without_secrets(text))
