"""The connection to one MCP server: its state, its reconnection, and requests to it."""

import base64
import json
import mimetypes
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError

from plugman.model.digest import sha256
from plugman.runtime.hub.session import ServerListing, Session, Settings, last_lines
from plugman.runtime.servers import Failure, Server, Stage, State, Trouble
from plugman.store.home import OWN_AUTHORITY, Home
from plugman.system.errors import Invalid, PlugmanError, Unreachable, causes_of
from plugman.system.files import write_file

if TYPE_CHECKING:
    from plugman.runtime.hub.oauth import OAuthClient

_KEEP_SECONDS = 7 * 86400
_PREVIEW_CHARACTERS = 2000

_Contents = types.TextResourceContents | types.BlobResourceContents
_T = TypeVar("_T")
_NEWER_PROTOCOL_ONLY = (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND)


class Connection:
    """One server's connection, which is reopened when it is lost."""

    def __init__(
        self, server: Server, home: Home, folder: Path, settings: Settings, roots: Sequence[Path]
    ) -> None:
        if settings.offline and server.state == "pending" and server.is_remote:
            server = server.blocked("disabled", "plugman is offline", "run without `--offline`")
        self.server = server
        self.name = server.name
        self.state: State = server.state
        self.trouble = server.trouble
        """None while it is connected, or being tried for the first time."""
        self.offer = ServerListing()
        """Its tools, prompts and resources. They are kept while it reconnects."""
        self._settings = settings
        self._oauth = _oauth_client(server, home)
        auth = self._oauth.auth if self._oauth else None
        self._new_session = partial(Session, server, home, folder, roots, settings, auth)
        limit = settings.result_characters
        self._results = None if limit is None else _LargeResults(home, limit)
        self._session: Session | None = None
        self._changed = anyio.Event()
        # Older servers may hang or exit on the newer protocol's first request; over HTTP none does.
        self._mode = "auto" if server.transport == "http" else "legacy"

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any] | None = None,
        *,
        progress: ProgressFnT | None = None,
    ) -> types.CallToolResult:
        """Call a tool, never repeating a call that may have run. Its failure is in the result."""
        result = await self._request(
            lambda session, client: session.call_tool(client, name, arguments, progress),
            is_safe=False,
        )
        return self._results.of_tool(result) if self._results else result

    async def get_prompt(
        self, name: str, arguments: dict[str, str] | None = None
    ) -> types.GetPromptResult:
        return await self._request(
            lambda _, client: client.get_prompt(name, arguments), is_safe=True
        )

    async def read_resource(self, uri: str) -> types.ReadResourceResult:
        result = await self._request(lambda _, client: client.read_resource(uri), is_safe=True)
        return self._results.of_resource(result) if self._results else result

    async def tried(self) -> None:
        """Wait for the outcome of the first attempt."""
        while self.state == "pending" and self.trouble is None:
            await self._changed.wait()

    def require_connected(self) -> None:
        if self.state != "connected":
            stage, cause, fix, stderr = self.trouble or ("connection", "it is starting", "wait", ())
            message = f"`{self.name}` is not connected ({self.state}, at {stage}): {cause}"
            raise Unreachable(message, fix, details=stderr)

    def summary(self) -> dict[str, Any]:
        """Return its state as JSON, with no secret in it."""
        server, offer = self.server, self.offer
        return {
            "name": self.name,
            "state": self.state,
            "scope": server.scope,
            "transport": server.transport,
            "tools": [each.name for each in offer.tools],
            "prompts": [each.name for each in offer.prompts],
            "resources": [each.uri for each in offer.resources],
            **({"errors": offer.errors} if offer.errors else {}),
            **({"provider": server.provider} if server.provider else {}),
            **(self.trouble._asdict() if self.trouble else {}),
        }

    async def run(self) -> None:
        """Connect, and reconnect until the retries run out. The hub runs this."""
        settings, failures = self._settings, 0
        while True:
            await self._wait_for_sign_in()
            began = anyio.current_time()
            session, error = await self._attempt()
            lasted = anyio.current_time() - began > settings.longest_backoff
            if session.client and (session.has_served or lasted):
                failures = 0
            state, trouble = _diagnose(
                self.server, self._oauth, session.stage, error, session.status
            )
            if state == "pending" and failures >= settings.reconnects:
                state = "failed"
            is_noted = self._oauth and await self._oauth.note_refusal(error)
            stderr = last_lines(self.server.redact(session.stderr.text))
            self._set_state(state, trouble._replace(stderr=trouble.stderr or stderr))
            if state == "pending":
                if failures or not isinstance(error, SessionNotFoundError):
                    pause = settings.first_backoff * 2**failures
                    await anyio.sleep(min(pause, settings.longest_backoff))
                failures += 1
            elif settings.open_url or not is_noted:
                return

    async def _wait_for_sign_in(self) -> None:
        """Leave a server that wants a sign-in alone, until there is one or time has passed."""
        cause = "it asked for a sign-in within the last 15 minutes"
        oauth = None if self._settings.open_url else self._oauth
        while oauth and await oauth.is_known_to_be_needed():
            if self.state != "needs-auth":
                self._set_state("needs-auth", Trouble("connection", cause, self.server.login_hint))
            await anyio.sleep(self._settings.first_backoff * 2)

    async def _attempt(self) -> tuple[Session, BaseException]:
        """Run one session to its end, and return it with the reason that it ended."""
        session = self._session = self._new_session()
        try:
            error = await session.run(self._mode, self._announce)
        except Exception as raised:  # noqa: BLE001 - whatever one server does, the others go on
            error = session.end_reason or self._innermost(raised)
        is_refusal = isinstance(error, MCPError) and error.code in _NEWER_PROTOCOL_ONLY
        if is_refusal and self._mode == "legacy" and not session.client:
            self._mode = "auto"
            return await self._attempt()
        return session, error

    def _announce(self, offer: ServerListing) -> None:
        if (self.state, self.offer) != ("connected", offer):
            self.offer = offer
            self._set_state("connected", None)

    def _set_state(self, state: State, trouble: Trouble | None) -> None:
        if state not in ("connected", "pending"):
            self.offer = ServerListing()
        if trouble:
            redact = self.server.redact
            trouble = trouble._replace(cause=redact(trouble.cause), fix=redact(trouble.fix))
        self.state, self.trouble = state, trouble
        self._changed.set()
        self._changed = anyio.Event()
        self._settings.on_change(self.name)

    async def _ready(self) -> tuple[Session, Client]:
        """Return the live session, waiting for a first attempt or a reconnection."""
        with anyio.move_on_after(self._settings.answer_timeout):
            while True:
                session = self._session
                if self.state == "connected" and session and session.client:
                    if not (session.end_reason or session.is_closed):
                        return session, session.client
                elif self.state != "pending" or (self.trouble and self.offer == ServerListing()):
                    break
                await self._changed.wait()
        self.require_connected()
        raise Unreachable(f"`{self.name}` did not reconnect in time", "try again")

    async def _request(
        self,
        send: Callable[[Session, Client], Awaitable[_T]],
        *,
        is_safe: bool,
        is_retry: bool = False,
    ) -> _T:
        """Send a request. After a lost connection, resend it once if that cannot do harm."""
        session, client = await self._ready()
        try:
            result = await send(session, client)
        except Exception as raised:  # noqa: BLE001 - the SDK has no one class for a bad answer
            error = self._innermost(raised)
            # A server that does not know the connection's id has not run the request.
            is_expired = isinstance(error, SessionNotFoundError)
            is_lost = (
                is_expired or session.is_id_refused or isinstance(error, ConnectionClosedError)
            )
            if is_lost or session.status == 401:
                session.end(error)
            if not is_retry and (is_expired or (is_lost and is_safe)):
                return await self._request(send, is_safe=is_safe, is_retry=True)
            if self._oauth:
                await self._oauth.note_refusal(error)
            raise self._explained(error, is_safe) from error
        session.has_served = True
        return result

    def _explained(self, error: BaseException, is_safe: bool) -> PlugmanError:
        """Return the error to show for a failed request."""
        details = () if is_safe else ("the tool may have run, so it was not called again",)
        if self._oauth and self._oauth.diagnose(error):
            cause = self.server.describe(error)
            return Unreachable(f"`{self.name}` refused: {cause}", self.server.login_hint)
        if isinstance(error, RequestTimeoutError | TimeoutError):
            hint = "give the server a longer `timeout`, in milliseconds"
            return Unreachable(f"`{self.name}` did not answer in time", hint, details=details)
        if isinstance(error, ConnectionClosedError):
            hint = "see `plugman mcp list`"
            return Unreachable(f"the connection to `{self.name}` was lost", hint, details=details)
        return PlugmanError(f"`{self.name}` answered with an error: {self.server.describe(error)}")

    def _innermost(self, error: BaseException) -> BaseException:
        """Return the failure that the SDK's task groups have wrapped in layers."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = error.__cause__
        return cause if cause and self._oauth and self._oauth.diagnose(cause) else error


def _oauth_client(server: Server, home: Home) -> "OAuthClient | None":
    """Return a client if the server's transport can use OAuth, which is slow to import."""
    if server.transport not in ("http", "sse"):
        return None
    from plugman.runtime.hub.oauth import OAuthClient

    return OAuthClient(server, home)


