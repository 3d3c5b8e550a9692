"""`plugman serve`, as MCP clients see it."""

import json
import os
import signal
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult

from plugman import runtime
from plugman.runtime.hub.gateway import Names
from support.files import skill, write
from support.mcp_remote import HttpServer, free_port, listening
from support.mcp_server import TOOLS, declaration
from support.waiting import is_running, until

SERVE = {"command": sys.executable, "args": ["-m", "plugman", "serve"]}
NEWER_SERVER = """
import sys
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("newer")

@server.resource("note://{name}")
def note(name: str) -> str:
    return f"note of {name}"

@server.tool()
async def grow(context: Context) -> types.CallToolResult:
    await context.report_progress(1, 2, "half")
    server.add_tool(note)
    await context.notify_tools_changed()
    part = types.TextResourceContents(uri="note://new", text="new")
    return types.CallToolResult(content=[types.EmbeddedResource(resource=part)])

server.run("streamable-http", port=int(sys.argv[1]))
"""


def client_of(project, *arguments, **options):
    launch = StdioServerParameters(
        command=sys.executable,
        args=[*SERVE["args"], *arguments],
        env=project.machine.variables(),
        cwd=project.path,
    )
    return Client(launch, cache=None, **options)


async def said(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


@pytest.mark.anyio
async def test_one_remote_server_is_served_alone(install, project):
    with HttpServer() as server:
        install(mcpServers={"far": server.declaration, "near": declaration()})
        async with client_of(project, "plugin:kit:far") as client:
            tools = [tool.name for tool in (await client.list_tools()).tools]
    assert tools == [f"kit_far__{tool}" for tool in TOOLS]


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_everything_is_offered_under_names_that_do_not_clash(install, project, mode):
    async def answer(context, question):
        return ElicitResult(action="accept", content={"name": "Ann"})

    install(
        mcpServers={"a": declaration("a"), "b": declaration("b"), "dead": {"command": "false"}},
        files={
            "skills/ship/SKILL.md": skill("Ships things", "Ship $0"),
            "commands/wipe.md": "---\ndisable-model-invocation: true\n---\nWipe",
        },
    )
    async with client_of(project, mode=mode, elicitation_callback=answer) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == [*(f"kit_{s}__{tool}" for s in "ab" for tool in TOOLS), "skill"]
        assert json.loads(await said(client, "kit_b__about"))["args"] == ["b"]
        assert json.loads(await said(client, "kit_a__ask"))["content"] == {"name": "Ann", "age": 30}
        assert (await client.call_tool("kit_a__picture")).content[0].type == "image"

        assert (await client.call_tool("kit_a__die")).is_error
        assert await said(client, "kit_b__echo", text="unharmed") == "unharmed"

        uris = [resource.uri for resource in (await client.list_resources()).resources]
        [note] = (await client.read_resource(uris[1])).contents
        assert (note.uri, note.text) == ("plugman://kit_b/file:///note", "file:///note of b")

        prompts = [prompt.name for prompt in (await client.list_prompts()).prompts]
        assert {"kit:ship", "kit:wipe", "kit_a__greet", "kit_b__greet"} <= set(prompts)
        for name, given, ending in [
            ("kit_b__greet", {"who": "you"}, "Greet you"),
            ("kit:ship", {"arguments": "it"}, "Ship it"),
        ]:
            assert (await client.get_prompt(name, given)).messages[0].content.text.endswith(ending)

        assert "kit:ship: Ships things" in tools["skill"].description
        assert (await said(client, "skill", name="kit:ship", arguments="it")).endswith("Ship it")
        assert (await client.call_tool("skill", {"name": "kit:wipe"})).is_error
        assert await said(client, "skill") == "- kit:ship: Ships things\n- kit:v1-0-0: A skill"


@pytest.mark.anyio
async def test_a_newer_server_s_templates_progress_errors_and_changes_are_relayed(install, project):
    async def hear(*report):
        reports.append(report)

    port, reports = free_port(), []
    install(mcpServers={"s": {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}})
    line = [sys.executable, "-c", NEWER_SERVER, str(port)]
    with listening(line, port, project.machine.variables()):
        async with client_of(project, "--wait", "60") as client:
            [template] = (await client.list_resource_templates()).resource_templates
            [note] = (await client.read_resource(template.uri_template.format(name="x"))).contents
            assert (note.uri, note.text) == ("plugman://kit_s/note://x", "note of x")
            with pytest.raises(MCPError, match="Unknown resource: other://x"):
                await client.read_resource("plugman://kit_s/other://x")

            async with client.listen(tools_list_changed=True) as changes:
                [part] = (await client.call_tool("kit_s__grow", progress_callback=hear)).content
                await anext(aiter(changes))
            assert (part.resource.uri, reports) == ("plugman://kit_s/note://new", [(1, 2, "half")])
            assert "kit_s__note" in [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.anyio
async def test_slow_servers_and_changes_are_announced_in_either_protocol(install, project):
    install(mcpServers={"slow": declaration("slow")})
    heard = []

    async def hear(message):
        heard.append(message.method)

    async with client_of(project, "--wait", "0", mode="legacy", message_handler=hear) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["skill"]
        await until(lambda: "notifications/tools/list_changed" in heard)
        assert len((await client.list_tools()).tools) == len(TOOLS) + 1
    async with client_of(project) as client:
        await client.list_tools()
        async with client.listen(tools_list_changed=True) as changes:
            await client.call_tool("kit_slow__grow")
            await anext(aiter(changes))
        assert "kit_slow__grown" in [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.needs("sh", "signals")
@pytest.mark.anyio
async def test_no_server_outlives_a_gateway_that_is_killed(install, project):
    install(mcpServers={"s": declaration("stubborn")})
    launcher = ["-c", 'echo $$ > "$HOME/pid"; exec "$@"', "sh", SERVE["command"], *SERVE["args"]]
    launch = StdioServerParameters(
        command="sh", args=launcher, env=project.machine.variables(), cwd=project.path
    )
    async with Client(launch) as client:
        pids = [
            json.loads(await said(client, "kit_s__about"))["pid"],
            await said(client, "kit_s__spawn"),
        ]
        assert all(map(is_running, pids))
        os.kill(int((project.machine.home / "pid").read_text()), signal.SIGKILL)
        await until(lambda: not any(map(is_running, pids)))


def test_claude_code_sees_the_tools_even_when_the_gateway_is_among_the_servers(
    world, install, project
):
    install(mcpServers={"db": declaration()})
    team = SERVE | {"args": [*SERVE["args"], "--project", str(project.path), "--wait", "60"]}
    write(world.machine.home, {".claude.json": {"mcpServers": {"team": team}}})
    patient = {"MCP_CONNECTION_NONBLOCKING": "0", "MCP_CONNECT_TIMEOUT_MS": "60000"}
    event = world.project().claude(run_code=True, env=patient).event
    assert [(each["name"], each["status"]) for each in event["mcp_servers"]] == [
        ("team", "connected")
    ]
    offered = {tool for tool in event["tools"] if tool.startswith("mcp__")}
    assert offered == {"mcp__team__skill", *(f"mcp__team__kit_db__{tool}" for tool in TOOLS)}


def test_a_name_leads_back_to_its_own_server_whatever_the_names_are():
    servers = ["plugin:a:b", "a_b", "a.b", "a", "a__b", "a_", "工具", "x" * 80]
    names = Names(servers)
    for server in servers:
        for tool in ("t", "b__t", "_t", "file.read"):
            name = names.name(server, tool)
            assert (names.of_name(name), len(name) <= 64) == ((server, tool), True)


def test_a_named_server_starts_though_it_is_a_duplicate(world, install, project):
    install(mcpServers={"db": declaration()})
    write(world.machine.home, {".claude.json": {"mcpServers": {"mine": declaration()}}})
    assert runtime.load(project.path).server("db").state == "suppressed"
    answer = project.ok("serve", "plugin:kit:db", stdin='{"id": 1, "method": "prompts/list"}\n')
    assert answer.json["result"]["prompts"][0]["name"] == "greet"
