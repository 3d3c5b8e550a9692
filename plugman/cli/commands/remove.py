import click

from plugman.cli.completion import locked_id
from plugman.cli.options import in_project
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.install import remove


@click.command("remove")
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=locked_id)
@in_project
def command(state: ProjectState, terminal: Terminal, ids: tuple[str, ...]) -> None:
    """Remove plugins, and whatever only they needed.

    \b
    Example:
      plugman remove deploy-kit@acme
    """
    show_result(terminal, remove(state, ids))