def _diagnose(
    server: Server,
    oauth: "OAuthClient | None",
    stage: Stage,
    error: BaseException,
    status: int | None,
) -> tuple[State, Trouble]:
    """Return the state and trouble that an error means. `pending` is worth a retry.

    `status` is that of the server's last HTTP answer.
    """
    if isinstance(error, Failure):
        return "failed", error.trouble
    if isinstance(error, PlugmanError):
        return "failed", Trouble(stage, error.message, f"tell the author of {server.origin}")
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes_of(error)):
        cause = "its certificate is not trusted, has expired or is for another name"
        return "failed", Trouble(stage, cause, OWN_AUTHORITY)
    if oauth and (diagnosis := oauth.diagnose(error)):
        return diagnosis
    if status in (401, 403):
        fix = f"check the credentials that {server.origin} gives it"
        return "needs-auth", Trouble(stage, f"it refused the credentials (HTTP {status})", fix)
    fix = f"check that {server.url} is right and that the server is up"
    if server.url is None:
        fix = "see what it wrote to stderr, or run its command by hand"
    if isinstance(error, TimeoutError | RequestTimeoutError | httpx2.TimeoutException):
        cause = "it did not answer in time"
        fix += "; `MCP_TIMEOUT` (in milliseconds) gives a slow one longer to start"
    elif status is not None and status >= 400:
        cause = f"it answered with HTTP {status}"
    elif isinstance(error, ConnectionClosedError | EOFError):
        cause = "it closed the connection"
    else:
        cause = server.describe(error)
    return "pending", Trouble(stage, cause, fix)


