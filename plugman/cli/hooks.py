"""`plugman hook EVENT`: what Claude Code's start-up hook and git's hooks run.

Each sync is a detached process, so that a slow one can go on after the hook has returned.
With nothing to do, only the fast path's modules are imported.
"""

import os
import sys
import time

from plugman import LAUNCHED
from plugman.sync.note import Answer, home_folder, recall

_START_SECONDS, _GIT_SECONDS = 4, 30
_MIRROR_SECONDS = 1
"""How long the hourly question to the mirror may take before it is left to the background."""
_MANIFESTS = ("plugman.toml", "plugman.local.toml")
_CHANGED = 3
"""The exit status of a sync after which the host must reload."""
# Claude Code shows 10,000 characters at most.
_MOST_LINES, _LONGEST_LINE = 12, 400
# What follows "run `plugman sync`", and what follows the news that plugman has synced.
_IN_A_SESSION = (", then /reload-plugins", " Run /reload-plugins to use them.")
_IN_PRINT_MODE = ("", " This run may have had the earlier ones.")
_AFTER_GIT = ("", "")
_HELP = """\
Usage: plugman hook EVENT [ARGUMENTS]...

  Sync from a hook, and say what changed. `plugman init` sets the hooks up.

  EVENT is session-start, for Claude Code, or one of git's post-checkout,
  post-merge and post-rewrite. Git's own ARGUMENTS may follow.
"""


def run_hook(words: list[str], *, offline: bool) -> None:
    """Run `plugman hook` with the words that follow it."""
    event, arguments = "".join(words[:1]), words[1:]
    if offline:
        os.environ["PLUGMAN_OFFLINE"] = "1"
    if {"-h", "--help"}.intersection(words):
        sys.stdout.write(_HELP)
    elif event == "session-start":
        _at_start()
    elif event in ("sync", "revocations"):
        _run_job(event, arguments)
    else:
        _after_git(event, arguments)


def _at_start() -> None:
    """Check the project and the global set, and give Claude Code any message for the user."""
    session = _session_folder()
    if session and not _is_first_hook(session):
        return
    entrypoint = os.environ.get("CLAUDE_CODE_ENTRYPOINT") or "cli"
    advice = _IN_PRINT_MODE if entrypoint == "sdk-cli" else _IN_A_SESSION
    if not (report := _sync_all([os.getcwd(), _global_project()], _START_SECONDS, advice)):
        return
    import json
    from contextlib import suppress

    # Anything but this one key would reach the model.
    sys.stdout.write(json.dumps({"systemMessage": report}))
    # Only the terminal interface is sure to show that. The `SessionEnd` hook prints this file.
    if session and entrypoint != "cli":
        with suppress(OSError), open(f"{session}/plugman", "ab") as notice:
            notice.write(f"\n{report}".encode(errors="replace"))


def _session_folder() -> str | None:
    """Return the folder that Claude Code keeps for this session's hooks, if it started us."""
    config = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    session = os.environ.get("CLAUDE_CODE_SESSION_ID")
    return f"{config}/session-env/{session}" if session else None


def _is_first_hook(session: str) -> bool:
    """Claim this start's check. A project's hook, the user's and an older one all run at once."""
    claim = f"{session}/plugman-checked-{os.environ.get('CLAUDE_PID', '')}"
    try:
        os.makedirs(claim)
    except FileExistsError:
        # An old claim is of an earlier start of this session.
        if abs(time.time() - os.stat(claim).st_mtime) < _START_SECONDS:
            return False
        os.utime(claim)
    except OSError:
        pass
    return True


def _after_git(event: str, arguments: list[str]) -> None:
    """Sync each project of the checkout, unless git is still at work."""
    from pathlib import Path

    from plugman.cli.session import reporting_failure
    from plugman.cli.terminal import Terminal
    from plugman.store.environment import projects_in
    from plugman.store.home import Home
    from plugman.sync.git_hooks import EVENTS, is_due
    from plugman.system.checkout import Checkout
    from plugman.system.errors import UsageError

    with reporting_failure():
        if event not in EVENTS:
            raise UsageError(f"`plugman hook` takes one of session-start, {', '.join(EVENTS)}")
        checkout = Checkout.around(Path.cwd())
        if checkout and is_due(checkout, event, arguments):
            folders = sorted({checkout.root, *projects_in(Home.locate(), checkout)})
            for line in _sync_all([*map(str, folders)], _GIT_SECONDS, _AFTER_GIT).splitlines():
                Terminal().line(line)


def _sync_all(folders: list[str], seconds: float, advice: tuple[str, str]) -> str:
    """Sync the projects of these folders, and return what to tell the user.

    The first folder is the one that the user is in.
    """
    deadline = time.monotonic() + seconds
    known = [_recall(each, _is_nested(each, folders)) for each in folders]
    # With no environments, this may not be the home that has the global set.
    if None not in known and os.path.isdir(os.path.join(home_folder(), "envs")):
        return "\n".join(line for lines in known for line in lines or ())
    from plugman.system.errors import PlugmanError
    from plugman.system.text import printable

    try:
        return _report(folders, deadline, advice)
    except (PlugmanError, OSError) as error:
        return f"plugman could not check the plugins: {printable(str(error))}"


