import click

from plugman.cli.completion import locked_id
from plugman.cli.options import in_project
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.model.lock.graph import show_chain
from plugman.model.versions import ANY
from plugman.ops.tree import ChainLink, why


@click.command("why")
@click.argument("id", shell_complete=locked_id)
@in_project
def command(state: ProjectState, terminal: Terminal, id: str) -> None:
    """Show what requires a plugin.

    \b
    Example:
      plugman why secrets-vault
    """
    chains = why(state, id)
    if terminal.wants_json:
        terminal.json({"chains": [list(map(_as_json, chain)) for chain in chains]})
        return
    for chain in chains:
        terminal.line(show_chain(["plugman.toml", *map(_as_text, chain)]))
    if not chains:
        terminal.warn(f"nothing requires {id}", "run `plugman install` to drop it from the lock")


def _as_text(step: ChainLink) -> str:
    return str(step.locked) + "".join(f" [{each}]" for each in step.ranges if each != ANY)


def _as_json(step: ChainLink) -> Json:
    return {"id": str(step.locked.id), "version": step.locked.version, "ranges": list(step.ranges)}
