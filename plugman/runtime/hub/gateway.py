"""The gateway: one MCP server with every server's tools, prompts and resources.

Skills are offered as prompts for the user, and as one tool for the model.
"""

import asyncio
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any, cast

import anyio
from mcp import MCPError, types
from mcp.server import NotificationOptions, ServerRequestContext, subscriptions
from mcp.server import Server as McpServer
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from plugman import __version__
from plugman.model.digest import fingerprint
from plugman.runtime import Runtime
from plugman.runtime.hub import Connection, Hub, Settings
from plugman.runtime.hub.capabilities import text_result, user_prompt
from plugman.runtime.hub.session import LONGEST_DESCRIPTION, ServerListing
from plugman.runtime.skills import Skills
from plugman.system.errors import PlugmanError
from plugman.system.text import shorten

_SCHEME = "plugman://"
# Model APIs refuse a longer tool name.
_LONGEST_NAME = 64
_Context = ServerRequestContext[Any]
_Outcome = types.CallToolResult | types.InputRequiredResult
_Ask = Callable[[types.ElicitRequestParams], Awaitable[types.ElicitResult]]
_KEY = "question"
_INSTRUCTIONS_TOOL = types.Tool(
    name="instructions",
    description="Read each server's whole instructions. Call this before you first use its tools.",
    input_schema={"type": "object"},
    annotations=types.ToolAnnotations(read_only_hint=True),
)
_SKILL_HELP = (
    "Load a skill: instructions for one kind of task, which you should then follow. "
    "Call this first whenever a skill fits the task. With no name, it lists the skills more fully."
    "\n\n"
)
_SKILL_TOOL = types.Tool(
    name="skill",
    input_schema={
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The skill's name"},
            "arguments": {"type": "string", "description": "What the user would type after it"},
        },
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class Names:
    """Gives each server's tools, prompts and resources a unique prefix, and takes it off again."""

    def __init__(self, servers: Iterable[str]) -> None:
        plain = {
            server: "_".join(re.findall(r"[A-Za-z0-9-]+", server.removeprefix("plugin:")))
            for server in servers
        }
        uses = Counter(plain.values())
        self._prefixes = {
            server: prefix if uses[prefix] == 1 and prefix else f"{prefix or 's'}_{_tag(server)}"
            for server, prefix in plain.items()
        }
        self._servers = {prefix: server for server, prefix in self._prefixes.items()}
        self._servers |= {_tag(server): server for server in plain}

    def name(self, server: str, original: str) -> str:
        name = f"{self._prefixes[server]}__{original}"
        return name if len(name) <= _LONGEST_NAME else f"{_tag(server)}__{original}"

    def uri(self, server: str, original: str) -> str:
        return f"{_SCHEME}{self._prefixes[server]}/{original}"

    def of_name(self, name: str) -> tuple[str | None, str]:
        """Return the server that a prefixed name belongs to, and the original name."""
        prefix, _, original = name.partition("__")
        return self._servers.get(prefix), original

    def of_uri(self, uri: str) -> tuple[str | None, str]:
        prefix, _, original = uri.removeprefix(_SCHEME).partition("/")
        return self._servers.get(prefix), original


def _tag(server: str) -> str:
    return fingerprint(server, 8)


class _PendingCall:
    """A call that goes on between the client's requests."""

    def __init__(self) -> None:
        self.questions = asyncio.Queue[types.ElicitRequestParams | None]()
        """Each question, then None when the call is over."""
        self.answers = asyncio.Queue[types.ElicitResult]()
        self.task: asyncio.Task[types.CallToolResult]
        self._turn = asyncio.Lock()

    async def ask(self, question: types.ElicitRequestParams) -> types.ElicitResult:
        async with self._turn:
            self.questions.put_nowait(question)
            return await self.answers.get()


class Relay:
    """Passes a server's questions for the user on to the gateway's client.

    A client of the older protocol is asked directly. From 2026-07-28 on, the question is the call's
    result and the answer comes in a second request, so the server's call is kept waiting meanwhile.
    """

    def __init__(self) -> None:
        self._handlers = defaultdict[str, list[_Ask]](list)
        self._waiting: dict[str, _PendingCall] = {}

    async def elicit(self, server: str, question: types.ElicitRequestParams) -> types.ElicitResult:
        """Ask through the server's latest call, since a question does not name its own."""
        if not self._handlers[server]:
            return types.ElicitResult(action="cancel")
        return await self._handlers[server][-1](question)

    async def call(
        self,
        context: _Context,
        request: types.CallToolRequestParams,
        server: str,
        call: Callable[[], Awaitable[types.CallToolResult]],
    ) -> _Outcome:
        """Make a call, or resume one, and return its result or its next question."""
        session = context.session

        async def asking(ask: _Ask) -> types.CallToolResult:
            self._handlers[server].append(ask)
            try:
                return await call()
            finally:
                self._handlers[server].remove(ask)

        async def ask_directly(question: types.ElicitRequestParams) -> types.ElicitResult:
            # The server's own `_meta` describes its connection, not the client's.
            asked = types.ElicitRequest(params=question.model_copy(update={"meta": None}))
            return await session.send_request(asked, types.ElicitResult)

        if not (session.client_capabilities and session.client_capabilities.elicitation):
            return await call()
        if session.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return await asking(ask_directly)
        if request.request_state is not None:
            return await self._next_of(self._answered(request))
        pending = _PendingCall()
        pending.task = asyncio.create_task(asking(pending.ask))
        pending.task.add_done_callback(lambda _: pending.questions.put_nowait(None))
        return await self._next_of(pending)

    def _answered(self, request: types.CallToolRequestParams) -> _PendingCall:
        """Hand the client's answer to the call that waits for it, and return that call."""
        if (pending := self._waiting.pop(request.request_state or "", None)) is None:
            raise MCPError(types.INVALID_PARAMS, "no call is waiting for this answer")
        answer = (request.input_responses or {}).get(_KEY)
        if not isinstance(answer, types.ElicitResult):
            answer = types.ElicitResult(action="cancel")
        pending.answers.put_nowait(answer)
        return pending

    async def _next_of(self, pending: _PendingCall) -> _Outcome:
        """Wait for the call's next question or its result."""
        try:
            question = await pending.questions.get()
        except asyncio.CancelledError:
            pending.task.cancel()
            raise
        if question is None:
            return pending.task.result()
        self._waiting[state := secrets.token_hex(16)] = pending
        requests: dict[str, Any] = {_KEY: types.ElicitRequest(params=question)}
        return types.InputRequiredResult(input_requests=requests, request_state=state)


async def serve(
    runtime: Runtime, settings: Settings, startup_wait: float, report: Callable[[Connection], None]
) -> None:
    """Speak MCP on stdin and stdout until the client leaves.

    The handshake waits `startup_wait` seconds at most for slow servers, which are announced later.
    """
    relay = Relay()
    changes, changed = anyio.create_memory_object_stream[str](float("inf"))
    # The client has limits of its own, and may not be able to read this machine's files.
    settings = replace(
        settings, result_characters=None, elicit=relay.elicit, on_change=changes.send_nowait
    )
    with changes, changed:
        async with runtime.connect(settings=settings, wait=False) as hub:
            gateway = Gateway(runtime, hub, relay, startup_wait)

            async def follow() -> None:
                async for name in changed:
                    report(hub[name])
                    await gateway.announce()

            for connection in hub:
                report(connection)
            async with _client_streams() as streams, anyio.create_task_group() as tasks:
                tasks.start_soon(follow)
                await gateway.run(*streams)
                tasks.cancel_scope.cancel()


async def serve_nothing() -> None:
    """Speak MCP on stdin and stdout, offering nothing."""
    server = McpServer[Any]("plugman", version=__version__)
    async with _client_streams() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


@asynccontextmanager
async def _client_streams() -> AsyncIterator[Any]:
    try:
        async with stdio_server() as streams:
            yield streams
    except* (BrokenPipeError, anyio.BrokenResourceError):
        # The client left without waiting for an answer.
        pass


class Gateway:
    """The MCP handlers, which pass each request on to the server that it names."""

    def __init__(self, runtime: Runtime, hub: Hub, relay: Relay, startup_wait: float) -> None:
        self._skills = runtime.skills
        self._hub = hub
        self._relay = relay
        self._names = Names(each.name for each in hub)
        self._deadline = anyio.current_time() + startup_wait
        self._bus = subscriptions.InMemorySubscriptionBus()
        self._older_client: ServerSession | None = None
        self._announced: list[ServerListing] | None = None
        """The listings as they were last announced to the client."""
        self._instructed = ""
        """The instructions that the client was given in the handshake."""

    async def run(self, incoming: Any, outgoing: Any) -> None:
        """Answer the client on these streams until it leaves."""
        server = McpServer(
            "plugman",
            version=__version__,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=subscriptions.ListenHandler(self._bus),
        )
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._on_initialized
        )
        options = server.create_initialization_options(NotificationOptions(True, True, True))

        async def instruct(context: _Context, call_next: Any) -> Any:
            if context.method in ("initialize", "server/discover"):
                await self._wait_for_servers()
                # Clients cut longer instructions, which would hide the last servers' altogether.
                self._instructed = self._instructions(LONGEST_DESCRIPTION)
                server.instructions = options.instructions = self._instructed or None
            return await call_next(context)

        server.middleware.append(cast(Any, instruct))
        await server.run(incoming, outgoing, options)

    def _instructions(self, budget: int | None = None) -> str:
        """Join the servers' instructions. If they exceed the budget, each gets an equal share."""
        parts = [
            f"## {self._names.name(each.name, '*')}\n{each.offer.instructions}"
            for each in self._hub
            if each.offer.instructions
        ]
        if budget and len("\n\n".join(parts)) > budget:
            parts = [shorten(part, budget // len(parts) - 2) for part in parts]
        return "\n\n".join(parts)

    async def _wait_for_servers(self) -> None:
        with anyio.CancelScope(deadline=self._deadline):
            await self._hub.tried()

    async def announce(self) -> None:
        """Tell the client if any server's lists have changed since it last heard."""
        if self._announced in (None, offers := [each.offer for each in self._hub]):
            return
        self._announced = offers
        await self._bus.publish(subscriptions.ToolsListChanged())
        await self._bus.publish(subscriptions.PromptsListChanged())
        await self._bus.publish(subscriptions.ResourcesListChanged())
        if client := self._older_client:
            await client.send_tool_list_changed()
            await client.send_prompt_list_changed()
            await client.send_resource_list_changed()

    async def _on_initialized(self, context: _Context, _: Any) -> None:
        self._older_client = context.session

    async def _offered(self, kind: str, key: str, rename: Callable[[str, str], str]) -> list[Any]:
        """Return every server's items of one kind, renamed for the client."""
        await self._wait_for_servers()
        self._announced = self._announced or [each.offer for each in self._hub]
        return [
            item.model_copy(update={key: rename(connection.name, getattr(item, key))})
            for connection in self._hub
            for item in getattr(connection.offer, kind)
        ]

    async def _list_tools(self, *_: Any) -> types.ListToolsResult:
        tools = await self._offered("tools", "name", self._names.name)
        if self._instructions() not in ("", self._instructed):
            tools.append(_INSTRUCTIONS_TOOL)
        # Clients cut a longer description, which would hide the last skills altogether.
        if listing := self._skills.listing(LONGEST_DESCRIPTION - len(_SKILL_HELP)).text:
            tools.append(_SKILL_TOOL.model_copy(update={"description": _SKILL_HELP + listing}))
        return types.ListToolsResult(tools=tools)

    async def _list_prompts(self, *_: Any) -> types.ListPromptsResult:
        prompts = await self._offered("prompts", "name", self._names.name)
        return types.ListPromptsResult(prompts=_skill_prompts(self._skills) + prompts)

    async def _list_resources(self, *_: Any) -> types.ListResourcesResult:
        return types.ListResourcesResult(
            resources=await self._offered("resources", "uri", self._names.uri)
        )

    async def _list_templates(self, *_: Any) -> types.ListResourceTemplatesResult:
        templates = await self._offered("resource_templates", "uri_template", self._names.uri)
        return types.ListResourceTemplatesResult(resource_templates=templates)

    async def _call_tool(self, context: _Context, request: types.CallToolRequestParams) -> _Outcome:
        wants_progress = "progress_token" in (context.meta or {})
        progress = context.session.report_progress if wants_progress else None

        async def call() -> types.CallToolResult:
            result = await connection.call_tool(name, request.arguments, progress=progress)
            content = [self._relinked(connection, block) for block in result.content]
            return result.model_copy(update={"content": content})

        try:
            if request.name == _INSTRUCTIONS_TOOL.name:
                return text_result(self._instructions())
            if request.name == _SKILL_TOOL.name:
                return _call_skill(self._skills, request.arguments or {})
            connection, name = self._owner(self._names.of_name, request.name)
            return await self._relay.call(context, request, connection.name, call)
        except PlugmanError as error:
            # A server's own protocol error, such as a request to open a URL, is the client's.
            if type(error.__cause__) is MCPError:
                raise error.__cause__ from None
            return text_result(_error_text(error), is_error=True)

    async def _get_prompt(
        self, _: Any, request: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        with _as_protocol_errors():
            if request.name in self._skills:
                line = (request.arguments or {}).get("arguments", "")
                return user_prompt(self._skills[request.name].render(line).prompt)
            connection, name = self._owner(self._names.of_name, request.name)
            return await connection.get_prompt(name, request.arguments)

    async def _read_resource(
        self, _: Any, request: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        with _as_protocol_errors():
            connection, uri = self._owner(self._names.of_uri, request.uri)
            result = await connection.read_resource(uri)
        contents = [self._relinked(connection, each) for each in result.contents]
        return result.model_copy(update={"contents": contents})

    def _owner(
        self, split: Callable[[str], tuple[str | None, str]], name: str
    ) -> tuple[Connection, str]:
        server, original = split(name)
        if server is None:
            raise MCPError(types.INVALID_PARAMS, f"nothing here is called `{name}`")
        return self._hub[server], original

    def _relinked(self, connection: Connection, item: Any) -> Any:
        """Return the item with its URI as the client must give it to the gateway."""
        if isinstance(item, types.EmbeddedResource):
            return item.model_copy(update={"resource": self._relinked(connection, item.resource)})
        if not hasattr(item, "uri") or item.uri.startswith(("https://", "http://")):
            return item
        return item.model_copy(update={"uri": self._names.uri(connection.name, item.uri)})


def _call_skill(skills: Skills, arguments: Mapping[str, Any]) -> types.CallToolResult:
    """Return the named skill's prompt, or the list of skills if none is named."""
    if not arguments.get("name"):
        listing = skills.listing()
        text = "\n".join([listing.text, *(f"- {name}" for name in listing.omitted)])
    elif (skill := skills[str(arguments["name"])]).model_invocable:
        text = skill.render(str(arguments.get("arguments") or "")).prompt
    else:
        raise PlugmanError(f"only the user may start `{skill.name}`")
    return text_result(text)


def _skill_prompts(skills: Skills) -> list[types.Prompt]:
    return [
        types.Prompt(
            name=skill.name,
            description=shorten(skill.description, LONGEST_DESCRIPTION),
            arguments=[types.PromptArgument(name="arguments", description=skill.argument_hint)],
        )
        for skill in skills
        if skill.user_invocable
    ]


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    try:
        yield
    except PlugmanError as error:
        code = getattr(error.__cause__, "code", types.INTERNAL_ERROR)
        raise MCPError(code, _error_text(error)) from None


def _error_text(error: PlugmanError) -> str:
    return "\n".join([error.message, *error.details, *(f"hint: {hint}" for hint in error.hints)])
