"""The resolver's view of the marketplaces, of the lock that is being replaced, and of bans."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from plugman.context import ProjectState
from plugman.model.catalog import CatalogEntry, ResolvedSource
from plugman.model.digest import plugin_digest, with_locked_modes
from plugman.model.folders import measure
from plugman.model.ids import (
    Aliases,
    Banned,
    PluginId,
    Requirement,
    SearchDepth,
    precedence,
    satisfies,
)
from plugman.plugin.components import Components
from plugman.plugin.plugin import Plugin
from plugman.plugin.validation import check_loadable
from plugman.policy.bans import digests_of
from plugman.project.lock import (
    LockedPlugin,
    Lockfile,
    conflict_sides,
    parse_lock,
    require_rewritable,
)
from plugman.project.manifest import MANIFEST_NAME, Manifest, PluginSpec
from plugman.project.selection import source_mismatch
from plugman.resolve.candidates import Candidate, Provider
from plugman.resolve.marketplaces import Marketplaces
from plugman.sources.base import Marketplace, PluginIndex
from plugman.sources.fetch import Fetcher
from plugman.store.cache import VerifiedTree
from plugman.sync.changes import PluginChange
from plugman.sync.freshness import has_changed_locally
from plugman.sync.wanted import withheld_entries
from plugman.system.errors import Gone, Invalid, NotMirrored, PlugmanError
from plugman.system.threads import Memo, in_parallel

Preferences: TypeAlias = Mapping[PluginId, Sequence[LockedPlugin]]
"""The old lock entries that resolution keeps where it can. A merge may leave two for a plugin."""


class Metadata(NamedTuple):
    """A copy of a plugin as the resolver examined it: its lock entry, warnings and files."""

    locked: LockedPlugin
    warnings: Sequence[str] = ()
    files: VerifiedTree | None = None
    """None for an entry that was taken from the lockfile."""


def read_metadata(
    index: PluginIndex,
    resolved: ResolvedSource,
    actual_id: Callable[[PluginId], PluginId] = lambda id: id,
    previous: Iterable[LockedPlugin] = (),
) -> Metadata:
    """Fetch a copy of a plugin and describe it. Raises `Invalid` if the host would drop it.

    `actual_id` gives a dependency's current id. The `previous` entries supply file modes on a
    system that has none. The entry lists every optional dependency, until it is resolved.
    """
    tree, warnings = index.content(resolved)
    for locked in previous:
        tree = with_locked_modes(tree, resolved.entry, locked.digest)
    files = VerifiedTree(tree, measure(tree))
    digest = plugin_digest(files.records, resolved.entry)
    components = Components(Plugin(resolved.id, tree, resolved.entry))
    warnings = warnings + check_loadable(components)
    plugin = components.plugin
    declared = sorted({id for id, _ in (*plugin.dependencies, *plugin.optional_dependencies)})
    renames = {id: actual for id in declared if (actual := actual_id(id)) != id}
    optional = [Requirement(renames.get(id, id), r) for id, r in plugin.optional_dependencies]
    locked = LockedPlugin.describe(resolved, digest, components, tuple(renames.items()))
    return Metadata(locked.with_optional(optional), warnings, files)


class MarketplaceProvider:
    """The `Provider` that reads real catalogs and the old lock, and obeys pins and bans."""

    def __init__(
        self,
        marketplaces: Marketplaces,
        specs: Mapping[PluginId, PluginSpec],
        preferences: Preferences,
        updated: Container[PluginId],
        held: Mapping[PluginId, str] = {},
        manifest_name: str = MANIFEST_NAME,
    ) -> None:
        """A `held` plugin has one candidate, its preference. Its value says why, as a hint."""
        self.manifest_name = manifest_name
        self._commits = {id: spec.commit for id, spec in specs.items() if spec.commit}
        self._held = {
            id: f"{id} is pinned; `plugman unpin {id}` lets it move" for id in self._commits
        } | dict(held)
        self._previous = preferences
        self._fetcher = marketplaces.fetcher
        self._marketplaces = marketplaces
        self._specs = specs
        self._updated = updated
        self._memo = Memo()
        self._examiners: dict[Candidate, Callable[[], Metadata]] = {}
        self._preferences = {
            id: [
                self._candidate(id, locked.version, partial(self._examine_locked, locked))
                for locked in entries
                if not self.is_updated(id) or self._is_floor(locked)
            ]
            for id, entries in preferences.items()
        }

    def locked(self, id: PluginId) -> Sequence[Candidate]:
        return self._preferences.get(id, ())

    def is_updated(self, id: PluginId) -> bool:
        return id in self._updated and id not in self._commits

    def current(self, id: PluginId) -> Candidate:
        def load() -> Candidate:
            if id in self._held and self.locked(id):
                return self.locked(id)[0]
            find = partial(self._offered, *self._marketplaces.entry(id), self._commits.get(id))
            try:
                examined = self._examine(str(id), find)
            except NotMirrored as error:
                if error.version is None:
                    raise
                return self._candidate(id, error.version, partial(self._examine, str(id), find))
            return self._candidate(id, examined.locked.version, lambda: examined)

        return self._memo(("current", id), load)

    def releases(self, id: PluginId, depth: SearchDepth) -> Sequence[Candidate]:
        def load() -> list[Candidate]:
            if id in self._held:
                return []
            older = self._allowed_older_copy(id) if depth is SearchDepth.RELEASES else []
            if self._approved_commit(id):
                return older
            found = self._fetcher.index.releases(*self._marketplaces.entry(id), depth)
            return [
                self._candidate(id, version, partial(self._examine, f"{id} {version}", resolved))
                for version, resolved, _ in found
            ] + older

        return self._memo(("releases", id, depth), load)

    def dependencies(self, candidate: Candidate) -> Sequence[Requirement]:
        # An entry that stays as it is locked is withheld when it is installed.
        if self.is_updated(candidate.id) or candidate not in self.locked(candidate.id):
            self._refuse_if_banned(candidate)
        return self.examined(candidate).locked.required

    def advice(self, id: PluginId) -> Sequence[str]:
        if id in self._held:
            return [self._held[id]]
        with suppress(PlugmanError):
            if commit := self._approved_commit(id):
                return [
                    f"the catalog approves only commit {commit[:12]} of {id}, and a dependency "
                    f'cannot move it; to choose for yourself, run `plugman install "{id}@RANGE"`'
                ]
        return []

    def examined(self, candidate: Candidate) -> Metadata:
        """Return a candidate's metadata, fetching its files at most once."""
        return self._memo(candidate, self._examiners[candidate])

    def actual_id(self, id: PluginId) -> PluginId | None:
        """Return a plugin's id after renames, or None if it was removed. A locked id stays."""
        if self.locked(id) and not self.is_updated(id):
            return id
        try:
            catalog = self._marketplaces.marketplace(id.marketplace).catalog
        except Invalid:
            return id
        name = catalog.current_name(id.name)
        return None if name is None else PluginId(name, id.marketplace)

    def warm(self, roots: Iterable[Requirement]) -> None:
        """Fetch in batches what the resolver is most likely to ask for one by one."""
        wave, seen = list(roots), set[PluginId]()
        while wave:
            ranges = {id: range_ for id, range_ in wave if id not in seen}
            seen.update(ranges)
            likely = {id: self._preferences[id][0] for id in ranges if self._holds(id, ranges[id])}
            fresh = [id for id in ranges if id not in likely]
            if fresh:
                self._fetcher.expect(fresh)
                self._marketplaces.fetch(id.marketplace for id in fresh)
                resolved_sources = in_parallel(self._likely_source, fresh)
                self._fetcher.index.prefetch(filter(None, resolved_sources))
            wave = []
            for id, range_ in ranges.items():
                with suppress(PlugmanError):
                    candidate = likely.get(id) or self.current(id)
                    if satisfies(candidate.version, range_):
                        wave += self.dependencies(candidate)

    def _refuse_if_banned(self, candidate: Candidate) -> None:
        id, policy = candidate.id, self._fetcher.policy
        # What the version alone rules out is not fetched.
        ban = policy.bans.judge_release(id, candidate.version, None)
        if not ban:
            locked, _, files = self.examined(candidate)
            if bans := policy.bans:
                own = self._marketplaces.marketplace(id.marketplace).catalog.name
                digests = digests_of(locked, files.records) if files else []
                ban = bans.judge(locked, Aliases([PluginId(id.name, own)], digests=digests))
        if ban:
            others = [f"{each[:19]}…" for each in sorted(policy.bans.allowed_digests(id))]
            hint = (
                f"policy allows only another copy ({', '.join(others)}); if no source offers that, "
                "ask whoever keeps the policy to approve this one"
            )
            is_unlisted = others and ban not in policy.bans.blocked
            raise Banned(ban.verdict(candidate), *([hint] if is_unlisted else []))

    def _allowed_older_copy(self, id: PluginId) -> list[Candidate]:
        """Find the newest copy that is allowed, if the current one is banned.

        Only a copy that somebody chose counts: by listing its digest, or by mirroring it.
        """
        policy, locked = self._fetcher.policy, {b.digest for b in self._previous.get(id, ())}
        is_mirrored = policy.mirror and not policy.mirror.fallback
        if not is_mirrored and policy.bans.allowed_digests(id) <= locked:
            return []
        with suppress(Invalid, NotMirrored):
            with suppress(Banned):
                self._refuse_if_banned(self.current(id))
                return []
            listed = self._marketplaces.entry(id)
            for copy in self._fetcher.index.releases(*listed, SearchDepth.COPIES):
                with suppress(Invalid, Gone):
                    found = self._examine(str(id), copy.resolved)
                    older = self._candidate(id, found.locked.version, partial(Metadata, *found))
                    self._refuse_if_banned(older)
                    return [older]
        return []

    def _holds(self, id: PluginId, range_: str) -> bool:
        """Return whether the locked entry will be kept under this range."""
        preferences = () if self.is_updated(id) else self.locked(id)
        return bool(preferences) and satisfies(preferences[0].version, range_)

    def _is_floor(self, locked: LockedPlugin) -> bool:
        """Return whether an update may fall back on this entry. A release may be withdrawn."""
        return self._fetcher.cutoff is None and not locked.resolved.released_version

    def _candidate(
        self, id: PluginId, version: str | None, examine: Callable[[], Metadata]
    ) -> Candidate:
        candidate = Candidate(id, version)
        self._examiners[candidate] = examine
        return candidate

    def _approved_commit(self, id: PluginId) -> str | None:
        """Return the catalog's `sha`, unless the user has a range or pin of their own."""
        source = self._marketplaces.entry(id)[1].source
        return None if self._specs.get(id, PluginSpec()).chooses_release else source.sha

    def _offered(
        self, marketplace: Marketplace, entry: CatalogEntry, commit: str | None = None
    ) -> ResolvedSource:
        """Return the copy that a catalog entry points at, or the one at a pinned commit."""
        index = self._fetcher.index
        current = index.current(marketplace, entry)
        if commit is None or (current.revision.commit or "").startswith(commit):
            return current
        if current.revision.commit is None:
            digest = read_metadata(index, current).locked.pin
            if digest.startswith(commit):
                return current
        # Releases come first, since a mirror has those and no history.
        for _, load, revision in index.releases(marketplace, entry, SearchDepth.RELEASES):
            with suppress(Invalid, NotMirrored):
                if ((revision or load().revision).commit or "").startswith(commit):
                    return load()
        history = index.releases(marketplace, entry, SearchDepth.COMMITS)
        found = [each for each in history if each.version.startswith(commit)]
        if not history and current.revision.commit is None:
            raise Invalid(
                f"{current.origin} does not have the files that are pinned as `{commit}`",
                "to take those that it has now, delete the plugin's `commit` from the manifest",
            )
        if len(found) != 1:
            raise Invalid(
                f"{current.origin} has {'several commits' if found else 'no commit'} `{commit}`",
                "give more of its digits" if found else "check it, and the branch that it is on",
            )
        return found[0].resolved()

    def _likely_source(self, id: PluginId) -> ResolvedSource | None:
        with suppress(PlugmanError):
            return self._offered(*self._marketplaces.entry(id))
        return None

    def _examine(self, label: str, find: Callable[[], ResolvedSource]) -> Metadata:
        """Read the metadata of the copy that `find` gives, naming `label` in any error."""
        with PlugmanError.prefixed(f"cannot install {label}"):
            resolved = find()
            actual_id = partial(self._dependency_id, dependent=resolved.id)
            previous = self._previous.get(resolved.id, ())
            return read_metadata(self._fetcher.index, resolved, actual_id, previous)

    def _examine_locked(self, locked: LockedPlugin) -> Metadata:
        """Return a lock entry as it is, except that renamed dependencies get their new ids."""
        if self.is_updated(locked.id):
            self._marketplaces.entry(locked.id)
        now = {id: self.actual_id(id) or id for id, _ in locked.dependencies}
        declared = {new: old for old, new in locked.renames}
        renames = {declared.get(id, id): new for id, new in now.items()}
        dependencies = sorted({Requirement(now[i], r) for i, r in locked.dependencies})
        renamed = sorted(pair for pair in renames.items() if pair[0] != pair[1])
        optional = tuple(sorted(now.get(id, id) for id in locked.optional))
        locked = replace(locked, dependencies=tuple(dependencies), optional=optional)
        return Metadata(replace(locked, renames=tuple(renamed)))

    def _dependency_id(self, id: PluginId, dependent: PluginId) -> PluginId:
        """Return the id under which this project knows a plugin's declared dependency."""
        # A marketplace added under another name still calls itself by its own.
        if id.marketplace == self._marketplaces.marketplace(dependent.marketplace).catalog.name:
            id = PluginId(id.name, dependent.marketplace)
        return self.actual_id(id) or id


