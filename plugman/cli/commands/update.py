import click

from plugman.cli.completion import locked_id
from plugman.cli.options import approval_options, as_of_option, examples, in_project, local_option
from plugman.cli.reviews import reviews_json, show_patches
from plugman.cli.summary import changes_json, fail_if_banned, show_changes, show_result
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.locking.review import ApprovalOptions
from plugman.model.errors import PlugmanError, UsageError
from plugman.model.text import MASK, count, without_logins
from plugman.ops.update import check_lock, lock, update


@click.command("update")
@click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=locked_id)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option("--patch", is_flag=True, help="Show the changes to the files themselves too.")
@click.option("--latest", is_flag=True, help="Move past the manifest's ranges, and rewrite them.")
@click.option(
    "--exclude",
    metavar="ID",
    multiple=True,
    shell_complete=locked_id,
    help="Leave this plugin at its pin.",
)
@click.option("--keep-going", is_flag=True, help="Leave a plugin that fails, and update the rest.")
@click.option("--no-install", is_flag=True, help="Write only the manifest and the lock.")
@local_option
@approval_options
@as_of_option
@examples("plugman update deploy-kit --dry-run --patch", "plugman update --latest --keep-going")
@in_project
def command(
    state: ProjectState,
    terminal: Terminal,
    ids: tuple[str, ...],
    dry_run: bool,
    patch: bool,
    latest: bool,
    exclude: tuple[str, ...],
    keep_going: bool,
    no_install: bool,
    yes: bool,
    strict: bool,
) -> None:
    """Move plugins to what upstream offers now.

    With no ID, every plugin. A change in what a plugin can run is shown first, and needs a yes.
    At that prompt you can read the patch, and accept the plugins one by one.
    """
    if patch and not dry_run:
        raise UsageError("`--patch` needs `--dry-run`", "or answer `p` at the prompt")
    changes, declined, failed = update(
        state,
        ids,
        ApprovalOptions(yes, strict),
        exclude=exclude,
        latest=latest,
        keep_going=keep_going,
        dry_run=dry_run,
        install=not no_install,
    )
    if terminal.wants_json:
        rest = {
            "review": reviews_json(changes.reviews, patch),
            "declined": list(map(str, declined)),
            "failed": [{"id": str(id), "error": _reason(each)} for id, each in failed.items()],
        }
        terminal.json(changes_json(changes) | rest)
        fail_if_banned(changes)
        return
    show_changes(terminal, changes)
    show_patches(terminal, changes.reviews if patch else ())
    fail_if_banned(changes)
    left = {"declined": len(declined), "could not be updated": len(failed)}
    remarks = [f"{count(number, 'plugin')} {why}" for why, number in left.items() if number]
    if changes.has_changes or not remarks:
        remarks.insert(0, changes.total("in the plan; this was a dry run" if dry_run else "locked"))
    terminal.summary(Styled("; ".join(remarks), "bold" if changes.has_changes else ""))


def _reason(error: PlugmanError) -> str:
    return without_logins(error.message, MASK)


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
