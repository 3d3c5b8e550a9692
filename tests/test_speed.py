"""What keeps plugman quick, checked by counting and not by the clock."""

import os
import re
from pathlib import Path

import pytest

from support.files import read_json, skill, write
from support.tracing import settle, traced
from support.world import edit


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


@pytest.mark.parametrize("where", [".", "sub/folder"])
def test_the_receipt_covers_all_that_sync_looks_at(world, installed, where):
    (installed.path / where).mkdir(parents=True, exist_ok=True)
    project, policy = installed.at(where), world.new_folder("policy")
    write(policy, {"own.json": {}, "managed/managed-settings.d/a.json": {}})
    project.machine.environment |= {
        "PLUGMAN_POLICY": str(policy / "own.json"),
        "PLUGMAN_MANAGED_SETTINGS_DIR": str(policy / "managed"),
    }
    settle(project)
    (note,) = project.machine.plugman_home.glob("settled/*")
    noted, copies = read_json(note)[2:]
    # With `--project`, the same checks run from another folder, and so no note is made.
    paths = traced(world.project(), "sync", "--project", installed.path)[1]["paths"]
    ours = [
        p
        for p in paths
        if p.startswith((str(world.folder), "/etc/claude"))
        and "/project" not in p.removeprefix(str(installed.path))
    ]
    assert len(ours) > 40

    def is_covered(path):
        # The fast path lists these again, for components.
        if path.endswith("/") and path.startswith(tuple(folder for folder, *_ in copies)):
            return True
        if path in noted or any(each.startswith(f"{path}/") for each in noted):
            return True
        # What does not exist would show up in a folder's list, or bring a missing folder about.
        way = [str(folder) for folder in Path(path).parents]
        nearest = next(filter(os.path.exists, way))
        return not os.path.lexists(path) and (f"{nearest}/" in noted or [] in map(noted.get, way))

    assert sorted({path for path in ours if not is_covered(path)}) == []


def same_size_edit(path):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"Do", b"No"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "edit": lambda p: same_size_edit(p.folder_of("a@m") / "skills/v1-0-0/SKILL.md"),
    "addition": lambda p: write(p.folder_of("b@m"), {"skills/extra/SKILL.md": "x"}),
    "cache": lambda p: same_size_edit(next(p.machine.plugman_home.glob("cache/m/a/*/*/*/*.md"))),
    "settings": lambda p: p.settings.unlink(),
    "manifest": lambda p: edit(p.manifest, '"*"', "{ enabled = false }"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_slips_past_the_fast_path(installed, change):
    settle(installed)
    assert installed.ok("sync").out == "Up to date: 2 plugins installed\n"
    CHANGES[change](installed)
    installed.fails("verify")
    installed.ok("sync")
    installed.ok("verify")


def test_personal_files_are_on_the_fast_path(installed):
    settle(installed)
    personal = installed.path / "plugman.local.toml"
    personal.write_text('[plugins]\n"a@m" = { enabled = false }\n')
    assert "a@m disabled" in installed.ok("sync").out
    settle(installed)
    personal.unlink()
    assert "a@m enabled" in installed.ok("sync").out


def test_state_that_keeps_changing_does_not_end_the_fast_path(installed):
    settle(installed)
    for n in range(3):
        state = f"memory.db-{n}", "data/memory.db", f"skills/v1-0-0/log-{n}"
        write(installed.folder_of("a@m"), dict.fromkeys(state, str(n)))
        seen = traced(installed, "sync")[1]
        assert "click" not in seen["modules"]
        assert "logging" not in seen["modules"]
        assert not [
            path
            for path in seen["paths"]
            if "memory.db" in path or re.search("/envs/.*/data/", path)
        ]


def test_a_new_policy_does_not_slip_past_the_fast_path(world, installed):
    settle(installed)
    write(world.folder, {"policy.json": {"strictKnownMarketplaces": []}})
    installed.fails("sync", env={"PLUGMAN_POLICY": str(world.folder / "policy.json")})