def preferences_of(lock: Lockfile) -> Preferences:
    return {id: [locked] for id, locked in lock.items()}


def preferences_of_both_sides(
    fetcher: Fetcher, manifest: Manifest, conflicted: bytes
) -> Preferences:
    """Read the entries of a lock with conflict markers. Of two for one plugin, the newer leads."""
    sides = conflict_sides(conflicted)
    try:
        ours, theirs = map(parse_lock, sides)
    except Invalid as error:
        raise Invalid(
            f"cannot resolve the merge conflict: on one side, {error.message}",
            "take one side with `git checkout --ours plugman.lock`, then run `plugman lock`",
        ) from None
    for side in sides:
        require_rewritable(side)
    preferences = defaultdict[PluginId, list[LockedPlugin]](list)
    for id in sorted(ours.keys() | theirs.keys()):
        entries = [side[id] for side in (ours, theirs) if id in side]
        if entries[0] == entries[-1]:
            preferences[id] = entries[:1]
            continue
        # Git merges the lines outside the markers, so either side may be a mixture.
        for locked in sorted(entries, key=lambda each: precedence(each.version), reverse=True):
            with suppress(Invalid):
                if source_mismatch(manifest, locked) is None:
                    tree = fetcher.fetch([locked])[id].tree
                    components = Components(locked.plugin(tree))
                    preferences[id].append(locked.recomputed(components))
    return preferences


