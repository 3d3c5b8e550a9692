"""Why a plugin is not there: each one's way from the manifest to the host, step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from plugman.context import Context
from plugman.hosts.claude.repair import repair_lists
from plugman.installer.editable import with_editables
from plugman.model.diagnostics import CODES, Diagnostic
from plugman.model.errors import Invalid, PlugmanError, did_you_mean
from plugman.model.ids import PluginId, PluginRequest
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.selection import Selection, select
from plugman.model.manifest import Manifest
from plugman.ops.doctor.system import (
    Check,
    check_hosts,
    check_machine,
    check_programs,
    check_servers,
)
from plugman.ops.sync import sync
from plugman.ops.verify.verify import verify
from plugman.store.claude_files import ClaudeFiles
from plugman.store.file_locks import host_files_lock

STAGES = ("declared", "locked", "installed", "registered", "enabled", "loadable")

_CODES_BY_STAGE = {
    "declared": "manifest-invalid stray",
    "locked": "lock-missing lock-invalid not-locked unsatisfied source untrusted name-clash "
    "local-change misstated",
    "installed": "not-installed modified missing added mode link packages-missing",
    "registered": "not-active interrupted host",
    "loadable": "unloadable policy-marketplace policy-plugin policy-server policy-host "
    "reserved-name",
}
_OF_A_MARKETPLACE = ("policy-marketplace", "reserved-name")
_STAGE_OF = {code: stage for stage, codes in _CODES_BY_STAGE.items() for code in codes.split()}


class Stop(NamedTuple):
    """Where a plugin's way ends."""

    stage: str
    reason: str
    fix: str
    is_fault: bool = True
    """False where the manifest wants it so."""


@dataclass(slots=True)
class Diagnosis:
    checks: list[Check] = field(default_factory=list)
    plugins: dict[str, Stop | None] = field(default_factory=dict)

    @property
    def faults(self) -> int:
        stops = [stop for stop in self.plugins.values() if stop and stop.is_fault]
        return len(stops) + sum(check.fix is not None for check in self.checks)


def doctor(context: Context, names: Sequence[str], *, connect: bool = False) -> Diagnosis:
    """With no names, every plugin of the project."""
    report = verify(context)
    problems = [each for each in report.found if each.code in _STAGE_OF]
    manifest, lock, selection = _project(context)
    known = sorted({*manifest.wanted, *lock, *selection}, key=str)
    diagnosis = Diagnosis([*check_machine(context, manifest), *check_programs(selection)])
    lacking = {check.subject for check in diagnosis.checks if check.fix}
    diagnosis.checks += (c for c in check_hosts(context, selection) if c.subject not in lacking)
    if connect:
        diagnosis.checks += check_servers(context)

    apart = [each for each in problems if _concerns_no_plugin(each, known)]
    diagnosis.checks += (
        Check("project", each.message, report.workable(_fix(context, each))) for each in apart
    )
    problems = [each for each in problems if each not in apart]

    asked = set() if names else set(known)
    for name in names:
        request = PluginRequest.parse(name, manifest.marketplaces)
        matches = [id for id in known if request.fits(id)]
        asked.update(matches)
        if not matches:
            diagnosis.plugins[name] = _undeclared(context, request, known)
    for id in sorted(asked, key=str):
        stops = _stops(context, id, manifest, lock, selection, problems)
        stop = min(stops, key=_position, default=None)
        diagnosis.plugins[str(id)] = stop and stop._replace(fix=report.workable(stop.fix))
    return diagnosis


def _concerns_no_plugin(problem: Diagnostic, known: list[PluginId]) -> bool:
    if not known:
        return problem.code in ("manifest-invalid", "lock-invalid", *_OF_A_MARKETPLACE)
    return problem.plugin is None and problem.code in _OF_A_MARKETPLACE


def _project(context: Context) -> tuple[Manifest, Lockfile, Selection]:
    """As much as can be read. `verify` has reported the rest."""
    manifest = Manifest()
    try:
        manifest = context.manifest(context.project.read())
        locked = context.load().lock
    except PlugmanError:
        return manifest, {}, {}
    try:
        return manifest, locked, with_editables(context, select(manifest, locked))
    except PlugmanError:
        return manifest, locked, {}


def _stops(
    context: Context,
    id: PluginId,
    manifest: Manifest,
    lock: Lockfile,
    selection: Selection,
    problems: list[Diagnostic],
) -> Iterator[Stop]:
    chosen, environment = selection.get(id), context.environment
    for problem in problems:
        stage = _STAGE_OF[problem.code]
        if problem.plugin in (None, id) and (chosen or stage in ("declared", "locked")):
            is_switch = problem.code == "host" and problem.plugin == id
            yield Stop("enabled" if is_switch else stage, problem.message, _fix(context, problem))
    if chosen is None:
        if id in lock and any(
            s.locked.editable and i.name == id.name for i, s in selection.items()
        ):
            fix = f"run `plugman remove {id.name}` when you have finished"
            yield Stop("installed", "an editable copy stands in for it", fix, is_fault=False)
        elif id in lock:
            fix = "change `markers` in `plugman.toml` to have it here"
            yield Stop("installed", "it is not for this platform", fix, is_fault=False)
    elif not environment.working_copy(chosen.locked).folder.is_dir():
        yield Stop("installed", "it is not installed on this machine", "run `plugman sync`")
    elif not chosen.enabled:
        yield Stop("enabled", "it is disabled", f"run `plugman enable {id}`", is_fault=False)
    elif not manifest.hosts:
        yield Stop("registered", "`hosts` is empty", "name a host in `plugman.toml`", False)


def _undeclared(context: Context, request: PluginRequest, known: list[PluginId]) -> Stop:
    wanted = f"{request.name}@{request.marketplace}" if request.marketplace else request.name
    reason = f"it is not in the manifest of `{context.project.root}`"
    if request.name in {id.name for id in context.own_plugins()}:
        fix = f"run `plugman doctor --global {wanted}`"
        return Stop("declared", f"{reason}, but in your own", fix)
    close = did_you_mean(request.name, {id.name for id in known})
    return Stop("declared", reason, close[0] if close else f"run `plugman install {wanted}`")


def _fix(context: Context, problem: Diagnostic) -> str:
    if problem.code == "manifest-invalid" and context.project.read().manifest is None:
        return "run `plugman install NAME@MARKETPLACE`, or `plugman import`"
    if problem.code == "host":
        try:
            for host in context.hosts.values():
                host.check({})
        except Invalid as error:
            return error.hints[0] if error.hints else "mend that file"
    return CODES[problem.code].remedy


def _position(stop: Stop) -> int:
    return STAGES.index(stop.stage)


def repair(context: Context) -> None:
    with host_files_lock(context.home, context.reporter):
        backups = repair_lists(ClaudeFiles.locate())
    for backup in backups:
        context.reporter.note(f"the damaged file is kept as `{backup}`")
    if context.project.read().lock is not None:
        sync(context)
