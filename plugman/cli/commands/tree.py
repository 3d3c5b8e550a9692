import click

from plugman.cli.options import in_project
from plugman.cli.summary import show_version
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.model.versions import ANY
from plugman.ops.tree import Branch, tree


@click.command("tree")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Show the dependency graph.

    (*) marks a plugin whose dependencies are shown further up.

    \b
    Example:
      plugman tree
    """
    branches = tree(state)
    if terminal.wants_json:
        terminal.json({"tree": list(map(_as_json, branches))})
        return
    stems: list[str] = []
    for (id, range_), locked, depth, is_last, is_repeat in branches:
        fork = ("└── " if is_last else "├── ") if depth else ""
        version = show_version(locked) if locked else "(not locked)"
        notes = ("" if range_ == ANY else f" [{range_}]") + (" (*)" if is_repeat else "")
        terminal.line("".join(stems[1:depth]), fork, f"{id} {version}", Styled(notes, "dim"))
        stems[depth:] = ["    " if is_last else "│   "]


def _as_json(branch: Branch) -> Json:
    id, range_ = branch.requirement
    version = branch.locked and branch.locked.version
    return {"id": str(id), "version": version, "range": range_, "depth": branch.depth}
