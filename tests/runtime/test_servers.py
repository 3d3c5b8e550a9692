"""Which servers apply, with what configuration, and what `mcp list` and `mcp call` say."""

import pytest

from plugman import runtime
from plugman.system.errors import PlugmanError
from support.files import Link, write
from support.mcp_remote import HttpServer, free_port
from support.mcp_server import TOOLS, declaration


def program(name):
    return {"command": name}


def servers_of(project, **options):
    return {server.name: server for server in runtime.load(project.path, **options).servers}


def test_every_form_of_declaration_is_read_and_expanded(market, project, monkeypatch):
    monkeypatch.setenv("SET", "${UNTOUCHED}")
    monkeypatch.setenv("EMPTY", "")
    words = ["${CLAUDE_PLUGIN_ROOT}", "${SET}", "${UNSET:-else}", "${EMPTY:-else}", "${f%.*}"]
    market.stage("flat", files={".mcp.json": {"a": {"command": "a", "args": words}}})
    market.stage(
        "wrapped", files={".mcp.json": {"mcpServers": {"b": program("${CLAUDE_PLUGIN_DATA}")}}}
    )
    market.publish(
        "mixed",
        mcpServers=["./more.json", {"d": program("d")}],
        files={"more.json": {"c": program("c")}},
    )
    project.ok("install", "flat", "wrapped", "mixed")
    loaded = runtime.load(project.path)
    root, data = loaded.plugin("flat").root, loaded.plugin("wrapped").data
    assert {server.name: server.command_line for server in loaded.servers} == {
        "plugin:flat:a": ("a", str(root), "${UNTOUCHED}", "else", "", "${f%.*}"),
        "plugin:mixed:c": ("c",),
        "plugin:mixed:d": ("d",),
        "plugin:wrapped:b": (str(data),),
    }


def test_scopes_merge_in_order_and_a_managed_file_replaces_them_all(world, project, managed):
    def table(label, names):
        return {"mcpServers": {name: program(label) for name in names}}

    local = {project.path.as_posix(): table("local", "de")}
    write(world.machine.home, {".claude.json": table("user", "abcde") | {"projects": local}})
    write(world.machine.claude_home, {"settings.json": {"enableAllProjectMcpServers": True}})
    write(project.path, {".mcp.json": table("far", "bcde"), "sub/.mcp.json": table("near", "cde")})
    passed = {"e": program("caller")}
    merged = servers_of(project.at("sub"), servers=passed)
    assert [s.command_line[0] for s in merged.values()] == [
        "user",
        "far",
        "near",
        "local",
        "caller",
    ]

    write(managed, {"managed-mcp.json": table("managed", "z")})
    assert list(servers_of(project, servers=passed)) == ["z"]
    write(managed, {"managed-mcp.json": "{ broken"})
    assert servers_of(project, servers=passed) == {}


APPROVAL = {"enabledMcpjsonServers": ["s"]}


@pytest.mark.parametrize(
    ("committed", "own", "state"),
    [
        ({}, {}, "disabled"),
        ({".claude/settings.json": APPROVAL}, {}, "disabled"),
        ({".claude/settings.local.json": APPROVAL}, {}, "disabled"),
        ({".claude": Link("x"), "x/settings.local.json": APPROVAL}, {}, "disabled"),
        ({}, {".claude/settings.local.json": APPROVAL}, "pending"),
        (
            {".claude/settings.json": {"disabledMcpjsonServers": ["s"]}},
            {".claude/settings.local.json": APPROVAL},
            "disabled",
        ),
    ],
)
def test_a_clone_cannot_approve_its_own_servers(project, committed, own, state):
    write(project.path, {".mcp.json": {"s": program("x")}, **committed})
    project.commit()
    write(project.path, own)
    assert servers_of(project)["s"].state == state


def test_only_a_real_worktree_shares_the_trust_of_a_checkout(world, project):
    files = {".mcp.json": {"s": program("x")}, ".claude/settings.json": APPROVAL}
    write(project.path, files)
    project.commit()
    trusted = {project.path.as_posix(): {"hasTrustDialogAccepted": True}}
    write(world.machine.home, {".claude.json": {"projects": trusted}})
    project.git("worktree", "add", "--quiet", "tree")
    assert servers_of(project.at("tree"))["s"].state == "pending"

    download = project.at(world.new_folder("download"))
    write(download.path, {**files, ".git/HEAD": "", ".git/commondir": str(project.path / ".git")})
    assert servers_of(download)["s"].state == "disabled"


def test_an_unapproved_server_displaces_nothing(world, install, project):
    install(mcpServers={"db": program("same")})
    write(world.machine.home, {".claude.json": {"mcpServers": {"own": program("mine")}}})
    write(project.path, {".mcp.json": {"own": program("theirs"), "copy": program("same")}})
    servers = servers_of(project)
    assert servers["own"].command_line == ("mine",)
    assert servers["plugin:kit:db"].state == "pending"


