import click

from plugman.cli.options import examples, in_project
from plugman.cli.reports import FORMATS, show_report
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.audit.audit import audit


@click.command("audit")
@click.option(
    "--db",
    "databases",
    metavar="PATH_OR_URL",
    multiple=True,
    help="Use these OSV records, a folder or a zip, and not OSV's service. May be repeated.",
)
@click.option("--format", type=click.Choice(FORMATS), default="text", help="How to print it.")
@examples("plugman audit", "plugman audit --db advisories/ --db npm.zip --format sarif")
@in_project
def command(
    state: ProjectState, terminal: Terminal, databases: tuple[str, ...], format: str
) -> None:
    """Check plugins and their packages against revocations and advisories.

    It exits 1 on a match, or if the records cannot be read. Without `--db`, it sends commit ids
    and packages' names and versions to OSV's public service.
    """
    if "" in databases:
        raise click.BadParameter("it names nothing", param_hint="--db")
    report = audit(state, databases)
    show_report(terminal, report, state.project, format)
