import click

from plugman.cli.layout import show_table
from plugman.cli.options import examples, in_project
from plugman.cli.summary import locked_json, show_version
from plugman.cli.terminal import Piece, Styled, Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.model.lock.entry import EditablePlugin
from plugman.model.plugin.context_cost import cost_json, show_cost
from plugman.model.text import count
from plugman.ops.list_ import ListedPlugin, list_plugins


@click.command("list")
@examples("plugman list --json")
@in_project
def command(state: ProjectState, terminal: Terminal) -> None:
    """List this project's plugins."""
    plugins = list_plugins(state, scan=terminal.wants_json)
    total = sum(each.context_characters for each in plugins)
    if terminal.wants_json:
        terminal.json({"plugins": list(map(_as_json, plugins)), "context": cost_json(total)})
    elif plugins:
        show_table(terminal, list(map(_row, plugins)))
        terminal.summary(Styled(f"Context: {show_cost(total)} in every conversation", "dim"))
    else:
        terminal.note("no plugins here; add one with `plugman install NAME@MARKETPLACE`")
    if not terminal.wants_json and (own := len(state.global_plugins())):
        terminal.note(f"you also have {count(own, 'global plugin')}; see `plugman list --global`")
    if not all(each.installed for each in plugins):
        terminal.warn("the installed set is not the locked one", "run `plugman sync`")


def _row(listed: ListedPlugin) -> list[Piece]:
    notes = {
        "dependency": not listed.direct,
        f"live from {listed.path}": isinstance(listed.locked, EditablePlugin),
        "disabled": not listed.enabled,
        "not installed": not listed.installed,
    }
    said = ", ".join(note for note, applies in notes.items() if applies)
    return [str(listed.locked.id), show_version(listed.locked), Styled(said, "dim")]


def _as_json(listed: ListedPlugin) -> Json:
    locked, enabled, direct, path, installed, characters = listed
    state = {"path": str(path), "enabled": enabled, "direct": direct, "installed": installed}
    return locked_json(locked) | state | {"context": cost_json(characters)}
