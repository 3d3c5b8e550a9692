"""plugman beside `claude plugin` and APM, on one marketplace served from this machine."""

import json
import random
import shutil
from collections import defaultdict

from benchmarks.timing import median, plugman, print_table, run, verdict
from support.files import Executable, hooks, skill
from support.tools import PATH
from support.upstream import git

REPO = "anthropics/claude-plugins-official"
# APM would ask GitHub's API about an address on github.com.
PLAIN_HOST = "https://git.example.test/"
GOALS = {
    "Empty home, add and install 20": {"claude": 5, "apm": 15},
    "Empty home, add and install 1": {"claude": 1},
    "Second project, `sync` 20": {"claude": 15},
    "Second project, `install` 20": {"claude": 15},
    "Nothing to do, 20": {"claude": 30},
    "Verify 20": {"apm": 10},
}


def generate(world):
    """The official marketplace's shape: 53 plugins of about 8 files, and 233 listed elsewhere."""
    market, chance = world.market("claude-plugins-official", repo=REPO), random.Random(0)

    def prose():
        return " ".join(f"word{chance.randrange(3000)}" for _ in range(chance.randrange(1500)))

    for number in range(53):
        files = {f"skills/s{number}x{n}/SKILL.md": skill(body=prose()) for n in range(2)}
        files |= {f"notes/{n}.md": prose() for n in range(4)}
        if number % 8 == 0:
            files |= {"hooks/hooks.json": hooks(), "hooks/go.sh": Executable()}
        market.stage(f"plugin-{number}", f"1.{number}.0", files=files)
    for number in range(233):
        source = {"source": "url", "url": f"{PLAIN_HOST}x/{number}.git", "sha": "0" * 40}
        entry = {"name": f"far-{number}", "description": prose()[:300], "source": source}
        market.entries[entry["name"]] = entry
    market.commit()
    market.git("gc", "--quiet")


def twenty_plugins(repository):
    """The first that all three tools take, and that need nothing from a package registry."""
    catalog = json.loads(git(repository, "show", "HEAD:.claude-plugin/marketplace.json"))
    files = git(repository, "ls-tree", "-r", "--name-only", "HEAD").splitlines()
    return [
        f"{entry['name']}@{catalog['name']}"
        for entry in catalog["plugins"]
        if isinstance(entry["source"], str)
        and "lspServers" not in entry
        and not {f"{entry['source'][2:]}/{name}" for name in ("package.json", ".mcp.json")}
        & {*files}
    ][:20]


def fresh_project(world, machine=None):
    if machine is None:
        machine = world.new_machine()
        with (machine.home / ".gitconfig").open("a") as config:
            config.write(f'[url "file://{world.served}/"]\n  insteadOf = {PLAIN_HOST}\n')
    return world.project(machine=machine)


def time_plugman(world, ids):
    add = plugman("marketplace", "add", REPO)
    first, single = fresh_project(world), fresh_project(world)
    clone, second = (fresh_project(world, first.machine) for _ in range(2))
    yield run(first, add, plugman("install", *ids))
    yield run(single, add, plugman("install", ids[0]))
    for file in (first.manifest, first.lock):
        shutil.copy(file, clone.path)
    yield run(clone, plugman("sync"))
    run(second, add)
    yield run(second, plugman("install", *ids))
    run(first, plugman("sync"))
    yield run(first, plugman("sync"))
    yield run(first, plugman("verify"))


def time_claude(world, ids):
    add = ["claude", "plugin", "marketplace", "add", REPO, "--scope", "project"]
    installs = [["claude", "plugin", "install", id, "--scope", "project"] for id in ids]
    first, single = fresh_project(world), fresh_project(world)
    yield run(first, add, *installs)
    yield run(single, add, installs[0])
    yield (second := run(fresh_project(world, first.machine), *installs))
    yield second
    yield run(first, *installs)


def time_apm(world, ids):
    add = ["apm", "marketplace", "add", f"{PLAIN_HOST}{REPO}.git"]
    install = ["apm", "install", *ids, "--target", "claude"]
    first, single = fresh_project(world), fresh_project(world)
    yield run(first, add, install)
    yield run(single, add, [*install[:3], *install[-2:]])
    yield (second := run(fresh_project(world, first.machine), install))
    yield second
    yield run(first, ["apm", "install", "--frozen"])
    yield run(first, ["apm", "audit", "--ci"])


def main(world, marketplace, runs):
    served = world.served / f"{REPO}.git"
    if marketplace:
        git(world.folder, "clone", "--quiet", "--bare", "--no-hardlinks", marketplace, served)
    else:
        generate(world)
    ids = twenty_plugins(served)
    tools = {"plugman": time_plugman, "claude": time_claude, "apm": time_apm}
    tools = {
        name: t for name, t in tools.items() if name == "plugman" or shutil.which(name, path=PATH)
    }
    costs = defaultdict(list)
    for _ in range(runs):
        for tool, measure in tools.items():
            for work, cost in zip(GOALS, measure(world, ids), strict=False):
                costs[work, tool].append(cost)
    seconds = {key: median(each).seconds for key, each in costs.items()}
    rows = []
    for work, goals in GOALS.items():
        ours = seconds[work, "plugman"]
        ratios = {t: seconds[work, t] / ours for t in ("claude", "apm") if (work, t) in seconds}
        cells = [
            f"{seconds[work, t]:.2f} s ({ratios[t]:.1f}x)" if t in ratios else ""
            for t in ("claude", "apm")
        ]
        changes = (
            verdict(all(ratios[t] >= goals[t] for t in goals))
            if goals.keys() <= ratios.keys()
            else "not run"
        )
        goal = ", ".join(f"{times}x {tool}" for tool, times in goals.items())
        rows.append([work, f"{ours:.3f} s", *cells, f"{goal}: {changes}"])
    print_table(["Work", "plugman", "`claude plugin`", "APM", "Goal"], rows)
