import click

from plugman.cli.options import examples, in_project, policy_option
from plugman.cli.reviews import show_json, show_markdown, show_text
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.diff import diff

_FORMATS = {"text": show_text, "markdown": show_markdown, "json": show_json}


@click.command("diff")
@click.argument("revision", default="HEAD", metavar="[REV]")
@click.option("--format", type=click.Choice(_FORMATS), default="text", help="How to print it.")
@click.option("--patch", is_flag=True, help="Show the changes to the files themselves too.")
@policy_option
@examples("plugman diff origin/main --format markdown")
@in_project
def command(
    state: ProjectState, terminal: Terminal, revision: str, format: str, patch: bool
) -> None:
    """Review what changed since the lock at a git revision.

    REV is HEAD unless given.
    """
    show = _FORMATS["json" if terminal.wants_json else format]
    show(terminal, diff(state, revision, with_removed_files=patch), patch)
