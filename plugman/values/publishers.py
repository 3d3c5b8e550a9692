"""Who a plugin's publisher is, and whether the locked files are really theirs.

The publisher is whoever decides what a plugin runs, and so may have its options and secrets. That
is the source of its files and, if they lie elsewhere, also the catalog that lists them, because an
entry can add hooks and servers of its own. Versions, branches and tags play no part.

Files that their source has not confirmed count as another publisher's, a *claimant*.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from plugman.context import ProjectState
from plugman.model.catalog import CATALOG_PATH, Catalog, ResolvedSource
from plugman.model.digest import fingerprint
from plugman.model.sources import (
    GitSource,
    InlineSource,
    LocalSource,
    MarketplaceSource,
    NpmSource,
    RelativeSource,
    Source,
    parse_marketplace_source,
)
from plugman.plugin.plugin import MANIFEST_PATH
from plugman.project.lock import EditablePlugin, LockedPlugin, PluginEntry
from plugman.project.manifest import BUILTIN
from plugman.project.selection import Selection
from plugman.sources.fetch import Fetcher, NotListed, NotPublished, check_listed, resolved_source_of
from plugman.store.claude_files import LOCAL_SETTINGS, ClaudeFiles, enabled_plugins
from plugman.store.environment import Environment, is_project_id, split_id
from plugman.store.home import Home
from plugman.store.project import Project
from plugman.system.checkout import Checkout
from plugman.system.documents import as_object, canonical_json
from plugman.system.errors import Invalid, PlugmanError, Reporter
from plugman.system.files import read_if_present
from plugman.system.json_edit import read_json
from plugman.system.snapshot import Snapshot, once
from plugman.system.text import without_secrets
from plugman.values.merge import Merge
from plugman.values.saved import (
    HAS_KEYCHAIN,
    Member,
    ValueGroup,
    Verdict,
    may_have_store,
    version_of,
)

if TYPE_CHECKING:
    from plugman.sources.base import FetchOptions


def confirm_publishers(
    state: ProjectState, selection: Selection, fetcher: Fetcher
) -> dict[str, Verdict]:
    """Return a verdict for each plugin by name, asking the source of files that would gain values.

    The caller holds the project's lock, and not the hosts', since a source may be slow.
    """
    with Snapshot():
        inquiry = _Inquiry(state, fetcher)
        return {id.name: inquiry.verdict(each.locked) for id, each in selection.items()}


class _Inquiry:
    """One project's questions about its plugins' publishers."""

    def __init__(self, state: ProjectState, fetcher: Fetcher) -> None:
        self._state, self._fetcher, self._here = state, fetcher, state.environment.name
        self._merge = Merge(state)
        self._record, self._saved = self._merge.record, self._merge.saved
        self._commits: dict[tuple[GitSource, str | None], bool] = {}

    def verdict(self, locked: PluginEntry) -> Verdict:
        state, saved, here, name = self._state, self._saved, self._here, locked.id.name
        resolved, version = full_source(locked, self._fetcher.marketplaces), version_of(locked)
        publisher = publisher_of(resolved, state.project, state.home)
        group = self._record.group(name, publisher)
        claim = self._record.group(name, f"{publisher}, unconfirmed as {locked.identity}")
        member, id = group.members.get(here), state.environment.host_id(name)
        is_arriving = not (member and member.state == "installed")
        if is_arriving and may_have_store(locked):
            saved.mods.add(name)
        is_unrecorded = (
            not self._record.groups(here, name)
            and saved.has_any(id)
            and saved.link_of(id) in (None, saved.folder(group.id).name)
            and is_same_project(state.environment, state.project, name)
        )
        donors = list(self._donors(locked, resolved, group, claim)) if is_arriving else []
        natives = list(self._natives(resolved, group, claim)) if is_arriving else []

        is_doubted = not group.verdicts.get(version) and (
            self._record.of_version(here, locked) is claim
            or self._would_gain(group, version)
            or any(self._merge.has_values(g) for _, g in donors if g is not group)
            or any(each not in group.natives for each in natives)
        )
        answers = self._ask(locked, resolved, group, is_doubted)
        answer = answers[version] if is_doubted else answers.get(version) is not False
        is_unchecked = answer is None
        if is_unchecked and here in claim.members:
            is_unchecked = claim.members[here].is_unchecked
        elif is_unchecked:
            answer = is_unrecorded or self._may_wait(group, version, is_arriving)
            natives = [each for each in natives if each in group.natives]
        if not answer:
            _warn_of_doubt(state.reporter, locked, is_unchecked=is_unchecked)
        chosen = group if answer else claim

        uses_keychain = HAS_KEYCHAIN and may_have_secrets(state.environment, locked)
        if (current := self._record.current(here, name)) is None:
            while saved.errors:
                _, error = saved.errors.popitem()
                state.reporter.warn(f"could not look for saved options: {error}")
        elif current is not chosen and HAS_KEYCHAIN and current.has_hidden_secrets:
            _require_cleared(state.reporter, current, locked)
        if answer and is_arriving and uses_keychain:
            self._warn_of_entering_again(locked, group)
        return Verdict(
            publisher,
            chosen.publisher,
            answers,
            is_unchecked,
            is_unrecorded,
            [(at, each.publisher) for at, each in donors if answer],
            natives if answer else [],
            self._managed_id(resolved, is_trusted=bool(answer)),
            uses_keychain,
        )

    def _would_gain(self, group: ValueGroup, version: str) -> bool:
        """Return whether these files would get values that other, or doubted, files had last."""
        member = group.members.get(self._here)
        if group.verdicts.get(version) is False or (member and member.is_unchecked):
            return True
        is_known = bool(group.members) and group.has_only(version)
        is_known &= not any(each.is_unchecked for each in group.members.values())
        return not is_known and self._merge.has_values(group)

    def _may_wait(self, group: ValueGroup, version: str, is_arriving: bool) -> bool:
        """Return whether files keep their values while their source is out of reach.

        They do if this project has the values already, or if every other is waiting with them.
        """
        if group.verdicts.get(version) is False:
            return False
        if not is_arriving:
            return is_same_project(self._state.environment, self._state.project, group.name)
        return group.has_only(version) and any(m.is_unchecked for m in group.members.values())

    def _ask(
        self, locked: PluginEntry, resolved: ResolvedSource, group: ValueGroup, is_doubted: bool
    ) -> dict[str, bool | None]:
        """Ask about files in doubt. Projects at different versions share once each is confirmed."""
        version, answers = version_of(locked), dict[str, bool | None]()
        if needs_no_check(locked):
            return {version: True}
        peers = {at: each for at, each in group.members.items() if at != self._here}
        if is_doubted or any(each.latest != version for each in peers.values()):
            asker = self._fetcher.with_marketplaces({locked.id.marketplace: resolved.marketplace})
            if not group.verdicts.get(version):
                answers[version] = is_authentic(asker, locked, self._commits)
            for at, peer in peers.items():
                is_open = peer.latest not in answers and peer.latest not in group.verdicts
                if is_open and (theirs := self._installed(at, peer, group.name)):
                    answers[peer.latest] = is_authentic(asker, theirs, self._commits)
        return answers

    def _installed(self, environment: str, member: Member, name: str) -> PluginEntry | None:
        """Return another project's version of a plugin, unless it will ask about that itself."""
        if member.state != "installed" or member.is_unchecked:
            return None
        locked = once(_active_by_name, self._state.home, environment).get(name)
        return locked if locked and version_of(locked) == member.latest else None

    def _donors(
        self, locked: PluginEntry, resolved: ResolvedSource, group: ValueGroup, claim: ValueGroup
    ) -> Iterator[tuple[str, ValueGroup]]:
        """Yield each environment and group in which this project had the plugin's values before."""
        state, here = self._state, self._here
        places = [(here, claim.publisher)]
        is_inline = isinstance(resolved.marketplace, InlineSource)
        if self._record.groups(here, group.name) and not is_inline:
            in_catalog = replace(resolved, source=RelativeSource(""))
            listed = publisher_of(in_catalog, state.project, state.home)
            places.append((here, unknown_publisher(here, fingerprint(listed, 8))))
        for former in self._former_environments:
            places.append((former, group.publisher))
            if is_same_project(Environment(state.home, former), state.project, group.name):
                listed = locked.resolved.marketplace.place
                places.append((former, unknown_publisher(former, fingerprint(listed, 8))))
        for environment, publisher in places:
            if environment in (donor := self._record.group(group.name, publisher)).members:
                yield environment, donor

    @cached_property
    def _former_environments(self) -> list[str]:
        """The environments that this project had at earlier paths."""
        project, home = self._state.project, self._state.home
        ids = [] if project.is_global else enabled_plugins(project.root / LOCAL_SETTINGS)
        names = {split_id(id).marketplace for id in ids if is_project_id(id)}
        moved = [name for name in names if Environment(home, name).is_abandoned]
        return sorted({*moved, *self._merge.former_environments()})

    def _natives(
        self, resolved: ResolvedSource, group: ValueGroup, claim: ValueGroup
    ) -> Iterator[str]:
        """Yield each id under which Claude Code has values of this publisher's plugin."""
        state, saved = self._state, self._saved
        rivals = [g for g in self._record.by_name[group.name].values() if g not in (group, claim)]
        for id in filter(saved.has_any, dict.fromkeys([str(resolved.id), *group.ejected_to])):
            publisher = native_publisher(replace(resolved, id=split_id(id)), state, saved.files)
            # Claude Code knows a folder by its path alone, where another repository may have been.
            has_changed_hands = resolved.marketplace.local_path is not None and any(
                id in each.natives or self._here in each.members for each in rivals
            )
            is_ejected = id in group.ejected_to and publisher is None
            if is_ejected or (publisher == group.publisher and not has_changed_hands):
                yield id

    def _managed_id(self, resolved: ResolvedSource, *, is_trusted: bool) -> str | None:
        """Return the published id if it has managed options, or "" if they are not for this plugin.

        Any manifest can take a marketplace's name, so its source must be the machine's, if any.
        """
        if str(resolved.id) not in self._merge.managed:
            return None
        name, project = resolved.id.marketplace, self._state.project
        known = self._saved.files.known_source(name)
        for document in reversed(self._state.policy.documents.managed):
            declared = as_object(document.values.get("extraKnownMarketplaces")).get(name)
            with suppress(Invalid):
                known = parse_marketplace_source(as_object(declared).get("source"))
        is_same = known is None or _place(known, project) == _place(resolved.marketplace, project)
        return str(resolved.id) if is_trusted and is_same else ""

    def _warn_of_entering_again(self, locked: PluginEntry, group: ValueGroup) -> None:
        natives = as_object(read_json(self._saved.files.install_records).get("plugins"))
        if group.members.keys() - {self._here} or str(locked.id) in natives:
            self._state.reporter.warn(
                f"the secrets of {locked.id} have to be entered again: Claude Code has them in the "
                "Keychain under another id",
                f"`plugman config get {locked.id}` lists its options, as does `/plugin`",
            )


