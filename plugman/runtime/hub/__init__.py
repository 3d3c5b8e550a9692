"""Connections to MCP servers, through the official SDK. This needs the extra `plugman[runtime]`.

`Hub` holds a project's connections. The modules below it are:

    connection    one server's state, its reconnection, and requests to it
    session       one attempt: the transport, the handshake and the server's lists
    supervisor    the script that stops a server when plugman ends
    capabilities  HTTP capability plugins, as in-process servers
    oauth         signing in
    gateway       one server that offers all the others
"""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

import anyio
from mcp import types

from plugman.plugin.markdown import Markdown
from plugman.runtime.hub.capabilities import parse_command
from plugman.runtime.hub.connection import Connection
from plugman.runtime.hub.session import Settings
from plugman.runtime.servers import Server
from plugman.runtime.skills import Rendered, Skill, Skills, split_arguments
from plugman.system.errors import PlugmanError, did_you_mean

__all__ = ["Connection", "Hub", "Settings", "text_of"]

# With no handler, Python would print a traceback for each stray line that a server writes.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Hub:
    """A project's connections, by server name."""

    def __init__(self, find_server: Callable[[str], Server], skills: Callable[[], Skills]) -> None:
        self._find_server = find_server
        self._project_skills = skills
        self._connections: dict[str, Connection] = {}

    @asynccontextmanager
    async def open(self, connections: Iterable[Connection], *, wait: bool) -> AsyncIterator["Hub"]:
        """Start the connections in parallel, and close them all on exit."""
        self._connections = {each.name: each for each in connections}
        try:
            async with anyio.create_task_group() as tasks:
                for connection in self:
                    if connection.state == "pending":
                        tasks.start_soon(connection.run)
                if wait:
                    await self.tried()
                yield self
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            # The caller's own exception should reach it as it was raised.
            if len(group.exceptions) == 1:
                raise group.exceptions[0] from group.exceptions[0].__cause__
            raise

    def __iter__(self) -> Iterator[Connection]:
        return iter(self._connections.values())

    def __getitem__(self, name: str) -> Connection:
        whole = self._find_server(name).name
        if whole not in self._connections:
            raise PlugmanError(f"`{whole}` was not started", "name it in the call to `connect`")
        return self._connections[whole]

    async def tried(self) -> None:
        """Wait until each server has been tried once."""
        for connection in self:
            await connection.tried()

    @property
    def skills(self) -> Skills:
        """The project's skills, then the prompts of the servers that are connected now."""
        prompts = [_as_skill(name, prompt) for name, (_, prompt) in self._prompts().items()]
        return Skills([*self._project_skills(), *prompts])

    async def render(
        self,
        name: str,
        arguments: str | Sequence[str] = "",
        variables: Mapping[str, str] | None = None,
    ) -> Rendered:
        """Return a skill's prompt as `Skill.render` does, or ask its server for an MCP prompt."""
        skill = self.skills[name]
        if skill.source != "mcp":
            return skill.render(arguments, variables)
        connection, prompt = self._prompts()[skill.name]
        names = [each.name for each in prompt.arguments or ()]
        words = split_arguments(arguments)[1]
        # The last argument takes whatever is left, so a sentence needs no quotes.
        if len(words) > len(names):
            words[len(names) - 1 :] = [" ".join(words[len(names) - 1 :])]
        result = await connection.get_prompt(prompt.name, dict(zip(names, words, strict=False)))
        return Rendered(prompt="\n\n".join(text_of(each.content) for each in result.messages))

    async def run_command(self, line: str) -> types.CallToolResult:
        """Run a capability plugin's slash command: `/git status` calls the tool `git.status`."""
        name, _, rest = line.strip().removeprefix("/").partition(" ")
        known = {
            command: connection
            for connection in reversed(list(self))
            if connection.server.transport == "capabilities"
            for command in connection.server.config.get("slash_commands", ())
        }
        if name not in known:
            raise PlugmanError(f"no plugin has the command `/{name}`", *did_you_mean(name, known))
        connection = known[name]
        command = connection.server.config["slash_commands"][name]
        await connection.tried()
        connection.require_connected()
        return await connection.call_tool(*parse_command(command, rest, connection.offer.tools))

    def _prompts(self) -> dict[str, tuple[Connection, types.Prompt]]:
        """Return every server's prompts, by the names that Claude Code gives them."""
        return {
            connection.server.prompt_prefix + prompt.name: (connection, prompt)
            for connection in self
            for prompt in connection.offer.prompts
        }


def text_of(block: types.ContentBlock) -> str:
    """Return a block of a result as text, or a placeholder if it has none."""
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri})"
    return str(getattr(getattr(block, "resource", block), "text", f"({block.type})"))


def _as_skill(name: str, prompt: types.Prompt) -> Skill:
    hint = " ".join(f"<{a.name}>" if a.required else f"[{a.name}]" for a in prompt.arguments or ())
    fields = {"description": prompt.description or "", "argument-hint": hint}
    return Skill(name=name, source="mcp", kind="prompt", markdown=Markdown(fields, ""))
