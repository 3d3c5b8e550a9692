"""validate and tag."""

import json
import shlex

import pytest
import yaml

from support.action import Runner
from support.files import Executable, Link, read_json, write
from support.reports import validate
from support.tools import ROOT, require
from support.upstream import needs, plugin_files
from support.world import PLUGMAN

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


def test_a_plugin_that_the_catalog_lacks_is_a_warning(market, author):
    market.publish("listed", **ABOUT)
    market.stage("forgotten", **ABOUT)
    del market.entries["forgotten"]
    manifest = ".claude-plugin/plugin.json"
    others = {f"plugins/ignored/{manifest}": "{}", f"tests/sample/{manifest}": "{}"}
    market.commit({".gitignore": "ignored\n", **others})

    for path, name in ((".", ""), ("plugins/forgotten", "forgotten")):
        result = author.ok("validate", path, "--json")
        assert problems(result) == [(name, "unlisted", "warning")]
        assert result.json["problems"][0]["file"] == f"plugins/forgotten/{manifest}"
    assert "no entry for `plugins/forgotten`" in author.fails("validate", "--strict").out


def test_a_shallow_clone_says_what_it_could_not_check(world, market, author):
    market.release("a", "1.0.0", **ABOUT)
    market.publish("a", "1.0.0", files={"more.md": ""}, **ABOUT)
    market.git("clone", "--depth=1", market.path.as_uri(), str(path := world.folder / "shallow"))
    clone = author.at(path)

    assert "not checked: changes since each release's tag" in clone.ok("validate").out
    (unchecked,) = clone.ok("validate", "--json").json["unchecked"]
    market.git("-C", str(path), *unchecked.split("`")[1].split()[1:])
    result = clone.fails("validate", "--json")
    assert (problems(result), result.json["unchecked"]) == (
        [("a", "unreleased-change", "error")],
        [],
    )


@pytest.fixture
def flawed(market):
    """A marketplace with a warning in each kind of file. Returns where each should be shown."""
    files = {
        "hooks/hooks.json": {"hooks": {"Stpo": []}},
        ".mcp.json": {"db": {"type": "http", "url": "http://db.invalid"}},
        "commands/go.md": "Go",
    }
    market.stage("fine", **ABOUT)
    market.publish("a", files=files, entry={"colour": "::error::red"}, description="A plugin")
    catalog = market.path / ".claude-plugin/marketplace.json"
    catalog.write_text(json.dumps(read_json(catalog), indent=2))
    lines = [line.strip() for line in catalog.read_text().splitlines()]
    return {
        "manifest": ("plugins/a/.claude-plugin/plugin.json", 1),
        "hook": ("plugins/a/hooks/hooks.json", 1),
        "server": ("plugins/a/.mcp.json", 1),
        "front-matter": ("plugins/a/commands/go.md", 1),
        "entry": (".claude-plugin/marketplace.json", lines.index('"name": "a",') + 1),
    }


def test_the_action_puts_each_problem_on_its_file(world, market, author, flawed):
    runner = Runner(world, market.path)
    program = runner.temp / "plugman"
    write(runner.temp, {program.name: Executable(f'#!/bin/sh\nexec {shlex.join(PLUGMAN)} "$@"\n')})
    runner.values["steps.install.outputs.program"] = str(program)
    runner.variables |= author.machine.variables()

    done = runner.step("Validate", project="plugins/a")
    assert done.returncode == 0, done.stderr
    assert [line.partition("::a: ")[0] for line in done.stdout.splitlines()[:-1]] == [
        f"::warning file={file},line={line},title=plugman {code}"
        for code, (file, line) in flawed.items()
    ]

    assert runner.step("Validate", strict="true", sarif="out.sarif").returncode == 1
    validate(log := read_json(market.path / "out.sarif"), "sarif-schema-2.1.0.json")
    (run,) = log["runs"]
    places = {each["ruleId"]: each["locations"][0]["physicalLocation"] for each in run["results"]}
    assert flawed == {
        code: (place["artifactLocation"]["uri"], place["region"]["startLine"])
        for code, place in places.items()
    }
    assert {each["level"] for each in run["results"]} == {"error"}
    assert places.keys() <= {rule["id"] for rule in run["tool"]["driver"]["rules"]}


@pytest.mark.needs("sh")
def test_the_pre_commit_hook_stops_a_commit_that_breaks_a_plugin(market, author):
    _, hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert (hook["always_run"], hook["pass_filenames"]) == (True, False)
    variables = [f"{key}={value}" for key, value in author.machine.variables().items()]
    line = shlex.join(["env", *variables, *PLUGMAN]) + hook["entry"].removeprefix("plugman")
    market.publish("a", **ABOUT)
    write(market.path, {".git/hooks/pre-commit": Executable(f"#!/bin/sh\n{line}\n")})
    write(market.path, {"README.md": "Plugins"})
    author.commit()

    write(market.path, {"plugins/a/.claude-plugin/plugin.json": "{"})
    with pytest.raises(AssertionError, match="not valid JSON"):
        author.commit()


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


def test_each_mistake_that_a_plugin_loads_with_is_named(market, author):
    server = {"command": "x", "args": ["${user_config.key}"]}
    paths = {"skills": "./notes.txt", "outputStyles": "./notes.txt", "commands": "./a..b"}
    files = {"notes.txt": "", "a..b/go.md": "", ".mcp.json": b"\xef\xbb\xbf{}"}
    declared = {"monitors": [], "mcpServers": {"s": server}, **paths, **ABOUT}
    market.catalog["name"] = "claude-plugins-offical"
    market.stage("My_Kit", "one", files=files, entry={"headers": {"A": "b"}}, **declared)
    market.list("z", {"source": "archive", "url": "https://example.com/z.zip"}, headersHelper="x")

    said = author.ok("validate").out

    for warning in (
        "the name `claude-plugins-offical` imitates an official marketplace",
        "an archive with a `headersHelper` has no `sha256`",
        "headers apply only to an `archive` source",
        "`.mcp.json` starts with a byte order mark",
        "the name `My_Kit` is not in kebab-case",
        "`monitors` belongs under `experimental`",
        "`./notes.txt`, named in `skills`, must be a folder\n",
        "`./notes.txt`, named in `outputStyles`, must be a folder or a `.md` file",
        "`./a..b`, named in `commands`, holds `..`",
        "the MCP server `s` uses the option `key`, which `userConfig` lacks",
        "`one` is not a semantic version",
    ):
        assert warning in said
