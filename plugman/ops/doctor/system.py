"""Checks what plugins need of this machine: programs, host files, policy, seeds and a mirror."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.factory import host_class
from plugman.installer.fetch import Fetcher
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import PlugmanError
from plugman.model.lock.selection import Selection
from plugman.model.manifest import Manifest
from plugman.model.plugin.launchers import is_locked
from plugman.model.plugin.node_lock import LockfileError, require_lockfile
from plugman.model.plugin.runs import servers_in
from plugman.model.reporter import Reporter
from plugman.model.text import count
from plugman.store.config import Config
from plugman.store.seeds import INDEX, seed_folders
from plugman.system.programs import find_program, run_captured

# `--config-env`, which keeps credentials off git's command line.
_OLDEST_GIT = (2, 31)


def check(subject: str, finding: str, fix: str | None = None) -> Diagnostic:
    """The result of one check, which has passed if there is nothing to fix."""
    return Diagnostic("check", finding, subject=subject, fix=fix)


def check_machine(state: ProjectState, manifest: Manifest) -> Iterator[Diagnostic]:
    from plugman.sources.factory import mirror_location

    try:
        Config.load(state.home)
    except PlugmanError as error:
        yield _failed("config", error)
        return
    mirror = mirror_location(state.home)
    yield _git(is_needed=mirror is None)
    yield check("node", _version_of("node") or "not installed; only some plugins need it")
    hosts = [host_class(name) for name in manifest.hosts]
    for program in (host.program for host in hosts if host.program):
        found = find_program(program)
        yield check(program, found or "not on `PATH`", None if found else f"install `{program}`")
    for host in hosts:
        try:
            if finding := host.check_files(state.project.root):
                yield check("host files", finding)
        except PlugmanError as error:
            yield _failed("host files", error)
    yield _attempt("policy", partial(_policy, state))
    for folder in seed_folders():
        yield _attempt("seed", partial(_seed, state, folder))
    if mirror is not None:
        yield _attempt("mirror", partial(_mirror, state, mirror))


def check_hosts(state: ProjectState, selection: Selection) -> Iterator[Diagnostic]:
    """The hosts' warnings, such as that a worktree loads the main checkout's plugins."""
    warnings = _Warnings()
    for name, host in (
        replace(state, reporter=warnings).with_files(state.files).hosts.items() if selection else ()
    ):
        # A host that cannot even be asked is among the problems of `verify`.
        with suppress(PlugmanError):
            host.advise(selection)
            warnings.given += host.caveats(selection)
        while warnings.given:
            yield check(name, *warnings.given.pop(0))


def ask_host(state: ProjectState, selection: Selection) -> tuple[Diagnostic, list[Diagnostic]]:
    """The check itself, and the enabled plugins that Claude Code does not load exactly once."""
    from plugman.hosts.claude.probe import probe

    root, here = state.project.root, Path.cwd()
    try:
        answer = probe(here if here.is_relative_to(root) else root)
    except PlugmanError as error:
        return _failed("host", error), []
    problems = []
    for id in (id for id, each in selection.items() if each.enabled):
        entry = selection[id].locked
        copies = [copy for copy in answer.plugins if copy.id.rpartition("@")[0] == id.name]
        # A worktree may load the main checkout's copy of the same files.
        names = entry.copy_name, state.environment.folder_of(entry).name
        if len(copies) == 1 and copies[0].folder.name in names:
            continue
        reason = answer.errors.get(state.environment.host_id(id.name), "it gives no reason")
        loaded = " and ".join(f"`{copy.id}`" for copy in copies)
        message = f"Claude Code loads {loaded}" if copies else f"Claude Code left it out: {reason}"
        fix = "run `plugman sync`; if that changes nothing, see the errors in `/plugin`"
        problems.append(Diagnostic("unloadable", message, id, fix=fix))
    finding = f"Claude Code {answer.version} loads {count(len(answer.plugins), 'plugin')}"
    return check("host", finding), problems


class _Warnings(Reporter):
    def __init__(self) -> None:
        self.given: list[tuple[str, str | None]] = []

    def warn(self, message: str, *hints: str) -> None:
        self.given.append((message, hints[0] if hints else None))


def check_programs(selection: Selection) -> Iterator[Diagnostic]:
    """The programs that servers start, except those inside the plugin or named by a variable."""
    users: dict[str, list[str]] = {}
    for id, (locked, enabled, _) in selection.items():
        for kind in ("mcp", "lsp") if enabled else ():
            for server in servers_in(locked.namespace, locked.runs, kind):
                program = server.command[0] if server.command else None
                if is_locked(locked, kind, server.command):
                    # Its launcher is not run. `verify` has looked for the Python that it needs.
                    needs_node = str(program).startswith(("np", "pnp", "yarn"))
                    program = "node" if needs_node else None
                if program is not None and not program.startswith(".") and "$" not in program:
                    users.setdefault(program, []).append(f"`{server.name}` of {id}")
    for program, servers in sorted(users.items()):
        if found := find_program(program):
            yield check(program, found)
        else:
            finding = f"not on `PATH`, so the server {servers[0]} cannot start"
            yield check(program, finding, f"install `{program}`")


def check_node_packages(state: ProjectState, selection: Selection) -> Iterator[Diagnostic]:
    """A plugin that locks none still loads, and `verify` finds nothing missing."""
    for id, (locked, enabled, _) in selection.items():
        try:
            with suppress(OSError):
                require_lockfile(state.environment.read(locked).root if enabled else {})
        except LockfileError as error:
            message = f"it lacks its Node packages: {error.message}"
            yield Diagnostic("packages-missing", message, subject=str(id))


def check_servers(state: ProjectState) -> Iterator[Diagnostic]:
    from plugman.ops.runtime import list_servers

    for server in list_servers(state):
        if server["state"] == "connected":
            yield check(server["name"], f"connected, with {count(len(server['tools']), 'tool')}")
        else:
            finding = f"{server['state']} at {server['stage']}: {server['cause']}"
            is_intended = server["state"] in ("disabled", "suppressed")
            yield check(server["name"], finding, None if is_intended else server["fix"])


def _attempt(subject: str, run: Callable[[], str]) -> Diagnostic:
    try:
        return check(subject, run())
    except PlugmanError as error:
        return _failed(subject, error)


def _failed(subject: str, error: PlugmanError) -> Diagnostic:
    return check(subject, error.message, error.hints[0] if error.hints else "fix that")


def _git(*, is_needed: bool) -> Diagnostic:
    version = _version_of("git")
    if version is None:
        return check("git", "not installed", "install git" if is_needed else None)
    numbers = tuple(int(part) for part in version.split()[2].split(".")[:2])
    fix = f"install git {'.'.join(map(str, _OLDEST_GIT))} or later"
    return check(
        "git", version.removeprefix("git version "), fix if numbers < _OLDEST_GIT else None
    )


def _version_of(program: str) -> str | None:
    found = find_program(program)
    if found is None:
        return None
    done = run_captured([found, "--version"], None, 60)
    return done.stdout.strip() if done.returncode == 0 else None


def _policy(state: ProjectState) -> str:
    documents = state.policy.documents
    return ", ".join(each.origin for each in (*documents.managed, *documents.files)) or "none"


def _seed(state: ProjectState, folder: Path) -> str:
    from plugman.ops.seed.verify import verify

    if not os.path.isdir(folder):
        raise PlugmanError(f"`{folder}` is not a folder", "check `PLUGMAN_SEED_DIR`")
    if not (folder / INDEX).exists():
        return f"{folder}: not plugman's own, so each plugin is checked when it is used"
    report = verify(folder)
    if problems := report.errors:
        raise PlugmanError(f"{folder}: {problems[0].message}", "build the seed again")
    return f"{folder}: {count(report.checked, 'plugin')}"


def _mirror(state: ProjectState, url: Path | str) -> str:
    from plugman.sources.mirror.site import open_site

    site = open_site(Fetcher.bare(state).options(), url)
    index = site.index()
    site.require_fresh()
    held = f"holds {count(len(index.marketplaces), 'marketplace')}"
    return f"{held}, and its signature is good" if index.signed else held
