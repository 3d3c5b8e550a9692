"""Options for connections. Times are in seconds."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mcp.types import ElicitRequestParams, ElicitResult

OpenUrl = Callable[[str], Awaitable[object]]
Elicit = Callable[[str, ElicitRequestParams], Awaitable[ElicitResult]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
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

    @property
    def answer_timeout(self) -> float:
        """For every request but a tool call."""
        return 60 if self.request_timeout is None else self.request_timeout
