"""Passing a server's questions for the user on to the gateway's client.

A client of the older protocol is asked directly. From 2026-07-28 on, the question is the call's
result and the answer comes in a second request, so the server's call is kept waiting meanwhile.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

_Ask = Callable[[types.ElicitRequestParams], Awaitable[types.ElicitResult]]
_KEY = "question"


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
    def __init__(self) -> None:
        self._handlers = defaultdict[str, list[_Ask]](list)
        self._waiting: dict[str, _PendingCall] = {}

    async def elicit(self, server: str, question: types.ElicitRequestParams) -> types.ElicitResult:
        """A question does not say which call it belongs to, so it goes with the latest."""
        if not self._handlers[server]:
            return types.ElicitResult(action="cancel")
        return await self._handlers[server][-1](question)

    async def call(
        self,
        context: ServerRequestContext[Any],
        request: types.CallToolRequestParams,
        server: str,
        call: Callable[[], Coroutine[Any, Any, types.CallToolResult]],
    ) -> types.CallToolResult | types.InputRequiredResult:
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
        if (pending := self._waiting.pop(request.request_state or "", None)) is None:
            raise MCPError(types.INVALID_PARAMS, "no call is waiting for this answer")
        answer = (request.input_responses or {}).get(_KEY)
        if not isinstance(answer, types.ElicitResult):
            answer = types.ElicitResult(action="cancel")
        pending.answers.put_nowait(answer)
        return pending

    async def _next_of(
        self, pending: _PendingCall
    ) -> types.CallToolResult | types.InputRequiredResult:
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
