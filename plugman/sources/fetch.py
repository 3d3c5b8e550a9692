"""Fetching locked plugins into the cache, and checking their files and origins against the lock."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from plugman.context import ProjectState
from plugman.model import frozen
from plugman.model.catalog import CatalogEntry, ResolvedSource, Revision
from plugman.model.diagnostics import Diagnostic
from plugman.model.digest import Artifact, fingerprint
from plugman.model.ids import PluginId, Requirement, SearchDepth, is_range, satisfies
from plugman.model.sources import LocalSource, MarketplaceSource, NpmSource
from plugman.plugin.launchers import PackageRequest
from plugman.policy.violations import ProjectPolicy, ban_violations, marketplace_violations, refusal
from plugman.project.lock import BuiltinPlugin, LockedPlugin, PluginEntry
from plugman.project.selection import locked_in
from plugman.sources.base import (
    Catalogs,
    Extracted,
    FetchOptions,
    Marketplace,
    Mirrored,
    Pinned,
    PluginIndex,
    Release,
)
from plugman.store.cache import BUILTINS, Cache, VerifiedTree, WrongDigest
from plugman.store.environment import Environment
from plugman.store.home import Home, seed_folders
from plugman.system.documents import canonical_json
from plugman.system.errors import (
    Gone,
    Invalid,
    NotMirrored,
    Offline,
    PlugmanError,
    Reporter,
    Unreachable,
)
from plugman.system.files import Batch

if TYPE_CHECKING:
    from plugman.project.launched import LockedPackage
    from plugman.sources.mirror import Mirror
    from plugman.store.seeds import Seed

UPSTREAM = "upstream"
_T = TypeVar("_T")


def open_mirror(fetcher: "Fetcher") -> "Mirror | None":
    if (choice := fetcher.policy.mirror) is None:
        return None
    # Imported here, so that only those who use a mirror pay for it.
    from plugman.sources.mirror import Mirror

    return Mirror(fetcher.options(), choice)


class NotPublished(Invalid):
    """The source holds other files than the lockfile says."""


class Missing:
    """Collects what cannot be had offline or from the mirror, and raises one error for it all."""

    def __init__(self) -> None:
        self._offline: list[str] = []
        self._not_mirrored: list[NotMirrored] = []

    @contextmanager
    def noting(self, what: object) -> Iterator[None]:
        try:
            yield
        except Offline:
            self._offline.append(str(what))
        except NotMirrored as error:
            self._not_mirrored.append(error)

    def __enter__(self) -> "Missing":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is not None:
            return
        refusals = [error.message for error in self._not_mirrored]
        if self._offline:
            raise Offline(
                "plugman is offline, and these are neither in the cache nor in a seed",
                "run this once while online, or set `PLUGMAN_SEED_DIR`",
                details=[*sorted(self._offline), *refusals],
            )
        if len(refusals) > 1:
            hints = self._not_mirrored[0].hints
            raise NotMirrored("the mirror lacks several things", *hints, details=refusals)
        for error in self._not_mirrored:
            raise error


def raise_all_offline(roots: Iterable[Requirement], solve: Callable[[Requirement], object]) -> None:
    """Name every root that needs the network, since the resolver stops at the first."""
    lacking = []
    for root in roots:
        with suppress(PlugmanError):
            try:
                solve(root)
            except Offline as error:
                lacking.append(f"{root.id}: {error.message}")
    if len(lacking) > 1:
        raise Offline("several plugins need the network", "go online once", details=lacking)


class NotListed(Invalid):
    """The lockfile says something that the marketplace does not."""


def resolved_source_of(
    locked: PluginEntry, marketplaces: Mapping[str, MarketplaceSource]
) -> ResolvedSource:
    """Return an entry's source with its marketplace in full, which a lock may shorten."""
    source = marketplaces.get(locked.id.marketplace, locked.resolved.marketplace)
    return replace(locked.resolved, marketplace=source)


