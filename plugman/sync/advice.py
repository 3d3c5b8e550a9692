"""Warnings about installed plugins, which plugman cannot put right by itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from plugman.context import ProjectState
from plugman.hosts.base import hosts_of
from plugman.model.diagnostics import Diagnostic
from plugman.model.trees import name_some
from plugman.plugin.plugin import MANIFEST_PATH
from plugman.project.lock import EditablePlugin, PluginEntry
from plugman.project.manifest import PERSONAL_MANIFEST_NAME
from plugman.project.selection import Selected, Selection
from plugman.store.environment import Environment
from plugman.store.working_copy import written_since
from plugman.sync.changes import Changes
from plugman.system.errors import Invalid, Reporter
from plugman.system.files import read_if_present


def with_advice(state: ProjectState, changes: Changes) -> Changes:
    """Warn of what keeps the installed plugins from working, and add what the user turned off."""
    selection = changes.selection or {}
    for host in hosts_of(state).values():
        for warning in host.warnings(selection):
            state.reporter.warn(*warning)
        for conflict in host.conflicts(selection):
            state.reporter.warn(conflict.message, conflict.fix or conflict.rule.remedy)
    changed = {*changes.switched, *(move.id for move in changes.moves)}
    _warn_of_new(state, [selection[id] for id in sorted(changed & selection.keys())])
    report_personal(state, changes)
    off = [id for id, is_on in state.personal.choices.items() if not is_on]
    return replace(changes, off_for_user={*off, *state.overlay.off_with})


def cost_of(environment: Environment, locked: PluginEntry) -> int:
    """Return the characters of context that a plugin takes, worked out once per working copy."""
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
    from plugman.plugin.markdown import MarkdownComponents, standing_characters

    plugin, folder = environment.read(locked), environment.folder_of(locked)
    return standing_characters(MarkdownComponents(plugin, folder.name))


def has_channel(locked: PluginEntry) -> bool:
    return any(run.kind == "channel" for run in locked.runs)


def _warn_of_new(state: ProjectState, new: list[Selected]) -> None:
    """Warn of the channels and unset options of the plugins that a command has just changed."""
    for id in (each.locked.id for each in new if each.is_offered and has_channel(each.locked)):
        if "claude" in state.manifest.hosts:
            state.reporter.warn(
                f"the channel of {id} will not start: Claude Code allows channels by plugin and "
                f"marketplace, and knows this one as `{state.environment.host_id(id.name)}`",
                f"to use it, run `plugman remove {id}` and `claude plugin install {id}`",
            )
    enabled = (each.locked for each in new if each.enabled)
    if plugins := [each for each in enabled if _may_require_options(state.environment, each)]:
        from plugman.values.options import warn_of_unset_options

        warn_of_unset_options(state, plugins)


def _may_require_options(environment: Environment, locked: PluginEntry) -> bool:
    """Return whether a plugin may have a required option. Few do, and the rest need not be read."""
    folder = environment.folder_of(locked)
    declared = (read_if_present(folder / MANIFEST_PATH) or b"") + locked.resolved.entry.encode()
    return b'"required"' in declared or any(run.kind == "bundle" for run in locked.runs)


def personal_problems(state: ProjectState) -> Iterator[Diagnostic]:
    """Yield the personal choices that do not apply."""
    if name := state.project.tracked_personal_file():
        message = f"git tracks `{name}`, so it is not yours, and is ignored"
        yield Diagnostic("personal", message, fix=f"run `git rm --cached {name}` if it is yours")
    for id, reason in state.overlay.left_out.items():
        fix = f"run `plugman install --local`, or `plugman remove --local {id}`"
        yield Diagnostic("personal", f"your own {id} is left out: {reason}", id, fix=fix)
    for id, reason in state.overlay.overruled.items():
        message = f"{id} is on, though `{PERSONAL_MANIFEST_NAME}` disables it: {reason}"
        yield Diagnostic("personal", message, fix=f"run `plugman enable --local {id}`")


def report_personal(state: ProjectState, changes: Changes) -> None:
    """Warn of personal choices that do not apply, and note what those that do have just caused."""
    for problem in personal_problems(state):
        state.reporter.warn(problem.message, *filter(None, [problem.fix]))
    if state.personal_files.manifest is None:
        return
    team, note = state.team.lock, state.reporter.note
    for id, _, new, *_ in changes.moves:
        own = state.personal_lock.get(id)
        if own and new and id in team and team[id].copy_name != own.copy_name:
            note(f"the team's {team[id]} takes the place of the one in your personal lock")
        elif own and id in state.lock and id not in team and new is None:
            note(f"{id} stays installed for you, because of `{PERSONAL_MANIFEST_NAME}`")
    for id in (*changes.switched, *(move.id for move in changes.moves)):
        if needed := state.overlay.off_with.get(id):
            note(f"{id} is off for you, because it needs {needed}, which you have disabled")


def warn_of_state_left_behind(
    environment: Environment, reporter: Reporter, previous: Selection, selection: Selection
) -> None:
    """Name what a replaced version wrote, which stays in its folder, as after a native update."""
    place_of = environment.place_of
    in_use = {place_of(each.locked) for each in selection.values()}
    for locked in (each.locked for each in previous.values()):
        folder = place_of(locked)
        if folder not in in_use and (paths := written_since(folder)):
            reporter.warn(
                f"{locked} is no longer in use, and leaves {name_some(paths)} in `{folder}`",
                "copy what you need before `plugman cache prune` deletes that folder",
            )
