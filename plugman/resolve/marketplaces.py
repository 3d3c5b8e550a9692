"""Finding a marketplace's source and catalog by name, and judging what may come from it."""

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from plugman.context import ProjectState
from plugman.model.catalog import WELL_KNOWN, Catalog, CatalogEntry
from plugman.model.ids import Aliases, PluginId, PluginRequest
from plugman.model.sources import LocalSource, MarketplaceSource
from plugman.policy.violations import marketplace_violations
from plugman.project.lock import Lockfile, read_manifest
from plugman.project.manifest import BUILTIN, Manifest
from plugman.project.selection import crossings, reachable, show_chain
from plugman.sources.base import Marketplace
from plugman.sources.fetch import Fetcher, open_mirror
from plugman.store.claude_files import ClaudeFiles
from plugman.store.project import Project
from plugman.system.errors import Invalid, NotMirrored, PlugmanError, Unreachable, did_you_mean
from plugman.system.snapshot import Snapshot
from plugman.system.threads import in_parallel

_NOT_MIRRORED = "the mirror does not have it"


class Marketplaces:
    """The marketplaces that one command can use: the manifest's, and those found by name."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self.sources = dict(fetcher.marketplaces)
        """The manifest's marketplaces, and those that have been looked up."""

    def source(self, name: str) -> MarketplaceSource:
        """Find a marketplace in the manifest, else among the user's, known or mirrored ones."""
        if name == BUILTIN:
            raise Invalid("built-in plugins have no catalog", "use `plugman enable` or `disable`")
        if name not in self.sources:
            found = self._from_user(name) or WELL_KNOWN.get(name) or self._from_settings(name)
            found = found or mirrored_marketplaces(self.fetcher).get(name)
            if found is None:
                raise Invalid(
                    f"the marketplace `{name}` is not declared",
                    *did_you_mean(name, {*self.sources, *WELL_KNOWN}),
                    f"add it with `plugman marketplace add SOURCE --name {name}`",
                )
            self.sources[name] = found
        return self.sources[name]

    def declare(self, name: str, source: MarketplaceSource) -> None:
        self.sources[name] = source

    def marketplace(self, name: str) -> Marketplace:
        """Fetch a marketplace's catalog."""
        source = self.source(name)
        with PlugmanError.prefixed(f"cannot read the marketplace `{name}`"):
            return self.fetcher.index.marketplace(name, source)

    def fetch(self, names: Iterable[str]) -> None:
        """Fetch several catalogs at once. A failure waits until that marketplace is asked for."""

        def attempt(name: str) -> None:
            with suppress(PlugmanError):
                self.marketplace(name)

        _ = self.fetcher.index  # So that a failure to open it is not suppressed.
        in_parallel(attempt, set(names))

    def entry(self, id: PluginId) -> tuple[Marketplace, CatalogEntry]:
        """Return a plugin's marketplace and catalog entry, or explain why it has none."""
        marketplace = self.marketplace(id.marketplace)
        catalog = marketplace.catalog
        with Invalid.prefixed(f"the catalog's entry for {id} cannot be used"):
            entry = catalog.entry(id.name)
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
        """Find the one marketplace with a plugin of this name: a declared one, else of `others`."""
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
        source = read_manifest(*user.read(), str(user.root / "plugman.toml")).marketplaces.get(name)
        source = source or ClaudeFiles.locate().known_source(name)
        return source and rooted(source, user.root, self.fetcher.root)

    def _from_settings(self, name: str) -> MarketplaceSource | None:
        from plugman.hosts.claude.native import declared_marketplaces

        root = self.fetcher.root
        source = declared_marketplaces(Project(root)).get(name)
        return source and rooted(source, root, root)


def fetcher_with_catalogs(state: ProjectState, requests: Iterable[str]) -> Fetcher | None:
    """Fetch the catalogs of the requested plugins that are not locked, and return that fetcher.

    This is only for speed: a failure comes up again when the plugins are resolved.
    """
    with suppress(PlugmanError), Snapshot():
        fetcher = Fetcher.of(state)
        parsed = [PluginRequest.parse(each, fetcher.marketplaces) for each in requests]
        ids = {PluginId(name, market) for name, market, *_ in parsed if market} - state.lock.keys()
        if ids and not state.manifest.extends:
            fetcher.expect(ids)
            Marketplaces(fetcher).fetch(id.marketplace for id in ids)
        return fetcher
    return None


