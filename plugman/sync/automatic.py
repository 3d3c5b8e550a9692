"""The sync that a hook starts: where it may act, and whether the host must reload."""

import os

from plugman import LAUNCHED
from plugman.context import ProjectState
from plugman.hosts.claude.settings import SettingsFiles
from plugman.hosts.claude.start_hook import without_hook
from plugman.model.trees import name_some
from plugman.store.claude_files import is_trusted, read_settings
from plugman.store.environment import Environment, projects_in
from plugman.store.project import Project
from plugman.sync.changes import Changes
from plugman.sync.git_hooks import GitHooks
from plugman.sync.sync import install_lock, refresh_revocations, sync
from plugman.sync.unloading import unloading_banned, unloading_on_failure
from plugman.sync.wanted import obeying_policy, warn_of_bans
from plugman.system.checkout import Checkout
from plugman.system.errors import PlugmanError


def auto_sync(state: ProjectState, *, advises: bool = True) -> Changes | None:
    """Sync a project that hooks may act on, and return the changes if the host must reload.

    Without `advises`, the hosts do not warn about a plain start in the current folder.
    """
    root, state = state.project.root, state.merged
    if state.files.manifest is None and state.personal_files.manifest is None:
        _check_without_manifest(state)
        return None
    projects = filter(None, [state.project, state.project.in_main_checkout])
    environments = (Environment.of(state.home, each.root) for each in projects)
    known = next((each for each in environments if each.project), None)
    if known and _is_ejected(known):
        return None
    # The global files are the user's own, even if they were copied from another machine.
    if not known and state.project.is_global and state.files.lock is None:
        return None
    if not (known or state.project.is_global or is_trusted(root)):
        with unloading_on_failure(state):
            raise PlugmanError(
                f"you have neither synced `{root}` nor trusted it in Claude Code",
                "`plugman.lock` lists what its plugins run",
            )
    is_launched = os.environ.get(LAUNCHED) == state.environment.name
    changes = sync(state) if advises and not is_launched else install_lock(state)
    warn_of_bans(state.reporter, changes.selection)
    # A reload does nothing for a worktree that inherits the main checkout's set, but for groups.
    is_inherited = SettingsFiles(state).outranked_by(state.environment.active()) is not None
    is_own = is_launched or not is_inherited or bool(state.groups_here)
    return changes if changes.has_changes and is_own else None


def remove_git_hooks(state: ProjectState) -> None:
    """Remove the clone's git hooks, unless another project of the repository still needs them."""
    checkout = None if state.project.is_global else Checkout.around(state.project.root)
    if checkout and checkout.root == checkout.main_root:
        roots = projects_in(state.home, checkout)
        if not any(Environment.of(state.home, root).active() for root in roots):
            GitHooks(checkout).uninstall()


def _check_without_manifest(state: ProjectState) -> None:
    """Unload what is banned, and warn of the rest, where a branch or a pull has no manifest."""
    refresh_revocations(state)
    with unloading_banned(state):
        active = obeying_policy(state, state.environment.active())
    warn_of_bans(state.reporter, active)
    if loaded := [str(id) for id, each in active.items() if each.enabled]:
        state.reporter.warn(
            f"`{state.project.root}` has no `plugman.toml`, but still loads {name_some(loaded)}",
            "if the project has left plugman, run `plugman eject`",
        )


def _is_ejected(environment: Environment) -> bool:
    """Return whether the user has handed this project back with `eject`."""
    if environment.active() or not (root := environment.project):
        return False
    if environment.ejected_file.exists():
        return True
    # A worktree that was removed, and then made again, has an empty environment too.
    if Project(root).in_main_checkout:
        return False
    # plugman 0.1.0 left no such file, and no hook.
    project = Project(root, is_global=root == environment.home.global_project)
    hooks = [read_settings(file).get("hooks") for file in project.claude_settings]
    return all(without_hook(each) == each for each in hooks)
