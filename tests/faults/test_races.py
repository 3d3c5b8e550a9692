"""Sixteen processes at once lose no write and never deadlock.

One round of each kind is run. With PLUGMAN_TEST_THOROUGH=1, fifty are.
"""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from support.faults import host_view, leftovers, thorough
from support.files import read, read_json
from support.world import PLUGMAN

PRUNE = ["cache", "prune", "--grace", "0d"]

rounds = pytest.mark.parametrize("seed", range(50 if thorough() else 1))


def race(jobs, seed):
    random.Random(seed).shuffle(jobs)
    assert len(jobs) == 16
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda job: job[0].ok(*job[1]), jobs))


@pytest.fixture
def names(market):
    names = [f"p{number}" for number in range(11)]
    market.stage("base")
    for name in names:
        market.stage(name, dependencies=["base"])
    market.commit()
    return names


@rounds
def test_in_one_project(project, names, seed):
    project.ok("install", *names[:3])
    commands = [*(["install", name] for name in names[3:]), *(["remove", n] for n in names[:2])]
    commands += [["disable", names[2]], ["update"], ["sync"], ["sync", "--reinstall"], PRUNE, PRUNE]
    race([(project, command) for command in commands], seed)
    assert sorted(host_view(project)) == sorted(["base", *names[3:]])
    project.ok("verify")
    assert not leftovers(project.path, project.machine.home)


@rounds
def test_across_projects_that_share_a_cache(world, market, names, seed):
    chance = random.Random(seed)
    wishes = {world.project(market): chance.sample(names, 3) for _ in range(13)}
    jobs = [(project, ["install", *wanted]) for project, wanted in wishes.items()]
    race(jobs + [(world.project(), PRUNE)] * 3, seed)
    for project, wanted in wishes.items():
        view = host_view(project)
        assert sorted(view) == sorted(["base", *wanted])
        assert view["base"] == read(market.path / "plugins/base")
        assert all("skills/v1-0-0/SKILL.md" in files for files in view.values())
    records = read_json(world.machine.claude_home / "plugins/installed_plugins.json")["plugins"]
    assert len(records) == 13 * 4
    chance.choice(list(wishes)).ok("verify")


def test_a_waiting_process_says_what_it_waits_for(project, names):
    project.ok("install", names[0])
    (environment,) = project.machine.plugman_home.glob("envs/plugman-*")
    with FileLock(project.machine.plugman_home / f"locks/{environment.name}.lock"):
        process = subprocess.Popen(
            [*PLUGMAN, "install", names[1]],
            cwd=project.path,
            env=project.machine.variables(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        said = process.stderr.readline()
    assert said == "note: waiting for another plugman process that is using this project\n"
    assert process.communicate(timeout=60)[1] == ""
    assert process.returncode == 0
