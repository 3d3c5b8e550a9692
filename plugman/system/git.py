"""Running the user's own git, with their configuration and credentials.

No git process outlives plugman, and each is in the debug log.
"""

import atexit
import hashlib
import io
import os
import re
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, NoReturn

from plugman.system import limits
from plugman.system.errors import PlugmanError, StartOver
from plugman.system.programs import find_program, safe_environment
from plugman.system.text import debug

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
# The events that plugman's commands cause. `core.hooksPath` stops no hook in git's configuration.
_HOOK_EVENTS = ("reference-transaction", "post-checkout", "post-index-change", "pre-auto-gc")
NO_PROGRAMS = (
    *("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"),
    *(word for event in _HOOK_EVENTS for word in ("-c", f"hook.{event}.enabled=false")),
)
"""The options that keep git from running the user's hooks and file monitor."""

_running: dict["Popen[bytes]", tuple[Sequence[str], float]] = {}
"""The arguments and start time of each process."""
_stopping: list[None] = []
"""An item for each open `stopping_all`."""
_idle_work: list[Callable[[], object]] = []
_WATCH_SECONDS = 0.5
_PROGRESS = (
    r"(?i)(remote: )?(warning:|hint:|Total \d|\w+ objects:|Resolving deltas:|From | [ *+=!t-] )"
)
Watch = Callable[[bytes, bytes], None]
"""Called with a running git's stdout and stderr so far, and may raise to stop it."""


class GitResult(NamedTuple):
    ok: bool
    output: bytes
    complaint: str

    @property
    def reason(self) -> str:
        """The line of git's stderr that best says what went wrong."""
        lines = [line for line in self.complaint.splitlines() if line.strip()]
        serious = [line for line in lines if not re.match(_PROGRESS, line)]
        return (serious or lines or ["git failed"])[0].removeprefix("fatal: ")


def when_idle(*work: Callable[[], object]) -> None:
    """Have this work, such as imports that a command needs later, done while it waits for git."""
    _idle_work.extend(work)


def use_wait(is_waiting: Callable[[], bool]) -> None:
    """Do such work for as long as the main thread has to wait."""
    is_main = threading.current_thread() is threading.main_thread()
    while _idle_work and is_main and is_waiting():
        _idle_work.pop(0)()


def executable() -> str:
    # A batch file would read URLs and revisions as commands.
    if program := find_program("git.exe" if sys.platform == "win32" else "git"):
        return program
    raise PlugmanError("git is needed here, and was not found", "install git and put it on `PATH`")


def environment() -> dict[str, str]:
    return {k: v for k, v in safe_environment().items() if k not in _REPOSITORY_VARIABLES}


def run(
    arguments: Sequence[str],
    cwd: Path,
    stdin: bytes = b"",
    *,
    variables: Mapping[str, str] | None = None,
    watch: Watch | None = None,
) -> GitResult:
    """Run git to its end. With `watch`, it cannot prompt."""
    child = start(arguments, cwd, variables, prompts=watch is None)
    try:
        output, stderr = _watched(child, stdin, watch) if watch else child.communicate(stdin)
        return GitResult(child.returncode == 0, output, stderr.decode(errors="replace"))
    finally:
        stop(child)


def output(arguments: Sequence[str], cwd: Path, stdin: bytes = b"") -> bytes:
    result = run(arguments, cwd, stdin)
    if not result.ok:
        raise PlugmanError(f"git failed in `{cwd}`: {result.reason}")
    return result.output


