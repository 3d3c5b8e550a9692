"""`include` and `exclude`: what is left out loads nowhere, and needs no review."""

import tomllib

import pytest

from support.bundles import bundle
from support.files import Executable, Link, hooks, read, read_json, skill, write
from support.world import edit

ROOT = "${CLAUDE_PLUGIN_ROOT}"
AGENT = "---\nname: {}\ndescription: An agent\n---\nAct.\n"
SERVERS = {
    "tracker": {"command": "node", "args": [f"{ROOT}/servers/tracker.js"]},
    "wiki": {"command": "node", "args": [f"{ROOT}/servers/wiki.js"]},
}
KIT = {
    "skills/review/SKILL.md": skill(body="Read ../plan/rules.md, then run `lint`.\n"),
    "skills/plan/SKILL.md": skill(body=f"Run {ROOT}/scripts/plan.py\n"),
    "skills/plan/rules.md": "Rules\n",
    "skills/plan/run.sh": Executable(),
    "scripts/plan.py": "print()\n",
    "bin/lint": Executable(),
    "bin/other": Executable(),
    "commands/ship.md": skill(),
    "agents/one.md": AGENT.format("one"),
    "agents/two.md": AGENT.format("two"),
    "hooks/hooks.json": hooks(f"{ROOT}/hooks/start.sh"),
    "hooks/start.sh": Executable(),
    ".mcp.json": {"mcpServers": SERVERS},
    "servers/tracker.js": "require('./shared'); require('./tickets')\n",
    "servers/wiki.js": "require('./shared')\n",
    "servers/shared.js": "\n",
    "servers/tickets.js": "\n",
    ".codex-plugin/plugin.json": {"name": "kit", "hooks": "./hooks/hooks.json"},
}


@pytest.fixture
def kit(market):
    market.publish("kit", files=KIT)


def skills(project):
    return sorted(each["name"] for each in project.ok("skills", "list", "--json").json["skills"])


@pytest.mark.usefixtures("kit")
def test_a_second_home_loads_exactly_the_chosen_components(world, project):
    project.ok("install", "kit@m", "--include", "skills/review", "--include", "agents/o*")
    clone = world.teammate(project)
    clone.ok("sync")

    loaded = clone.claude()
    assert (loaded.skills, loaded.agents) == (["kit:review"], ["kit:one"])
    assert loaded.commands == skills(clone) == ["kit:review"]
    assert sorted(read(clone.folder_of("kit@m"))) == [
        ".claude-plugin/plugin.json",
        "agents/one.md",
        "bin/lint",
        "skills/plan/rules.md",
        "skills/review/SKILL.md",
    ]
    assert clone.lock_entries()["kit@m"]["runs"] == ["executable: bin/lint"]
    assert tomllib.loads(clone.lock.read_text())["requires"] == ["filter"]
    clone.ok("verify", "--upstream")
    clone.ok("cache", "prune")
    clone.ok("verify")


@pytest.mark.usefixtures("kit")
def test_an_excluded_server_takes_only_its_own_files_along(project):
    project.ok("install", "kit@m", "--exclude", "hooks", "--exclude", "mcp/tracker")

    folder = project.folder_of("kit@m")
    assert read_json(folder / ".mcp.json") == {"mcpServers": {"wiki": SERVERS["wiki"]}}
    assert sorted(read(folder / "servers")) == ["shared.js", "wiki.js"]
    assert not (folder / "hooks").exists()


@pytest.mark.usefixtures("kit")
def test_only_what_is_chosen_needs_a_yes_and_newcomers_stay_out(market, project):
    project.ok("install", "kit@m", "--include", "skills/review")
    other = Executable("#!/bin/sh\necho other\n")
    changed = {
        "hooks/hooks.json": hooks(f"{ROOT}/hooks/start.sh now", "Stop"),
        "hooks/start.sh": other,
        "scripts/plan.py": "print(1)\n",
        "skills/new/SKILL.md": skill(),
        "skills/new/go.sh": other,
    }
    market.publish("kit", "1.1.0", files=KIT | changed)
    project.ok("update")
    assert skills(project) == ["kit:review"]

    market.publish("kit", "1.2.0", files=KIT | {"bin/lint": other})
    assert "~ code: bin/lint" in project.fails("update").err


