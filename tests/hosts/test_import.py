"""Adopting a set-up that the real `claude plugin install` made, and leaving again."""

import shlex
from pathlib import Path

import pytest

from support.files import read_json, write
from support.upstream import needs


@pytest.fixture
def user(world, market):
    """An empty project on a machine whose Claude Code knows `m`."""
    market.commit()
    project = world.project()
    project.claude_cli("plugin", "marketplace", "add", market.repo)
    return project


def install(project, *ids, scope="project"):
    project.claude_cli("plugin", "marketplace", "update", "m")
    for id in ids:
        project.claude_cli("plugin", "install", id, "--scope", scope)


def records(project):
    return project.machine.claude_home / "plugins/installed_plugins.json"


def test_a_project_is_locked_at_the_commits_already_installed(world, market, user):
    far = world.repo("far")
    approved = far.publish("far", None)
    market.list("far", {"source": "url", "url": far.url, "sha": approved})
    tagged = market.release("lib", "1.0.0")
    market.release("lib", "2.0.0")
    market.stage("off")
    market.stage("mine")
    installed = market.publish("app", dependencies=[needs("lib", "^1")])
    install(user, "app@m", "off@m", "far@m")
    install(user, "mine@m", scope="user")
    user.claude_cli("plugin", "disable", "off@m", "--scope", "project")
    write(user.machine.claude_home, {"plugins/data/app-m/notes": "kept"})
    before = user.claude().skills
    market.list("far", {"source": "url", "url": far.url, "sha": far.publish("far", "9.0.0")})
    market.release("lib", "1.1.0")
    market.publish("app", "2.0.0")

    result = user.ok("import")

    assert "warning" not in result.err
    assert {id: (p["commit"], p["direct"], p["enabled"]) for id, p in user.plugins().items()} == {
        "app@m": (installed, True, True),
        "far@m": (approved, True, True),
        "lib@m": (tagged, False, True),
        "off@m": (installed, True, False),
    }
    loaded = user.claude()
    assert loaded.skills == before
    assert sorted(p["source"] for p in loaded.plugins if p["source"].endswith("@m")) == ["mine@m"]
    (notes,) = user.machine.claude_home.glob("plugins/data/app-plugman-*/notes")
    assert notes.read_text() == "kept"
    world.teammate(user).ok("sync")
    assert user.ok("import").out == "Up to date: 4 plugins installed\n"


def test_it_says_what_it_could_not_lock_and_what_was_edited(world, market, user):
    far = world.repo("far")
    far.publish("far")
    market.list("far", {"source": "url", "url": far.url})
    market.publish("a", files={"notes.md": "published"})
    install(user, "a@m", "far@m", scope="user")
    copy = Path(read_json(records(user))["plugins"]["a@m"][0]["installPath"])
    write(copy, {"notes.md": "edited"})
    far.go_down()
    assert "add `--global`" in user.fails("import").err

    result = user.ok("import", "--global")

    assert "could not lock `far@m`, which stays with Claude Code: could not fetch" in result.err
    assert "the installed copy of a@m differs from its source: notes.md (modified)" in result.err
    assert (copy / "notes.md").read_text() == "edited"
    assert user.claude().names == ["a", "far"]


def test_version_one_of_the_install_records(market, user):
    installed = market.publish("a")
    install(user, "a@m", scope="user")
    record = read_json(records(user))["plugins"]["a@m"][0]
    del record["scope"]
    write(records(user).parent, {records(user).name: {"version": 1, "plugins": {"a@m": record}}})
    market.publish("a", "2.0.0")

    user.ok("import", "--global")

    assert user.plugins("--global")["a@m"]["commit"] == installed


def test_a_team_s_settings_are_enough_and_a_plugin_that_cannot_resolve_is_left_out(world, market):
    market.stage("a")
    market.publish("needy", dependencies=["ghost"])
    project = world.project()
    settings = {
        "extraKnownMarketplaces": {"m": {"source": market.source}},
        "enabledPlugins": {"a@m": True, "needy@m": True},
    }
    write(project.path, {".claude/settings.json": settings})

    assert list(project.ok("import", "--json").json["left_out"]) == ["needy@m"]
    assert project.versions() == {"a@m": "1.0.0"}


def test_eject_loses_nothing(market, user):
    market.stage("later")
    market.publish("a")
    install(user, "a@m")
    data = user.machine.claude_home / "plugins/data"
    write(data, {"a-m/notes": "before"})
    user.ok("import")
    user.ok("install", "later@m")
    next(data.glob("a-plugman-*/notes")).write_text("since")

    commands = user.ok("eject").out.splitlines()

    assert commands == ["claude plugin install later@m --scope local"]
    user.claude_cli(*shlex.split(commands[0])[1:])
    assert sorted(each["source"] for each in user.claude().plugins) == ["a@m", "later@m"]
    assert (data / "a-m/notes").read_text() == "since"
    assert [each.read_text() for each in data.glob("a-m-before-*/notes")] == ["before"]


def test_eject_names_a_local_marketplace_from_any_folder(world):
    project = world.project()
    catalog = {"name": "here", "owner": {"name": "x"}, "plugins": [{"name": "a", "source": "./a"}]}
    write(project.path / "m", {".claude-plugin/marketplace.json": catalog, "a/commands/x.md": "x"})
    project.ok("marketplace", "add", "./m")
    project.ok("install", "a")
    assert f"marketplace add {project.path / 'm'} " in project.at("m").ok("eject").out
