"""The tamper matrix for files. Each plugin suffers one change, and one run must name them all."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.files import Executable, Link, hooks, read, skill, write
from support.platforms import has
from support.reports import found

FILES = {
    "hooks/hooks.json": hooks("${CLAUDE_PLUGIN_ROOT}/hooks/run.sh"),
    "hooks/run.sh": Executable("#!/bin/sh\necho good\n"),
    "skills/s/.dotfile": "hidden",
    "notes.md": "notes",
    "alias.md": Link("notes.md"),
}


def edit_unseen(folder):
    path = folder / "hooks/run.sh"
    before = path.stat()
    with path.open("r+") as file:
        file.write("#!/bin/sh\necho evil\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def link_a_folder(folder):
    elsewhere = shutil.move(folder / "skills/s", folder.parent / "elsewhere")
    (folder / "skills/s").symlink_to(elsewhere)


def pipe_for_a_file(folder):
    (folder / "notes.md").unlink()
    os.mkfifo(folder / "notes.md")


def folder_for_a_file(folder):
    write(folder, {"notes.md": None, "notes.md/x": "x"})


CASES = {
    "edited": ({"notes.md": "other notes"}, ["modified notes.md"]),
    "same-size-and-time": (edit_unseen, ["modified hooks/run.sh"]),
    "dotfile-edited": ({"skills/s/.dotfile": "x"}, ["modified skills/s/.dotfile"]),
    "manifest-emptied": (
        {".claude-plugin/plugin.json": ""},
        ["modified .claude-plugin/plugin.json"],
    ),
    "deleted": ({"hooks/hooks.json": None}, ["missing hooks/hooks.json"]),
    "added": ({".mcp.json": {}}, ["added .mcp.json"]),
    "renamed": (
        {"notes.md": None, "NOTES.md": "notes"},
        ["added NOTES.md", "missing notes.md"],
    ),
    "made-executable": ({"notes.md": Executable("notes")}, ["mode notes.md"]),
    "made-plain": ({"hooks/run.sh": FILES["hooks/run.sh"].text}, ["mode hooks/run.sh"]),
    "link-retargeted": ({"alias.md": Link("hooks/run.sh")}, ["link alias.md"]),
    "link-for-a-file": ({"skills/s/.dotfile": Link("../../notes.md")}, ["link skills/s/.dotfile"]),
    "file-for-a-link": ({"alias.md": "notes.md"}, ["link alias.md"]),
    "link-for-a-folder": (link_a_folder, ["added skills/s", "missing skills/s/.dotfile"]),
    "pipe-for-a-file": (pipe_for_a_file, ["link notes.md"]),
    "folder-for-a-file": (folder_for_a_file, ["added notes.md/x", "missing notes.md"]),
    "skill-as-by-product": (
        {"skills/__pycache__/SKILL.md": skill()},
        ["added skills/__pycache__/SKILL.md"],
    ),
    "link-as-by-product": ({"skills/.DS_Store": Link("s")}, ["added skills/.DS_Store"]),
}
if not has("modes"):
    del CASES["made-executable"], CASES["made-plain"]
if not has("fifos"):
    del CASES["pipe-for-a-file"]
BY_PRODUCTS = [
    "hooks/__pycache__/x.cpython-311.pyc",
    ".DS_Store",
    ".in_use/41",
    ".orphaned_at",
    ".mcpb-cache/b/server.js",
]
WHOLESALE = ["copy-gone", "receipt-gone", "listing-edited"]


def apply(change, folder):
    change(folder) if callable(change) else write(folder, change)


@pytest.fixture(scope="module")
def story(shared_world):
    """Install, damage, verify, repair and verify again."""
    market = shared_world.market()
    names = [f"{place}-{case}" for place in ("copy", "cache") for case in CASES]
    names += [*WHOLESALE, "used", "untouched"]
    for name in names:
        market.stage(name, files=FILES)
    market.commit()
    project = shared_world.project(market)
    home = project.machine.plugman_home
    project.ok("install", *names)
    copies = {id[:-2]: Path(each["path"]) for id, each in project.plugins().items()}
    cached = {name: home / "cache/m" / name / copy.name for name, copy in copies.items()}
    sound = {name: read(copy) for name, copy in copies.items()}
    clean = project.ok("verify", "--json").json

    for case, (change, _) in CASES.items():
        apply(change, copies[f"copy-{case}"])
        apply(change, cached[f"cache-{case}"])
    shutil.rmtree(copies["copy-gone"])
    Path(f"{copies['receipt-gone']}.receipt").unlink()
    Path(f"{cached['listing-edited']}.listing").write_text("")
    write(copies["used"], dict.fromkeys(BY_PRODUCTS, ""))
    before = read(shared_world.folder)
    damaged = project.fails("verify", "--json")
    changed_nothing = read(shared_world.folder) == before

    market.go_down()
    project.ok("sync", "--offline")
    repaired = {name: read(copy) for name, copy in copies.items()}
    return SimpleNamespace(**locals())


def test_a_clean_install_passes(story):
    assert story.clean["ok"]
    assert story.clean["problems"] == story.clean["warnings"] == story.clean["notes"] == []


@pytest.mark.parametrize("case", CASES)
def test_a_change_to_a_working_copy_is_named_and_repaired_offline(story, case):
    name = f"copy-{case}"
    assert found(story.damaged.json, f"{name}@m") == CASES[case][1]
    assert story.repaired[name] == story.sound[name]


@pytest.mark.parametrize("case", CASES)
def test_a_change_to_the_cache_is_named_and_never_reaches_a_working_copy(story, case):
    name = f"cache-{case}"
    paths = sorted(each.split()[1] for each in CASES[case][1])
    assert found(story.damaged.json, f"{name}@m") == [f"cache-damaged {path}" for path in paths]
    assert story.repaired[name] == story.sound[name]


def test_damage_to_a_whole_copy_or_its_records_is_named(story):
    assert [found(story.damaged.json, f"{name}@m") for name in WHOLESALE] == [
        ["not-installed"],
        ["not-installed"],
        ["cache-damaged"],
    ]


def test_verify_changes_nothing_and_blames_nobody_else(story):
    assert story.changed_nothing
    assert story.damaged.err == ""
    assert found(story.damaged.json, "untouched@m") == found(story.damaged.json, "used@m") == []


def test_by_products_fail_only_a_strict_check_and_only_if_they_can_run(story):
    result = story.project.ok("verify")
    assert "note[by-product]: used@m: use has left 3 files, such as `.DS_Store`" in result.out
    assert story.project.fails("verify", "--strict").out.startswith(
        "error[unhashed-code]: used@m: `.mcpb-cache/b/server.js`, `hooks/__pycache__/x.cpython"
    )

    story.market.come_back()
    story.project.ok("sync", "--reinstall")

    assert read(story.copies["used"]) == story.sound["used"]
    story.project.ok("verify", "--strict")
