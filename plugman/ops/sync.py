"""Installing exactly the lockfile, and starting a host with it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from plugman.context import ProjectState
from plugman.installer.bans import fetch_evidence, warn_of_bans
from plugman.installer.changes import Changes
from plugman.installer.editable import require_loadable, with_editables
from plugman.installer.enforce import enforce
from plugman.installer.fetch import Fetcher
from plugman.installer.node_packages import warn_of_missing_packages
from plugman.installer.packages import installed_packages
from plugman.installer.transaction import activate, changing, with_advice
from plugman.installer.unloading import (
    has_nothing_to_unload,
    unloading_banned,
    unloading_on_failure,
)
from plugman.installer.values.carryover import Carryover
from plugman.locking.personal import changed_personal_sources, require_fresh_team
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.selection import Selection, locked_in, select
from plugman.model.manifest import HOSTS
from plugman.ops.revocations import refresh_revocations
from plugman.store.builtin import find_builtin
from plugman.store.node_failures import standing_failure
from plugman.store.working_copy import WorkingCopy
from plugman.system.programs import find_program


def sync(state: ProjectState, *, reinstall: bool = False) -> Changes:
    return with_advice(*_sync(state, reinstall))


def install_lock(state: ProjectState) -> Changes:
    """Like `sync`, but without the hosts' advice."""
    changes = _sync(state, reinstall=False)[1]
    warn_of_bans(state.reporter, changes.selection)
    return changes


def dry_run(state: ProjectState) -> Changes | None:
    """What `sync` reports and returns if it has nothing to do, and otherwise None."""
    changes = _if_up_to_date(state) if has_nothing_to_unload(state) else None
    return changes and with_advice(state, changes)


def _sync(state: ProjectState, reinstall: bool) -> tuple[ProjectState, Changes]:
    with unloading_on_failure(state):
        refresh_revocations(state)
    with unloading_banned(state := state.merged) as unloaded:
        if reinstall or not (changes := _if_up_to_date(state)):
            state, changes = _install(state, reinstall)
    state.touch()
    return state, _with_unloaded(changes, unloaded)


def _with_unloaded(changes: Changes, unloaded: list[PluginId]) -> Changes:
    stayed = set(unloaded) - {move.id for move in changes.moves}
    return replace(changes, switched=sorted({*changes.switched, *stayed}))


def _if_up_to_date(state: ProjectState) -> Changes | None:
    """Most runs have nothing to do, and can see so without waiting for the project's lock."""
    if state.journal.pending() or state.environment.leftovers():
        return None
    selection, fetcher = _selection(state), Fetcher.of(state)
    is_cached = map(fetcher.cache.is_untouched, state.lock.values())
    if _is_installed(state, selection) and all(is_cached):
        _require_installable(state, fetcher)
        fetcher.check_origins(locked_in(selection).values())
        return Changes(state.lock, selection=selection)
    return None


def _install(state: ProjectState, reinstall: bool) -> tuple[ProjectState, Changes]:
    was_interrupted = state.journal.pending() is not None
    with changing(state) as state:
        fetcher = Fetcher.of(state)
        _require_installable(state, fetcher)
        selection = _selection(state)
        if fetch_evidence(state, fetcher, locked_in(selection).values()):
            selection = _selection(state)
        restored = ["a change that was interrupted"] if was_interrupted else []
        restored += _repair_cache(state, fetcher, selection)
        changes = activate(state, state, fetcher, state.lock, selection, reinstall=reinstall)
        return state, replace(changes, restored=[*restored, *changes.restored])


def _selection(state: ProjectState) -> Selection:
    selection = with_editables(state, select(*state.require_locked(), find_builtin))
    require_loadable(state.home, selection)
    return selection


def _require_installable(state: ProjectState, fetcher: Fetcher) -> None:
    enforce(state, fetcher, state.require_locked()[1])
    require_fresh_team(state, fetcher)
    for problem in changed_personal_sources(state, fetcher):
        state.reporter.warn(problem.message, *filter(None, [problem.fix]))


def _repair_cache(state: ProjectState, fetcher: Fetcher, selection: Selection) -> Iterator[str]:
    for id, locked in state.lock.items():
        # Building a copy checks its cache entry anyway.
        will_be_built = id in selection and not state.environment.place_of(locked).exists()
        if not will_be_built and fetcher.cache.drop_if_damaged(locked):
            state.reporter.warn(f"the cached copy of {locked} is damaged, and will be replaced")
            # An intact working copy needs no cache, and a damaged one asks again and says why not.
            with suppress(PlugmanError):
                fetcher.fetch([locked])
            yield f"the cached copy of {locked}"


def _is_installed(state: ProjectState, selection: Selection) -> bool:
    environment, entries = state.environment, locked_in(selection).values()
    return (
        environment.is_active(selection)
        and all(each.seems_intact() for each in installed_packages(state.home, entries))
        and Carryover(state.target).is_up_to_date(selection)
        and all(host.is_up_to_date(selection) for host in state.hosts.values())
        and all(_needs_no_build(state, environment.working_copy(each)) for each in entries)
    )


def _needs_no_build(state: ProjectState, copy: WorkingCopy) -> bool:
    """Node packages that could not be installed are not tried again while the cause stands."""
    if copy.is_unchanged():
        return True
    if reason := standing_failure(state.home, copy.locked):
        found = copy.inspect()
        if found and found.is_as_locked and found.lacks_modules:
            warn_of_missing_packages(state.reporter, copy.locked, reason)
            return True
    return copy.is_intact()


def launch_command(
    state: ProjectState, host: str, arguments: list[str]
) -> tuple[Changes, list[str]]:
    """Sync, and give the command line to run."""
    state = state.merged
    with unloading_on_failure(state):
        chosen = state.require_manifest().hosts
    if host not in chosen:
        raise PlugmanError(
            f"`{host}` is not one of this project's hosts ({', '.join(chosen)})",
            f"`hosts` in `plugman.toml` may list {', '.join(HOSTS)}",
        )
    changes = install_lock(state)
    name, *rest = state.hosts[host].command(changes.selection or {}, arguments)
    program = find_program(name)
    if program is None:
        raise PlugmanError(f"`{name}` was not found", "install it and put it on `PATH`")
    return changes, [program, *rest]
