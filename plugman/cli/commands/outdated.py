import click

from plugman.cli.layout import show_table
from plugman.cli.options import as_of_option, examples, in_project
from plugman.cli.summary import show_version
from plugman.cli.terminal import Piece, Styled, Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.ops.outdated import OutdatedPlugin, outdated


@click.command("outdated")
@as_of_option
@examples("plugman outdated --json")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """Show what upstream has that the lock does not.

    Exits 1 if a source could not be read.
    """
    plugins = outdated(state)
    behind = [each for each in plugins if each.status != "current"]
    if terminal.wants_json:
        terminal.json({"plugins": list(map(_as_json, plugins))})
    elif behind:
        titles = ("Plugin", "Locked", "Allowed", "Newest", "Status")
        show_table(terminal, [[Styled(title, "bold") for title in titles], *map(_row, behind)])
    else:
        terminal.summary("Every plugin is up to date")
    if any(each.status == "error" for each in plugins):
        raise SystemExit(1)


def _row(plugin: OutdatedPlugin) -> list[Piece]:
    locked, status, allowed, newest, remark = plugin
    state = f"{status}: {remark}" if remark else status
    return [str(locked.id), show_version(locked), allowed or "-", newest or "-", state]


def _as_json(plugin: OutdatedPlugin) -> Json:
    return {"id": str(plugin.locked.id), **plugin._asdict(), "locked": plugin.locked.version}
