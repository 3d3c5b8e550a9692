"""Turning what Claude Code and `npx skills` have installed into a manifest and lock."""

import os
import posixpath
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.hosts.base import is_tracked
from plugman.hosts.claude.native import Installed, NativeInstall
from plugman.hosts.placing import AgentsSkills, Cursor, Gemini, OpenCode, placed_at, slug
from plugman.model import urls
from plugman.model.catalog import WELL_KNOWN, ResolvedSource, Revision
from plugman.model.digest import Difference, Records, differences, fingerprint, records_of, sha256
from plugman.model.folders import read_tree
from plugman.model.ids import PluginId, SearchDepth, check_name, is_version
from plugman.model.sources import (
    GitSource,
    LocalSource,
    MarketplaceSource,
    parse_marketplace_source,
)
from plugman.model.trees import File, Tree, extract, without_links
from plugman.plugin.markdown import MarkdownComponents
from plugman.plugin.plugin import Plugin
from plugman.project.lock import LockedPlugin
from plugman.project.manifest import HOSTS, Group
from plugman.project.selection import reachable
from plugman.resolve.addresses import direct_plugin_at
from plugman.resolve.locking import Plan
from plugman.resolve.marketplaces import Marketplaces, rooted
from plugman.resolve.provider import read_metadata
from plugman.sources.base import Marketplace
from plugman.sources.fetch import Fetcher
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import aside_folders, set_aside
from plugman.store.working_copy import is_by_product
from plugman.sync.advice import has_channel
from plugman.sync.apply import changing
from plugman.sync.changes import Changes
from plugman.system import git
from plugman.system.documents import Json, as_object, parse_json_object
from plugman.system.errors import Gone, Invalid, PlugmanError
from plugman.system.files import read_if_present
from plugman.system.json_edit import read_json
from plugman.system.text import shell_join

# The host's copy of a catalog can be older than the moment of the install.
_DAYS_BACK = (0, 1, 3, 7, 30)
_MOST_COMMITS = 1000
# `npx skills` sorts paths as a dictionary does, with this punctuation before digits and letters.
_ORDER = str.maketrans(" _-,.()@/", "\1\2\3\4\5\6\7\10\11")


@dataclass(slots=True)
class Imported:
    """What an import locked, and what it left with Claude Code."""

    changes: Changes = field(default_factory=lambda: Changes({}))
    left_out: dict[str, str] = field(default_factory=dict)
    """What could not be locked, and why. Claude Code goes on loading those itself."""
    failed: list[str] = field(default_factory=list)
    """The plugins among those, except channels, which are meant to stay there."""
    edited: dict[PluginId, list[Difference]] = field(default_factory=dict)
    origin: str = "Claude Code"
    """The installers that had the plugins."""


class _Importable(NamedTuple):
    """A native install, with the lock entry and the marketplace that reproduce it."""

    installed: Installed
    locked: LockedPlugin
    source: MarketplaceSource
    include: str = ""