def check_listed(
    catalogs: Catalogs, resolved: ResolvedSource, trusts: Collection[str]
) -> str | None:
    """Raise if the catalog contradicts the entry. Say why, if it can no longer be checked."""
    name, source = resolved.id.marketplace, resolved.marketplace
    doubt = None
    try:
        marketplace = catalogs.marketplace(name, source, resolved.catalog_revision)
        mismatch = _contradiction(marketplace, resolved)
    except Gone:
        marketplace, mismatch = catalogs.marketplace(name, source), None
        if _contradiction(marketplace, resolved):
            doubt = f"the revision of `{name}` that listed it is gone"
        # A made-up revision must not be a way to send the fetch somewhere else.
        # A catalog at a URL never has a past, so there the digest is the only check.
        if doubt and not resolved.source.is_relative and source.keeps_old_revisions:
            entry = marketplace.catalog.entry(resolved.id.name)
            if entry is None or entry.source.place != resolved.source.place:
                mismatch = f"{doubt}, and `{name}` does not list {resolved.source} now"
    allowed = marketplace.catalog.trusts
    if not allowed.issuperset(trusts):
        allowed |= catalogs.marketplace(name, source).catalog.trusts
    if unallowed := sorted(set(trusts) - allowed):
        mismatch = mismatch or f"`{name}` does not allow dependencies on `{unallowed[0]}`"
    if mismatch:
        raise NotListed(
            f"the lock disagrees with the marketplace: {mismatch}",
            f"find out who edited `plugman.lock`, or run `plugman update {resolved.id}`",
        )
    return doubt


def _contradiction(marketplace: Marketplace, resolved: ResolvedSource) -> str | None:
    """Return how a catalog disagrees with a lock entry, if it does."""
    entry = marketplace.catalog.entry(resolved.id.name)
    if entry is None:
        return f"`{marketplace.name}` does not list it"
    if entry.source != resolved.source:
        return f"`{marketplace.name}` lists another source than {resolved.source}"
    range_ = entry.source.version
    if range_ and is_range(range_) and not satisfies(resolved.revision.release, range_):
        return f"`{marketplace.name}` lists only {range_}, not {resolved.revision.release}"
    if not entry.declares(resolved.entry):
        return f"its entry in `{marketplace.name}` declares something else"
    return None


def location_id(location: Path | str) -> str:
    """Return what records call a seed or a mirror, whose URL must not reach a file."""
    return fingerprint(str(location))


class CheckedOrigins:
    """The cache's record of which lock entries have had their provenance checked."""

    def __init__(self, fetcher: "Fetcher") -> None:
        self._fetcher = fetcher
        self._cache = fetcher.cache
        mirror = fetcher.policy.mirror
        name = location_id(mirror.location) if mirror else UPSTREAM
        self.asked = f"{name}-or-{UPSTREAM}" if mirror and mirror.fallback else name
        """What the records call the source that a fetch would ask now."""
        self._is_mirror_only = bool(mirror and mirror.required_by)
        self._mirror = {name} if self._is_mirror_only else {name, f"{name}-or-{UPSTREAM}"}
        self._installed: dict[str, list[LockedPlugin]] = {}

    def is_checked(self, locked: LockedPlugin) -> bool:
        """Return whether upstream, or a seed or mirror in use, has confirmed an entry."""
        if isinstance(locked, BuiltinPlugin):
            return True
        claims, checks = self._claims(locked), self._checks(locked)
        unchecked = claims - {claim for claim, source in checks if source == UPSTREAM}
        return not unchecked or unchecked <= {c for c, source in checks if source in self._in_use}

    def was_checked(self, locked: LockedPlugin) -> bool:
        """Return whether anything has confirmed an entry, even a seed or mirror now gone."""
        return self._claims(locked) <= {claim for claim, _ in self._checks(locked)}

    def is_confirmed(self, locked: LockedPlugin) -> bool:
        """Return whether upstream or the mirror, and not just a seed, served these files."""
        sources = self._mirror if self._is_mirror_only else {UPSTREAM, *self._mirror}
        checks = self._cache.checks(locked) or set()
        return self._claims(locked) <= {claim for claim, source in checks if source in sources}

    def is_refused(self, locked: LockedPlugin) -> bool:
        """Return whether the mirror that policy requires has said that it lacks an entry."""
        checks = self._cache.checks(locked) if self._is_mirror_only else None
        refused = {claim for claim, source in checks or () if source == f"not-{self.asked}"}
        return bool(refused and refused & self._claims(locked)) and not self.is_confirmed(locked)

    def record(self, locked: LockedPlugin, source: str) -> None:
        self._cache.add_checks(locked, {(c, source) for c in self._claims(locked)})

    def _checks(self, locked: LockedPlugin) -> set[tuple[str, str]]:
        """Return each claim about an entry that has been confirmed, with who confirmed it."""
        cache, home, root = self._cache, self._fetcher.home, self._fetcher.root
        if self._is_mirror_only:
            return {each for each in cache.checks(locked) or () if each[1] in self._mirror}
        if (checks := cache.checks(locked)) is not None:
            return checks
        # The entry is older than these records, or was deleted: go by what has been installed.
        is_cached = cache.folder(locked).exists()
        everyone = (folder.name for folder in home.environments.glob("*/"))
        checks = {
            (claim, UPSTREAM)
            for name in (everyone if is_cached else [Environment.of(home, root).name])
            for other in self._installed_in(name)
            if (other.id, other.digest) == (locked.id, locked.digest)
            for claim in self._claims(other)
        }
        if is_cached:
            cache.add_checks(locked, checks)
        return checks

    def _installed_in(self, name: str) -> list[LockedPlugin]:
        if name not in self._installed:
            environment = Environment(self._fetcher.home, name)
            sets = filter(None, map(environment.recorded, environment.active_since(0)))
            self._installed[name] = [each for found in sets for each in locked_in(found).values()]
        return self._installed[name]

    def _claims(self, locked: LockedPlugin) -> set[str]:
        """Return a hash of each thing that an entry says about its origin.

        Each trust and rename is a claim of its own, so that dropping one needs no new check.
        """
        resolved = locked.resolved
        here = self._meaning_here(resolved_source_of(locked, self._fetcher.marketplaces))
        sources = resolved.marketplace.to_json(), resolved.source.to_json(), here
        origin = [str(locked.id), locked.digest, *sources, *resolved.revision, resolved.catalog]
        extras = ["", *locked.trusts, *(f"{old} {new}" for old, new in locked.renames)]
        return {fingerprint(canonical_json([*origin, extra]), 64) for extra in extras}

    def _meaning_here(self, resolved: ResolvedSource) -> str | None:
        """Return what makes the same lock entry another source in another project."""
        root, sources = self._fetcher.root, (resolved.marketplace, resolved.source)
        if isinstance(resolved.origin, LocalSource) and not resolved.is_live:
            return str((root / Path(resolved.origin.path).expanduser()).resolve())
        if any(isinstance(each, NpmSource) and not each.registry for each in sources):
            from plugman.sources.npm import project_registries

            return project_registries(root) or None
        return None

    @cached_property
    def _in_use(self) -> set[str]:
        return {*map(location_id, seed_folders()), *self._mirror}


