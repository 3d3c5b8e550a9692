"""Signing in and out. The conformance suite covers the protocol's corners."""

import sys
import time

import pytest

from support.files import Executable, write
from support.mcp_remote import GuardedServer
from support.platforms import needs
from support.waiting import until

BROWSER = f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n"


@pytest.fixture
def server(world):
    needs("sh")
    write(world.folder, {"browser": Executable(BROWSER)})
    world.machine.environment["BROWSER"] = str(world.folder / "browser")
    with GuardedServer() as server:
        write(world.machine.home, {".claude.json": {"mcpServers": {"s": server.declaration}}})
        yield server


def test_login_refresh_and_logout(server, project):
    [listed] = project.ok("mcp", "list", "--json").json["servers"]
    assert (listed["state"], listed["fix"]) == ("needs-auth", "run `plugman mcp login s`")

    project.ok("mcp", "login", "s")
    server.tokens.clear()
    assert project.ok("mcp", "call", "s", "echo").out == "echo\n"
    assert server.grants == ["authorization_code", "refresh_token"]
    assert (project.machine.plugman_home / "oauth/oauth.sqlite3").stat().st_mode & 0o077 == 0

    project.ok("mcp", "logout", "s")
    assert server.revoked
    assert "needs-auth" in project.fails("mcp", "call", "s", "echo").err


@pytest.mark.anyio
async def test_needs_auth_is_remembered_for_fifteen_minutes(server, connect, monkeypatch):
    async def requests_made(minutes_later):
        monkeypatch.setattr(time, "time", lambda: now + minutes_later * 60)
        server.requests.clear()
        async with connect({"s": server.declaration}) as hub:
            assert hub["s"].state == "needs-auth"
        return bool(server.requests)

    now = time.time()
    assert [await requests_made(minutes) for minutes in (0, 14, 16)] == [True, False, True]


@pytest.mark.anyio
async def test_a_running_program_notices_a_login_from_elsewhere(server, connect, project):
    async with connect({}) as hub:
        assert hub["s"].state == "needs-auth"
        project.ok("mcp", "login", "s")
        await until(lambda: hub["s"].state == "connected")


@pytest.mark.anyio
async def test_client_credentials_need_no_browser(server, connect):
    def app(secret):
        oauth = {"grant": "client_credentials", "clientId": "app", "clientSecret": secret}
        return {"s": server.declaration | {"oauth": oauth}}

    async with connect(app("wrong-secret")) as hub:
        assert hub["s"].state == "needs-auth"
        assert "wrong-secret" not in str(hub["s"].trouble)
    async with connect(app("app-secret")) as hub:
        assert hub["s"].state == "connected", hub["s"].trouble
    assert server.grants == ["client_credentials"]


@pytest.mark.anyio
async def test_a_token_in_a_header_is_sent_as_it_is(server, connect):
    server.tokens.add("good")
    servers = {
        t: server.declaration | {"headers": {"Authorization": f"Bearer {t}"}} for t in ("good", "s")
    }
    async with connect(servers) as hub:
        assert (hub["good"].state, hub["s"].state) == ("connected", "needs-auth")
        assert "HTTP 401" in hub["s"].trouble.cause
