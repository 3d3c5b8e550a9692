"""The `mcp`, `serve` and `skills` commands, which show and use what the runtime loads."""

import dataclasses
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from plugman.cli.app import examples, project_command, project_group
from plugman.cli.terminal import Styled, Terminal, show_description, show_text
from plugman.context import ProjectState
from plugman.runtime import (
    Rendered,
    Skill,
    Skills,
    list_servers,
    opened,
    require_extra,
    while_connected,
)
from plugman.runtime.servers import Failure, Server, with_policy
from plugman.runtime.skills import BUDGET
from plugman.system.documents import Json, parse_json_object
from plugman.system.errors import Invalid, PlugmanError, Unreachable, UsageError, did_you_mean
from plugman.system.programs import become, safe_environment
from plugman.system.text import count

if TYPE_CHECKING:
    from plugman.runtime.hub import Connection, Hub

# Lists the projects that enclosing `serve` processes offer, so that none starts itself for ever.
_SERVING = "PLUGMAN_SERVING"
_COLOURS = {"connected": "green", "failed": "red", "disabled": "dim", "suppressed": "dim"}


@project_group("mcp")
def command() -> None:
    """Check and call the MCP servers that apply here."""


@command.command("list")
@examples("plugman mcp list --json")
def list_(state: ProjectState, terminal: Terminal) -> None:
    """Try each server once, and say how it went."""
    servers = list_servers(state)
    if terminal.wants_json:
        terminal.json({"servers": servers})
    elif servers:
        width = max(len(server["name"]) for server in servers)
        for server in servers:
            _show(terminal, server, width)
    else:
        terminal.note("no MCP servers; plugins and `.mcp.json` declare them")


@command.command("call")
@click.argument("server")
@click.argument("tool")
@click.option(
    "--args", metavar="JSON", default="{}", help="An object, or `-` to read it from stdin."
)
@examples('plugman mcp call plugin:deploy-kit:db query --args \'{"sql": "select 1"}\'')
def call(state: ProjectState, terminal: Terminal, server: str, tool: str, args: str) -> None:
    """Start one server and call a tool. Exits 1 if the tool reports an error."""
    text = sys.stdin.buffer.read() if args == "-" else args
    try:
        arguments = parse_json_object(text, "--args")
    except Invalid as error:
        raise UsageError(error.message, """write it like `--args '{"name": "value"}'`""") from None

    async def call_tool(hub: "Hub") -> tuple[Json, str]:
        from plugman.runtime.hub import text_of

        (connection := hub[server]).require_connected()
        if tool not in (names := [each.name for each in connection.offer.tools]):
            hints = did_you_mean(tool, names) or ("`plugman mcp list --verbose` shows its tools",)
            raise PlugmanError(f"`{connection.name}` has no tool `{tool}`", *hints)
        result = await connection.call_tool(tool, arguments)
        spelled = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        return spelled, "\n".join(map(text_of, result.content))

    with opened(state) as runtime:
        result, said = while_connected(state, runtime, call_tool, server)
    if terminal.wants_json:
        terminal.json(result)
    elif said or "structuredContent" not in result:
        show_text(terminal, said)
    else:
        show_text(terminal, json.dumps(result["structuredContent"], indent=2))
    if result.get("isError"):
        raise SystemExit(1)


@command.command("login")
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the URL to open.")
@examples("plugman mcp login plugin:linear:linear")
def login(state: ProjectState, terminal: Terminal, server: str, no_browser: bool) -> None:
    """Sign in to a server with OAuth. `MCP_CLIENT_SECRET` gives a registered app's secret."""

    async def open_url(url: str) -> None:
        import webbrowser

        terminal.note(f"to sign in, open {url}")
        if not no_browser:
            # `webbrowser` starts programs by bare name.
            os.environ.update(safe_environment())
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    name = _with_oauth(state, server, "sign in to", lambda client: client.sign_in(open_url))
    terminal.result({"server": name, "signed_in": True}, f"Signed in to `{name}`")


@command.command("logout")
@click.argument("server")
@examples("plugman mcp logout plugin:linear:linear")
def logout(state: ProjectState, terminal: Terminal, server: str) -> None:
    """Revoke and forget a server's tokens."""
    name = _with_oauth(state, server, "sign out of", lambda client: client.sign_out())
    terminal.result({"server": name, "signed_in": False}, f"Signed out of `{name}`")


def _with_oauth(
    state: ProjectState, name: str, verb: str, work: Callable[[Any], Awaitable[None]]
) -> str:
    """Run `work` on a server's OAuth client, and return the server's full name."""
    require_extra()
    import anyio

    from plugman.runtime.hub.connection import signing_in

    with opened(state) as runtime:
        server = runtime.server(name)
    with PlugmanError.prefixed(f"cannot {verb} `{server.name}`"):
        if state.offline and server.is_remote:
            raise PlugmanError("plugman is offline", "run without `--offline`")
        with signing_in(server, state.home) as client:
            anyio.run(work, client)
    return server.name


def _show(terminal: Terminal, server: Json, width: int) -> None:
    """Print a server's state, with what it offers or why it is not connected."""
    name, state = f"{server['name']:{width}}  ", server["state"]
    styled = Styled(state, _COLOURS.get(state, "yellow"))
    if state == "connected":
        sizes = (count(len(server[f"{kind}s"]), kind) for kind in ("tool", "prompt", "resource"))
        terminal.line(name, styled, f": {', '.join(sizes)}")
        for kind, cause in server.get("errors", {}).items():
            terminal.line(Styled(f"  cannot list its {kind.replace('_', ' ')}: {cause}", "yellow"))
        for tool in server["tools"] if terminal.verbose else ():
            terminal.line(f"  {tool}")
        return
    terminal.line(name, styled, f" at {server['stage']}: {server['cause']}")
    for line in server["stderr"]:
        terminal.line(Styled(f"  | {line}", "dim"))
    terminal.line("  ", Styled("fix:", "cyan"), f" {terminal.advice(server['fix'])}")


