"""Checks that manifest, lockfile, policy, installed files and host agree. It changes nothing."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress

from plugman.context import ProjectState
from plugman.hosts.base import any_obeys_managed_settings, hosts_of
from plugman.hosts.claude.native import declared_marketplaces, declared_plugins
from plugman.model.catalog import WELL_KNOWN
from plugman.model.diagnostics import DIFFERENCES, Diagnostic, Report
from plugman.model.ids import PluginId
from plugman.model.trees import Tree, name_some
from plugman.plugin.components import Components
from plugman.plugin.plugin import Plugin
from plugman.plugin.validation import check_loadable
from plugman.policy.rules import Policy, PolicyViolation
from plugman.policy.violations import (
    ban_violations,
    check_project_servers,
    host_violations,
    marketplace_violations,
    violations,
)
from plugman.project.lint import findings, unlocked_downloads
from plugman.project.lock import (
    LOCK_NAME,
    EditablePlugin,
    LockedPlugin,
    Lockfile,
    entries_in,
    locked_from_json,
    parse_lock,
)
from plugman.project.selection import Selection, Withheld, inconsistencies, select, source_mismatch
from plugman.sources.fetch import Fetcher
from plugman.store.cache import Cache, find_builtin
from plugman.store.claude_files import SHARED_SETTINGS
from plugman.store.project import NO_FILES
from plugman.store.working_copy import is_by_product, is_cached_code
from plugman.sync.advice import personal_problems
from plugman.sync.freshness import changed_patches, changed_personal_sources, staleness
from plugman.sync.plan import host_problems
from plugman.sync.wanted import (
    ban_problems,
    banned_entries,
    baseline_violations,
    load_error,
    obeying_policy,
    unlisted_problems,
    with_editables,
)
from plugman.system.documents import Conflicted, parse_toml
from plugman.system.errors import Invalid, PlugmanError, Reporter
from plugman.system.snapshot import Snapshot
from plugman.system.text import count


class Installation:
    """Compares the cache and the working copies with the lock, byte by byte."""

    def __init__(self, state: ProjectState) -> None:
        self._state = state
        self._environment = state.environment
        self.cached: dict[PluginId, Tree] = {}
        self.working: dict[PluginId, Tree] = {}
        """With `cached`, the copies that have been found intact."""
        self.recomputed: set[LockedPlugin] = set()
        """The entries whose claims have been checked against a working copy."""

    @property
    def exists(self) -> bool:
        return bool(self._environment.active_since(0)) or self._environment.catalog_file.exists()

    def cache_problems(self, lock: Lockfile) -> Iterator[Diagnostic]:
        # Silent, since nothing is going to be replaced.
        cache = Cache(self._state.home, Reporter())
        for id, locked in lock.items():
            if intact := cache.get(locked):
                self.cached[id] = intact.tree
                continue
            damage = cache.damage(locked)
            for code, path in damage:
                message = (
                    f"`{path}` {DIFFERENCES[code]}" if path else "its listing is not the locked one"
                )
                yield Diagnostic.of(id, "cache-damaged", f"in the cache, {message}", path or None)
            if not damage and cache.folder(locked).is_dir():
                yield from mismatches(id, ["entry"])

    def problems(self, selection: Selection) -> Iterator[Diagnostic]:
        if self._state.journal.pending():
            yield Diagnostic("interrupted", "the last change was cut short")
        for entry, *_ in (each for each in selection.values() if not isinstance(each, Withheld)):
            if isinstance(entry, EditablePlugin):
                yield from self._editable_problems(entry)
            elif isinstance(entry, LockedPlugin):
                yield from self._copy_problems(entry)
                if entry.packages:
                    from plugman.packages.launched import package_problems

                    yield from package_problems(self._state.home, entry)
        if not self._environment.is_active(selection):
            yield from self._set_problems(selection)
        found = host_problems(self._state, selection)
        # Housekeeping is worth a line only where nothing worse calls for a `sync`.
        yield from [each for each in found if each.code == "host"] or found
        with suppress(PlugmanError):
            for host in hosts_of(self._state).values():
                yield from host.conflicts(selection)

    def _editable_problems(self, editable: EditablePlugin) -> Iterator[Diagnostic]:
        id, folder = editable.id, editable.folder
        yield Diagnostic("unlocked", f"{id} is unlocked: it loads live from `{folder}`", id)
        if error := load_error(self._state.home, editable):
            yield Diagnostic.of(id, "unloadable", error.message)

    def _copy_problems(self, locked: LockedPlugin) -> Iterator[Diagnostic]:
        id, found = locked.id, self._environment.working_copy(locked).inspect(stamps=False)
        if found is None:
            yield Diagnostic("not-installed", f"{id} is not installed with the locked digest", id)
            return
        for code, path in found.differences:
            yield Diagnostic.of(id, code, f"`{path}` {DIFFERENCES[code]}", path)
        yield from mismatches(id, found.mismatches)
        if found.published is not None:
            self.recomputed.add(locked)
        if found.lacks_modules:
            yield Diagnostic.of(id, "packages-missing", "its Node packages are not installed")
        yield from _extra_files(id, found.extras)
        if not found.differences:
            self.working[id] = found.files

    def _set_problems(self, selection: Selection) -> Iterator[Diagnostic]:
        active = self._environment.active()
        ids = sorted(id for id in {*active, *selection} if active.get(id) != selection.get(id))
        if not active or not ids:
            catalog = self._environment.catalog_file
            yield Diagnostic("not-active", f"`{catalog}` does not list the locked set")
            return
        for id in ids:
            state = "differs from its lock entry" if id in selection else "is not wanted here"
            state = "still loads" if isinstance(selection.get(id), Withheld) else state
            message = f"{id} as installed {state}" if id in active else f"{id} is not active"
            yield Diagnostic("not-active", message, id)


def _extra_files(id: PluginId, extras: Tree) -> Iterator[Diagnostic]:
    state: dict[str, list[str]] = {}
    code, markers = [], []
    for path, file in extras.items():
        if file.kind != "link" and is_cached_code(path):
            code.append(path)
        elif file.kind == "file" and is_by_product(path):
            markers.append(path)
        else:
            # By top folder, so that a `node_modules` does not crowd out a database.
            state.setdefault(path.partition("/")[0] if "/" in path else "", []).append(path)
    for paths in state.values():
        yield Diagnostic.of(id, "state", f"the lock does not hold {name_some(paths)}", paths[0])
    if code:
        message = f"{name_some(code)} can run, and the lock has no hash for that"
        yield Diagnostic.of(id, "unhashed-code", message, code[0])
    if markers:
        message = f"use has left {count(len(markers), 'file')}, such as `{markers[0]}`"
        yield Diagnostic.of(id, "by-product", message, markers[0])


def mismatches(id: PluginId, keys: Iterable[str]) -> list[Diagnostic]:
    return [Diagnostic.of(id, "misstated", f"the lock misstates its `{key}`") for key in keys]


def unlocked_plugins(state: ProjectState, policy: Policy | None) -> Iterator[Diagnostic]:
    """Check the plugins that the committed Claude Code settings switch on beside the lock's."""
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


