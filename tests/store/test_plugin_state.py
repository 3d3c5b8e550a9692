"""What a plugin or a person writes into a working copy is kept, or set aside, and never lost."""

import os
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.faults import Snapshot, sabotaged, thorough
from support.files import Link, hooks, read, read_json, remove_tree, skill, write
from support.reports import found
from support.world import World

STATE = {"data/memory.db": b"memories", "node_modules/x/index.js": b"code", "top.log": b"log"}
LINKED = {"shared/x/README.md": "x", "skills/x": Link("../shared/x"), "commands": Link("src")}
LINKED |= {"src/c.md": "c", "src/more": Link("../more"), "more/d.md": "d"}
DECLARED = {
    "skills": ["./extra"],
    "commands": ["./cmds"],
    "agents": ["./agents/one.md"],
    "files": {
        "extra/e/SKILL.md": skill(),
        "cmds/c.md": "c",
        "agents/one.md": skill(),
        "hooks/hooks.json": {"modules": ["./later.js"]},
    },
}
NO_MANIFEST = {"files": {".claude-plugin/plugin.json": None}}
# Each plugin as published, the components that are then added to it, and the state.
LAYOUTS = {
    "plain": (
        {},
        [
            *(".mcp.json", ".lsp.json", "settings.json", "hooks/hooks.json", "SKILL.md"),
            *("monitors/monitors.json", "bin/git", "skills/new/SKILL.md", "skills/SKILL.md"),
            *("commands/deep/c.md", "agents/a.md", "output-styles/o.md", "workflows/w.js"),
            *("themes/t.json", ".codex-plugin/plugin.json", "agents/line\nbreak.md"),
        ],
        [
            *("data/memory.db", "node_modules/x/SKILL.md", "skills/v1-0-0/cache/SKILL.md"),
            *("skills/v1-0-0/notes.md", "hooks/state.json", "commands/log.txt", "bin/lib/x.so"),
            *(".git/config", "CLAUDE.md", ".claude/settings.json", "data/.mcp.json"),
        ],
    ),
    "cased": ({}, [".MCP.json", "Agents/A.MD", "skills/new/skill.md", "BIN/x"], []),
    "declared": (
        DECLARED,
        ["extra/new/SKILL.md", "cmds/new.md", "skills/new/SKILL.md", "hooks/later.js"],
        ["commands/replaced.md", "agents/unlisted.md", "extra/e/notes.md"],
    ),
    "entry": ({"entry": {"commands": ["./c"]}, "files": {"c/c.md": "c"}}, ["c/d.md"], ["c/d.db"]),
    "linked": (
        {"files": LINKED},
        ["shared/x/SKILL.md", "src/new.md", "more/new.md"],
        ["shared/x/notes.md", "shared/y/SKILL.md"],
    ),
    "bare": (NO_MANIFEST, [".claude-plugin/plugin.json"], [".claude-plugin/notes"]),
    "root-skill": (
        {"files": {"SKILL.md": skill(), "skills/v1-0-0/SKILL.md": None}},
        ["skills/log"],
        ["log"],
    ),
}


def set_aside(result):
    """The folders that a command said it moved files to."""
    return [Path(each) for each in re.findall(r"to `([^`]*[/\\]aside[/\\][^`]*)`", result.err)]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("state").resolve())
    market = world.market()
    for name, (plugin, *_) in LAYOUTS.items():
        market.stage(name, **plugin)
    market.commit()
    project = world.project(market)
    project.ok("install", *LAYOUTS)
    copies = {id[:-2]: Path(each["path"]) for id, each in project.plugins().items()}
    for name, (*_, state) in LAYOUTS.items():
        write(copies[name], dict.fromkeys(state, skill()))
    used = {name: read(copy) for name, copy in copies.items()}
    with_state = project.ok("verify", "--json").json
    for name, (_, components, _) in LAYOUTS.items():
        write(copies[name], dict.fromkeys(components, "mine"))
    damaged = project.fails("verify", "--json").json
    aside = {each.parent.name: each for each in set_aside(project.ok("sync", "--quiet"))}
    return SimpleNamespace(**locals())


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_added_component_is_damage_and_is_moved_aside(story, name):
    components = LAYOUTS[name][1]
    assert found(story.damaged, f"{name}@m") == sorted(f"added {path}" for path in components)
    assert read(story.aside[name]) == dict.fromkeys(components, b"mine")


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_other_added_file_is_state_and_outlives_the_repair(story, name):
    warned = " ".join(each["message"] for each in story.with_state["warnings"])
    assert [path for path in LAYOUTS[name][2] if f"`{path}`" not in warned] == []
    assert read(story.copies[name]) == story.used[name]


