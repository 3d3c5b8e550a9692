"""The context that a project's plugins take up in every conversation."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from plugman.context import Context
from plugman.installer.changes import Changes
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.lock.entry import LockedPlugin
from plugman.model.manifest import Manifest
from plugman.model.plugin.context_cost import standing_characters
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.system.atomic import read_if_present
from plugman.system.folders import read_tree


def cost_of(context: Context, locked: LockedPlugin) -> int:
    """In characters; 0 if it is not installed. Worked out once per working copy."""
    folder = context.environment.working_copy(locked).folder
    note = folder.with_name(f"{folder.name}.cost")
    if locked.editable:
        # Its author may be halfway through an edit.
        with suppress(Invalid):
            return _measured(locked, folder)
        return 0
    with suppress(OSError, ValueError):
        return int(note.read_text())
    if not folder.is_dir():
        return 0
    characters = _measured(locked, folder)
    with suppress(OSError):
        note.write_text(str(characters))
    return characters


def warn_if_over_budget(context: Context, costs: Iterable[tuple[LockedPlugin, int]]) -> None:
    budget = Manifest.parse(context.project.read().manifest or b"").context_budget
    largest = sorted(costs, key=lambda pair: -pair[1])
    if (total := sum(characters for _, characters in largest)) > budget:
        context.reporter.warn(
            f"skill descriptions take {total:,} characters, over the budget of {budget:,}; "
            "the host may shorten or hide some",
            "the largest are " + ", ".join(f"{each.id} ({n:,})" for each, n in largest[:3]),
            "disable a plugin, or set `context-budget` in `plugman.toml`",
        )


def _measured(locked: LockedPlugin, folder: Path) -> int:
    from plugman.model.plugin.markdown_components import MarkdownComponents

    plugin = Plugin(locked.id, read_tree(folder), locked.resolved.entry)
    return standing_characters(MarkdownComponents(plugin, folder.name))


def warn_of_unset_options(context: Context, changes: Changes) -> None:
    selection = changes.selection or {}
    for id in sorted({*changes.switched, *(move.id for move in changes.moves)} & selection.keys()):
        # The change has been made, so nothing here may fail the command.
        with suppress(PlugmanError, OSError):
            if selection[id].enabled and _may_have_options(context, selection[id].locked):
                _warn(context, str(id))


def _may_have_options(context: Context, locked: LockedPlugin) -> bool:
    """Few do, and the others should not pay for loading the runtime."""
    folder = context.environment.working_copy(locked).folder
    declared = (read_if_present(folder / MANIFEST_PATH) or b"") + locked.resolved.entry.encode()
    return b"userConfig" in declared or any(run.kind == "bundle" for run in locked.runs)


def _warn(context: Context, id: str) -> None:
    from plugman.runtime import Runtime

    plugin = Runtime(context.home, context.project, context.project.root).plugin(id)
    for option in filter(plugin.lacks, plugin.options()):
        context.reporter.warn(
            f"{id} requires the option `{option.name}`, which is not set",
            f"run `plugman config set {id} {shlex.quote(option.name)}`",
        )
