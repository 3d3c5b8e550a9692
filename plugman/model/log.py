"""The debug log that `--verbose` shows: the `logging` module's, with credentials left out."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from plugman.model.text import without_secrets

_URL = re.compile(r"://\S+")


def debug(module: str, message: str) -> None:
    # `logging` is slow to import, and until something has imported it there is no handler.
    if "logging" in sys.modules:
        import logging

        logging.getLogger(module).debug(_URL.sub(lambda url: without_secrets(url[0]), message))


@contextmanager
def timed(module: str, message: str) -> Iterator[None]:
    """Log how long the body took, whether or not it succeeded."""
    started = time.monotonic()
    try:
        yield
    finally:
        debug(module, f"{message} ({time.monotonic() - started:.2f}s)")
