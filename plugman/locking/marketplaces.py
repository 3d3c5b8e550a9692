"""From a marketplace's name to its catalog."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from plugman.installer.availability import mirrored_marketplaces
from plugman.installer.fetch import Fetcher
from plugman.model.catalog import CatalogEntry
from plugman.model.errors import Invalid, PlugmanError, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.manifest import BUILTIN, Manifest
from plugman.model.official import WELL_KNOWN
from plugman.model.sources import LocalSource, MarketplaceSource
from plugman.sources.base import Marketplace
from plugman.store.claude_files import ClaudeFiles
from plugman.store.project import Project
from plugman.store.shared_settings import declared_marketplaces
from plugman.system.parallel import in_parallel


class Marketplaces:
    """A name that the manifest lacks is looked up in the user's and the project's settings."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self._sources = dict(fetcher.marketplaces)

    @property
    def sources(self) -> Mapping[str, MarketplaceSource]:
        """The manifest's marketplaces, and those that have been looked up."""
        return self._sources

    def source(self, name: str) -> MarketplaceSource:
        if name == BUILTIN:
            raise Invalid("built-in plugins have no catalog", "use `plugman enable` or `disable`")
        if name not in self._sources:
            found = self._from_user(name) or WELL_KNOWN.get(name) or self._from_settings(name)
            found = found or mirrored_marketplaces(self.fetcher).get(name)
            if found is None:
                raise Invalid(
                    f"the marketplace `{name}` is not declared",
                    *did_you_mean(name, {*self._sources, *WELL_KNOWN}),
                    f"add it with `plugman marketplace add SOURCE --name {name}`",
                )
            self._sources[name] = found
        return self._sources[name]

    def declare(self, name: str, source: MarketplaceSource) -> None:
        self._sources[name] = source

    def marketplace(self, name: str) -> Marketplace:
        source = self.source(name)
        try:
            return self.fetcher.index.marketplace(name, source)
        except PlugmanError as error:
            raise error.within(f"cannot read the marketplace `{name}`") from None

    def fetch(self, names: Iterable[str]) -> None:
        """Several at once, for speed. A failure waits until that marketplace is asked for."""

        def attempt(name: str) -> None:
            with suppress(PlugmanError):
                self.marketplace(name)

        _ = self.fetcher.index  # So that a failure to open it is not suppressed.
        in_parallel(attempt, set(names))

    def entry(self, id: PluginId) -> tuple[Marketplace, CatalogEntry]:
        marketplace = self.marketplace(id.marketplace)
        catalog = marketplace.catalog
        try:
            entry = catalog.entry(id.name)
        except Invalid as error:
            raise error.within(f"the catalog's entry for {id} cannot be used") from None
        if entry is not None:
            return marketplace, entry
        if catalog.current_name(id.name) is None:
            raise Invalid(f"{id} has been removed from its marketplace")
        if self.fetcher.cutoff is not None:
            raise Invalid(
                f"the marketplace `{id.marketplace}` had no plugin `{id.name}` at that time",
                "check the name; if it is new, lower `minimum-age` or pass a later `--as-of`",
            )
        raise Invalid(
            f"the marketplace `{id.marketplace}` has no plugin `{id.name}`",
            *did_you_mean(id.name, catalog.entries) or (f"try `plugman search {id.name}`",),
        )

    def locate(self, name: str, others: Iterable[str] = ()) -> PluginId:
        """The one marketplace that has a plugin of this name. `others` count after the declared."""
        declared = sorted(self.fetcher.marketplaces)
        self.fetch(declared)
        catalogs = {each: self.marketplace(each).catalog for each in declared}

        def holders() -> list[PluginId]:
            return [
                PluginId(name, each)
                for each, catalog in catalogs.items()
                if catalog.current_name(name) in catalog.entries
            ]

        if not holders():
            self.fetch(rest := sorted(set(others) - catalogs.keys()))
            for each in rest:
                try:
                    catalogs[each] = self.marketplace(each).catalog
                except PlugmanError as error:
                    self.fetcher.reporter.warn(error.message)
        found = holders()
        if len(found) > 1:
            choices = " or ".join(f"`{id}`" for id in found)
            raise Invalid(f"several marketplaces have a plugin `{name}`", f"write {choices}")
        if not found:
            raise Invalid(
                f"none of your marketplaces has a plugin `{name}`",
                *did_you_mean(name, {n for each in catalogs.values() for n in each.entries}),
                f"write `{name}@MARKETPLACE`, or run `plugman marketplace add SOURCE`",
                f"`plugman search {name}` shows full ids",
            )
        return found[0]

    def _from_user(self, name: str) -> MarketplaceSource | None:
        user = Project.of_user(self.fetcher.home)
        data = user.read().manifest or b""
        source = Manifest.parse(data, str(user.root / "plugman.toml")).marketplaces.get(name)
        source = source or ClaudeFiles.locate().known_source(name)
        return source and rooted(source, user.root, self.fetcher.root)

    def _from_settings(self, name: str) -> MarketplaceSource | None:
        root = self.fetcher.root
        source = declared_marketplaces(Project(root)).get(name)
        return source and rooted(source, root, root)


def rooted(source: MarketplaceSource, start: Path, project: Path) -> MarketplaceSource:
    """A source as the project records it: a local path is relative if it lies inside."""
    if not isinstance(source, LocalSource):
        return source
    path = (start / Path(source.path).expanduser()).resolve()
    if not path.is_relative_to(project):
        return replace(source, path=path.as_posix())
    return replace(source, path=f"./{path.relative_to(project).as_posix()}".removesuffix("/."))
