"""Finding plugins in the catalogs of the project's and the user's marketplaces."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plugman.context import Context
from plugman.model.catalog import Catalog
from plugman.model.documents import Json, as_list
from plugman.model.errors import PlugmanError, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.manifest import Manifest
from plugman.model.official import WELL_KNOWN
from plugman.model.sources import LocalSource, MarketplaceSource
from plugman.model.text import show_age
from plugman.store.catalogs import saved_catalog
from plugman.store.project import Project
from plugman.system.parallel import in_parallel

# One search is soon followed by the next, which should not wait for the network again.
RECENT_SECONDS = 600
_DEFAULT = "claude-plugins-official"
_WORD = re.compile(r"\w+")
_LABELS = ("keywords", "tags", "category", "displayName")


class SearchHit(NamedTuple):
    id: PluginId
    fields: Json
    is_installed: bool


class Shelf(NamedTuple):
    name: str
    catalog: Catalog | None
    """None if it could not be read."""
    age: float | None = None
    """In seconds, if it was not fetched just now."""


class SearchResults(NamedTuple):
    hits: list[SearchHit]
    shelves: list[Shelf]
    hints: Sequence[str] = ()


def search(context: Context, query: Sequence[str], *, refresh: bool = False) -> SearchResults:
    words, sources = search_words(query), searchable(context)
    shelves = in_parallel(lambda name: _shelf(context, name, sources[name], refresh), sources)
    catalogs = {name: catalog for name, catalog, _ in shelves if catalog}
    scored = sorted(
        (-points, PluginId(plugin, name))
        for name, catalog in catalogs.items()
        for plugin, fields in catalog.entries.items()
        if (points := score(plugin, fields, words))
    )
    if not scored and not refresh and not context.offline and any(s.age for s in shelves):
        return search(context, query, refresh=True)
    for name, _, age in shelves:
        if age is not None and (age >= 60 or context.offline):
            context.reporter.note(f"the catalog of `{name}` was fetched {show_age(age)} ago")
    active = context.environment.active()
    hits = [
        SearchHit(id, catalogs[id.marketplace].entries[id.name], id in active) for _, id in scored
    ]
    names = (name for catalog in catalogs.values() for name in catalog.entries)
    return SearchResults(hits, shelves, () if hits else did_you_mean("-".join(words), names))


def searchable(context: Context) -> Mapping[str, MarketplaceSource]:
    """With none declared, the official marketplace."""
    user = Project.of_user(context.home)
    sources = {
        name: LocalSource(source.kind, str(user.root / source.path))
        if isinstance(source, LocalSource) and source.path.startswith(".")
        else source
        for name, source in Manifest.parse(user.read().manifest or b"").marketplaces.items()
    }
    sources |= Manifest.parse(context.project.read().manifest or b"").marketplaces
    return dict(sorted(sources.items())) or {_DEFAULT: WELL_KNOWN[_DEFAULT]}


def _shelf(context: Context, name: str, source: MarketplaceSource, refresh: bool) -> Shelf:
    saved = saved_catalog(context.home, source)
    age = time.time() - saved.fetched_at if saved else 0
    try:
        if not saved or not (context.offline or (age < RECENT_SECONDS and not refresh)):
            return Shelf(name, context.supplier(Manifest()).marketplace(name, source).catalog)
    except PlugmanError as error:
        context.reporter.warn(f"cannot read the marketplace `{name}`: {error.message}")
    return Shelf(name, Catalog.parse(saved.data, name), age) if saved else Shelf(name, None)


def score(name: str, fields: Json, words: Sequence[str]) -> int:
    """0 unless every word is found. The name counts most, then keywords, then the description."""
    name = name.casefold()
    labels = [str(each) for key in _LABELS if key in fields for each in as_list(fields[key])]
    keywords = " ".join(labels).casefold()
    description = str(fields.get("description") or "").casefold()
    if not all(word in name or word in keywords or word in description for word in words):
        return 0
    total = 100 if "-".join(words) == name else 0
    for word in words:
        total += sum(
            weight * (2 if word in _WORD.findall(text) else 1)
            for text, weight in ((name, 10), (keywords, 3), (description, 1))
            if word in text
        )
    return total


def search_words(query: Sequence[str]) -> list[str]:
    return " ".join(query).casefold().split()
