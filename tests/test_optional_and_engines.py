"""`optionalDependencies` and `engines` mean what they do to Claude Code's own installer."""

import pytest

from support.files import Executable, write
from support.tools import PATH
from support.upstream import needs
from support.world import edit


def test_the_optional_dependencies_that_fit_are_those_that_claude_code_takes(
    world, market, project
):
    world.market("n").publish("far")
    for name in ("lib", "deep", "old", "in-entry"):
        market.stage(name)
    market.stage("mid", optionalDependencies=["deep@^1"])
    market.stage("broken", dependencies=["absent"])
    wishes = ["lib", "mid", needs("old", "^2"), "absent", "broken", "far@n", 3]
    market.publish("app", optionalDependencies=wishes, entry={"optionalDependencies": ["in-entry"]})
    project.ok("marketplace", "add", "acme/n")

    said = project.ok("install", "app@m").err

    native = world.project(machine=world.new_machine()).install_natively(market.repo, "app@m")
    assert project.claude().names == native.claude().names == ["app", "deep", "lib", "mid"]
    for name in ("old@m@^2", "absent@m", "broken@m", "far@n"):
        assert f"left out {name}, an optional dependency of app@m" in said
    other = world.teammate(project)
    other.ok("sync")
    other.ok("verify", "--upstream")
    before = other.lock.read_bytes()
    assert "left out" not in other.ok("lock", "--offline").err
    assert other.lock.read_bytes() == before


@pytest.fixture
def app(market, project):
    market.release("lib", "1.0.0")
    market.publish("app", optionalDependencies=[needs("lib", "^1")])
    project.ok("install", "app@m")
    return project


def loading(project):
    return sorted(key.partition("@")[0] for key, is_on in project.switches().items() if is_on)


@pytest.mark.parametrize("scope", [[], ["--local"]])
def test_a_plugin_loads_without_an_optional_dependency_that_is_disabled(app, scope):
    app.ok("disable", "lib", *scope)
    assert loading(app) == ["app"]


def test_a_ban_on_an_optional_dependency_costs_only_itself(world, market, app):
    ban = {"managed-settings.json": {"blockedPlugins": [{"id": "lib@m"}]}}
    write(managed := world.new_folder("managed"), ban)
    app.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"] = str(managed)
    app.run("sync")
    assert [id for id, each in app.plugins().items() if each["enabled"]] == ["app@m"]
    fresh = world.project(market)
    assert "left out lib@m" in fresh.ok("install", "app@m").err


def test_an_optional_range_gives_way_to_what_the_user_asks_for(market, app):
    market.release("lib", "2.0.0")
    assert "left out lib@m@^1" in app.ok("install", "lib@m@^2", "--yes").err
    app.ok("verify")
    app.ok("remove", "lib")
    assert app.versions() == {"app@m": "1.0.0"}
    app.ok("update", "app", "--yes")
    assert app.versions() == {"app@m": "1.0.0", "lib@m": "1.0.0"}


def test_a_lock_cannot_make_up_an_optional_dependency(world, market, project):
    market.stage("lib")
    market.publish("app", dependencies=["lib"])
    project.ok("install", "app@m")
    edit(project.lock, "version = 2", "version = 3")
    edit(project.lock, "dependencies = [", 'optional = ["lib@m"]\ndependencies = [')
    assert "does not tell the truth about its optional" in world.teammate(project).fails("sync").err


def test_a_plugin_for_another_claude_code_is_not_loaded(market, project):
    newer = {"engines": {"claude-code": ">=99"}}
    market.stage("new", **newer)
    market.stage("listed", entry=newer)
    market.stage("old", engines={"claude-code": "<1"})
    market.stage("user", dependencies=["new"])
    market.stage("fits", engines={"claude-code": ">=1", "node": ">=99"})
    market.publish("odd", engines={"claude-code": "banana"})

    said = project.ok("install", *(f"{name}@m" for name in market.entries)).err

    assert project.claude().names == ["fits", "odd"]
    assert "new@m is not loaded: it needs Claude Code >=99, and this is 2." in said
    assert "user@m is not loaded: it needs new@m" in said
    assert "needs Claude Code <1" in project.ok("sync").err
    assert "needs Claude Code >=99" in project.ok("list").text
    project.ok("verify")


@pytest.mark.needs("sh")
def test_it_loads_once_claude_code_is_updated(world, market, project):
    def claude_is(version):
        write(folder, {"claude": Executable(f"#!/bin/sh\necho '{version} (Claude Code)'\n")})

    folder = world.new_folder("bin")
    project.machine.environment["PATH"] = f"{folder}:{PATH}"
    claude_is("2.0.0")
    market.publish("new", engines={"claude-code": ">=3"})
    project.ok("install", "new@m")
    project.ok("sync")
    assert loading(project) == []

    claude_is("3.1.0-beta.1")
    assert "not loaded" not in project.ok("sync").err
    assert loading(project) == ["new"]


def test_an_optional_dependency_neither_moves_a_plugin_nor_takes_its_name(market, project):
    market.release("lib", "1.0.0")
    market.release("lib", "2.0.0")
    market.stage("older", dependencies=[needs("lib", "^1")])
    market.stage("twin", files={".claude-plugin/plugin.json": {"name": "lib"}})
    market.publish("app", dependencies=["lib"], optionalDependencies=["older", "twin"])
    said = project.ok("install", "app").err
    assert "it does not fit with lib@m 2.0.0" in said and "would share the name `lib`" in said
    assert project.versions() == {"app@m": "1.0.0", "lib@m": "2.0.0"}
