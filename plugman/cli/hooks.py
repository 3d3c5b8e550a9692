"""`plugman hook EVENT`: what Claude Code's start-up hook and git's hooks run.

Each sync is a detached process, so that a slow one can go on after the hook has returned.
With nothing to do, only the fast path's modules are imported.
"""

import json
import os
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path

from plugman.store.fast_path import recall
from plugman.store.home import Home

_START_SECONDS, _GIT_SECONDS = 4, 30
_MIRROR_SECONDS = 1
"""How long the hourly question to the mirror may take before it is left to the background."""
_MANIFESTS = ("plugman.toml", "plugman.local.toml")
_CHANGED = 3
"""The exit status of a sync after which the host must reload."""
# Claude Code shows 10,000 characters at most.
_MOST_LINES, _LONGEST_LINE = 12, 400


def run_hook(words: list[str]) -> None:
    event, arguments = "".join(words[:1]), words[1:]
    if event == "session-start":
        folders = [Path.cwd(), Home.locate().global_project]
        if report := _sync_all(folders, _START_SECONDS, then=", then /reload-plugins"):
            # Anything but this one key would reach the model.
            sys.stdout.write(json.dumps({"systemMessage": report}))
    elif event in ("sync", "revocations"):
        _sync_here(only_if_revoked=event == "revocations")
    else:
        _after_git(event, arguments)


def _after_git(event: str, arguments: list[str]) -> None:
    from plugman.cli.session import reporting_failure
    from plugman.cli.terminal import Terminal
    from plugman.model.errors import UsageError
    from plugman.store.checkout import Checkout
    from plugman.store.environment import projects_in
    from plugman.store.git_hooks import EVENTS, is_due

    with reporting_failure():
        if event not in EVENTS:
            raise UsageError(f"`plugman hook` takes one of session-start, {', '.join(EVENTS)}")
        checkout = Checkout.around(Path.cwd())
        if checkout and is_due(checkout, event, arguments):
            folders = sorted({checkout.root, *projects_in(Home.locate(), checkout)})
            for line in _sync_all(folders, _GIT_SECONDS, then="").splitlines():
                Terminal().line(line)


def _sync_all(folders: list[Path], seconds: float, then: str) -> str:
    """What to tell the user. `then` is what they must do after a sync."""
    deadline = time.monotonic() + seconds
    # With no environments, this may not be the home that has the global set.
    if not any(map(_is_due, folders)) and Home.locate().environments.is_dir():
        return ""
    from plugman.model.errors import PlugmanError
    from plugman.model.text import printable

    try:
        return _report(folders, deadline, then)
    except (PlugmanError, OSError) as error:
        return f"plugman could not check the plugins: {printable(str(error))}"


def _report(folders: list[Path], deadline: float, then: str) -> str:
    from plugman.hosts.claude.registry import registered_home
    from plugman.store.config import syncs_automatically
    from plugman.system.background import Background

    is_global = [each == Home.locate().global_project for each in folders]
    # A desktop app does not get the variables of the user's shell.
    if not os.environ.get("PLUGMAN_HOME") and (found := registered_home(folders[0])):
        os.environ["PLUGMAN_HOME"] = str(found.path)
    home = Home.locate()
    if not syncs_automatically(home):
        return ""
    started, soon = [], time.monotonic() + _MIRROR_SECONDS
    for each, is_own in zip(folders, is_global, strict=True):
        if _is_due(folder := home.global_project if is_own else each):
            job = "sync" if _is_due(folder, hourly=False) else "revocations"
            process = Background([sys.executable, "-P", "-m", "plugman", "hook", job], folder)
            started.append((process, is_own, folder if job == "revocations" else None))
    lines = []
    for process, is_own, settled in started:
        if settled and not process.wait(soon) and not _is_due(settled, hourly=False):
            continue
        status, changes, problems = process.result(deadline)
        whose = "your global plugins" if is_own else "this project's plugins"
        fix = f"run `plugman sync{' --global' if is_own else ''}`"
        if status is None:
            lines.append(f"plugman is still syncing {whose}. To wait for it, {fix}{then}.")
        elif status == _CHANGED:
            reload = " Run /reload-plugins to use them." if then else ""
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
    """Indented detail goes first, then the middle: an error comes last."""
    from plugman.model.text import printable, shorten

    lines = text.splitlines()
    kept = lines if len(lines) <= _MOST_LINES else [e for e in lines if not e.startswith("    ")]
    if len(kept) > _MOST_LINES:
        half = _MOST_LINES // 2
        kept = [*kept[:half], f"and {len(kept) - 2 * half} more lines", *kept[-half:]]
    return [shorten(printable(line), _LONGEST_LINE) for line in kept]


def _is_due(folder: Path, *, hourly: bool = True) -> bool:
    """Whether it may be in a project, and the fast path cannot say that all is well there."""
    home = Home.locate()
    above = () if folder == home.global_project else folder.parents
    if any(os.path.exists(each / name) for each in (folder, *above) for name in _MANIFESTS):
        with suppress(OSError), chdir(folder):
            return recall(home, hourly=hourly) is None
    return False


def _sync_here(*, only_if_revoked: bool) -> None:
    from plugman.cli.session import Flags, perform, reporting_failure
    from plugman.cli.summary import show_changes
    from plugman.cli.terminal import Terminal
    from plugman.context import ProjectState
    from plugman.ops.auto_sync import auto_sync
    from plugman.ops.revocations import refreshing_unwatched

    def work(state: ProjectState, terminal: Terminal) -> None:
        if (synced := auto_sync(state)) and synced.needs_reload:
            show_changes(terminal, synced.changes)
            raise SystemExit(_CHANGED)

    def after_asking(state: ProjectState, terminal: Terminal) -> None:
        with refreshing_unwatched(state):
            if recall(state.home, hourly=False) is None:
                work(state, terminal)

    with reporting_failure():
        perform(
            after_asking if only_if_revoked else work,
            Flags(user=Path.cwd() == Home.locate().global_project),
        )
