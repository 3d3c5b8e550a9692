import click

from plugman.cli.inventory import show_ban, show_inventory
from plugman.cli.layout import show_table
from plugman.cli.options import examples, in_project
from plugman.cli.summary import locked_json, show_version
from plugman.cli.terminal import Piece, Styled, Terminal
from plugman.context import ProjectState
from plugman.hosts.claude.loaded import HostPlugin
from plugman.model.documents import Json
from plugman.model.lock.entry import EditablePlugin
from plugman.model.lock.selection import Withheld
from plugman.model.plugin.context_cost import cost_json, show_cost
from plugman.ops.inventory import inventory
from plugman.ops.list_ import ListedPlugin, bans_on, list_plugins, other_plugins

_ORIGINS = {
    "global": "global",
    "inherited": "inherited from {}",
    "native": "Claude Code's own, not locked",
    "declared": "enabled in {}, not locked or installed",
}


@click.command("list")
@click.option("--all-projects", is_flag=True, help="List what every project on this machine has.")
@examples("plugman list --json", "plugman list --all-projects")
@in_project
def command(state: ProjectState, terminal: Terminal, all_projects: bool) -> None:
    """List this project's plugins, and what else loads here."""
    if all_projects:
        show_inventory(terminal, inventory(state))
        return
    plugins = list_plugins(state, scan=terminal.wants_json)
    others = other_plugins(state)
    bans = bans_on(state, others)
    total = sum(each.context_characters for each in plugins)
    if terminal.wants_json:
        rest = [_other_json(each, bans.get(each)) for each in others]
        listed = {"plugins": [*map(_as_json, plugins)], "others": rest}
        terminal.json(listed | {"context": cost_json(total)})
    elif plugins or others:
        show_table(terminal, [*map(_row, plugins), *(_other_row(p, bans.get(p)) for p in others)])
        if plugins:
            whose = ", from this project's plugins" if others else ""
            cost = f"Context: {show_cost(total)} in every conversation{whose}"
            terminal.summary(Styled(cost, "dim"))
    else:
        terminal.note("no plugins here; add one with `plugman install NAME@MARKETPLACE`")
    if not terminal.wants_json:
        for id in sorted(state.overlay.masked):
            terminal.note(f"you have disabled {id} here; `plugman enable --local {id}` undoes that")
    if not all(each.installed for each in plugins):
        terminal.warn("the installed set is not the locked one", "run `plugman sync`")


def _row(listed: ListedPlugin) -> list[Piece]:
    if listed.withheld:
        return [str(listed.locked.id), show_version(listed.locked), show_ban(listed.withheld)]
    notes = {
        "dependency": not listed.direct,
        f"live from {listed.path}": isinstance(listed.locked, EditablePlugin),
        "disabled": not listed.enabled,
        "your choice": listed.personal,
        "not installed": not listed.installed,
        f"not loaded: {listed.obstacle}": bool(listed.obstacle),
    }
    said = ", ".join(note for note, applies in notes.items() if applies)
    return [str(listed.locked.id), show_version(listed.locked), Styled(said, "dim")]


def _other_row(plugin: HostPlugin, withheld: Withheld | None) -> list[Piece]:
    said = _ORIGINS[plugin.origin].format(plugin.place)
    note = show_ban(withheld, f"{said}, ") if withheld else Styled(said, "dim")
    return [str(plugin.id), plugin.version or "", note]


def _other_json(plugin: HostPlugin, withheld: Withheld | None) -> Json:
    ban = {"ban": withheld.ban_json()} if withheld else {}
    return plugin._asdict() | {"id": str(plugin.id), "place": str(plugin.place)} | ban


def _as_json(listed: ListedPlugin) -> Json:
    locked, enabled, direct, path, installed, characters, personal, obstacle, withheld = listed
    state = {"path": str(path), "enabled": enabled, "direct": direct, "installed": installed}
    state |= {"personal": personal, "loaded": enabled and installed and not obstacle}
    ban = {"ban": withheld.ban_json()} if withheld else {}
    return locked_json(locked) | state | ban | {"context": cost_json(characters)}
