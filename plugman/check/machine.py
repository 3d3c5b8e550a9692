"""Checks what plugins need of this machine: programs, host files, policy, seeds and a mirror.

Some checks ask the installed Claude Code what it loads, with no login, model or plugin code.
"""

import json
import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.base import host_class, hosts_of
from plugman.hosts.claude.settings import SettingsFiles
from plugman.hosts.claude.start_hook import TEAM_FILES, TEAM_SCRIPT, without_hook
from plugman.model.diagnostics import Diagnostic
from plugman.plugin.node_lock import LockfileError, require_lockfile
from plugman.plugin.runs import servers_in
from plugman.project.lint import is_locked
from plugman.project.lock import LOCK_NAME
from plugman.project.manifest import MANIFEST_NAME, Manifest
from plugman.project.selection import Selection
from plugman.sources.fetch import Fetcher
from plugman.store.claude_files import (
    LOCAL_SETTINGS,
    PLUGINS_VARIABLE,
    SHARED_SETTINGS,
    ClaudeFiles,
    enabled_plugins,
    read_settings,
)
from plugman.store.environment import is_environment_name, split_id
from plugman.store.home import Config, MirrorChoice, seed_folders, users_mirror
from plugman.store.seeds import INDEX
from plugman.sync.git_hooks import GitHooks
from plugman.system.checkout import Checkout
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import PlugmanError
from plugman.system.programs import find_program, require_program, run_captured, safe_environment
from plugman.system.text import count, shell_join

# `--config-env`, which keeps credentials off git's command line.
_OLDEST_GIT = (2, 31)
_SECONDS = 60
_HINT = "check that `claude --print /cost` works here"
_NO_TRAFFIC = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
# `/cost` is answered without a model. A clone's shared settings could name commands to run.
_ARGUMENTS = (
    *("--print", "/cost", "--output-format=stream-json", "--verbose"),
    *("--strict-mcp-config", "--setting-sources=user,local", "--no-session-persistence"),
)


def check(subject: str, finding: str, fix: str | None = None) -> Diagnostic:
    """Return the result of one check, which has passed if there is nothing to fix."""
    return Diagnostic("check", finding, subject=subject, fix=fix)


def check_machine(state: ProjectState, manifest: Manifest) -> Iterator[Diagnostic]:
    try:
        Config.load(state.home)
    except PlugmanError as error:
        yield _failed("config", error)
        return
    try:
        mirror = state.policy.mirror
    except PlugmanError:
        # A policy that cannot be read has a check of its own.
        mirror = users_mirror(state.home)
    yield _git(is_needed=mirror is None)
    # A missing git has just been reported.
    with suppress(PlugmanError):
        yield from (*check_team_files(state), *_check_git_hooks(state))
    yield check("node", _version_of("node") or "not installed; only some plugins need it")
    hosts = [host_class(name)(state) for name in manifest.hosts]
    yield from (_program(host.program, "not on `PATH`") for host in hosts if host.program)
    for host in hosts:
        try:
            if finding := host.check_files():
                yield check("host files", finding)
        except PlugmanError as error:
            yield _failed("host files", error)
    yield _attempt("policy", partial(_policy, state))
    for folder in seed_folders():
        yield _attempt("seed", partial(_seed, state, folder))
    if mirror is not None:
        yield _attempt("mirror", partial(_mirror, state, mirror))


def check_team_files(state: ProjectState) -> Iterator[Diagnostic]:
    """Find the files that teammates need and git would not commit."""
    root = state.project.root
    if state.project.is_global or not (checkout := Checkout.around(root)):
        return
    hooks = read_settings(root / SHARED_SETTINGS).get("hooks")
    has_hook = without_hook(hooks) != hooks
    if has_hook and "plugman-hook" in str(hooks) and not (root / TEAM_SCRIPT).exists():
        yield check("team files", f"the start-up hook lacks `{TEAM_SCRIPT}`", "run `plugman init`")
    names = (MANIFEST_NAME, LOCK_NAME, *(TEAM_FILES if has_hook else ()))
    ignored = checkout.ignored(filter(Path.exists, (root / name for name in names)))
    # Whoever ignores even the manifest keeps plugman to themselves.
    if ignored and (has_hook or not ignored[0].endswith(MANIFEST_NAME)):
        paths = [os.path.relpath(checkout.root / name) for name in ignored]
        finding = f"git ignores {', '.join(ignored)}, which teammates need"
        yield check("team files", finding, f"run `{shell_join(['git', 'add', '--force', *paths])}`")


