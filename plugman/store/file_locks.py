"""Locks between plugman processes.

To rule out deadlock, a project's lock is taken first and the others one at a time.

Before its first lock a process takes a seat, which it keeps until it ends. Clearing up needs the
home to itself, so it shuts the door to newcomers and waits until every other seat is empty.
"""

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from plugman.model.reporter import Reporter
from plugman.store.home import Home
from plugman.system.atomic import remove

_PATIENCE_SECONDS = 0.5
_POLL_SECONDS = 0.01


class _Lock(NamedTuple):
    path: Path
    release: Callable[[], None]


_seats: dict[Home, _Lock] = {}
_seating = threading.Lock()


@contextmanager
def file_lock(home: Home, name: str, guards: str, reporter: Reporter) -> Iterator[None]:
    hold_shared_lock(home, reporter)
    with _held(home.locks / f"{name}.lock", guards, reporter):
        yield


def host_files_lock(home: Home, reporter: Reporter) -> AbstractContextManager[None]:
    """One lock for the hosts' settings and git's exclude file, which several hosts edit."""
    return file_lock(home, "hosts", "the hosts' files", reporter)


def hold_shared_lock(home: Home, reporter: Reporter) -> None:
    """Keep `cache prune` waiting. Whoever comes first also clears what killed processes left."""
    with _seating:
        if home in _seats:
            return
        with _held(_door(home), "the cache", reporter):
            _seats[home] = _free_seat(home)
            leftovers = home.leftovers()
            if leftovers and all(map(_is_free, _other_seats(home))):
                for each in leftovers:
                    remove(each)


@contextmanager
def exclusive_lock(home: Home, reporter: Reporter) -> Iterator[None]:
    """No other plugman process is at work in this home. Only for a process that has no seat yet."""
    with ExitStack() as stack:
        stack.enter_context(_held(_door(home), "the cache", reporter))
        _seats[home] = _free_seat(home)
        stack.callback(lambda: _seats.pop(home).release())
        for seat in _other_seats(home):
            with _held(seat, "the cache", reporter):
                pass
        yield


@contextmanager
def _held(path: Path, guards: str, reporter: Reporter) -> Iterator[None]:
    patient_until = time.monotonic() + _PATIENCE_SECONDS
    while (lock := _try(path)) is None:
        if time.monotonic() > patient_until:
            reporter.note(f"waiting for another plugman process that is using {guards}")
            patient_until = float("inf")
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _try(path: Path) -> _Lock | None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        from filelock import FileLock, Timeout

        try:
            return _Lock(path, FileLock(path, thread_local=False).acquire(0).lock.release)
        except Timeout:
            return None
    # filelock would make this same call, and takes a tenth of a small command to import.
    import fcntl

    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return _Lock(path, file.close)


def _door(home: Home) -> Path:
    return home.locks / "door.lock"


def _free_seat(home: Home) -> _Lock:
    attempts = (_try(home.locks / f"seat-{n}.lock") for n in itertools.count())
    return next(filter(None, attempts))


def _other_seats(home: Home) -> list[Path]:
    return [seat for seat in home.locks.glob("seat-*") if seat != _seats[home].path]


def _is_free(seat: Path) -> bool:
    if lock := _try(seat):
        lock.release()
    return lock is not None
