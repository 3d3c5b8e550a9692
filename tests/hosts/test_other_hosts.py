"""One lock for several agents, judged by the real Codex and Copilot."""

import json
import os
import subprocess
import tomllib

import pytest

from support.files import Executable, Link, read, read_json, remove_tree, skill, write
from support.tools import require
from support.upstream import plugin_files
from support.world import choose_hosts, edit

# A proxy that refuses everything keeps them off the network.
OFFLINE = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), "http://127.0.0.1:1")
OFFLINE |= {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}


def ask(project, program, *arguments):
    return subprocess.run(
        [require(program), *arguments],
        cwd=project.path,
        env=project.machine.variables(OFFLINE),
        capture_output=True,
        text=True,
        check=True,
    ).stdout


@pytest.fixture(autouse=True)
def plugins(market):
    market.commit({"bare/skills/plain/SKILL.md": skill()})
    market.list("bare", "./bare")
    market.release("a", "1.0.0", dependencies=["bare"])
    market.release("a", "2.0.0")


def test_copilot_lists_the_locked_plugins(project):
    def listed():
        plugins = json.loads(ask(project, "copilot", "plugin", "list", "--json"))
        return sorted((p["name"], p.get("version")) for p in plugins if p["enabled"])

    write(project.machine.home, {".copilot/config.json": {"trustedFolders": [str(project.path)]}})
    project.ok("marketplace", "add", "-g", "acme/m")
    choose_hosts(project.at(project.machine.plugman_home / "global"), "copilot")
    project.ok("install", "-g", "a")
    choose_hosts(project, "copilot")

    project.ok("install", "a@^1")

    assert listed() == [("a", "1.0.0"), ("bare", None)]
    assert not project.machine.claude_home.exists()
    assert project.git("status", "--porcelain") == "?? plugman.lock\n?? plugman.toml"
    settings = project.path / ".github/copilot/settings.local.json"
    edit(settings, "true", "false")
    assert "is not enabled" in project.fails("verify").text
    project.ok("remove", "a")
    assert not settings.exists()


def test_run_copilot_adds_a_nested_project_s_plugins_to_those_that_sync_names(project):
    require("copilot")
    write(project.machine.home, {".copilot/config.json": {"trustedFolders": [str(project.path)]}})
    choose_hosts(project, "copilot")
    write((nested := project.at("sub")).path, {"plugman.toml": project.manifest.read_text()})
    assert "here too" not in nested.ok("install", "a").err
    project.ok("install", "bare")

    said = nested.ok("sync").err
    listed = nested.ok("run", "copilot", "plugin", "list", "--json", env=OFFLINE).json

    assert "run `plugman run copilot`" in said
    assert "Copilot loads `bare@plugman-" in said
    assert [(p["name"], p.get("version")) for p in listed if p["enabled"]] == [
        ("bare", None),
        ("a", "2.0.0"),
    ]


def test_pruning_a_gone_project_gives_codex_the_global_copy_back(world, project):
    def switches():
        plugins = tomllib.loads((world.machine.home / ".codex/config.toml").read_text())["plugins"]
        return {id: each["enabled"] for id, each in plugins.items()}

    require("codex")
    project.ok("marketplace", "add", "-g", "acme/m")
    for each, *scope in ([project.at(world.machine.plugman_home / "global"), "-g"], [project]):
        choose_hosts(each, "codex")
        project.ok("install", *scope, "a")
    assert switches()["a@plugman-user"] is False
    remove_tree(project.path)

    project.at(world.folder).ok("cache", "prune")

    assert switches() == {"a@plugman-user": True}


def test_a_filter_holds_in_codex_and_in_the_skills_folder(market, project):
    require("codex")
    files = {f"{path}/SKILL.md": skill() for path in ("skills/in", "skills/deep/out", "own/out")}
    files[".codex-plugin/plugin.json"] = {"name": "kit", "skills": "./own/"}
    market.publish("kit", files=files)
    choose_hosts(project, "codex")
    project.ok("install", "kit", "--include", "skills/in")

    prompt = ask(project, "codex", "debug", "prompt-input", "hi")
    assert [name for name in ("in", "out", "v1-0-0") if f"- kit:{name}:" in prompt] == ["in"]
    choose_hosts(project, "agents-skills")
    project.ok("sync")
    assert len(os.listdir(project.path / ".agents/skills")) == 1


