"""The programs that a server's declaration names: the server itself, and its headers helper."""

import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from mcp import StdioServerParameters, stdio_client

from plugman.model.documents import parse_json_object
from plugman.model.errors import Invalid
from plugman.runtime.hub.diagnostics import Failure
from plugman.runtime.servers import Server, is_secret_name
from plugman.system.programs import find_program, invocation, safe_environment

_TAIL_BYTES = 8192
_TAIL_LINES = 10
_HELPER_SECONDS = 10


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
async def run_server(server: Server, folder: Path, tail: Tail) -> AsyncIterator[Any]:
    environment = {**safe_environment(), **server.variables, **server.config.get("env", {})}
    folder = folder / str(server.config.get("cwd", ""))
    line, environment = invocation(_located(server, folder, environment), environment)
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


async def helper_headers(server: Server, folder: Path) -> dict[str, str]:
    """What its `headersHelper` prints. Someone else's helper is not given the user's secrets."""
    if not (helper := server.config.get("headersHelper")):
        return {}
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
        return {name: str(value).strip() for name, value in printed.items()}
    raise Failure("discovery", f"its `headersHelper` took over {_HELPER_SECONDS} s", fix)


def _located(server: Server, folder: Path, environment: dict[str, str]) -> list[str]:
    command, *arguments = server.command_line
    is_path = bool(os.path.dirname(command))
    name = str(folder.absolute() / command) if is_path else command
    program = find_program(name, environment.get("PATH"))
    if program is None:
        fix = "check that it exists and is executable" if is_path else "install it, on `PATH`"
        raise Failure("discovery", f"the program `{command}` was not found", fix)
    return [program, *arguments]


def _supervised(line: list[str]) -> list[str]:
    # On Windows the SDK puts a server in a job object, to the same effect.
    if sys.platform == "win32":
        return line
    supervisor = Path(__file__).with_name("supervisor.py")
    return [sys.executable, "-I", "-S", str(supervisor), str(os.getpid()), *line]
