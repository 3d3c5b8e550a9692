import click

from plugman.cli.options import as_of_option, in_project
from plugman.cli.summary import show_version
from plugman.cli.table import show_table
from plugman.cli.terminal import Piece, Styled, Terminal
from plugman.context import Context
from plugman.model.documents import Json
from plugman.ops.outdated import Standing, outdated


@click.command("outdated")
@as_of_option
@in_project
def command(context: Context, terminal: Terminal) -> None:
    """Show what upstream has that the lock does not.

    Exits 1 if a source could not be read.

    \b
    Example:
      plugman outdated --json
    """
    standings = outdated(context)
    behind = [each for each in standings if each.status != "current"]
    if terminal.wants_json:
        terminal.json({"plugins": list(map(_as_json, standings))})
    elif behind:
        titles = ("Plugin", "Locked", "Allowed", "Newest", "Status")
        show_table(terminal, [[Styled(title, "bold") for title in titles], *map(_row, behind)])
    else:
        terminal.summary("Every plugin is up to date")
    if any(each.status == "error" for each in standings):
        raise SystemExit(1)


def _row(standing: Standing) -> list[Piece]:
    locked, status, allowed, newest, remark = standing
    state = f"{status}: {remark}" if remark else status
    return [str(locked.id), show_version(locked), allowed or "-", newest or "-", state]


def _as_json(standing: Standing) -> Json:
    return {"id": str(standing.locked.id), **standing._asdict(), "locked": standing.locked.version}