def test_codex_lists_the_plugins_of_the_project_that_synced_last(world, market, project):
    def skills(where):
        prompt = ask(where, "codex", "debug", "prompt-input", "hi")
        return [name for name in ("a:v1-0-0", "a:v2-0-0", "bare:plain") if f"- {name}:" in prompt]

    require("codex")
    config = project.machine.home / ".codex/config.toml"
    write(config.parent, {config.name: "# mine\n"})
    other = world.project(market)
    for each in (project, other):
        choose_hosts(each, "codex")

    project.ok("install", "a@^1")
    listed = json.loads(ask(project, "codex", "plugin", "list", "--json"))["installed"]
    assert sorted(each["name"] for each in listed) == ["a", "bare"]
    other.ok("install", "a")
    assert skills(other) == ["a:v2-0-0"]
    project.fails("verify")
    project.ok("sync")
    assert skills(project) == ["a:v1-0-0", "bare:plain"]

    (copy,) = config.parent.glob("plugins/cache/*/bare/*/skills/plain/SKILL.md")
    copy.write_text("edited")
    assert "Codex does not have the locked copy of bare@m" in project.fails("verify").text
    project.ok("sync")
    assert copy.read_text() == skill()

    other.ok("remove", "a")
    choose_hosts(project, "claude")
    project.ok("sync")
    assert config.read_text().strip() == "# mine"


@pytest.mark.needs("sh")
def test_a_teammate_without_codex_is_only_warned(world, project):
    choose_hosts(project, "claude", "codex")
    tools = world.new_folder("bin")
    (tools / "git").symlink_to(require("git"))

    assert "is not installed" in project.ok("install", "a", env={"PATH": str(tools)}).err


def test_skills_are_linked_beside_the_user_s_own(market, project):
    for name in ("x", "y"):
        market.publish(name, None, files={"skills/mine/SKILL.md": skill()} if name == "x" else {})
    write(project.path, {".agents/skills/mine/SKILL.md": "my own"})
    project.commit()
    folder = project.path / ".agents/skills"
    choose_hosts(project, "agents-skills")

    result = project.ok("install", "x", "y", "bare")

    assert sorted(os.listdir(folder)) == ["mine", "plain", "x-v0", "y-v0"]
    assert "`.agents/skills/mine` is your own" in result.err
    assert ".agents" not in project.git("status", "--porcelain")
    assert "- plain:" in ask(project, "codex", "debug", "prompt-input", "hi").replace("bare:", "")
    (folder / "plain").unlink()
    project.fails("verify")

    project.ok("remove", "x", "y", "bare")
    assert read(folder) == {"mine/SKILL.md": b"my own"}
    write(folder, {"plain/SKILL.md": "now my own"})
    assert ".agents/skills/plain" in project.git("status", "--porcelain")


@pytest.mark.parametrize(("host", "link"), [("copilot", ".github"), ("agents-skills", ".agents")])
def test_no_host_is_written_through_a_tracked_link(world, project, host, link):
    write(project.path, {link: Link(str(outside := world.new_folder("outside")))})
    project.commit()
    choose_hosts(project, host)

    assert "is a link that git tracks" in project.fails("install", "a").err
    assert read(outside) == {}
    choose_hosts(project, "claude")
    project.ok("install", "a")


@pytest.mark.needs("sh")
def test_a_host_that_fails_leaves_the_others_as_they_were(world, project):
    write(tools := world.new_folder("bin"), {"codex": Executable("#!/bin/sh\nexit 1\n")})
    choose_hosts(project, "copilot")
    project.ok("install", "bare")
    choose_hosts(project, "codex", "copilot")
    before = read(project.path / ".github")

    result = project.fails("install", "a", env={"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"})

    assert "`codex plugin marketplace add` failed" in result.err
    assert read(project.path / ".github") == before


