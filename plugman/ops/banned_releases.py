"""Which of a plugin's releases a ban rules out, for the commands that only report."""

from plugman.context import ProjectState
from plugman.installer.bans import withheld_entries
from plugman.model.bans import Banned
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.resolver.provider import Candidate, Provider


def version_ban(
    state: ProjectState, provider: Provider, id: PluginId, version: str, known: list[Candidate]
) -> str | None:
    """Why every known copy of a version is banned. They are fetched only if a digest may decide."""
    bans, why = state.policy.bans, None
    if ban := bans.judge_release(id, version, None):
        return ban.verdict(f"{id} {version}")
    entries = [*bans.blocked, *(each for listed in bans.allowlists for each in listed.entries)]
    if any(each.digest for each in entries):
        for copy in (each for each in known if each.version == version):
            try:
                provider.dependencies(copy)
                return None
            except Banned as error:
                why = error.message
            except PlugmanError:
                return None
    return why


def locked_bans(state: ProjectState) -> dict[PluginId, str]:
    """Why each banned lock entry is. Ask last, since reading a mirror brings its revocations."""
    withheld = withheld_entries(state, state.merged.lock)
    return {id: str(each.ban) for id, each in withheld.items() if each.culprit == id}
