import click

from plugman.cli.options import examples, in_project, policy_option
from plugman.cli.reports import FORMATS, show_report
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.verify.verify import verify


@click.command("verify")
@click.option("--upstream", is_flag=True, help="Also check the lock's provenance upstream.")
@click.option("--strict", is_flag=True, help="Fail on findings and on what is unverifiable.")
@click.option("--format", type=click.Choice(FORMATS), default="text", help="How to print it.")
@policy_option
@examples("plugman verify", "plugman verify --upstream --format github")
@in_project
def command(
    state: ProjectState, terminal: Terminal, upstream: bool, strict: bool, format: str
) -> None:
    """Check that manifest, lock, policy and installed files agree.

    It changes nothing, and exits 1 if it finds a problem.
    """
    report = verify(state, upstream=upstream, strict=strict)
    show_report(terminal, report, state.project, format)
