"""Downloading, with the rules that hold for every server.

Credentials go only to the origin that they were given for, and are dropped for good once a redirect
leaves it. No message or log line holds credentials, a header's value or the target of a redirect.
"""

import base64
import codecs
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from plugman.model import limits, urls
from plugman.model.errors import Gone, Invalid, Offline, PlugmanError, Unreachable
from plugman.model.log import debug
from plugman.model.text import without_logins, without_secrets
from plugman.sources.base import FetchOptions
from plugman.sources.network import RETRY_DELAYS
from plugman.system.folders import CHUNK_BYTES

if TYPE_CHECKING:
    from requests import Response

    from plugman.sources.http.transport import Transport

_LONGEST_PAUSE = 60
_REDIRECTS = (301, 302, 303, 307, 308)
_RETRYABLE = (408, 429, 500, 502, 503, 504)


class HttpRefused(Unreachable):
    """The server wants credentials, or other ones."""


class WrongAnswer(Unreachable):
    """The server said 200, but sent something else than a file of the kind that was asked for."""

    @classmethod
    def of(cls, problem: str) -> "WrongAnswer":
        return cls(problem, "check the URL, and whether the server or a proxy wants credentials")


class HttpRequest(NamedTuple):
    url: str
    """It may hold credentials."""
    headers: Mapping[str, str] = {}
    """For the URL's own origin alone."""
    limit: int = limits.DOWNLOAD_BYTES
    label: str | None = None
    """What messages call it, if not by its URL."""
    accept: str = "*/*"
    check: Callable[[Path], object] = lambda path: None
    """Raises `Invalid` if a body is not even the kind of file that was asked for."""
    json: bytes | None = None
    """A body to POST. It is sent again on a retry, so it must be a mere question."""

    def __str__(self) -> str:
        return self.label or without_secrets(self.url)


class Validators(NamedTuple):
    """What lets a server say that nothing has changed."""

    etag: str | None = None
    modified: str | None = None


class _Retryable(Exception):
    def __init__(self, failure: Unreachable, pause: float = 0) -> None:
        self.failure = failure
        self.pause = pause


class HttpClient:
    """Safe to call from several threads."""

    def __init__(
        self,
        options: FetchOptions,
        bundles: Sequence[Path | str] = (),
        proxies: Mapping[str, str] | None = None,
    ) -> None:
        self._options = options
        self._bundles = bundles
        self._proxies = proxies or {}
        self._idle: list[Transport] = []

    def download(
        self, request: HttpRequest, target: Path, known: Validators | None = None
    ) -> Validators | None:
        """Write the body to `target`, or return None if it is still the one that is `known`.

        Raises `Gone` if the server has no such file, and `Invalid` if it is over the limit.
        """
        if self._options.offline:
            raise Offline(f"{request} has to be fetched, and plugman is offline", "go online once")
        pauses = list(RETRY_DELAYS)
        try:
            with self._options.reporter.activity(f"Fetching {request}"):
                while True:
                    try:
                        return self._attempt(request, target, known or Validators())
                    except _Retryable as retry:
                        if not pauses or retry.pause > _LONGEST_PAUSE:
                            raise retry.failure from None
                        self._options.reporter.detail(f"{request}: {retry.failure}; trying again")
                        time.sleep(max(pauses.pop(0), retry.pause))
        except PlugmanError as error:
            target.unlink(missing_ok=True)
            raise error.within(f"could not fetch {request}") from None

    def _attempt(self, request: HttpRequest, target: Path, known: Validators) -> Validators | None:
        from plugman.sources.http.transport import Dropped

        url = _checked(request.url, "its URL")
        private = _private_headers(request)
        conditions = {"If-None-Match": known.etag, "If-Modified-Since": known.modified}
        public = {"Accept": request.accept} | {k: v for k, v in conditions.items() if v}
        for hop in range(limits.REDIRECTS + 1):
            label = f"{request} (redirect {hop})" if hop else str(request)
            try:
                with self._send(url, public | private, request.json, label) as response:
                    if response.status_code == 304 and any(known):
                        return None
                    location = response.headers.get("Location")
                    if response.status_code not in _REDIRECTS or not location:
                        _check_status(response, had_credentials=bool(private))
                        return _save(response, target, request.limit)
                    following = _checked(urljoin(url, location), "the URL that it redirects to")
            except Dropped as error:
                raise _Retryable(error) from None
            if url.startswith("https:") and not following.startswith("https:"):
                raise Invalid("it redirects from `https` to `http`")
            if urls.origin_of(following) != urls.origin_of(url):
                private = {}
            url = following
        raise Unreachable(f"it redirects more than {limits.REDIRECTS} times")

    @contextmanager
    def _send(
        self, url: str, headers: Mapping[str, str], json: bytes | None, label: str
    ) -> Iterator["Response"]:
        """A transport makes one TLS handshake at a time, so each request has one to itself."""
        from plugman.sources.http.transport import Transport
        from plugman.store.tls import tls_context

        try:
            transport = self._idle.pop()
        except IndexError:
            transport = Transport(tls_context(self._options.home, self._bundles), self._proxies)
        status, began = "no answer", time.monotonic()
        try:
            with transport.ask(url, headers, json) as response:
                status = str(response.status_code)
                yield response
        finally:
            self._idle.append(transport)
            method = "POST" if json else "GET"
            debug(__name__, f"{method} {label} -> {status} ({time.monotonic() - began:.2f}s)")


