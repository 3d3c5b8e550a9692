"""The one writer: the only code that changes the manifest, the lock or the active set.

Working copies are built first, where nothing looks at them. Then the change is journalled, the
project's files are written, and the plan's handover is taken. Its swap is the point of no return
for a kill: the next command undoes a change that stopped before it, and finishes one that stopped
after. An error at any step undoes everything.

Undoing, finishing and unloading a banned plugin need no logic of their own. Each is the ordinary
plan for the set that should be active.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

from plugman.context import ProjectState
from plugman.hosts.base import host_class, hosts_of
from plugman.project.lock import Lockfile
from plugman.project.selection import Selection, locked_in
from plugman.sources.fetch import Fetcher
from plugman.steps import Action, Key, Step, pending, take
from plugman.store.environment import set_id
from plugman.store.home import file_lock, host_files_lock
from plugman.store.project import JournalEntry, ProjectVersion, patch_contents, replace_patches
from plugman.sync.advice import warn_of_state_left_behind
from plugman.sync.changes import Changes, entries_of, moves_between
from plugman.sync.freshness import rescanned_moves
from plugman.sync.plan import Blocked, Build, Swap, file_steps, handover_steps, served_hosts
from plugman.system.checkout import Checkout
from plugman.system.errors import PlugmanError
from plugman.system.files import remove
from plugman.system.snapshot import Snapshot
from plugman.values.merge import forgetting_steps
from plugman.values.publishers import confirm_publishers


@contextmanager
def changing(state: ProjectState, repaired: list[str] | None = None) -> Iterator[ProjectState]:
    """Lock the project, recover from any interrupted change, and give its state as it is then.

    A recovery is added to `repaired`. Before the lock, it looks like another process's change.
    """
    with file_lock(state.home, state.environment.name, "this project", state.reporter), Snapshot():
        if repaired is not None and state.journal.pending():
            repaired.append("a change that was interrupted")
        take(recovery_steps(state))
        yield state.reload()
    state.touch()


def save(before: ProjectState, after: ProjectState) -> None:
    """Change the files and leave the active set as it is."""
    if before.files != after.files:
        with _journalled(before, after, before.environment.active_id()):
            pass


def activate(
    before: ProjectState,
    after: ProjectState,
    fetcher: Fetcher,
    lock: Lockfile,
    selection: Selection,
    *,
    reinstall: bool = False,
    is_rollback: bool = False,
    leaving: bool = False,
) -> Changes:
    """Change the files, and make `selection`, taken from `lock`, the set that the hosts load."""
    environment, previous = after.environment, after.environment.active()
    served = set(served_hosts(environment))
    take(files := file_steps(environment, fetcher, selection, reinstall=reinstall))
    builds = {step.locked.id: step for step in files if isinstance(step, Build)}
    fetcher.check_origins(locked_in(selection).values())
    environment.create(after.project.root)
    with _journalled(before, after, set_id(selection), is_rollback=is_rollback):
        verdicts = confirm_publishers(after, selection, fetcher)
        with host_files_lock(after.home, after.reporter), Snapshot():
            steps = handover_steps(
                after, selection, after.manifest.hosts, verdicts, leaving=leaving
            )
            take(step for step in steps if isinstance(step, Blocked))
            for host in hosts_of(after).values():
                host.announce(selection)
            take(steps)
    warn_of_state_left_behind(environment, after.reporter, previous, selection)

    moves = moves_between(entries_of(previous), entries_of(selection))
    stayed = (previous.keys() & selection.keys()) - {move.id for move in moves}
    switched = sorted(id for id in stayed if previous[id].reach != selection[id].reach)
    repaired = sorted(id for id in stayed & builds.keys() if builds[id].has_changed)
    changes = Changes(lock, rescanned_moves(environment, moves), selection, switched, repaired)
    if before.personal_files != after.personal_files:
        with suppress(PlugmanError):
            was, now = before.overlay.masked, after.overlay.masked
            masks = {id: id in was for id in sorted((was ^ now) - {*previous, *selection})}
            changes = replace(changes, masks=masks)
    if served and not leaving and (hosts := sorted(served ^ {*after.manifest.hosts})):
        changes = replace(changes, hosts={name: name not in served for name in hosts})
    # What a new host lacks is no damage.
    unchanged = () if changes.hosts else stayed.difference(switched)
    restored = [step.problem for step in steps if step.problem and step.plugin in unchanged]
    is_edit = (before.team_files, before.personal_files) != (after.team_files, after.personal_files)
    is_wrong = any(step.problem or (selection and isinstance(step, Swap)) for step in steps)
    if is_wrong and not (restored or changes.has_changes or is_edit):
        restored = ["the environment and the hosts' records of it"]
    return replace(changes, restored=restored, tidied=bool(selection and steps) and not is_edit)


def hand_over(
    state: ProjectState, selection: Selection, hosts: Collection[str]
) -> list[tuple[Step, PlugmanError | OSError]]:
    """Activate a set whose copies exist, as far as can be done, and return the steps that failed.

    A host that fails does not keep the others from changing. The caller holds the project's lock.
    """
    failures = []
    with host_files_lock(state.home, state.reporter), Snapshot():
        steps = handover_steps(state, selection, hosts)
        for _, (first, *rest) in groupby(steps, lambda s: s.path if isinstance(s, Key) else s):
            try:
                take([first, *rest])
            except (PlugmanError, OSError) as error:
                if isinstance(first, Swap):
                    raise
                failures.append((first, error))
    return failures


def retire(states: Sequence[ProjectState]) -> None:
    """Take projects that are gone out of the hosts' lists, and empty their environments.

    A project's own folder is left alone, since its disk may merely be unplugged.
    """
    for state in states[:1]:
        with host_files_lock(state.home, state.reporter), Snapshot():
            hosts = (host_class(n)(each) for each in states for n in served_hosts(each.environment))
            steps = pending(step for host in hosts for step in host.needs_to_forget())
            # With the keys together, each list is written once.
            take(sorted(steps, key=lambda step: not isinstance(step, Key)))
            take(forgetting_steps(states))
    for state in states:
        if state.environment.catalog_file.exists():
            take([Swap(state.environment, {})])


def recovery_steps(state: ProjectState) -> Iterator[Step]:
    """Plan the clearing up after a command that was killed."""
    for path in state.environment.leftovers():
        yield Action(f"remove `{path}`", partial(remove, path))
    if change := state.journal.pending():
        recover = partial(_recover, state, change)
        yield Action("finish or undo a change that was interrupted", recover)


@contextmanager
def _journalled(
    state: ProjectState, after: ProjectState, active: str | None, *, is_rollback: bool = False
) -> Iterator[None]:
    """Write the files of `after`, and undo that if the body fails. `active` is the new set's id."""
    patches = patch_contents(state.project, after.patches)
    was_active = state.environment.active_id()
    change = JournalEntry(
        ProjectVersion(state.team_files, was_active, patches, state.personal_files),
        ProjectVersion(after.team_files, active, after.patches, after.personal_files),
    )
    now = state.reload()
    if (now.team_files, now.personal_files) != (state.team_files, state.personal_files):
        raise PlugmanError("the manifest or lock was edited while plugman worked", "try again")
    state.journal.begin(change, is_rollback=is_rollback)
    try:
        _write(state, change.before, change.after)
        yield
    except BaseException:
        # If this fails too, the journal is still there for the next command.
        with suppress(PlugmanError, OSError):
            _undo(state, change)
        raise
    state.journal.complete(change)
    project = state.project
    is_new = change.before.files.manifest is None and change.after.files.manifest is not None
    if is_new and not project.is_global and Checkout.around(project.root) is None:
        state.reporter.note(
            f"`{project.root}` is now a project; for plugins that load everywhere, use `--global`"
        )


