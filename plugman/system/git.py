"""Running the user's own git, with their configuration and logins. No process outlives plugman."""

import atexit
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from plugman.model.errors import PlugmanError, StartOver
from plugman.system.programs import find_program, safe_environment

if TYPE_CHECKING:
    from subprocess import Popen

# Git sets these for a hook, where they would point every command at the user's repository.
_REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
)
_NO_PROGRAMS = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")

_running: set["Popen[bytes]"] = set()
_WATCH_SECONDS = 0.5
_CHATTER = re.compile(
    r"(remote: )?(warning:|hint:|Total \d|\w+ objects:|Resolving deltas:|From | [ *+=!t-] )", re.I
)


Watch = Callable[[bytes, bytes], None]
"""Is shown a running git's stdout and stderr so far, and may raise to stop it."""


class GitResult(NamedTuple):
    ok: bool
    output: bytes
    complaint: str

    @property
    def reason(self) -> str:
        """The line of git's complaint that best says what went wrong."""
        lines = [line for line in self.complaint.splitlines() if line.strip()]
        serious = [line for line in lines if not _CHATTER.match(line)]
        return (serious or lines or ["git failed"])[0].removeprefix("fatal: ")


def run(
    arguments: Sequence[str],
    cwd: Path,
    stdin: bytes = b"",
    *,
    variables: Mapping[str, str] | None = None,
    watch: Watch | None = None,
) -> GitResult:
    """A watched git cannot prompt."""
    with process(arguments, cwd, variables, prompts=watch is None) as child:
        output, complaint = _watched(child, stdin, watch) if watch else child.communicate(stdin)
        return GitResult(child.returncode == 0, output, complaint.decode(errors="replace"))


def output(arguments: Sequence[str], cwd: Path, stdin: bytes = b"") -> bytes:
    outcome = run(arguments, cwd, stdin)
    if not outcome.ok:
        raise PlugmanError(f"git failed in `{cwd}`: {outcome.reason}")
    return outcome.output


@contextmanager
def process(
    arguments: Sequence[str],
    cwd: Path,
    variables: Mapping[str, str] | None = None,
    prompts: bool = True,
) -> Iterator["Popen[bytes]"]:
    child = start(arguments, cwd, variables, prompts)
    try:
        yield child
    finally:
        stop(child)


def start(
    arguments: Sequence[str],
    cwd: Path,
    variables: Mapping[str, str] | None = None,
    prompts: bool = True,
) -> "Popen[bytes]":
    from subprocess import PIPE, Popen

    attended = prompts and is_attended()
    silence = {} if attended else {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never"}
    inherited = {k: v for k, v in safe_environment().items() if k not in _REPOSITORY_VARIABLES}
    if (program := find_program("git")) is None:
        raise PlugmanError(
            "git is needed here, and was not found", "install git and put it on `PATH`"
        )
    try:
        child = Popen(
            [program, *_NO_PROGRAMS, *arguments],
            cwd=cwd,
            # Git's messages are matched, so they must not be translated.
            env={**inherited, "LANGUAGE": "en", **silence, **(variables or {})},
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            # Without a controlling terminal, ssh cannot prompt either.
            start_new_session=not attended,
        )
    except FileNotFoundError:
        if not cwd.is_dir():
            raise StartOver(f"`{cwd}`") from None
        raise
    _running.add(child)
    return child


def stop(child: "Popen[bytes]") -> None:
    _terminate(child)
    child.wait()
    for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
        with suppress(OSError):
            pipe.close()
    _running.discard(child)


def stop_all() -> None:
    """Each thread then sees its git end, and cleans up after it."""
    for child in list(_running):
        _terminate(child)


@atexit.register
def _leave_none_behind() -> None:
    stop_all()
    for child in list(_running):
        stop(child)


def _watched(child: "Popen[bytes]", stdin: bytes, watch: Watch) -> tuple[bytes, bytes]:
    from subprocess import TimeoutExpired

    # `communicate` would not send the rest of its input after a timeout.
    assert child.stdin
    with suppress(BrokenPipeError):
        child.stdin.write(stdin)
    while True:
        try:
            return child.communicate(timeout=_WATCH_SECONDS)
        except TimeoutExpired as so_far:
            watch(so_far.output or b"", so_far.stderr or b"")


def _terminate(child: "Popen[bytes]") -> None:
    if child.poll() is None:
        with suppress(ProcessLookupError):
            if sys.platform == "win32" or os.getpgid(child.pid) != child.pid:
                child.terminate()
            else:
                os.killpg(child.pid, signal.SIGTERM)


@cache
def is_attended() -> bool:
    return os.isatty(0) and os.isatty(2)
