"""Checks the plugins that the committed Claude Code settings switch on beside the lock's."""

from collections.abc import Iterator

from plugman.context import ProjectState
from plugman.installer.policy import ban_violations, marketplace_violations
from plugman.model.diagnostics import Diagnostic
from plugman.model.official import WELL_KNOWN
from plugman.policy.policy import Policy
from plugman.store.claude_files import SHARED_SETTINGS
from plugman.store.shared_settings import declared_marketplaces, declared_plugins


def unlocked_plugins(state: ProjectState, policy: Policy | None) -> Iterator[Diagnostic]:
    team = state.team
    sources = {**WELL_KNOWN, **team.manifest.marketplaces, **declared_marketplaces(state.project)}
    for id in declared_plugins(state.project):
        refusals = []
        if policy and (source := sources.get(id.marketplace)):
            refusals = marketplace_violations(state.policy, id.marketplace, source)
        if id not in team.lock:
            message = f"`{SHARED_SETTINGS}` enables {id}, which is not in the lock"
            yield Diagnostic("not-in-lock", message, id)
            refusals += ban_violations(id, state.policy.bans.judge_id(id)) if policy else []
        elif sources.get(id.marketplace) == team.manifest.marketplaces.get(id.marketplace):
            continue
        for each in refusals:
            yield Diagnostic.of(id, each.code, f"in `{SHARED_SETTINGS}`, {each.message}")