def _write(state: ProjectState, old: ProjectVersion, new: ProjectVersion) -> None:
    replace_patches(state.project, old.patches, new.patches)
    state.project.replace(old.files, new.files)
    state.project.replace_personal(old.personal, new.personal)


def _recover(state: ProjectState, change: JournalEntry) -> None:
    if state.environment.active_id() == change.after.active:
        state.reporter.note("finishing a change that was interrupted")
        _restore(state, change.before, change.after)
        state.journal.complete(change)
    else:
        state.reporter.note("undoing a change that was interrupted")
        _undo(state, change)


def _undo(state: ProjectState, change: JournalEntry) -> None:
    _restore(state, change.after, change.before)
    state.journal.abandon()


def _restore(state: ProjectState, old: ProjectVersion, new: ProjectVersion) -> None:
    """Bring the project's files and the hosts to one side of a journalled change."""
    _write(state, old, new)
    if old.active is None and new.active is None:
        return
    state, hosts = state.reload().merged, served_hosts(state.environment)
    with suppress(PlugmanError):
        hosts = [name for name in hosts if name in state.manifest.hosts]
    for _, error in hand_over(state, state.environment.recorded(new.active) or {}, hosts):
        # A host's file that does not parse stops the next change, which is soon enough to say so.
        if isinstance(error, OSError):
            raise error
