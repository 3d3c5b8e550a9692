"""Whether the lock is still the answer to the manifest. Local sources are looked at again."""

from plugman.context import Context
from plugman.installer.fetch import fetch
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import Invalid, PlugmanError, Unreachable
from plugman.model.lock.consistency import inconsistencies, resolved_source_of, source_mismatch
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.manifest import Manifest
from plugman.model.plugin.bundles import remote_bundles
from plugman.model.plugin.plugin import Plugin
from plugman.model.sources import InlineSource, LocalSource, RelativeSource
from plugman.model.tree.digest import digest_of, listing
from plugman.system.folders import measure


def staleness(context: Context, manifest: Manifest, lock: Lockfile) -> list[Diagnostic]:
    problems = inconsistencies(manifest, lock)
    for id, locked in lock.items():
        if source_mismatch(manifest, locked) is None and has_changed_locally(
            context, manifest, locked
        ):
            problems.append(Diagnostic("local-change", f"{id} has changed in its local source", id))
    return problems


def require_fresh(context: Context, manifest: Manifest, lock: Lockfile) -> None:
    if problems := staleness(context, manifest, lock):
        raise PlugmanError(
            "`plugman.lock` is out of date",
            "run `plugman install` (or `plugman lock`) to bring it up to date",
            details=[problem.message for problem in problems],
        )


def has_changed_locally(context: Context, manifest: Manifest, locked: LockedPlugin) -> bool:
    resolved = resolved_source_of(locked, manifest)
    is_release = isinstance(resolved.source, RelativeSource) and not resolved.is_live
    if not isinstance(resolved.marketplace, LocalSource | InlineSource) or is_release:
        return False
    supplier = context.supplier(manifest)
    try:
        catalog = supplier.marketplace(resolved.id.marketplace, resolved.marketplace).catalog
    except Unreachable as error:
        # Like a remote that is down: the locked bytes may still be in the cache.
        context.reporter.warn(
            f"cannot tell if `{resolved.id.marketplace}` has changed: {error.message}"
        )
        return False
    try:
        entry = catalog.entry(resolved.id.name)
        if (
            entry is None
            or entry.source != resolved.source
            or not catalog.trusts >= set(locked.trusts)
        ):
            return True
        if not resolved.is_live:
            return resolved.entry not in (entry.declarations(), entry.declarations(versioned=False))
        tree = dict(supplier.content(resolved).tree)
        # A bundle at a URL is no local file: it stays as it was locked until an update.
        if bundles := remote_bundles(Plugin(resolved.id, tree, resolved.entry)):
            pinned = fetch(context, manifest, [locked])[resolved.id].tree
            tree |= {path: pinned[path] for path in bundles if path in pinned}
        records = measure(tree)
    except Invalid:
        return True
    return digest_of(listing(records, entry.declarations())) != locked.digest
