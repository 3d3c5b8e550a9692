"""Certificates, proxies, redirects and secrets on the way to a remote server."""

import pytest

from support.mcp_remote import GuardedServer, HttpServer, Site, free_port, websocket_server
from support.sites import Authority

pytestmark = pytest.mark.anyio


async def test_the_extra_bundle_serves_http_oauth_and_websockets(connect, tmp_path, monkeypatch):
    authority, guarded = Authority(tmp_path), GuardedServer()
    guarded.tls = authority.tls
    oauth = {"grant": "client_credentials", "clientId": "app", "clientSecret": "app-secret"}
    with guarded, websocket_server(None, authority.tls) as (url, _):
        servers = {"h": guarded.declaration | {"oauth": oauth}, "w": {"type": "ws", "url": url}}
        async with connect(servers) as hub:
            assert ["PLUGMAN_CA_BUNDLE" in each.trouble.fix for each in hub] == [True, True]
        monkeypatch.setenv("PLUGMAN_CA_BUNDLE", str(authority.bundle))
        async with connect(servers) as hub:
            assert [each.trouble for each in hub] == [None, None]


async def test_a_server_on_this_machine_is_reached_without_the_proxy(connect, monkeypatch):
    with HttpServer() as proxy, HttpServer() as server, websocket_server(None) as (url, _):
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "other.test")
        async with connect({"h": server.declaration, "w": {"type": "ws", "url": url}}) as hub:
            assert [each.trouble for each in hub] == [None, None]
        assert proxy.requests == []


@pytest.mark.parametrize("kind", ["http", "sse", "ws"])
async def test_no_header_follows_a_redirect_to_another_origin(connect, kind):
    def address(site):
        return site.url.replace("http", "ws") if kind == "ws" else site.url

    with Site() as near, HttpServer() as far:
        near.answer = lambda _: (307, b"", {"Location": address(far)})
        server = {"type": kind, "url": address(near), "headers": {"X-Api-Key": "secret"}}
        async with connect({"s": server}, reconnects=0) as hub:
            assert hub["s"].state == "failed"
        assert near.requests
        assert not [each for each in far.requests if "X-Api-Key" in each.headers]


async def test_a_secret_in_the_url_is_not_shown(connect):
    url = f"http://127.0.0.1:{free_port()}/mcp?team=a&api_key=hunter22"
    async with connect({"s": {"url": url}}, reconnects=0) as hub:
        assert "team=a&api_key=***" in hub["s"].trouble.fix
