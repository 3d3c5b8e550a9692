import click

from plugman.cli.completion import locked_id
from plugman.cli.options import examples, in_project, local_option
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.enable import switch


@click.command("enable")
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=locked_id)
@local_option
@examples("plugman enable deploy-kit")
@in_project
def command(state: ProjectState, terminal: Terminal, ids: tuple[str, ...]) -> None:
    """Turn plugins on, with their dependencies."""
    show_result(terminal, switch(state, ids, enabled=True))


@click.command("disable")
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=locked_id)
@local_option
@examples("plugman disable deploy-kit", "plugman disable --local deploy-kit")
@in_project
def disable_command(state: ProjectState, terminal: Terminal, ids: tuple[str, ...]) -> None:
    """Turn plugins off, keeping them locked."""
    show_result(terminal, switch(state, ids, enabled=False))
