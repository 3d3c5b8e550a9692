"""A mirror's catalog page: which plugins it lists, and what it says of each.

Publishers' text enters `page.html` only as JSON, which `page.js` shows as text.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache, partial
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

from plugman.model.catalog import Catalog, CatalogEntry
from plugman.model.diagnostics import Diagnostic
from plugman.model.digest import short
from plugman.model.ids import ANY, Ban, PluginId, is_prerelease, is_version, precedence
from plugman.model.sources import RelativeSource
from plugman.plugin.components import Components
from plugman.plugin.hidden import hidden_runs
from plugman.plugin.instructions import REVISION, beyond_the_lock
from plugman.plugin.launchers import parse_launch, with_own_registry
from plugman.plugin.markdown import MarkdownComponents, cost_json, standing_characters
from plugman.plugin.parts import component_names
from plugman.plugin.plugin import Plugin
from plugman.plugin.runs import SERVER_KINDS, Run
from plugman.policy.bans import Bans
from plugman.project.lint import (
    file_findings,
    floating_packages,
    unpinned_package,
)
from plugman.sources.mirror import remote_source
from plugman.sources.mirror_records import (
    Copy,
    MarketplaceRecord,
    Summary,
    VersionList,
    plugin_key,
    source_key,
)
from plugman.sources.mirror_site import Damaged, Site
from plugman.system.documents import Json, as_list, as_object, canonical_json
from plugman.system.errors import Invalid
from plugman.system.text import printable, shorten, without_secrets

# They start unasked, so they lead the list.
_FIRST = ("hook", "mod", "monitor", "bundle", *SERVER_KINDS)
_LONGEST_TEXT = 2000
_SummaryOf = Callable[[Copy], Summary | None]


class MirrorListing(NamedTuple):
    """A plugin in a mirror, with a catalog entry that lists it."""

    id: PluginId
    """Its marketplace is named as the catalog has it, which may be any text."""
    key: str
    """Of its record in the index."""
    versions: VersionList
    entry: CatalogEntry
    marketplace: MarketplaceRecord
    marketplace_key: str
    is_latest: bool
    """Whether the marketplace's latest catalog lists it."""

    @property
    def is_certain(self) -> bool:
        """Whether the entry names this very plugin, and not just one of the same name."""
        if isinstance(self.entry.source, RelativeSource):
            # Its key comes from the marketplace's place, which no record has.
            return self.marketplace_key in self.versions.releases
        return self.key == plugin_key(self.entry.source, self.entry.name)

    def offered(self) -> tuple[str | None, dict[str, str | None]]:
        """Return the digests that `install` chooses from: the current one, and each release's."""
        if not self.is_latest:
            return None, {}
        if isinstance(self.entry.source, RelativeSource):
            key, current = self.marketplace_key, self.marketplace.current.get(self.id.name)
        else:
            key = source_key(self.entry.source)
            current = self.versions.current.get(key)
        # The resolver reads the current copy before it chooses any release.
        if not current or not (current.digest in self.versions.copies or current.ban):
            return None, {}
        return current.digest, {v: p.digest for v, p in self.versions.releases.get(key, {}).items()}


def listings(
    site: Site,
    marketplaces: Mapping[str, MarketplaceRecord],
    plugins: Mapping[str, VersionList],
    *,
    latest: bool,
) -> Iterator[MirrorListing]:
    """Yield each entry that may list one of the plugins, from the latest catalogs or from all."""
    by_name = defaultdict[str, list[str]](list)
    for key in sorted(plugins):
        by_name[plugins[key].name].append(key)
    for market, record in sorted(marketplaces.items()):
        newest = {record.latest.label or ""} if record.latest else set()
        for label in sorted(newest & record.catalogs.keys() if latest else record.catalogs):
            with suppress(Damaged):
                catalog = site.catalog(record.catalogs[label])
                for entry in _entries(catalog, by_name.keys()):
                    id = PluginId(entry.name, catalog.name)
                    for key in by_name[entry.name]:
                        found = MirrorListing(id, key, plugins[key], entry, record, market, latest)
                        if found.is_certain or entry.source.is_relative:
                            yield found


def _entries(catalog: Catalog, names: Set[str]) -> Iterator[CatalogEntry]:
    for name in sorted(names & catalog.entries.keys()):
        with suppress(Invalid):
            yield from filter(None, [catalog.entry(name)])


