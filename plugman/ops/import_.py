"""Turning a Claude Code set-up into a manifest and lock, at the commits already installed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from plugman.context import Context
from plugman.hosts.claude.installed import Installed, NativeInstall
from plugman.installer.changes import Changes
from plugman.installer.transaction import changing
from plugman.locking.marketplaces import rooted
from plugman.locking.metadata import read_metadata
from plugman.locking.plan import Plan
from plugman.model import urls
from plugman.model.documents import Json, parse_json_object
from plugman.model.errors import Gone, Invalid, PlugmanError
from plugman.model.ids import PluginId, check_name
from plugman.model.lock.entry import LockedPlugin
from plugman.model.lock.graph import reachable
from plugman.model.manifest import Manifest
from plugman.model.official import WELL_KNOWN
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import (
    GitSource,
    MarketplaceSource,
    RelativeSource,
    parse_marketplace_source,
)
from plugman.model.tree.digest import Difference, differences, records_of
from plugman.model.tree.files import Tree
from plugman.model.versions import SearchDepth, is_version
from plugman.sources.base import Marketplace
from plugman.store.project import ProjectFiles
from plugman.store.receipt import is_by_product
from plugman.system import git
from plugman.system.atomic import read_if_present
from plugman.system.folders import read_tree

# The host's copy of a catalog can be older than the moment of the install.
_DAYS_BACK = (0, 1, 3, 7, 30)


@dataclass(slots=True)
class Adopted:
    changes: Changes = field(default_factory=lambda: Changes({}))
    left_out: dict[str, str] = field(default_factory=dict)
    """What could not be locked, and why. Claude Code goes on loading those itself."""
    edited: dict[PluginId, list[Difference]] = field(default_factory=dict)


class _Found(NamedTuple):
    installed: Installed
    locked: LockedPlugin
    source: MarketplaceSource


def adopt(context: Context) -> Adopted:
    with changing(context) as files:
        setup, result = NativeInstall(context.project, context.environment), Adopted()
        manifest = Manifest.parse(files.manifest or b"")
        found = []
        for installed in setup.plugins():
            try:
                if (id := PluginId.parse(installed.id)) not in manifest.plugins:
                    source = _source(context, setup, manifest, id.marketplace)
                    locked = _lock(context, setup, id, source, installed, result)
                    found.append(_Found(installed, locked, source))
            except PlugmanError as error:
                result.left_out[installed.id] = error.message
        plan = _largest_draft(context, files, found, result)
        for name in setup.marketplaces().keys() - plan.manifest.marketplaces.keys():
            try:
                source = _source(context, setup, manifest, check_name(name, "marketplace"))
                plan.editor.add_marketplace(name, source)
            except Invalid as error:
                result.left_out[name] = error.message
        if not found and not setup.marketplaces() and files.manifest is None:
            raise PlugmanError(
                "there is nothing to import here",
                *([] if context.project.is_global else ["for your own plugins, add `--global`"]),
                details=[f"{id}: {why}" for id, why in result.left_out.items()],
            )
        result.changes = plan.install()
        return result


def _source(
    context: Context, setup: NativeInstall, manifest: Manifest, name: str
) -> MarketplaceSource:
    written, root = setup.source_of(name), context.project.root
    source = (
        rooted(parse_marketplace_source(written), root, root) if written else WELL_KNOWN.get(name)
    )
    declared = manifest.marketplaces.get(name, source)
    if declared is None:
        raise Invalid(f"Claude Code does not know the marketplace `{name}`")
    if source and declared.place != source.place:
        raise Invalid(f"it comes from {source}, but the manifest's `{name}` is {declared}")
    return declared


def _lock(
    context: Context,
    setup: NativeInstall,
    id: PluginId,
    source: MarketplaceSource,
    installed: Installed,
    result: Adopted,
) -> LockedPlugin:
    supplier = context.supplier(Manifest())
    resolved = installed_offer(
        context, id, source, installed.record, setup.clone_of(id.marketplace)
    )
    locked = read_metadata(supplier, resolved).locked
    if resolved.is_off_approved_commit and not is_version(locked.version):
        raise Invalid("its catalog no longer approves the installed commit, and it has no version")
    if not installed.record:
        context.reporter.note(f"{id} was never installed, so it is locked as its catalog offers it")
    if edits := local_edits(installed.record, supplier.content(resolved).tree):
        result.edited[id] = edits
    return locked


def _largest_draft(
    context: Context, files: ProjectFiles, found: list[_Found], result: Adopted
) -> Plan:
    """With all of them if that resolves; else without each one that breaks it."""
    try:
        return _draft(context, files, found, found)
    except PlugmanError:
        kept: list[_Found] = []
        for each in found:
            try:
                _draft(context, files, [*kept, each], found)
                kept.append(each)
            except PlugmanError as error:
                result.left_out[each.installed.id] = "; ".join([error.message, *error.details[:1]])
        return _draft(context, files, kept, found)


def _draft(
    context: Context, files: ProjectFiles, chosen: list[_Found], pinned: list[_Found]
) -> Plan:
    blocks = {each.locked.id: each.locked for each in pinned}
    plan = Plan(context, files)
    plan.prefer(blocks)
    asked_for = [each.locked.id for each in chosen if not each.installed.record.get("auto")]
    needed = reachable(blocks, asked_for)
    running = reachable(blocks, [each.locked.id for each in chosen if each.installed.enabled])
    for name, source in {each.locked.id.marketplace: each.source for each in chosen}.items():
        if name not in plan.manifest.marketplaces:
            plan.editor.add_marketplace(name, source)
    for installed, locked, _ in chosen:
        off_approved = locked.resolved.is_off_approved_commit
        if locked.id in asked_for or locked.id not in needed or off_approved:
            plan.editor.require(locked.id, locked.version if off_approved else None)
            if (enabled := installed.enabled or locked.id in running) != locked.default_enabled:
                plan.editor.set_enabled(locked.id, enabled)
    plan.resolve()
    return plan


def installed_offer(
    context: Context, id: PluginId, source: MarketplaceSource, record: Json, clone: Path | None
) -> ResolvedSource:
    supplier, commit = context.supplier(Manifest()), str(record.get("gitCommitSha"))
    released = record.get("resolvedVersion") or _package_version(record)
    fallback = None
    for marketplace in _catalogs(context, id.marketplace, source, record, clone):
        entry = marketplace.catalog.entry(id.name)
        if entry is None:
            continue
        if released:
            for version, load, _ in supplier.releases(marketplace, entry, SearchDepth.RELEASES):
                if version == released and load().revision.commit in (commit, None):
                    return load()
        if not urls.COMMIT.fullmatch(commit):
            return supplier.current(marketplace, entry)
        if isinstance(entry.source, RelativeSource) and isinstance(source, GitSource):
            then = supplier.marketplace(id.marketplace, source, Revision(commit))
            return supplier.current(then, then.catalog.entry(id.name) or entry)
        resolved = supplier.current(marketplace, entry)
        if not isinstance(entry.source, GitSource) or resolved.revision.commit == commit:
            return resolved
        resolved = replace(
            resolved, revision=Revision(commit), entry=entry.declarations(versioned=False)
        )
        if not resolved.is_off_approved_commit:
            return resolved
        fallback = fallback or resolved
    if fallback is None:
        raise Invalid(f"the marketplace `{id.marketplace}` does not list it")
    return fallback


def local_edits(record: Json, published: Tree) -> list[Difference]:
    """How the installed copy differs from its source."""
    folder = Path(str(record.get("installPath")))
    if not folder.is_dir():
        return []
    tree = {
        path: file
        for path, file in read_tree(folder).items()
        if path in published
        or not (is_by_product(path) or path.partition("/")[0] in (".git", "node_modules"))
    }
    return differences(records_of(published), records_of(tree))


def _catalogs(
    context: Context, name: str, source: MarketplaceSource, record: Json, clone: Path | None
) -> Iterator[Marketplace]:
    """The catalogs that may have listed it, the cheapest first."""
    supplier = context.supplier(Manifest())
    yield supplier.marketplace(name, source)
    if not isinstance(source, GitSource):
        return
    commits = [str(record.get("gitCommitSha"))]
    if clone and (clone / ".git").exists():
        commits.insert(0, git.run(["rev-parse", "HEAD"], clone).output.decode().strip())
    for commit in filter(urls.COMMIT.fullmatch, commits):
        with suppress(Gone, Invalid):
            yield supplier.marketplace(name, source, Revision(commit))
    with suppress(ValueError, Invalid):
        moment = datetime.fromisoformat(str(record.get("lastUpdated"))).timestamp()
        for days in _DAYS_BACK:
            earlier = replace(context, as_of=moment - days * 86400)
            yield earlier.supplier(Manifest()).marketplace(name, source)


def _package_version(record: Json) -> str | None:
    """The record of a plugin from npm has no commit, and not npm's version either."""
    if "gitCommitSha" in record:
        return None
    with suppress(Invalid):
        data = read_if_present(Path(str(record.get("installPath"))) / "package.json")
        return parse_json_object(data or b"{}", "package.json").get("version")
    return None
