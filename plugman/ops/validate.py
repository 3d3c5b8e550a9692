"""Checks a plugin or marketplace for its author, as its users' installs would read it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.local_plugin import STANDALONE, AuthorFolder, Subject
from plugman.locking.marketplaces import Marketplaces
from plugman.locking.provider import MarketplaceProvider
from plugman.model.catalog import CATALOG_PATH, Catalog
from plugman.model.diagnostics import Diagnostic, Report
from plugman.model.documents import as_object, parse_json_object
from plugman.model.errors import Invalid, PlugmanError, Unreachable
from plugman.model.ids import Requirement, check_name
from plugman.model.official import RESERVED, check_new_marketplace_name
from plugman.model.plugin.author_checks import check_catalog, check_entry, check_files
from plugman.model.plugin.components import Components
from plugman.model.plugin.markdown_components import MarkdownComponents
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.validation import check_loadable
from plugman.model.tree.digest import differences
from plugman.model.versions import is_version
from plugman.policy.marketplaces import name_fault
from plugman.resolver.solve import solve
from plugman.system.folders import measure


def _error(code: str, message: str, name: str | None = None) -> Diagnostic:
    return Diagnostic(code, message, subject=name, severity="error")


def _warning(code: str, message: str) -> Diagnostic:
    return Diagnostic(code, message, severity="warning")


def validate(state: ProjectState, path: Path, *, strict: bool) -> Report:
    try:
        folder = AuthorFolder(state.home, state.reporter, path)
        subjects = folder.subjects()
    except Invalid as error:
        return Report([_error("unreadable", error.message)])
    diagnostics: list[Diagnostic] = []
    if folder.catalog and folder.is_marketplace:
        diagnostics += _of_catalog(folder.catalog, folder)
    fetcher = Fetcher.bare(state)
    for subject in subjects:
        diagnostics += check_plugin(state, fetcher, folder, subject)
    return Report(diagnostics, len(subjects), strict)


def check_plugin(
    state: ProjectState, fetcher: Fetcher, folder: AuthorFolder, subject: Subject
) -> list[Diagnostic]:
    diagnostics = []
    try:
        check_name(subject.name)
        plugin, links = folder.plugin(subject)
        diagnostics += [_warning("link", each) for each in links]
        diagnostics += _of_files(plugin)
        if folder.catalog and (listed := folder.catalog.entries.get(subject.name)):
            diagnostics += check_entry(listed)
        diagnostics += _of_release(folder, subject, plugin)
        diagnostics += _of_dependencies(state, fetcher, folder, plugin)
    except Invalid as error:
        diagnostics.append(_error("not-loadable", error.message))
    return [each._replace(subject=subject.name) for each in diagnostics]


def _of_catalog(catalog: Catalog, folder: AuthorFolder) -> Iterator[Diagnostic]:
    document = parse_json_object((folder.root / CATALOG_PATH).read_bytes(), CATALOG_PATH)
    try:
        check_new_marketplace_name(catalog.name)
    except Invalid as error:
        yield _error("catalog", error.message)
    # Only where it is published can tell whether a reserved name is its own.
    if catalog.name not in RESERVED and name_fault(catalog.name, folder.source):
        yield _warning("catalog", f"the name `{catalog.name}` imitates an official marketplace")
    yield from check_catalog(document)
    if not isinstance(as_object(document.get("owner")).get("name"), str):
        yield _error("catalog", "Claude Code refuses a catalog that has no `owner.name`")
    names = [as_object(each).get("name") for each in document["plugins"]]
    if not all(isinstance(name, str) for name in names):
        yield _error("entry", "an entry has no `name`")
    for name, times in Counter(map(str, filter(None, names))).items():
        if times > 1:
            yield _error("entry", "it is listed twice, and only the first counts", name)
    for name, invalid in catalog.bad_entries().items():
        yield _error("entry", invalid.message, name)
    local = {subject.name for subject in folder.subjects()}
    for name, fields in catalog.entries.items():
        if name not in local:
            yield from (each._replace(subject=name) for each in check_entry(fields))
        if not isinstance(fields.get("author", {}), dict):
            yield _error("entry", "Claude Code's installer needs `author` to be an object", name)
    for name in catalog.renames:
        try:
            if (now := catalog.current_name(name)) is not None and now not in catalog.entries:
                raise Invalid(f"it is renamed to `{now}`, which is not listed")
        except Invalid as error:
            yield _error("renames", error.message, name)


def _of_files(plugin: Plugin) -> Iterator[Diagnostic]:
    measure(plugin.tree)
    components, parts = Components(plugin), MarkdownComponents(plugin)
    skipped = check_loadable(components)
    found = [*parts.skills, *parts.commands, *parts.agents, *parts.output_styles]
    skipped += [each.message for each in parts.skipped_parts if each.reason != "missing"]
    yield from (_warning("part-skipped", why) for why in skipped)
    yield from check_files(components, [*parts.skills, *parts.commands, *parts.agents])
    for part in found:
        for line, message in part.markdown.flaws:
            yield _warning("front-matter", f"`{part.path}`, line {line}: {message}")
    if (
        plugin.manifest is None
        and not plugin.entry
        and not found
        and not _runs_anything(components)
    ):
        yield _error("empty", "it has no `.claude-plugin/plugin.json` and no components")
    version, listed = plugin.version, plugin.entry.get("version")
    if version is not None and not is_version(version):
        yield _warning("version", f"`{version}` is not a semantic version: no range matches it")
    if listed not in (None, version):
        yield _warning("version", f"its entry says {listed}, but its plugin.json {version}")


def _runs_anything(components: Components) -> bool:
    return bool(components.hooks or components.mcp_servers or components.lsp_servers)


def _of_release(folder: AuthorFolder, subject: Subject, plugin: Plugin) -> Iterator[Diagnostic]:
    revision = folder.releases(subject.name).get(plugin.version)
    if revision is not None:
        released = folder.plugin(subject, revision)[0]
        changed = [path for _, path in differences(measure(released.tree), measure(plugin.tree))]
        if changed or released.entry != plugin.entry:
            what = f"`{changed[0]}`" if changed else "its entry"
            more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            message = f"{what}{more} changed since `{revision.tag}`, but the version did not"
            yield _error("unreleased-change", message)


def _of_dependencies(
    state: ProjectState, fetcher: Fetcher, folder: AuthorFolder, plugin: Plugin
) -> Iterator[Diagnostic]:
    needs = plugin.dependencies
    if folder.catalog is None:
        for id, _ in (each for each in needs if each.id.marketplace == STANDALONE):
            state.reporter.note(f"`{id.name}` was not checked: validate the marketplace for that")
        needs = tuple(each for each in needs if each.id.marketplace != STANDALONE)
    if not needs:
        return
    sources = {**state.manifest.marketplaces, plugin.id.marketplace: folder.source}
    marketplaces = Marketplaces(fetcher.with_marketplaces(sources))
    provider = MarketplaceProvider(marketplaces, {}, {}, ())
    try:
        for name in {id.marketplace for id, _ in needs}:
            try:
                marketplaces.source(name)
            except Invalid as error:
                raise Unreachable(error.message) from None
        roots = [Requirement(provider.actual_id(id) or id, range_) for id, range_ in needs]
        chosen = solve(roots, provider).chosen
    except Unreachable as error:
        yield _warning("dependency", f"its dependencies were not checked: {error.message}")
        chosen = {}
    except PlugmanError as error:
        yield _error("dependency", "; ".join([error.message, *map(str.strip, error.details[-1:])]))
        chosen = {}
    if folder.catalog:
        reached = {id.marketplace for id in (*chosen, *(each.id for each in needs))}
        for name in sorted(reached - folder.catalog.trusts - {plugin.id.marketplace}):
            message = f"it needs `{name}` in `allowCrossMarketplaceDependenciesOn`"
            yield _error("untrusted", message)
