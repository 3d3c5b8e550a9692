"""Connections over every transport, and servers that misbehave."""

import itertools
import json
import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from mcp.server import MCPServer
from mcp.types import BlobResourceContents, CallToolResult, ElicitResult, EmbeddedResource

from plugman.system.errors import PlugmanError
from support.mcp_remote import ONLY_LOOPBACK, HttpServer, free_port, listening, websocket_server
from support.mcp_server import PICTURE, TOOLS, declaration
from support.tools import require
from support.waiting import is_running, until

pytestmark = pytest.mark.anyio

SILENT = {"command": sys.executable, "args": ["-S", "-c", "import sys; sys.stdin.read()"]}


async def said(connection, tool, **arguments):
    return (await connection.call_tool(tool, arguments)).content[0].text


async def pid_of(connection):
    return json.loads(await said(connection, "about"))["pid"]


def tools_of(connection):
    return [tool.name for tool in connection.offer.tools]


async def check_everything(server):
    assert server.state == "connected", server.trouble
    assert await said(server, "echo", message="hi") == "Echo: hi"
    prompt = await server.get_prompt("args-prompt", {"city": "Oslo"})
    assert "Oslo" in prompt.messages[0].content.text
    assert (await server.read_resource(server.offer.resources[0].uri)).contents[0].text


async def test_the_reference_server_works_over_stdio(connect):
    async with connect({"s": {"command": require("mcp-server-everything")}}) as hub:
        await check_everything(hub["s"])


@pytest.mark.parametrize(
    ("mode", "kind", "path"), [("sse", "sse", "sse"), ("streamableHttp", "http", "mcp")]
)
async def test_the_reference_server_works_over_http_and_after_a_restart(
    world, connect, mode, kind, path
):
    port = free_port()
    variables = world.machine.variables(ONLY_LOOPBACK | {"PORT": str(port)})
    program = [require("mcp-server-everything"), mode], port, variables
    declared = {"s": {"type": kind, "url": f"http://127.0.0.1:{port}/{path}"}}
    with ExitStack() as first:
        first.enter_context(listening(*program))
        async with connect(declared, first_backoff=0.5) as hub:
            await check_everything(hub["s"])
            first.close()
            with listening(*program):
                await hub["s"].get_prompt("simple-prompt")
                await check_everything(hub["s"])


async def test_a_websocket_server_is_called_and_reconnected(connect):
    with websocket_server("open sesame") as (url, sockets):
        servers = {
            "s": {"type": "ws", "url": url, "headers": {"Authorization": "open sesame"}},
            "stranger": {"type": "ws", "url": url},
        }
        async with connect(servers) as hub:
            assert hub["stranger"].state == "needs-auth"
            assert await said(hub["s"], "echo", text="hi") == "hi"
            sockets[0].close_socket()
            await until(lambda: len(sockets) == 2)
            assert await said(hub["s"], "echo", text="again") == "again"


async def test_an_in_process_server_is_called(connect):
    server = MCPServer("own")
    server.add_tool(lambda text: text.upper(), name="shout")
    async with connect({"own": server}) as hub:
        assert await said(hub["own"], "shout", text="hi") == "HI"


async def test_an_embedded_file_and_a_long_structured_result_are_saved(connect):
    def report() -> CallToolResult:
        file = EmbeddedResource(resource=BlobResourceContents(uri="file:///x", blob="YWJj"))
        return CallToolResult(content=[file], structured_content={"rows": "x" * 1000})

    (server := MCPServer("own")).add_tool(report)
    async with connect({"own": server}, result_characters=1000) as hub:
        result = await hub["own"].call_tool("report")
    notes = result.content[0].resource.text, result.content[1].text
    saved = [Path(note.partition(" to ")[2]).read_text() for note in notes]
    assert (saved, result.structured_content) == (["abc", json.dumps({"rows": "x" * 1000})], None)


async def test_servers_start_in_parallel(connect):
    began = time.monotonic()
    async with connect({f"s{n}": declaration("slow") for n in range(10)}) as hub:
        assert {each.state for each in hub} == {"connected"}
        assert time.monotonic() - began < 6


async def test_pages_and_list_changes_are_followed_and_descriptions_capped(connect):
    async with connect({"s": declaration("strict")}) as hub:
        assert tools_of(hub["s"]) == TOOLS
        assert {len(tool.description) for tool in hub["s"].offer.tools} == {2048}
        await hub["s"].call_tool("grow")
        await until(lambda: "grown" in tools_of(hub["s"]))


async def test_a_call_that_kills_its_server_is_not_repeated(connect, tmp_path):
    async with connect({"s": declaration(LOG=tmp_path / "log")}) as hub:
        with pytest.raises(PlugmanError, match="was lost") as caught:
            await hub["s"].call_tool("die")
        assert "may have run" in caught.value.details[0]
        assert await said(hub["s"], "echo") == "echo"
    assert (tmp_path / "log").read_text().split() == ["start", "die", "start", "echo"]


