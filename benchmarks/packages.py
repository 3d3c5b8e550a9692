"""How soon a locked server answers, and what a large tree adds to a `sync` with nothing to do.

This part downloads real packages. It starts only the MCP project's two reference servers.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import time
from functools import partial

from benchmarks.timing import plugman, print_table, run
from support.files import read_json
from support.launched import publish_plugin

SERVERS = {
    "server-everything": ["npx", "-y", "@modelcontextprotocol/server-everything"],
    "mcp-server-time": ["uvx", "mcp-server-time", "--local-timezone=UTC"],
}
LARGE = {"command": "npx", "args": ["-y", "firebase-tools@latest", "mcp"]}
_ABOUT_REGISTRIES = re.compile(r"npm_config_.*|uv_.*|ssl_cert_.*|node_extra_ca_certs|.*_proxy")


def connected(world, market):
    """A project whose npm and uv reach their usual registries, or those that variables name."""
    project = world.project(market, machine=world.new_machine())
    own = {k: v for k, v in os.environ.items() if _ABOUT_REGISTRIES.fullmatch(k.lower())}
    unset = {"npm_config_globalconfig": os.devnull, "UV_DEFAULT_INDEX": ""}
    project.machine.environment |= unset | own
    return project


def interleaved(runs, *measures):
    """The median of each, after a round that warms them. Each round has the other order."""
    times = [[] for _ in measures]
    for number in range(runs + 1):
        for at in sorted(range(len(measures)), reverse=number % 2 == 1):
            times[at].append(measures[at]())
    return [statistics.median(each[1:]) for each in times]


def seconds_to_initialize(project, line, variables):
    about = {"protocolVersion": "2025-11-25", "capabilities": {}}
    params = about | {"clientInfo": {"name": "benchmark", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    began = time.perf_counter()
    with subprocess.Popen(line, cwd=project.path, env=variables, text=True, **pipes) as server:
        print(request, file=server.stdin, flush=True)
        answer = json.loads(server.stdout.readline())
        seconds = time.perf_counter() - began
    assert "serverInfo" in answer["result"], answer
    return seconds


def start_up(world, market, runs):
    for name, line in SERVERS.items():
        publish_plugin(market, name=name, s={"command": line[0], "args": line[1:]})
        project = connected(world, market)
        run(project, plugman("install", f"{name}@m", "--strict"))
        folder, plain = project.folder_of(f"{name}@m"), project.machine.variables()
        # As Claude Code starts it.
        shimmed = plain | {
            key: text.replace("${CLAUDE_PLUGIN_ROOT}", str(folder)).replace(
                "${PATH}", plain["PATH"]
            )
            for key, text in read_json(folder / ".mcp.json")["mcpServers"]["s"]["env"].items()
        }
        start = partial(seconds_to_initialize, project, line)
        ours, theirs = interleaved(runs, partial(start, shimmed), partial(start, plain))
        yield [
            f"{name} answers `initialize`",
            f"{ours:.3f} s",
            f"{theirs:.3f} s through `{line[0]}` ({theirs / ours:.2f}x)",
        ]


def nothing_to_do(world, market, runs):
    publish_plugin(market, name="large", s=LARGE)
    projects = connected(world, market), connected(world, market)
    for project, wish in zip(projects, ('"*"', "{ packages = false }"), strict=True):
        project.want(f'"large@m" = {wish}')
        run(project, plugman("install"))
    size = len(re.findall(r" sha[0-9]+-", projects[0].lock.read_text()))
    assert size >= 600, size

    def sync(project, fast):
        if not fast:
            shutil.rmtree(project.machine.plugman_home / "settled", ignore_errors=True)
        return run(project, plugman("sync")).seconds

    for fast in (True, False):
        ours, bare = interleaved(runs * 4, *(partial(sync, each, fast) for each in projects))
        yield [
            f"Nothing to do, {size} packages" if fast else "The same, off the fast path",
            f"{ours:.3f} s",
            f"{bare:.3f} s ({ours / bare - 1:+.0%})",
        ]


def main(world, runs):
    market = world.market()
    rows = [*start_up(world, market, runs), *nothing_to_do(world, market, runs)]
    print_table(["Work", "Locked", "Not locked"], rows)
