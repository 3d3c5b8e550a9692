"""Looking up plugins and packages in a mirror, and choosing between the mirror and upstream."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar

from plugman.model.catalog import CatalogEntry, ResolvedSource, Revision
from plugman.model.digest import Artifact
from plugman.model.ids import Banned, PluginId, SearchDepth, check_name, precedence
from plugman.model.sources import (
    KINDS,
    MarketplaceSource,
    PluginSource,
    Source,
    parse_marketplace_source,
    parse_plugin_source,
)
from plugman.plugin.launchers import PackageRequest
from plugman.project.launched import LockedPackage
from plugman.sources.base import (
    Extracted,
    FetchOptions,
    Marketplace,
    Mirrored,
    Pinned,
    PluginIndex,
    Release,
)
from plugman.sources.layout import read_sources
from plugman.sources.mirror_records import (
    Copy,
    LaunchRecord,
    MarketplaceRecord,
    MirrorIndex,
    MirrorRecord,
    Pointer,
    VersionList,
    catalog_bytes,
    plugin_key,
    source_key,
)
from plugman.sources.mirror_site import ClientSite, MissingFile
from plugman.store.cache import save_catalog
from plugman.store.home import MirrorChoice
from plugman.system.errors import Gone, Invalid, NotMirrored, Offline, PlugmanError, Unreachable
from plugman.system.threads import Memo, in_parallel

_T = TypeVar("_T")
_R = TypeVar("_R", bound=MirrorRecord)
_LOCK_ELSEWHERE = "make the lock where upstream can be reached and have it mirrored"


class Mirror:
    """An index that gives the answer that upstream gave when the mirror was built, or none."""

    def __init__(self, options: FetchOptions, choice: MirrorChoice) -> None:
        self._options = options
        self._choice = choice
        self._site = ClientSite(options, choice)
        self._files = self._site.files
        self._memo = Memo()

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        record = self._record(source)
        self._site.warn_if_expired(self._options.reporter)
        revision = at if at and at.label else record.latest
        hashed = None if revision is None else record.catalogs.get(revision.label or "")
        if revision is None or hashed is None:
            raise self._lacks(
                f"the catalog of {source}{f' at {at.label}' if at and at.label else ''}"
            )
        catalog = self._memo(("catalog", hashed), partial(self._files.catalog, hashed))
        if at is None and not source.is_local:
            home = self._options.home
            self._memo(
                ("saved", source),
                lambda: save_catalog(home, source, revision, catalog_bytes(catalog)),
            )
        catalog = replace(catalog, has_files=source.has_files)
        return Marketplace(name, source, revision, catalog)

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        self._check_can_choose()
        pointer = self._current(marketplace.source, marketplace.revision, entry.name, entry.source)
        revision = self._revision(pointer, f"the current copy of {entry.name}@{marketplace.name}")
        return marketplace.resolve(entry, revision)

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, depth: SearchDepth
    ) -> list[Release]:
        self._check_can_choose()
        id = PluginId(entry.name, marketplace.name)
        if depth is SearchDepth.COPIES and not self._choice.fallback:
            return self._copies(marketplace, entry)
        if depth is not SearchDepth.RELEASES:
            raise self._refusal(
                f"no release of {id} in the mirror fits, and the mirror has no history to search",
                _LOCK_ELSEWHERE,
            )
        origin = entry.source.origin(marketplace.source)
        versions = self._versions(origin, entry.name)
        if source_key(origin) not in versions.releases:
            raise self._lacks(f"the releases of {id}")

        def released(version: str, pointer: Pointer) -> ResolvedSource:
            revision = self._revision(pointer, f"{id} {version}")
            if not entry.source.is_relative:
                return marketplace.resolve(entry, revision, versioned=False)
            copy = versions.copies.get(pointer.digest or "")
            if copy is None:
                raise self._lacks(f"{id} {version}")
            source = parse_plugin_source(pointer.source)
            return ResolvedSource(
                id, marketplace.source, source, revision, revision.label, copy.entry
            )

        found = versions.releases[source_key(origin)].items()
        return [Release(version, partial(released, version, each)) for version, each in found]

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        in_parallel(self.serves, resolved_sources)

    def serves(self, resolved: ResolvedSource) -> bool:
        """Fetch a plugin's files, and return whether that worked."""
        with suppress(PlugmanError):
            self.content(resolved)
            return True
        return False

    def content(self, resolved: ResolvedSource) -> Extracted:
        versions = self._versions(resolved.origin, resolved.id.name)
        pointers = [
            self._current(
                resolved.marketplace, resolved.revision, resolved.id.name, resolved.source
            ),
            *versions.releases.get(source_key(resolved.origin), {}).values(),
        ]
        # Only upstream can peel a tag's id, so what it gave for that `sha` answers for any commit.
        is_approved = resolved.source.sha and not resolved.is_off_approved_commit
        if is_approved and pointers[0] and pointers[0].revision:
            resolved = replace(resolved, revision=pointers[0].revision)
        # What upstream had at that revision outranks what a lock says that it had.
        locked = resolved.digest if isinstance(resolved, Pinned) else ""
        digests = [*(each.digest for each in pointers if each and each.is_of(resolved)), locked]
        digests += (
            digest
            for digest, each in versions.copies.items()
            if not locked and (each.revision, each.entry) == (resolved.revision, resolved.entry)
        )
        digest = next((each for each in digests if each in versions.copies), None)
        if digest is None:
            error = self._lacks("this version of it")
            error.version = next((p.version for p in pointers if p and p.is_of(resolved)), None)
            raise error
        if locked in versions.copies and versions.copies[locked].is_rebundled(
            versions.copies[digest]
        ):
            digest = locked
        copy = versions.copies[digest]
        tree = self._memo(("tree", digest), partial(self._files.tree, digest, copy))
        return Mirrored(tree, copy.warnings)

    def artifact(self, artifact: Artifact) -> Path:
        kind, integrity = artifact.kind, artifact.integrity
        with suppress(MissingFile):
            if integrity := integrity or self._index().packages.get(str(artifact)):
                return self._memo((kind, integrity), partial(self._files.artifact, kind, integrity))
        if kind == "pypi":
            what = f"a wheel of `{artifact}` for this platform and Python"
            raise self._lacks(what, "mirror build --platform NAME --python VERSION")
        raise self._lacks(f"the {kind} package `{artifact}`")

    def packages(self, request: PackageRequest) -> LockedPackage:
        self._check_can_choose()
        if hashed := self._index().launches.get(str(request)):
            record = self._read(LaunchRecord, hashed)
            if record.fault:
                raise Invalid(record.fault, *record.hints)
            if record.tree:
                return LockedPackage.from_json(str(request), record.tree)
        raise self._lacks(f"the packages of `{request}`")

    def marketplaces(self) -> dict[str, MarketplaceSource]:
        """Return the remote marketplaces by name, leaving out any name that two of them have."""

        def named(key: str) -> tuple[str, MarketplaceSource] | None:
            with suppress(Invalid):
                record = self._read(MarketplaceRecord, self._index().marketplaces[key])
                if record.latest and (source := remote_source(record.source, key)):
                    return check_name(self.marketplace("", source).catalog.name), source
            return None

        found = list(filter(None, in_parallel(named, self._index().marketplaces)))
        uses = Counter(name for name, _ in found)
        return {name: source for name, source in found if uses[name] == 1}

    def offer(self, marketplace: MarketplaceSource, entry: CatalogEntry) -> Pointer | None:
        """Return what the mirror has of a plugin, without requesting the plugin's own record."""
        if plugin_key(entry.source.origin(marketplace), entry.name) not in self._index().plugins:
            return None
        inside = self._record(marketplace).current
        return inside.get(entry.name) if entry.source.is_relative else Pointer()

    def _copies(self, marketplace: Marketplace, entry: CatalogEntry) -> list[Release]:
        """List the untagged copies that the mirror holds, the newest first."""

        def offered(copy: Copy, revision: Revision) -> ResolvedSource:
            then = self.marketplace(marketplace.name, marketplace.source, copy.listed_at)
            if (listed := then.catalog.entry(entry.name)) is None:
                raise self._lacks(f"the catalog that listed {entry.name} at {revision.label}")
            return then.resolve(listed, revision)

        current = self._current(marketplace.source, marketplace.revision, entry.name, entry.source)
        if current and current.ban:
            return []  # The builder's policy, which the client cannot see, may ban these too.
        copies = self._versions(entry.source.origin(marketplace.source), entry.name).copies
        order = sorted(copies, key=lambda d: (precedence(copies[d].version), copies[d].serial))
        return [
            Release(digest, partial(offered, copies[digest], revision), revision)
            for digest in reversed(order)
            if (revision := copies[digest].revision)
        ]

    def _current(
        self, marketplace: MarketplaceSource, at: Revision, name: str, source: PluginSource
    ) -> Pointer | None:
        if not source.is_relative:
            origin = source.origin(marketplace)
            return self._versions(origin, name).current.get(source_key(origin))
        record = self._record(marketplace)
        return record.current.get(name) if record.latest == at else None

    def _index(self) -> MirrorIndex:
        return self._memo("index", self._site.index)

    def _record(self, source: MarketplaceSource) -> MarketplaceRecord:
        hashed = self._index().marketplaces.get(source_key(source))
        if hashed is None:
            raise self._lacks(f"the marketplace {source}")
        return self._read(MarketplaceRecord, hashed)

    def _versions(self, origin: Source, name: str) -> VersionList:
        hashed = self._index().plugins.get(plugin_key(origin, name))
        return self._read(VersionList, hashed) if hashed else VersionList(name=name)

    def _read(self, kind: type[_R], hashed: str) -> _R:
        return self._memo(hashed, partial(self._files.record, kind, hashed))

    def _check_can_choose(self) -> None:
        self._index()
        self._site.require_fresh()
        if self._options.cutoff is not None:
            raise self._refusal(
                "`minimum-age` and `--as-of` need history, which the mirror does not have",
                _LOCK_ELSEWHERE,
            )

    def _revision(self, pointer: Pointer | None, what: str) -> Revision:
        if pointer and pointer.ban:
            raise Banned(pointer.ban)
        if pointer and pointer.fault:
            raise Invalid(pointer.fault)
        if pointer is None or pointer.revision is None:
            raise self._lacks(what)
        return pointer.revision

    def _lacks(self, what: str, command: str = "mirror build") -> NotMirrored:
        hint = f"ask whoever maintains it to add that with `plugman {command}`"
        return self._refusal(f"the mirror does not have {what}", hint)

    def _refusal(self, message: str, hint: str) -> NotMirrored:
        """Return an error whose hint ends by saying whether upstream may be asked."""
        if origin := self._choice.required_by:
            hint += f"; `pluginMirror` in `{origin}` allows no other source"
        else:
            hint += ", or allow upstream with `PLUGMAN_MIRROR_FALLBACK=1`"
        return NotMirrored(message, hint)