@contextmanager
def signing_in(server: Server, home: Home) -> Iterator["OAuthClient"]:
    """Yield a server's OAuth client, and turn its failures into errors that give a fix."""
    from mcp.client.oauth import OAuthError

    if not (server.url and (client := _oauth_client(server, home))):
        raise PlugmanError("only an `http` or `sse` server with a URL uses OAuth")
    try:
        yield client
    except (OAuthError, Failure) as error:
        _, (_, cause, fix, _) = _diagnose(server, client, "connection", error, None)
        fix = "check its URL and `oauth`, then try again" if fix == server.login_hint else fix
        raise PlugmanError(server.redact(cause), fix) from None


class _LargeResults:
    """Saves binary and very long parts of a result to files, so they do not swamp a model."""

    def __init__(self, home: Home, characters: int) -> None:
        self._folder = home.path / "results"
        self._characters = characters

    def of_tool(self, result: types.CallToolResult) -> types.CallToolResult:
        content = list(map(self._of_block, result.content))
        texts = [text for block in content if (text := _text_of(block))]
        if sum(map(len, texts)) > self._characters:
            rest = [block for block in content if not _text_of(block)]
            content = [types.TextContent(text=self._of_text("\n".join(texts))), *rest]
        structured = result.structured_content
        if structured is not None and len(text := json.dumps(structured)) > self._characters:
            path, structured = self._save(text.encode(), "application/json"), None
            content.append(types.TextContent(text=f"Saved the structured result to {path}"))
        return result.model_copy(update={"content": content, "structured_content": structured})

    def of_resource(self, result: types.ReadResourceResult) -> types.ReadResourceResult:
        return result.model_copy(update={"contents": list(map(self._of_part, result.contents))})

    def _of_block(self, block: types.ContentBlock) -> types.ContentBlock:
        if isinstance(block, types.ImageContent | types.AudioContent):
            return types.TextContent(text=self._of_binary(block.data, block.mime_type))
        if isinstance(block, types.EmbeddedResource):
            return block.model_copy(update={"resource": self._of_part(block.resource)})
        return block

    def _of_part(self, part: _Contents) -> _Contents:
        if isinstance(part, types.BlobResourceContents):
            text = self._of_binary(part.blob, part.mime_type)
        elif (text := self._of_text(part.text)) == part.text:
            return part
        return types.TextResourceContents(uri=part.uri, mime_type="text/plain", text=text)

    def _of_text(self, text: str) -> str:
        if len(text) <= self._characters:
            return text
        path = self._save(text.encode(errors="replace"), "text/plain")
        preview = text[: min(_PREVIEW_CHARACTERS, self._characters)]
        return f"Saved {len(text):,} characters to {path}\nIt begins:\n{preview}"

    def _of_binary(self, encoded: str, kind: str | None) -> str:
        try:
            data = base64.b64decode(encoded + "==")
        except ValueError:
            raise Invalid("the server's result has binary data that is not base64") from None
        return f"Saved {len(data):,} bytes of {kind or 'binary data'} to {self._save(data, kind)}"

    def _save(self, data: bytes, kind: str | None) -> Path:
        """Write the data to a private file, and delete those that are over a week old."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in self._folder.iterdir():
            with suppress(OSError):
                if old.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    old.unlink()
        suffix = mimetypes.guess_extension((kind or "").partition(";")[0]) or ".bin"
        path = self._folder / f"{sha256([data])[:16]}{suffix}"
        write_file(path, data, private=True)
        path.touch()
        return path


def _text_of(block: object) -> str:
    return getattr(getattr(block, "resource", block), "text", "")
