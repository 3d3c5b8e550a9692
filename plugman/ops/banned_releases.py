"""Which of a plugin's releases a ban rules out, for the commands that only report."""

from contextlib import suppress

from plugman.context import ProjectState
from plugman.installer.bans import withheld_entries
from plugman.model.bans import Banned
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.resolver.provider import Candidate, Provider


def release_ban(state: ProjectState, provider: Provider, candidate: Candidate) -> str | None:
    """Why the resolver would pass it over. It is fetched only if a digest may decide."""
    bans = state.policy.bans
    if ban := bans.judge_release(candidate.id, candidate.version, None):
        return ban.verdict(candidate)
    entries = [*bans.blocked, *(each for listed in bans.allowlists for each in listed.entries)]
    if any(each.digest for each in entries):
        with suppress(PlugmanError):
            try:
                provider.dependencies(candidate)
            except Banned as error:
                return error.message
    return None


def locked_bans(state: ProjectState) -> dict[PluginId, str]:
    """Why each banned lock entry is. Ask last, since reading a mirror brings its revocations."""
    withheld = withheld_entries(state, state.merged.lock)
    return {id: str(each.ban) for id, each in withheld.items() if each.culprit == id}
