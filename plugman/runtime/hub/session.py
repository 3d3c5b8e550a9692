"""One MCP session, from the handshake to its end. `connection.py` decides whether to retry."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, cast

import anyio
from mcp import Client, MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import METHOD_NOT_FOUND, Prompt, Resource, ResourceTemplate, Tool
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from plugman import __version__
from plugman.model.documents import Json, as_object
from plugman.model.text import shorten
from plugman.runtime.hub.diagnostics import Failure, describe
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
_KEYS = {"resources": "uri", "resource_templates": "uri_template"}
# Claude Code's limits on a tool call: in all, and without progress from a local or remote server.
_CALL_SECONDS = 100_000
_IDLE_SECONDS = 1800
_REMOTE_IDLE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class ServerListing:
    """What a server offers, with every page of each list."""

    tools: list[Tool] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)
    resource_templates: list[ResourceTemplate] = field(default_factory=list)
    instructions: str = ""
    errors: dict[str, str] = field(default_factory=dict)
    """Why a list other than the tools could not be read, by its name."""


async def _read_listing(client: Client, server: Server, known: ServerListing) -> ServerListing:
    """Only its tools must be readable. Another list that is not stays as it was `known`."""
    has, errors = client.server_capabilities, {}

    async def optional(request: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
        try:
            # Three silent lists must not use up the time to connect.
            with anyio.fail_after((anyio.current_effective_deadline() - anyio.current_time()) / 4):
                return await _pages(request, kind)
        except (ConnectionClosedError, SessionNotFoundError):
            raise
        except TimeoutError:
            errors[kind] = "it did not answer in time"
        except ValueError:
            errors[kind] = "its answer is not a valid list"
        except (MCPError, Failure) as error:
            errors[kind] = describe(server, error)
        return list(getattr(known, kind))

    templates = client.list_resource_templates
    return ServerListing(
        await _pages(client.list_tools, "tools") if has.tools else [],
        await optional(client.list_prompts, "prompts") if has.prompts else [],
        await optional(client.list_resources, "resources") if has.resources else [],
        await optional(templates, "resource_templates") if has.resources else [],
        shorten(client.instructions or "", LONGEST_DESCRIPTION),
        errors,
    )


async def _pages(request: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    """A cursor that repeats ends the list, and an item that repeats counts once."""
    items: dict[str, Any] = {}
    cursor, seen = None, set[str]()
    for _ in range(_MOST_PAGES):
        try:
            page = await request(cursor=cursor)
        except MCPError as error:
            # Many servers announce resources, and answer only one of the two lists.
            if error.code == METHOD_NOT_FOUND:
                return []
            raise
        for item in getattr(page, kind):
            items.setdefault(getattr(item, _KEYS.get(kind, "name")), _capped(item))
        if not (cursor := page.next_cursor) or cursor in seen:
            return list(items.values())
        seen.add(cursor)
    cause = f"its list of {kind} is over the limit of {_MOST_PAGES:,} pages"
    raise Failure("activation", cause, "tell the server's author")


def _capped(item: Any) -> Any:
    if len(item.description or "") <= LONGEST_DESCRIPTION:
        return item
    return item.model_copy(update={"description": shorten(item.description, LONGEST_DESCRIPTION)})


class Session:
    def __init__(
        self,
        server: Server,
        transport: ServerTransport,
        settings: Settings,
        mode: str,
        roots: Sequence[Path],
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
        self._roots = roots
        self._offer = ServerListing()
        self._idle_limits: dict[anyio.CancelScope, float] = {}
        """Each call under way, with the time that it may go without progress."""
        self._open_questions = 0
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
                    self._offer = await _read_listing(client, self._server, self._offer)
                    deadline.deadline, self.client, self.transport.stage = inf, client, "connection"
                    announce(self._offer)
                    await self._follow(client, announce)
                    tasks.cancel_scope.cancel()
                # Closing a session with a server that hangs must not take long.
                deadline.deadline = anyio.current_time() + _CLOSE_SECONDS
        return self.end_reason or EOFError()

    async def call_tool(
        self, client: Client, name: str, arguments: Json | None, progress: ProgressFnT | None
    ) -> types.CallToolResult:
        timeout, idle = self._call_limits()

        async def on_progress(*report: Any) -> None:
            self._restart(scope)
            if progress:
                await progress(*report)

        with anyio.fail_after(idle) as scope:
            self._idle_limits[scope] = idle
            try:
                return await client.call_tool(name, arguments, timeout, cast(Any, on_progress))
            finally:
                del self._idle_limits[scope]

    def _call_limits(self) -> tuple[float, float]:
        """How long a tool call may take, in all and without progress."""
        own, settings = self._server.config.get("timeout"), self._settings
        if isinstance(own, int | float) and own >= 1000:
            return own / 1000, inf
        if settings.request_timeout is not None:
            return settings.request_timeout, settings.idle_timeout or inf
        if settings.idle_timeout is not None:
            return _CALL_SECONDS, settings.idle_timeout or inf
        return _CALL_SECONDS, _REMOTE_IDLE_SECONDS if self._server.url else _IDLE_SECONDS

    def _restart(self, *calls: anyio.CancelScope) -> None:
        """A server that waits for a person's answer is not idle."""
        for call in calls:
            idle = inf if self._open_questions else self._idle_limits.get(call, inf)
            call.deadline = anyio.current_time() + idle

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
                self._offer = await _read_listing(client, self._server, self._offer)
                announce(self._offer)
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
            read_timeout_seconds=self._settings.answer_timeout,
            list_roots_callback=self._list_roots,
            message_handler=self._on_message,
            elicitation_callback=self._elicit if self._settings.elicit else None,
            cache=None,
        )

    async def _list_roots(self, context: Any) -> types.ListRootsResult:
        roots = [{"uri": folder.as_uri()} for folder in self._roots]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _LIST_CHANGES):
            self._wakeup.set()

    async def _elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        """The caller's answer, with the form's defaults for the fields that it left out."""
        assert self._settings.elicit
        self._open_questions += 1
        self._restart(*self._idle_limits)
        try:
            answer = await self._settings.elicit(self._server.name, params)
        finally:
            self._open_questions -= 1
            self._restart(*self._idle_limits)
        if answer.action != "accept" or not isinstance(params, types.ElicitRequestFormParams):
            return answer
        fields = as_object(params.requested_schema.get("properties")).items()
        defaults = {key: each["default"] for key, each in fields if "default" in as_object(each)}
        return answer.model_copy(update={"content": defaults | (answer.content or {})})
