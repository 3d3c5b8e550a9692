"""Saying which required options a newly installed plugin still lacks."""

import shlex
from contextlib import suppress

from plugman.model.errors import PlugmanError
from plugman.model.lock import Locked
from plugman.model.plugin import MANIFEST_PATH
from plugman.ops.context import Context
from plugman.ops.outcome import Outcome
from plugman.store.atomic import read_if_present


def warn_of_unset_options(context: Context, outcome: Outcome) -> None:
    selection = outcome.selection or {}
    for id in sorted({*outcome.switched, *(move.id for move in outcome.moves)} & selection.keys()):
        # The change has been made, so nothing here may fail the command.
        with suppress(PlugmanError, OSError):
            if selection[id].enabled and _may_have_options(context, selection[id].locked):
                _warn(context, str(id))


def _may_have_options(context: Context, locked: Locked) -> bool:
    """Few do, and the others should not pay for loading the runtime."""
    folder = context.environment.working_copy(locked).folder
    declared = (read_if_present(folder / MANIFEST_PATH) or b"") + locked.offer.entry.encode()
    return b"userConfig" in declared or any(run.kind == "bundle" for run in locked.runs)


def _warn(context: Context, id: str) -> None:
    from plugman.runtime import Runtime

    plugin = Runtime(context.home, context.project, context.project.root).plugin(id)
    for option in filter(plugin.lacks, plugin.options()):
        context.events.warn(
            f"{id} requires the option `{option.name}`, which is not set",
            f"run `plugman config set {id} {shlex.quote(option.name)}`",
        )
