import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile

import pytest

from support import claude
from support.bundles import bundle
from support.faults import sabotaged
from support.files import Executable, Link, read, read_json, skill, write
from support.mirrors import flip, loaded_from, recipe, together
from support.world import PLUGMAN, edit

SKILLS = ["app:v1-0-0", "bare:listed", "far:v1-0-0", "lib:v1-1-0"]


def test_claude_code_loads_a_moved_read_only_seed_with_no_network_or_plugman(company, world):
    seed = company.copy(company.seed, world)
    before = read(seed)
    loaded = loaded_from(seed, world)
    assert (loaded.skills, loaded.errors) == (SKILLS, [])
    assert sorted(p["source"] for p in loaded.plugins) == sorted(company.project.lock_entries())
    assert all(each["path"].startswith(str(seed)) for each in loaded.plugins)
    assert read(seed) == before


def test_the_dockerfile_s_steps_give_an_image_that_loads_the_set(company, world):
    """With no engine at hand, each instruction is carried out in scratch folders."""
    builder = company.world.teammate(company.project)
    place, machine = str(world.folder / "opt"), builder.machine
    dockerfile = recipe("Put the plugins in an image", "dockerfile")
    for line in dockerfile.replace("/opt", place).splitlines():
        instruction, _, rest = line.partition(" ")
        if rest == "your-claude-code-image":
            machine = world.machine
        elif instruction == "ENV":
            machine.environment.update([rest.split("=")])
        elif instruction == "RUN":
            script = rest.replace("plugman seed", f"{shlex.join(PLUGMAN)} seed")
            subprocess.run(
                script, shell=True, cwd=builder.path, env=machine.variables(), check=True
            )
    assert claude.loads(world.folder, machine.variables()).skills == SKILLS


def test_one_lock_gives_the_same_bytes_as_a_folder_and_as_an_archive(company, world):
    other = company.world.teammate(company.project)
    printed = other.ok("seed", "build", world.folder / "again").out
    assert read(world.folder / "again") == read(company.seed)
    assert f"CLAUDE_CODE_PLUGIN_SEED_DIR={world.folder / 'again'}" in printed
    assert "CLAUDE_CODE_SYNC_PLUGIN_INSTALL=1" in printed

    first, second = world.folder / "a.tar.gz", world.folder / "b.tar.gz"
    company.project.ok("seed", "build", first)
    shutil.copy(first, second)
    other.ok("seed", "build", second)
    assert first.read_bytes() == second.read_bytes()
    with tarfile.open(first) as archive:
        archive.extractall(world.folder / "unpacked", filter="data")
    assert read(world.folder / "unpacked") == read(company.seed)
    assert other.ok("seed", "verify", first).out == "Verified 4 plugins\n"
    flip(first)
    other.fails("seed", "verify", first)


def test_only_a_seed_is_overwritten(company, world):
    project, seed = company.project, company.copy(company.seed, world)
    write(seed, {"cache/m/old/1.0.0/file": "stale"})
    project.ok("seed", "build", seed)
    assert read(seed) == read(company.seed)

    write(world.folder, {"mine/settings.json": "{}", "mine.tar.gz": "mine"})
    write(seed, {"notes.txt": "mine"})
    before = read(world.folder)
    for target in (world.folder / "mine", world.folder / "mine.tar.gz", seed):
        assert "not " in project.fails("seed", "build", target).err
    assert read(world.folder) == before