def _check_git_hooks(state: ProjectState) -> Iterator[Diagnostic]:
    """Find hooks of `init`'s that another tool has since replaced or switched off."""
    checkout = None if state.project.is_global else Checkout.around(state.project.root)
    if checkout and (hooks := GitHooks(checkout)).were_installed() and (dead := hooks.missing()):
        finding = f"git no longer runs plugman in {', '.join(dead)}"
        fix = "run `plugman init`"
        if manager := hooks.manager():
            finding, fix = f"{finding}, because of {manager}", f"{fix} for the lines to add"
        yield check("git hooks", finding, fix)


def check_hosts(state: ProjectState, selection: Selection) -> Iterator[Diagnostic]:
    """Yield the hosts' warnings, such as that a worktree loads the main checkout's plugins."""
    for name, host in hosts_of(state).items() if selection else ():
        # A host that cannot even be asked is among the problems of `verify`.
        with suppress(PlugmanError):
            for warning in (*host.warnings(selection), *host.caveats(selection)):
                yield check(name, *warning)
            for conflict in host.conflicts(selection):
                yield check(name, conflict.message, conflict.fix or conflict.rule.remedy)


def ask_host(state: ProjectState, selection: Selection) -> tuple[Diagnostic, list[Diagnostic]]:
    """Ask Claude Code, and return that check and the enabled plugins that it does not load once."""
    root, here = state.project.root, Path.cwd()
    try:
        event = _first_event(here if here.is_relative_to(root) else root)
    except PlugmanError as error:
        return _failed("host", error), []
    listed = _pairs(event, "plugins", "source", "path")
    plugins = [(key, Path(path)) for key, path in listed if not key.endswith("@builtin")]
    errors, problems = dict(_pairs(event, "plugin_errors", "plugin", "message")), []
    for id in (id for id, each in selection.items() if each.is_offered):
        entry = selection[id].locked
        copies = [(key, folder) for key, folder in plugins if key.rpartition("@")[0] == id.name]
        # A worktree may load the main checkout's copy of the same files.
        names = entry.copy_name, state.environment.folder_of(entry).name
        if len(copies) == 1 and copies[0][1].name in names:
            continue
        reason = errors.get(state.environment.host_id(id.name), "it gives no reason")
        loaded = " and ".join(f"`{key}`" for key, _ in copies)
        message = f"Claude Code loads {loaded}" if copies else f"Claude Code left it out: {reason}"
        fix = "run `plugman sync`; if that changes nothing, see the errors in `/plugin`"
        problems.append(Diagnostic("unloadable", message, id, fix=fix))
    version = event.get("claude_code_version")
    return check("host", f"Claude Code {version} loads {count(len(plugins), 'plugin')}"), problems


def _pairs(event: Json, key: str, first: str, second: str) -> list[tuple[str, str]]:
    """Return two fields of each object in one of an event's lists."""
    objects = map(as_object, as_list(event.get(key, [])))
    return [(str(each.get(first)), str(each.get(second))) for each in objects]


def check_programs(selection: Selection) -> Iterator[Diagnostic]:
    """Look for the programs that servers start, except a plugin's own and those in variables."""
    first_user: dict[str, str] = {}
    for id, (locked, enabled, *_) in selection.items():
        for kind in ("mcp", "lsp") if enabled else ():
            for server in servers_in(locked.namespace, locked.runs, kind):
                program = server.command[0] if server.command else None
                if is_locked(locked, kind, server.command):
                    # Its launcher is not run. `verify` has looked for the Python that it needs.
                    needs_node = str(program).startswith(("np", "pnp", "yarn"))
                    program = "node" if needs_node else None
                if program is not None and not program.startswith(".") and "$" not in program:
                    first_user.setdefault(program, f"`{server.name}` of {id}")
    for program, user in sorted(first_user.items()):
        yield _program(program, f"not on `PATH`, so the server {user} cannot start")


def _program(name: str, if_absent: str) -> Diagnostic:
    found = find_program(name)
    return check(name, found) if found else check(name, if_absent, f"install `{name}`")


def check_node_packages(state: ProjectState, selection: Selection) -> Iterator[Diagnostic]:
    """Find plugins that need Node packages and lock none. They load, so `verify` passes them."""
    for id, (locked, enabled, *_) in selection.items():
        try:
            with suppress(OSError):
                require_lockfile(state.environment.read(locked).root if enabled else {})
        except LockfileError as error:
            message = f"it lacks its Node packages: {error.message}"
            yield Diagnostic("packages-missing", message, subject=str(id))


