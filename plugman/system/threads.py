"""Running independent fetches at once, and sharing their results between threads."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from plugman.system import git
from plugman.system.errors import PlugmanError

# Enough for a usual lock's repositories at once, within macOS's limit of 256 open files.
_WORKERS = 24
_WAKE_SECONDS = 0.2
_T = TypeVar("_T")
_R = TypeVar("_R")


def in_parallel(work: Callable[[_T], _R], items: Iterable[_T], workers: int = _WORKERS) -> list[_R]:
    """Return the results in order, or raise the error of the first item that failed."""
    with started(work, items, workers) as results:
        return list(results)


@contextmanager
def started(
    work: Callable[[_T], _R], items: Iterable[_T], workers: int = _WORKERS
) -> Iterator[Iterator[_R]]:
    """Start the work for all items, and give the results in order, each as soon as it is ready."""
    items = list(items)
    if len(items) < 2:
        yield map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor, wait

    def result_of(future: Future[_R]) -> _R:
        git.use_wait(lambda: not future.done())
        # A signal that reaches another thread does not end a wait that has no limit.
        while not future.done():
            wait([future], _WAKE_SECONDS)
        return future.result()

    pool = ThreadPoolExecutor(workers)
    try:
        yield map(result_of, [pool.submit(work, item) for item in items])
    except KeyboardInterrupt:
        with git.stopping_all():
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def on_another_core(work: Callable[[], object]) -> Iterator[None]:
    """Do some work in a copy of this process while the body runs, if this system can.

    The work may only save results to disk, so the caller must be able to do without them.
    """
    # A fork is unsafe beside other threads, and on macOS.
    child = None
    with suppress(OSError):
        if sys.platform == "linux" and threading.active_count() == 1 and (child := os.fork()) == 0:
            try:
                work()
            finally:
                os._exit(0)
    try:
        yield
    except BaseException:
        if child:
            os.kill(child, signal.SIGTERM)
        raise
    finally:
        if child:
            os.waitpid(child, 0)


class Memo:
    """Remembers each key's result or `PlugmanError`. Threads that ask at once share the work."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                try:
                    self._results[key] = compute()
                except PlugmanError as error:
                    self._results[key] = error
        result: _T = self._results[key]
        if isinstance(result, PlugmanError):
            raise result
        return result