def _active_by_name(home: Home, environment: str) -> dict[str, PluginEntry]:
    return {id.name: each.locked for id, each in Environment(home, environment).active().items()}


def _warn_of_doubt(reporter: Reporter, locked: PluginEntry, *, is_unchecked: bool) -> None:
    why = "no branch or tag leads to its commit, or that holds other files"
    hint = f"run `plugman update {locked.id}`"
    if is_unchecked:
        why, hint = "its source has not confirmed it", "run `plugman sync` when you are online"
    reporter.warn(f"{locked} does not get your options, secrets and data: {why}", hint)


def _require_cleared(reporter: Reporter, former: ValueGroup, newcomer: PluginEntry) -> None:
    """Stop unless the user lets a new publisher have an id whose Keychain secrets stay."""
    risk = (
        f"{newcomer} would get any secret that Claude Code's Keychain item holds for "
        f"`{former.name}` from {former.publisher.strip()}"
    )
    answer = reporter.ask("Have you cleared them in `/plugin`, or may it have them? [y/N]", [risk])
    if answer not in ("y", "yes"):
        raise PlugmanError(
            risk, "clear them in `/plugin`, then run this command in a terminal to confirm that"
        )


def may_have_secrets(environment: Environment, locked: PluginEntry) -> bool:
    """Return whether an installed plugin may declare a sensitive option."""
    folder = environment.folder_of(locked)
    declared = (read_if_present(folder / MANIFEST_PATH) or b"") + locked.resolved.entry.encode()
    return any(word in declared for word in (b"sensitive", b".mcpb", b".dxt"))


