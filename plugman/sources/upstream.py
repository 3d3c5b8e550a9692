"""The supplier that goes to the publishers themselves."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from plugman.model.catalog import Catalog, CatalogEntry
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.plugin.node_lock import NodePackage
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import (
    GitSource,
    InlineSource,
    LocalSource,
    MarketplaceSource,
    NpmSource,
    RelativeSource,
    Source,
    UrlSource,
    is_local,
)
from plugman.model.text import show_age
from plugman.model.tree.files import File, Folder, walk
from plugman.model.tree.links import extract, find_folder
from plugman.model.versions import SearchDepth, is_version, precedence
from plugman.sources.backends import Backends
from plugman.sources.base import Content, FetchOptions, Marketplace, Release
from plugman.sources.git.submodules import unused_submodules
from plugman.sources.git.trees import GitFolder, prefetch
from plugman.sources.http.bundles import Bundles
from plugman.sources.layout import find_layout
from plugman.sources.versions import versions_in_marketplace, versions_in_repository
from plugman.store.catalogs import save_catalog, saved_catalog
from plugman.system.memo import Memo
from plugman.system.parallel import in_parallel


class Upstream:
    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._origins = Backends(options)
        self._bundles = Bundles(options)
        self._memo = Memo()

    def marketplace(
        self, name: str, source: MarketplaceSource, at: Revision | None = None
    ) -> Marketplace:
        self._options.credentials.learn_marketplace(source)
        if at is None:
            at = self._memo(("latest", source), partial(self._latest_catalog, source))
        return Marketplace(name, source, at, self._catalog(source, at))

    def current(self, marketplace: Marketplace, entry: CatalogEntry) -> ResolvedSource:
        source = entry.source
        if isinstance(source, RelativeSource):
            return _offer(marketplace, entry, marketplace.revision)
        _check_may_list(marketplace.source, source)
        latest = partial(self._origins.of(source).latest, source, _is_whole(source))
        return _offer(marketplace, entry, self._memo(("current", source), latest))

    def releases(
        self, marketplace: Marketplace, entry: CatalogEntry, reach: SearchDepth
    ) -> list[Release]:
        source = marketplace.source if isinstance(entry.source, RelativeSource) else entry.source
        _check_may_list(marketplace.source, source)
        claims: list[tuple[str | None, Revision]]
        if isinstance(source, NpmSource) and isinstance(entry.source, RelativeSource):
            # The versions of a marketplace's package are its history, not its plugins' releases.
            past = self._origins.of(source).revisions(source, entry.name, SearchDepth.RELEASES)
            claims = [(None, each) for _, each in past if reach is SearchDepth.HISTORY]
        else:
            claims = self._origins.of(source).revisions(source, entry.name, reach)
        if reach is not SearchDepth.RELEASES:
            claims = self._confirmed(claims, marketplace, entry, source)
        newest: dict[str, Revision] = {}
        for version, revision in claims:
            if version and is_version(version):
                newest.setdefault(version, revision)
        return [
            Release(version, partial(self._released, marketplace, entry, revision), revision)
            for version, revision in newest.items()
        ]

    def prefetch(self, resolved_sources: Iterable[ResolvedSource]) -> None:
        def fetch_all(together: list[ResolvedSource]) -> None:
            with suppress(PlugmanError):
                # The first round brings the links; the second, what they lead to.
                files = [file for resolved in together for file in self._own_files(resolved)]
                prefetch(files)
                if any(file.kind == "link" for file in files):
                    prefetch(
                        f for resolved in together for f in self._extract(resolved).tree.values()
                    )
                for resolved in together:
                    self._memo(("fetched", resolved), lambda: None)

        by_place = defaultdict[str, list[ResolvedSource]](list)
        for resolved in resolved_sources:
            by_place[getattr(resolved.origin, "url", resolved.origin.place)].append(resolved)
        in_parallel(fetch_all, by_place.values())

    def content(self, resolved: ResolvedSource) -> Content:
        def fetch() -> None:
            prefetch(self._own_files(resolved))
            prefetch(self._extract(resolved).tree.values())

        self._memo(("fetched", resolved), fetch)
        tree, warnings = self._extract(resolved)
        return Content(self._bundles.added_to(tree, resolved), warnings)

    def node_package(self, package: NodePackage) -> Path:
        return self._memo(package, partial(self._origins.registries.dependency, package))

    def _root(self, source: Source, revision: Revision, whole: bool = False) -> Folder:
        read = partial(self._origins.of(source).root, source, revision, whole)
        return self._memo(("root", source, revision), read)

    def _latest_catalog(self, source: MarketplaceSource) -> Revision:
        options = self._options
        keeps_copy = not isinstance(source, LocalSource | InlineSource) and options.cutoff is None
        saved = saved_catalog(options.home, source) if keeps_copy and options.offline else None
        if saved and not is_local(source):
            age = show_age(time.time() - saved.fetched_at)
            options.reporter.note(f"offline: using the catalog of {source} as fetched {age} ago")
            return saved.revision
        revision = self._origins.of(source).latest(source, False)
        self._catalog(source, revision)
        if keeps_copy:
            data = find_layout(source, self._root(source, revision)).catalog.read()
            save_catalog(options.home, source, revision, data)
        return revision

    def _catalog(self, source: MarketplaceSource, revision: Revision) -> Catalog:
        def read() -> Catalog:
            layout = find_layout(source, self._root(source, revision))
            try:
                catalog = Catalog.parse(layout.catalog.read(), layout.catalog_path)
            except Invalid as error:
                raise error.within(f"in {source}", "its maintainer has to mend that") from None
            self._options.credentials.learn_catalog(catalog)
            return replace(catalog, has_files=not isinstance(source, UrlSource | InlineSource))

        return self._memo(("catalog", source, revision), read)

    def _confirmed(
        self,
        claims: list[tuple[str | None, Revision]],
        marketplace: Marketplace,
        entry: CatalogEntry,
        source: Source,
    ) -> list[tuple[str | None, Revision]]:
        """Each revision with the version that its files give, unless it claimed another."""
        revisions = [revision for _, revision in claims]
        root_at = partial(self._origins.of(source).root, source, whole=False)
        if isinstance(entry.source, RelativeSource):
            found = versions_in_marketplace(revisions, root_at, marketplace.source, entry.name)
        else:
            found = versions_in_repository(revisions, root_at, _folder_of(entry.source))
        return [
            (version, revision)
            for (claimed, revision), version in zip(claims, found, strict=True)
            if claimed is None or precedence(claimed) == precedence(version)
        ]

    def _released(
        self, marketplace: Marketplace, entry: CatalogEntry, revision: Revision
    ) -> ResolvedSource:
        if not isinstance(entry.source, RelativeSource):
            # The entry's version is that of the copy it points at.
            return _offer(marketplace, entry, revision, versioned=False)
        then = self.marketplace(marketplace.name, marketplace.source, revision)
        listed = then.catalog.entry(entry.name)
        if listed is None or not isinstance(listed.source, RelativeSource):
            raise Invalid(f"the catalog at {revision.tag or revision.label} does not hold it")
        return _offer(then, listed, revision)

    def _whereabouts(self, resolved: ResolvedSource) -> tuple[Folder, str]:
        """The folder that links may not leave, and the plugin's path in it."""
        if isinstance(resolved.source, RelativeSource):
            everything = self._root(resolved.marketplace, resolved.revision)
            root, path = find_layout(resolved.marketplace, everything).root, resolved.source.path
        else:
            _check_may_list(resolved.marketplace, resolved.source)
            everything = self._root(resolved.source, resolved.revision, _is_whole(resolved.source))
            root, path = everything, _folder_of(resolved.source)
        if isinstance(root, GitFolder) and root is everything and not path:
            unused = self._memo(
                ("unused", resolved), partial(unused_submodules, root, resolved.entry)
            )
            for each in unused:
                self._options.reporter.note(
                    f"{resolved.id}: left out the unused submodule `{each}`"
                )
            root = root.without(unused) if unused else root
        return root, path

    def _own_files(self, resolved: ResolvedSource) -> list[File]:
        with suppress(Invalid):
            return [file for _, file in walk(find_folder(*self._whereabouts(resolved)) or {})]
        return []

    def _extract(self, resolved: ResolvedSource) -> Content:
        return self._memo(
            ("files", resolved), lambda: Content(*extract(*self._whereabouts(resolved)))
        )


def _offer(
    marketplace: Marketplace, entry: CatalogEntry, revision: Revision, *, versioned: bool = True
) -> ResolvedSource:
    return ResolvedSource(
        PluginId(entry.name, marketplace.name),
        marketplace.source,
        entry.source,
        revision,
        marketplace.revision.label,
        entry.declarations(versioned=versioned),
    )


def _check_may_list(marketplace: MarketplaceSource, source: Source) -> None:
    if is_local(source) and not is_local(marketplace):
        raise Invalid(f"a remote catalog cannot point at `{source}`, which is on this machine")


def _folder_of(source: Source) -> str:
    return source.path if isinstance(source, GitSource) else ""


def _is_whole(source: Source) -> bool:
    return not _folder_of(source)
