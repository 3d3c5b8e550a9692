"""One attempt to use an MCP server, from starting its transport to the session's end.

`connection.py` decides whether to try again.
"""

import os
import ssl
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, cast

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from plugman import __version__
from plugman.model.urls import is_loopback
from plugman.runtime.hub.capabilities import Capabilities
from plugman.runtime.servers import Failure, Server, Stage, is_secret_name
from plugman.sources.tls import tls_context
from plugman.store.home import Home
from plugman.system import limits
from plugman.system.documents import Json, as_object, parse_json_object
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.programs import safe_environment
from plugman.system.text import shorten

OpenUrl = Callable[[str], Awaitable[object]]

_TAIL_BYTES = 8192
_TAIL_LINES = 10
_HELPER_SECONDS = 10
LONGEST_DESCRIPTION = 2048
_MOST_PAGES = 1000
_MESSAGE_BYTES = 64 * limits.MIB
_CLOSE_SECONDS = 5
# Through a proxy, plain HTTP to this machine would leave it unencrypted, and reach another.
_DIRECT = dict.fromkeys(f"http://{host}" for host in ("localhost", "127.0.0.1", "[::1]"))
# Claude Code's limits on a tool call: in all, and without progress from a local or remote server.
_CALL_SECONDS = 100_000
_IDLE_SECONDS = 1800
_REMOTE_IDLE_SECONDS = 300
_KEYS = {"resources": "uri", "resource_templates": "uri_template"}
_LIST_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)


