"""Downloading and caching files, and the backend for sources that are one file at a URL.

Credentials go only to the origin that they were given for, and are dropped for good once a redirect
leaves it. No message or log line holds credentials, a header's value or the target of a redirect.

downloads/<name>/<hash>        each body that the name has had; hashed again at every use
downloads/<name>/latest.json   which of them came last, with its validators
"""

import base64
import codecs
import json
import os
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from plugman.model import urls
from plugman.model.archives import plugin_in_zip
from plugman.model.catalog import CATALOG_PATH, Catalog, Revision
from plugman.model.digest import algorithm_of, fingerprint, integrity_of
from plugman.model.folders import read_chunks
from plugman.model.sources import VARIABLE, HttpSource
from plugman.model.trees import File, Folder, nest
from plugman.sources.base import RETRY_DELAYS, Backend, FetchOptions, require_trust
from plugman.store.home import hold_shared_lock
from plugman.system import limits
from plugman.system.errors import Gone, Invalid, Offline, PlugmanError, Unreachable
from plugman.system.files import STAGING, rename, staging, write_file
from plugman.system.text import debug, without_logins, without_secrets
from plugman.system.threads import Memo

if TYPE_CHECKING:
    from requests import Response

    from plugman.sources.http_transport import Transport

_LONGEST_PAUSE = 60
_REDIRECTS = (301, 302, 303, 307, 308)


class HttpRefused(Unreachable):
    """The server wants credentials, or other ones."""


class WrongAnswer(Unreachable):
    """The server said 200, but sent something else than a file of the kind that was asked for."""

    @classmethod
    def of(cls, problem: str) -> "WrongAnswer":
        return cls(problem, "check the URL, and whether the server or a proxy wants credentials")


class HttpRequest(NamedTuple):
    """A download, with its limit and how its body is checked."""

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


class HttpClient:
    """Downloads with retries and checked redirects. Several threads may share one."""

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
        from plugman.sources.http_transport import Retryable

        pauses = list(RETRY_DELAYS)
        try:
            with self._options.reporter.activity(f"Fetching {request}"):
                while True:
                    try:
                        return self._attempt(request, target, known or Validators())
                    except Retryable as retry:
                        if not pauses or retry.pause > _LONGEST_PAUSE:
                            raise
                        self._options.reporter.detail(f"{request}: {retry}; trying again")
                        time.sleep(max(pauses.pop(0), retry.pause))
        except PlugmanError as error:
            target.unlink(missing_ok=True)
            raise error.within(f"could not fetch {request}") from None

    def _attempt(self, request: HttpRequest, target: Path, known: Validators) -> Validators | None:
        """Try a download once, following its redirects."""
        url = _checked(request.url, "its URL")
        private = _private_headers(request)
        conditions = {"If-None-Match": known.etag, "If-Modified-Since": known.modified}
        public = {"Accept": request.accept} | {k: v for k, v in conditions.items() if v}
        # Some servers label such a file's own compression as an encoding, which must not be undone.
        if is_gzip := urlsplit(url).path.endswith((".gz", ".tgz")):
            public["Accept-Encoding"] = "identity"
        for hop in range(limits.REDIRECTS + 1):
            label = f"{request} (redirect {hop})" if hop else str(request)
            with self._send(url, public | private, request.json, label) as response:
                if response.status_code == 304 and any(known):
                    return None
                location = response.headers.get("Location")
                if response.status_code not in _REDIRECTS or not location:
                    _check_status(response, had_credentials=bool(private))
                    if is_gzip:
                        response.raw.headers.discard("Content-Encoding")
                    return _save(response, target, request.limit)
                following = _checked(urljoin(url, location), "the URL that it redirects to")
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
        """Send one request on an idle transport, since each makes one TLS handshake at a time."""
        from plugman.sources.http_transport import Transport, raise_if_busy
        from plugman.sources.tls import tls_context

        try:
            transport = self._idle.pop()
        except IndexError:
            transport = Transport(tls_context(self._options.home, self._bundles), self._proxies)
        status, began = "no answer", time.monotonic()
        try:
            with transport.ask(url, headers, json) as response:
                status = str(response.status_code)
                raise_if_busy(response)
                yield response
        finally:
            self._idle.append(transport)
            method = "POST" if json else "GET"
            debug(__name__, f"{method} {label} -> {status} ({time.monotonic() - began:.2f}s)")


