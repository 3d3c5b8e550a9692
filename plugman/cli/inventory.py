"""Showing what every project on this machine has."""

from plugman.cli.layout import show_table
from plugman.cli.summary import show_version
from plugman.cli.terminal import Piece, Styled, Terminal
from plugman.model.documents import Json
from plugman.model.lock.entry import EditablePlugin
from plugman.model.lock.selection import Withheld
from plugman.model.text import count
from plugman.model.tree.digest import short
from plugman.ops.inventory import HeldPlugin, HeldPlugins


def show_inventory(terminal: Terminal, projects: list[HeldPlugins]) -> None:
    if terminal.wants_json:
        terminal.json({"projects": list(map(_project_json, projects))})
        return
    for each in projects:
        name = str(each.project.root) if each.project else each.environment
        note = " (global)" if each.project and each.project.is_global else ""
        terminal.line(Styled(name, "bold"), note if each.exists else " (gone)")
        if each.plugins:
            show_table(terminal, list(map(_row, each.plugins)))
        for error in each.errors:
            terminal.warn(f"in `{name}`: {error}")
    loading = sum(any(p.withheld and p.is_loading for p in each.plugins) for each in projects)
    rest = f"; a banned plugin still loads in {loading}, until `plugman sync` there"
    terminal.summary(Styled(count(len(projects), "project") + (rest if loading else ""), "dim"))


def show_ban(withheld: Withheld, prefix: str = "") -> Styled:
    is_own = withheld.culprit == withheld.locked.id
    text = f"banned: {withheld.ban}" if is_own else f"needs {withheld.culprit}, which is banned"
    return Styled(prefix + text, "red")


def _row(plugin: HeldPlugin) -> list[Piece]:
    entry, is_locked, is_loading, withheld = plugin
    state = ("loading" if is_loading else "not loading") + ("" if is_locked else ", not locked")
    is_live = isinstance(entry, EditablePlugin)
    return [
        f"  {entry.id}",
        show_version(entry),
        "" if is_live else short(entry.identity)[:12],
        str(entry.folder if isinstance(entry, EditablePlugin) else entry.resolved.origin),
        show_ban(withheld, f"{state}, ") if withheld else Styled(state, "dim"),
    ]


def _project_json(held: HeldPlugins) -> Json:
    return {
        "path": held.project and str(held.project.root),
        "environment": held.environment,
        "global": bool(held.project and held.project.is_global),
        "exists": held.exists,
        "plugins": list(map(_plugin_json, held.plugins)),
        "errors": held.errors,
    }


def _plugin_json(plugin: HeldPlugin) -> Json:
    entry, resolved = plugin.entry, plugin.entry.resolved
    folder = str(entry.folder) if isinstance(entry, EditablePlugin) else None
    return {
        "id": str(entry.id),
        "version": entry.version,
        "digest": None if folder else entry.identity,
        "commit": resolved.revision.commit,
        "source": folder or resolved.source.to_json(),
        "marketplace": None if folder else resolved.marketplace.to_json(),
        "locked": plugin.is_locked,
        "loading": plugin.is_loading,
        "ban": plugin.withheld.ban_json() if plugin.withheld else None,
    }
