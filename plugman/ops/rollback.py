"""Undoing the last change to a project, from the cache alone."""

from dataclasses import replace

from plugman.context import Context
from plugman.installer.changes import Changes, lockfile_of_selection
from plugman.installer.editable import require_loadable, with_editables
from plugman.installer.policy import enforce
from plugman.installer.transaction import activate, advised, changing
from plugman.model.errors import PlugmanError
from plugman.model.lock.file import parse_lock
from plugman.model.lock.selection import select
from plugman.model.manifest import Manifest


def rollback(context: Context) -> Changes:
    context = replace(context, offline=True)
    with changing(context) as files:
        history = context.journal.history()
        if not history:
            raise PlugmanError("there is no earlier state of this project to go back to")
        before, after = history[-1]
        selection = context.environment.recorded(before.active) if before.active else {}
        if files != after.files or selection is None:
            raise PlugmanError(
                "cannot roll back: the manifest or lock has changed since plugman last wrote it"
                if files != after.files
                else "cannot roll back: the record of the earlier set is gone",
                "restore both files from git, then run `plugman sync`",
            )
        manifest = Manifest.parse(before.files.manifest or b"")
        editables = [each.locked for each in selection.values() if each.locked.editable]
        if editables and before.files.lock is not None:
            # A folder may have gone since, and then the plugin that it stood in for comes back.
            selection = select(manifest, parse_lock(before.files.lock))
        selection = {id: each for id, each in selection.items() if not each.locked.editable}
        lock = {
            id: b
            for id, b in lockfile_of_selection(selection).items()
            if id not in manifest.builtins
        }
        enforce(context, manifest, lock)
        selection = with_editables(context, selection, editables)
        require_loadable(context, selection)
        done = activate(context, files, before.files, manifest, lock, selection, is_rollback=True)
        return advised(context, done)