def check_zip(body: Path) -> None:
    # One that starts like a zip file is a damaged one, which its reader reports.
    if not _first_bytes(body).startswith(b"PK") and not zipfile.is_zipfile(body):
        raise Invalid("it is not a zip file")


def check_gzip(body: Path) -> None:
    if not _first_bytes(body).startswith(b"\x1f\x8b"):
        raise Invalid("it is not a gzip file")


def basic(user: str, password: str, *, quoted: bool = False) -> str:
    """Return the value of an `Authorization` header. `quoted` credentials come from a URL."""
    if quoted:
        user, password = unquote(user), unquote(password)
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _checked(url: str, role: str) -> str:
    """Return a URL without its credentials, or raise unless it is encrypted or on this machine."""
    try:
        urls.check_web_url(url)
        urls.origin_of(url)
    except Invalid:
        raise Invalid(f"{role} is neither `https` nor `http` on this machine") from None
    return without_logins(url)


def _private_headers(request: HttpRequest) -> dict[str, str]:
    """Return the request's headers, with credentials from them, its URL or `.netrc`."""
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
    if status in (401, 403):
        verb = "refused the" if had_credentials else "wants"
        raise HttpRefused(f"{answer}: it {verb} credentials")
    if status in (404, 410):
        raise Gone(f"{answer}: it has no such file")
    if status != 200:
        raise Unreachable(answer)


def _save(response: "Response", target: Path, limit: int) -> Validators:
    """Write a response's body to a file, within the limit, and return its validators."""
    announced = response.headers.get("Content-Length", "")
    if announced.isdecimal() and int(announced) > limit:
        raise limits.too_large(limit)
    with target.open("wb") as file:
        for chunk in response.iter_content(limits.CHUNK_BYTES):
            if file.tell() + len(chunk) > limit:
                raise limits.too_large(limit)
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
        return file.read(limits.CHUNK_BYTES)


class Changed(Gone):
    """A URL serves other bytes than were asked for."""


class Body(NamedTuple):
    """A downloaded file and its hash."""

    path: Path
    integrity: str


class HttpCache:
    """The files downloaded under one name, which make requests conditional and serve offline."""

    def __init__(self, options: FetchOptions, name: str) -> None:
        self._options = options
        self._staging = options.home.downloads / STAGING
        hold_shared_lock(options.home, options.reporter)
        self._folder = options.home.downloads / fingerprint(name, 32)
        self._record = self._folder / "latest.json"

    def latest(self, web: HttpClient, request: HttpRequest) -> Body:
        """Return what the server has now, or offline what it had last."""
        last, known = None, None
        with suppress(OSError, ValueError, TypeError):
            integrity, *validators = json.loads(self._record.read_bytes())
            if path := self.find(str(integrity)):
                last, known = Body(path, integrity), Validators(*validators)
        if last and self._options.offline:
            return last
        with staging(self._staging) as staged:
            fresh = web.download(request, staged / "body", known)
            if fresh is None:
                assert last
                return last
            _check_kind(request, staged / "body")
            body = self._store(staged / "body")
        write_file(self._record, json.dumps([body.integrity, *fresh]).encode())
        return body

    def exact(self, integrity: str, locate: Callable[[], tuple[HttpClient, HttpRequest]]) -> Path:
        """Return the file with this hash. `locate` is called only if it has to be downloaded."""
        if path := self.find(integrity):
            return path
        web, request = locate()
        with staging(self._staging) as staged:
            web.download(request, staged / "body")
            found = integrity_of(read_chunks(staged / "body"), algorithm_of(integrity))
            if found != integrity:
                _check_kind(request, staged / "body")
                raise Changed(f"{request} has the wrong checksum: {found}, not {integrity}")
            return self._store(staged / "body", integrity).path

    def put(self, write: Callable[[Path], object]) -> Body:
        """Keep a file that is made on this machine."""
        with staging(self._staging) as staged:
            write(staged / "body")
            return self._store(staged / "body")

    def find(self, integrity: str) -> Path | None:
        """Return the cached file with this hash, if it is there and intact."""
        path = self._path(integrity)
        if path.is_file() and integrity_of(read_chunks(path), algorithm_of(integrity)) == integrity:
            return path
        return None

    def keep_only(self, body: Body) -> None:
        """Delete the other bodies of a large file, which no lock can name."""
        for path in set(self._folder.glob("[0-9a-f]*")) - {body.path}:
            with suppress(OSError):
                path.unlink()

    def _store(self, staged: Path, integrity: str | None = None) -> Body:
        integrity = integrity or integrity_of(read_chunks(staged), "sha256")
        self._folder.mkdir(parents=True, exist_ok=True)
        rename(staged, self._path(integrity))
        return Body(self._path(integrity), integrity)

    def _path(self, integrity: str) -> Path:
        return self._folder / fingerprint(integrity, 32)


