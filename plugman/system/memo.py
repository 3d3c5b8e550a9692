"""Thread-safe memoization of results and errors, for the length of one command."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from plugman.model.errors import PlugmanError

_T = TypeVar("_T")


class Memo:
    """Threads that ask for one key at the same time share a single computation."""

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
