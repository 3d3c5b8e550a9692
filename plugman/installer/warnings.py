"""Warnings about installed plugins: context over the budget, channels, and options not set."""

from collections.abc import Iterable
from contextlib import suppress

from plugman.context import ProjectState
from plugman.installer.changes import Changes
from plugman.model import shell
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.lock.entry import EditablePlugin, PluginEntry
from plugman.model.plugin.context_cost import standing_characters
from plugman.model.plugin.plugin import MANIFEST_PATH
from plugman.store.environment import Environment
from plugman.system.atomic import read_if_present


def cost_of(environment: Environment, locked: PluginEntry) -> int:
    """In characters; 0 if it is not installed. Worked out once per working copy."""
    folder = environment.folder_of(locked)
    note = folder.with_name(f"{folder.name}.cost")
    if isinstance(locked, EditablePlugin):
        # Its author may be halfway through an edit.
        with suppress(Invalid):
            return _measured(environment, locked)
        return 0
    with suppress(OSError, ValueError):
        return int(note.read_text())
    if not folder.is_dir():
        return 0
    characters = _measured(environment, locked)
    with suppress(OSError):
        note.write_text(str(characters))
    return characters


def warn_if_over_budget(state: ProjectState, costs: Iterable[tuple[PluginEntry, int]]) -> None:
    budget = state.manifest.context_budget
    largest = sorted(costs, key=lambda pair: -pair[1])
    if (total := sum(characters for _, characters in largest)) > budget:
        state.reporter.warn(
            f"skill descriptions take {total:,} characters, over the budget of {budget:,}; "
            "the host may shorten or hide some",
            "the largest are " + ", ".join(f"{each.id} ({n:,})" for each, n in largest[:3]),
            "disable a plugin, or set `context-budget` in `plugman.toml`",
        )


def _measured(environment: Environment, locked: PluginEntry) -> int:
    from plugman.model.plugin.markdown_components import MarkdownComponents

    plugin, folder = environment.read(locked), environment.folder_of(locked)
    return standing_characters(MarkdownComponents(plugin, folder.name))


def has_channel(locked: PluginEntry) -> bool:
    return any(run.kind == "channel" for run in locked.runs)


def warn_of_channels(state: ProjectState, changes: Changes) -> None:
    selection = changes.selection or {}
    for id in sorted({*changes.switched, *(move.id for move in changes.moves)} & selection.keys()):
        if selection[id].enabled and has_channel(selection[id].locked) and "claude" in state.hosts:
            state.reporter.warn(
                f"the channel of {id} will not start: Claude Code allows channels by plugin and "
                f"marketplace, and knows this one as `{state.environment.host_id(id.name)}`",
                f"to use it, run `plugman remove {id}` and `claude plugin install {id}`",
            )


def warn_of_unset_options(state: ProjectState, changes: Changes) -> None:
    selection = changes.selection or {}
    for id in sorted({*changes.switched, *(move.id for move in changes.moves)} & selection.keys()):
        # The change has been made, so nothing here may fail the command.
        with suppress(PlugmanError, OSError):
            if selection[id].enabled and _may_have_options(state.environment, selection[id].locked):
                _warn(state, str(id))


def _may_have_options(environment: Environment, locked: PluginEntry) -> bool:
    """Few do, and the others should not pay for loading the runtime."""
    folder = environment.folder_of(locked)
    declared = (read_if_present(folder / MANIFEST_PATH) or b"") + locked.resolved.entry.encode()
    return b"userConfig" in declared or any(run.kind == "bundle" for run in locked.runs)


def _warn(state: ProjectState, id: str) -> None:
    from plugman.runtime import Runtime

    plugin = Runtime(state.home, state.project, state.project.root).plugin(id)
    for option in filter(plugin.lacks, plugin.options()):
        state.reporter.warn(
            f"{id} requires the option `{option.name}`, which is not set",
            f"run `plugman config set {id} {shell.quote(option.name)}`",
        )
