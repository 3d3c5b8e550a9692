"""Asking the mirror what it has revoked, for commands that need nothing else from it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from plugman.context import ProjectState
from plugman.model.errors import PlugmanError, Unreachable
from plugman.model.reporter import Reporter
from plugman.sources.factory import mirror_location
from plugman.store.fast_path import is_overdue
from plugman.store.file_locks import file_lock
from plugman.store.mirror_state import MirrorState
from plugman.system.atomic import read_if_present, write_file

_PATIENCE_SECONDS = 3
_QUIET_SECONDS = 7 * 86400


class _Warnings(Reporter):
    """Keeps them, each as a message and its hints, and ignores the rest."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def warn(self, message: str, *hints: str) -> None:
        self.lines = [message, *hints]


def fetch_revocations(state: ProjectState, reporter: Reporter | None = None) -> None:
    """Now, if a mirror is set. Reading its index stores them."""
    if (location := mirror_location(state.home)) is not None:
        from plugman.sources.base import FetchOptions
        from plugman.sources.mirror.site import open_site

        reporter = reporter or state.reporter
        options = FetchOptions(state.home, state.project.root, reporter, state.offline)
        site = open_site(options, location)
        site.index()
        site.warn_if_expired(reporter)


def refresh_revocations(state: ProjectState) -> None:
    """At most hourly. If the mirror fails or is slow, the last list stands."""
    if (known := _askable_mirror(state)) is None:
        return
    left = read_if_present(known.warning) or b""
    lines = left.decode().splitlines()
    if is_overdue(str(known.asked)):
        lines = _refresh(state, known, _PATIENCE_SECONDS)
    if left:
        known.warning.unlink(missing_ok=True)
    if lines:
        state.reporter.warn(*lines)


@contextmanager
def refreshing_unwatched(state: ProjectState) -> Iterator[None]:
    """Refresh however long it takes, then run the body. A warning is left for the next `sync`."""
    known, lines = _askable_mirror(state), []
    with file_lock(state.home, "revocations", "the mirror", Reporter()):
        if known and is_overdue(str(known.asked)):
            lines = _refresh(state, known, None)
    try:
        yield
    finally:
        if known and lines:
            write_file(known.warning, "\n".join(lines).encode())


def _askable_mirror(state: ProjectState) -> MirrorState | None:
    """None if there is no mirror that may be asked."""
    if (location := mirror_location(state.home)) is None:
        return None
    known = MirrorState.of(state.home, location)
    return None if state.offline and known.is_remote else known


def _refresh(state: ProjectState, known: MirrorState, patience: float | None) -> list[str]:
    """Returns any warning, with its hints."""
    # Loaded first, so that a busy machine does not count against the mirror.
    import plugman.sources.mirror.site  # noqa: F401

    warnings = _Warnings()
    outcomes: list[PlugmanError | None] = [Unreachable("it did not answer in time")]

    def fetch() -> None:
        try:
            fetch_revocations(state, warnings)
            outcomes.append(None)
        except PlugmanError as error:
            outcomes.append(error)
        except OSError as error:
            outcomes.append(Unreachable(str(error.strerror)))

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(patience)
    if (error := outcomes[-1]) is None:
        return warnings.lines
    message = f"could not ask the mirror what it has revoked: {error.message}"
    if isinstance(error, Unreachable) and _answered_lately(known):
        state.reporter.detail(message)
        return []
    return [message, *error.hints]


def _answered_lately(known: MirrorState) -> bool:
    """A laptop is often away from its company's network, which is no news for some days."""
    with suppress(OSError):
        return time.time() - known.answered.stat().st_mtime < _QUIET_SECONDS
    return False