def verify(state: ProjectState, *, upstream: bool = False, strict: bool = False) -> Report:
    """Hash the installed files, and report what else `sync` would have to do or would refuse."""
    with Snapshot():
        return _verify(state, upstream, strict)


def _verify(state: ProjectState, upstream: bool, strict: bool) -> Report:
    found = list(_unreadable_files(state))
    report, is_readable, policy = Report(found, strict=strict), not found, None
    try:
        policy, _ = state.policy.rules, state.policy.bans
    except PlugmanError as error:
        found.append(Diagnostic("policy-unreadable", error.message))
    if not is_readable:
        report.unchecked.append("everything else, because the manifest or the lock is unreadable")
        return report
    found += unlocked_plugins(state, policy)
    check_project_servers(report, state.project.root, policy)
    if policy:
        state = _with_personal_files(state, found)
    manifest, lock = state.manifest, state.lock
    report.checked = len(lock)
    selection = _check_files(state, found, policy)
    installation = Installation(state)
    found += installation.cache_problems(lock)
    if selection is None or not installation.exists:
        report.unchecked.append(
            "installed files and the host's settings: nothing is installed here"
        )
    else:
        found += installation.problems(obeying_policy(state, selection))
        if policy and any_obeys_managed_settings(manifest.hosts):
            found += host_violations(policy, state.environment, selection)
    verified: dict[LockedPlugin, Tree] = {}
    with ExitStack() as stack:
        if upstream and policy:
            from plugman.check.upstream import upstream_verifier

            refused = {p.plugin for p in found if p.code.startswith(("policy", "reserved"))}
            allowed = (each for each in lock.values() if each.id not in refused)
            verifier = stack.enter_context(upstream_verifier(state))
            found += verifier.verify([e for e in allowed if not source_mismatch(manifest, e)])
            verified = verifier.trees
        _check_contents(report, lock, installation, verified)
        found += unlisted_problems(state.environment, policy, lock, verified)
    if not (upstream and policy):
        report.unchecked.append("that upstream published what the lock says; `--upstream` does")
    report.diagnostics = sorted(dict.fromkeys(found), key=lambda each: str(each.plugin or ""))
    return report