class _Fetched(NamedTuple):
    """A plugin's files, fresh from a source."""

    files: VerifiedTree
    checked_against: str | None = None
    """What confirmed the entry's provenance, if that was checked just now."""


@frozen
class Fetcher:
    """Gets plugins from the cache, else from a seed, else from the policy-checked index."""

    home: Home
    root: Path
    """Where relative paths start."""
    policy: ProjectPolicy
    reporter: Reporter
    offline: bool = False
    cutoff: float | None = None
    """Anything published after this moment does not exist yet."""
    marketplaces: Mapping[str, MarketplaceSource] = field(default_factory=dict)
    _indexes: dict[float | None, "PolicyIndex"] = field(default_factory=dict)
    """By cutoff. Derived fetchers share them, so that nothing is fetched twice."""
    _expected: set[PluginId] = field(default_factory=set)

    @classmethod
    def bare(cls, state: ProjectState) -> "Fetcher":
        """Return a fetcher with the command's options alone, which needs no manifest."""
        root = state.project.root
        return cls(state.home, root, state.policy, state.reporter, state.offline, state.as_of)

    @classmethod
    def of(cls, state: ProjectState) -> "Fetcher":
        """Return a fetcher with the manifest's marketplaces and `minimum-age`."""
        manifest, cutoff = state.manifest, state.as_of
        if cutoff is None and manifest.minimum_age:
            cutoff = time.time() - manifest.minimum_age
        return cls.bare(state).with_cutoff(cutoff).with_marketplaces(manifest.marketplaces)

    def with_marketplaces(self, marketplaces: Mapping[str, MarketplaceSource]) -> "Fetcher":
        return replace(self, marketplaces=marketplaces)

    def with_cutoff(self, cutoff: float | None) -> "Fetcher":
        return replace(self, cutoff=cutoff)

    def with_new_index(self) -> "Fetcher":
        """Return a fetcher that remembers no catalog, and whose memory is freed with it."""
        return replace(self, _indexes={})

    def options(self, cutoff: float | None = None) -> FetchOptions:
        return FetchOptions(
            self.home, self.root, self.reporter, self.offline, cutoff, expected=self._expected
        )

    def expect(self, ids: Iterable[PluginId]) -> None:
        """Let these plugins be fetched with their catalog, unless some ban could rule one out."""
        if not self.policy.bans:
            self._expected.update(ids)

    @property
    def index(self) -> "PolicyIndex":
        """Upstream, or the mirror in front of it, opened on first use."""
        if self.cutoff not in self._indexes:
            # A command that finds everything in the cache opens no index.
            from plugman.sources.upstream import Upstream

            options = self.options(self.cutoff)
            index: PluginIndex = Upstream(options)
            if choice := self.policy.mirror:
                from plugman.sources.mirror import Mirror, Routed

                index = Routed(options, Mirror(options, choice), index, choice.fallback)
            self._indexes.setdefault(self.cutoff, PolicyIndex(index, self.policy))
        return self._indexes[self.cutoff]

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.home, self.reporter)

    def artifact(self, artifact: Artifact) -> Path:
        """Return a package's file, from a seed if one has it."""
        from plugman.store.seeds import seeded_artifact

        return seeded_artifact(artifact, self.reporter) or self.index.artifact(artifact)

    def pinned(self, locked: LockedPlugin) -> Pinned:
        return Pinned.of(resolved_source_of(locked, self.marketplaces), locked.digest)

    def cached(self, locked: LockedPlugin) -> VerifiedTree | None:
        """Return an entry's files if they need neither a fetch nor a check of their origin."""
        return self.cache.get(locked) if self.origins.is_checked(locked) else None

    def fetch(self, entries: Sequence[LockedPlugin]) -> dict[PluginId, VerifiedTree]:
        """Return these entries' files. An error about one has the bare reason as its cause."""
        with Missing() as missing:
            return self.fetch_available(entries, missing)

    def fetch_available(
        self, entries: Sequence[LockedPlugin], missing: Missing
    ) -> dict[PluginId, VerifiedTree]:
        """Like `fetch`, but note in `missing` what needs the network or the mirror lacks."""
        found = {}
        for locked in entries:
            if cached := self.cached(locked):
                self.reporter.detail(f"{locked}: from the cache")
                found[locked.id] = cached
        if rest := [locked for locked in entries if locked.id not in found]:
            found |= self._fill_cache(rest, missing)
        return found

    def has_checked_origins(self, entries: Iterable[LockedPlugin]) -> bool:
        """Return whether `check_origins` would have nothing to ask."""
        return all(map(self.origins.is_checked, entries))

    def check_origins(self, entries: Iterable[LockedPlugin]) -> None:
        """Refuse what fetching these entries would refuse, when their files are not needed."""
        self.fetch([e for e in entries if not self.origins.is_checked(e)])

    def confirm(self, locked: LockedPlugin) -> None:
        """Raise unless an entry's source holds these very files, whatever a seed may say."""
        if self.origins.is_confirmed(locked):
            return
        self.check_provenance(locked, self.index)
        with self.cache.batch() as batch:
            self.download(self.pinned(locked), lambda got: self.cache.put(locked, got.tree, batch))
        self.origins.record(locked, self.origins.asked)

    def check_provenance(self, locked: LockedPlugin, catalogs: Catalogs) -> None:
        if doubt := check_listed(catalogs, self.pinned(locked), locked.trusts):
            self.reporter.warn(f"the origin of {locked} is unverifiable: {doubt}")

    def download(self, resolved: ResolvedSource, store: Callable[[Extracted], _T]) -> _T:
        """Fetch a plugin and pass it to `store`, which raises `WrongDigest` for other files."""
        index = self.index
        hint = f"run `plugman update {resolved.id}` to lock what upstream has now"
        try:
            return store(index.content(resolved))
        except WrongDigest as error:
            message = f"what upstream sent is not what was locked: {error.message}"
            raise NotPublished(message, hint) from None
        except Gone as error:
            # After a force-push the same bytes are often still there, under another commit.
            with suppress(PlugmanError):
                marketplace = index.marketplace(resolved.id.marketplace, resolved.marketplace)
                if entry := marketplace.catalog.entry(resolved.id.name):
                    current = index.current(marketplace, entry)
                    if isinstance(resolved, Pinned):
                        current = Pinned.of(current, resolved.digest)
                    return store(index.content(current))
            if isinstance(error, NotMirrored):
                raise
            raise Gone(error.message, hint) from None

    @cached_property
    def origins(self) -> CheckedOrigins:
        return CheckedOrigins(self)

    def _fill_cache(
        self, entries: Sequence[LockedPlugin], missing: Missing
    ) -> dict[PluginId, VerifiedTree]:
        """Cache these entries from the built-ins, else the seeds, else the index."""
        found: dict[PluginId, _Fetched] = {}
        with self.cache.batch() as batch:
            for locked in entries:
                if locked.id in BUILTINS:
                    tree = BUILTINS[locked.id].tree()
                    found[locked.id] = _Fetched(self.cache.put(locked, tree, batch))
            for seed in self._seeds():
                for locked in entries:
                    if locked.id not in found and (hit := self._from_seed(seed, locked, batch)):
                        found[locked.id] = _Fetched(hit, location_id(seed.folder))
            if rest := [locked for locked in entries if locked.id not in found]:
                found |= self._from_index(rest, batch, missing)
        for locked in entries:
            if locked.id in found and (source := found[locked.id].checked_against):
                self.origins.record(locked, source)
        return {id: each.files for id, each in found.items()}

    def _seeds(self) -> list["Seed"]:
        # Anyone can build a seed, so none stands in for a mirror that policy requires.
        if not seed_folders() or (self.policy.mirror and self.policy.mirror.required_by):
            return []
        from plugman.store.seeds import configured_seeds

        return configured_seeds(self.reporter)

    def _from_seed(self, seed: "Seed", locked: LockedPlugin, batch: Batch) -> VerifiedTree | None:
        try:
            for hit in seed.hits(locked):
                for tree in hit.readings:
                    with suppress(Invalid):
                        files = self.cache.put(locked, tree, batch)
                        self.reporter.detail(f"{locked}: from the seed `{seed.folder}`")
                        return files
                if hit.claims_to_match:
                    why = "it is damaged or differs from the lock"
                    self.reporter.warn(f"passed over {locked} in `{hit.folder}`: {why}")
        except PermissionError as error:
            self.reporter.warn(f"passed over {locked} in `{seed.folder}`: {error}")
        return None

    def _from_index(
        self, entries: list[LockedPlugin], batch: Batch, missing: Missing
    ) -> dict[PluginId, _Fetched]:
        """Check each entry against its catalog, then download it into the batch."""
        index, mirror, origins = self.index, self.policy.mirror, self.origins
        fetched: dict[PluginId, _Fetched] = {}

        @contextmanager
        def attempt(locked: LockedPlugin) -> Iterator[None]:
            is_unchecked = self.cache.folder(locked).exists() and not origins.was_checked(locked)
            note = " (its files are cached, but not from the origin that the lock names)"
            with missing.noting(f"{locked}{note}" if is_unchecked else locked):
                try:
                    yield
                except PlugmanError as error:
                    is_denial = isinstance(error, NotMirrored | NotListed | NotPublished)
                    is_local = locked.resolved.origin.is_read_in_place
                    if is_denial and mirror and mirror.required_by and not is_local:
                        origins.record(locked, f"not-{origins.asked}")
                    # A check against a seed or mirror that has gone holds until a source answers.
                    may_reuse = _is_no_answer(error) and origins.was_checked(locked)
                    if not may_reuse or not (cached := self.cache.get(locked)):
                        raise error.within(f"cannot install {locked}") from error
                    fetched[locked.id] = _Fetched(cached)

        def store(locked: LockedPlugin, content: Extracted) -> _Fetched:
            files = self.cache.put(locked, content.tree, batch)
            origin = "the mirror" if isinstance(content, Mirrored) else self.pinned(locked).origin
            self.reporter.detail(f"{locked}: from {origin}")
            return _Fetched(files, origins.asked)

        with self._arriving(entries) as groups:
            for locked in chain.from_iterable(groups):
                with attempt(locked):
                    self.check_provenance(locked, index)
                    fetched[locked.id] = self.download(self.pinned(locked), partial(store, locked))
        return fetched

    def _arriving(
        self, entries: list[LockedPlugin]
    ) -> AbstractContextManager[Iterator[list[LockedPlugin]]]:
        """Start every fetch at once, and give the entries of each source when it has answered.

        This is only for speed: a failure waits until that entry is checked and downloaded.
        """
        from plugman.system.threads import Memo, started

        index, mirror, once = self.index, self.policy.mirror, Memo()
        pins = {locked.id: self.pinned(locked) for locked in entries}
        groups: dict[str, list[LockedPlugin]] = {}
        if not mirror:
            groups = {each.marketplace.fetched_from: [] for each in pins.values()}
        catalogs = set(groups)
        for locked in entries:
            place = "" if mirror else pins[locked.id].origin.fetched_from
            groups.setdefault(place, []).append(locked)

        def fetch_catalogs(place: str) -> None:
            listed = [each for each in pins.values() if each.marketplace.fetched_from == place]
            # What lies in the marketplace itself comes in one fetch with the catalog.
            index.prefetch(each for each in listed if each.source.is_relative)
            for each in listed:
                with suppress(PlugmanError):
                    index.marketplace(each.id.marketplace, each.marketplace, each.catalog_revision)

        def fetch(place: str) -> list[LockedPlugin]:
            outside = [e for e in groups[place] if mirror or not e.resolved.source.is_relative]
            if place in catalogs:
                once(place, partial(fetch_catalogs, place))
            else:
                index.fetch_ahead([pins[each.id] for each in outside])
            listed = []
            for locked in outside:
                if (catalog := pins[locked.id].marketplace.fetched_from) in catalogs:
                    once(catalog, partial(fetch_catalogs, catalog))
                with suppress(PlugmanError):
                    check_listed(index, pins[locked.id], locked.trusts)
                    listed.append(pins[locked.id])
            index.prefetch(listed)
            return groups[place]

        return started(fetch, groups)


