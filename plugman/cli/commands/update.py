import click

from plugman.cli.completion import locked_id
from plugman.cli.options import approval_options, as_of_option, examples, in_project
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.locking.review import ApprovalOptions
from plugman.ops.update import check_lock, lock, update


@click.command("update")
@click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=locked_id)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@approval_options
@as_of_option
@examples("plugman update deploy-kit --dry-run")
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
    """
    changes = update(state, ids, ApprovalOptions(yes, strict), dry_run=dry_run)
    show_result(terminal, changes, "in the plan; this was a dry run")


@click.command("lock")
@click.option("--check", is_flag=True, help="Write nothing; fail if the lock is out of date.")
@approval_options
@as_of_option
@examples("plugman lock --check")
@in_project
def lock_command(
    state: ProjectState, terminal: Terminal, check: bool, yes: bool, strict: bool
) -> None:
    """Write the lock without installing.

    It also repairs a lock that has merge-conflict markers.
    """
    show_result(terminal, check_lock(state) if check else lock(state, ApprovalOptions(yes, strict)))