def import_plugins(
    state: ProjectState, *, may_be_empty: bool = False, dry_run: bool = False
) -> Imported:
    """Lock and install what others have installed here. A plugin that fails costs only itself."""
    with changing(state) as state:
        setup, result = NativeInstall(state.project, state.environment), Imported()
        manifest, fetcher = state.manifest, Fetcher.of(state)
        # What is installed already may be younger than `minimum-age`.
        latest = fetcher.with_cutoff(state.as_of)
        plugins, marketplaces = _importable(state, setup)
        found, channels = _lock_native(latest, setup, plugins, manifest.plugins, result)
        skills, sources = _SkillsLock(state), Marketplaces(latest)
        if skills.entries:
            result.origin = f"{'Claude Code and ' * bool(plugins)}`npx skills`"
        for name in skills.entries:
            try:
                if (each := skills.find(sources, name, result)).locked.id not in manifest.plugins:
                    found.append(each)
            except PlugmanError as error:
                result.left_out[name] = error.message
        plan = _largest_plan(state, fetcher, found, result)
        failed = {id.partition("@")[0] for id in result.left_out}
        if moved := [name for name in skills.entries if name not in failed]:
            had = manifest.hosts if plugins or state.files.manifest else ()
            plan.editor.set_hosts(skills.hosts(moved, had))
            plan.resolve(look_again=False)
        result.failed = sorted(result.left_out.keys() - channels)
        if (result.failed if may_be_empty else result.left_out) and not plan.manifest.plugins:
            raise PlugmanError(
                f"none of the plugins could be locked, so they all stay with {result.origin}",
                details=[f"{id}: {why}" for id, why in result.left_out.items()],
            )
        for name in sorted(marketplaces - plan.manifest.marketplaces.keys()):
            try:
                source = _source(fetcher, setup, check_name(name, "marketplace"))
                plan.editor.add_marketplace(name, source)
                state.reporter.note(f"adding the marketplace `{name}` ({source})")
            except Invalid as error:
                result.left_out[name] = error.message
        if not (found or marketplaces or may_be_empty) and state.files.manifest is None:
            raise PlugmanError(
                "there is nothing to import here",
                *([] if state.project.is_global else ["for your own plugins, add `--global`"]),
            )
        with nullcontext() if dry_run else skills.replacing(moved):
            result.changes = plan.changes() if dry_run else plan.install()
        if found and not dry_run:
            taken_over = [each.locked.id for each in found if each.locked.id in plan.lock]
            NativeInstall(state.project, state.environment).mark_imported(taken_over)
        return result


def _importable(state: ProjectState, setup: NativeInstall) -> tuple[list[Installed], set[str]]:
    """Return the plugins and marketplaces for these files. The team's get none of one person's."""
    plugins, shared = _with_subfolders(setup), setup.shared_marketplaces()
    locked = set(map(str, state.team.lock))
    own = [each for each in plugins if each.is_personal and each.id not in locked]
    if state.is_personal:
        return own, setup.marketplaces().keys() - shared
    known = set(map(str, state.personal_lock))
    if ids := [each.id for each in own if each.id not in known]:
        state.reporter.note(
            f"left with Claude Code, as yours alone: {', '.join(ids)}; "
            "to lock that for yourself, run `plugman import --local`"
        )
    return [each for each in plugins if not each.is_personal], shared


def _with_subfolders(setup: NativeInstall) -> list[Installed]:
    """Return a project's native plugins, and those that only some of its subfolders switch on."""
    found = {each.id: each for each in setup.plugins()}
    for folder, inner in setup.subfolders().items():
        for each in (each for each in inner.plugins() if each.enabled):
            known = found.get(each.id)
            if known and known.folders:
                found[each.id] = known._replace(folders=(*known.folders, folder))
            elif not (known and known.enabled):
                found[each.id] = each._replace(folders=(folder,))
    return list(found.values())


def _group_for(plan: Plan, folder: str) -> str:
    """Return the group of one folder, named after it, and add its table if that is new."""
    name = re.sub(r"[^A-Za-z0-9_-]+", ".", folder)[-100:].strip("-._")
    is_taken = plan.manifest.groups.get(name, Group((folder,))).paths != (folder,)
    if is_taken or name.replace(".", "/") != folder:
        name = f"{name or 'folder'}-{fingerprint(folder, 6)}"
    plan.editor.set_group(name, "paths", [folder])
    return name


def _source(fetcher: Fetcher, setup: NativeInstall, name: str) -> MarketplaceSource:
    """Return the source of a native marketplace, which must agree with the manifest's."""
    written, root = setup.source_of(name), fetcher.root
    source = (
        rooted(parse_marketplace_source(written), root, root) if written else WELL_KNOWN.get(name)
    )
    declared = fetcher.marketplaces.get(name, source)
    if declared is None:
        raise Invalid(f"Claude Code does not know the marketplace `{name}`")
    if source and declared.place != source.place:
        raise Invalid(f"it comes from {source}, but the manifest's `{name}` is {declared}")
    return declared