def test_claude_code_loads_nothing_that_counts_as_state(story):
    def loaded():
        seen = story.project.claude()
        return seen.names, seen.skills, seen.commands, seen.agents

    with_state = loaded()
    story.project.ok("sync", "--reinstall")
    assert with_state == loaded()
    assert with_state[0] == sorted(LAYOUTS)


@pytest.fixture
def folder(market, project):
    market.stage("b")
    market.publish("a", files={"notes.md": "published", "hooks/hooks.json": hooks()})
    project.ok("install", "a@m")
    write(folder := project.folder_of("a@m"), STATE)
    return folder


def has_state(folder):
    return STATE.items() <= read(folder).items()


def test_state_stays_in_silence_and_only_a_strict_check_fails(project, folder):
    for command in (["sync"], ["install", "b@m"], ["install"], ["update"], ["cache", "prune"]):
        assert "warning" not in project.ok(*command).err
    assert project.run_claude().names == ["a", "b"]
    assert has_state(folder)
    warnings = project.ok("verify", "--json").json["warnings"]
    assert [(each["code"], each["path"]) for each in warnings] == [("state", p) for p in STATE]
    assert "error[state]: a@m" in project.fails("verify", "--strict").out


def test_no_command_reads_state(project, folder):
    write(folder, {"data/notes.md": "x"})
    for command in (["verify"], ["sync"], ["sync", "--reinstall"]):
        write(folder, {"notes.md": "edited"})
        with (folder / "data/memory.db").open("r+b") as database:
            database.truncate(2**40)
        assert project.run(*command).code == (command == ["verify"])


@pytest.mark.needs("fifos")
def test_sockets_pipes_and_links_are_state_unless_the_host_would_open_them(
    project, folder, monkeypatch
):
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("server.sock")
    os.mkfifo("pipe.md")
    write(folder, {"node_modules/.bin/x": Link("../x/index.js"), "current": Link("data")})
    assert project.ok("sync").err == ""
    project.ok("verify")

    os.mkfifo(".mcp.json")
    write(folder, {"agents": Link("data"), "skills/linked": Link("../data")})
    damage = ["added .mcp.json", "added agents", "added skills/linked"]
    assert found(project.fails("verify", "--json").json, "a@m") == damage
    (aside,) = set_aside(project.ok("sync"))
    assert (aside / ".mcp.json").is_fifo()
    assert (folder / "server.sock").is_socket()
    assert (folder / "pipe.md").is_fifo()


@pytest.mark.parametrize("has_receipt", [True, False])
def test_a_repair_keeps_the_other_version_of_a_locked_file(project, folder, has_receipt):
    sound = read(folder)
    edits = {"notes.md": b"edited", "skills/v1-0-0/SKILL.md": b"mine", "hooks/hooks.json": b"{"}
    write(folder, edits)
    if has_receipt:
        report = project.fails("verify", "--json").json
        assert found(report, "a@m") == sorted(f"modified {path}" for path in edits)
    else:
        Path(f"{folder}.receipt").unlink()
    (aside,) = set_aside(project.ok("sync", "--quiet"))
    assert (read(folder), read(aside)) == (sound, edits)


def test_a_locked_database_that_has_changed_moves_with_its_journal(market, project):
    market.publish("a", files={"seed.db": "published"})
    project.ok("install", "a@m")
    written = {"seed.db": b"used", "seed.db-wal": b"last rows"}
    write(project.folder_of("a@m"), written)
    (aside,) = set_aside(project.ok("sync"))
    assert read(aside) == written