def _is_no_answer(error: PlugmanError) -> bool:
    """Return whether a source failed to answer, as opposed to denying that it has the files."""
    is_denial = isinstance(error, Gone) and not isinstance(error, NotMirrored)
    return isinstance(error, Unreachable) and not is_denial


class PolicyIndex:
    """A `PluginIndex` that checks policy before it fetches anything."""

    def __init__(self, index: PluginIndex, policy: ProjectPolicy) -> None:
        self._index = index
        self._policy = policy
        self._own_names: dict[str, str] = {}
        """What each catalog calls itself, so that adding it under another name evades no rule."""

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        """Return a catalog. One with no name is judged by the name that it gives itself."""
        _refuse(marketplace_violations(self._policy, name, source))
        found = self._index.marketplace(name, source, at)
        if not name:
            _refuse(marketplace_violations(self._policy, found.catalog.name, source))
        self._own_names[name] = found.catalog.name
        return found

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        _refuse(self._violations(PluginId(entry.name, marketplace.name), marketplace.source))
        return self._index.current(marketplace, entry)

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, reach: SearchDepth
    ) -> list[Release]:
        _refuse(self._violations(PluginId(entry.name, marketplace.name), marketplace.source))
        return self._index.releases(marketplace, entry, reach)

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        self._index.prefetch(
            o for o in resolved_sources if not self._violations(o.id, o.marketplace)
        )

    def fetch_ahead(self, together: Sequence[ResolvedSource]) -> None:
        """Call `Upstream.fetch_ahead`, unless a catalog could show that policy forbids a plugin."""
        from plugman.sources.upstream import Upstream

        is_restricted = self._policy.bans or any(
            rules.blocked_marketplaces or rules.allowed_marketplaces is not None
            for rules in self._policy.rules.layers
        )
        if isinstance(self._index, Upstream) and not is_restricted:
            self._index.fetch_ahead(
                [e for e in together if not self._violations(e.id, e.marketplace)]
            )

    def content(self, resolved: ResolvedSource) -> Extracted:
        _refuse(self._violations(resolved.id, resolved.marketplace))
        return self._index.content(resolved)

    def artifact(self, artifact: Artifact) -> Path:
        return self._index.artifact(artifact)

    def packages(self, request: PackageRequest) -> "LockedPackage":
        return self._index.packages(request)

    def _violations(self, id: PluginId, source: MarketplaceSource) -> list[Diagnostic]:
        own_id = PluginId(id.name, self._own_names.get(id.marketplace, id.marketplace))
        bans = self._policy.bans
        return (
            marketplace_violations(self._policy, id.marketplace, source)
            or ban_violations(id, bans.judge_id(id))
            or ban_violations(own_id, bans.judge_id(own_id, blocked_only=True))
        )


def _refuse(problems: list[Diagnostic]) -> None:
    if problems:
        raise refusal(problems)
