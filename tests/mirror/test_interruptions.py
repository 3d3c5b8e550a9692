"""Builds that are killed, and seeds that cannot be swapped in one step."""

import os
import signal
import subprocess
import sys

import pytest

from support.files import read, write
from support.mirrors import inside
from support.platforms import needs
from support.tools import require
from support.world import PLUGMAN

DYING = """
import os, re, runpy, sys
step = re.compile(sys.argv.pop(1))
def watch(event, arguments):
    if event.startswith(("os.", "shutil.")) and step.search(f"{event} {arguments}"):
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
runpy.run_module("plugman", run_name="__main__")
"""


def kill_before(step, project, *arguments):
    """`step` is a pattern for one of Python's audit events, with its arguments."""
    needs("signals")
    line = [sys.executable, "-c", DYING, step, *arguments]
    done = subprocess.run(
        line, cwd=project.path, env=project.machine.variables(), capture_output=True
    )
    assert done.returncode == -signal.SIGKILL, done.stderr


@pytest.fixture
def old_seed(company, world):
    seed = company.copy(company.seed, world)
    write(seed, {"cache/m/old/1.0.0/file": "stale"})
    return seed


def test_a_killed_build_leaves_the_old_seed_or_the_new_one(company, old_seed):
    before, build = read(old_seed), ("seed", "build", old_seed)
    kill_before(r"os.mkdir .*/seed/published", company.project, *build)
    assert read(old_seed) == before
    kill_before(r"os.remove \('file'", company.project, *build)
    assert read(old_seed) == read(company.seed)
    assert len(os.listdir(old_seed.parent)) == 2

    company.project.ok(*build)
    assert os.listdir(old_seed.parent) == ["seed"]


def test_a_seed_that_is_refilled_offers_nothing_until_it_is_whole(company, old_seed):
    within = company.project.at(old_seed)
    build = "seed", "build", ".", "--project", company.project.path
    kill_before(r"os.rename .*/seed/cache', '[^']*/copy\d+/seed/cache'", within, *build)
    assert not (old_seed / "marketplaces").exists()
    within.ok(*build)
    assert read(old_seed) == read(company.seed)


@pytest.mark.needs("linux")
def test_a_seed_can_be_a_mounted_volume(company, old_seed):
    mounted = ["sh", "-c", 'mount --bind "$0" "$0" && exec "$@" "$0"', old_seed]
    line = [require("unshare"), "--map-root-user", "--mount", *mounted, *PLUGMAN, "seed", "build"]
    project = company.project
    subprocess.run(line, cwd=project.path, env=project.machine.variables(), check=True)
    assert read(old_seed) == read(company.seed)


def test_a_killed_build_leaves_the_mirror_serving_and_is_resumed(company, world):
    builder, mirror = company.project, company.copy(company.of_lock, world)
    index, build = (mirror / "index.json").read_bytes(), ("mirror", "build", mirror, "--all")
    for step in (r"os.rename .*/archives/", r"os.rename .*/index.json"):
        kill_before(step, builder, *build)
        assert (mirror / "index.json").read_bytes() == index
    inside(company.teammate(world), mirror).ok("sync")

    assert builder.ok(*build, "--json").json["added"] == 0

    assert read(mirror).items() >= read(company.mirror).items()
    assert [path.name for path in mirror.glob(".*")] in ([], [".lock"])
