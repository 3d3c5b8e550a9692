"""Sending one HTTP request. Only this module imports `requests`."""

import http.client
import io
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from plugman import __version__
from plugman.model import urls
from plugman.sources.base import TIMEOUT_HINT, StallDetector, TooSlow, timeout_seconds
from plugman.store.home import OWN_AUTHORITY
from plugman.system.errors import Invalid, Unreachable, causes_of

_RETRYABLE = (408, 429, 500, 502, 503, 504)


class Retryable(Unreachable):
    """A request failed in a way that is worth a retry, after at least `pause` seconds."""

    pause: float = 0


def raise_if_busy(response: requests.Response) -> None:
    """Raise `Retryable` if the status says that a later request may succeed."""
    if response.status_code in _RETRYABLE:
        error = Retryable(f"the server answered {response.status_code}", "try again later")
        with suppress(urllib3.exceptions.InvalidHeader):
            after = response.headers.get("Retry-After", "0")
            error.pause = urllib3.Retry().parse_retry_after(after)
        raise error


class _WatchedReader(io.RawIOBase):
    """Ends a read that only trickles. A socket's timeout starts again with every byte."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._detector = StallDetector()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        began = time.monotonic()
        received: int = self._raw.readinto(buffer)
        if received:
            self._detector.note(received, time.monotonic() - began)
        return received

    def close(self) -> None:
        self._raw.close()
        super().close()


class _WatchedResponse(http.client.HTTPResponse):
    """A response whose status line, headers and body all come through a `_WatchedReader`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = io.BufferedReader(_WatchedReader(self.fp.detach()))


@cache
def _watched(connection: type) -> type:
    return type(connection.__name__, (connection,), {"response_class": _WatchedResponse})


class Transport(HTTPAdapter):
    """Sends requests with no session, so that no cookie, `.netrc` or redirect applies unasked."""

    def __init__(self, tls: ssl.SSLContext, proxies: Mapping[str, str]) -> None:
        self._tls = tls
        self._proxies = proxies
        self._timeout = timeout_seconds()
        super().__init__()

    @contextmanager
    def ask(
        self, url: str, headers: Mapping[str, str], json: bytes | None = None
    ) -> Iterator[requests.Response]:
        """Send a request. Failures get our own words, because those of `requests` quote secrets."""
        usual = {"User-Agent": f"plugman/{__version__}", "Accept-Encoding": "gzip"}
        method, kind = ("POST", {"Content-Type": "application/json"}) if json else ("GET", {})
        try:
            request = requests.Request(
                method, url, {**usual, **kind, **headers}, data=json
            ).prepare()
            options: dict[str, Any] = {"timeout": self._timeout, "proxies": self._route(url)}
            with self.send(request, stream=True, **options) as response:
                yield response
        except (ValueError, requests.exceptions.ContentDecodingError):
            raise Invalid("its URL, a header or the answer is malformed") from None
        except requests.RequestException as error:
            raise self._explained(error) from None

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self._tls}

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _watched(type(pool).ConnectionCls)
        return pool

    def cert_verify(self, *arguments: Any, **options: Any) -> None:
        """Leave verifying to the TLS context, to which `requests` would add its own CAs."""

    def _route(self, url: str) -> dict[str, str]:
        """Return the proxies to use for a URL."""
        # Through a proxy, plain HTTP would leave this machine unencrypted.
        if url.startswith("http:") and urls.is_loopback(url):
            return {}
        if requests.utils.should_bypass_proxies(url, self._proxies.get("no_proxy")):
            return {}
        return {**requests.utils.get_environ_proxies(url), **self._proxies}

    def _explained(self, error: requests.RequestException) -> Unreachable:
        """Turn an error of `requests` into one of ours: `Retryable` if a retry may help."""
        causes = list(causes_of(error))
        if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
            return Unreachable(
                "its certificate is not trusted, has expired or is for another name",
                OWN_AUTHORITY,
            )
        if slow := next((each for each in causes if isinstance(each, TooSlow)), None):
            return Unreachable(str(slow), TIMEOUT_HINT)
        if isinstance(error, requests.exceptions.ProxyError):
            return Retryable(
                "the proxy did not connect to it", "check `HTTPS_PROXY` and `NO_PROXY`"
            )
        if any(
            isinstance(each, TimeoutError | urllib3.exceptions.ReadTimeoutError) for each in causes
        ):
            return Unreachable(f"it was silent for {self._timeout:g} seconds", TIMEOUT_HINT)
        if isinstance(error, requests.exceptions.SSLError):
            return Retryable("the TLS handshake failed", "check the URL")
        reasons = [each.strerror for each in causes if isinstance(each, OSError) and each.strerror]
        reason = reasons[-1].lower() if reasons else "the connection broke"
        return Retryable(reason, "check the URL and your network")