@pytest.mark.usefixtures("kit")
def test_narrowing_needs_no_yes_but_widening_does(project):
    project.ok("install", "kit@m")
    whole = project.plugins()["kit@m"]["context"]["characters"]
    project.commit()

    project.ok("install", "kit@m", "--exclude", "mcp/tracker", "--exclude", "skills")
    assert 0 < project.plugins()["kit@m"]["context"]["characters"] < whole
    assert "+ exclude: mcp/tracker, skills" in project.ok("diff", "HEAD").out

    edit(project.manifest, '"mcp/tracker", ', "")
    assert "`include` and `exclude`" in project.fails("sync").err
    assert "tracker" in project.fails("install").err
    project.ok("install", "--yes")
    project.ok("rollback")
    assert list(read_json(project.folder_of("kit@m") / ".mcp.json")["mcpServers"]) == ["wiki"]


@pytest.mark.usefixtures("kit")
@pytest.mark.parametrize(
    ("option", "name", "hint"),
    [
        ("--include", "skills/reveiw", "`skills/review`"),
        ("--exclude", "mcp/trakcer", "`mcp/tracker`"),
        ("--exclude", "hook", "`hooks`"),
    ],
)
def test_a_name_that_matches_nothing_is_refused(project, option, name, hint):
    assert f"did you mean {hint}" in project.fails("install", "kit@m", option, name).err


@pytest.mark.usefixtures("kit")
def test_info_lists_the_names(project):
    names = project.ok("info", "kit@m", "--json").json["components"]
    assert {"skills/plan", "commands/ship", "hooks/SessionStart", "mcp/wiki"} < set(names)
    assert "hooks/SessionStart" in project.ok("info", "kit@m").out


def test_what_the_catalog_entry_declares_is_filtered_too(world, market, project):
    market.commit({f"skills/{name}/SKILL.md": skill() for name in ("a", "b", "unlisted")})
    declared = {"skills": ["./skills/a", "./skills/b"], "mcpServers": SERVERS, **hooks()}
    market.list("kit", "./", strict=False, **declared)

    project.ok("install", "kit@m", "--include", "skills/a")
    project.ok("seed", "build", seed := world.folder / "seed")

    assert project.claude().skills == skills(project) == ["kit:a"]
    assert project.ok("mcp", "list", "--json").json["servers"] == []
    folders = seed / "marketplaces", project.machine.plugman_home / "envs"
    catalogs = [path for each in folders for path in each.glob("*/.claude-plugin/marketplace.json")]
    assert len(catalogs) == 2, "the seed's and the environment's"
    for catalog in catalogs:
        assert not {"hooks", "mcpServers"} & read_json(catalog)["plugins"][0].keys()
    project.ok("seed", "verify", seed)
    project.ok("install", "kit@m", "--include", "hooks", "--exclude", "skills", "--yes")
    assert project.claude().skills == []

    edit(project.lock, """filtered-entry = '{""", """filtered-entry = '{"lspServers":{},""")
    assert "filtered-entry" in world.teammate(project).fails("sync").err


def test_a_copy_that_eject_leaves_is_filtered_in_its_entry_too(world):
    market, project = world.market("m"), world.project()
    market.stage("kit", entry=hooks("echo left out"))
    market.commit({"inner/list.json": market.catalog | {"plugins": [*market.entries.values()]}})
    source = f'source = "github", repo = "{market.repo}", path = "inner/list.json"'
    project.manifest.write_text(f"[marketplaces]\nm = {{ {source} }}\n")
    project.ok("install", "kit@m", "--exclude", "hooks")

    assert "as published" not in project.ok("eject").err
    left = read(project.machine.claude_home / "plugins/ejected")
    assert left and "left out" not in str(left)