def _lock_native(
    fetcher: Fetcher,
    setup: NativeInstall,
    plugins: list[Installed],
    wanted: Collection[PluginId],
    result: Imported,
) -> tuple[list[_Importable], set[str]]:
    """Make lock entries for the plugins that are not `wanted` yet, and name the channels.

    `result` notes the plugins whose files were edited, and those that are left out.
    """
    found, channels, subfolders = [], set(), setup.subfolders()
    for installed in plugins:
        try:
            if (id := PluginId.parse(installed.id)) in wanted:
                continue
            own = subfolders[installed.folders[0]] if installed.folders else setup
            own = own if own.source_of(id.marketplace) else setup
            source, clone = _source(fetcher, own, id.marketplace), setup.clone_of(id.marketplace)
            resolved = _installed_source(fetcher, id, source, installed.record, clone)
            locked = read_metadata(fetcher.index, resolved).locked
            if has_channel(locked):
                channels.add(installed.id)
                raise Invalid("it is a channel, which Claude Code allows only under its own id")
            if not installed.record:
                note = f"{id} was never installed, so it is locked as its catalog offers it"
                fetcher.reporter.note(note)
            if edits := _local_edits(installed.record, fetcher.index.content(resolved).tree):
                result.edited[id] = edits
            found.append(_Importable(installed, locked, source))
        except PlugmanError as error:
            result.left_out[installed.id] = error.message
    return found, channels


def _largest_plan(
    state: ProjectState, fetcher: Fetcher, found: list[_Importable], result: Imported
) -> Plan:
    """Plan the import of all the plugins, or else of all but those that break resolution."""
    try:
        return _plan(state, fetcher, found, found)
    except PlugmanError:
        kept: list[_Importable] = []
        for each in found:
            try:
                _plan(state, fetcher, [*kept, each], found)
                kept.append(each)
            except PlugmanError as error:
                result.left_out[each.installed.id] = "; ".join([error.message, *error.details[:1]])
        return _plan(state, fetcher, kept, found)


def _plan(
    state: ProjectState, fetcher: Fetcher, chosen: list[_Importable], pinned: list[_Importable]
) -> Plan:
    """Resolve a manifest that asks for the `chosen` plugins, at the `pinned` entries.

    A dependency stays out of the manifest, unless only the user's own choice can hold it where it
    is.
    """
    entries = {each.locked.id: each.locked for each in pinned}
    plan = Plan(state, fetcher)
    plan.prefer(entries)
    asked_for = [each.locked.id for each in chosen if not each.installed.record.get("auto")]
    needed = {*reachable(entries, asked_for), *plan.old_lock}
    running = reachable(entries, [each.locked.id for each in chosen if each.installed.enabled])
    for name, source in {each.locked.id.marketplace: each.source for each in chosen}.items():
        if name not in plan.manifest.marketplaces and not source.plugin:
            plan.editor.add_marketplace(name, source)
    for installed, locked, source, include in chosen:
        off_approved = locked.resolved.is_off_approved_commit
        if locked.id in asked_for or locked.id not in needed or off_approved:
            has_range = off_approved and is_version(locked.version)
            plan.editor.require(locked.id, locked.version if has_range else None)
            if source.plugin:
                plan.editor.add_marketplace(locked.id.marketplace, source)
                plan.editor.extend_filter(locked.id, include.split(), ())
            if installed.folders:
                plan.editor.set_key(
                    locked.id, "groups", [_group_for(plan, f) for f in installed.folders]
                )
            if off_approved and not has_range:
                plan.editor.pin(locked)
            if (enabled := installed.enabled or locked.id in running) != locked.default_enabled:
                plan.editor.set_enabled(locked.id, enabled)
    plan.resolve()
    return plan


