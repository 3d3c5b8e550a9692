"""Telling the user where their personal files and the team's disagree."""

from collections.abc import Iterator

from plugman.context import ProjectState
from plugman.installer.changes import Changes
from plugman.model.diagnostics import Diagnostic
from plugman.model.personal import PERSONAL_MANIFEST_NAME


def personal_problems(state: ProjectState) -> Iterator[Diagnostic]:
    """The personal choices that do not apply."""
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
    """A problem is repeated until it is solved. A consequence is noted once, when it happens."""
    for problem in personal_problems(state):
        state.reporter.warn(problem.message, *filter(None, [problem.fix]))
    if state.personal_files.manifest is None:
        return
    team, note = state.team.lock, state.reporter.note
    for id, _, new in changes.moves:
        own = state.personal_lock.get(id)
        if own and new and id in team and new.copy_name != own.copy_name:
            note(f"the team's {team[id]} takes the place of the one in your personal lock")
        elif own and id in state.lock and id not in team and new is None:
            note(f"{id} stays installed for you, because of `{PERSONAL_MANIFEST_NAME}`")
    for id in (*changes.switched, *(move.id for move in changes.moves)):
        if needed := state.overlay.off_with.get(id):
            note(f"{id} is off for you, because it needs {needed}, which you have disabled")