def test_the_user_s_own_exclusions_and_links_survive(project):
    exclude, real = project.path / ".git/info/exclude", project.machine.home / "exclude"
    exclude.unlink(missing_ok=True)
    write(project.path, {".git/info/exclude": Link(str(real)), "mine/notes": ""})
    write(project.path, {".agents/skills": Link("../mine")})
    choose_hosts(project, "agents-skills")
    project.ok("install", "bare")
    real.write_text(real.read_text().partition("# end of")[0] + ".env\n")

    project.ok("install", "a")

    assert exclude.is_symlink()
    assert ".env" in real.read_text().splitlines()
    assert project.git("ls-files", "--others", "--exclude-standard", "mine") == "mine/notes"


def test_a_project_leaves_the_global_skills_in_a_folder_that_it_shares(project):
    project.ok("marketplace", "add", "-g", "acme/m")
    choose_hosts(project.at(project.machine.plugman_home / "global"), "agents-skills")
    project.ok("install", "-g", "bare")
    write(project.path, {".agents": Link(str(project.machine.home / ".agents"))})
    choose_hosts(project, "agents-skills")

    project.ok("install", "a")

    assert sorted(os.listdir(project.path / ".agents/skills")) == ["plain", "v2-0-0"]


def test_codex_gets_the_edits_of_an_editable_plugin(world, project):
    require("codex")
    write(draft := world.new_folder("draft"), plugin_files("draft"))
    choose_hosts(project, "codex")
    project.ok("install", "--editable", draft)
    write(draft, {"skills/new/SKILL.md": skill()})

    project.ok("sync")

    assert list(project.machine.home.glob(".codex/plugins/cache/*/draft/*/skills/new"))


def test_a_skill_whose_name_is_another_s_long_name_is_linked_too(market, project):
    market.stage("x", None)
    market.stage("y", None)
    market.publish("z", files={"skills/x-v0/SKILL.md": skill()})
    choose_hosts(project, "agents-skills")
    project.ok("install", "x", "y", "z")
    assert {"x-v0", "y-v0", "z-x-v0"} <= {*os.listdir(project.path / ".agents/skills")}


def test_a_dropped_host_loses_the_plugins(project):
    project.ok("install", "a")
    choose_hosts(project, "agents-skills")

    project.ok("sync")

    assert not project.settings.exists()
    assert read_json(project.machine.claude_home / "plugins/known_marketplaces.json") == {}
    choose_hosts(project, "copliot")
    assert "did you mean `copilot`?" in project.fails("sync").err


def test_state_in_codex_s_copy_stays_and_is_set_aside_before_codex_deletes_it(project):
    require("codex")
    choose_hosts(project, "codex")
    project.ok("install", "a")
    (copy,) = project.machine.home.glob(".codex/plugins/cache/*/a/*/")
    write(copy, {"data/memory.db": "memories"})
    assert project.ok("sync").out.startswith("Up to date")
    assert (copy / "data/memory.db").exists()

    said = project.ok("remove", "a", "--quiet").err

    (aside,) = project.machine.plugman_home.glob("envs/*/aside/a/*")
    assert str(aside) in said
    assert read(aside) == {"data/memory.db": b"memories"}


@pytest.mark.parametrize("command", ["sync", "install"])
def test_a_change_of_hosts_is_reported_as_that_and_not_as_a_repair(project, command):
    project.ok("install", "a")
    choose_hosts(project, "copilot", "opencode")
    *lines, _ = project.ok(command).out.splitlines()
    assert lines == ["~ host claude removed", "~ host copilot added", "~ host opencode added"]
    choose_hosts(project, "claude", "copilot")
    assert project.ok(command, "--json").json["hosts"] == {"claude": True, "opencode": False}
    assert project.ok(command).out.startswith("Up to date")
