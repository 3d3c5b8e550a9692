import click

from plugman.cli.options import approval_options, as_of_option, in_project
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.locking.review import ApprovalOptions
from plugman.ops.lock import check_lock, lock


@click.command("lock")
@click.option("--check", is_flag=True, help="Write nothing; fail if the lock is out of date.")
@approval_options
@as_of_option
@in_project
def command(state: ProjectState, terminal: Terminal, check: bool, yes: bool, strict: bool) -> None:
    """Write the lock without installing.

    It also repairs a lock that has merge-conflict markers.

    \b
    Example:
      plugman lock --check
    """
    show_result(terminal, check_lock(state) if check else lock(state, ApprovalOptions(yes, strict)))
