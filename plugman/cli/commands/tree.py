import click

from plugman.cli.completion import locked_id
from plugman.cli.inventory import show_ban
from plugman.cli.options import examples, in_project
from plugman.cli.summary import show_version
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.model.lock.graph import show_chain
from plugman.model.versions import ANY
from plugman.ops.tree import Branch, ChainLink, tree, why


@click.command("tree")
@examples("plugman tree")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Show the dependency graph.

    (*) marks a plugin whose dependencies are shown further up.
    """
    branches = tree(state)
    if terminal.wants_json:
        terminal.json({"tree": list(map(_as_json, branches))})
        return
    stems: list[str] = []
    for (id, range_), locked, depth, is_last, is_repeat, withheld in branches:
        fork = ("└── " if is_last else "├── ") if depth else ""
        version = show_version(locked) if locked else "(not locked)"
        notes = ("" if range_ == ANY else f" [{range_}]") + (" (*)" if is_repeat else "")
        ban = show_ban(withheld, "  ") if withheld else ""
        terminal.line("".join(stems[1:depth]), fork, f"{id} {version}", Styled(notes, "dim"), ban)
        stems[depth:] = ["    " if is_last else "│   "]


def _as_json(branch: Branch) -> Json:
    id, range_ = branch.requirement
    version = branch.locked and branch.locked.version
    ban = {"ban": branch.withheld.ban_json()} if branch.withheld else {}
    return {"id": str(id), "version": version, "range": range_, "depth": branch.depth, **ban}


@click.command("why")
@click.argument("id", shell_complete=locked_id)
@examples("plugman why secrets-vault")
@in_project
def why_command(state: ProjectState, terminal: Terminal, id: str) -> None:
    """Show what requires a plugin."""
    chains = why(state, id)
    if terminal.wants_json:
        terminal.json({"chains": [list(map(_step_json, chain)) for chain in chains]})
        return
    for chain in chains:
        terminal.line(show_chain(["plugman.toml", *map(_as_text, chain)]))
    if not chains:
        terminal.warn(f"nothing requires {id}", "run `plugman install` to drop it from the lock")


def _as_text(step: ChainLink) -> str:
    return str(step.locked) + "".join(f" [{each}]" for each in step.ranges if each != ANY)


def _step_json(step: ChainLink) -> Json:
    return {"id": str(step.locked.id), "version": step.locked.version, "ranges": list(step.ranges)}
