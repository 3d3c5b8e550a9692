"""Whether the lockfile is up to date with the manifest. Local sources are read again."""

from collections.abc import Iterator

from plugman.installer.fetch import Fetcher
from plugman.installer.provenance import resolved_source_of
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import Invalid, PlugmanError, Unreachable
from plugman.model.lock.consistency import inconsistencies, source_mismatch
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.manifest import Manifest
from plugman.model.plugin.bundles import remote_bundles
from plugman.model.plugin.patch import Patch
from plugman.model.plugin.plugin import Plugin
from plugman.model.tree.digest import plugin_digest
from plugman.model.tree.modes import with_locked_modes
from plugman.policy.policy import PolicyViolation
from plugman.store.patches import read_patch
from plugman.store.project import Project
from plugman.system.folders import measure


def staleness(fetcher: Fetcher, manifest: Manifest, lock: Lockfile) -> list[Diagnostic]:
    problems = inconsistencies(manifest, lock)
    for id, locked in lock.items():
        if source_mismatch(manifest, locked) is None and has_changed_locally(fetcher, locked):
            problems.append(Diagnostic("local-change", f"{id} has changed in its local source", id))
    return [*problems, *changed_patches(Project.at(fetcher.root, fetcher.home), manifest, lock)]


def changed_patches(project: Project, manifest: Manifest, lock: Lockfile) -> Iterator[Diagnostic]:
    for id, spec in sorted(manifest.plugins.items()):
        if spec.patch and id in lock and (pinned := lock[id].transform.step(Patch)):
            try:
                if read_patch(project, spec.patch) != pinned:
                    message = f"`{spec.patch}` is not the patch that {id} is locked with"
                    yield Diagnostic("local-change", message, id)
            except Invalid as error:
                yield Diagnostic.of(id, "local-change", error.message)


def require_fresh(fetcher: Fetcher, manifest: Manifest, lock: Lockfile) -> None:
    if problems := staleness(fetcher, manifest, lock):
        raise PlugmanError(
            "`plugman.lock` is out of date",
            "run `plugman install` (or `plugman lock`) to bring it up to date",
            details=[problem.message for problem in problems],
        )


def has_changed_locally(fetcher: Fetcher, locked: LockedPlugin) -> bool:
    resolved = resolved_source_of(locked, fetcher.marketplaces)
    is_release = resolved.source.is_relative and not resolved.is_live
    if not resolved.marketplace.is_read_in_place or is_release:
        return False
    index = fetcher.index
    try:
        catalog = index.marketplace(resolved.id.marketplace, resolved.marketplace).catalog
    except Unreachable as error:
        # Like a remote that is down: the locked bytes may still be in the cache.
        fetcher.reporter.warn(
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
        tree = dict(index.content(resolved).tree)
        # A bundle at a URL is no local file: it stays as it was locked until an update.
        if bundles := remote_bundles(Plugin(resolved.id, tree, resolved.entry)):
            pinned = fetcher.fetch([locked])[resolved.id].tree
            tree |= {path: pinned[path] for path in bundles if path in pinned}
        records = measure(with_locked_modes(tree, entry.declarations(), locked.digest))
    except Invalid:
        return True
    except PolicyViolation:
        # A banned plugin's files are not read, and it does not load.
        return False
    return plugin_digest(records, entry.declarations()) != locked.digest
