import click

from plugman.cli.options import examples, in_project, policy_option
from plugman.cli.reviews import show_json, show_markdown, show_text
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.model.errors import UsageError
from plugman.ops.diff import diff

_FORMATS = ("text", "markdown", "json")


@click.command("diff")
@click.argument("revision", default="HEAD", metavar="[REV]")
@click.option("--format", type=click.Choice(_FORMATS), default="text", help="How to print it.")
@click.option("--patch", is_flag=True, help="Show the changes to the files themselves too.")
@click.option(
    "--max-bytes", type=click.IntRange(min=1000), metavar="N", help="Cut Markdown short to fit."
)
@policy_option
@examples("plugman diff origin/main --format markdown")
@in_project
def command(
    state: ProjectState,
    terminal: Terminal,
    revision: str,
    format: str,
    patch: bool,
    max_bytes: int | None,
) -> None:
    """Review what changed since the lock at a git revision.

    REV is HEAD unless given.
    """
    format = "json" if terminal.wants_json else format
    if max_bytes and format != "markdown":
        raise UsageError("`--max-bytes` needs `--format markdown`")
    reviews = diff(state, revision, with_removed_files=patch)
    if format == "markdown":
        show_markdown(terminal, reviews, patch, max_bytes)
    else:
        (show_json if format == "json" else show_text)(terminal, reviews, patch)