def _check_kind(request: HttpRequest, body: Path) -> None:
    """Refuse a sign-in or error page, so that it neither is cached nor counts as a change."""
    try:
        request.check(body)
    except Invalid as error:
        raise WrongAnswer.of(f"could not fetch {request}: {error.message}") from None


class HttpBackend(Backend[HttpSource]):
    """Reads a catalog or a zip archive at a URL."""

    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._web = HttpClient(options)
        self._downloads = Memo()

    def latest(self, source: HttpSource, whole: bool) -> Revision:
        cache = HttpCache(self._options, source.url)
        try:
            if integrity := source.integrity:
                cache.exact(integrity, partial(self._request, source))
                return Revision(integrity=integrity)
            if self._options.cutoff is not None:
                self._options.reporter.warn(
                    f"{source} has no history, so `minimum-age` and `--as-of` cannot hold it back"
                )
            return Revision(integrity=cache.latest(*self._request(source)).integrity)
        except Changed:
            raise Invalid(
                f"{source} has the wrong checksum: it is not the `sha256` that its catalog gives",
                "tell the marketplace's maintainer",
            ) from None
        except HttpRefused as error:
            hint = "give its marketplace `headers`, or put credentials for its host in `~/.netrc`"
            raise HttpRefused(error.message, hint) from None

    def root(self, source: HttpSource, revision: Revision, whole: bool) -> Folder:
        assert revision.integrity
        try:
            cache = HttpCache(self._options, source.url)
            path = cache.exact(revision.integrity, partial(self._request, source))
        except Changed:
            raise Changed(f"{source} has changed: its checksum is not the locked one") from None
        if not source.has_files:
            return nest({CATALOG_PATH: File("file", partial(read_chunks, path))})
        return plugin_in_zip(path)

    def zip_file(self, url: str) -> File:
        """Return the zip file at a URL, which is downloaded when it is first read."""

        def download() -> Path:
            request = HttpRequest(url, check=check_zip)
            return HttpCache(self._options, url).latest(self._web, request).path

        return File("file", lambda: read_chunks(self._downloads(url, download)))

    def _request(self, source: HttpSource) -> tuple[HttpClient, HttpRequest]:
        credentials = self._options.credentials
        templates = () if self._options.offline else credentials.headers(source.url)
        # A catalog is somebody else's text, so no variable is expanded in its entry's headers.
        own = credentials.entry_headers(source.url) if source.has_files else {}
        headers = own | {
            name: self._expanded(value, name, source.url)
            for name, value in templates
            if name.lower() not in map(str.lower, own)
        }
        request = HttpRequest(credentials.restored(source.url), headers, check=check_zip)
        if not source.has_files:
            request = request._replace(limit=limits.DOCUMENT_BYTES, check=_check_catalog)
        return self._web, request

    def _expanded(self, template: str, header: str, url: str) -> str:
        """Fill in a header's variables, if the user trusts the URL's origin with them."""
        for name in VARIABLE.findall(template):
            require_trust(self._options, url, f"the header `{header}`", urls.origin_of(url))
            if not os.environ.get(name):
                raise Invalid(f"the header `{header}` needs `{name}`, which is not set", "set it")
        return VARIABLE.sub(lambda match: os.environ[match[1]].strip(), template)


def _check_catalog(body: Path) -> None:
    Catalog.parse(body.read_bytes(), CATALOG_PATH)
