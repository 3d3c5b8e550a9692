"""The index that goes to the publishers themselves."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plugman.model.catalog import CATALOG_PATH, Catalog, CatalogEntry, ResolvedSource, Revision
from plugman.model.digest import Artifact, kept_in_memory, plugin_digest, with_locked_modes
from plugman.model.folders import measure
from plugman.model.ids import SearchDepth, is_version, precedence
from plugman.model.sources import (
    GitSource,
    InlineSource,
    LocalSource,
    MarketplaceSource,
    NpmSource,
    PluginSource,
    Source,
    TarballSource,
)
from plugman.model.trees import (
    File,
    Folder,
    extract,
    find_file,
    find_folder,
    join,
    name_some,
    nest,
    walk,
)
from plugman.model.urls import origin_of
from plugman.plugin.components import remote_bundles
from plugman.plugin.launchers import PackageRequest
from plugman.plugin.plugin import MANIFEST_PATH, OTHER_MANIFESTS, Plugin, declared_version
from plugman.project.lock import Lockfile, parse_lock
from plugman.sources.base import (
    Backend,
    Extracted,
    FetchOptions,
    Marketplace,
    Pinned,
    Release,
    Revisions,
)
from plugman.sources.git_backend import (
    GitBackend,
    GitFolder,
    prefetch,
    read_ahead,
    unnamed_submodules,
    unused_submodules,
)
from plugman.sources.layout import (
    Arranged,
    Layout,
    direct_plugin,
    find_layout,
    usual_files,
    with_linked_files,
)
from plugman.store.cache import save_catalog, saved_catalog
from plugman.store.home import Home
from plugman.store.project import Project
from plugman.system import limits
from plugman.system.documents import Json, parse_json_object
from plugman.system.errors import Invalid, Offline, PlugmanError, Reporter, Unreachable
from plugman.system.text import show_age
from plugman.system.threads import Memo, in_parallel

if TYPE_CHECKING:
    from plugman.project.launched import LockedPackage
    from plugman.sources.http import HttpBackend
    from plugman.sources.npm import Registries
    from plugman.sources.pypi import PythonIndex


_Declarations = tuple[File | None, Json]
"""A plugin's plugin.json at one revision, and its entry's fields then."""


class InlineBackend(Backend[InlineSource]):
    """Serves a catalog that is written out in the manifest."""

    def latest(self, source: InlineSource, whole: bool) -> Revision:
        return Revision()

    def root(self, source: InlineSource, revision: Revision, whole: bool) -> Folder:
        return nest({CATALOG_PATH: File.of(source.as_written.encode())})


class Upstream:
    """The `PluginIndex` that fetches from each kind of source through its `Backend`."""

    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._git = GitBackend(options)
        self._memo = Memo()

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        self._options.credentials.learn_marketplace(source)
        if at is None:
            at = self._memo(("latest", source), partial(self._latest_catalog, name, source))
        return Marketplace(name, source, at, self._catalog(source, at))

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        if entry.source.is_relative:
            return marketplace.resolve(entry, marketplace.revision)
        source = _allowed_origin(marketplace.source, entry.source)
        latest = partial(self.backend(source).latest, source, not source.folder)
        return marketplace.resolve(entry, self._memo(("current", source), latest))

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, depth: SearchDepth
    ) -> list[Release]:
        source = _allowed_origin(marketplace.source, entry.source)
        if depth is SearchDepth.COPIES:
            return list(islice(self._copies(marketplace, entry, source), limits.OLDER_COPIES))
        revisions = partial(self.backend(source).revisions, source, entry.name)
        claims: Revisions
        if source.is_package and entry.source.is_relative:
            # The versions of a marketplace's package are its history, not its plugins' releases.
            past = revisions(SearchDepth.RELEASES)
            claims = [(None, each) for _, each in past if depth is SearchDepth.HISTORY]
        else:
            claims = revisions(depth)
        if depth in (SearchDepth.OTHER_TAGS, SearchDepth.HISTORY):
            claims = self._confirmed(claims, entry, source)
        newest: dict[str, Revision] = {}
        for version, revision in claims:
            if version and (is_version(version) or depth is SearchDepth.COMMITS):
                newest.setdefault(version, revision)
        return [
            Release(version, partial(self._released, marketplace, entry, revision), revision)
            for version, revision in newest.items()
        ]

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        def fetch_all(together: list[ResolvedSource]) -> None:
            with suppress(PlugmanError):
                places = []
                for each in together:
                    with suppress(Invalid):
                        everything, spare = self._everything(each)
                        if not spare:
                            places.append((_arranged(each, everything).root, each.source.folder))
                # The first round brings the links; the second, what they lead to.
                files = [file for place in places for file in _files_in(*place)]
                first = together[0]
                if first.source.is_relative:
                    # A lock entry is checked against its catalog, which can share the fetch.
                    files.append(self._layout(first.marketplace, first.revision).catalog)
                prefetch(files)
                if any(file.kind == "link" for file in files):
                    prefetch(file for place in places for file in extract(*place)[0].values())

        by_place = defaultdict[str, list[ResolvedSource]](list)
        for resolved in resolved_sources:
            by_place[resolved.origin.fetched_from].append(resolved)
        in_parallel(fetch_all, by_place.values())

    def fetch_ahead(self, together: Sequence[ResolvedSource]) -> None:
        """Fetch plugins of one git repository before their catalogs are known to list them.

        A lock may lie, so this contacts only the server of the plugin's own marketplace, follows
        no submodule, and asks the user for no login.
        """
        plugins = [each for each in together if _is_on_catalogs_server(each)]
        if not plugins:
            return
        files, repository = [], self._git.repository(plugins[0].origin.fetched_from)
        with suppress(PlugmanError), repository.without_prompts():
            for each in plugins:
                assert isinstance(each.origin, GitSource)
                root = self._git.root(each.origin, each.revision, whole=not each.source.folder)
                files += _files_in(root.without_submodules(), each.source.folder)
            prefetch(files)

    def content(self, resolved: ResolvedSource) -> Extracted:
        content = self._memo(("files", resolved), partial(self._choose_reading, resolved))
        read_ahead(content.tree.values())
        return content

    def artifact(self, artifact: Artifact) -> Path:
        if artifact.kind == "pypi":
            return self._memo(artifact, lambda: self._python_index.wheel(artifact))
        return self._memo(artifact, lambda: self._registries.dependency(artifact))

    def packages(self, request: PackageRequest) -> "LockedPackage":
        def resolve() -> "LockedPackage":
            if request.kind == "pypi":
                return self._python_index.resolve(request)
            from plugman.sources import npm_tree as npm

            return npm.resolve(request, self._options, self.artifact)

        return self._memo(("packages", request), resolve)

    def contradictions(self, locked: "LockedPackage") -> list[str]:
        """List how a locked package tree differs from what its registry has published."""
        request = locked.request.with_versions(locked.chosen)
        if request.kind == "pypi":
            return list(self._python_index.contradictions(request, locked))
        from plugman.sources import npm_tree as npm

        return list(npm.contradictions(request, locked, self.artifact))

    @property
    def _registries(self) -> "Registries":
        from plugman.sources.npm import Registries

        return self._memo("registries", partial(Registries, self._options))

    @property
    def _python_index(self) -> "PythonIndex":
        from plugman.sources.pypi import PythonIndex

        return self._memo("python", partial(PythonIndex, self._options, self._git))

    def backend(self, source: Source) -> Backend[Any]:
        """Return the backend for this kind of source, importing it on first use."""
        match source:
            case GitSource():
                return self._git
            case InlineSource():
                return InlineBackend()
            case LocalSource():
                from plugman.sources.local import LocalBackend

                return self._memo("local", partial(LocalBackend, self._options, self._git))
            case NpmSource():
                from plugman.sources.npm import NpmBackend

                return NpmBackend(self._options, self._registries)
            case TarballSource():
                from plugman.sources.npm import TarballBackend

                return TarballBackend(self._options, self._registries)
        return self._http

    @property
    def _http(self) -> "HttpBackend":
        from plugman.sources.http import HttpBackend

        return self._memo("http", partial(HttpBackend, self._options))

    def _root(self, source: Source, revision: Revision, whole: bool = False) -> Folder:
        read = partial(self.backend(source).root, source, revision, whole)
        return self._memo(("root", source, revision), read)

    def _layout(self, source: MarketplaceSource, revision: Revision) -> Layout:
        return find_layout(source, self._root(source, revision))

    def _latest_catalog(self, name: str, source: MarketplaceSource) -> Revision:
        """Return a marketplace's newest revision, and save its catalog for use offline."""
        options = self._options
        is_cached = not source.is_read_in_place and options.cutoff is None
        saved = saved_catalog(options.home, source) if is_cached and options.offline else None
        if saved and not source.is_local:
            age = show_age(time.time() - saved.fetched_at)
            options.reporter.note(f"offline: using the catalog of {source} as fetched {age} ago")
            return saved.revision
        revision = self.backend(source).latest(source, False)
        self._prefetch_expected(name, source, revision)
        self._catalog(source, revision)
        if is_cached:
            data = self._layout(source, revision).catalog.read()
            save_catalog(options.home, source, revision, data)
        return revision

    def _prefetch_expected(self, name: str, source: MarketplaceSource, revision: Revision) -> None:
        """Fetch the likely folders of the expected plugins together with the catalog."""
        names = [id.name for id in [*self._options.expected] if id.marketplace == name]
        if not (names and isinstance(source, GitSource) and not source.plugin):
            return
        with suppress(PlugmanError):
            layout = self._layout(source, revision)
            if isinstance(layout.root, GitFolder):
                root = layout.root.without_submodules()
                prefetch([layout.catalog, *(f for each in names for f in usual_files(root, each))])

    def _catalog(self, source: MarketplaceSource, revision: Revision) -> Catalog:
        def read() -> Catalog:
            layout = self._layout(source, revision)
            with Invalid.prefixed(f"in {source}", "its maintainer has to fix that"):
                catalog = Catalog.parse(layout.catalog.read(), layout.catalog_path)
            self._options.credentials.learn_catalog(catalog)
            return replace(catalog, has_files=source.has_files)

        return self._memo(("catalog", source, revision), read)

    def _confirmed(self, claims: Revisions, entry: CatalogEntry, source: Source) -> Revisions:
        """Return each revision with the version in its files, unless it claimed another."""
        revisions = [revision for _, revision in claims]
        found: list[_Declarations] = []
        by_catalog = entry.source.is_relative
        for root, listed in self._past(source, revisions, entry, by_catalog):
            if not by_catalog:
                found.append((_manifest(root, entry.source.folder), {}))
            elif listed and listed.source.is_relative:
                found.append((_manifest(root, listed.source.folder), listed.fields))
            else:
                found.append((None, {}))
        return [
            (version, revision)
            for (claimed, revision), version in zip(claims, _versions(found), strict=True)
            if claimed is None or precedence(claimed) == precedence(version)
        ]

    def _copies(
        self, marketplace: Marketplace, entry: CatalogEntry, origin: Source
    ) -> Iterator[Release]:
        """Yield each distinct copy in history: the catalog's, unless the entry follows a branch."""
        by_catalog = entry.source.is_relative or bool(entry.source.sha)
        source = marketplace.source if by_catalog else origin
        history = self.backend(source).revisions(source, entry.name, SearchDepth.HISTORY)
        revisions = [revision for _, revision in history]

        def offered(listed: CatalogEntry, revision: Revision) -> ResolvedSource:
            if not by_catalog:
                return marketplace.resolve(listed, revision)
            return self.current(
                self.marketplace(marketplace.name, marketplace.source, revision), listed
            )

        found = self._past(source, revisions, entry, by_catalog)
        seen = set()
        for revision, (root, listed) in zip(revisions, found, strict=True):
            if listed is None:
                continue
            is_here = listed.source.is_relative or not by_catalog
            folder = find_folder(root, listed.source.folder) if is_here else None
            files = folder.tree_id if isinstance(folder, GitFolder) else listed.source.sha
            if (files, listed.declarations()) not in seen:
                seen.add((files, listed.declarations()))
                yield Release(revision.label or "", partial(offered, listed, revision), revision)

    def _past(
        self, source: Source, revisions: Sequence[Revision], entry: CatalogEntry, by_catalog: bool
    ) -> Iterator[tuple[Folder, CatalogEntry | None]]:
        """Yield each revision's files in turn, since a long history's trees would fill the memory.

        With them comes `entry`, or if `by_catalog`, the plugin's entry in that revision's catalog.
        """
        root_at = partial(self.backend(source).root, source, whole=False)
        if not by_catalog:
            yield from ((root_at(each), entry) for each in revisions)
            return

        def layout_at(revision: Revision) -> Layout | None:
            with suppress(Invalid):
                return find_layout(source, root_at(revision))
            return None

        catalogs = (layout.catalog for layout in map(layout_at, revisions) if layout)
        self._memo(("catalogs", source, *revisions), partial(prefetch, catalogs))
        entries: dict[Any, CatalogEntry | None] = {}
        for layout in map(layout_at, revisions):
            if layout and layout.catalog.key not in entries:
                entries[layout.catalog.key] = _entry(layout, entry.name)
            yield (layout.root, entries[layout.catalog.key]) if layout else ({}, None)

    def _released(
        self, marketplace: Marketplace, entry: CatalogEntry, revision: Revision
    ) -> ResolvedSource:
        """Resolve a plugin at a release, by the catalog of that time if it lies inside."""
        if not entry.source.is_relative:
            # The entry's version is that of the copy it points at.
            return marketplace.resolve(entry, revision, versioned=False)
        then = self.marketplace(marketplace.name, marketplace.source, revision)
        listed = then.catalog.entry(entry.name)
        if listed is None or not listed.source.is_relative:
            raise Invalid(f"the catalog at {revision.tag or revision.label} does not hold it")
        return then.resolve(listed, revision)

    def _choose_reading(self, resolved: ResolvedSource) -> Extracted:
        """Return a plugin's files. A lock's digest may choose another reading than the usual.

        The others lack submodules that could not be fetched, or are as plugman 0.2 read a
        direct source.
        """
        whole, spare = self._everything(resolved)
        lean = whole.without(spare) if spare and isinstance(whole, GitFolder) else whole
        if isinstance(resolved, Pinned):
            others = [(lean, False)] if spare else []
            others += [(whole, True)] if resolved.marketplace.plugin else []
            for everything, as_in_0_2 in others:
                with suppress(Invalid):
                    other = self._read(resolved, everything, as_in_0_2=as_in_0_2)
                    tree = with_locked_modes(other.tree, resolved.entry, resolved.digest)
                    if plugin_digest(measure(tree), resolved.entry) == resolved.digest:
                        return other
            if not spare:
                # The resolver may have read and hashed these very files.
                return self.content(resolved.without_digest())
        try:
            return self._read(resolved, whole)
        except Unreachable as error:
            if not spare or isinstance(error, Offline) or isinstance(resolved, Pinned):
                raise
            tree, warnings = self._read(resolved, lean)
            why = f"left out {name_some(spare)}, which it does not use: {error.message}"
            return Extracted(tree, [*warnings, why])

    def _read(
        self, resolved: ResolvedSource, everything: Folder, *, as_in_0_2: bool = False
    ) -> Extracted:
        """Cut a plugin out of its source's files, and fetch its content."""
        plugin = _arranged(resolved, everything, 1 if as_in_0_2 else limits.PATH_DEPTH)
        prefetch(_files_in(plugin.root, resolved.source.folder))
        tree, warnings = extract(plugin.root, resolved.source.folder)
        if plugin.moved and not as_in_0_2:
            origins = {n: join(resolved.marketplace.folder, p) for n, p in plugin.moved.items()}
            tree, missed = with_linked_files(tree, origins, everything)
            warnings += missed
        prefetch(tree.values())
        # Whoever reads a malformed plugin next says what is wrong with it.
        with suppress(Invalid):
            # A bundle's URL becomes one of the files, so that the digest pins it.
            for at, url in remote_bundles(Plugin(resolved.id, tree, resolved.entry)).items():
                tree = {**tree, at: self._http.zip_file(url)}
        return Extracted(kept_in_memory(tree), [*plugin.warnings, *warnings])

    def _everything(self, resolved: ResolvedSource) -> tuple[Folder, list[str]]:
        """Return all that a plugin's source holds, but for large submodules that it cannot use.

        With it come the submodules that the plugin can do without, should one be unreachable.
        """

        def read() -> tuple[Folder, list[str]]:
            origin = _allowed_origin(resolved.marketplace, resolved.source)
            is_whole = not resolved.source.is_relative and not resolved.source.folder
            root = self._root(origin, resolved.revision, whole=is_whole)
            if not isinstance(root, GitFolder) or not _is_at_root(resolved):
                return root, []
            unused = unused_submodules(root, resolved.entry)
            for each in unused:
                note = f"{resolved.id}: left out the unused submodule `{each}`"
                self._options.reporter.note(note)
            root = root.without(unused) if unused else root
            return root, unnamed_submodules(root, resolved.entry)

        return self._memo(("everything", resolved), read)


