"""All or nothing: the only code that writes the manifest, the lock or the active set.

Working copies are built first, where nothing looks at them. Then the change is journalled, the
two files are written, the hosts prepared, the environment swapped and the hosts tidied. The swap
is the point of no return for a kill: the next command undoes what came before it, or finishes
what comes after. An error at any step undoes everything.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from plugman.context import Context
from plugman.installer.changes import Changes, lockfile_of_selection, moves_between
from plugman.installer.rescan import rescanned_moves
from plugman.installer.values.carryover import Carryover
from plugman.installer.warnings import warn_of_unset_options
from plugman.installer.working_copies import build_copies, warn_of_state_left_behind
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.selection import Selection
from plugman.model.manifest import Manifest
from plugman.store.checkout import Checkout
from plugman.store.environment import set_id
from plugman.store.file_locks import file_lock
from plugman.store.journal import JournalEntry, Snapshot
from plugman.store.project import ProjectFiles
from plugman.system.atomic import remove


@contextmanager
def changing(context: Context) -> Iterator[ProjectFiles]:
    """Hold the project, recover from any interrupted change, and give its files."""
    with file_lock(context.home, context.environment.name, "this project", context.reporter):
        _recover(context)
        yield context.project.read()


def save(context: Context, before: ProjectFiles, after: ProjectFiles) -> None:
    """Change the files and leave the active set as it is."""
    if before != after:
        active = context.environment.active_id()
        with _journalled(context, JournalEntry(Snapshot(before, active), Snapshot(after, active))):
            pass


def activate(
    context: Context,
    before: ProjectFiles,
    after: ProjectFiles,
    manifest: Manifest,
    lock: Lockfile,
    selection: Selection,
    *,
    reinstall: bool = False,
    is_rollback: bool = False,
) -> Changes:
    """Change the files, and make `selection` the set that the hosts load."""
    environment = context.environment
    previous = environment.active()
    built = build_copies(context, manifest, selection, reinstall=reinstall)
    environment.create(context.project.root)
    change = JournalEntry(
        Snapshot(before, environment.active_id()), Snapshot(after, set_id(selection))
    )
    with _journalled(context, change, is_rollback=is_rollback):
        Carryover(context).prepare(selection, manifest)
        for host in context.hosts.values():
            host.prepare(selection, manifest.marketplaces)
        environment.swap(selection)
        Carryover(context).finish(selection)
        for host in context.hosts.values():
            host.finish(selection)
    warn_of_state_left_behind(context, previous, selection)
    moves = moves_between(lockfile_of_selection(previous), lockfile_of_selection(selection))
    stayed: set[PluginId] = (previous.keys() & selection.keys()) - {move.id for move in moves}
    switched = sorted(id for id in stayed if previous[id].enabled != selection[id].enabled)
    return Changes(
        lock,
        rescanned_moves(context, moves),
        selection,
        switched,
        sorted(stayed.intersection(built)),
    )


def advised(context: Context, outcome: Changes) -> Changes:
    """Let each host warn if, started the plain way, it would not load what was installed."""
    for host in context.hosts.values():
        host.advise(outcome.selection or {})
    warn_of_unset_options(context, outcome)
    return outcome


@contextmanager
def _journalled(
    context: Context, change: JournalEntry, *, is_rollback: bool = False
) -> Iterator[None]:
    if context.project.read() != change.before.files:
        raise PlugmanError("the manifest or lock was edited while plugman worked", "try again")
    context.journal.begin(change, is_rollback=is_rollback)
    try:
        context.project.replace(change.before.files, change.after.files)
        yield
    except BaseException:
        # If this fails too, the journal is still there for the next command.
        with suppress(PlugmanError, OSError):
            _undo(context, change)
        raise
    context.journal.complete(change)
    project = context.project
    is_new = change.before.files.manifest is None and change.after.files.manifest is not None
    if is_new and not project.is_global and Checkout.around(project.root) is None:
        context.reporter.note(
            f"`{project.root}` is now a project; for plugins that load everywhere, use `--global`"
        )


def _recover(context: Context) -> None:
    for leftover in context.environment.leftovers():
        remove(leftover)
    change = context.journal.pending()
    if change is None:
        return
    if context.environment.active_id() == change.after.active:
        context.reporter.note("finishing a change that was interrupted")
        context.project.replace(change.before.files, change.after.files)
        _tidy_after(context, change)
        context.journal.complete(change)
    else:
        context.reporter.note("undoing a change that was interrupted")
        _undo(context, change)


def _undo(context: Context, change: JournalEntry) -> None:
    environment = context.environment
    if environment.active_id() != change.before.active:
        environment.swap(environment.recorded(change.before.active) or {})
    context.project.replace(change.after.files, change.before.files)
    _tidy_after(context, change)
    context.journal.abandon()


def _tidy_after(context: Context, change: JournalEntry) -> None:
    # A host file that does not parse stops the next hand-off, which is soon enough to say so.
    with suppress(PlugmanError):
        Carryover(context).finish(context.environment.active())
    with suppress(PlugmanError):
        for host in context.hosts.values() if change.after.active is not None else ():
            # One that fails must not leave the others half changed.
            with suppress(PlugmanError):
                host.finish(context.environment.active())
