"""The transport of one connection attempt: the message streams that the SDK's client takes."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from plugman.model import limits
from plugman.runtime.hub.capabilities import Capabilities
from plugman.runtime.hub.network import Network
from plugman.runtime.hub.oauth import OAuthClient
from plugman.runtime.hub.process import Tail, helper_headers, run_server
from plugman.runtime.hub.settings import Settings
from plugman.runtime.servers import Server, Stage

_MESSAGE_BYTES = 64 * limits.MIB


class ServerTransport:
    def __init__(
        self, server: Server, folder: Path, oauth: OAuthClient, network: Network, settings: Settings
    ) -> None:
        self.stage: Stage = "discovery"
        self.status: int | None = None
        """Of the last HTTP answer that bears on the connection."""
        self.stderr = Tail()
        self.is_closed = False
        self.is_id_refused = False
        """Many servers answer 400, not 404, to a connection id that they have lost."""
        self.wake: Callable[[], None] = lambda: None
        """Called when the server's side ends."""
        self._server = server
        self._folder = folder
        self._oauth = oauth
        self._network = network
        self._settings = settings

    async def open(self, stack: AsyncExitStack) -> Any:
        """What to give the SDK's client."""
        server = self._server
        await anyio.to_thread.run_sync(server.prepare)
        if server.transport == "in-process":
            self.stage = "connection"
            return server.instance
        if server.transport == "stdio":
            self.stage = "connection"
            return self._watched(run_server(server, self._folder, self.stderr))
        url = server.config["url"]
        headers = server.config.get("headers", {}) | await helper_headers(server, self._folder)
        if server.transport == "ws":
            self.stage = "connection"
            return self._watched(self._websocket(url, headers))
        http = self._network.http(
            headers=headers,
            # A stream may be silent for ever. Each request has its own timeout.
            timeout=httpx2.Timeout(self._settings.answer_timeout, read=None),
            event_hooks={"response": [self._note_status]},
        )
        if server.transport == "capabilities":
            adapter = Capabilities(server, await stack.enter_async_context(http))
            await adapter.discover()
            self.stage = "activation"
            return await adapter.activate()
        self.stage = "connection"
        if "authorization" not in http.headers:
            http.auth = await self._oauth.auth(self._settings.open_url)
        if server.transport == "sse":
            return self._watched(
                sse_client(
                    url,
                    httpx_client_factory=lambda *_, **__: http,
                    max_sse_event_size=_MESSAGE_BYTES,
                )
            )
        await stack.enter_async_context(http)
        return self._watched(
            streamable_http_client(url, http_client=http, max_sse_event_size=_MESSAGE_BYTES)
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        # A server may refuse the optional GET stream, and the DELETE at the end, and still work.
        if self._server.transport != "http" or response.request.method == "POST":
            self.status = response.status_code
            self.is_id_refused = self.status == 400 and MCP_SESSION_ID in response.request.headers

    @asynccontextmanager
    async def _watched(self, transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        """The SDK's client does not say when an idle connection ends."""
        sink, incoming = anyio.create_memory_object_stream[SessionMessage]()

        async def pump(source: Any) -> None:
            with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in source:
                    # Anything else is a line of noise.
                    if isinstance(item, SessionMessage):
                        await sink.send(item)
            self.is_closed = True
            self.wake()

        with sink, incoming:
            async with transport as (source, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(pump, source)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _websocket(self, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
        from websockets import ConnectionClosed, InvalidStatus, Subprotocol

        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

        async def receive() -> AsyncIterator[SessionMessage]:
            with suppress(ConnectionClosed):
                async for frame in socket:
                    try:
                        message = jsonrpc_message_adapter.validate_json(frame, by_name=False)
                    except ValueError:
                        continue
                    yield SessionMessage(message)

        async def send() -> None:
            with suppress(ConnectionClosed):
                async for each in to_send:
                    await socket.send(
                        each.message.model_dump_json(by_alias=True, exclude_unset=True)
                    )

        with outgoing, to_send:
            try:
                socket = await self._network.websocket(
                    url,
                    subprotocols=[Subprotocol("mcp")],
                    additional_headers=headers,
                    max_size=_MESSAGE_BYTES,
                    open_timeout=None,
                    close_timeout=1,
                )
            except InvalidStatus as refusal:
                self.status = refusal.response.status_code
                raise
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(send)
                    yield receive(), outgoing
                    tasks.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await socket.close()