def _arranged(
    resolved: ResolvedSource, everything: Folder, depth: int = limits.PATH_DEPTH
) -> Arranged:
    """Return the folder that a plugin's path starts at, and that its links may not leave."""
    if not resolved.source.is_relative:
        return Arranged(everything)
    marketplace = resolved.marketplace
    root = find_layout(marketplace, everything).root
    return direct_plugin(marketplace, root, depth) if marketplace.plugin else Arranged(root)


def _is_on_catalogs_server(resolved: ResolvedSource) -> bool:
    """Return whether a plugin and its marketplace are git repositories on one web server."""
    sources = resolved.origin, resolved.marketplace
    web = [s.url for s in sources if isinstance(s, GitSource) and s.url.startswith("https://")]
    return len(web) == 2 and origin_of(web[0]) == origin_of(web[1])


def _is_at_root(resolved: ResolvedSource) -> bool:
    """Return whether a plugin is the whole of its source, and not a folder in it."""
    above = resolved.marketplace.folder if resolved.source.is_relative else ""
    return not resolved.source.folder and (not above or above.endswith(".json"))


def _files_in(root: Folder, path: str) -> list[File]:
    """List a folder's files for fetching. `extract` reports a folder that cannot be listed."""
    with suppress(Invalid):
        return [file for _, file in walk(find_folder(root, path) or {})]
    return []


