"""What locking asks of the personal files, beyond what it asks of the team's."""

from typing import TYPE_CHECKING

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.locking.freshness import require_fresh, staleness
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import Lockfile

if TYPE_CHECKING:
    from plugman.model.manifest_editor import ManifestEditor


def require_fresh_team(state: ProjectState, fetcher: Fetcher) -> None:
    """A project may have personal files alone."""
    if state.team_files.manifest is not None:
        require_fresh(fetcher, *state.team.require_locked())


def changed_personal_sources(state: ProjectState, fetcher: Fetcher) -> list[Diagnostic]:
    """Of a merged state. They must not hold up the team's set, so they are warnings."""
    own = {id: each for id, each in state.lock.items() if id not in state.team.lock}
    found = staleness(fetcher, state.manifest, own) if own else []
    fix = "run `plugman install --local`"
    return [p._replace(code="personal", fix=fix) for p in found if p.code == "local-change"]


def require_same_layer(state: ProjectState, text: str) -> None:
    """Explain a name that is unknown because the other pair of files has it."""
    other = state.team.lock if state.is_personal else state.personal_lock
    for id in (id for id in other if text in (id.name, str(id))):
        if state.is_personal:
            raise PlugmanError(f"{id} is the team's plugin", "leave out `--local`")
        raise PlugmanError(f"{id} is your own plugin, not the team's", "add `--local`")


def copy_marketplaces(state: ProjectState, editor: "ManifestEditor", lock: Lockfile) -> None:
    """So that a personal plugin outlives the team's use of its marketplace."""
    own, team = state.personal.additions.marketplaces, state.team.manifest.marketplaces
    for name in sorted({id.marketplace for id in lock} & team.keys()):
        if own.get(name) != team[name]:
            editor.add_marketplace(name, team[name])


def require_applicable(before: ProjectState, after: ProjectState) -> None:
    """Refuse a new personal choice that would have no effect."""
    for id, reason in after.overlay.left_out.items():
        if id not in before.overlay.left_out:
            raise PlugmanError(f"{id} does not fit the team's plugins: {reason}", "leave it out")
    for id, reason in after.overlay.overruled.items():
        if id not in before.overlay.overruled:
            raise PlugmanError(
                f"{id} may not be disabled: {reason}", "ask whoever keeps the policy"
            )
