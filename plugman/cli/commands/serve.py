import click

from plugman.cli.options import in_project
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops import runtime


@click.command("serve")
@click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=5,
    metavar="SECONDS",
    show_default=True,
    help="How long the first list of tools waits for slow servers.",
)
@in_project
def command(state: ProjectState, terminal: Terminal, wait: float) -> None:
    """Offer every server and skill as one MCP server, on stdio.

    \b
    Examples, in a terminal and in any MCP client's configuration:
      claude mcp add team -- plugman serve
      {"mcpServers": {"team": {"command": "plugman", "args": ["serve", "--project", "DIR"]}}}
    """
    runtime.serve(state, wait)
