import click

from plugman.cli.layout import show_table
from plugman.cli.options import common_options, examples, in_project, local_option, policy_option
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.model.text import count
from plugman.ops import marketplace
from plugman.sources.parse import KINDS


@click.group("marketplace")
@common_options
def command() -> None:
    """Declare where plugins come from."""


@command.command("add")
@click.argument("source")
@click.option("--name", help="Use this name instead of the catalog's own.")
@click.option("--type", "kind", type=click.Choice(KINDS), help="Say what SOURCE is.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: ${VAR}'",
    help="Send this header with a catalog's URL.",
)
@local_option
@policy_option
@examples(
    "plugman marketplace add wshobson/agents",
    "plugman marketplace add https://git.example.com/acme/plugins.git#stable",
    "plugman marketplace add npm:@acme/marketplace@^2",
    "plugman marketplace add https://example.com/marketplace.json --header 'X-Key: ${KEY}'",
)
@in_project
def add(
    state: ProjectState,
    terminal: Terminal,
    source: str,
    name: str | None,
    kind: str | None,
    headers: tuple[str, ...],
) -> None:
    """Add a marketplace to the manifest.

    SOURCE is `owner/repo[@ref]`, a git URL with an optional `#ref`, a GitHub or GitLab page,
    `npm:PACKAGE[@RANGE]`, the URL or path of a catalog or a zip file, or a folder.
    """
    added = marketplace.add(state, source, name, kind, headers)
    verb = "Added" if added.is_new else "Already have"
    terminal.result(
        {"name": added.name, "source": added.source.to_json(), "plugins": added.plugins},
        f"{verb} `{added.name}` ({added.source}): {count(added.plugins, 'plugin')}",
    )


@command.command("list")
@examples("plugman marketplace list --json")
@in_project
def list_(state: ProjectState, terminal: Terminal) -> None:
    """List the manifest's marketplaces."""
    declared = marketplace.declared(state).items()
    if terminal.wants_json:
        terminal.json({"marketplaces": [{"name": n, "source": s.to_json()} for n, s in declared]})
    elif declared:
        show_table(terminal, [[name, str(source)] for name, source in declared])
    else:
        terminal.note("no marketplaces; add one with `plugman marketplace add SOURCE`")


@command.command("remove")
@click.argument("name")
@local_option
@examples("plugman marketplace remove acme")
@in_project
def remove(state: ProjectState, terminal: Terminal, name: str) -> None:
    """Remove a marketplace that no plugin comes from."""
    marketplace.remove(state, name)
    terminal.result({"removed": name}, f"Removed `{name}`")