def _allowed_origin(marketplace: MarketplaceSource, source: PluginSource) -> Source:
    """Return the source of a plugin's files, refusing a local one in a remote catalog."""
    if source.is_local and not marketplace.is_local:
        raise Invalid(f"a remote catalog cannot point at `{source}`, which is on this machine")
    return source.origin(marketplace)


def _manifest(root: Folder, plugin: str) -> File | None:
    files = (find_file(root, join(plugin, path)) for path in (MANIFEST_PATH, *OTHER_MANIFESTS))
    return next(filter(None, files), None)


def _entry(layout: Layout, name: str) -> CatalogEntry | None:
    catalog = layout.catalog.read()
    with suppress(Invalid):
        if f'"{name}"'.encode() in catalog:
            return Catalog.parse(catalog, layout.catalog_path).entry(name)
    return None


def _versions(found: list[_Declarations]) -> list[str | None]:
    """Return the version that each revision declares, with one fetch for all the manifests."""
    files = {file.key: file for file, _ in found if file}
    prefetch(files.values())
    manifests = {}
    for key, file in files.items():
        with suppress(Invalid):
            manifests[key] = parse_json_object(file.read(), MANIFEST_PATH)
    return [declared_version(manifests.get(file and file.key), entry) for file, entry in found]


def read_with_own_plugins(home: Home, project: Project, data: bytes, where: str) -> Lockfile:
    """Parse a lock, and read the plugins that it leaves to git from the working tree."""
    from plugman.sources.local import as_in_working_tree, is_pinned_by_git

    index = Upstream(FetchOptions(home, project.root, Reporter(), offline=True))
    return {
        id: as_in_working_tree(index, each) if is_pinned_by_git(project, each) else each
        for id, each in parse_lock(data, where).items()
    }
