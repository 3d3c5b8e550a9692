"""`sync`: installing exactly the lock, after asking the mirror what it has revoked."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from plugman.context import ProjectState
from plugman.project.selection import Selection, locked_in, select
from plugman.sources.fetch import Fetcher
from plugman.steps import Action, Content, Step, take
from plugman.store.cache import find_builtin
from plugman.store.environment import Environment
from plugman.store.home import MirrorState, file_lock
from plugman.store.project import Project
from plugman.sync.advice import with_advice
from plugman.sync.apply import activate, changing, recovery_steps, retire
from plugman.sync.changes import Changes
from plugman.sync.freshness import changed_personal_sources, require_fresh_team
from plugman.sync.note import is_overdue
from plugman.sync.plan import cache_steps, file_steps, handover_steps
from plugman.sync.unloading import unloading_banned, unloading_on_failure, unloading_steps
from plugman.sync.wanted import (
    enforce,
    fetch_evidence,
    require_loadable,
    warn_of_bans,
    with_editables,
)
from plugman.system.errors import PlugmanError, Reporter, Unreachable
from plugman.system.files import read_if_present, write_file
from plugman.system.snapshot import Snapshot, children, exists
from plugman.system.text import MASK, without_logins

_PATIENCE_SECONDS = 3
_QUIET_SECONDS = 7 * 86400


def sync(state: ProjectState, *, reinstall: bool = False) -> Changes:
    """Install exactly the lock, and repair any damage."""
    return with_advice(*_sync(state, reinstall))


def install_lock(state: ProjectState) -> Changes:
    """Sync, without the hosts' warnings about a plain start."""
    changes = _sync(state, reinstall=False)[1]
    warn_of_bans(state.reporter, changes.selection)
    return changes


def dry_run(state: ProjectState, *, reinstall: bool = False) -> tuple[list[Step], Changes]:
    """Return the steps that `sync` would take, and its result if there are none."""
    state, fetcher = state.merged, Fetcher.of(state.merged)
    selection = _wanted_set(state)
    _require_installable(state, fetcher)
    steps = [*unloading_steps(state), *_plan(state, fetcher, selection, reinstall)]
    return steps, Changes(state.lock, selection=selection)


def _sync(state: ProjectState, reinstall: bool) -> tuple[ProjectState, Changes]:
    with unloading_on_failure(state):
        refresh_revocations(state)
    with unloading_banned(state := state.merged) as unloaded:
        if reinstall or not (changes := _if_up_to_date(state)):
            state, changes = _install(state, reinstall)
    state.touch()
    stayed = set(unloaded) - {move.id for move in changes.moves}
    return state, replace(changes, switched=sorted({*changes.switched, *stayed}))


def _if_up_to_date(state: ProjectState) -> Changes | None:
    """Return the result of a `sync` with an empty plan, which needs no lock on the project."""
    with Snapshot():
        # The files of an interrupted change may not even parse together.
        if any(recovery_steps(state)):
            return None
        selection, fetcher = _wanted_set(state), Fetcher.of(state)
        if any(_plan(state, fetcher, selection)):
            return None
        _require_installable(state, fetcher)
    fetcher.check_origins(locked_in(selection).values())
    return Changes(state.lock, selection=selection)


def _plan(
    state: ProjectState, fetcher: Fetcher, selection: Selection, reinstall: bool = False
) -> Iterator[Step]:
    yield from recovery_steps(state)
    yield from _worktree_steps(state)
    yield from cache_steps(state, fetcher, selection)
    yield from file_steps(state.environment, fetcher, selection, reinstall=reinstall)
    yield from handover_steps(state, selection, state.manifest.hosts)


def _install(state: ProjectState, reinstall: bool) -> tuple[ProjectState, Changes]:
    restored: list[str] = []
    with changing(state, restored) as state:
        fetcher = Fetcher.of(state)
        _require_installable(state, fetcher)
        selection = _wanted_set(state)
        if fetch_evidence(state, fetcher, locked_in(selection).values()):
            selection = _wanted_set(state)
        take(list(_worktree_steps(state)))
        take(repairs := list(cache_steps(state, fetcher, selection)))
        restored += (step.problem for step in repairs if step.problem)
        changes = activate(state, state, fetcher, state.lock, selection, reinstall=reinstall)
        return state, replace(changes, restored=[*restored, *changes.restored])


def _wanted_set(state: ProjectState) -> Selection:
    selection = with_editables(state, select(*state.require_locked(), find_builtin))
    require_loadable(state.home, selection)
    return selection