def test_duplicates_are_shown_as_suppressed(market, project):
    url = {"type": "http", "url": "https://example.invalid/mcp"}
    market.stage("a", mcpServers={"run": program("same"), "web": url})
    market.publish("b", mcpServers={"run": program("same"), "other": program("other")})
    project.ok("install", "a", "b")
    servers = servers_of(project, servers={"mine": url})
    assert {n: s.trouble.cause for n, s in servers.items() if s.state == "suppressed"} == {
        "plugin:a:web": "it duplicates `mine`",
        "plugin:b:run": "it duplicates `plugin:a:run`",
    }


def test_a_marketplace_that_is_blocked_later_is_no_longer_served(market, project, managed):
    market.publish("kit", mcpServers={"a": program("good")})
    project.ok("install", "kit")
    rules = {"blockedMarketplaces": [{"source": "github", "repo": market.repo}]}
    write(managed, {"managed-settings.json": rules})
    assert servers_of(project) == {}


def test_policy_is_applied_to_the_merged_servers(market, project, managed, monkeypatch):
    monkeypatch.setenv("HOST", "bad.invalid")
    market.stage("banned", mcpServers={"x": program("good")})
    market.publish("kit", mcpServers={"a": program("good"), "b": program("other")})
    project.ok("install", "kit", "banned")
    rules = {
        "allowedMcpServers": [{"serverCommand": ["good"]}, {"serverUrl": "https://*.invalid/*"}],
        "deniedMcpServers": [{"serverUrl": "https://bad.invalid/*"}],
        "allowManagedMcpServersOnly": True,
        "enabledPlugins": {"banned@m": False},
    }
    write(managed, {"managed-settings.json": rules})
    own = {"allowedMcpServers": [{"serverCommand": ["other"]}]}
    write(project.machine.claude_home, {"settings.json": own})
    passed = {"c": {"url": "https://${HOST}/mcp"}, "d": {"url": "https://fine.invalid/mcp"}}
    servers = servers_of(project, servers=passed)
    assert {name: s.trouble and s.trouble.cause.split("`")[1] for name, s in servers.items()} == {
        "plugin:kit:a": None,
        "plugin:kit:b": "allowedMcpServers",
        "c": "deniedMcpServers",
        "d": None,
    }
    write(managed, {"managed-settings.json": "{ broken"})
    with pytest.raises(PlugmanError, match="cannot read the policy"):
        servers_of(project)


@pytest.mark.needs("sh")
def test_list_tries_each_server_once_and_explains_every_failure(install, project, tmp_path):
    crash = 'printf start >> "$0"; echo "bad $TOKEN" >&2; exit 1'
    with HttpServer() as site:
        declared = {
            "good": declaration("noisy"),
            "odd": {"command": "x", "args": "y"},
            "unset": {"command": "${NOT_SET}/x"},
            "blank": {"type": "http", "url": ""},
            "ide": {"type": "sse-ide", "url": "http://127.0.0.1:1"},
            "absent": program("no-such-program"),
            "crash": {
                "command": "sh",
                "args": ["-c", crash, str(tmp_path / "log")],
                "env": {"TOKEN": "${SECRET}"},
            },
            "down": {"type": "http", "url": f"http://127.0.0.1:{free_port()}/mcp?key=${{SECRET}}"},
            "wrong": {"type": "sse", "url": site.url},
        }
        install(files={".mcp.json": declared})
        result = project.ok("mcp", "list", "--json", env={"SECRET": "hunter22"})
        text = project.ok("mcp", "list", env={"SECRET": "hunter22"}).text
    servers = {each["name"].removeprefix("plugin:kit:"): each for each in result.json["servers"]}
    assert {name: (each["state"], each.get("stage")) for name, each in servers.items()} == {
        "good": ("connected", None),
        "odd": ("failed", "declaration"),
        "unset": ("needs-config", "declaration"),
        "blank": ("needs-config", "declaration"),
        "ide": ("disabled", "declaration"),
        "absent": ("failed", "discovery"),
        "crash": ("failed", "connection"),
        "down": ("failed", "connection"),
        "wrong": ("failed", "connection"),
    }
    assert servers.pop("good")["tools"] == TOOLS
    assert all(each["cause"] in text and each["fix"] for each in servers.values())
    assert servers["crash"]["stderr"] == ["bad ***", "(exited with status 1)"]
    assert servers["wrong"]["cause"] == "it answered with HTTP 405"
    assert "| bad ***" in text
    assert "hunter22" not in result.text + text
    assert (tmp_path / "log").read_text() == "start" * 2


def test_call_starts_only_the_server_that_it_needs(install, project, tmp_path):
    install(mcpServers={"db": declaration(), "other": declaration("other", LOG=tmp_path / "log")})
    assert (
        project.ok("mcp", "call", "plugin:kit:db", "echo", "--args", '{"text": "hi"}').out == "hi\n"
    )
    assert project.fails("mcp", "call", "db", "fail", "--json").json["isError"] is True
    assert "did you mean `echo`" in project.fails("mcp", "call", "db", "ecko").err
    assert project.run("mcp", "call", "db", "echo", "--args", "[]").code == 2
    assert not (tmp_path / "log").exists()