def _installed_source(
    fetcher: Fetcher, id: PluginId, source: MarketplaceSource, record: Json, clone: Path | None
) -> ResolvedSource:
    """Work out from Claude Code's record which revision of a plugin it installed."""
    index, commit = fetcher.index, str(record.get("gitCommitSha"))
    released = record.get("resolvedVersion") or _package_version(record)
    fallback = None
    for marketplace in _catalogs(fetcher, id.marketplace, source, record, clone):
        entry = marketplace.catalog.entry(id.name)
        if entry is None:
            continue
        if released:
            for version, load, _ in index.releases(marketplace, entry, SearchDepth.RELEASES):
                if version == released and load().revision.commit in (commit, None):
                    return load()
        if not urls.COMMIT.fullmatch(commit):
            return index.current(marketplace, entry)
        if entry.source.is_relative and isinstance(source, GitSource):
            then = index.marketplace(id.marketplace, source, Revision(commit))
            return index.current(then, then.catalog.entry(id.name) or entry)
        resolved = index.current(marketplace, entry)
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


def _local_edits(record: Json, published: Tree) -> list[Difference]:
    """List how the installed copy differs from its source."""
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
    fetcher: Fetcher, name: str, source: MarketplaceSource, record: Json, clone: Path | None
) -> Iterator[Marketplace]:
    """Yield the catalogs that may have listed an installed plugin, the cheapest first."""
    index = fetcher.index
    yield index.marketplace(name, source)
    if not isinstance(source, GitSource):
        return
    commits = [str(record.get("gitCommitSha"))]
    if clone and (clone / ".git").exists():
        commits.insert(0, git.run(["rev-parse", "HEAD"], clone).output.decode().strip())
    for commit in filter(urls.COMMIT.fullmatch, commits):
        with suppress(Gone, Invalid):
            yield index.marketplace(name, source, Revision(commit))
    with suppress(ValueError, Invalid):
        moment = datetime.fromisoformat(str(record.get("lastUpdated"))).timestamp()
        for days in _DAYS_BACK:
            earlier = fetcher.with_cutoff(moment - days * 86400)
            yield earlier.index.marketplace(name, source)


def _package_version(record: Json) -> str | None:
    """Read an npm plugin's version from its files, since Claude Code's record lacks it."""
    if "gitCommitSha" in record:
        return None
    with suppress(Invalid):
        data = read_if_present(Path(str(record.get("installPath"))) / "package.json")
        return parse_json_object(data or b"{}", "package.json").get("version")
    return None


