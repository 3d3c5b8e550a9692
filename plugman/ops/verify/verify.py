"""Checking that manifest, lock, policy, installed files and host agree. It changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from plugman.context import Context
from plugman.installer.editable import with_editables
from plugman.installer.policy import (
    host_violations,
    marketplace_violations,
    policy_of,
    unlisted_problems,
    violations,
)
from plugman.locking.freshness import staleness
from plugman.model.diagnostics import CODES, RELOCK, SYNC, Diagnostic
from plugman.model.documents import as_object, parse_toml
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import inconsistencies, source_mismatch
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.file import LOCK_NAME, locked_from_json, parse_lock
from plugman.model.lock.selection import Selection, select
from plugman.model.manifest import Manifest
from plugman.model.plugin.components import Components
from plugman.model.plugin.lint import findings
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.validation import check_loadable
from plugman.model.text import count
from plugman.model.tree.files import Tree
from plugman.ops.verify.installed import Installation, misstated
from plugman.policy.policy import Policy
from plugman.store.project import ProjectFiles

_WARNINGS = (
    "unpinned-package",
    "hidden-unicode",
    "unverifiable",
    "packages-missing",
    "state",
    "unhashed-code",
)
_NOTES = ("by-product",)


@dataclass
class Report:
    strict: bool = False
    found: list[Diagnostic] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    plugins: int = 0
    files: ProjectFiles = field(default_factory=lambda: ProjectFiles(None, None))

    def level(self, problem: Diagnostic) -> str:
        """`error`, `warning` or `note`. Only an error fails the check."""
        if problem.code in _NOTES:
            return "note"
        return "warning" if problem.code in _WARNINGS and not self.strict else "error"

    def at(self, level: str) -> list[Diagnostic]:
        return [each for each in self.found if self.level(each) == level]

    @property
    def problems(self) -> list[Diagnostic]:
        return self.at("error")

    @property
    def remedies(self) -> list[str]:
        if self.files.manifest is None:
            return ["run this in the project's folder, or add `--project DIR` or `--global`"]
        advised = (CODES[each.code].remedy for each in self.problems or self.at("note"))
        return [*dict.fromkeys(map(self.workable, advised))]

    def workable(self, remedy: str) -> str:
        """`sync` refuses a lock that is out of date, and `install` does its work too."""
        is_stale = any(CODES[each.code].remedy == RELOCK for each in self.found)
        return RELOCK if is_stale and remedy == SYNC else remedy


def verify(context: Context, *, upstream: bool = False, strict: bool = False) -> Report:
    report = Report(strict, files=context.project.read())
    manifest, lock, policy = _read(context, report)
    if manifest is None or lock is None:
        report.unchecked.append("everything else, because the manifest or the lock is unreadable")
        return report
    report.plugins = len(lock)
    selection = _check_files(context, report, manifest, lock, policy)
    installation = Installation(context)
    report.found += installation.cache_problems(lock)
    if selection is None or not installation.exists:
        report.unchecked.append(
            "installed files and the host's settings: nothing is installed here"
        )
    else:
        report.found += installation.problems(selection)
        if policy and "claude" in manifest.hosts:
            report.found += host_violations(policy, context.environment, selection)
    if upstream and policy:
        from plugman.ops.verify.upstream import upstream_verifier

        refused = {p.plugin for p in report.found if p.code.startswith(("policy", "reserved"))}
        blocks = [
            b for b in lock.values() if b.id not in refused and not source_mismatch(manifest, b)
        ]
        with upstream_verifier(context, manifest) as proof:
            report.found += proof.prove(blocks)
            _check_contents(report, lock, installation, proof.trees)
            report.found += unlisted_problems(context, policy, lock, proof.trees)
    else:
        _check_contents(report, lock, installation, {})
        report.found += unlisted_problems(context, policy, lock, {})
        report.unchecked.append("that upstream published what the lock says; `--upstream` does")
    report.found = sorted(dict.fromkeys(report.found), key=lambda each: str(each.plugin or ""))
    return report


def _read(
    context: Context, report: Report
) -> tuple[Manifest | None, Lockfile | None, Policy | None]:
    manifest = lock = policy = None
    try:
        manifest = context.manifest(report.files)
    except PlugmanError as error:
        report.found.append(Diagnostic("manifest-invalid", error.message))
    if (data := report.files.lock) is None:
        report.found.append(Diagnostic("lock-missing", f"`{LOCK_NAME}` is missing"))
    else:
        try:
            lock = parse_lock(data)
        except Invalid as error:
            report.found += list(_bad_blocks(data)) or [Diagnostic("lock-invalid", error.message)]
    try:
        policy = policy_of(context.project.root)
    except PlugmanError as error:
        report.found.append(Diagnostic("policy-unreadable", error.message))
    return manifest, lock, policy


def _bad_blocks(data: bytes) -> Iterator[Diagnostic]:
    """All of them, where reading the lock stops at the first."""
    blocks = {}
    with suppress(Invalid):
        parse_lock(data.partition(b"\n[")[0])
        blocks = as_object(parse_toml(data, LOCK_NAME).get("plugins"))
    for name, block in blocks.items():
        id = None
        try:
            id = PluginId.parse(name)
            locked_from_json(name, block)
        except Invalid as error:
            message = f"`{LOCK_NAME}` has a bad block `{name}`: {error.message}"
            yield Diagnostic("lock-invalid", message, id)


def _check_files(
    context: Context, report: Report, manifest: Manifest, lock: Lockfile, policy: Policy | None
) -> Selection | None:
    selection, root = None, context.project.root
    try:
        selection = with_editables(context, select(manifest, lock))
    except Invalid as error:
        report.found.append(Diagnostic("manifest-invalid", error.message))
    except PlugmanError as error:
        if policy:
            report.found.append(Diagnostic("policy-marketplace", error.message))
    refusals = []
    if policy:
        refusals = violations(policy, root, manifest, lock, selection or {})
        for name in sorted(manifest.marketplaces.keys() - {id.marketplace for id in lock}):
            source = manifest.marketplaces[name]
            refusals += marketplace_violations(policy, root, name, source)
    # Looking at a local source again is a fetch, which policy may forbid.
    may_look = policy and not refusals
    report.found += (
        staleness(context, manifest, lock) if may_look else inconsistencies(manifest, lock)
    )
    report.found += refusals
    return selection


def _check_contents(
    report: Report, lock: Lockfile, installation: Installation, proved: Mapping[LockedPlugin, Tree]
) -> None:
    unseen = 0
    for id, locked in lock.items():
        published = proved.get(locked) or installation.cached.get(id)
        tree = published or installation.working.get(id)
        report.found += findings(locked, tree or {})
        if tree is None:
            unseen += 1
            continue
        try:
            components = Components(Plugin(id, tree, locked.resolved.entry))
            if published:
                report.found += misstated(id, locked.mismatches(components))
            check_loadable(components)
        except Invalid as error:
            report.found.append(Diagnostic("unloadable", f"{id}: {error.message}", id))
    if unseen:
        report.unchecked.append(f"the content of {count(unseen, 'plugin')}, which is not at hand")