def check_servers(state: ProjectState) -> Iterator[Diagnostic]:
    from plugman.runtime import list_servers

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
    from plugman.seed import verify

    if not os.path.isdir(folder):
        raise PlugmanError(f"`{folder}` is not a folder", "check `PLUGMAN_SEED_DIR`")
    if not (folder / INDEX).exists():
        return f"{folder}: not plugman's own, so each plugin is checked when it is used"
    report = verify(folder)
    if problems := report.errors:
        raise PlugmanError(f"{folder}: {problems[0].message}", "build the seed again")
    return f"{folder}: {count(report.checked, 'plugin')}"


def _mirror(state: ProjectState, mirror: MirrorChoice) -> str:
    from plugman.sources.mirror_site import ClientSite

    site = ClientSite(Fetcher.bare(state).options(), mirror)
    index = site.index()
    site.require_fresh()
    held = f"holds {count(len(index.marketplaces), 'marketplace')}"
    return f"{held}, and its signature is good" if index.signed else held


def listed_switches(folder: Path) -> dict[str, bool]:
    """Return whether `claude plugin list` has each id enabled. That starts no session."""
    done = _run(["--setting-sources=user,local", "plugin", "list", "--json"], folder, {})
    try:
        plugins = map(as_object, as_list(json.loads(done.stdout)))
    except ValueError:
        raise _failure(done) from None
    return {str(each.get("id")): each.get("enabled") is True for each in plugins}


def _first_event(folder: Path) -> Json:
    """Start Claude Code in a folder, and return the event in which it says what it loads."""
    # Should it want a model after all, it gets a port that refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "ANTHROPIC_API_KEY": "none",
        }
        settings = {"disableAllHooks": True, "apiKeyHelper": "", "env": variables | _NO_TRAFFIC}
        done = _run([*_ARGUMENTS, "--settings", json.dumps(settings)], folder, variables)
    for line in done.stdout.split("\n"):
        with suppress(ValueError):
            event = as_object(json.loads(line))
            if (event.get("type"), event.get("subtype")) == ("system", "init"):
                return event
    raise _failure(done)


def _run(
    arguments: list[str], folder: Path, variables: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    environment = safe_environment() | variables | _NO_TRAFFIC
    return run_captured([require_program("claude"), *arguments], folder, _SECONDS, environment)


def _failure(done: subprocess.CompletedProcess[str]) -> PlugmanError:
    said = done.stderr.strip()[-500:] or "no reason given"
    return PlugmanError(f"Claude Code did not start: {said}", _HINT)


def settings_problems(state: ProjectState, selection: Selection) -> Iterator[Diagnostic]:
    """Find what makes Claude Code pass over settings that look right to plugman."""
    files = ClaudeFiles.locate()
    ids = {id.name: id for id, each in selection.items() if each.enabled}
    if message := _other_plugin_folder(state, files):
        fix = f"set `{PLUGINS_VARIABLE}` to that in `env` of `{files.user_settings}`, and sync"
        yield from (Diagnostic("not-enabled", message, id, fix=fix) for id in ids.values())
    scope = SettingsFiles(state)
    main = [scope.main_root / LOCAL_SETTINGS] if scope.main_root else []
    for path in filter(_has_other_settings, [scope.own, *main]):
        fix = "run `claude doctor`, and correct the invalid setting that it names"
        try:
            listed = listed_switches(state.project.root)
        except PlugmanError as error:
            message = f"cannot tell whether Claude Code accepts `{path}`: {error.message}"
            yield from (Diagnostic("not-enabled", message, id, fix=fix) for id in ids.values())
            return
        for key, is_on in enabled_plugins(path).items():
            name, marketplace = split_id(key)
            is_ours = name in ids and is_environment_name(marketplace)
            if is_ours and is_on and listed.get(key) is False:
                yield Diagnostic("not-enabled", f"Claude Code ignores `{path}`", ids[name], fix=fix)


def _has_other_settings(path: Path) -> bool:
    """Return whether a file has settings beyond plugman's. One bad value voids the whole file."""
    settings = read_settings(path)
    own = {"enabledPlugins", *(() if without_hook(settings.get("hooks")) else ["hooks"])}
    values = enabled_plugins(path).values()
    return not (settings.keys() <= own and all(isinstance(each, bool) for each in values))


def _other_plugin_folder(state: ProjectState, files: ClaudeFiles) -> str | None:
    """Say if managed settings that are no files, such as a profile, move the plugins' folder."""
    managed = state.policy.documents.managed
    named = {each.origin: each.variables.get(PLUGINS_VARIABLE) for each in managed}
    folders = {Path(each).expanduser(): origin for origin, each in named.items() if each}
    if not folders or files.plugins in folders:
        return None
    folder, origin = next(iter(folders.items()))
    return f"`{origin}` makes Claude Code look for plugins in `{folder}`"
