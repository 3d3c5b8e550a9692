"""Whether the lock is still the answer to the manifest. Local sources are looked at again."""

from plugman.context import Context
from plugman.installer.fetch import obtain
from plugman.model.diagnostics import Problem
from plugman.model.errors import Invalid, PlugmanError, Unreachable
from plugman.model.lock.consistency import disagreements, offer_of, source_fault
from plugman.model.lock.entry import Lock, Locked
from plugman.model.manifest import Manifest
from plugman.model.plugin.bundles import remote_bundles
from plugman.model.plugin.plugin import Plugin
from plugman.model.sources import InlineSource, LocalSource, RelativeSource
from plugman.model.tree.digest import digest_of, listing
from plugman.system.folders import measure


def staleness(context: Context, manifest: Manifest, lock: Lock) -> list[Problem]:
    problems = disagreements(manifest, lock)
    for id, locked in lock.items():
        if source_fault(manifest, locked) is None and has_changed_locally(
            context, manifest, locked
        ):
            problems.append(Problem("local-change", f"{id} has changed in its local source", id))
    return problems


def require_fresh(context: Context, manifest: Manifest, lock: Lock) -> None:
    if problems := staleness(context, manifest, lock):
        raise PlugmanError(
            "`plugman.lock` is out of date",
            "run `plugman install` (or `plugman lock`) to bring it up to date",
            details=[problem.message for problem in problems],
        )


def has_changed_locally(context: Context, manifest: Manifest, locked: Locked) -> bool:
    offer = offer_of(locked, manifest)
    is_release = isinstance(offer.source, RelativeSource) and not offer.is_live
    if not isinstance(offer.marketplace, LocalSource | InlineSource) or is_release:
        return False
    supplier = context.supplier(manifest)
    try:
        catalog = supplier.marketplace(offer.id.marketplace, offer.marketplace).catalog
    except Unreachable as error:
        # Like a remote that is down: the locked bytes may still be in the cache.
        context.events.warn(f"cannot tell if `{offer.id.marketplace}` has changed: {error.message}")
        return False
    try:
        entry = catalog.entry(offer.id.name)
        if (
            entry is None
            or entry.source != offer.source
            or not catalog.trusts >= set(locked.trusts)
        ):
            return True
        if not offer.is_live:
            return offer.entry not in (entry.declarations(), entry.declarations(versioned=False))
        tree = dict(supplier.content(offer).tree)
        # A bundle at a URL is no local file: it stays as it was locked until an update.
        if bundles := remote_bundles(Plugin(offer.id, tree, offer.entry)):
            pinned = obtain(context, manifest, [locked])[offer.id].tree
            tree |= {path: pinned[path] for path in bundles if path in pinned}
        records = measure(tree)
    except Invalid:
        return True
    return digest_of(listing(records, entry.declarations())) != locked.digest
