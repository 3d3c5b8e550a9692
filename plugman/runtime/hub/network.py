"""Every HTTP client and WebSocket of the runtime, with the user's certificates and proxies."""

import ssl
from typing import TYPE_CHECKING, Any

import httpx2

from plugman.model.errors import Invalid
from plugman.model.urls import is_loopback
from plugman.runtime.hub.diagnostics import Failure
from plugman.store.home import Home
from plugman.store.tls import tls_context

if TYPE_CHECKING:
    from websockets.asyncio.client import connect

# Through a proxy, plain HTTP to this machine would leave it unencrypted, and reach another.
_DIRECT = dict.fromkeys(f"http://{host}" for host in ("localhost", "127.0.0.1", "[::1]"))


class Network:
    def __init__(self, home: Home) -> None:
        self._home = home

    def http(self, **options: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(verify=self._tls(), mounts=_DIRECT, **options)

    def websocket(self, url: str, **options: Any) -> "connect":
        from websockets.asyncio.client import connect

        class Unredirected(connect):
            """A redirect would carry the declared headers to another origin."""

            def process_redirect(self, exc: Exception) -> Exception:
                return exc

        if url.lower().startswith("wss:"):
            return Unredirected(url, ssl=self._tls(), **options)
        return Unredirected(url, proxy=None if is_loopback(url) else True, **options)

    def _tls(self) -> ssl.SSLContext:
        try:
            return tls_context(self._home)
        except Invalid as error:
            fix = "check `PLUGMAN_CA_BUNDLE` and your `config.toml`"
            raise Failure("connection", error.message, fix) from None