def rooted(source: MarketplaceSource, start: Path, project: Path) -> MarketplaceSource:
    """Return a source as the project records it, with a local path relative if it lies inside."""
    if not isinstance(source, LocalSource):
        return source
    path = (start / Path(source.path).expanduser()).resolve()
    if not path.is_relative_to(project):
        return replace(source, path=path.as_posix())
    return replace(source, path=f"./{path.relative_to(project).as_posix()}".removesuffix("/."))


def with_trust(
    lock: Lockfile, manifest: Manifest, marketplaces: Marketplaces, fresh: Container[PluginId]
) -> Lockfile:
    """Refuse a dependency that crosses marketplaces unallowed, and record those that may.

    Only the marketplace of a plugin in the manifest can allow another. An entry that is not `fresh`
    keeps its recorded `trusts` for as long as they are enough.
    """
    trusting = {}
    for id, locked in lock.items():
        reached = {each.marketplace for each in reachable(lock, manifest.plugins.keys() & {id})}
        reached.discard(id.marketplace)
        chains = list(crossings(lock, id, manifest.plugins)) if reached else []
        allowed = frozenset(locked.trusts)
        if (reached and id in fresh) or any(c[-1].marketplace not in allowed for c in chains):
            allowed = marketplaces.marketplace(id.marketplace).catalog.trusts
        for chain in chains:
            if (target := chain[-1]).marketplace not in allowed:
                raise PlugmanError(
                    f"{id} may not depend on {target}, which is in another marketplace",
                    f"if you trust it, make it your own choice: `plugman install {target} {id}`",
                    details=[
                        show_chain(chain),
                        f"`{id.marketplace}` does not list `{target.marketplace}` "
                        "in `allowCrossMarketplaceDependenciesOn`",
                    ],
                )
        trusting[id] = replace(locked, trusts=tuple(sorted(allowed & reached)))
    return trusting


def mirrored_marketplaces(fetcher: Fetcher) -> dict[str, MarketplaceSource]:
    """Return the mirror's marketplaces by name, or none if it cannot be reached."""
    try:
        mirror = open_mirror(fetcher)
        return mirror.marketplaces() if mirror else {}
    except Unreachable as error:
        fetcher.reporter.detail(f"cannot list the mirror's marketplaces: {error.message}")
        return {}


class Availability:
    """Judges from catalogs alone which plugins policy and the mirror let the user install."""

    def __init__(self, state: ProjectState) -> None:
        self._violations = cache(partial(marketplace_violations, state.policy))
        self._mirror = None
        """The mirror, if it answers and nothing else may be asked."""
        with suppress(PlugmanError):
            mirror, choice = open_mirror(Fetcher.bare(state)), state.policy.mirror
            if mirror and choice and not choice.fallback:
                mirror.marketplaces()
                self._mirror = mirror
        self._bans = state.policy.bans

    def of(
        self, id: PluginId, source: MarketplaceSource, catalog: Catalog
    ) -> tuple[str | None, str | None]:
        """Return why a plugin cannot be installed, and else why its current version cannot."""
        own_id = PluginId(id.name, catalog.name)
        ban = self._bans.judge_id(id) or self._bans.judge_id(own_id, blocked_only=True)
        problems = self._violations(id.marketplace, source)
        if refusal := (problems[0].message if problems else ban):
            return str(refusal), None
        try:
            entry, offer = catalog.entry(id.name), None
            if self._mirror and entry and not entry.source.origin(source).is_read_in_place:
                if (offer := self._mirror.offer(source, entry)) is None:
                    return _NOT_MIRRORED, None
                if offer.fault or offer.ban:
                    return offer.fault, offer.ban
        except NotMirrored:
            return _NOT_MIRRORED, None
        except Invalid as error:
            return error.message, None
        version, digest = catalog.entries[id.name].get("version"), offer.digest if offer else None
        if isinstance(version, str):
            ban = self._bans.judge_release(id, version, digest, Aliases([own_id]))
        elif digest:
            ban = next((each for each in self._bans.blocked if each.digest == digest), None)
        return None, ban.verdict("its latest release") if ban else None