def test_a_left_out_skill_that_a_chosen_hook_reads_is_named(market, project):
    script = Executable(f"#!/bin/sh\ncat {ROOT}/skills/plan/SKILL.md\n")
    market.publish("kit", files=KIT | {"hooks/start.sh": script})
    assert "refers to" not in project.ok("install", "kit@m", "--include", "skills/review").err

    edit(project.manifest, "skills/review", "hooks")
    said = project.ok("install", "--yes").err

    assert "refers to `skills/plan/SKILL.md`" in said and "take `skills/plan` too" in said
    assert skills(project) == []


def test_a_folder_of_skills_is_filtered(world):
    world.repo("tips").commit({f"skills/{name}/SKILL.md": skill() for name in "ab"})
    project = world.project()
    project.ok("install", "acme/tips", "--include", "skills/b")
    assert skills(project) == ["tips:b"]


def test_leaving_out_uncovers_nothing_and_follows_links(market, project):
    files = {
        "SKILL.md": skill(),
        "commands/hidden.md": skill(),
        "extra/go.md": skill(),
        "shared/linked/SKILL.md": skill(),
        "skills/linked": Link("../shared/linked"),
        "agents/one.md": AGENT.format("one"),
    }
    market.publish("kit", files=files, commands=["./extra/go.md"])

    project.ok("install", "kit@m", "--include", "agents")

    loaded = project.claude()
    assert (loaded.commands, loaded.agents) == ([], ["kit:one"])
    assert skills(project) == []
    project.ok("verify")


def test_a_plugin_in_another_agent_s_layout_is_filtered(market, project):
    files = {
        "x/.codex-plugin/plugin.json": {"name": "kit"},
        "x/.mcp.json": {"mcpServers": SERVERS},
        "x/skills/a/SKILL.md": skill(),
    }
    market.commit(files)
    market.list("kit", "./x")

    project.ok("install", "kit@m", "--exclude", "mcp/tracker")

    assert "tracker" not in str(read(project.folder_of("kit@m")))
    assert len(project.lock_entries()["kit@m"]["runs"]) == 1
    project.ok("verify")


FRONT_MATTER_HOOKS = """hooks:
  Stop:
  - hooks:
    - {type: command, command: stop}

  PostToolUse:
    - hooks:
        - type: command
          command: after
"""


def with_hooks(hooks=FRONT_MATTER_HOOKS):
    return f"---\ndescription: Has hooks\n{hooks}model: haiku\n---\nhooks: in the body\n"


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (["--exclude", "hooks"], ""),
        (["--exclude", "hooks/Stop", "--exclude", "hooks/Post*"], ""),
        (["--exclude", "hooks/PostToolUse"], FRONT_MATTER_HOOKS.partition("  Post")[0]),
        (["--include", "skills", "--include", "agents"], FRONT_MATTER_HOOKS),
    ],
)
def test_excluding_hooks_takes_them_out_of_front_matter(market, project, options, left):
    def files(text):
        windows = f"\ufeff{text}".replace("\n", "\r\n")
        return {"skills/s/SKILL.md": text.encode(), "agents/b.md": windows.encode()}

    market.publish("a", files=files(with_hooks()))
    assert "cannot remove" not in project.ok("install", "a@m", *options).err
    assert read(project.folder_of("a@m")).items() >= files(with_hooks(left)).items()
    assert len(project.lock_entries()["a@m"].get("runs", [])) == 2 * left.count("command:")
    project.ok("verify")


def test_a_hook_that_cannot_be_excluded_is_named(market, project):
    inline = 'hooks: {"Stop": [{"hooks": [{"type": "command", "command": "stop"}]}]}\n'
    market.publish("a", files={"skills/s/SKILL.md": with_hooks(inline)})
    said = project.ok("install", "a@m", "--exclude", "hooks/Stop").err
    assert "cannot remove `skill s hook Stop: stop`" in said
    assert "cannot remove" not in project.ok("install", "a@m", "--exclude", "hooks").err


