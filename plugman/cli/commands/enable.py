import click

from plugman.cli.completion import locked_id
from plugman.cli.options import in_project
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.enable import switch


@click.command("enable")
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=locked_id)
@in_project
def command(state: ProjectState, terminal: Terminal, ids: tuple[str, ...]) -> None:
    """Turn plugins on, with their dependencies.

    \b
    Example:
      plugman enable deploy-kit
    """
    show_result(terminal, switch(state, ids, enabled=True))
