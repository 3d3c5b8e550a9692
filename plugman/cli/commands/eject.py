import click

from plugman.cli.options import in_project
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.eject import eject


@click.command("eject")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Hand this project back to Claude Code's own installer.

    Data and options go back too. The manifest and lock stay, so `plugman sync` returns.

    \b
    Example:
      plugman eject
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