class _SkillsLock:
    """A project's `skills-lock.json` or the user's `.skill-lock.json`, and the skills' copies.

    Each skill becomes a plugin with a source of its own. That lock names no commit.
    """

    def __init__(self, state: ProjectState) -> None:
        self._state, root, is_global = state, state.project.root, state.project.is_global
        moved = os.environ.get("XDG_STATE_HOME")
        user = Path(moved, "skills") if moved else Path.home() / ".agents"
        path = user / ".skill-lock.json" if is_global else root / "skills-lock.json"
        listed = {} if state.is_personal else as_object(read_json(path).get("skills"))
        self.entries = {slug(name): as_object(entry) for name, entry in listed.items()}
        claude = ClaudeFiles.locate().config if is_global else root / ".claude"
        # One folder may be a link to another, and a clone's may lead out of the project.
        hosts = {(claude / "skills").resolve(): "claude"}
        for host in (Cursor, Gemini, OpenCode, AgentsSkills):
            hosts[host(state).folder_for("skill").resolve()] = host.name
        self._folders = {h: at for at, h in hosts.items() if is_global or at.is_relative_to(root)}

    def copies(self, names: Collection[str]) -> dict[Path, str]:
        """Return the old copies of these skills and links to them, each with its host."""
        found = ((folder / name, host) for host, folder in self._folders.items() for name in names)
        return {at: host for at, host in found if os.path.lexists(at) and not placed_at(at)[0]}

    def hosts(self, names: Collection[str], others: Collection[str]) -> list[str]:
        """Return `others` with the hosts that have these skills. A clone may have no copies."""
        found = self.copies(names).values() or others or ("claude", "agents-skills")
        return [host for host in HOSTS if host in found or host in others]

    def find(self, sources: Marketplaces, name: str, result: Imported) -> _Importable:
        """Lock a skill at the newest commit that has the installed files, or else at the tip."""
        entry, index, copies = self.entries[name], sources.fetcher.index, self.copies([name])
        listing = sources.entry(id := direct_plugin_at(sources, self._source(entry), name))
        installed = next((_comparable(read_tree(p.resolve())) for p in copies if p.is_dir()), None)

        def loaders() -> Iterator[Callable[[], ResolvedSource]]:
            yield partial(index.current, *listing)
            history = index.releases(*listing, SearchDepth.COMMITS)
            yield from (release.resolved for release in history[:_MOST_COMMITS])

        best = None
        for load in loaders():
            with suppress(Invalid, StopIteration):
                plugin = Plugin(id, index.content(resolved := load()).tree, resolved.entry)
                skills = MarkdownComponents(plugin, name).skills
                skill = next(s for s in skills if slug(s.markdown.text("name") or name) == name)
                tree = extract(plugin.root, posixpath.dirname(skill.path))[0]
                is_match = _comparable(tree) == installed or _hash(tree) in entry.values()
                if is_match or not best:
                    best = resolved, skill.name, tree, len(plugin.tree) > len(tree)
                if is_match:
                    break
        if best is None:
            raise Invalid(f"{listing[0].source} has no skill `{name}`")
        resolved, whole_name, tree, has_more = best
        if not (is_match or installed):
            self._state.reporter.warn(f"no commit has `{name}` as it was locked, so it is updated")
        if "claude" in copies.values():
            self._state.reporter.note(f"in Claude Code, `{name}` becomes `{whole_name}`")
        include = f"skills/{whole_name.rpartition(':')[2]}" if has_more else ""
        if installed and (edits := differences(_comparable(tree), installed)):
            result.edited[id] = edits
        locked = read_metadata(index, resolved).locked
        return _Importable(Installed(str(id), True, {}, False), locked, listing[0].source, include)

    def _source(self, entry: Json) -> MarketplaceSource:
        kind, where = entry.get("sourceType"), entry.get("sourceUrl") or entry.get("source")
        path, root = posixpath.dirname(str(entry.get("skillPath") or "")), self._state.project.root
        if kind == "local":
            return rooted(LocalSource("directory", f"{where}/{path}"), root, root)
        if kind not in ("github", "gitlab", "git"):
            raise Invalid(f"plugman cannot lock a source of the type `{kind}`")
        fields = {"repo": entry.get("source")} if kind == "github" else {"url": where}
        fields |= {"source": kind if kind == "github" else "git", "ref": entry.get("ref")}
        return parse_marketplace_source(fields | {"path": path})

    @contextmanager
    def replacing(self, names: Collection[str]) -> Iterator[None]:
        """Set these skills' old copies aside, and put them back if the body fails."""
        state, copies = self._state, self.copies(names)
        tracked = list(filter(is_tracked, copies))
        with ExitStack() as undo:
            for folder in self._folders.values():
                own = [p.name for p in copies if p.parent == folder and p not in tracked]
                earlier = aside_folders(state.environment)
                set_aside(state.environment, "skills", folder, own, state.reporter)
                for aside in {*aside_folders(state.environment)}.difference(earlier):
                    undo.callback(shutil.copytree, aside, folder, symlinks=True, dirs_exist_ok=True)
            yield
            undo.pop_all()
        if tracked:
            command = shell_join(["git", "rm", "-r", *map(os.path.relpath, tracked)])
            message = "git tracks the old copies of these skills, so the agents still load those"
            state.reporter.warn(message, f"run `{command}`, then `plugman sync`")


def _comparable(tree: Tree) -> Records:
    """Describe a skill's files, leaving out what copying and git's checkout change."""
    texts = {at: tree[to].read().replace(b"\r\n", b"\n") for at, to in without_links(tree).items()}
    kept = (path for path in texts if not (is_by_product(path) or path.endswith("metadata.json")))
    return records_of({path: File.of(texts[path]) for path in kept})


def _hash(tree: Tree) -> str:
    """Hash a skill as `npx skills` does for its lock."""
    files = (path for path, file in tree.items() if file.kind != "link")
    paths = sorted(files, key=lambda path: (path.lower().translate(_ORDER), path.swapcase()))
    return sha256(piece for path in paths for piece in (path.encode(), *tree[path].chunks()))
