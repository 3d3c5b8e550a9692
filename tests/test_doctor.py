"""`doctor` finds the first stage that failed for a plugin, and its fix works."""

import re
import shutil
import sys

import pytest

from support.files import write
from support.tools import ROOT, require
from support.world import edit


@pytest.fixture
def installed(market, project):
    require("claude")
    market.stage("b")
    market.publish("a")
    project.ok("install", "a@m")
    return project


def failed_checks(project, *options, **more):
    checks = project.fails("doctor", "--json", *options, **more).json["checks"]
    return {each["subject"]: each["fix"] for each in checks if each["fix"]}


def test_all_is_well(installed):
    assert installed.ok("doctor").out.endswith("ok   a@m: loads\nAll is well\n")


STOPS = {
    "declared": ("b@m", lambda project: None),
    "locked": ("b@m", lambda project: project.want('"b@m" = "*"')),
    "installed": ("a", lambda project: shutil.rmtree(project.machine.plugman_home / "envs")),
    "registered": ("a", lambda project: shutil.rmtree(project.machine.claude_home)),
    "enabled": ("a", lambda project: project.settings.unlink()),
}


@pytest.mark.parametrize("stage", STOPS)
def test_it_names_the_stage_and_a_fix_that_works(installed, stage):
    name, spoil = STOPS[stage]
    spoil(installed)
    (plugin,) = installed.fails("doctor", name, "--json").json["plugins"]
    assert plugin["stop"]["stage"] == stage
    installed.ok(*re.search(r"`plugman (.*?)`", plugin["stop"]["fix"])[1].split())
    installed.ok("doctor", name)


@pytest.mark.parametrize("name", ["plugman.toml", "plugman.lock"])
def test_conflict_markers_get_the_command_that_resolves_them(installed, name):
    with (installed.path / name).open("a") as file:
        file.write("<<<<<<< ours\n# one\n=======\n# two\n>>>>>>> theirs\n")
    said = installed.fails("doctor").out
    assert re.search(r"merge-conflict markers.*\s+fix: run `plugman lock`", said), said


def test_what_policy_forbids_is_not_loadable(world, installed):
    write(world.folder, {"policy.json": {"enabledPlugins": {"a@m": False}}})
    said = installed.fails("doctor", env={"PLUGMAN_POLICY": str(world.folder / "policy.json")}).out
    assert "a@m: declared, locked, installed, registered, enabled, not loadable" in said


def test_what_the_manifest_turns_off_is_no_fault(installed):
    installed.want('"b@m" = { markers = "sys_platform == \'plan9\'" }')
    installed.ok("install")
    installed.ok("disable", "a")
    said = installed.ok("doctor").out
    assert "it is disabled\n     fix: run `plugman enable a@m`" in said
    assert "it is not for this platform" in said


def test_a_broken_or_absent_manifest(world, installed):
    installed.want("?")
    assert "not valid TOML" in installed.fails("doctor").out
    assert "plugman import" in world.project().fails("doctor").out


def test_seeds_mirror_and_policy(world, installed):
    installed.ok("seed", "build", seed := world.folder / "seed")
    installed.ok("mirror", "build", mirror := world.folder / "mirror")
    installed.machine.environment |= {"PLUGMAN_SEED_DIR": str(seed), "PLUGMAN_MIRROR": str(mirror)}
    assert "ok   mirror: holds 1 marketplace" in installed.ok("doctor").out
    next(seed.rglob("SKILL.md")).write_text("edited")
    shutil.rmtree(mirror)
    assert failed_checks(installed, env={"PLUGMAN_POLICY": "absent"}).keys() == {
        "seed",
        "mirror",
        "policy",
    }


def test_the_programs_that_servers_start(market, installed):
    servers = {
        "fine": {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]},
        "dead": {"command": "false"},
        "absent": {"command": "no-such-program"},
    }
    market.publish("b", files={".mcp.json": servers})
    installed.ok("install", "b@m")
    assert failed_checks(installed) == {"no-such-program": "install `no-such-program`"}
    assert failed_checks(installed, "--connect").keys() == {
        "no-such-program",
        "plugin:b:dead",
        "plugin:b:absent",
    }


@pytest.mark.needs("inheritance")
def test_a_worktree_in_which_another_set_loads(installed):
    installed.commit()
    installed.git("worktree", "add", "--quiet", "tree")
    (tree := installed.at("tree")).ok("install", "b@m")
    assert "plugman run claude" in failed_checks(tree)["claude"]


def test_a_forbidden_marketplace_that_is_not_used_stops_no_plugin(installed):
    unused = 'claude-plugins-official = { source = "github", repo = "acme/other" }'
    edit(installed.manifest, "[marketplaces]", f"[marketplaces]\n{unused}")
    report = installed.fails("doctor", "a@m@^1", "--json").json
    assert [(each["id"], each["stop"]) for each in report["plugins"]] == [("a@m", None)]
    assert [each["subject"] for each in report["checks"] if each["fix"]] == ["project"]


def test_local_settings_that_git_tracks(installed):
    installed.git("add", "--force", str(installed.settings))
    assert "git rm --cached" in failed_checks(installed)["host files"]


def test_doctor_and_list_say_that_a_project_was_ejected(market, project):
    market.publish("a")
    project.ok("install", "a@m")
    project.ok("eject")
    assert "handed this project back" in project.fails("doctor", "a").out
    assert "you have ejected this project" in project.ok("list").err


def stop_of(project, id, *options):
    plugins = project.run("doctor", id, "--json", *options).json["plugins"]
    return next(each["stop"] for each in plugins if each["id"] == id)


def follow_the_fix(project, stop):
    return project.ok(*re.search(r"`plugman (.*?)`", stop["fix"])[1].split())


@pytest.mark.parametrize("scope", [[], ["--global"]])
def test_it_says_how_to_turn_on_a_group_that_is_off(market, installed, scope):
    installed.ok("marketplace", "add", market.repo, *scope)
    installed.ok("install", "b", "--group", "web", *scope)
    follow_the_fix(installed, stop_of(installed, "b@m", *scope))
    assert stop_of(installed, "b@m", *scope) is None


def test_it_says_when_an_editable_copy_stands_in(market, installed):
    installed.ok("install", "--editable", market.path / "plugins/a")
    done = follow_the_fix(installed, stop_of(installed, "a@m"))
    assert done.out.startswith("- a@editable 1.0.0\n+ a@m 1.0.0\n")


def test_it_points_to_the_global_set_for_a_plugin_that_is_there(market, installed):
    installed.ok("marketplace", "add", market.repo, "--global")
    installed.ok("install", "b", "--global")
    assert "ok   b@m: loads" in follow_the_fix(installed, stop_of(installed, "b")).out
