"""For authors: what would keep a plugin or marketplace from working for its users."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from plugman.context import Context
from plugman.installer.local_plugin import STANDALONE, AuthorFolder, Subject
from plugman.locking.marketplaces import Marketplaces
from plugman.locking.provider import MarketplaceProvider
from plugman.model.catalog import CATALOG_PATH, Catalog
from plugman.model.documents import as_object, parse_json_object
from plugman.model.errors import Invalid, PlugmanError, Unreachable
from plugman.model.ids import Requirement, check_name
from plugman.model.manifest import Manifest
from plugman.model.plugin.components import Components
from plugman.model.plugin.markdown_components import MarkdownComponents
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.validation import check_loadable
from plugman.model.tree.digest import differences
from plugman.model.versions import is_version
from plugman.resolver.solve import solve
from plugman.system.folders import measure


class Remark(NamedTuple):
    is_error: bool
    code: str
    message: str
    plugin: str | None = None


class Validation(NamedTuple):
    plugins: int
    remarks: list[Remark]

    def passes(self, *, strict: bool) -> bool:
        return not any(strict or each.is_error for each in self.remarks)


def validate(context: Context, path: Path) -> Validation:
    try:
        workshop = AuthorFolder(context, path)
        subjects = workshop.subjects()
    except Invalid as error:
        return Validation(0, [Remark(True, "unreadable", error.message)])
    remarks: list[Remark] = []
    if workshop.catalog and workshop.is_marketplace:
        remarks += _of_catalog(workshop.catalog, (workshop.root / CATALOG_PATH).read_bytes())
    for subject in subjects:
        remarks += check_plugin(context, workshop, subject)
    return Validation(len(subjects), remarks)


def check_plugin(context: Context, workshop: AuthorFolder, subject: Subject) -> list[Remark]:
    remarks = []
    try:
        check_name(subject.name)
        plugin, links = workshop.plugin(subject)
        remarks += [Remark(False, "link", each) for each in links]
        remarks += _of_files(plugin)
        remarks += _of_release(workshop, subject, plugin)
        remarks += _of_dependencies(context, workshop, plugin)
    except Invalid as error:
        remarks.append(Remark(True, "not-loadable", error.message))
    return [each._replace(plugin=subject.name) for each in remarks]


def _of_catalog(catalog: Catalog, data: bytes) -> Iterator[Remark]:
    document = parse_json_object(data, CATALOG_PATH)
    try:
        check_name(catalog.name, "marketplace")
    except Invalid as error:
        yield Remark(True, "catalog", error.message)
    if not isinstance(as_object(document.get("owner")).get("name"), str):
        yield Remark(True, "catalog", "Claude Code refuses a catalog that has no `owner.name`")
    names = [as_object(each).get("name") for each in document["plugins"]]
    if not all(isinstance(name, str) for name in names):
        yield Remark(True, "entry", "an entry has no `name`")
    for name, times in Counter(map(str, filter(None, names))).items():
        if times > 1:
            yield Remark(True, "entry", "it is listed twice, and only the first counts", name)
    for name, fault in catalog.bad_entries().items():
        yield Remark(True, "entry", fault.message, name)
    for name, fields in catalog.entries.items():
        if not isinstance(fields.get("author", {}), dict):
            yield Remark(
                True, "entry", "Claude Code's installer needs `author` to be an object", name
            )
    for name in catalog.renames:
        try:
            if (now := catalog.current_name(name)) is not None and now not in catalog.entries:
                raise Invalid(f"it is renamed to `{now}`, which is not listed")
        except Invalid as error:
            yield Remark(True, "renames", error.message, name)


def _of_files(plugin: Plugin) -> Iterator[Remark]:
    measure(plugin.tree)
    components, parts = Components(plugin), MarkdownComponents(plugin)
    skipped = check_loadable(components)
    found = [*parts.skills, *parts.commands, *parts.agents, *parts.output_styles]
    skipped += [why for why in parts.skipped if not why.endswith("does not exist")]
    yield from (Remark(False, "part-skipped", why) for why in skipped)
    for part in found:
        for line, message in part.markdown.flaws:
            yield Remark(False, "front-matter", f"`{part.path}`, line {line}: {message}")
    if (
        plugin.manifest is None
        and not plugin.entry
        and not found
        and not _runs_anything(components)
    ):
        yield Remark(True, "empty", "it has no `.claude-plugin/plugin.json` and no components")
    version, listed = plugin.version, plugin.entry.get("version")
    if version is not None and not is_version(version):
        yield Remark(
            False, "version", f"`{version}` is not a semantic version: no range matches it"
        )
    if listed not in (None, version):
        yield Remark(False, "version", f"its entry says {listed}, but its plugin.json {version}")


def _runs_anything(components: Components) -> bool:
    return bool(components.hooks or components.mcp_servers or components.lsp_servers)


def _of_release(workshop: AuthorFolder, subject: Subject, plugin: Plugin) -> Iterator[Remark]:
    revision = workshop.releases(subject.name).get(plugin.version)
    if revision is not None:
        released = workshop.plugin(subject, revision)[0]
        changed = [path for _, path in differences(measure(released.tree), measure(plugin.tree))]
        if changed or released.entry != plugin.entry:
            what = f"`{changed[0]}`" if changed else "its entry"
            more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            message = f"{what}{more} changed since `{revision.tag}`, but the version did not"
            yield Remark(True, "unreleased-change", message)


def _of_dependencies(context: Context, workshop: AuthorFolder, plugin: Plugin) -> Iterator[Remark]:
    needs = plugin.dependencies
    if workshop.catalog is None:
        for id, _ in (each for each in needs if each.id.marketplace == STANDALONE):
            context.reporter.note(f"`{id.name}` was not checked: validate the marketplace for that")
        needs = tuple(each for each in needs if each.id.marketplace != STANDALONE)
    if not needs:
        return
    manifest = Manifest.parse(context.project.read().manifest or b"")
    sources = {**manifest.marketplaces, plugin.id.marketplace: workshop.source}
    manifest = replace(Manifest(), marketplaces=sources)
    directory = Marketplaces(context, manifest)
    index = MarketplaceProvider(context, manifest, directory, {}, ())
    try:
        for name in {id.marketplace for id, _ in needs}:
            try:
                directory.source(name)
            except Invalid as error:
                raise Unreachable(error.message) from None
        roots = [Requirement(index.actual_id(id) or id, range_) for id, range_ in needs]
        chosen = solve(roots, index).chosen
    except Unreachable as error:
        yield Remark(False, "dependency", f"its dependencies were not checked: {error.message}")
        chosen = {}
    except PlugmanError as error:
        yield Remark(
            True, "dependency", "; ".join([error.message, *map(str.strip, error.details[-1:])])
        )
        chosen = {}
    if workshop.catalog:
        reached = {id.marketplace for id in (*chosen, *(each.id for each in needs))}
        for name in sorted(reached - workshop.catalog.trusts - {plugin.id.marketplace}):
            message = f"it needs `{name}` in `allowCrossMarketplaceDependenciesOn`"
            yield Remark(True, "untrusted", message)
