"""The sync that a hook starts: where it may act, and whether the host must reload."""

import os
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.hosts.claude.scope import Scope
from plugman.hosts.claude.start_hook import has_any_hook
from plugman.hosts.claude.trust import is_trusted
from plugman.installer.bans import warn_of_bans
from plugman.installer.changes import Changes
from plugman.installer.unloading import unloading_on_failure
from plugman.model.errors import PlugmanError
from plugman.ops.sync import install_lock, sync
from plugman.store.checkout import Checkout
from plugman.store.claude_files import LOCAL_SETTINGS, SHARED_SETTINGS, ClaudeFiles
from plugman.store.environment import Environment, projects_in
from plugman.store.fast_path import LAUNCHED
from plugman.store.git_hooks import GitHooks
from plugman.system.atomic import write_file


class Synced(NamedTuple):
    changes: Changes
    needs_reload: bool


def auto_sync(state: ProjectState) -> Synced | None:
    """None where there is no project, or the user has left it."""
    if state.files.manifest is None and state.personal_files.manifest is None:
        return None
    root, state = state.project.root, state.merged
    environments = (Environment.of(state.home, each) for each in _same_project(root))
    known = next((each for each in environments if each.project), None)
    if known and _is_ejected(known):
        return None
    if not known and not is_trusted(root):
        if state.project.is_global:
            return None
        with unloading_on_failure(state):
            raise PlugmanError(
                f"you have neither synced `{root}` nor trusted it in Claude Code",
                "`plugman.lock` lists what its plugins run",
            )
    # The hosts' advice is about a plain start, which `plugman run` is not.
    is_launched = os.environ.get(LAUNCHED) == state.environment.name
    changes = install_lock(state) if is_launched else sync(state)
    warn_of_bans(state.reporter, changes.selection)
    # A reload does nothing for a worktree that inherits the main checkout's set.
    is_inherited = not is_launched and _inherits(state)
    return Synced(changes, changes.has_changes and not is_inherited)


def _same_project(root: Path) -> list[Path]:
    """The project, and in a linked worktree its counterpart in the main checkout."""
    checkout = Checkout.around(root)
    main_root = checkout.registered_main_root() if checkout else None
    return [
        root,
        *([main_root / root.relative_to(checkout.root)] if checkout and main_root else []),
    ]


def _inherits(state: ProjectState) -> bool:
    scope = Scope(state.target, ClaudeFiles.locate())
    return scope.outranked_by(state.environment.active()) is not None


def _is_ejected(environment: Environment) -> bool:
    if environment.active() or not (root := environment.project):
        return False
    if environment.ejected_file.exists():
        return True
    # plugman 0.1.0 left no such file, and no hook.
    is_global = root == environment.home.global_project
    in_project = [root / name for name in (SHARED_SETTINGS, LOCAL_SETTINGS)]
    files = [ClaudeFiles.locate().user_settings] if is_global else in_project
    return not any(map(has_any_hook, files))


def stop_auto_sync(state: ProjectState) -> None:
    """For `eject`. Installing a set turns it on again, though only `init` adds git hooks."""
    for host in state.hosts.values():
        host.stop_checking()
    write_file(state.environment.ejected_file, b"")


def remove_git_hooks(state: ProjectState) -> None:
    """Unless another project of the repository still needs them."""
    checkout = None if state.project.is_global else Checkout.around(state.project.root)
    if checkout and checkout.root == checkout.main_root:
        roots = projects_in(state.home, checkout)
        if not any(Environment.of(state.home, root).active() for root in roots):
            GitHooks(checkout).uninstall()
