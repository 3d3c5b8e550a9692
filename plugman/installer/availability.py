"""What the policy and the mirror let a user install, judged from catalogs alone."""

from contextlib import suppress
from typing import TYPE_CHECKING

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.policy import marketplace_violations
from plugman.model.bans import Aliases
from plugman.model.catalog import Catalog
from plugman.model.errors import Invalid, NotMirrored, PlugmanError, Unreachable
from plugman.model.ids import PluginId
from plugman.model.sources import MarketplaceSource
from plugman.sources.factory import allows_fallback, open_mirror

if TYPE_CHECKING:
    from plugman.sources.mirror.client import Mirror

_NOT_MIRRORED = "the mirror does not have it"


def mirrored_marketplaces(fetcher: Fetcher) -> dict[str, MarketplaceSource]:
    try:
        mirror = open_mirror(fetcher.options())
        return mirror.marketplaces() if mirror else {}
    except Unreachable as error:
        fetcher.reporter.detail(f"cannot list the mirror's marketplaces: {error.message}")
        return {}


class Availability:
    def __init__(self, state: ProjectState) -> None:
        self._state = state
        self._refusals: dict[str, str | None] = {}
        self._mirror = self._only_source()
        self._bans = state.policy.bans

    def of(
        self, id: PluginId, source: MarketplaceSource, catalog: Catalog
    ) -> tuple[str | None, str | None]:
        """Why the plugin cannot be installed, and else why the catalog's version of it cannot."""
        own_id = PluginId(id.name, catalog.name)
        ban = self._bans.judge_id(id) or self._bans.judge_id(own_id, blocked_only=True)
        if refusal := self._marketplace_refusal(id.marketplace, source) or ban:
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

    def _only_source(self) -> "Mirror | None":
        """The mirror, if it answers and nothing else may be asked."""
        with suppress(PlugmanError):
            mirror = open_mirror(Fetcher.bare(self._state).options())
            if mirror and not allows_fallback(self._state.home):
                mirror.marketplaces()
                return mirror
        return None

    def _marketplace_refusal(self, name: str, source: MarketplaceSource) -> str | None:
        if name not in self._refusals:
            problems = marketplace_violations(self._state.policy, name, source)
            self._refusals[name] = problems[0].message if problems else None
        return self._refusals[name]