def _require_installable(state: ProjectState, fetcher: Fetcher) -> None:
    enforce(state, fetcher, state.require_locked()[1])
    require_fresh_team(state, fetcher)
    for problem in changed_personal_sources(state, fetcher):
        state.reporter.warn(problem.message, *filter(None, [problem.fix]))


def sync_sharer(state: ProjectState) -> None:
    """Sync the main checkout, if a worktree has changed the personal files that they share."""
    main = state.for_project(Project.at(state.project.personal_root, state.home))
    if not state.project.is_global and main is not state and main.environment.active():
        try:
            install_lock(main)
        except PlugmanError as error:
            state.reporter.warn(f"cannot sync `{main.project.root}`: {error.message}", *error.hints)


def _worktree_steps(state: ProjectState) -> Iterator[Step]:
    """Plan to retire the project's environments in worktrees that have been removed."""
    main = state.for_project(state.project.in_main_checkout or state.project).environment
    for marker in children(main.folder / "worktrees"):
        root = Environment(state.home, marker.name).project
        if root and not exists(root):
            gone = [state.for_project(Project(root))]
            yield Action(f"forget the removed worktree `{root}`", partial(retire, gone))
            yield Content(main.folder / "guests" / marker.name, None)
            yield Content(marker, None)


class Transcript(Reporter):
    """A reporter that keeps each warning, as a message and its hints, to be shown later."""

    def __init__(self) -> None:
        self.warnings: list[list[str]] = []
        self.has_news = False

    def warn(self, message: str, *hints: str) -> None:
        self.warnings.append([without_logins(each, MASK) for each in (message, *hints)])

    def note(self, message: str) -> None:
        self.has_news = True


def fetch_revocations(state: ProjectState, reporter: Reporter | None = None) -> None:
    """Fetch and store the mirror's revocations, if there is a mirror."""
    if mirror := state.policy.mirror:
        from plugman.sources.base import FetchOptions
        from plugman.sources.mirror_site import ClientSite

        reporter = reporter or state.reporter
        options = FetchOptions(state.home, state.project.root, reporter, state.offline)
        site = ClientSite(options, mirror)
        site.index()
        site.warn_if_expired(reporter)


def refresh_revocations(state: ProjectState) -> None:
    """Fetch the revocations at most hourly. A slow mirror is left to the background."""
    if (known := _askable_mirror(state)) is None:
        return
    left = read_if_present(known.warning) or b""
    lines = left.decode().splitlines()
    if is_overdue(str(known.asked)):
        lines = _refresh(state, known, _PATIENCE_SECONDS)
    if left:
        known.warning.unlink(missing_ok=True)
    if lines:
        state.reporter.warn(*lines)


@contextmanager
def refreshing_unwatched(state: ProjectState, *, now: bool) -> Iterator[None]:
    """Refresh however long it takes, then run the body. A warning is left for the next `sync`."""
    known, lines = _askable_mirror(state), []
    with file_lock(state.home, "revocations", "the mirror", Reporter()):
        if known and (now or is_overdue(str(known.asked))):
            lines = _refresh(state, known, None)
    try:
        yield
    finally:
        if known and lines:
            write_file(known.warning, "\n".join(lines).encode())


def _askable_mirror(state: ProjectState) -> MirrorState | None:
    """Return what is known of the mirror, unless there is none or `--offline` rules it out."""
    if (mirror := state.policy.mirror) is None:
        return None
    known = MirrorState(state.home, mirror.location)
    return None if state.offline and known.is_remote else known


def _refresh(state: ProjectState, known: MirrorState, patience: float | None) -> list[str]:
    """Fetch the revocations within `patience` seconds, and return any warning with its hints."""
    # Loaded first, so that a busy machine does not count against the mirror.
    import plugman.sources.mirror_site  # noqa: F401

    said = Transcript()
    outcomes: list[PlugmanError | None] = [Unreachable("it did not answer in time")]

    def fetch() -> None:
        try:
            fetch_revocations(state, said)
            outcomes.append(None)
        except PlugmanError as error:
            outcomes.append(error)
        except OSError as error:
            outcomes.append(Unreachable(str(error.strerror)))

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(patience)
    if thread.is_alive():
        from plugman.system.background import Background

        # This try counts as the hour's, so one that can wait takes over.
        with suppress(OSError):
            Background(["hook", "revocations", "now"], state.project.root)
    if (error := outcomes[-1]) is None:
        return said.warnings[-1] if said.warnings else []
    message = f"could not ask the mirror what it has revoked: {error.message}"
    # A travelling laptop may well be out of its reach for some days.
    if isinstance(error, Unreachable) and not is_overdue(str(known.answered), _QUIET_SECONDS):
        state.reporter.detail(message)
        return []
    return [message, *error.hints]