def is_same_project(environment: Environment, project: Project, name: str) -> bool:
    """Return whether this project had the plugin, and is no clone made where that one was."""
    settings = project.root / LOCAL_SETTINGS
    if project.is_global or environment.host_id(name) not in enabled_plugins(settings):
        return project.is_global
    checkout = Checkout.around(project.root)
    return not (checkout and any(once(checkout.tracks, p) for p in (settings, settings.parent)))


def unknown_publisher(environment: str, marketplace: str) -> str:
    """Return the publisher of values that are known only by a fingerprint of their marketplace."""
    return f"an earlier marketplace ({marketplace} of {environment})"


def full_source(
    locked: PluginEntry, marketplaces: Mapping[str, MarketplaceSource]
) -> ResolvedSource:
    """Return where a plugin is from, in full. An editable plugin's marketplace is its folder."""
    if isinstance(locked, EditablePlugin):
        return replace(locked.resolved, marketplace=LocalSource("directory", str(locked.folder)))
    return resolved_source_of(locked, marketplaces)


def publisher_of(
    resolved: ResolvedSource, project: Project, home: Home, *, is_native: bool = False
) -> str:
    """Return a plugin's publisher. With `is_native`, read the source as Claude Code does."""
    if resolved.id.marketplace == BUILTIN:
        return BUILTIN

    def place(source: Source) -> str:
        if isinstance(source, NpmSource) and not source.registry and not is_native:
            source = replace(source, registry=_project_registry(source.package, project, home))
        return once(_place, source, project)

    origin = place(resolved.origin)
    if resolved.source.is_relative:
        return origin
    if not isinstance(resolved.marketplace, InlineSource):
        return f"{origin}, listed by {place(resolved.marketplace)}"
    # Any project can write such a catalog, so only what its entry adds tells two apart.
    added = {key: value for key, value in json.loads(resolved.entry).items() if key != "version"}
    return f"{origin}, with entry {fingerprint(canonical_json(added), 32)}" if added else origin


