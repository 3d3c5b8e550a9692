import click

from plugman.cli.commands.import_ import fail_if_incomplete, imported_json, warn_of_import
from plugman.cli.options import examples, in_project
from plugman.cli.summary import fail_if_banned, show_changes
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.model.text import count
from plugman.ops.init import Initialised, init


@click.command("init")
@examples("plugman init && git add plugman.toml plugman.lock .claude/settings.json")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Set this repository up, so that its team stays in step.

    Locks the project's plugins, or installs the lock if there is one. Adds a start-up hook to
    `.claude/settings.json`, and git hooks to this clone. It is safe to repeat.
    """
    result = init(state)
    warn_of_import(terminal, result.imported)
    if terminal.wants_json:
        added = {"start_hook": result.added_start_hook, "git_hooks": result.added_git_hooks}
        terminal.json(
            {**imported_json(result.imported), "added": added, "lines_to_add": result.lines_to_add}
        )
    else:
        _show(terminal, result)
    fail_if_banned(result.imported.changes)
    fail_if_incomplete(result.imported)


def _show(terminal: Terminal, result: Initialised) -> None:
    changes = result.imported.changes
    show_changes(terminal, changes)
    terminal.summary(f"{count(len(changes.selection or {}), 'plugin')} installed")
    if result.added_git_hooks:
        terminal.summary("Added git hooks: this clone syncs after a checkout, merge or rebase")
    if result.hook_manager:
        terminal.line(f"Your git hooks are managed by {result.hook_manager}. Add these lines:")
    for event, line in result.lines_to_add.items():
        terminal.line(f"  to {event}: {line}")
    if result.added_start_hook:
        terminal.summary("Added a start-up hook: a teammate's clone syncs when Claude Code starts")
        terminal.summary("Commit plugman.toml, plugman.lock and .claude/settings.json")
