"""Plugins under development, which load live from their author's folder.

They are facts of one machine, so the active set holds them, and neither manifest nor lock does.
"""

from collections.abc import Iterable
from pathlib import Path

from plugman.context import ProjectState
from plugman.installer.bans import obeying_bans
from plugman.installer.policy import marketplace_violations, refusal, server_violations
from plugman.model.documents import as_list, as_object
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId, check_name
from plugman.model.lock.entry import EditablePlugin
from plugman.model.lock.selection import Selected, Selection, editables_in
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.reporter import Reporter
from plugman.model.resolved_source import ResolvedSource, Revision
from plugman.model.sources import LocalSource, RelativeSource
from plugman.model.versions import satisfies
from plugman.store.home import Home

EDITABLE = "editable"


def editable_entry(home: Home, reporter: Reporter, folder: Path) -> EditablePlugin:
    """The entry that represents the folder in an environment."""
    from plugman.installer.local_plugin import AuthorFolder
    from plugman.model.plugin.validation import check_loadable

    try:
        author = AuthorFolder(home, reporter, folder)
        subjects = [s for s in author.subjects() if author.root / s.path == author.folder]
        if len(subjects) != 1:
            raise Invalid("it is a marketplace", "name the folder of one of its plugins")
        plugin = author.plugin(subjects[0])[0]
        _check_dependencies_are_bare(plugin)
        for warning in check_loadable(components := Components(plugin)):
            reporter.warn(f"{plugin.id.name}: {warning}")
    except Invalid as error:
        raise error.within(f"cannot load `{folder}` live") from None
    id, place = PluginId(check_name(plugin.id.name), EDITABLE), LocalSource("directory", "")
    resolved = ResolvedSource(id, place, RelativeSource(""), Revision(), None, subjects[0].entry)
    return EditablePlugin.from_files(resolved, components, {}, folder=author.folder)


def with_editables(
    state: ProjectState, selection: Selection, editables: Iterable[EditablePlugin] | None = None
) -> Selection:
    """The set to activate: with the editable plugins in, and the banned ones withheld.

    Each editable takes the place of a locked plugin of its name. By default, the active ones.
    """
    editables = state.environment.editables() if editables is None else editables
    live = [each for each in editables if _may_load(state, each)]
    names = {name for each in live for name in (each.id.name, each.namespace)}
    merged = {id: s for id, s in selection.items() if not names & {id.name, s.locked.namespace}}
    merged |= {each.id: Selected(each, enabled=True, direct=True) for each in live}
    versions = {id.name: each.locked.version for id, each in merged.items() if each.enabled}
    for each in live:
        for need in each.dependencies:
            if need.id.name not in versions or not satisfies(versions[need.id.name], need.range):
                raise Invalid(
                    f"the editable plugin `{each.id.name}` needs `{need.id.name}` {need.range}",
                    f"install and enable that first, or run `plugman remove {each.id}`",
                )
    return obeying_bans(state, dict(sorted(merged.items(), key=lambda item: str(item[0]))))


def load_error(home: Home, editable: EditablePlugin) -> Invalid | None:
    """Why the host would drop an editable plugin as its folder stands now."""
    try:
        editable_entry(home, Reporter(), editable.folder)
    except Invalid as error:
        return error
    return None


def require_loadable(home: Home, selection: Selection) -> None:
    """A locked plugin was checked once and for all, but an editable one may have been broken."""
    for each in editables_in(selection):
        if error := load_error(home, each):
            raise Invalid(error.message, *error.hints, f"fix it, or run `plugman remove {each.id}`")


def _may_load(state: ProjectState, editable: EditablePlugin) -> bool:
    folder = str(editable.folder)
    if not editable.folder.is_dir():
        state.reporter.warn(f"dropping {editable.id}: `{folder}` is gone")
        return False
    problems = marketplace_violations(state.policy, EDITABLE, LocalSource("directory", folder))
    if problems := [*problems, *server_violations(state.policy.rules, editable)]:
        raise refusal(problems).within(f"cannot load {editable.id}")
    return True


def _check_dependencies_are_bare(plugin: Plugin) -> None:
    """A working copy is rid of the others, but an author's own plugin.json is not ours to edit."""
    for declared in as_list((plugin.manifest or {}).get("dependencies")):
        marketplace = as_object(declared).get("marketplace")
        if marketplace or (isinstance(declared, str) and declared.partition("@")[2][:1].isalpha()):
            raise Invalid(
                "one of its `dependencies` names a marketplace, and Claude Code would drop it",
                "add its marketplace's folder with `plugman marketplace add`, install it from "
                "there, and run `plugman install` after each edit",
            )