def remote_source(text: str, key: str) -> MarketplaceSource | None:
    """Parse a source as a record spells it for people. The key tells the right reading."""
    address, _, detail = text.removesuffix(")").partition(" (")
    for kind in KINDS:
        with suppress(PlugmanError):
            fields = read_sources(address, kind)[0].to_json()
            fields |= {"registry" if kind == "npm" else "path": detail} if detail else {}
            source = parse_marketplace_source(fields)
            if source_key(source) == key and not source.is_local:
                return source
    return None


class Routed:
    """An index that asks the mirror first, and upstream about local folders or as a fallback."""

    def __init__(
        self, options: FetchOptions, mirror: Mirror, upstream: PluginIndex, fallback: bool
    ) -> None:
        self._options = options
        self._mirror = mirror
        self._upstream = upstream
        self._fallback = fallback

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        self._options.credentials.learn_marketplace(source)
        if at is None and self._fallback and self._options.cutoff is not None:
            return self._upstream.marketplace(name, source)
        return self._ask(source, lambda index: index.marketplace(name, source, at))

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        origin = entry.source.origin(marketplace.source)
        return self._ask(origin, lambda index: index.current(marketplace, entry))

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, depth: SearchDepth
    ) -> list[Release]:
        origin = entry.source.origin(marketplace.source)
        listed = dict[PluginIndex, dict[str, Release]]()

        def by_version(index: PluginIndex) -> dict[str, Release]:
            if index not in listed:
                found = index.releases(marketplace, entry, depth)
                listed[index] = {each.version: each for each in found}
            return listed[index]

        def resolved(version: str, index: PluginIndex) -> ResolvedSource:
            if version not in by_version(index):
                raise Gone(f"{origin} no longer has {entry.name} {version}")
            return by_version(index)[version].resolved()

        return [
            Release(version, partial(self._ask, origin, partial(resolved, version)))
            for version in self._ask(origin, by_version)
        ]

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        local, remote = list[ResolvedSource](), list[ResolvedSource]()
        for each in resolved_sources:
            (local if each.origin.is_read_in_place else remote).append(each)
        self._mirror.prefetch(remote)
        lacking = filterfalse(self._mirror.serves, remote if self._fallback else ())
        self._upstream.prefetch([*local, *lacking])

    def content(self, resolved: ResolvedSource) -> Extracted:
        return self._ask(resolved.origin, lambda index: index.content(resolved))

    def artifact(self, artifact: Artifact) -> Path:
        return self._ask(None, lambda index: index.artifact(artifact))

    def packages(self, request: PackageRequest) -> LockedPackage:
        return self._ask(None, lambda index: index.packages(request))

    def _ask(self, origin: Source | None, question: Callable[[PluginIndex], _T]) -> _T:
        if origin and origin.is_read_in_place:
            try:
                return question(self._upstream)
            except Unreachable:
                # A folder outside the project may be on the machine that built the mirror only.
                with suppress(Unreachable):
                    return question(self._mirror)
                raise
        try:
            return question(self._mirror)
        except Unreachable as error:
            if not self._fallback:
                raise
            quiet = isinstance(error, NotMirrored | Offline)
            tell = self._options.reporter.detail if quiet else self._options.reporter.warn
            tell(f"{error.message}; going upstream")
        return question(self._upstream)
