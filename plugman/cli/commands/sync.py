import click

from plugman.cli.options import in_project, policy_option
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.sync import sync


@click.command("sync")
@click.option("--reinstall", is_flag=True, help="Build every working copy afresh.")
@policy_option
@in_project
def command(state: ProjectState, terminal: Terminal, reinstall: bool) -> None:
    """Install exactly the lock, and repair damage.

    \b
    Example:
      git pull && plugman sync
    """
    show_result(terminal, sync(state, reinstall=reinstall))
