"""Setting a repository up for its team."""

from typing import NamedTuple

from plugman.context import ProjectState
from plugman.hosts.base import safe_path
from plugman.hosts.claude.start_hook import add_hook, has_hook, require_editable
from plugman.model.errors import UsageError
from plugman.ops.import_ import Imported, import_plugins
from plugman.ops.sync import sync
from plugman.store.checkout import Checkout
from plugman.store.claude_files import SHARED_SETTINGS, ClaudeFiles
from plugman.store.file_locks import host_files_lock
from plugman.store.git_hooks import EVENTS, GitHooks
from plugman.store.launcher import Launcher


class Initialised(NamedTuple):
    imported: Imported
    added_start_hook: bool
    added_git_hooks: bool
    hook_manager: str | None
    """What runs this repository's git hooks, if plugman must leave them to it."""

    @property
    def lines_to_add(self) -> dict[str, str]:
        events = EVENTS if self.hook_manager else ()
        return {event: f'plugman hook {event} "$@" || true' for event in events}


def init(state: ProjectState) -> Initialised:
    if state.project.is_global:
        raise UsageError(
            "`init` sets up a repository", "for your own plugins, run `plugman import --global`"
        )
    settings = safe_path(state.project.root, SHARED_SETTINGS)
    if serves_claude := "claude" in state.manifest.hosts:
        require_editable(settings)
    checkout = Checkout.around(state.project.root)
    git_hooks = GitHooks(checkout) if checkout else None
    manager = git_hooks.manager() if git_hooks else None
    imported = _install(state)
    with host_files_lock(state.home, state.reporter):
        state.environment.ejected_file.unlink(missing_ok=True)
        Launcher(ClaudeFiles.locate()).write()
        if adds_start_hook := serves_claude and not has_hook(settings):
            add_hook(settings)
        added_git_hooks = bool(git_hooks and not manager and git_hooks.install())
    return Initialised(imported, adds_start_hook, added_git_hooks, manager)


def _install(state: ProjectState) -> Imported:
    """A lock that exists is the team's, and gains none of this person's plugins."""
    if state.files.lock is not None:
        return Imported(sync(state))
    return import_plugins(state, may_be_empty=True)
