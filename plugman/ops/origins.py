"""Which origins have been checked for the files in the cache, and against whom.

A digest says nothing of who published the files, so a cache entry serves a block only if the
block's claims about its origin were checked. A check against upstream holds for good. A seed or a
mirror stands in for upstream only while it is configured.
"""

from functools import cached_property
from pathlib import Path

from plugman.model.agreement import offer_of
from plugman.model.builtin import BUILTINS
from plugman.model.digest import fingerprint
from plugman.model.documents import canonical_json
from plugman.model.lock import Locked
from plugman.model.manifest import Manifest
from plugman.model.offer import Offer
from plugman.model.sources import LocalSource, NpmSource
from plugman.ops.context import Context
from plugman.store.environment import Environment

UPSTREAM = "upstream"


def stand_in(address: Path | str) -> str:
    """What a record calls a seed or a mirror, whose address must not reach a file."""
    return fingerprint(str(address))


class CheckedOrigins:
    def __init__(self, context: Context, manifest: Manifest) -> None:
        self._context = context
        self._manifest = manifest
        self._installed: dict[str, list[Locked]] = {}

    def holds(self, locked: Locked) -> bool:
        """Whether the block was checked against upstream, or a seed or mirror that is in use."""
        if locked.id in BUILTINS:
            return True
        claims, checks = self._claims(locked), self._checks(locked)
        unproved = claims - {claim for claim, source in checks if source == UPSTREAM}
        return not unproved or unproved <= {c for c, source in checks if source in self._stand_ins}

    def once_held(self, locked: Locked) -> bool:
        """Whether it was checked at all, if only against a seed or mirror that has gone."""
        return self._claims(locked) <= {claim for claim, _ in self._checks(locked)}

    def record(self, locked: Locked, source: str) -> None:
        self._context.cache.add_checks(locked, {(c, source) for c in self._claims(locked)})

    def _checks(self, locked: Locked) -> set[tuple[str, str]]:
        context, cache = self._context, self._context.cache
        if (checks := cache.checks(locked)) is not None:
            return checks
        # The entry is older than these records, or was deleted: go by what has been installed.
        is_cached = cache.folder(locked).exists()
        everyone = (folder.name for folder in context.home.environments.glob("*/"))
        checks = {
            (claim, UPSTREAM)
            for name in (everyone if is_cached else [context.environment.name])
            for block in self._installed_in(name)
            if (block.id, block.digest) == (locked.id, locked.digest)
            for claim in self._claims(block)
        }
        if is_cached:
            cache.add_checks(locked, checks)
        return checks

    def _installed_in(self, name: str) -> list[Locked]:
        if name not in self._installed:
            environment = Environment(self._context.home, name)
            sets = filter(None, map(environment.recorded, environment.active_since(0)))
            self._installed[name] = [each.locked for found in sets for each in found.values()]
        return self._installed[name]

    def _claims(self, locked: Locked) -> set[str]:
        """Each trust and rename is a claim of its own, so that dropping one needs no new check."""
        offer, here = locked.offer, self._meaning_here(offer_of(locked, self._manifest))
        sources = offer.marketplace.to_json(), offer.source.to_json()
        origin = [str(locked.id), locked.digest, *sources, here, *offer.revision, offer.catalog]
        extras = ["", *locked.trusts, *(f"{old} {new}" for old, new in locked.renames)]
        return {fingerprint(canonical_json([*origin, extra]), 64) for extra in extras}

    def _meaning_here(self, offer: Offer) -> str | None:
        """What makes the same words in a lock another source in another project."""
        root, sources = self._context.project.root, (offer.marketplace, offer.source)
        if isinstance(offer.origin, LocalSource) and not offer.is_live:
            return str((root / Path(offer.origin.path).expanduser()).resolve())
        if any(isinstance(each, NpmSource) and not each.registry for each in sources):
            from plugman.sources.npm.npmrc import project_registries

            return project_registries(root) or None
        return None

    @cached_property
    def _stand_ins(self) -> set[str]:
        from plugman.sources.choice import mirror_address
        from plugman.store.seeds import seed_folders

        addresses = *seed_folders(), mirror_address(self._context.home)
        return {stand_in(each) for each in addresses if each}