def test_an_older_lock_may_list_a_hook_that_is_now_excluded(world, market, project):
    market.publish("a", files={"skills/s/SKILL.md": with_hooks()})
    project.ok("install", "a@m")
    edit(project.lock, "revision = 0", 'revision = 1\nrequires = ["filter"]')
    edit(project.lock, "scanner = ", 'exclude = ["hooks"]\nscanner = ')
    edit(project.manifest, '"a@m" = "*"', '"a@m" = { exclude = ["hooks"] }')
    clone = world.teammate(project)
    clone.ok("sync")
    assert (clone.folder_of("a@m") / "skills/s/SKILL.md").read_text() == with_hooks("")

    # A copy as that plugman left it is repaired, and nothing in it passes for an edit.
    folder = clone.folder_of("a@m")
    receipt = folder.with_name(f"{folder.name}.receipt")
    write(folder, {"skills/s/SKILL.md": with_hooks()})
    write(folder.parent, {receipt.name: read_json(receipt) | {"derived": {}}})
    assert "aside" not in clone.ok("sync").err
    assert (folder / "skills/s/SKILL.md").read_text() == with_hooks("")


MONITORS = [{"name": name, "command": f"echo {name}", "description": "d"} for name in "xy"]
COMMANDS = {"a": {"content": "!`echo a`"}, "b": {"content": "Go."}, "c": {"source": "./c.md"}}
CHANNELS = [{"server": name} for name in SERVERS]


@pytest.mark.parametrize(
    ("declared", "excluded", "left", "gone"),
    [
        (
            {"mcpServers": ["./a.mcpb", "./b.mcpb"]},
            ["mcp/a"],
            {"mcpServers": ["./b.mcpb"]},
            {"a.mcpb"},
        ),
        (
            {"commands": COMMANDS},
            ["commands/a", "commands/c"],
            {"commands": {"b": COMMANDS["b"]}},
            {"c.md"},
        ),
        (
            {"experimental": {"monitors": MONITORS, "themes": ["./a.json", "./b.json"]}},
            ["monitors/x", "themes/a"],
            {"experimental": {"monitors": MONITORS[1:], "themes": ["./b.json"]}},
            {"a.json"},
        ),
        ({"experimental": {"monitors": "./watch.json"}}, ["monitors"], {}, {"watch.json"}),
        (
            {"mcpServers": SERVERS, "channels": CHANNELS},
            ["mcp/tracker"],
            {"mcpServers": {"wiki": SERVERS["wiki"]}, "channels": [{"server": "wiki"}]},
            set(),
        ),
    ],
    ids=["bundle", "commands", "experimental", "monitors-file", "channel"],
)
def test_what_plugin_json_declares_is_filtered(market, project, declared, excluded, left, gone):
    files = {f"{name}.mcpb": bundle(name=name) for name in "ab"}
    files |= {"c.md": skill(), "a.json": {}, "b.json": {}, "watch.json": MONITORS}
    market.publish("kit", files=files, **declared)

    project.ok("install", "kit@m", *(f"--exclude={each}" for each in excluded))

    folder, about = project.folder_of("kit@m"), {"name": "kit", "version": "1.0.0"}
    assert read_json(folder / ".claude-plugin/plugin.json") == about | left
    assert files.keys() - read(folder).keys() == gone
    project.ok("verify", "--strict")


def test_a_part_that_is_left_out_gets_no_warning(world, market, project):
    market.publish("a", files={".mcp.json": "{", "skills/one/SKILL.md": skill()})
    assert "`.mcp.json` is not valid JSON" in world.project(market).ok("install", "a@m").err
    assert "warning" not in project.ok("install", "a@m", "--include", "skills").err
