"""One MCP session, from the handshake to its end. `connection.py` decides whether to retry."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import METHOD_NOT_FOUND, Prompt, Resource, ResourceTemplate, Tool
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from plugman import __version__
from plugman.model.documents import as_object
from plugman.model.text import shorten
from plugman.runtime.hub.diagnostics import Failure
from plugman.runtime.hub.settings import Settings
from plugman.runtime.hub.transports import ServerTransport
from plugman.runtime.servers import Server

_CLOSE_SECONDS = 5
_LIST_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)
LONGEST_DESCRIPTION = 2048
_MOST_PAGES = 1000


@dataclass(frozen=True, slots=True)
class ServerListing:
    """What a server offers, with every page of each list."""

    tools: list[Tool] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)
    resource_templates: list[ResourceTemplate] = field(default_factory=list)
    instructions: str = ""


async def _read_listing(client: Client) -> ServerListing:
    has = client.server_capabilities
    return ServerListing(
        await _pages(client.list_tools, "tools") if has.tools else [],
        await _pages(client.list_prompts, "prompts") if has.prompts else [],
        await _pages(client.list_resources, "resources") if has.resources else [],
        await _pages(client.list_resource_templates, "resource_templates") if has.resources else [],
        shorten(client.instructions or "", LONGEST_DESCRIPTION),
    )


async def _pages(request: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    items: list[Any] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        try:
            page = await request(cursor=cursor)
        except MCPError as error:
            # Many servers announce resources, and answer only one of the two lists.
            if error.code == METHOD_NOT_FOUND:
                return []
            raise
        items += map(_capped, getattr(page, kind))
        if not (cursor := page.next_cursor):
            return items
    cause = f"its list of {kind} is over the limit of {_MOST_PAGES:,} pages"
    raise Failure("activation", cause, "tell the server's author")


def _capped(item: Any) -> Any:
    if len(item.description or "") <= LONGEST_DESCRIPTION:
        return item
    return item.model_copy(update={"description": shorten(item.description, LONGEST_DESCRIPTION)})


class Session:
    def __init__(
        self, server: Server, transport: ServerTransport, settings: Settings, mode: str
    ) -> None:
        self.transport = transport
        self.client: Client | None = None
        """Set once it is connected."""
        self.has_served = False
        self.end_reason: BaseException | None = None
        """Why it was ended from this side."""
        self._server = server
        self._settings = settings
        self._mode = mode
        self._wakeup = anyio.Event()
        transport.wake = lambda: self._wakeup.set()

    async def run(self, announce: Callable[[ServerListing], None]) -> BaseException:
        """Connect, announce the offer whenever it changes, and at last say why it ended."""
        # A person who is signing in may take any time.
        timeout = inf if self._settings.open_url else self._settings.connect_timeout
        with anyio.fail_after(timeout) as deadline:
            async with AsyncExitStack() as stack:
                target = await self.transport.open(stack)
                client = await stack.enter_async_context(self._client(target))
                self.transport.stage = "activation"
                async with anyio.create_task_group() as tasks:
                    if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                        tasks.start_soon(self._listen, client)
                    offer = await _read_listing(client)
                    deadline.deadline, self.client, self.transport.stage = inf, client, "connection"
                    announce(offer)
                    await self._follow(client, announce)
                    tasks.cancel_scope.cancel()
                # Closing a session with a server that hangs must not take long.
                deadline.deadline = anyio.current_time() + _CLOSE_SECONDS
        return self.end_reason or EOFError()

    def end(self, why: BaseException) -> None:
        self.end_reason = self.end_reason or why
        self._wakeup.set()

    async def _follow(self, client: Client, announce: Callable[[ServerListing], None]) -> None:
        while True:
            await self._wakeup.wait()
            self._wakeup = anyio.Event()
            if self.end_reason or self.transport.is_closed:
                return
            try:
                announce(await _read_listing(client))
            except ConnectionClosedError as error:
                self.end(error)
            except MCPError:
                # The lists that it gave before are still the best that is known.
                continue

    async def _listen(self, client: Client) -> None:
        """From protocol 2026-07-28 on, changes come only on a stream that the client opens."""
        has = client.server_capabilities
        wanted: dict[str, Any] = {
            f"{kind}_list_changed": True
            for kind in ("tools", "prompts", "resources")
            if getattr(getattr(has, kind), "list_changed", False)
        }
        is_reopened = False
        while wanted:
            with suppress(MCPError, RuntimeError):
                async with client.listen(**wanted) as changes:
                    if is_reopened:
                        self._wakeup.set()
                    async for _ in changes:
                        self._wakeup.set()
            pause = self._settings.longest_backoff if is_reopened else self._settings.first_backoff
            is_reopened = True
            await anyio.sleep(pause)

    def _client(self, target: Any) -> Client:
        return Client(
            target,
            mode=self._mode,
            client_info=types.Implementation(name="plugman", version=__version__),
            read_timeout_seconds=self._settings.request_timeout,
            message_handler=self._on_message,
            elicitation_callback=self._elicit if self._settings.elicit else None,
            cache=None,
        )

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _LIST_CHANGES):
            self._wakeup.set()

    async def _elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        """The caller's answer, with the form's defaults for the fields that it left out."""
        assert self._settings.elicit
        answer = await self._settings.elicit(self._server.name, params)
        if answer.action != "accept" or not isinstance(params, types.ElicitRequestFormParams):
            return answer
        fields = as_object(params.requested_schema.get("properties")).items()
        defaults = {key: each["default"] for key, each in fields if "default" in as_object(each)}
        return answer.model_copy(update={"content": defaults | (answer.content or {})})