def start(
    arguments: Sequence[str],
    cwd: Path,
    variables: Mapping[str, str] | None = None,
    prompts: bool = True,
) -> "Popen[bytes]":
    from subprocess import PIPE, Popen

    attended = prompts and is_attended()
    silence = {} if attended else {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never"}
    try:
        child = Popen(
            [executable(), *NO_PROGRAMS, *arguments],
            cwd=cwd,
            # Git's messages are matched, so they must not be translated.
            env={**environment(), "LANGUAGE": "en", **silence, **(variables or {})},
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
    _running[child] = arguments, time.monotonic()
    if _stopping:
        _terminate(child)
    return child


def stop(child: "Popen[bytes]") -> None:
    _terminate(child)
    child.wait()
    for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
        with suppress(OSError):
            pipe.close()
    if started := _running.pop(child, None):
        # Credentials reach git in its environment, which is not logged.
        command, seconds = shlex.join(["git", *started[0]]), time.monotonic() - started[1]
        debug(__name__, f"{command} (status {child.returncode}, {seconds:.2f}s)")


def stop_all() -> None:
    """Terminate every running git. Each thread then sees its own end, and cleans up after it."""
    for child in list(_running):
        _terminate(child)


@contextmanager
def stopping_all() -> Iterator[None]:
    """Terminate every running git, and any that another thread starts meanwhile."""
    _stopping.append(None)
    try:
        stop_all()
        yield
    finally:
        _stopping.pop()


@atexit.register
def _stop_at_exit() -> None:
    stop_all()
    for child in list(_running):
        stop(child)


def _watched(child: "Popen[bytes]", stdin: bytes, watch: Watch) -> tuple[bytes, bytes]:
    """Collect a git's output while `watch` sees it, which `communicate` cannot do on Windows."""
    from threading import Thread

    def drain(descriptor: int, received: bytearray) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(65_536):
                received += chunk

    assert child.stdin and child.stdout and child.stderr
    output, complaint = bytearray(), bytearray()
    readers = [
        Thread(target=drain, args=(os.dup(pipe.fileno()), received), daemon=True)
        for pipe, received in ((child.stdout, output), (child.stderr, complaint))
    ]
    for reader in readers:
        reader.start()
    with suppress(OSError), child.stdin:
        child.stdin.write(stdin)
    use_wait(readers[0].is_alive)
    for reader in readers:
        reader.join(_WATCH_SECONDS)
        while reader.is_alive():
            watch(bytes(output), bytes(complaint))
            reader.join(_WATCH_SECONDS)
    child.wait()
    return bytes(output), bytes(complaint)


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


# Each holds three descriptors, and a mirror may read a thousand repositories.
_MAX_READERS = 24
# So few that the question fits the smallest pipe, and each answer stays in memory.
_AHEAD_OBJECTS, _AHEAD_BYTES = 60, 4 * limits.MIB
_CACHE_BYTES = 24 * limits.MIB


class Object(NamedTuple):
    """A git object's id and content."""

    oid: str
    content: IO[bytes]


class _ContentCache:
    """Keeps small objects in memory, since an install hashes, scans and writes each file."""

    def __init__(self) -> None:
        self._contents: dict[tuple[Objects, str], bytes] = {}
        self._size = 0

    def get(self, owner: "Objects", oid: str) -> bytes | None:
        return self._contents.get((owner, oid))

    def add(self, owner: "Objects", oid: str, content: bytes) -> None:
        if self._size > _CACHE_BYTES:
            self._contents, self._size = {}, 0
        self._contents[owner, oid] = content
        self._size += len(content) + 200


_cache = _ContentCache()
_reading: dict["Objects", None] = {}
"""Those that have a reader, the oldest first."""


class Objects:
    """Reads a bare repository's objects through one long-lived `git cat-file`.

    Only stored bytes come out: no line-ending conversion, attribute or filter applies. The
    repository's own configuration names no remote, so reading never goes to the network.
    """

    def __init__(self, folder: Path, discard: Callable[[], NoReturn]) -> None:
        """`discard` is called if the repository turns out to be damaged."""
        self._folder = folder
        self._discard = discard
        self._arguments = ["--no-replace-objects", f"--git-dir={folder}", "cat-file"]
        self._reader: Popen[bytes] | None = None
        self._lock = threading.Lock()

    def get(self, name: str) -> Object | None:
        """Return the object with this id or revision name, or None if the repository lacks it."""
        if (cached := _cache.get(self, name)) is not None:
            return Object(name, io.BytesIO(cached))
        with self._lock, suppress(Corrupt, BrokenPipeError):
            try:
                return self._content(name, next(self._ask([name])))
            except BaseException:
                # The reader is part-way through an answer.
                self.close()
                raise
        return self._discard()

    def read_ahead(self, oids: Iterable[str]) -> None:
        """Ask for several at once, so that git unpacks one while the last is being checked."""
        names = [*islice((oid for oid in oids if _cache.get(self, oid) is None), _AHEAD_OBJECTS)]
        # If the repository is damaged, `get` will meet that again.
        with self._lock, suppress(Corrupt, BrokenPipeError):
            try:
                room = _AHEAD_BYTES
                for name, header in zip(names, self._ask(names), strict=True):
                    if (room := room - int(header[2] if header else 0)) < 0:
                        return self.close()
                    self._content(name, header)
            except BaseException:
                self.close()
                raise

    def missing(self, oids: Iterable[str]) -> list[str]:
        """Return the ids that the repository does not hold."""
        names = "".join(f"{oid}\n" for oid in oids).encode()
        ok, answers, _ = run([*self._arguments, "--batch-check", "--buffer"], self._folder, names)
        if not ok:
            self._discard()
        return [line.split()[0] for line in answers.decode().splitlines() if "missing" in line]

    def restart(self) -> None:
        """End the reader, which keeps the object format that the repository had at its start."""
        with self._lock:
            self.close()

    def close(self) -> None:
        if self._reader:
            _reading.pop(self, None)
            stop(self._reader)
            self._reader = None

    def _open(self) -> "Popen[bytes]":
        for idle in list(_reading)[:-_MAX_READERS]:
            if idle._lock.acquire(blocking=False):
                idle.close()
                idle._lock.release()
        _reading[self] = None
        return start([*self._arguments, "--batch"], self._folder)

    def _ask(self, names: list[str]) -> Iterator[list[bytes]]:
        """Yield each object's id, type and size, if it exists. Read its content before the next."""
        if names:
            self._reader = self._reader or self._open()
            assert self._reader.stdin and self._reader.stdout
            self._reader.stdin.write("".join(f"{name}\n" for name in names).encode())
            self._reader.stdin.flush()
            for _ in names:
                header = self._reader.stdout.readline().split()
                if len(header) != 3 and header[-1:] != [b"missing"]:
                    raise Corrupt
                yield [] if header[-1] == b"missing" else header

    def _content(self, name: str, header: list[bytes]) -> Object | None:
        """Read the content that follows a header, and check it against its id."""
        if not header:
            return None
        assert self._reader and self._reader.stdout
        answers = self._reader.stdout
        left = int(header[2])
        if left > limits.PLUGIN_BYTES:
            raise limits.too_large(limits.PLUGIN_BYTES)
        content: IO[bytes] = io.BytesIO()
        if left > 4 * limits.MIB:
            from tempfile import TemporaryFile

            content = TemporaryFile()  # noqa: SIM115
        # Git does not check what it reads, and a first install has no digest to check it against.
        algorithm = "sha1" if len(header[0]) == 40 else "sha256"
        hasher = hashlib.new(algorithm, b"%s %s\0" % (header[1], header[2]), usedforsecurity=False)
        while left:
            chunk = answers.read(min(left, limits.CHUNK_BYTES))
            if not chunk:
                raise Corrupt
            hasher.update(chunk)
            left -= content.write(chunk)
        if hasher.hexdigest() != header[0].decode():
            raise Corrupt
        answers.read(1)
        if name == header[0].decode() and isinstance(content, io.BytesIO):
            _cache.add(self, name, content.getvalue())
        content.seek(0)
        return Object(header[0].decode(), content)


class Corrupt(Exception):
    """The local copy of a repository is damaged."""