def test_a_reinstall_sets_all_state_aside(project, folder):
    write(folder, {"notes.md": "edited", "hooks/state.json": "{}"})
    (aside,) = set_aside(project.ok("sync", "--reinstall", "--quiet"))
    assert read(aside) == STATE | {"notes.md": b"edited", "hooks/state.json": b"{}"}
    project.ok("verify", "--strict")
    assert project.ok("sync", "--reinstall").err == ""


@pytest.mark.parametrize("command", [["sync"], ["sync", "--reinstall"]])
def test_a_killed_repair_loses_nothing(world, project, folder, command):
    write(folder, {"notes.md": "edited", "agents/mine.md": "mine"})
    precious = {*STATE.values(), b"edited", b"mine"}
    snapshot = Snapshot(world, project.machine.home)
    steps = int(sabotaged(project, "count", 0, *command).err.split()[-1])
    for step in range(0, steps, 1 if thorough() else steps // 5):
        snapshot.restore()
        killed = sabotaged(project, "kill", step, *command)
        named = [folder, *set_aside(killed), *set_aside(project.ok("sync"))]
        assert precious <= {content for each in named for content in read(each).values()}
        project.ok("verify")


def test_state_stays_with_its_version_until_prune_names_it(market, project, folder):
    market.publish("a", "2.0.0", files={"hooks/hooks.json": hooks()})
    said = project.ok("update", "--yes", "--quiet").err
    assert f"leaves `data/memory.db`, `node_modules/x/index.js`, `top.log` in `{folder}`" in said
    assert "warning" not in project.ok("rollback").err
    assert has_state(project.folder_of("a@m"))

    write(folder, {"notes.md": "edited", "__pycache__/x.pyc": ""})
    assert "`notes.md`" in project.ok("remove", "a").err
    assert project.ok("cache", "prune", "--json").json["state"] == []
    plan = project.ok("cache", "prune", "--grace", "0d", "--dry-run", "--json")
    files = sorted([*STATE, "notes.md"])
    assert plan.json["state"] == [{"kind": "state", "path": str(folder), "files": files}]
    assert "would delete" in plan.err
    assert has_state(folder)
    assert "`data/memory.db`" in project.ok("cache", "prune", "--grace", "0d", "--quiet").err
    assert not folder.exists()


def test_what_was_set_aside_has_the_grace_period_and_is_named(project, folder):
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))
    (aside,) = set_aside(project.ok("sync", "--reinstall"))
    assert project.ok("cache", "prune").out == "Nothing to delete\n"
    pruned = project.ok("cache", "prune", "--grace", "0d", "--json").json
    assert pruned["state"] == [{"kind": "set-aside", "path": str(aside), "files": [*STATE]}]
    assert not aside.exists()


def test_the_state_of_a_deleted_project_is_named(world, project, folder):
    write(folder, {"notes.md": "edited"})
    (aside,) = set_aside(project.ok("sync"))
    remove_tree(project.path)
    assert world.project().ok("cache", "prune", "--grace", "0d", "--json").json["state"] == [
        {"kind": "state", "path": str(folder), "files": [*STATE]},
        {"kind": "set-aside", "path": str(aside), "files": ["notes.md"]},
    ]


def test_an_edited_copy_of_a_skill_is_set_aside(project, folder):
    project.manifest.write_text(f'hosts = ["agents-skills"]\n{project.manifest.read_text()}')
    assert sabotaged(project, "plain_disk", 0, "sync").code == 0
    write(project.path, {".agents/skills/v1-0-0/learned.md": "mine"})
    (aside,) = set_aside(sabotaged(project, "plain_disk", 0, "sync"))
    assert read(aside)["v1-0-0/learned.md"] == b"mine"


def test_a_receipt_holds_no_file_that_the_copy_has_as_published(folder):
    kept = read_json(f"{folder}.receipt")["consulted"]
    assert [path for path in kept if not path.endswith(".json")] == []
