import click

from plugman.cli.options import examples, in_project, local_option
from plugman.cli.summary import changes_json, fail_if_banned, show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.model.errors import PlugmanError
from plugman.ops.eject import eject
from plugman.ops.import_ import Imported, import_plugins

_MOST_FILES = 5


@click.command("import")
@local_option
@examples("plugman import && plugman import --global")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Lock what Claude Code has installed, exactly as it is.

    Takes this project's plugins, with `--local` those that are yours alone in it, or with
    `--global` your own.
    """
    imported = import_plugins(state)
    warn_of_import(terminal, imported)
    if terminal.wants_json:
        terminal.json(imported_json(imported))
        fail_if_banned(imported.changes)
    else:
        show_result(terminal, imported.changes)
    fail_if_incomplete(imported, is_local=state.is_personal)


def fail_if_incomplete(imported: Imported, *, is_local: bool = False) -> None:
    if imported.failed:
        raise PlugmanError(
            f"the lock was written without {', '.join(imported.failed)}",
            f"deal with the warnings above, then run `plugman import{' --local' * is_local}`",
        )


def warn_of_import(terminal: Terminal, imported: Imported) -> None:
    for id, reason in imported.left_out.items():
        terminal.warn(f"could not lock `{id}`, which stays with Claude Code: {reason}")
    for plugin, edits in imported.edited.items():
        shown = ", ".join(f"{path} ({code})" for code, path in edits[:_MOST_FILES])
        more = f" and {len(edits) - _MOST_FILES} more" if len(edits) > _MOST_FILES else ""
        terminal.warn(
            f"the installed copy of {plugin} differs from its source: {shown}{more}",
            "the source is what was locked; Claude Code's copy has not been touched",
        )


def imported_json(imported: Imported) -> Json:
    edited = {str(id): [each._asdict() for each in found] for id, found in imported.edited.items()}
    return {**changes_json(imported.changes), "left_out": imported.left_out, "edited": edited}


@click.command("eject")
@examples("plugman eject")
@in_project
def eject_command(state: ProjectState, terminal: Terminal) -> None:
    """Hand this project back to Claude Code's own installer.

    Data and options go back too. The manifest and lock stay, so `plugman sync` returns.
    """
    commands = eject(state)
    if terminal.wants_json:
        terminal.json({"commands": commands})
        return
    terminal.note("plugman no longer loads anything here")
    if commands:
        terminal.note("to keep the plugins that Claude Code does not have yet, run:")
    for line in commands:
        terminal.line(line)
