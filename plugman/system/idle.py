"""Importing the modules that a command needs later, while it waits for git."""

import threading
from importlib import import_module

_modules: list[str] = []


def import_when_idle(*names: str) -> None:
    _modules.extend(names)


def use_wait(waiter: threading.Thread) -> None:
    """Returns once that thread has ended, or nothing is left to import."""
    while _modules and waiter.is_alive() and threading.current_thread() is threading.main_thread():
        import_module(_modules.pop(0))
