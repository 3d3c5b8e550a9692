"""Timeouts, retries and trusted origins, for both git and HTTP."""

import os

from plugman.model import urls
from plugman.model.errors import Invalid
from plugman.model.manifest import Manifest
from plugman.sources.base import FetchOptions
from plugman.store.config import Config
from plugman.store.project import Project

RETRY_DELAYS = (0.25, 0.5, 1.0)
"""The seconds to wait before each retry."""
TIMEOUT_HINT = "try again, or raise `PLUGMAN_TIMEOUT`"

# Bytes a second. A git server that only reports its progress sends about twice this.
_LOWEST_RATE = 20


class TooSlow(TimeoutError):
    """A transfer has stalled, or nearly."""


class StallDetector:
    """Gives up on a transfer that stays under the lowest rate for as long as the timeout."""

    def __init__(self) -> None:
        self._timeout = timeout_seconds()
        self._received, self._waited = 0, 0.0

    def note(self, received: int, waited: float) -> None:
        self._received += received
        self._waited += waited
        if self._received >= _LOWEST_RATE * max(self._timeout, self._waited):
            self._received, self._waited = 0, 0.0
        elif self._waited > self._timeout:
            what = f"sent under {_LOWEST_RATE} bytes a second" if self._received else "was silent"
            raise TooSlow(f"it {what} for {self._timeout:g} seconds")


def timeout_seconds() -> float:
    """For how many seconds a server may stay silent."""
    text = os.environ.get("PLUGMAN_TIMEOUT") or "60"
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise Invalid(f"`PLUGMAN_TIMEOUT` must be a number of seconds above zero, not `{text}`")
    return float(text)


def require_trust(options: FetchOptions, url: str, asker: str, shown: str) -> None:
    """A project may have a variable sent only to an origin that the user has named themselves."""
    home = options.home
    own = Manifest.parse(Project.of_user(home).read().manifest or b"").marketplaces.values()
    trusted = [
        *os.environ.get("PLUGMAN_TRUSTED_ORIGINS", "").replace(",", " ").split(),
        *Config.load(home).trusted_origins,
        *(source.location for source in own if source.headers and source.location),
    ]
    origins = {urls.origin_of(t if "://" in t else f"https://{t}") for t in trusted}
    if options.project != home.global_project and urls.origin_of(url) not in origins:
        raise Invalid(
            f"{asker} would send one of your environment variables to {shown}",
            "if you trust it, add its origin to `PLUGMAN_TRUSTED_ORIGINS`, or to "
            f"`trusted-origins` in `{home.path / 'config.toml'}`",
        )
