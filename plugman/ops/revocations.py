"""Asking the mirror what it has revoked, for commands that need nothing else from it."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from plugman.context import ProjectState
from plugman.model.errors import PlugmanError, Unreachable
from plugman.model.reporter import Reporter
from plugman.sources.base import FetchOptions
from plugman.sources.factory import mirror_location
from plugman.store.fast_path import is_overdue
from plugman.store.mirror_state import MirrorState

_PATIENCE_SECONDS = 3
_QUIET_SECONDS = 7 * 86400


def fetch_revocations(state: ProjectState, reporter: Reporter | None = None) -> None:
    """Now, if a mirror is set. Reading its index stores them."""
    if (location := mirror_location(state.home)) is not None:
        from plugman.sources.mirror.site import open_site

        reporter = reporter or state.reporter
        options = FetchOptions(state.home, state.project.root, reporter, state.offline)
        site = open_site(options, location)
        site.index()
        site.warn_if_expired(state.reporter)


def refresh_revocations(state: ProjectState, patience: float | None = _PATIENCE_SECONDS) -> None:
    """At most hourly. If the mirror fails, or outlasts `patience`, the last list stands."""
    if (known := _state_to_refresh(state)) is None or not is_overdue(str(known.asked)):
        return
    failures: list[PlugmanError | None] = [Unreachable("it did not answer in time")]

    def fetch() -> None:
        try:
            fetch_revocations(state, Reporter())
            failures.append(None)
        except PlugmanError as error:
            failures.append(error)
        except OSError as error:
            failures.append(Unreachable(str(error.strerror)))

    # Loaded here, so that a busy machine does not count against the mirror.
    import plugman.sources.mirror.site  # noqa: F401

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(patience)
    if error := failures[-1]:
        message = f"could not ask the mirror what it has revoked: {error.message}"
        if isinstance(error, Unreachable) and _answered_lately(known):
            state.reporter.detail(message)
        else:
            state.reporter.warn(message, *error.hints)


def refresh_stamp(state: ProjectState) -> Path | None:
    """The file whose age says when the next refresh is due."""
    known = _state_to_refresh(state)
    return known.asked if known else None


def _state_to_refresh(state: ProjectState) -> MirrorState | None:
    location = mirror_location(state.home)
    if location is None or (state.offline and not isinstance(location, Path)):
        return None
    return MirrorState.of(state.home, location)


def _answered_lately(known: MirrorState) -> bool:
    """A laptop is often away from its company's network, which is no news for some days."""
    with suppress(OSError):
        return time.time() - known.answered.stat().st_mtime < _QUIET_SECONDS
    return False