def is_ejected_copy(source: MarketplaceSource, files: ClaudeFiles) -> bool:
    return Path(source.local_path or "").is_relative_to(ejected_folder(files))


def native_publisher(
    resolved: ResolvedSource, state: ProjectState, files: ClaudeFiles
) -> str | None:
    """Return whose plugin Claude Code's own installer knows by this id.

    None if it knows no such marketplace, or only a copy that `eject` has left.
    """
    known, catalog = once(_native_marketplace, files, resolved.id.marketplace)
    if known is None or is_ejected_copy(known, files):
        return None
    with suppress(Invalid):
        if entry := catalog and catalog.entry(resolved.id.name):
            resolved = replace(resolved, source=entry.source, entry=entry.declarations())
        elif isinstance(known, InlineSource):
            return f"a catalog without {resolved.id.name}"
    resolved = replace(resolved, marketplace=known)
    return publisher_of(resolved, state.project, state.home, is_native=True)


def ejected_folder(files: ClaudeFiles) -> Path:
    """Return where `eject` leaves marketplaces. Whoever leaves is told to delete `PLUGMAN_HOME`."""
    return files.plugins / "ejected"


def _native_marketplace(
    files: ClaudeFiles, name: str
) -> tuple[MarketplaceSource | None, Catalog | None]:
    """Return the source and the catalog that Claude Code has under a name, as far as they open."""
    known = files.known_source(name)
    record = as_object(read_json(files.known_marketplaces).get(name))
    with suppress(Invalid, OSError):
        if isinstance(known, InlineSource):
            return known, Catalog.parse(known.as_written.encode(), CATALOG_PATH)
        path = Path(record.get("installLocation") or files.plugins / "marketplaces")
        data = (path if path.is_file() else path / CATALOG_PATH).read_bytes()
        return known, Catalog.parse(data, CATALOG_PATH)
    return known, None


def _place(source: Source, project: Project) -> str:
    """Return a source's part of a publisher, which no other repository or folder can take over."""
    place, path = source.place, None
    if source.local_path is not None:
        path = (project.root / Path(source.local_path).expanduser()).resolve()
    checkout = Checkout.around(project.root) if path else None
    top = checkout.root if checkout else project.root
    if path and not project.is_global and path.is_relative_to(top):
        # The project may move, and another may then be made where it was.
        inner = Path(os.path.relpath(path, project.root)).as_posix()
        folder = "" if source.is_read_in_place else f" {source.folder}"
        place = f"./{inner}{folder} in project {once(project.random_id)}"
    elif path:
        if isinstance(source, LocalSource):
            place = replace(source, path=path.as_posix()).place
        if id := _repository_id(path):
            place = f"{place} in repository {id}"
    ref = source.proposal_ref
    return f"{place} at {ref}" if ref else place


