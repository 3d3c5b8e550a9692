"""Finds the first stage at which each plugin fails, from the manifest to the host."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from plugman.check.machine import (
    ask_host,
    check,
    check_hosts,
    check_machine,
    check_node_packages,
    check_programs,
    check_servers,
    settings_problems,
)
from plugman.check.verify import verify
from plugman.context import ProjectState
from plugman.hosts.base import hosts_of
from plugman.hosts.claude.registry import repair_lists
from plugman.model.diagnostics import STAGES, Diagnostic
from plugman.model.ids import PluginId, PluginRequest
from plugman.packages.node import standing_failure
from plugman.project.lock import Lockfile
from plugman.project.manifest import Manifest
from plugman.project.selection import Selection, Withheld, editables_in, select
from plugman.store.cache import find_builtin
from plugman.store.claude_files import ClaudeFiles
from plugman.store.home import host_files_lock
from plugman.sync.sync import sync
from plugman.sync.wanted import ban_problems, with_editables
from plugman.system.errors import PlugmanError, did_you_mean
from plugman.values.merge import value_problems

_OF_A_MARKETPLACE = ("policy-marketplace", "reserved-name")
_WITH_OWN_FIX = ("personal", "host", "manifest-invalid", "lock-invalid")
_OF_A_SERVER = ("unpinned-package", "unlocked-download", "server-unavailable", "scripts-skipped")


class Diagnosis(NamedTuple):
    checks: list[Diagnostic]
    plugins: dict[str, Diagnostic | None]
    """The first failure of each, or None if it loads."""

    @property
    def errors(self) -> int:
        failures = [each for each in self.plugins.values() if each and is_error(each)]
        return len(failures) + sum(each.fix is not None for each in self.checks)


def is_error(failure: Diagnostic) -> bool:
    """False where the manifest asks for it, as with a disabled plugin."""
    return failure.rule.severity != "note"


def passed_stages(failure: Diagnostic | None) -> tuple[str, ...]:
    return STAGES[: STAGES.index(failure.rule.stage)] if failure else STAGES


def doctor(
    state: ProjectState, names: Sequence[str], *, connect: bool = False, ask: bool = False
) -> Diagnosis:
    """With no names, every plugin of the project."""
    report = verify(state)
    staged = (each for each in report.diagnostics if each.rule.stage)
    problems = [each._replace(fix=report.applicable(_fix(state, each))) for each in staged]
    with suppress(PlugmanError):
        _ = state.overlay
        state = state.merged
    manifest, lock, selection = _project(state)
    left_out_ids = (each.plugin for each in problems if each.code == "personal" and each.plugin)
    known = sorted({*manifest.wanted, *lock, *selection, *left_out_ids}, key=str)
    checks = [*check_machine(state, manifest), *check_programs(selection)]
    failed = {each.subject for each in checks if each.fix}
    checks += (each for each in check_hosts(state, selection) if each.subject not in failed)
    checks += (
        Diagnostic(each.code, str(each.detail), subject=str(each.plugin), fix=each.fix)
        for each in report.diagnostics
        if each.code in _OF_A_SERVER
    )
    checks += check_node_packages(state, selection)
    with suppress(PlugmanError):
        checks += value_problems(state)
    if connect:
        checks += check_servers(state)
    for host in hosts_of(state).values() if selection else ():
        with suppress(PlugmanError):
            problems += host.not_loaded(selection)
    # Settings that git tracks could make the host run a clone's commands.
    may_ask = selection and "claude" in manifest.hosts and "host files" not in failed
    if may_ask and "claude" not in failed:
        with suppress(PlugmanError):
            problems += settings_problems(state, selection)
    if may_ask and ask:
        answer, left_out = ask_host(state, selection)
        checks.append(answer)
        problems += left_out

    apart = [each for each in problems if _concerns_no_plugin(each, known)]
    checks += (check("project", each.message, each.fix) for each in apart)
    problems = [each for each in problems if each not in apart]

    plugins: dict[str, Diagnostic | None] = {}
    asked = set() if names else set(known)
    for name in names:
        request = PluginRequest.parse(name, manifest.marketplaces)
        matches = [id for id in known if request.fits(id)]
        asked.update(matches)
        if not matches:
            plugins[name] = _undeclared(state, request, known)
    for id in sorted(asked, key=str):
        failures = _failures(state, id, manifest, lock, selection, problems)
        plugins[str(id)] = min(failures, key=lambda each: len(passed_stages(each)), default=None)
    return Diagnosis(checks, plugins)


def _concerns_no_plugin(problem: Diagnostic, known: list[PluginId]) -> bool:
    if problem.code == "personal":
        return problem.plugin is None
    if not known:
        return problem.code in ("manifest-invalid", "lock-invalid", *_OF_A_MARKETPLACE)
    return problem.plugin is None and problem.code in _OF_A_MARKETPLACE


def _project(state: ProjectState) -> tuple[Manifest, Lockfile, Selection]:
    """Read as much of the project as can be read. `verify` has reported the rest."""
    manifest = Manifest()
    lock: Lockfile = {}
    with suppress(PlugmanError):
        manifest = state.require_manifest()
        lock = state.require_locked()[1]
        return manifest, lock, with_editables(state, select(manifest, lock, find_builtin))
    return manifest, lock, {}


def _failures(
    state: ProjectState,
    id: PluginId,
    manifest: Manifest,
    lock: Lockfile,
    selection: Selection,
    problems: list[Diagnostic],
) -> Iterator[Diagnostic]:
    chosen, environment = selection.get(id), state.environment
    if isinstance(chosen, Withheld):
        ban = next(each for each in ban_problems(selection) if each.plugin == id)
        if (now := environment.active().get(id)) and now.enabled:
            ban = ban._replace(fix=f"it loads until you run `plugman sync`; then {ban.fix}")
        yield ban
        return
    if chosen and environment.ejected_file.exists():
        fix = "to have plugman load it again, run `plugman sync`"
        yield Diagnostic("absent", "you have handed this project back with `eject`", fix=fix)
        return
    for problem in problems:
        is_early = problem.rule.stage in ("declared", "locked")
        if problem.plugin == id and problem.code == "host" and chosen:
            yield problem._replace(code="not-enabled")
        elif problem.plugin in (None, id) and (chosen or is_early):
            yield problem
    if chosen is None:
        if id in lock and any(each.id.name == id.name for each in editables_in(selection)):
            fix = f"run `plugman remove {id.name}` when you have finished"
            yield Diagnostic("excluded", "an editable copy stands in for it", fix=fix)
        elif id in state.other_platforms:
            fix = "change `markers` in `plugman.toml` to have it here"
            yield Diagnostic("excluded", "it is not for this platform", fix=fix)
    elif not environment.folder_of(chosen.locked).is_dir():
        yield Diagnostic("absent", "it is not installed on this machine", fix="run `plugman sync`")
    elif chosen.groups and not (chosen.enabled or {*chosen.groups} & {*state.groups_here}):
        flag = "" if state.project.is_global else "--local "
        fix = f"run `plugman enable {flag}--group {chosen.groups[0]}`"
        yield Diagnostic("disabled", f"its group `{chosen.groups[0]}` is off here", fix=fix)
    elif not chosen.is_offered:
        flag = "--local " if manifest.wanted.get(id) != state.team.manifest.wanted.get(id) else ""
        yield Diagnostic("disabled", "it is disabled", fix=f"run `plugman enable {flag}{id}`")
    elif not manifest.hosts:
        yield Diagnostic("no-hosts", "`hosts` is empty", fix="name a host in `plugman.toml`")


def _undeclared(state: ProjectState, request: PluginRequest, known: list[PluginId]) -> Diagnostic:
    wanted = f"{request.name}@{request.marketplace}" if request.marketplace else request.name
    reason = f"it is not in the manifest of `{state.project.root}`"
    if request.name in {id.name for id in state.global_plugins()}:
        fix = f"run `plugman doctor --global {wanted}`"
        return Diagnostic("undeclared", f"{reason}, but in your own", fix=fix)
    close = did_you_mean(request.name, {id.name for id in known})
    fix = close[0] if close else f"run `plugman install {wanted}`"
    return Diagnostic("undeclared", reason, fix=fix)


def _fix(state: ProjectState, problem: Diagnostic) -> str:
    if problem.code == "manifest-invalid" and state.files.manifest is None:
        return "run `plugman install NAME@MARKETPLACE`, or `plugman import`"
    if problem.code == "packages-missing" and problem.plugin:
        locked = state.merged.lock.get(problem.plugin)
        # Another `sync` would fail in the same way.
        if locked and (reason := standing_failure(state.home, locked)):
            return "; ".join(reason)
    own = problem.fix if problem.code in _WITH_OWN_FIX else None
    return own or problem.rule.remedy


def repair(state: ProjectState) -> ProjectState:
    """Returns the state afterwards."""
    with host_files_lock(state.home, state.reporter):
        backups = repair_lists(ClaudeFiles.locate())
    for backup in backups:
        state.reporter.note(f"the damaged file is kept as `{backup}`")
    if state.files.lock is not None or state.personal_files.lock is not None:
        sync(state.reload())
    return state.reload()