def _unreadable_files(state: ProjectState) -> Iterator[Diagnostic]:
    """Yield why the team's manifest or lock cannot be read. Personal files alone need neither."""
    if state.files == NO_FILES and state.personal_files != NO_FILES:
        return
    try:
        state.require_manifest()
    except PlugmanError as error:
        yield Diagnostic("manifest-invalid", error.message, fix=_merge_hint(error))
    if (data := state.files.lock) is None:
        yield Diagnostic("lock-missing", f"`{LOCK_NAME}` is missing")
        return
    try:
        _ = state.lock
    except Invalid as error:
        whole = Diagnostic("lock-invalid", error.message, fix=_merge_hint(error))
        yield from list(_bad_entries(data)) or [whole]


def _merge_hint(error: PlugmanError) -> str | None:
    return error.hints[0] if isinstance(error, Conflicted) else None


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
    state: ProjectState, found: list[Diagnostic], policy: Policy | None
) -> Selection | None:
    """Check the manifest and lock against each other and policy, and return the wanted set."""
    manifest, lock, selection = state.manifest, state.lock, None
    try:
        selection = with_editables(state, select(manifest, lock, find_builtin))
    except PolicyViolation as error:
        found.append(Diagnostic("policy-marketplace", error.message))
    except PlugmanError as error:
        if policy or isinstance(error, Invalid):
            found.append(Diagnostic("manifest-invalid", error.message))
    refusals = []
    if policy:
        refusals = violations(state.policy, manifest.marketplaces, lock, selection or {})
        refusals += baseline_violations(state, manifest)
        for name in sorted(manifest.marketplaces.keys() - {id.marketplace for id in lock}):
            source = manifest.marketplaces[name]
            refusals += marketplace_violations(state.policy, name, source)
    team = state.team.manifest, state.team.lock
    # Looking at a local source again is a fetch, which policy may forbid.
    if policy and not refusals:
        fetcher = Fetcher.of(state)
        found += [*staleness(fetcher, *team), *changed_personal_sources(state, fetcher)]
    else:
        found += [*inconsistencies(*team), *changed_patches(state.project, *team)]
    withheld = list(ban_problems(selection or {}))
    named = {each.plugin for each in withheld}
    found += [*refusals, *withheld]
    found += (each for each in banned_entries(state, lock) if each.plugin not in named)
    return selection


def _check_contents(
    report: Report, lock: Lockfile, installation: Installation, trees: Mapping[LockedPlugin, Tree]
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
        report.unchecked.append(
            f"the content of {count(unseen, 'plugin')}, which is not downloaded"
        )