Elicit = Callable[[str, types.ElicitRequestParams], Awaitable[types.ElicitResult]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Options for connections. Times are in seconds."""

    request_timeout: float | None = None
    """None gives a tool call 28 hours and the rest a minute. A server's `timeout` comes first."""
    idle_timeout: float | None = None
    """How long a tool call with no timeout of its own may go without progress. 0 is for ever."""
    connect_timeout: float = 30
    reconnects: int = 5
    first_backoff: float = 1
    longest_backoff: float = 30
    result_characters: int | None = 100_000
    """Longer text, and anything binary, is saved to a file. None leaves results as they come."""
    offline: bool = False
    """Leave alone the servers that are not on this machine."""
    elicit: Elicit | None = None
    """Answers a server's question to the user, given the server's name."""
    open_url: OpenUrl | None = None
    """Shows a sign-in page. Without it, a server that wants one is `needs-auth`."""
    on_change: Callable[[str], None] = lambda name: None
    """Told the name of a server whose state, tools, prompts or resources have changed."""

    @classmethod
    def from_variables(cls, **chosen: Any) -> "Settings":
        """Return these settings, with the timeouts that Claude Code's own variables give."""
        for key, variable in (
            ("connect_timeout", "MCP_TIMEOUT"),
            ("request_timeout", "MCP_TOOL_TIMEOUT"),
            ("idle_timeout", "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT"),
        ):
            if text := os.environ.get(variable):
                if not text.isdecimal():
                    raise PlugmanError(f"`{variable}` must be a number of milliseconds", "unset it")
                chosen[key] = int(text) / 1000
        return cls(**chosen)

    @property
    def answer_timeout(self) -> float:
        """The time allowed for any request but a tool call."""
        return 60 if self.request_timeout is None else self.request_timeout


@dataclass(frozen=True, slots=True)
class ServerListing:
    """What a server offers, with every page of each list."""

    tools: list[types.Tool] = field(default_factory=list)
    prompts: list[types.Prompt] = field(default_factory=list)
    resources: list[types.Resource] = field(default_factory=list)
    resource_templates: list[types.ResourceTemplate] = field(default_factory=list)
    instructions: str = ""
    errors: dict[str, str] = field(default_factory=dict)
    """Why a list other than the tools could not be read, by its name."""


class Session:
    """One session with a server. Its attributes tell how far it got, and how it ended."""

    def __init__(
        self,
        server: Server,
        home: Home,
        folder: Path,
        roots: Sequence[Path],
        settings: Settings,
        auth: Callable[[OpenUrl | None], Awaitable[httpx2.Auth]] | None,
    ) -> None:
        self._auth = auth
        self.client: Client | None = None
        """Set once it is connected."""
        self.stage: Stage = "discovery"
        self.status: int | None = None
        """Of the last HTTP answer that bears on the connection."""
        self.stderr = Tail()
        self.has_served = False
        self.is_closed = False
        """Whether the server's side has ended."""
        self.is_id_refused = False
        """Many servers answer 400, not 404, to a connection id that they have lost."""
        self.end_reason: BaseException | None = None
        """Why it was ended from this side."""
        self._server, self._settings = server, settings
        self._home, self._folder, self._roots = home, folder, roots
        self._offer = ServerListing()
        self._idle_limits: dict[anyio.CancelScope, float] = {}
        """Each call under way, with the time that it may go without progress."""
        self._open_questions = 0
        self._wakeup = anyio.Event()

    async def run(self, mode: str, announce: Callable[[ServerListing], None]) -> BaseException:
        """Connect, announce the offer whenever it changes, and at last say why it ended."""
        # A person who is signing in may take any time.
        timeout = inf if self._settings.open_url else self._settings.connect_timeout
        with anyio.fail_after(timeout) as deadline:
            async with AsyncExitStack() as stack:
                target = await self._open_transport(stack)
                client = await stack.enter_async_context(self._client(target, mode))
                self.stage = "activation"
                async with anyio.create_task_group() as tasks:
                    if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                        tasks.start_soon(self._listen, client)
                    self._offer = await _read_listing(client, self._server, self._offer)
                    deadline.deadline, self.client, self.stage = inf, client, "connection"
                    announce(self._offer)
                    await self._follow(client, announce)
                    tasks.cancel_scope.cancel()
                # Closing a session with a server that hangs must not take long.
                deadline.deadline = anyio.current_time() + _CLOSE_SECONDS
        return self.end_reason or EOFError()

    async def call_tool(
        self, client: Client, name: str, arguments: Json | None, progress: ProgressFnT | None
    ) -> types.CallToolResult:
        """Call a tool, within the limits on its total and its idle time."""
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
        """Return how long a tool call may take, in all and without progress."""
        own, settings = self._server.config.get("timeout"), self._settings
        if isinstance(own, int | float) and own >= 1000:
            return own / 1000, inf
        if settings.request_timeout is not None:
            return settings.request_timeout, settings.idle_timeout or inf
        if settings.idle_timeout is not None:
            return _CALL_SECONDS, settings.idle_timeout or inf
        return _CALL_SECONDS, _REMOTE_IDLE_SECONDS if self._server.url else _IDLE_SECONDS

    def _restart(self, *calls: anyio.CancelScope) -> None:
        """Restart these calls' idle timers. They stand still while a person is being asked."""
        for call in calls:
            idle = inf if self._open_questions else self._idle_limits.get(call, inf)
            call.deadline = anyio.current_time() + idle

    def end(self, why: BaseException) -> None:
        self.end_reason = self.end_reason or why
        self._wakeup.set()

    async def _open_transport(self, stack: AsyncExitStack) -> Any:
        """Return what the SDK's client connects to: message streams, or an in-process server."""
        server = self._server
        await anyio.to_thread.run_sync(server.prepare)
        url = server.url or ""
        headers = await _headers(server, self._folder) if url else {}
        if server.transport != "capabilities":
            self.stage = "connection"
        if server.transport == "in-process":
            return server.instance
        if server.transport == "stdio":
            return self._watched(_run_server(server, self._folder, self.stderr))
        if server.transport == "ws":
            return self._watched(self._websocket(url, headers))
        http = http_client(
            self._home,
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
        if self._auth and "authorization" not in http.headers:
            http.auth = await self._auth(self._settings.open_url)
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
        """Wrap a transport to notice when it ends, which the SDK does not say of an idle one."""
        sink, incoming = anyio.create_memory_object_stream[SessionMessage]()

        async def pump(source: Any) -> None:
            with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in source:
                    # Anything else is a line of noise.
                    if isinstance(item, SessionMessage):
                        await sink.send(item)
            self.is_closed = True
            self._wakeup.set()

        with sink, incoming:
            async with transport as (source, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(pump, source)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _websocket(self, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
        """Yield message streams over a WebSocket, a transport that the SDK lacks."""
        from websockets import ConnectionClosed, InvalidStatus, Subprotocol
        from websockets.asyncio.client import connect

        class Unredirected(connect):
            """Follows no redirect, which would carry the declared headers to another origin."""

            def process_redirect(self, exc: Exception) -> Exception:
                return exc

        is_secure = url.lower().startswith("wss:")
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

        async def receive() -> AsyncIterator[SessionMessage]:
            with suppress(ConnectionClosed):
                async for frame in socket:
                    try:
                        message = types.jsonrpc_message_adapter.validate_json(frame, by_name=False)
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
                socket = await Unredirected(
                    url,
                    ssl=trusted_certificates(self._home) if is_secure else None,
                    proxy=True if is_secure or not is_loopback(url) else None,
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

    async def _follow(self, client: Client, announce: Callable[[ServerListing], None]) -> None:
        """Read the server's lists again whenever they change, until the session ends."""
        while True:
            await self._wakeup.wait()
            self._wakeup = anyio.Event()
            if self.end_reason or self.is_closed:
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
        """Keep open the stream on which list changes come, from protocol 2026-07-28 on."""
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

    def _client(self, target: Any, mode: str) -> Client:
        return Client(
            target,
            mode=mode,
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
        """Return the caller's answer to a question, with defaults for the fields left out."""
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


async def _read_listing(client: Client, server: Server, known: ServerListing) -> ServerListing:
    """Read all that a server offers. Only its tools must be readable.

    Any other list that fails stays as it was `known`.
    """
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
            errors[kind] = server.describe(error)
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
    """Read every page of a list. A repeated cursor ends it, and a repeated item counts once."""
    items: dict[str, Any] = {}
    cursor, seen = None, set[str]()
    for _ in range(_MOST_PAGES):
        try:
            page = await request(cursor=cursor)
        except MCPError as error:
            # Many servers announce resources, and answer only one of the two lists.
            if error.code == types.METHOD_NOT_FOUND:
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


class Tail:
    """The end of what a program has written to stderr."""

    def __init__(self) -> None:
        self._data = b""

    def drain(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(64 * 1024):
                self._data = (self._data + chunk)[-_TAIL_BYTES:]

    @property
    def text(self) -> str:
        text = self._data.decode(errors="replace")
        # A line that was cut could begin with the end of a secret.
        return text.partition("\n")[2] if len(self._data) == _TAIL_BYTES else text


def last_lines(text: str) -> tuple[str, ...]:
    return tuple(line.rstrip() for line in text.splitlines() if line.strip())[-_TAIL_LINES:]


@asynccontextmanager
async def _run_server(server: Server, folder: Path, tail: Tail) -> AsyncIterator[Any]:
    """Start a stdio server and yield its streams. Its stderr goes to `tail`."""
    line, environment, folder = server.launch(folder)
    program, *arguments = _supervised(line)
    launch = StdioServerParameters(command=program, args=arguments, env=environment, cwd=folder)
    reading, writing = os.pipe()
    reader = threading.Thread(target=tail.drain, args=[reading], daemon=True)
    reader.start()
    try:
        with open(writing, "w") as stderr:
            async with stdio_client(launch, stderr) as streams:
                stderr.close()
                yield streams
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(reader.join, 0.2)


def http_client(home: Home, **options: Any) -> httpx2.AsyncClient:
    """Return an HTTP client that uses the user's certificates and proxies."""
    return httpx2.AsyncClient(verify=trusted_certificates(home), mounts=_DIRECT, **options)


def trusted_certificates(home: Home) -> ssl.SSLContext:
    try:
        return tls_context(home)
    except Invalid as error:
        fix = "check `PLUGMAN_CA_BUNDLE` and your `config.toml`"
        raise Failure("connection", error.message, fix) from None


async def _headers(server: Server, folder: Path) -> dict[str, str]:
    """Return a server's declared headers, with those that its `headersHelper` prints.

    A plugin's or a project's helper is not given the user's secrets.
    """
    declared: dict[str, str] = server.config.get("headers", {})
    if not (helper := server.config.get("headersHelper")):
        return declared
    is_foreign = server.scope in ("plugin", "project")
    inherited = safe_environment().items()
    environment = {k: v for k, v in inherited if not (is_foreign and is_secret_name(k))}
    environment |= server.variables
    environment["CLAUDE_CODE_MCP_SERVER_NAME"] = server.name
    environment["CLAUDE_CODE_MCP_SERVER_URL"] = server.redact(server.url or "")
    fix = f"fix the `headersHelper` in {server.origin}"
    with anyio.move_on_after(_HELPER_SECONDS):
        done = await anyio.run_process(
            helper if sys.platform == "win32" else _supervised(["/bin/sh", "-c", helper]),
            stdin=subprocess.DEVNULL,
            check=False,
            cwd=server.variables.get("CLAUDE_PLUGIN_ROOT", folder),
            env=environment,
            start_new_session=True,
        )
        try:
            printed = parse_json_object(done.stdout, "its output")
        except Invalid:
            stderr = last_lines(done.stderr.decode(errors="replace"))
            cause = "its `headersHelper` did not print a JSON object"
            raise Failure("discovery", cause, fix, stderr) from None
        return declared | {name: str(value).strip() for name, value in printed.items()}
    raise Failure("discovery", f"its `headersHelper` took over {_HELPER_SECONDS} s", fix)


def _supervised(line: list[str]) -> list[str]:
    """Return a command line that runs this one under `supervisor.py`."""
    # On Windows the SDK puts a server in a job object, to the same effect.
    if sys.platform == "win32":
        return line
    supervisor = Path(__file__).with_name("supervisor.py")
    return [sys.executable, "-I", "-S", str(supervisor), str(os.getpid()), *line]
