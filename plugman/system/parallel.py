"""Running independent fetches at once."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from plugman.system import git

_WORKERS = 16
_WAKE_SECONDS = 0.2
_T = TypeVar("_T")
_R = TypeVar("_R")


def in_parallel(work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    """The results in order, or the failure of the first item that failed."""
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor, wait

    pool, results = ThreadPoolExecutor(_WORKERS), []
    try:
        for future in [pool.submit(work, item) for item in items]:
            # A signal that reaches another thread does not end a wait that has no limit.
            while not future.done():
                wait([future], _WAKE_SECONDS)
            results.append(future.result())
        return results
    except KeyboardInterrupt:
        with git.stopping_all():
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(cancel_futures=True)
