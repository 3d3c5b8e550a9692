"""Installing exactly the lockfile, and starting a host with it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from plugman.context import ProjectState
from plugman.installer.bans import fetch_evidence, warn_of_bans
from plugman.installer.changes import Changes
from plugman.installer.editable import require_loadable, with_editables
from plugman.installer.enforce import enforce
from plugman.installer.fast_path import record_up_to_date
from plugman.installer.fetch import Fetcher
from plugman.installer.packages import installed_packages
from plugman.installer.transaction import activate, changing, with_advice
from plugman.installer.unloading import unloading_banned, unloading_on_failure
from plugman.installer.values.carryover import Carryover
from plugman.locking.personal import changed_personal_sources, require_fresh_team
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.selection import Selection, locked_in, select
from plugman.model.manifest import HOSTS
from plugman.ops.revocations import refresh_revocations
from plugman.store.builtin import find_builtin
from plugman.system.programs import find_program


def sync(state: ProjectState, *, reinstall: bool = False) -> Changes:
    with unloading_on_failure(state):
        refresh_revocations(state)
    began, state = time.time_ns(), state.merged
    with unloading_banned(state) as unloaded:
        if reinstall or not (current := _if_up_to_date(state)):
            return _with_unloaded(with_advice(*_install(state, reinstall)), unloaded)
    fetcher, changes = current
    changes = with_advice(state, _with_unloaded(changes, unloaded))
    if not state.reporter.has_spoken:
        record_up_to_date(state, fetcher, changes.selection or {}, changes.total(), began)
    return changes


def install_lock(state: ProjectState) -> Changes:
    """Like `sync`, but without the hosts' advice."""
    with unloading_on_failure(state):
        refresh_revocations(state)
    with unloading_banned(state := state.merged) as unloaded:
        changes = (_if_up_to_date(state) or _install(state, reinstall=False))[1]
    warn_of_bans(state.reporter, changes.selection)
    return _with_unloaded(changes, unloaded)


def _with_unloaded(changes: Changes, unloaded: list[PluginId]) -> Changes:
    stayed = set(unloaded) - {move.id for move in changes.moves}
    return replace(changes, switched=sorted({*changes.switched, *stayed}))


def _if_up_to_date(state: ProjectState) -> tuple[Fetcher, Changes] | None:
    """Most runs have nothing to do, and can see so without waiting for the project's lock."""
    if state.journal.pending() or state.environment.leftovers():
        return None
    selection, fetcher = _selection(state), Fetcher.of(state)
    is_cached = map(fetcher.cache.is_untouched, state.lock.values())
    if _is_installed(state, selection) and all(is_cached):
        _require_installable(state, fetcher)
        fetcher.check_origins(locked_in(selection).values())
        return fetcher, Changes(state.lock, selection=selection)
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
    environment = state.environment
    return (
        environment.is_active(selection)
        and all(environment.working_copy(e).is_unchanged() for e in locked_in(selection).values())
        and all(
            p.landmarks() for p in installed_packages(state.home, locked_in(selection).values())
        )
        and Carryover(state.target).is_up_to_date(selection)
        and all(host.is_up_to_date(selection) for host in state.hosts.values())
    )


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