@pytest.mark.needs("signals")
async def test_a_server_killed_while_idle_comes_back(connect):
    states = []
    async with connect({"s": declaration()}, on_change=states.append) as hub:
        # Its child keeps the pipes open, so only the death of the process can tell.
        child, first = await said(hub["s"], "spawn"), await pid_of(hub["s"])
        os.kill(first, signal.SIGKILL)
        await until(lambda: len(states) == 3)
        assert await pid_of(hub["s"]) != first
        assert not is_running(child)


async def test_reconnection_backs_off_and_gives_up_after_five_tries(connect, tmp_path):
    script = f"import time; print(time.time(), file=open({str(tmp_path / 'log')!r}, 'a')); 1/0"
    crasher = {"command": sys.executable, "args": ["-S", "-c", script]}
    async with connect({"s": crasher}, first_backoff=0.05, longest_backoff=0.2) as hub:
        assert hub["s"].state == "pending"
        await until(lambda: hub["s"].state == "failed")
        assert "ZeroDivisionError: division by zero" in hub["s"].trouble.stderr
    starts = list(map(float, (tmp_path / "log").read_text().split()))
    gaps = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert all(gap >= least for gap, least in zip(gaps, [0.05, 0.1, 0.2, 0.2, 0.2], strict=True))


async def test_hanging_and_noisy_servers_cost_only_themselves(connect):
    servers = {"mute": SILENT, "noisy": declaration("noisy")}
    async with connect(servers, connect_timeout=2, reconnects=0) as hub:
        assert hub["mute"].state == "failed"
        assert hub["mute"].trouble[:2] == ("connection", "it did not answer in time")
        assert await said(hub["noisy"], "echo", text="still here") == "still here"


async def test_a_request_times_out_but_the_connection_does_not(connect, tmp_path):
    async with connect({"s": declaration(LOG=tmp_path / "log") | {"timeout": 1000}}) as hub:
        with pytest.raises(PlugmanError, match="did not answer in time"):
            await hub["s"].call_tool("hang")
        assert await said(hub["s"], "echo") == "echo"
    assert (tmp_path / "log").read_text().split() == ["start", "hang", "echo"]


async def test_an_expired_connection_id_is_replaced_and_the_call_runs_once(connect):
    with HttpServer() as server:
        async with connect({"s": server.declaration}, first_backoff=30) as hub:
            for _ in range(2):
                server.sessions.clear()
                assert await said(hub["s"], "echo") == "echo"
    assert server.calls == ["echo", "echo"]


async def test_a_question_goes_to_the_caller_and_defaults_fill_the_rest(connect):
    async def answer(server, question):
        return ElicitResult(action="accept", content={"name": f"{server}: {question.message}"})

    async with connect({"s": declaration()}, elicit=answer) as hub:
        assert json.loads(await said(hub["s"], "ask"))["content"] == {"name": "s: Who?", "age": 30}


@pytest.mark.needs("modes")
async def test_binary_and_oversized_results_are_saved_to_private_files(connect):
    async with connect({"s": declaration()}) as hub:
        picture, big = await said(hub["s"], "picture"), await said(hub["s"], "big")
    image, text = (Path(each.splitlines()[0].partition(" to ")[2]) for each in (picture, big))
    assert (image.suffix, image.read_bytes()) == (".png", PICTURE)
    assert text.read_text() == "y" * 200_000
    assert len(big) < 3000
    assert text.stat().st_mode & 0o077 == 0


async def test_no_process_is_left_even_if_the_caller_fails(connect):
    pids = []
    with pytest.raises(KeyError):
        async with connect({"polite": declaration(), "deaf": declaration("deaf")}) as hub:
            for each in hub:
                pids += [await pid_of(each), await said(each, "spawn")]
            raise KeyError
    await until(lambda: not any(map(is_running, pids)))
    assert len(pids) == 4


@pytest.mark.needs("sh")
async def test_a_headers_helper_signs_requests(connect):
    with HttpServer() as server:
        helper = """echo "{\\"X-Who\\": \\"$CLAUDE_CODE_MCP_SERVER_NAME\\"}" """
        servers = {
            "s": server.declaration | {"headersHelper": helper},
            "broken": server.declaration | {"headersHelper": "echo no vault >&2"},
        }
        async with connect(servers) as hub:
            assert hub["s"].state == "connected"
            assert (hub["broken"].trouble.stage, hub["broken"].trouble.stderr) == (
                "discovery",
                ("no vault",),
            )
    assert {request.headers["X-Who"] for request in server.requests} == {"s"}


async def test_offline_leaves_other_machines_alone(connect):
    with HttpServer() as server:
        servers = {"near": server.declaration, "far": {"url": "https://example.invalid/mcp"}}
        async with connect(servers, offline=True) as hub:
            assert [each.state for each in hub] == ["connected", "disabled"]