def page_listings(
    site: Site, marketplaces: Mapping[str, MarketplaceRecord], plugins: Mapping[str, VersionList]
) -> list[MirrorListing]:
    """List the plugins that have a copy, reading older catalogs only for what the latest lack."""
    held = {key: versions for key, versions in plugins.items() if versions.copies}
    found = [each for each in listings(site, marketplaces, held, latest=True) if each.is_certain]
    unlisted = {key: held[key] for key in held.keys() - {each.key for each in found}}
    older = listings(site, marketplaces, dict(unlisted), latest=False)
    while unlisted and (each := next(older, None)):
        # A copy that only a lock asked for has no releases to tell its marketplace by.
        if each.key in unlisted and (each.is_certain or not each.versions.releases):
            found.append(each)
            del unlisted[each.key]
    return found


def render(
    listed: Sequence[MirrorListing], summary_of: _SummaryOf, revoked: Sequence[Ban]
) -> bytes:
    """Return the page, as one file that loads nothing else."""
    plugins = [_plugin(listing, summary_of, Bans(revoked)) for listing in listed]
    _add_dependencies_runs(plugins, listed, summary_of)
    _add_unheld(plugins, revoked)
    _withdraw_dependents(plugins)
    plugins.sort(key=lambda each: (each["name"].lower(), each["name"], each["marketplace"]))
    page, style, script = (
        (files(__package__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    filled = Template(page).substitute(
        style=style,
        style_hash=_csp_hash(style),
        script=script,
        script_hash=_csp_hash(script),
        # With no `<`, nothing can end the element or open a comment in it.
        plugins=canonical_json(plugins).replace("<", "\\u003c"),
    )
    return filled.encode()


def is_rendered(page: bytes) -> bool:
    return b'<meta name="generator" content="plugman">' in page


def summarize(plugin: Plugin, scanned: Sequence[Run], warnings: list[str]) -> Summary:
    """Return what the page shows of one copy. `scanned` has the runs that a lock would list."""
    components = defaultdict[str, list[str]](list)
    for kind, _, name in (each.partition("/") for each in component_names(plugin)):
        components[kind].append(printable(name))
    runs = [*scanned, *beyond_the_lock(plugin)]
    unpinned, launches = list[Diagnostic](), dict[str, str]()
    unlockable = with_own_registry(Components(plugin).mcp_servers)
    for run in (run for run in runs if run.kind in ("mcp", "lsp")):
        finding_for = partial(unpinned_package, plugin.id, run.kind, run.name)
        if run.kind == "mcp" and (launch := parse_launch(run.command)):
            finding = finding_for(next(floating_packages(run.command), launch.request.specs[0]))
            if launch.request in unlockable:
                unpinned.append(finding)
            else:
                launches.setdefault(str(launch.request), printable(finding.detail or ""))
        else:
            unpinned += map(finding_for, floating_packages(run.command))
    found = (each.detail or "" for each in (*unpinned, *file_findings(plugin.id, plugin.tree)))
    return Summary(
        scanner=REVISION,
        about=about(plugin.manifest or {}),
        components=components,
        runs=[str(run) for run in sorted(runs, key=lambda run: run.kind not in _FIRST)],
        findings=list(map(printable, (*found, *warnings))),
        launches=launches,
        tokens=cost_json(standing_characters(MarkdownComponents(plugin)))["tokens"],
    )


def about(fields: Json) -> dict[str, str]:
    """Return the descriptive fields of a catalog entry or a plugin.json, fit to be shown."""
    author, homepage = fields.get("author"), fields.get("homepage")
    words = (*as_list(fields.get("keywords")), *as_list(fields.get("tags")))
    found = {
        **{key: fields.get(key) for key in ("displayName", "description", "category", "license")},
        "author": as_object(author).get("name", author),
        "homepage": without_secrets(homepage) if isinstance(homepage, str) else None,
        "keywords": ", ".join(dict.fromkeys(each for each in words if isinstance(each, str))),
    }
    return {key: _prose(text) for key, text in found.items() if isinstance(text, str) and text}


def _plugin(listing: MirrorListing, summary_of: _SummaryOf, bans: Bans) -> Json:
    """Return a plugin's data, detailing the copy that its command installs, or its newest."""
    id, copies = listing.id, listing.versions.copies
    current, released = listing.offered()
    tags = {digest: version for version, digest in released.items() if is_version(version)}
    releases = {}
    for digest in sorted(copies, key=lambda d: (precedence(copies[d].version), d), reverse=True):
        version = copies[digest].version
        ban = bans.judge_release(id, version, digest)
        releases[digest] = _release(version, digest, ban)
        releases[digest]["dependencies"] = [
            printable(each if "@" in each else f"{each}@{id.marketplace}")
            for each in copies[digest].dependencies
        ]
        if not ban and (digest == current or digest in tags):
            releases[digest]["command"] = _command(id, None if digest == current else tags[digest])

    def preference(digest: str) -> tuple[bool, ...]:
        release = releases[digest]
        is_stable = not is_prerelease(copies[digest].version)
        return "command" in release, "revoked" not in release, digest == current, is_stable

    shown = max(releases, key=preference)
    summary, source = summary_of(copies[shown]), listing.marketplace.source
    return {
        **(summary.about if summary else {}),
        **(listed := about(listing.entry.fields)),
        # `plugman search` sees only the fields that the catalog gives.
        "listed": list(listed),
        "name": id.name,
        "marketplace": printable(id.marketplace),
        "source": printable(
            source if listing.entry.source.is_relative else str(listing.entry.source)
        ),
        # `install` cannot declare a folder or a direct source from what the mirror records.
        "declare": None if _is_known(source, listing.marketplace_key) else printable(source),
        "releases": list(releases.values()),
        "shown": list(releases).index(shown),
        "contents": summary and summary.model_dump(exclude={"about", "launches", "scanner"}),
    }


def _add_dependencies_runs(
    plugins: Sequence[Json], listed: Sequence[MirrorListing], summary_of: _SummaryOf
) -> None:
    """Add what each plugin's dependencies run, in any release that a range may choose."""
    held = {str(listing.id): listing.versions.copies.values() for listing in listed}
    needs = {
        f"{each['name']}@{each['marketplace']}": [
            id for release in each["releases"] for id in release["dependencies"]
        ]
        for each in plugins
    }

    @cache
    def runs_of(id: str) -> list[str]:
        summaries = [summary_of(copy) for copy in held.get(id, ())] or [None]
        lines = (x for each in summaries for x in (each.runs if each else ["unknown"]))
        return [f"{id}: {line}" for line in dict.fromkeys(lines)]

    for plugin in (each for each in plugins if each["contents"]):
        seen = {f"{plugin['name']}@{plugin['marketplace']}"}
        for id in (pending := [*plugin["releases"][plugin["shown"]]["dependencies"]]):
            if id not in seen:
                seen.add(id)
                plugin["contents"]["runs"] += runs_of(id)
                pending += needs.get(id, ())


@cache
def _is_known(source: str, key: str) -> bool:
    """Return whether `install` can declare this marketplace from the mirror's record alone."""
    return remote_source(source, key) is not None


def _release(version: str | None, digest: str | None, ban: Ban | None) -> dict[str, Any]:
    release = {"version": version and _prose(version), "digest": digest and short(digest)}
    return release | ({"revoked": _prose(ban.reason)} if ban else {})


def _command(id: PluginId, version: str | None) -> str | None:
    """Return the install command, or None if a shell could act on the plugin's id."""
    try:
        PluginId.parse(str(id))
    except Invalid:
        return None
    return f"plugman install {id}{f'@{version}' if version else ''}"


def _add_unheld(plugins: list[Json], revoked: Sequence[Ban]) -> None:
    """Add the revoked releases that the mirror no longer holds, since people may have them."""
    by_id = {f"{each['name']}@{each['marketplace']}": each for each in plugins}
    for ban in revoked:
        if ban.id not in by_id:
            name, _, marketplace = ban.id.partition("@")
            by_id[ban.id] = {"name": name, "marketplace": marketplace, "releases": [], "shown": 0}
            plugins.append(by_id[ban.id])
        releases = by_id[ban.id]["releases"]
        unheld = _release(None if ban.versions == ANY else ban.versions, ban.digest, ban)
        key = "digest" if ban.digest else "version"
        if all(each[key] != unheld[key] for each in releases):
            releases.append(unheld)


def _withdraw_dependents(plugins: Sequence[Json]) -> None:
    """Take the install command from each release that needs a plugin with none."""
    releases = {f"{each['name']}@{each['marketplace']}": each["releases"] for each in plugins}
    dependents = defaultdict[str, list[tuple[str, Json]]](list)
    for id, own in releases.items():
        for release in own:
            for needed in release.get("dependencies", ()):
                dependents[needed].append((id, release))
    for id in (pending := sorted(releases.keys() & dependents.keys())):
        if not any(release.get("command") for release in releases[id]):
            for dependent, release in dependents.pop(id, []):
                if release.pop("command", None):
                    release["lacks"] = id
                    pending.append(dependent)


def _prose(text: str) -> str:
    """Return the text as one paragraph, with invisible and reordering characters spelled out."""
    text = shorten(" ".join(text.split()), _LONGEST_TEXT)

    def pieces() -> Iterator[str]:
        start = 0
        for run in hidden_runs(text):
            yield text[start : run.start()] + ascii(run[0])[1:-1]
            start = run.end()
        yield text[start:]

    return "".join(pieces()).encode(errors="backslashreplace").decode()


def _csp_hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
