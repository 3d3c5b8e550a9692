import click

from plugman.cli.completion import locked_id
from plugman.cli.options import approval_options, examples, in_project, local_option
from plugman.cli.summary import show_result
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.locking.review import ApprovalOptions
from plugman.ops import patch


@click.command("patch")
@click.argument("id", shell_complete=locked_id)
@click.option("--save", is_flag=True, help="Record the edits as a patch, and install them.")
@local_option
@approval_options
@examples("plugman patch deploy-kit", "plugman patch deploy-kit --save")
@in_project
def command(
    state: ProjectState, terminal: Terminal, id: str, save: bool, yes: bool, strict: bool
) -> None:
    """Edit a plugin, and keep the edits across updates.

    Prints a folder to edit. `--save` then records how it differs from the published plugin.
    """
    if save:
        show_result(terminal, patch.save(state, id, ApprovalOptions(yes, strict)))
        return
    folder = str(patch.edit_folder(state, id))
    if terminal.wants_json:
        terminal.json({"path": folder})
        return
    terminal.line(folder)
    terminal.note(f"edit the files there, then run `plugman patch {id} --save`")
