"""Groups: a plugin that loads only in some folders, for some people, or for one session."""

import tomllib

import pytest

from support.files import Link, hooks, read, read_json, skill, write
from support.starts import patient_check
from support.terminal import converse
from support.world import PLUGMAN, edit

LOCAL = ".claude/settings.local.json"


@pytest.fixture
def grouped(market, project):
    """`core` loads everywhere, and `ui` and its dependency `kit` only in `web` and `apps/*`."""
    market.stage("core")
    market.stage("kit")
    market.publish("ui", dependencies=["kit", "core"], files={"skills/extra/SKILL.md": skill()})
    write(project.path, {"web/src/x": "", "apps/one/x": "", "docs/x": ""})
    edit(project.manifest, "[plugins]", '[groups.web]\npaths = ["web", "apps/*"]\n\n[plugins]')
    project.ok("install", "core@m")
    assert "+ ui@m 1.0.0 (group web)" in project.ok("install", "ui@m", "--group", "web").out
    return project


def loading(project):
    return sorted(id.partition("@")[0] for id, each in project.plugins().items() if each["loaded"])


def session(project, *options):
    return project.claude(launcher=[*PLUGMAN, "run", *options, "claude"])


def test_a_group_is_on_in_its_paths_and_follows_them(grouped):
    assert tomllib.loads(grouped.lock.read_text())["version"] == 2
    assert loading(grouped) == loading(grouped.at("docs")) == ["core"]
    assert loading(grouped.at("apps/one")) == ["core", "kit", "ui"]
    assert (
        grouped.ok("why", "kit").out == "plugman.toml -> group web -> ui@m 1.0.0 -> kit@m 1.0.0\n"
    )
    assert "ui:extra" in grouped.at("web/src").ok("skills", "list").out
    listed = grouped.ok("list", "--json").json
    cost = sum(
        p["context"]["characters"] for p in grouped.at("web").plugins().values() if "groups" in p
    )
    assert listed["groups"]["web"]["context"]["characters"] == cost > 0
    assert f"({cost} characters), on in apps/*, web" in grouped.ok("list").out
    assert "settings.local" not in grouped.git("status", "--porcelain", "--untracked-files=all")

    write(
        grouped.path,
        {
            "apps/two/x": "",
            f"web/{LOCAL}": {**read_json(grouped.path / "web" / LOCAL), "model": "mine"},
        },
    )
    edit(grouped.manifest, '"web", ', "")
    grouped.ok("sync")
    grouped.ok("verify")
    assert loading(grouped.at("apps/two")) == ["core", "kit", "ui"]
    assert read_json(grouped.path / "web" / LOCAL) == {"model": "mine"}
    grouped.ok("eject")
    assert not (grouped.path / "apps/one/.claude").exists()


def test_a_group_is_switched_for_the_team_or_one_person(grouped):
    manifest = grouped.manifest.read_text()
    grouped.ok("enable", "--local", "--group", "web")
    assert loading(grouped) == ["core", "kit", "ui"]
    assert "your own choice still holds" in grouped.ok("disable", "--group", "web").err
    grouped.ok("disable", "--local", "--group", "web")
    assert "web" not in (grouped.path / "plugman.local.toml").read_text()
    assert loading(grouped.at("web")) == ["core"]
    grouped.ok("enable", "--group", "web")
    assert loading(grouped) == ["core", "kit", "ui"]

    grouped.manifest.write_text(manifest)
    grouped.ok("pin", "kit")
    assert loading(grouped) == ["core"]
    grouped.ok("enable", "--local", "ui")
    assert loading(grouped) == ["core", "kit", "ui"]


def test_an_unknown_group_or_a_path_outside_is_named(world, grouped):
    for command in (["enable", "--group", "wbe"], ["run", "--group", "wbe", "claude"]):
        assert (
            grouped.fails(*command).err
            == "error: there is no group `wbe`\nhint: did you mean `web`?\n"
        )
    edit(grouped.manifest, '"web", ', '"../out", ')
    assert "group `web`: the path `../out` would leave its folder" in grouped.fails("sync").err
    write(grouped.path, {"out": Link(str(outside := world.new_folder("outside")))})
    edit(grouped.manifest, "../out", "out")
    assert "the group's path `out` leads through a link" in grouped.fails("sync").err
    assert read(outside) == {}


def test_the_start_up_check_says_where_a_group_cannot_load(grouped):
    assert patient_check(grouped.at("web"), grouped.settings) == ""
    said = patient_check(grouped.at("web/src"), grouped.settings)
    assert "plain `claude` does not load the group `web`" in said
    assert f"start it in `{grouped.path / 'web'}`" in said
    assert session(grouped.at("web/src")).names == ["core", "kit", "ui"]

    edit(grouped.manifest, "[marketplaces]", 'hosts = ["agents-skills"]\n[marketplaces]')
    assert "cannot load the group `web` in one folder" in grouped.at("web").ok("sync").err


