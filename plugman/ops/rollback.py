"""Undoing the last change to a project, from the cache alone."""

from dataclasses import replace

from plugman.context import ProjectState
from plugman.installer.bans import warn_of_bans
from plugman.installer.changes import Changes, entries_of
from plugman.installer.editable import require_loadable, with_editables
from plugman.installer.enforce import enforce
from plugman.installer.fetch import Fetcher
from plugman.installer.transaction import activate, changing, with_advice
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import BuiltinPlugin
from plugman.model.lock.selection import editables_in, locked_in, select, withheld_in
from plugman.store.builtin import find_builtin
from plugman.store.patches import patch_contents


def rollback(state: ProjectState) -> Changes:
    with changing(replace(state, offline=True)) as state:
        history = state.journal.history()
        if not history:
            raise PlugmanError("there is no earlier state of this project to go back to")
        before, after = history[-1]
        selection = state.environment.recorded(before.active) if before.active else {}
        is_edited = (state.team_files, state.personal_files) != (after.files, after.personal)
        if is_edited or selection is None:
            raise PlugmanError(
                "cannot roll back: the manifest or lock has changed since plugman last wrote it"
                if is_edited
                else "cannot roll back: the record of the earlier set is gone",
                "restore both files from git, then run `plugman sync`",
            )
        if patch_contents(state.project, after.patches) != after.patches:
            raise PlugmanError(
                f"cannot roll back: `{min(after.patches)}` has changed since plugman wrote it",
                "run `plugman install` to use it as it is",
            )
        # A patch file that was new stays, since it is somebody's work.
        patches = {path: data for path, data in before.patches.items() if data is not None}
        earlier = state.with_pairs(before.files, before.personal).with_patches(patches).merged
        manifest, fetcher = earlier.manifest, Fetcher.of(earlier)
        editables = editables_in(selection)
        if editables and (before.files.lock or before.personal.lock):
            # A folder may have gone since, and then the plugin that it stood in for comes back.
            selection = select(manifest, earlier.lock, find_builtin)
        locked = locked_in(selection)
        selection = {id: selection[id] for id in locked}
        lock = {id: each for id, each in locked.items() if not isinstance(each, BuiltinPlugin)}
        enforce(earlier, fetcher, lock)
        selection = with_editables(state, selection, editables)
        active = entries_of(state.environment.active())
        for id, each in withheld_in(selection).items():
            if each.culprit == id and active.get(id) != each.locked:
                raise PlugmanError(
                    f"cannot roll back: {each.why}", "to choose a release, run `plugman install`"
                )
        require_loadable(state.home, selection)
        done = activate(state, earlier, fetcher, lock, selection, is_rollback=True)
        warn_of_bans(state.reporter, selection)
        return with_advice(earlier, replace(done, is_edit=True))
