"""Talking to one git server through the user's own git, with their credentials and rewrites.

The first try can never prompt, and is stopped if it stalls or grows past the limit. A dropped
connection is tried again, but a server that has stalled is not. Only when credentials are needed,
and there is a terminal, may git ask.
"""

import re
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from plugman.model import limits, urls
from plugman.model.errors import Gone, Invalid, Unreachable
from plugman.model.text import without_logins
from plugman.sources.base import FetchOptions
from plugman.sources.git.objects import Corrupt
from plugman.sources.network import RETRY_DELAYS, TIMEOUT_HINT, StallDetector, TooSlow
from plugman.store.config import OWN_AUTHORITY, extra_bundle
from plugman.system import git

_SETTINGS = (
    "fetch.unpackLimit=1",
    "fetch.writeCommitGraph=false",
    "maintenance.auto=false",
    "gc.auto=0",
    "protocol.ext.allow=never",
)
_NOT_THERE = re.compile(
    r"couldn't find remote ref|not our ref|unadvertised object|no such remote ref", re.IGNORECASE
)
_AUTH_FAILED = re.compile(
    r"could not read (Username|Password)|Authentication failed|Permission denied \(|Host key verif"
)
_RETRYABLE = re.compile(
    r"returned error: (408|429|50[0234])|RPC failed; (curl|HTTP (408|429|50[0234]))|early EOF"
    r"|unexpected disconnect|Connection reset|Empty reply|transfer closed|non-properly terminated"
)
_OUR_COPY_IS_DAMAGED = re.compile(
    r"^(error|fatal): (not a git repository|bad (object|config|shallow)|.* is corrupt|inflate:"
    r"|packfile |index file |.*(not point to a valid object|reference broken)|non-monotonic index"
    r"|unable to (read|parse) \w*\s?[0-9a-f]{40}|wrong index|invalid shallow)",
    re.MULTILINE,
)
_UNTRUSTED = re.compile(r" certificate\s|SSL peer", re.IGNORECASE)
# Git redraws this every second, however little arrives.
_OWN_METER = re.compile(rb"Receiving objects:[^\r\n]*.?")


class Dumb(Unreachable):
    """The server only hands out files, so it cannot leave out history."""


class Remote:
    def __init__(self, url: str, folder: Path, options: FetchOptions) -> None:
        self._url = url
        self._folder = folder
        self._options = options
        self._variables: dict[str, str] = {}
        self._stall: Unreachable | None = None

    def run(self, arguments: Sequence[str], stdin: bytes = b"") -> bytes:
        if self._stall:
            raise self._stall
        reporter = self._options.reporter
        with reporter.activity(f"Fetching {self._url}"):
            outcome = self._try(arguments, stdin)
            is_untrusted = not outcome.ok and _UNTRUSTED.search(outcome.complaint)
            if is_untrusted and (bundle := extra_bundle(self._options.home)):
                # Git would use the bundle instead of the system's, so it gets it only now.
                self._variables["GIT_SSL_CAINFO"] = str(bundle)
                outcome = self._try(arguments, stdin)
            for pause in RETRY_DELAYS:
                said = outcome.complaint
                if outcome.ok or not _RETRYABLE.search(said) or _NOT_THERE.search(said):
                    break
                reporter.detail(f"{self._failure(outcome).message}; trying again")
                time.sleep(pause)
                outcome = self._try(arguments, stdin)
            if not outcome.ok and _AUTH_FAILED.search(outcome.complaint) and git.is_attended():
                with reporter.attention():
                    outcome = self._try(arguments, stdin, prompts=True)
        if not outcome.ok and _OUR_COPY_IS_DAMAGED.search(outcome.complaint):
            raise Corrupt
        if not outcome.ok:
            raise self._failure(outcome)
        return outcome.output

    def _try(self, arguments: Sequence[str], stdin: bytes, prompts: bool = False) -> git.GitResult:
        options = [part for setting in _SETTINGS for part in ("-c", setting)]
        remote = "--config-env=remote.plugman.url=PLUGMAN_GIT_URL"
        variables = self._variables | {
            "PLUGMAN_GIT_URL": self._options.credentials.restored(self._url)
        }
        # A static server refuses a depth at once. Asked otherwise, it would have git start a
        # further git for each object that is missing, without end.
        if "--depth=1" not in arguments:
            variables["GIT_NO_LAZY_FETCH"] = "1"
        return git.run(
            [f"--git-dir={self._folder}", remote, *options, *arguments],
            self._folder,
            stdin,
            variables=variables,
            watch=None if prompts else self._watchdog(),
        )

    def _watchdog(self) -> git.Watch:
        detector, last, since = StallDetector(), 0, time.monotonic()

        def check(output: bytes, complaint: bytes) -> None:
            nonlocal last, since
            received = 0
            with suppress(FileNotFoundError):
                received = sum(p.stat().st_size for p in self._folder.glob("objects/*/tmp_*"))
            if received > limits.GIT_FETCH_BYTES:
                limit = limits.GIT_FETCH_BYTES // limits.MIB
                raise Invalid(f"{self._url} sends more than the limit of {limit:,} MiB")
            total = received + len(output) + len(_OWN_METER.sub(b"", complaint))
            try:
                detector.note(abs(total - last), time.monotonic() - since)
            except TooSlow as slow:
                self._stall = Unreachable(f"could not fetch {self._url}: {slow}", TIMEOUT_HINT)
                raise self._stall from None
            last, since = total, time.monotonic()

        return check

    def _failure(self, outcome: git.GitResult) -> Unreachable:
        reason = without_logins(
            outcome.reason.replace(self._options.credentials.restored(self._url), self._url)
        )
        message = f"could not fetch {self._url}: {reason}"
        check = f"check the URL and your access with `git ls-remote {shlex.quote(self._url)}`"
        if _NOT_THERE.search(outcome.complaint):
            return Gone(message, "check the `ref` or `sha`")
        if "dumb http" in outcome.complaint:
            return Dumb(message)
        if _AUTH_FAILED.search(outcome.complaint):
            is_web = self._url.startswith("http") and "Host key" not in outcome.complaint
            need = "set up a git credential helper" if is_web else "set up ssh for this host"
            return Unreachable(message, need, check)
        if _UNTRUSTED.search(outcome.complaint) and not urls.is_local(self._url):
            return Unreachable(message, OWN_AUTHORITY, check)
        return Unreachable(message, check)
