"""The commands `import` and `init`."""

from pathlib import Path
from typing import NamedTuple

import click

from plugman.cli.app import examples, local_option, project_command
from plugman.cli.summary import (
    changes_json,
    fail_if_banned,
    show_changes,
    show_result,
    show_version,
)
from plugman.cli.terminal import Styled, Terminal, signed
from plugman.context import ProjectState
from plugman.hosts.base import safe_path
from plugman.hosts.claude.start_hook import SCRIPT, TEAM_FILES, launcher, script_content, with_hook
from plugman.project.lock import LOCK_NAME
from plugman.project.manifest import MANIFEST_NAME
from plugman.resolve.importing import Imported, import_plugins
from plugman.steps import Content, take
from plugman.store.claude_files import ClaudeFiles
from plugman.store.home import host_files_lock
from plugman.store.project import NO_FILES, PERSONAL_NAMES
from plugman.sync.git_hooks import GitHooks
from plugman.sync.sync import sync
from plugman.system.checkout import Checkout
from plugman.system.documents import Json
from plugman.system.errors import PlugmanError, UsageError
from plugman.system.files import read_if_present, write_file
from plugman.system.json_edit import edit_json, read_json
from plugman.system.programs import find_program
from plugman.system.text import count

_MOST_FILES = 5


@project_command("import")
@click.option("--dry-run", is_flag=True, help="Say what would be locked, and change nothing.")
@local_option
@examples("plugman import && plugman import --global")
def import_command(state: ProjectState, terminal: Terminal, dry_run: bool) -> None:
    """Lock what Claude Code or `npx skills` has installed, as it is.

    It takes the project's shared plugins. With `--local` it takes your personal ones in this
    project, and with `--global` those that load everywhere.
    """
    imported = import_plugins(state, dry_run=dry_run)
    warn_of_import(terminal, imported)
    if terminal.wants_json:
        terminal.json(imported_json(imported))
    elif dry_run or (imported.changes.moves and not terminal.verbose):
        _show_imported(state, terminal, imported, dry_run)
    else:
        show_result(terminal, imported.changes)
    fail_if_banned(imported.changes)
    if not dry_run:
        fail_if_incomplete(imported, is_local=state.is_personal)


def _show_imported(
    state: ProjectState, terminal: Terminal, imported: Imported, dry_run: bool
) -> None:
    """Print how many plugins were imported, one line for each, and the files that hold them."""
    changes = imported.changes
    headline = f"{'Would lock' if dry_run else 'Locked'} {count(len(changes.moves), 'plugin')}"
    terminal.summary(Styled(f"{headline} from {imported.origin}, as installed", "bold"))
    off = {id for id, each in (changes.selection or {}).items() if not each.is_offered}
    for id, new in ((move.id, move.new) for move in changes.moves):
        shown = f"{id} {show_version(new)}{' (disabled)' * (id in off)}" if new else str(id)
        terminal.summary(*signed(f"{'+' if new else '-'} {shown}"))
    terminal.summary("It would write:" if dry_run else "They are listed in:")
    for name in PERSONAL_NAMES if state.is_personal else (MANIFEST_NAME, LOCK_NAME):
        terminal.summary(f"  {state.project.root / name}")
    if not dry_run and "Claude Code" in imported.origin:
        terminal.note("Claude Code keeps its own copies, switched off until `plugman eject`")


def fail_if_incomplete(imported: Imported, *, is_local: bool = False) -> None:
    if imported.failed:
        raise PlugmanError(
            f"the lock was written without {', '.join(imported.failed)}",
            f"deal with the warnings above, then run `plugman import{' --local' * is_local}`",
        )


def warn_of_import(terminal: Terminal, imported: Imported) -> None:
    for id, reason in imported.left_out.items():
        terminal.warn(f"could not lock `{id}`, which stays with {imported.origin}: {reason}")
    for plugin, edits in imported.edited.items():
        shown = ", ".join(f"{path} ({code})" for code, path in edits[:_MOST_FILES])
        more = f" and {len(edits) - _MOST_FILES} more" if len(edits) > _MOST_FILES else ""
        terminal.warn(
            f"the installed copy of {plugin} differs from its source: {shown}{more}",
            "the source is what was locked; the installed copy has not been deleted",
        )


def imported_json(imported: Imported) -> Json:
    edited = {str(id): [each._asdict() for each in found] for id, found in imported.edited.items()}
    return {**changes_json(imported.changes), "left_out": imported.left_out, "edited": edited}


