"""Installing exactly the lock."""

import time
from contextlib import suppress

from plugman.context import Context
from plugman.installer.changes import Changes
from plugman.installer.editable import require_loadable, with_editables
from plugman.installer.fast_path import note_settled
from plugman.installer.fetch import check_origins, fetch
from plugman.installer.policy import enforce
from plugman.installer.transaction import activate, advised, changing
from plugman.installer.values.carryover import Carryover
from plugman.locking.freshness import require_fresh
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.selection import Selection, select
from plugman.model.manifest import Manifest


def sync(context: Context, *, reinstall: bool = False) -> Changes:
    began = time.time_ns()
    unchanged = None if reinstall else _as_it_stands(context)
    changes = advised(context, unchanged or _install(context, reinstall))
    if unchanged and not context.reporter.has_spoken:
        note_settled(context, changes.selection or {}, changes.total(), began)
    return changes


def install_lock(context: Context) -> Changes:
    return _as_it_stands(context) or _install(context, reinstall=False)


def _as_it_stands(context: Context) -> Changes | None:
    """Most runs have nothing to do, and can see so without waiting for the project's lock."""
    if context.journal.pending() or context.environment.leftovers():
        return None
    manifest, lock = context.load()
    selection = _selection(context, manifest, lock)
    if _is_installed(context, selection) and all(map(context.cache.is_untouched, lock.values())):
        _require_installable(context, manifest, lock)
        check_origins(context, manifest, (each.locked for each in selection.values()))
        return Changes(lock, selection=selection)
    return None


def _install(context: Context, reinstall: bool) -> Changes:
    with changing(context) as files:
        manifest, lock = context.load(files)
        _require_installable(context, manifest, lock)
        selection = _selection(context, manifest, lock)
        _mend_cache(context, manifest, lock, selection)
        return activate(context, files, files, manifest, lock, selection, reinstall=reinstall)


def _selection(context: Context, manifest: Manifest, lock: Lockfile) -> Selection:
    selection = with_editables(context, select(manifest, lock))
    require_loadable(context, selection)
    return selection


def _require_installable(context: Context, manifest: Manifest, lock: Lockfile) -> None:
    enforce(context, manifest, lock)
    require_fresh(context, manifest, lock)


def _mend_cache(context: Context, manifest: Manifest, lock: Lockfile, selection: Selection) -> None:
    for id, locked in lock.items():
        # Building a copy checks its entry anyway.
        will_be_built = id in selection and not context.environment.place_of(locked).exists()
        if not will_be_built and context.cache.drop_if_damaged(locked):
            context.reporter.warn(f"the cached copy of {locked} is damaged, and will be replaced")
            # A sound working copy needs no cache, and an unsound one asks again and says why not.
            with suppress(PlugmanError):
                fetch(context, manifest, [locked])


def _is_installed(context: Context, selection: Selection) -> bool:
    environment = context.environment
    return (
        environment.is_active(selection)
        and all(environment.working_copy(s.locked).is_unchanged() for s in selection.values())
        and Carryover(context).is_settled(selection)
        and all(host.is_settled(selection) for host in context.hosts.values())
    )
