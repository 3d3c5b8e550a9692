"""What keeps plugman quick, checked by counting and not by the clock."""

import os

import pytest

from support.files import skill, write
from support.tracing import traced


@pytest.fixture
def installed(market, project):
    market.stage("b")
    market.publish("a", dependencies=["b"])
    project.ok("install", "a@m")
    return project


@pytest.mark.parametrize("command", ["sync", "list", "--help"])
def test_light_commands_load_no_heavy_library(installed, command):
    result, seen = traced(installed, command)
    assert (result.code, seen["programs"]) == (0, [])
    heavy = {"pydantic", "requests", "rich", "mcp", "tomlkit", "resolvelib"}
    assert not heavy.intersection(seen["modules"])


@pytest.mark.parametrize("line", ["sync", "verify", "install -q b@m"])
def test_a_plain_command_skips_click_and_says_the_same(installed, line):
    installed.ok(*line.split())
    result, seen = traced(installed, *line.split())
    assert "click" not in seen["modules"]
    through_click = installed.run("--project", ".", *line.split())
    assert (result.code, result.out) == (through_click.code, through_click.out)


def test_serve_loads_nothing_for_downloads_signing_in_or_syncing(installed):
    result, seen = traced(installed, "serve")
    assert result.code == 0
    assert "mcp" in seen["modules"]
    assert not {"requests", "mcp.client.oauth", "plugman.sync.sync"} & {*seen["modules"]}


def test_a_second_project_starts_no_git(world, installed):
    second = world.project()
    write(
        second.path, {file.name: file.read_bytes() for file in (installed.manifest, installed.lock)}
    )
    result, seen = traced(second, "sync")
    assert (result.code, seen["programs"]) == (0, [])
    assert not {"pydantic", "requests"}.intersection(seen["modules"])


def test_git_processes_do_not_grow_with_plugins_or_files(world, market):
    for number in range(30):
        market.stage(f"p{number}", files={f"notes/{n}.md": f"{number} {n}" for n in range(number)})
    market.commit()

    def processes(*names):
        result, seen = traced(world.project(market, machine=world.new_machine()), "install", *names)
        assert result.code == 0, result.text
        return len(seen["programs"])

    assert processes(*(f"{name}@m" for name in market.entries)) == processes("p0@m")


def test_a_small_plugin_is_fetched_without_the_rest_of_its_monorepo(world, market, project):
    monorepo = world.repo("monorepo")
    monorepo.commit({"small/skills/s/SKILL.md": skill(), "big": os.urandom(2_000_000)})
    market.list("small", {"source": "git-subdir", "url": monorepo.url, "path": "small"})
    project.ok("install", "small@m")
    packs = project.machine.plugman_home.glob("git/monorepo-*/objects/pack/*")
    assert 0 < sum(pack.stat().st_size for pack in packs) < 50_000
