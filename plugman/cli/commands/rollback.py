import click

from plugman.cli.options import in_project
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.rollback import rollback


@click.command("rollback")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Undo the last change, with no network.

    Run it again to go further back.

    \b
    Example:
      plugman update && plugman rollback
    """
    show_result(terminal, rollback(state))
