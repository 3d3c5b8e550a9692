"""validate and tag."""

import pytest

from support.files import Link, write
from support.tools import require
from support.upstream import needs, plugin_files

ABOUT = {"description": "A plugin", "author": {"name": "Acme"}}


@pytest.fixture
def author(world, market):
    market.catalog["description"] = "Plugins"
    project = world.project().at(market.path)
    project.machine.git_config("user.name", "Test")
    project.machine.git_config("user.email", "test@example.com")
    return project


def problems(result):
    return sorted((p["plugin"] or "", p["code"], p["severity"]) for p in result.json["problems"])


def test_a_valid_marketplace_passes_strictly(market, author):
    market.release("lib", "1.0.0", **ABOUT)
    market.release("lib", "2.0.0", **ABOUT)
    market.publish("app", dependencies=[needs("lib", "^1")], **ABOUT)

    assert author.ok("validate", "--strict").out == "Checked 2 plugins: no problems\n"
    assert author.ok("validate", "plugins/app").out == "Checked 1 plugin: no problems\n"


def test_every_problem_is_reported_at_once(market, author):
    market.release("edited", "1.0.0")
    market.stage("edited", files={"more.md": ""})
    market.stage("dropped", agents="./agents")
    market.stage("partly", files={"hooks/hooks.json": "{", "out": Link("/etc")})
    market.stage("unmet", dependencies=[needs("partly", "^2")])
    market.stage("crossing", dependencies=["x@elsewhere"])
    market.stage("two-versions", entry={"version": "2.0.0"})
    market.entries["strange"] = {"name": "strange", "source": {"source": "pigeon"}}
    market.entries["again"] = market.entries["partly"]
    market.catalog["renames"] = {"old": "nowhere"}
    del market.catalog["owner"]
    market.commit()

    found = problems(author.fails("validate", "--json"))

    assert ("partly", "manifest", "warning") in found
    assert [each for each in found if each[1] != "manifest"] == [
        ("", "catalog", "error"),
        ("crossing", "dependency", "warning"),
        ("crossing", "untrusted", "error"),
        ("dropped", "not-loadable", "error"),
        ("edited", "unreleased-change", "error"),
        ("old", "renames", "error"),
        ("partly", "entry", "error"),
        ("partly", "link", "warning"),
        ("partly", "part-skipped", "warning"),
        ("strange", "entry", "error"),
        ("two-versions", "version", "warning"),
        ("unmet", "dependency", "error"),
    ]


def test_a_plugin_on_its_own_fails_on_a_warning_only_if_strict(world):
    require("git")
    project = world.project(in_git=False)
    assert "no components" in project.fails("validate").out
    write(project.path, plugin_files("a", skills="./absent"))

    assert "warning: a: Claude Code will skip a part of it" in project.ok("validate").out
    project.fails("validate", "--strict")
    write(project.path, {".claude-plugin/plugin.json": "{"})
    assert "line 1, column 2" in project.fails("validate").out


def test_tag_makes_a_release_that_users_can_ask_for(world, market, author):
    market.stage("b", None)
    released = market.publish("a", "1.2.0")
    assert "--plugin" in author.fails("tag").err
    assert "no semantic version" in author.fails("tag", "--plugin", "b").err
    write(market.path, {"plugins/a/draft.md": ""})
    assert "not committed" in author.fails("tag", "plugins/a").err
    write(market.path, {"plugins/a/draft.md": None})
    author.ok("tag", "plugins/a", "--dry-run")
    assert market.git("tag") == ""

    assert author.ok("tag", "plugins/a").out == f"Tagged {released[:7]} as a--v1.2.0\n"

    assert "exists already" in author.fails("tag", "plugins/a").err
    market.publish("a", "2.0.0", commands="no-dot")
    assert "must start with `./`" in author.fails("tag", "plugins/a").err
    user = world.project(market)
    user.ok("install", "a@^1")
    assert user.lock_entries()["a@m"]["tag"] == "a--v1.2.0"
