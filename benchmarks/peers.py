"""plugman beside Claude Code, APM and git, on one marketplace served from this machine."""

import json
import random
import shutil
import time
from collections import defaultdict

from benchmarks.timing import median, plugman, print_table, run, start_claude
from support.files import Executable, hooks, skill, write
from support.tools import PATH
from support.upstream import git

REPO = "anthropics/claude-plugins-official"
# APM would ask GitHub's API about an address on github.com.
PLAIN_HOST = "https://git.example.test/"
WORK = {
    "start": "Empty home: get 20, and start Claude Code",
    "bare start": "Empty home: start Claude Code, with no plugin",
    "sync": "Empty home: `sync` 20",
    "install": "Empty home: install 20",
    "single": "Empty home: install 1",
    "second sync": "Second project: `sync` 20",
    "second install": "Second project: `install` 20",
    "first idle": "Nothing to do, just after an install",
    "idle": "Nothing to do, later",
    "verify": "Verify 20",
}
TITLES = {
    "plugman": "plugman",
    "start-up": "Start-up install",
    "claude": "`claude plugin`",
    "apm": "APM",
    "git": "`git clone --depth=1`",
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


def with_lock_of(project, other):
    for file in (other.manifest, other.lock):
        shutil.copy(file, project.path)
    return project


def started(project, ids, *lines, env=None):
    """The cost of those lines and a start, which must load exactly these plugins."""
    cost, loaded = start_claude(project, *lines, env=env)
    assert loaded.names == sorted(id.partition("@")[0] for id in ids), loaded.event
    return cost


def time_plugman(world, ids):
    first, sync = fresh_project(world), plugman("sync")
    yield "install", run(first, plugman("install", *ids))
    yield "first idle", run(first, sync)
    yield "single", run(fresh_project(world), plugman("install", ids[0]))
    yield "sync", run(with_lock_of(fresh_project(world), first), sync)
    if shutil.which("claude", path=PATH):
        yield "start", started(with_lock_of(fresh_project(world), first), ids, sync)
    yield "second sync", run(with_lock_of(fresh_project(world, first.machine), first), sync)
    yield "second install", run(fresh_project(world, first.machine), plugman("install", *ids))
    # The second project has changed what the two share.
    for _ in range(2):
        time.sleep(0.05)
        run(first, sync)
    yield "idle", run(first, sync)
    yield "verify", run(first, plugman("verify"))


def time_start_up(world, ids):
    """Claude Code's fastest route: one process fetches and loads what the user's settings name."""
    project, source = fresh_project(world), {"source": "github", "repo": REPO}
    settings = {
        "extraKnownMarketplaces": {ids[0].partition("@")[2]: {"source": source}},
        "enabledPlugins": dict.fromkeys(ids, True),
    }
    write(project.machine.claude_home, {"settings.json": settings})
    yield "start", started(project, ids, env={"CLAUDE_CODE_SYNC_PLUGIN_INSTALL": "1"})
    yield "bare start", started(fresh_project(world), [])


def time_claude(world, ids):
    add = ["claude", "plugin", "marketplace", "add", REPO, "--scope", "project"]
    installs = [["claude", "plugin", "install", id, "--scope", "project"] for id in ids]
    first = fresh_project(world)
    yield "install", run(first, add, *installs)
    yield "single", run(fresh_project(world), add, installs[0])
    second, again = run(fresh_project(world, first.machine), *installs), run(first, *installs)
    yield from (("second sync", second), ("second install", second))
    yield from (("first idle", again), ("idle", again))


def time_apm(world, ids):
    add = ["apm", "marketplace", "add", f"{PLAIN_HOST}{REPO}.git"]
    install, frozen = ["apm", "install", *ids, "--target", "claude"], ["apm", "install", "--frozen"]
    first = fresh_project(world)
    yield "install", run(first, add, install)
    again = run(first, frozen)
    yield from (("first idle", again), ("idle", again))
    yield "single", run(fresh_project(world), add, [*install[:3], *install[-2:]])
    clone = fresh_project(world, first.machine)
    for file in first.path.glob("apm.*"):
        shutil.copy(file, clone.path)
    yield "second sync", run(clone, [*frozen, "--target", "claude"])
    yield "second install", run(fresh_project(world, first.machine), install)
    yield "verify", run(first, ["apm", "audit", "--ci"])


def time_git(world, ids):
    clone = ["git", "clone", "--depth=1", f"https://github.com/{REPO}.git"]
    yield "sync", run(fresh_project(world), clone)


def main(world, marketplace, runs):
    served = world.served / f"{REPO}.git"
    if marketplace:
        git(world.folder, "clone", "--quiet", "--bare", "--no-hardlinks", marketplace, served)
    else:
        generate(world)
    ids = twenty_plugins(served)
    tools = {"plugman": time_plugman, "git": time_git}
    if shutil.which("claude", path=PATH):
        tools |= {"start-up": time_start_up, "claude": time_claude}
    if shutil.which("apm", path=PATH):
        tools["apm"] = time_apm
    costs = defaultdict(list)
    for _ in range(runs):
        for tool, measure in tools.items():
            for work, cost in measure(world, ids):
                costs[work, tool].append(cost)
    seconds = {key: median(each).seconds for key, each in costs.items()}

    def cell(work, tool):
        theirs, ours = seconds.get((work, tool)), seconds.get((work, "plugman"))
        ratio = f" ({theirs / ours:.2f}x)" if theirs and ours and tool != "plugman" else ""
        return f"{theirs:.3g} s{ratio}" if theirs else ""

    rows = [[title, *(cell(work, tool) for tool in TITLES)] for work, title in WORK.items()]
    print_table(["Work", *TITLES.values()], [row for row in rows if any(row[1:])])
