"""Checks that manifest, lockfile, policy, installed files and host agree. It changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress

from plugman.context import ProjectState
from plugman.hosts.factory import any_obeys_managed_settings
from plugman.installer.bans import ban_problems, banned_entries
from plugman.installer.editable import with_editables
from plugman.installer.enforce import unlisted_problems
from plugman.installer.fetch import Fetcher
from plugman.installer.personal import personal_problems
from plugman.installer.policy import (
    host_violations,
    marketplace_violations,
    violations,
)
from plugman.locking.freshness import changed_patches, staleness
from plugman.locking.personal import changed_personal_sources
from plugman.model.diagnostics import Diagnostic, Report
from plugman.model.documents import parse_toml
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import inconsistencies, source_mismatch
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.file import LOCK_NAME, entries_in, locked_from_json, parse_lock
from plugman.model.lock.selection import Selection, select
from plugman.model.manifest import Manifest
from plugman.model.plugin.components import Components
from plugman.model.plugin.launchers import unlocked_downloads
from plugman.model.plugin.lint import findings
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.validation import check_loadable
from plugman.model.text import count
from plugman.model.tree.files import Tree
from plugman.ops.verify.installed import Installation, mismatches
from plugman.ops.verify.shared_settings import unlocked_plugins
from plugman.policy.policy import Policy
from plugman.store.builtin import find_builtin
from plugman.store.project import NO_FILES


def verify(state: ProjectState, *, upstream: bool = False, strict: bool = False) -> Report:
    found: list[Diagnostic] = []
    report = Report(found, strict=strict)
    manifest, lock, policy = _read(state, found)
    if manifest is None or lock is None:
        report.unchecked.append("everything else, because the manifest or the lock is unreadable")
        return report
    found += unlocked_plugins(state, policy)
    if policy:
        state = _with_personal_files(state, found)
        manifest, lock = state.manifest, state.lock
    report.checked = len(lock)
    selection = _check_files(state, found, manifest, lock, policy)
    installation = Installation(state)
    found += installation.cache_problems(lock)
    if selection is None or not installation.exists:
        report.unchecked.append(
            "installed files and the host's settings: nothing is installed here"
        )
    else:
        found += installation.problems(selection)
        if policy and any_obeys_managed_settings(manifest.hosts):
            found += host_violations(policy, state.environment, selection)
    verified: dict[LockedPlugin, Tree] = {}
    with ExitStack() as stack:
        if upstream and policy:
            from plugman.ops.verify.upstream import upstream_verifier

            refused = {p.plugin for p in found if p.code.startswith(("policy", "reserved"))}
            allowed = (each for each in lock.values() if each.id not in refused)
            verifier = stack.enter_context(upstream_verifier(state, manifest))
            found += verifier.verify([e for e in allowed if not source_mismatch(manifest, e)])
            verified = verifier.trees
        _check_contents(report, lock, installation, verified)
        found += unlisted_problems(state.environment, policy, lock, verified)
    if not (upstream and policy):
        report.unchecked.append("that upstream published what the lock says; `--upstream` does")
    report.diagnostics = sorted(dict.fromkeys(found), key=lambda each: str(each.plugin or ""))
    return report


def _read(
    state: ProjectState, found: list[Diagnostic]
) -> tuple[Manifest | None, Lockfile | None, Policy | None]:
    manifest = lock = policy = None
    is_personal_only = state.files == NO_FILES and state.personal_files != NO_FILES
    try:
        manifest = state.manifest if is_personal_only else state.require_manifest()
    except PlugmanError as error:
        found.append(Diagnostic("manifest-invalid", error.message))
    if is_personal_only:
        lock = state.lock
    elif (data := state.files.lock) is None:
        found.append(Diagnostic("lock-missing", f"`{LOCK_NAME}` is missing"))
    else:
        try:
            lock = state.lock
        except Invalid as error:
            found += list(_bad_entries(data)) or [Diagnostic("lock-invalid", error.message)]
    try:
        policy, _ = state.policy.rules, state.policy.bans
    except PlugmanError as error:
        found.append(Diagnostic("policy-unreadable", error.message))
    return manifest, lock, policy


def _with_personal_files(state: ProjectState, found: list[Diagnostic]) -> ProjectState:
    try:
        found += personal_problems(state)
    except Invalid as error:
        found.append(Diagnostic("personal", error.message, severity="error", fix="fix that file"))
        return state
    return state.merged


def _bad_entries(data: bytes) -> Iterator[Diagnostic]:
    """Every invalid lock entry; `parse_lock` stops at the first."""
    entries = {}
    with suppress(Invalid):
        parse_lock(data.partition(b"\n[")[0])
        entries = entries_in(parse_toml(data, LOCK_NAME))
    for name, entry in entries.items():
        id = None
        try:
            id = PluginId.parse(name)
            locked_from_json(name, entry)
        except Invalid as error:
            message = f"`{LOCK_NAME}` has a bad entry `{name}`: {error.message}"
            yield Diagnostic("lock-invalid", message, id)


def _check_files(
    state: ProjectState,
    found: list[Diagnostic],
    manifest: Manifest,
    lock: Lockfile,
    policy: Policy | None,
) -> Selection | None:
    selection = None
    try:
        selection = with_editables(state, select(manifest, lock, find_builtin))
    except Invalid as error:
        found.append(Diagnostic("manifest-invalid", error.message))
    except PlugmanError as error:
        if policy:
            found.append(Diagnostic("policy-marketplace", error.message))
    refusals = []
    if policy:
        refusals = violations(state.policy, manifest.marketplaces, lock, selection or {})
        for name in sorted(manifest.marketplaces.keys() - {id.marketplace for id in lock}):
            source = manifest.marketplaces[name]
            refusals += marketplace_violations(state.policy, name, source)
    # Looking at a local source again is a fetch, which policy may forbid.
    may_fetch = policy and not refusals
    team = state.team.manifest, state.team.lock
    if may_fetch:
        fetcher = Fetcher.of(state)
        found += [*staleness(fetcher, *team), *changed_personal_sources(state, fetcher)]
    else:
        found += [*inconsistencies(*team), *changed_patches(state.project, *team)]
    found += refusals
    found += (withheld := list(ban_problems(selection or {})))
    found += (
        e for e in banned_entries(state, lock) if e.plugin not in {w.plugin for w in withheld}
    )
    return selection


def _check_contents(
    report: Report,
    lock: Lockfile,
    installation: Installation,
    trees: Mapping[LockedPlugin, Tree],
) -> None:
    unseen = 0
    for id, locked in lock.items():
        published = trees.get(locked) or installation.cached.get(id)
        tree = published or installation.working.get(id)
        if tree is None:
            report.diagnostics += findings(locked, {})
            unseen += 1
            continue
        try:
            # A working copy has been through the transform already.
            plugin = locked.plugin(tree) if published else Plugin(id, tree, locked.declarations)
            report.diagnostics += findings(locked, plugin.tree)
            components = Components(plugin)
            if published and locked not in installation.recomputed:
                report.diagnostics += mismatches(id, locked.mismatches(components))
            check_loadable(components)
            report.diagnostics += unlocked_downloads(locked, components.plugin)
        except Invalid as error:
            report.diagnostics.append(Diagnostic.of(id, "unloadable", error.message))
    if unseen:
        report.unchecked.append(f"the content of {count(unseen, 'plugin')}, which is not at hand")
