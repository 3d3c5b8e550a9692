"""Running independent fetches at once."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from plugman.system import git

_WORKERS = 16
_T = TypeVar("_T")
_R = TypeVar("_R")


def in_parallel(work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    """The results in order, or the failure of the first item that failed."""
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_WORKERS) as pool:
        try:
            return list(pool.map(work, items))
        except KeyboardInterrupt:
            git.stop_all()
            raise