def _report(folders: list[str], deadline: float, advice: tuple[str, str]) -> str:
    """Start a job for each folder that the fast path cannot answer for, and sum up the results."""
    import re
    from functools import partial
    from pathlib import Path

    from plugman.hosts.claude.registry import registered_home
    from plugman.store.home import Home, syncs_automatically
    from plugman.system.background import Background

    then, reload = advice
    usual = _global_project()
    # A desktop app does not get the variables of the user's shell.
    if not os.environ.get("PLUGMAN_HOME") and (found := registered_home(Path(folders[0]))):
        os.environ["PLUGMAN_HOME"] = str(found.path)
    if not syncs_automatically(Home.locate()):
        return ""
    folders = [_global_project() if each == usual else each for each in folders]
    lines, started, soon = [], [], time.monotonic() + _MIRROR_SECONDS
    for folder in folders:
        is_global, is_nested = folder == _global_project(), _is_nested(folder, folders)
        if (known := _recall(folder, is_nested)) is not None:
            lines += known
            continue
        recall_settled = partial(_recall, folder, is_nested, hourly=False)
        job = "sync" if recall_settled() is None else "revocations"
        process = Background(["hook", job, *["nested"] * is_nested], Path(folder))
        started.append((process, is_global, recall_settled if job == "revocations" else None))
    for process, is_global, settled in started:
        if settled and not process.wait(soon) and (known := settled()) is not None:
            lines += known
            continue
        status, changes, problems = process.result(deadline)
        # Waiting for the sync of another start is no news.
        problems = re.sub("(?m)^note: waiting for another plugman.*\n", "", problems)
        whose = _whose(is_global)
        fix = f"run `plugman sync{' --global' if is_global else ''}`"
        if status is None:
            lines.append(f"plugman is still syncing {whose}. To wait for it, {fix}{then}.")
        elif status == _CHANGED:
            lines.append(f"plugman synced {whose} with the lock.{reload}")
        elif status:
            lines.append(f"plugman could not sync {whose}, so they may differ from the lock.")
        elif problems:
            lines.append(f"plugman checked {whose}.")
        lines += [*_abridged(changes), *_abridged(problems)]
        if status not in (None, 0, _CHANGED):
            lines.append(f"To try again, {fix}{then}.")
    return "\n".join(lines)


def _abridged(text: str) -> list[str]:
    """Shorten a job's output. Indented detail goes first, then the middle: an error comes last."""
    from plugman.system.text import printable, shorten

    lines = text.splitlines()
    kept = lines if len(lines) <= _MOST_LINES else [e for e in lines if not e.startswith("    ")]
    if len(kept) > _MOST_LINES:
        half = _MOST_LINES // 2
        kept = [*kept[:half], f"and {len(kept) - 2 * half} more lines", *kept[-half:]]
    return [shorten(printable(line), _LONGEST_LINE) for line in kept]


def _whose(is_global: bool) -> str:
    return "your global plugins" if is_global else "this project's plugins"


def _global_project() -> str:
    return os.path.join(home_folder(), "global")


def _is_nested(folder: str, folders: list[str]) -> bool:
    """Return whether a folder is another project inside the one that the user is in."""
    return folder != _global_project() and folder.startswith(folders[0] + os.sep)


def _recall(folder: str, is_nested: bool, *, hourly: bool = True) -> list[str] | None:
    """Return what the fast path has to say of a folder, or None if the folder needs a sync."""
    is_global = folder == _global_project()
    try:
        if not _may_be_in_project(folder, looks_above=not is_global):
            return []
        answer = _recall_in(folder, hourly)
    except OSError:
        return []
    # A nested project's standing warnings wait for a start in it.
    if answer is None or not answer.hook_warnings or is_nested:
        return None if answer is None else []
    # The hosts' advice is about a plain start, which `plugman run` is not.
    if os.environ.get(LAUNCHED):
        return None
    from plugman.cli.terminal import hook_warnings

    warnings = _abridged(hook_warnings(answer, is_global=is_global))
    return [f"plugman checked {_whose(is_global)}.", *warnings]


def _recall_in(folder: str, hourly: bool) -> Answer | None:
    start = os.getcwd()
    os.chdir(folder)
    try:
        return recall(hourly=hourly)
    finally:
        os.chdir(start)


def _may_be_in_project(folder: str, *, looks_above: bool) -> bool:
    """Return whether a folder has a manifest, or loads a project's plugins though it has none."""
    if any(os.path.exists(os.path.join(folder, name)) for name in _MANIFESTS):
        return True
    # A worktree also loads its main checkout's plugins.
    main = os.fsdecode(_read(f"{folder}/.git")).removeprefix("gitdir: ").rpartition("/.git/")[0]
    settings = (os.path.join(folder, each, ".claude/settings.local.json") for each in {"", main})
    if any(b"@plugman-" in _read(path) for path in settings):
        return True
    parent = os.path.dirname(folder)
    return looks_above and parent != folder and _may_be_in_project(parent, looks_above=True)


def _read(path: str) -> bytes:
    """Return a regular file's bytes, and none for anything else."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read()


def _run_job(job: str, options: list[str]) -> None:
    """Do a detached process's work for the current folder.

    `sync` syncs. `revocations` asks the mirror however long that takes, and syncs if the answer
    matters. Its option `now` asks even if the hour is not over.
    """
    from plugman.cli.session import Flags, perform, reporting_failure
    from plugman.cli.summary import show_changes
    from plugman.cli.terminal import Terminal
    from plugman.context import ProjectState
    from plugman.store.home import syncs_automatically
    from plugman.sync.automatic import auto_sync
    from plugman.sync.sync import refreshing_unwatched

    def work(state: ProjectState, terminal: Terminal) -> None:
        if changes := auto_sync(state, advises="nested" not in options):
            show_changes(terminal, changes)
            raise SystemExit(_CHANGED)

    def after_asking(state: ProjectState, terminal: Terminal) -> None:
        with refreshing_unwatched(state, now="now" in options):
            answer = recall(hourly=False)
            if syncs_automatically(state.home) and (answer is None or answer.hook_warnings):
                work(state, terminal)

    with reporting_failure():
        perform(
            work if job == "sync" else after_asking, Flags(user=os.getcwd() == _global_project())
        )
