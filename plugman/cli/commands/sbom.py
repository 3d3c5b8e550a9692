import click

from plugman.cli.options import in_project
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.sbom import sbom


@click.command("sbom")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Print the lock as a CycloneDX bill of materials.

    \b
    Example:
      plugman sbom > plugins.cdx.json
    """
    terminal.json(sbom(state))