def test_a_ban_unloads_a_grouped_plugin(world, grouped):
    write(world.folder, {"policy.json": {"blockedPlugins": [{"id": "kit@m"}]}})
    grouped.machine.environment["PLUGMAN_POLICY"] = world.folder / "policy.json"
    assert grouped.run("sync").code == 1
    assert session(grouped.at("web"), "--group", "web").names == ["core"]


def test_outside_git_a_folder_gets_the_roots_plugins_too(world, market, grouped):
    project = world.project(in_git=False)
    write(project.path, {"web/x": "", "plugman.toml": grouped.manifest.read_text()})
    project.ok("install")
    assert project.at("web").ok("sync").err == ""
    assert project.at("web").claude().names == ["core", "kit", "ui"]


def test_init_turns_a_subfolders_native_plugins_into_a_group(world, market):
    market.stage("core")
    market.publish("ui")
    project = world.project().install_natively(market.repo, "core@m", "project")
    write(project.path, {"apps/web/x": ""})
    project.at("apps/web").claude_cli("plugin", "install", "ui@m", "--scope", "project")
    market.publish("ui", "2.0.0")

    project.ok("init")

    manifest = tomllib.loads(project.manifest.read_text())
    assert manifest["groups"] == {"apps.web": {"paths": ["apps/web"]}}
    assert manifest["plugins"]["ui@m"]["groups"] == ["apps.web"]
    assert project.at("apps/web").claude().skills == ["core:v1-0-0", "ui:v1-0-0"]
    assert loading(project) == ["core"]


def test_run_with_tries_plugins_and_changes_no_file(world, market, grouped):
    write(market.path, {"bare/own/SKILL.md": skill()})
    market.list("bare", "./bare", strict=False, skills=["./own"], dependencies=["kit"])
    (far := world.repo("far")).publish("far", files={"hooks/hooks.json": hooks("echo hi")})
    before = grouped.state(), read(grouped.path)

    tried = session(grouped, "--with", "bare", "--with", far.repo)

    assert tried.skills == ["bare:own", "core:v1-0-0", "far:v1-0-0", "kit:v1-0-0"]
    shown = grouped.ok("run", "--with", far.repo, "claude", "--version").err
    assert shown == "+ far@far 1.0.0 (for this session)\n    hook SessionStart: echo hi\n"
    code, screens = converse(grouped, ["n\n"], "run", "--with", far.repo, "claude", "--version")
    assert (code, "echo hi" in screens[0], "Claude Code" in screens[1]) == (1, True, False)
    assert (grouped.state(), read(grouped.path)) == before

    nowhere = world.project(in_git=False)
    nowhere.ok("run", "--with", far.repo, "claude", "--version")
    assert read(nowhere.path) == {}
    write(world.folder, {"policy.json": {"blockedPlugins": [{"id": "bare@m"}]}})
    policy = {"PLUGMAN_POLICY": world.folder / "policy.json"}
    assert (
        "policy forbids bare@m" in grouped.fails("run", "--with", "bare", "claude", env=policy).err
    )


def test_one_person_does_without_part_of_a_teams_plugin(market, grouped):
    team = grouped.state()[0][:2]
    assert "matches none" in grouped.fails("install", "--local", "ui", "--exclude", "skills/no").err
    grouped.ok("install", "--local", "ui", "--exclude", "skills/extra")
    assert grouped.state()[0][:2] == team
    assert loading(grouped) == ["core"]

    market.publish("ui", "2.0.0", files={"skills/extra/SKILL.md": skill()})
    grouped.ok("update", "ui")
    grouped.ok("verify")
    assert grouped.ok("sync").text == "Up to date: 2 plugins installed\n"
    assert grouped.at("web").claude().skills == ["core:v1-0-0", "ui:v2-0-0"]
    grouped.ok("remove", "--local", "ui")
    assert (grouped.folder_of("ui@m") / "skills/extra").exists()


@pytest.mark.parametrize("layer", [[], ["--local"]])
def test_switching_a_grouped_plugin_is_reported_as_that_and_not_as_a_repair(grouped, layer):
    total = "3 plugins installed\n"
    assert grouped.ok("disable", "ui", *layer).out == f"~ kit@m disabled\n~ ui@m disabled\n{total}"
    back = "loads only where the group web is on"
    assert grouped.ok("enable", "ui", *layer).out == f"~ kit@m {back}\n~ ui@m {back}\n{total}"
    assert loading(grouped.at("web")) == ["core", "kit", "ui"]


def test_why_gives_each_chain_as_json(grouped):
    core, ui = ({"id": id, "version": "1.0.0", "ranges": ["*"]} for id in ("core@m", "ui@m"))
    chains = [[core], [ui | {"groups": ["web"]}, core]]
    assert grouped.ok("why", "core", "--json").json == {"chains": chains}


def test_only_an_edit_that_changes_nothing_is_up_to_date(grouped):
    assert grouped.ok("disable", "--group", "web").out == "3 plugins installed\n"
    assert grouped.ok("disable", "--group", "web").out == "Up to date: 3 plugins installed\n"
