"""Signing in and out. The conformance suite covers the protocol's corners."""

import sys
import time

import pytest

from support.files import Executable, write
from support.mcp_remote import GuardedServer
from support.platforms import needs
from support.waiting import until
from support.world import CLOSED

BROWSER = f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n"


METADATA = "/.well-known/oauth-authorization-server"


def declare(project, server, **oauth):
    declared = server.declaration | {"oauth": oauth}
    write(project.machine.home, {".claude.json": {"mcpServers": {"s": declared}}})


def scopes_asked(server):
    return [each.query.get("scope") for each in server.requests if each.path == "/authorization"]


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


@pytest.mark.parametrize("scopes", ["read write", ["read", "write"]])
def test_the_declared_metadata_and_scopes_replace_discovery(server, project, scopes):
    declare(project, server, authServerMetadataUrl=server.url + METADATA, scopes=scopes)
    assert project.ok("mcp", "login", "s", "--json").json == {"server": "s", "signed_in": True}
    assert {each.path for each in server.requests if "well-known" in each.path} == {METADATA}
    assert (server.grants, scopes_asked(server)) == (["authorization_code"], ["read write"])


def test_a_login_after_a_refusal_asks_for_the_missing_scope(server, project, monkeypatch):
    def answer(request, usual=server.answer):
        if b"tools/call" in request.body and "write" not in scopes_asked(server):
            return 403, {}, {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}
        return usual(request)

    monkeypatch.setattr(server, "answer", answer)
    project.ok("mcp", "login", "s")
    assert "run `plugman mcp login s`" in project.fails("mcp", "call", "s", "echo").err
    project.ok("mcp", "login", "s")
    assert project.ok("mcp", "call", "s", "echo").out == "echo\n"


@pytest.mark.anyio
async def test_a_wrong_key_of_oauth_is_named(server, connect):
    async def cause(**oauth):
        app = {"grant": "client_credentials", "clientId": "app"} | oauth
        async with connect({"s": server.declaration | {"oauth": app}}) as hub:
            return hub["s"].trouble.cause

    for url, said in {
        f"{server.url}/gone": "Its `authServerMetadataUrl` answered with HTTP 404",
        f"{server.url}/.well-known/oauth-protected-resource/mcp": "Url` is not valid",
        CLOSED: "Its `authServerMetadataUrl` cannot be reached",
    }.items():
        assert (await cause(authServerMetadataUrl=url)).endswith(said)
    provider = {"issuer": server.url, "idToken": "token"}
    assert await cause(identityProvider=provider) == "Its `identityProvider` answered with HTTP 404"
    assert await cause(privateKey="no key") == "Its `privateKey` cannot sign with RS256"