def still_valid(
    fetcher: Fetcher, manifest: Manifest, preferences: Preferences, *, look_again: bool
) -> Preferences:
    """Drop the entries whose source or pin has changed in the manifest, or on this disk."""
    return {
        id: [
            locked
            for locked in entries
            if source_mismatch(manifest, locked) is None
            and not ((look_again or locked.git_pin) and has_changed_locally(fetcher, locked))
        ]
        for id, entries in preferences.items()
    }


def keep_if_unchanged(new: LockedPlugin, old_entries: Sequence[LockedPlugin]) -> LockedPlugin:
    """Return the old entry if the plugin is the same, so that a new commit changes no lock."""
    for old in old_entries:
        same_plugin = (
            replace(new, resolved=old.resolved, trusts=old.trusts, packages=old.packages) == old
        )
        same_place = old.resolved.source.place == new.resolved.source.place
        same_release = old.resolved.released_version in (None, new.resolved.released_version)
        # A file that was replaced at its URL can no longer be had.
        was, now = old.resolved.revision, new.resolved.revision
        # Another kind of hash, as from a registry that gives only SHA-1, is no sign of that.
        kinds = {str(each.integrity).partition("-")[0] for each in (was, now)}
        is_replaced = (
            was.release == now.release and was.integrity != now.integrity and len(kinds) == 1
        )
        is_withdrawn = is_replaced or PluginChange(new.id, old, new).moved_tag
        if same_plugin and same_place and same_release and not is_withdrawn:
            return old.with_runs_of(new) if old.has_mismatched_runs(new) else old
    return new


def version_ban(
    state: ProjectState, provider: Provider, id: PluginId, version: str, known: list[Candidate]
) -> str | None:
    """Return why every known copy of a version is banned, fetching them only for a digest ban."""
    bans, why = state.policy.bans, None
    if ban := bans.judge_release(id, version, None):
        return ban.verdict(f"{id} {version}")
    entries = [*bans.blocked, *(each for listed in bans.allowlists for each in listed.entries)]
    if any(each.digest for each in entries):
        for copy in (each for each in known if each.version == version):
            try:
                provider.dependencies(copy)
                return None
            except Banned as error:
                why = error.message
            except PlugmanError:
                return None
    return why


def locked_bans(state: ProjectState) -> dict[PluginId, str]:
    """Return the reason for each banned lock entry. Call it last: a mirror brings revocations."""
    withheld = withheld_entries(state, state.merged.lock)
    return {id: str(each.ban) for id, each in withheld.items() if each.culprit == id}
