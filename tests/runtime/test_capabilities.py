"""HTTP capability plugins."""

import json

import pytest

from plugman import runtime
from plugman.system.errors import PlugmanError
from support.files import write
from support.mcp_remote import Site

INPUT = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "depth": {"type": "integer"},
        "short": {"type": "boolean"},
    },
    "required": ["path"],
}


class GitService(Site):
    version = "1.0"
    confirms = True
    credentials = ("Authorization", "Bearer open")

    def answer(self, request):
        if request.headers[self.credentials[0]] != self.credentials[1]:
            return 401, {}, {}
        if request.method == "OPTIONS":
            return 200, {}, {"MCP-Version": self.version}
        if request.path == "/mcp.json":
            schemas = {"input_schema": INPUT, "output_schema": {"required": ["given"]}}
            names = ("git.status", "git.broken", "git.push")
            listed = [{"name": name, "description": "d", **schemas} for name in names]
            return 200, {"version": "1.0", "server": {"capabilities": listed}}, {}
        given = json.loads(request.body)
        if request.path == "/initialize":
            return 200, {"capabilities": given["capabilities"][: None if self.confirms else 1]}, {}
        return 200, {"given": given} if request.path == "/git/status" else {}, {}


@pytest.fixture
def service(market, project, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "open")
    with GitService() as service:
        server = {
            "server_url": service.url,
            "capabilities": ["git.status", "git.broken"],
            "auth": {"type": "bearer", "token": "${SERVICE_TOKEN}"},
            "provider": {"name": "acme"},
        }
        commands = [{"name": "git", "description": "Git", "parameters": [{"name": "path"}]}]
        declared = {"id": "git", "mcp_server": server, "slash_commands": commands}
        market.commit({"vcs/plugin.json": declared | {"permissions": ["file:read"]}})
        market.list("vcs", "./vcs")
        service.installed = project.ok("install", "vcs")
        yield service


def test_install_lists_its_permissions_and_says_where_it_works(service, project, managed):
    runs = [f"capabilities git: {service.url}", "permission: file:read"]
    assert project.lock_entries()["vcs@m"]["runs"] == runs
    assert all(line in service.installed.text for line in runs)
    assert "Claude Code does not load its HTTP capabilities" in service.installed.err

    write(managed, {"policy.json": {"deniedMcpServers": [{"serverUrl": f"{service.url}/*"}]}})
    refused = project.fails("verify", "--policy", managed / "policy.json")
    assert "policy forbids the MCP server `git`" in refused.text


@pytest.mark.anyio
async def test_commands_call_capabilities_checked_against_both_schemas(service, project):
    async with runtime.load(project.path).connect() as hub:
        git = hub["plugin:vcs:git"]
        assert [tool.name for tool in git.offer.tools] == ["git.status", "git.broken"]
        assert git.server.provider == {"name": "acme"}

        result = await hub.run_command('/git status --path "a b" --depth=2 --short')
        assert result.structured_content == {"given": {"path": "a b", "depth": 2, "short": True}}
        assert (await hub.run_command("/git status 7")).structured_content == {
            "given": {"path": "7"}
        }

        service.requests.clear()
        assert "the input does not fit" in (await hub.run_command("/git status")).content[0].text
        with pytest.raises(PlugmanError, match=r"no capability `git\.push`"):
            await hub.run_command("/git push --path x")
        assert (
            "`git.status`"
            in (await hub.render("mcp__plugin_vcs_git__git", "status --path x")).prompt
        )
        assert service.requests == []

        broken = await git.call_tool("git.broken", {"path": "x"})
        assert broken.is_error
        assert "output does not fit" in broken.content[0].text


@pytest.mark.anyio
async def test_each_step_of_the_handshake_must_succeed(service, project, monkeypatch):
    async def outcome():
        async with runtime.load(project.path).connect() as hub:
            return hub["git"].state, hub["git"].trouble.stage

    service.confirms = False
    assert await outcome() == ("failed", "activation")
    service.version = "2.0"
    assert await outcome() == ("failed", "discovery")
    monkeypatch.setenv("SERVICE_TOKEN", "wrong")
    assert await outcome() == ("needs-auth", "discovery")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("auth", "header"),
    [
        ({"type": "basic", "username": "u", "password": "p"}, ("Authorization", "Basic dTpw")),
        ({"type": "api_key", "key": "k"}, ("X-API-Key", "k")),
        ({"type": "api_key", "key": "k", "header": "X-Own"}, ("X-Own", "k")),
        ({"type": "api_key"}, None),
    ],
)
async def test_each_kind_of_auth_sends_its_header(market, project, auth, header):
    with GitService() as service:
        service.credentials = header
        server = {"server_url": service.url, "auth": auth}
        market.commit({"vcs/plugin.json": {"id": "git", "mcp_server": server}})
        market.list("vcs", "./vcs")
        project.ok("install", "vcs")
        async with runtime.load(project.path).connect() as hub:
            if header:
                assert hub["git"].state == "connected"
            else:
                assert hub["git"].trouble.cause == "its `auth` of type `api_key` has no `key`"