def check_zip(body: Path) -> None:
    import zipfile

    # One that starts like a zip file is a damaged one, which its reader reports.
    if not _first_bytes(body).startswith(b"PK") and not zipfile.is_zipfile(body):
        raise Invalid("it is not a zip file")


def check_gzip(body: Path) -> None:
    if not _first_bytes(body).startswith(b"\x1f\x8b"):
        raise Invalid("it is not a gzip file")


def basic(user: str, password: str, *, quoted: bool = False) -> str:
    if quoted:
        user, password = unquote(user), unquote(password)
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _checked(url: str, role: str) -> str:
    try:
        urls.check_web_url(url)
        urls.origin_of(url)
    except Invalid:
        raise Invalid(f"{role} is neither `https` nor `http` on this machine") from None
    return without_logins(url)


def _private_headers(request: HttpRequest) -> dict[str, str]:
    """The request's own headers; failing those, the credentials in its URL, then in `.netrc`."""
    import netrc

    headers, parts = dict(request.headers), urlsplit(request.url)
    if "authorization" in map(str.lower, headers):
        return headers
    if parts.username or parts.password:
        value = basic(parts.username or "", parts.password or "", quoted=True)
        return headers | {"Authorization": value}
    with suppress(OSError, ValueError, netrc.NetrcParseError):
        # Not its `default` entry, which would go to any host that a project names.
        found = netrc.netrc().hosts.get(parts.hostname or "")
        if found and parts.hostname != "default":
            headers["Authorization"] = basic(found[0], found[2] or "")
    return headers


def _check_status(response: "Response", had_credentials: bool) -> None:
    status = response.status_code
    answer = f"the server answered {status}"
    if status in _RETRYABLE:
        raise _Retryable(Unreachable(answer, "try again later"), _retry_after(response))
    if status in (401, 403):
        verb = "refused the" if had_credentials else "wants"
        raise HttpRefused(f"{answer}: it {verb} credentials")
    if status in (404, 410):
        raise Gone(f"{answer}: it has no such file")
    if status != 200:
        raise Unreachable(answer)


def _retry_after(response: "Response") -> float:
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    with suppress(InvalidHeader):
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0


def _save(response: "Response", target: Path, limit: int) -> Validators:
    too_large = Invalid(f"it is over the limit of {limit / limits.MIB:,g} MiB")
    announced = response.headers.get("Content-Length", "")
    if announced.isdecimal() and int(announced) > limit:
        raise too_large
    with target.open("wb") as file:
        for chunk in response.iter_content(CHUNK_BYTES):
            if file.tell() + len(chunk) > limit:
                raise too_large
            file.write(chunk)
    # Nothing that plugman downloads is HTML, whatever type a server gives it.
    if _first_bytes(target).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        raise WrongAnswer.of("the server answered with a web page")
    modified = response.headers.get("Last-Modified")
    # A date has whole seconds, so it says nothing of a file that changed in the second it was sent.
    is_reliable = modified != response.headers.get("Date")
    return Validators(response.headers.get("ETag"), modified if is_reliable else None)


def _first_bytes(body: Path) -> bytes:
    with body.open("rb") as file:
        return file.read(CHUNK_BYTES)
