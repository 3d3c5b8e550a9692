"""Keeping banned plugins out of the active set, and saying why."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.policy import refusal
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import BuiltinPlugin, EditablePlugin, LockedPlugin, Lockfile
from plugman.model.lock.selection import Selected, Selection, Withheld, withheld_in
from plugman.model.reporter import Reporter
from plugman.policy.bans import Bans
from plugman.policy.policy import PolicyViolation
from plugman.sources.factory import mirror_location
from plugman.store.aliases import aliases_of
from plugman.store.catalogs import saved_catalog
from plugman.store.revocations import revocations


def obeying_bans(state: ProjectState, selection: Selection) -> Selection:
    return readable_bans(state).withhold(selection, partial(aliases_of, state.environment))


def readable_bans(state: ProjectState) -> Bans:
    """What can be read still holds while the rest cannot. `enforce` fails on the rest."""
    with suppress(PlugmanError):
        return state.policy.bans
    with suppress(PlugmanError):
        return Bans.of(state.policy.documents)
    with suppress(PlugmanError):
        return Bans(revocations(state.home))
    return Bans()


def ban_problems(selection: Selection) -> Iterator[Diagnostic]:
    for id, each in withheld_in(selection).items():
        culprit = selection[each.culprit].locked
        fix = f"run `plugman remove {id if each.direct else _needed_by(selection, each)}`"
        if not isinstance(culprit, EditablePlugin | BuiltinPlugin) and not each.ban.is_whole:
            fix = f"run `plugman update {culprit.id}` to lock a release that is allowed, or {fix}"
        yield Diagnostic("policy-plugin", each.why, id, fix=fix)


def warn_of_bans(reporter: Reporter, selection: Selection | None) -> None:
    for problem in ban_problems(selection or {}):
        reporter.warn(f"not loading: {problem.message}", str(problem.fix))


def ban_error(selection: Selection) -> PolicyViolation:
    """What a command ends with, once it has installed the rest."""
    problems = list(ban_problems(selection))
    return PolicyViolation(
        "a ban keeps these plugins from loading; any others are in place",
        *(str(each.fix) for each in problems),
        details=[each.message for each in problems],
    )


def refuse_banned(selection: Selection, wanted: Collection[PluginId]) -> None:
    """For a command that is there to make these plugins load."""
    if problems := [each for each in ban_problems(selection) if each.plugin in wanted]:
        raise refusal(problems)


def withheld_entries(state: ProjectState, lock: Lockfile) -> dict[PluginId, Withheld]:
    """Of the whole lockfile, whatever this machine would install."""
    needed = {id for locked in lock.values() for id, _ in locked.dependencies}
    everything = {id: Selected(locked, True, id not in needed) for id, locked in lock.items()}
    return withheld_in(obeying_bans(state, everything))


def banned_entries(state: ProjectState, lock: Lockfile) -> list[Diagnostic]:
    """Without the plugins that only depend on them."""
    withheld = withheld_entries(state, lock)
    culprits = {each.culprit for each in withheld.values()}
    return [problem for problem in ban_problems(withheld) if problem.plugin in culprits]


def fetch_evidence(state: ProjectState, fetcher: Fetcher, entries: Iterable[LockedPlugin]) -> bool:
    """Fetch what a warm machine would judge these by: files, catalogs and revocations.

    Returns whether to judge again. What fails here fails again later, unless a ban catches it.
    """
    if not state.policy.bans.blocked and mirror_location(state.home) is None:
        return False
    place_of, bans = state.environment.place_of, state.policy.bans
    new = [each for each in entries if not (place_of(each).exists() or bans.judge(each))]
    for name, source in {e.id.marketplace: e.resolved.marketplace for e in new}.items():
        if bans.blocked and not saved_catalog(state.home, source):
            with suppress(PlugmanError):
                fetcher.index.marketplace(name, fetcher.marketplaces.get(name, source))
    with suppress(PlugmanError):
        fetcher.fetch([each for each in new if not fetcher.cache.folder(each).exists()])
    return bool(new)


def _needed_by(selection: Selection, needed: Selected) -> str:
    """The manifest's plugins that a ban has taken out along with this dependency."""
    withheld = withheld_in(selection)
    culprit = withheld[needed.locked.id].culprit
    ids = [id for id, each in withheld.items() if each.direct and each.culprit == culprit]
    return " ".join(map(str, ids or [needed.locked.id]))