@project_command("serve")
@click.argument("name", metavar="[SERVER]", required=False)
@click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=5,
    metavar="SECONDS",
    show_default=True,
    help="How long the start waits for slow servers.",
)
def serve_command(state: ProjectState, terminal: Terminal, name: str, wait: float) -> None:
    """Offer every server and skill as one MCP server, on stdio.

    With SERVER, runs only that one, with its options and secrets.

    \b
    Examples, in a terminal and in any MCP client's configuration:
      claude mcp add team -- plugman serve
      {"mcpServers": {"team": {"command": "plugman", "args": ["serve", "--project", "DIR"]}}}
    """
    with opened(state) as runtime:
        if name:
            runtime.servers, runtime.skills = [_startable(state, runtime.server(name))], Skills([])
        _ = runtime.skills, runtime.servers
    if name and (server := runtime.servers[0]).transport == "stdio":
        server.prepare()
        with Failure.prefixed(f"cannot start `{name}`"):
            line, environment, folder = server.launch(runtime.root)
        os.chdir(folder)
        become(line, environment)
    # The SDK's models live to the end, and searching them for garbage takes a tenth of the start.
    gc.disable()
    require_extra()
    import anyio

    from plugman.runtime.hub import Settings, gateway

    gc.freeze()
    gc.enable()
    # A thread that is reading stdin cannot be unwound. Each server's supervisor ends it anyway.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    enclosing = os.environ.get(_SERVING, "").split(os.pathsep)
    if state.environment.name in enclosing:
        return anyio.run(gateway.serve_nothing)
    os.environ[_SERVING] = os.pathsep.join([*enclosing, state.environment.name])
    settings = Settings.from_variables(offline=state.offline)
    return anyio.run(gateway.serve, runtime, settings, wait, partial(_warn_if_down, terminal))


def _startable(state: ProjectState, server: Server) -> Server:
    """Return a server that may start, even if it duplicates one in Claude Code's own files."""
    if server.state == "suppressed":
        server = dataclasses.replace(server, state="pending", trouble=None)
    if trouble := with_policy(server, state.policy.rules).trouble:
        raise PlugmanError(f"cannot start `{server.name}`: {trouble.cause}", trouble.fix)
    return server


def _warn_if_down(terminal: Terminal, connection: "Connection") -> None:
    if connection.trouble and connection.state not in ("disabled", "suppressed"):
        try:
            connection.require_connected()
        except Unreachable as error:
            terminal.warn(" | ".join([error.message, *error.details]), *error.hints)


@project_group("skills")
def skills_command() -> None:
    """See the skills and commands that apply here."""


@skills_command.command("list")
@click.option("--connect", is_flag=True, help="Start the MCP servers, to add their prompts.")
@click.option(
    "--budget",
    type=click.IntRange(min=0),
    metavar="CHARACTERS",
    help=f"Print the listing that a model is given, fitted to this size ({BUDGET} by default).",
    is_flag=False,
    flag_value=BUDGET,
)
@examples("plugman skills list --json")
def list_skills_command(
    state: ProjectState, terminal: Terminal, connect: bool, budget: int | None
) -> None:
    """List skills and commands, named as Claude Code names them."""

    async def with_prompts(hub: "Hub") -> Skills:
        for connection in hub:
            _warn_if_down(terminal, connection)
        return hub.skills

    with opened(state) as runtime:
        skills = while_connected(state, runtime, with_prompts) if connect else runtime.skills
    listing = skills.listing(BUDGET if budget is None else budget)
    if terminal.wants_json:
        terminal.json({"skills": list(map(_as_json, skills)), "listing": listing._asdict()})
    elif budget is not None:
        show_text(terminal, listing.text)
        if listing.shortened or listing.omitted:
            cut, left = count(len(listing.shortened), "description"), len(listing.omitted)
            terminal.note(f"to fit, it shortens {cut} and leaves out {count(left, 'skill')}")
    elif skills:
        for skill in skills:
            terminal.line(Styled(skill.name, "bold"), Styled(f" ({skill.source})", "dim"))
            show_description(terminal, skill.description, lines=1)
    else:
        terminal.note("no skills; add some with `plugman install NAME@MARKETPLACE`")


@skills_command.command("show", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("arguments", nargs=-1, metavar="[ARGS]...")
@examples("plugman skills show deploy-kit:deploy staging")
def show(state: ProjectState, terminal: Terminal, name: str, arguments: tuple[str, ...]) -> None:
    """Print a skill's prompt, with its arguments filled in. Nothing in it is run."""

    async def ask_server(hub: "Hub") -> Rendered:
        hub[owners[0]].require_connected()
        return await hub.render(name, arguments)

    with opened(state) as runtime:
        if name in runtime.skills or not name.startswith("mcp__"):
            rendered = runtime.skills[name].render(arguments)
        elif owners := [s.name for s in runtime.servers if name.startswith(s.prompt_prefix)]:
            rendered = while_connected(state, runtime, ask_server, *owners)
        else:
            raise PlugmanError(f"no server has `{name}`", "see `plugman skills list --connect`")
    if terminal.wants_json:
        terminal.json({"name": name, **dataclasses.asdict(rendered)})
    else:
        show_text(terminal, rendered.prompt)


def _as_json(skill: Skill) -> Json:
    facts = ("name", "description", "source", "kind", "argument_hint")
    return {
        **{fact: getattr(skill, fact) for fact in (*facts, "user_invocable", "model_invocable")},
        "path": skill.path and str(skill.path),
    }
