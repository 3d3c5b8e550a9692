import click

from plugman.cli.options import examples, in_project
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.sbom import sbom


@click.command("sbom")
@examples("plugman sbom > plugins.cdx.json")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Print the lock as a CycloneDX bill of materials."""
    terminal.json(sbom(state))