class Initialised(NamedTuple):
    """What `init` did, and what it leaves to the user."""

    imported: Imported
    added_start_hook: bool
    added_git_hooks: bool
    hook_manager: str | None
    """What runs this repository's git hooks, if plugman must leave them to it."""
    lines_to_add: dict[str, str]
    """By event, the line that the manager still lacks."""


def init(state: ProjectState) -> Initialised:
    """Lock or install the project's plugins, and add the team's hook and this clone's git hooks."""
    if state.project.is_global:
        raise UsageError(
            "`init` sets up a repository", "for your own plugins, run `plugman import --global`"
        )
    root = state.project.root
    if "claude" in state.manifest.hosts:
        settings, *_ = (safe_path(root, each) for each in TEAM_FILES)
        with_hook(read_json(settings).get("hooks"), "project", settings)
    is_locked = state.files.lock is not None
    imported = Imported(sync(state)) if is_locked else import_plugins(state, may_be_empty=True)
    checkout = Checkout.around(root)
    with host_files_lock(state.home, state.reporter):
        state.environment.ejected_file.unlink(missing_ok=True)
        take([Content(*launcher(ClaudeFiles.locate().config), executable=True)])
        added_start_hook = "claude" in state.reload().manifest.hosts and _add_start_hook(root)
        if checkout is None:
            return Initialised(imported, added_start_hook, False, None, {})
        added_git_hooks = (hooks := GitHooks(checkout)).install()
    if added_git_hooks and not hooks.use_config and find_program("git-lfs"):
        state.reporter.note(
            "if `git lfs install` refuses these hooks, run it with `--force` and then "
            "`plugman init` again, which keeps both"
        )
    from plugman.check.machine import check_team_files

    for problem in check_team_files(state):
        state.reporter.warn(problem.message, str(problem.fix))
    # lefthook gives a command git's arguments only through its own placeholder.
    arguments = "{0}" if (manager := hooks.manager()) == "lefthook" else '"$@"'
    lines = {event: f"plugman hook {event} {arguments} || true" for event in hooks.missing()}
    return Initialised(imported, added_start_hook, added_git_hooks, manager, lines)


def _add_start_hook(root: Path) -> bool:
    """Write the team's hook and its script, and return whether that changed any file."""
    settings, script, attributes = paths = [root / each for each in TEAM_FILES]
    before = list(map(read_if_present, paths))

    def add(values: Json) -> None:
        values["hooks"] = with_hook(values.get("hooks"), "project", settings)

    write_file(script, script_content())
    # With CRLF, as git checks it out on Windows, it would fail in a container.
    rule, rules = f"{SCRIPT} text eol=lf".encode(), read_if_present(attributes) or b""
    if rule not in rules.splitlines():
        write_file(attributes, rule + b"\n" + rules)
    edit_json(settings, add)
    return list(map(read_if_present, paths)) != before


@project_command("init")
@examples("plugman init && git add plugman.toml plugman.lock .claude")
def init_command(state: ProjectState, terminal: Terminal) -> None:
    """Set this repository up, so that teammates get the same plugins.

    Locks the project's plugins, or installs the lock if there is one. Adds a start-up hook to
    `.claude/settings.json`, and git hooks to this clone. It is safe to repeat.
    """
    is_import = state.files == NO_FILES
    result = init(state)
    warn_of_import(terminal, result.imported)
    if terminal.wants_json:
        added = {"start_hook": result.added_start_hook, "git_hooks": result.added_git_hooks}
        hooks = {"added": added, "lines_to_add": result.lines_to_add}
        terminal.json(imported_json(result.imported) | hooks)
    else:
        _show(state, terminal, result, is_import)
    fail_if_banned(result.imported.changes)
    fail_if_incomplete(result.imported)


def _show(state: ProjectState, terminal: Terminal, result: Initialised, is_import: bool) -> None:
    changes = result.imported.changes
    if is_import and changes.moves and not terminal.verbose:
        _show_imported(state, terminal, result.imported, dry_run=False)
    else:
        show_changes(terminal, changes)
        terminal.summary(f"{count(len(changes.selection or {}), 'plugin')} installed")
    if result.added_git_hooks:
        terminal.summary("Added git hooks: this clone syncs after a checkout, merge or rebase")
    if result.lines_to_add:
        terminal.line(f"Your git hooks are managed by {result.hook_manager}. Add these lines:")
    for event, line in result.lines_to_add.items():
        terminal.line(f"  to {event}: {line}")
    if result.added_start_hook:
        terminal.summary("Added a start-up hook: a teammate's clone syncs when Claude Code starts")
        terminal.summary(f"Commit plugman.toml, plugman.lock, {', '.join(TEAM_FILES)}")