def _project_registry(package: str, project: Project, home: Home) -> str | None:
    """Return the registry that the project's `.npmrc` puts in the place of the user's."""
    if project.is_global or not (project.root / ".npmrc").exists():
        return None
    from plugman.sources.base import FetchOptions
    from plugman.sources.npm import Npmrc

    here, usual = (
        without_secrets(Npmrc(FetchOptions(home, root, Reporter())).registry(package)).rstrip("/")
        for root in (project.root, home.global_project)
    )
    return None if here == usual else here


def _repository_id(path: Path) -> str | None:
    """Return what tells a repository elsewhere on this machine from a later one at its path.

    A manifest can name any folder, so nothing is written there.
    """
    is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
    checkout = Checkout.around(path) if path.exists() else None
    if git_dir := path if is_bare else checkout and checkout.common_dir:
        # Git writes this file once, with the repository. An inode's number is often used again.
        with suppress(OSError):
            return fingerprint(str((git_dir / "description").stat().st_mtime_ns), 32)
        with suppress(OSError):
            return fingerprint(str(git_dir.stat().st_ino), 32)
    return None


def needs_no_check(locked: PluginEntry) -> bool:
    """Return whether a plugin's files are simply those of a folder on this machine."""
    is_folder = isinstance(locked, EditablePlugin) or locked.resolved.is_live
    return is_folder or locked.id.marketplace == BUILTIN


def is_authentic(
    fetcher: Fetcher, locked: PluginEntry, commits_seen: dict[tuple[GitSource, str | None], bool]
) -> bool | None:
    """Return whether a plugin's source publishes these very files, or None if it cannot be asked.

    A fork or a pull request does not count. `commits_seen` saves asking twice about one commit.
    """
    resolved = full_source(locked, fetcher.marketplaces)
    catalog, source = resolved.marketplace, resolved.source
    is_inside = source.is_relative
    commits = []
    if isinstance(catalog, GitSource):
        commits.append((catalog, resolved.revision.commit if is_inside else resolved.catalog))
    # A catalog in git approves the commit that it names, and is itself checked.
    if isinstance(source, GitSource) and not (commits and source.sha == resolved.revision.commit):
        commits.append((source, resolved.revision.commit))
    is_mirrored = fetcher.policy.mirror and not fetcher.policy.mirror.fallback
    if is_mirrored:
        # The mirror stands in for upstream, which may not be asked.
        commits = [each for each in commits if each[0].is_local]
    options = fetcher.options()
    options.credentials.learn_marketplace(catalog)
    try:
        for each in commits:
            if each not in commits_seen:
                commits_seen[each] = _is_own(*each, options)
            if not commits_seen[each]:
                return False
        origin, (*_, release, integrity) = resolved.origin, resolved.revision
        if isinstance(origin, NpmSource) and release and not is_mirrored:
            from plugman.sources.npm import Registries

            published = Registries(options).published(origin.package, release, origin.registry)
            if published.integrity != integrity:
                return None
        # A catalog at a URL has no past, so a lockfile could claim any entry of it.
        if not catalog.keeps_old_revisions and check_listed(fetcher.index, resolved, ()):
            return None
        if isinstance(locked, LockedPlugin) and not needs_no_check(locked):
            try:
                fetcher.confirm(locked)
            except (NotListed, NotPublished):
                return False
    except PlugmanError:
        return None
    return True


def _is_own(source: GitSource, commit: str | None, options: "FetchOptions") -> bool:
    """Return whether a branch or tag of the repository, or the ref it names, leads to a commit."""
    from plugman.sources.git_repository import History, Repository

    # Most are at the tip, which saves fetching the history.
    if commit == Repository(source.url, options).tip(source.proposal_ref, whole=False):
        return True
    history = History(source.url, options)
    ref = source.proposal_ref
    return commit in history.commits or bool(ref and commit and history.leads_to(ref, commit))