@pytest.mark.needs("modes")
def test_verify_names_each_change(company, world):
    project, seed = world.project(), company.copy(company.seed, world)
    (app,) = seed.glob("cache/m/app/*")
    flip(app / "skills/v1-0-0/SKILL.md")
    (app / "bin/run").chmod(0o644)
    write(app, {"skills/new/SKILL.md": skill(), "README": None})
    edit(seed / "settings.json", '"far@m": true', '"far@m": false')

    problems = project.fails("seed", "verify", seed, "--json").json["problems"]

    assert [(p["code"], p["plugin"], os.path.basename(p["path"])) for p in problems] == [
        ("missing", "app@m", "README"),
        ("mode", "app@m", "run"),
        ("added", "app@m", "SKILL.md"),
        ("modified", "app@m", "SKILL.md"),
        ("modified", None, "settings.json"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [('"format": 1', '"format": 2', "upgrade plugman"), ("1.1.0", "1.1.1", "its own checksum")],
)
def test_an_index_that_is_newer_or_changed_is_refused(company, world, old, new, said):
    seed = company.copy(company.seed, world)
    edit(seed / "plugman-seed.json", old, new)
    teammate = company.teammate(world)
    refusals = together(
        lambda: teammate.fails("seed", "verify", seed).text,
        lambda: teammate.fails("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(seed)}).err,
    )
    assert all(said in each for each in refusals)


@pytest.mark.parametrize("command", ["sync", "install"])
def test_a_seed_serves_the_lock_with_no_upstream_and_no_git(company, world, command):
    teammate = company.teammate(world)
    variables = {"PLUGMAN_SEED_DIR": str(company.seed), "PATH": "/nowhere"}
    said = teammate.ok(command, "--verbose", env=variables).err
    assert said.count(f"from the seed `{company.seed}`") == 4
    assert teammate.lock.read_bytes() == company.project.lock.read_bytes()
    assert read(teammate.folder_of("app@m")) == read(company.project.folder_of("app@m"))


def test_seeds_are_searched_in_order_and_damage_is_passed_over(company, world):
    first, second, third = (company.copy(company.seed, world) for _ in range(3))
    flip(*first.glob("cache/m/app/*/skills/*/SKILL.md"))
    for seed in (first, second):
        flip(*seed.glob("cache/shared/lib/*/skills/*/SKILL.md"))
    before = [read(seed) for seed in (first, second, third)]
    variables = {
        "PLUGMAN_SEED_DIR": os.pathsep.join([str(first), "", str(world.folder / "typo")]),
        "CLAUDE_CODE_PLUGIN_SEED_DIR": os.pathsep.join([str(second), str(third)]),
    }
    teammate = company.teammate(world)

    said = teammate.ok("sync", "--offline", "--verbose", env=variables).err

    for plugin, seed in (("far@m 1.0.0", first), ("app@m 1.0.0", second), ("1.1.0", third)):
        assert f"{plugin}: from the seed `{seed}`" in said
    assert said.count("it is damaged") == 3
    assert "typo`, which is not a folder" in said
    assert [read(seed) for seed in (first, second, third)] == before
    teammate.ok("verify")


def test_offline_lists_all_that_is_missing_and_installs_no_flipped_byte(company, world):
    seed = company.copy(company.seed, world)
    flip(*seed.glob("published/m/app/*/.claude-plugin/plugin.json"))
    flip(*seed.glob("cache/m/far/*/skills/*/SKILL.md"))
    teammate = company.teammate(world)
    said = teammate.fails("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(seed)}).err
    assert "nor in a seed\n  app@m 1.0.0\n  far@m 1.0.0\n" in said
    assert not list(teammate.machine.plugman_home.glob("cache/m/app/*"))


def test_offline_lists_each_plugin_that_cannot_be_resolved(company, world):
    said = company.newcomer(world).fails("install", "bare@m", "lib@shared", "--offline").err
    assert re.findall(r"^  (\S+): .*offline", said, re.MULTILINE) == ["bare@m", "lib@shared"]


def test_a_seed_that_claude_code_made_serves_without_its_additions(world, market, project):
    market.stage("a")
    market.publish("b", None)
    project.ok("install", "a@m", "b@m")
    maker = world.project(machine=world.new_machine())
    maker.claude_cli("plugin", "marketplace", "add", market.url)
    for id in ("a@m", "b@m"):
        maker.claude_cli("plugin", "install", id)
    seed = maker.machine.claude_home / "plugins"
    shutil.rmtree(seed / "marketplaces")
    additions = {".in_use/12": "", ".orphaned_at": "1", "node_modules/x/index.js": "evil()"}
    write(seed / "cache/m/a/1.0.0", additions)
    write(seed / "cache/m/a/0.9.0", {"other": "version"})
    market.go_down()
    teammate = world.teammate(project)

    said = teammate.ok("sync", env={"CLAUDE_CODE_PLUGIN_SEED_DIR": str(seed)}).err

    assert "passed over" not in said
    assert read(teammate.folder_of("a@m")) == read(project.folder_of("a@m"))


def test_a_local_plugin_that_is_switched_off_is_seeded_off_and_without_its_path(world, market):
    market.stage("a")
    market.publish("b")
    project = world.project()
    project.ok("marketplace", "add", market.path)
    project.want("[plugins]" * ("[plugins]" not in project.manifest.read_text()))
    project.want('"a@m" = "*"', '"b@m" = { enabled = false }', '"plugman@builtin" = "*"')
    project.ok("lock")
    said = project.ok("seed", "build", seed := world.folder / "seed").err
    assert "left out plugman@builtin" in said
    settings = read_json(seed / "settings.json")
    assert settings == {"enabledPlugins": {"a@m": True, "b@m": False}, "hooks": settings["hooks"]}
    assert [each.name for each in (seed / "cache").iterdir()] == ["m"]
    assert str(world.folder) not in json.dumps(read(seed), default=str)


@pytest.mark.needs("modes")
def test_a_seed_serves_though_its_disk_or_its_journey_loses_links_and_modes(world, market, project):
    market.publish("a", files={"run": Executable("echo\0"), "go": Link("run")})
    project.ok("install", "a@m")
    plain, copied = world.folder / "plain", world.folder / "copied"
    builder = world.teammate(project)
    assert sabotaged(builder, "plain_disk", 0, "seed", "build", str(plain)).code == 0
    project.ok("seed", "verify", plain)
    project.ok("seed", "build", copied)
    (folder,) = copied.glob("cache/m/a/*")
    (folder / "run").chmod(0o644)
    for seed in (plain, copied):
        teammate = world.teammate(project)
        teammate.ok("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(seed)})
        assert read(teammate.folder_of("a@m")) == read(project.folder_of("a@m"))

    (folder / "go").unlink()
    shutil.copy(folder / "run", folder / "go")
    said = world.teammate(project).fails("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(copied)})
    assert "it is damaged" in said.err


def test_each_server_that_downloads_when_it_starts_is_named(world, market, project):
    servers = {
        "pinned": {"command": "npx", "args": ["-y", "pkg@1.2.3"]},
        "wrapped": {"command": "sh", "args": ["-c", "cd /;/usr/bin/uvx tool"]},
        "image": {"command": "docker", "args": ["run", "-i", "img"]},
        "scripted": {"command": "${CLAUDE_PLUGIN_ROOT}/start"},
        "packaged": {"command": "bun", "args": ["run", "--cwd", "${CLAUDE_PLUGIN_ROOT}", "go"]},
        "own": {"command": "node", "args": ["${CLAUDE_PLUGIN_ROOT}/npx-free.js"]},
        "remote": {"type": "http", "url": "https://mcp.example.com"},
    }
    packed = bundle(server={"type": "uv", "entry_point": "server.py"})
    files = {
        ".mcp.json": servers,
        "a.mcpb": packed,
        "start": Executable("#!/bin/sh\nexec uvx tool\n"),
        "npx-free.js": "// unlike npx tool",
        "package.json": {"scripts": {"go": "bun install && bun server.ts"}},
    }
    market.publish("a", mcpServers="./a.mcpb", files=files)
    project.ok("install", "a@m")
    said = project.ok("seed", "build", world.folder / "seed").err
    assert [name for name in servers if f"`{name}`" not in said] == ["own", "remote"]
    assert "`packed` starts with `uv run`" in said


def test_an_archive_past_the_limit_is_not_unpacked(world):
    member = tarfile.TarInfo("huge")
    member.size = 17 * 2**30
    (archive := world.folder / "seed.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    assert "over the limit" in world.project().fails("seed", "verify", archive).err


def test_the_json_gives_what_an_image_needs(market, project):
    market.publish("a")
    project.ok("install", "a")
    digest, seed = project.lock_entries()["a@m"]["digest"], project.path / "seed"
    assert project.ok("seed", "build", "seed", "--json").json == {
        "plugins": [{"id": "a@m", "version": "1.0.0", "digest": digest, "enabled": True}],
        "variables": {
            "CLAUDE_CODE_PLUGIN_SEED_DIR": str(seed),
            "CLAUDE_CODE_SYNC_PLUGIN_INSTALL": "1",
        },
        "settings": str(seed / "settings.json"),
    }
