import click

from plugman.cli.completion import locked_id
from plugman.cli.options import approval_options, as_of_option, in_project
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.locking.review import ApprovalOptions
from plugman.ops.update import update


@click.command("update")
@click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=locked_id)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@approval_options
@as_of_option
@in_project
def command(
    state: ProjectState,
    terminal: Terminal,
    ids: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    strict: bool,
) -> None:
    """Move plugins to what upstream offers now.

    With no ID, every plugin. A change in what a plugin can run is shown first, and needs a yes.

    \b
    Example:
      plugman update deploy-kit --dry-run
    """
    changes = update(state, ids, ApprovalOptions(yes, strict), dry_run=dry_run)
    show_result(terminal, changes, "in the plan; this was a dry run")
