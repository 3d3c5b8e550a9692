"""Locked packages are installed once per machine, and servers start from those files alone."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.files import read_json, write
from support.launched import (
    PATIENT,
    PYTHON_SERVER,
    disconnect,
    publish_plugin,
    start,
    tool,
    tools_in_claude,
    trees,
)
from support.tools import require
from support.tracing import newest_note
from support.world import CLOSED, edit


def test_claude_code_on_a_second_home_runs_the_locked_dependencies(
    world, market, project, node, python
):
    publish_plugin(market, n=node.server, p=python.server)
    assert "warning" not in project.ok("install", "kit@m", "--strict").err
    assert "127.0.0.1" not in project.lock.read_text()
    clone = world.teammate(project)
    for toy in (node, python):
        toy.publish_leaf("1.1.0")
        toy.publish("2.0.0")
        toy.connect(clone.machine)
    clone.ok("sync")
    disconnect(clone.machine)
    assert tools_in_claude(clone) == [f"mcp__plugin_kit_{s}__100_100_arg" for s in "np"]
    servers = clone.ok("mcp", "list", "--json").json["servers"]
    assert [(each["state"], len(each["tools"])) for each in servers] == [("connected", 1)] * 2
    assert "100_100_arg" in str(servers[0]["tools"])
    listing = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n'
    for name in "np":
        assert "100_100_arg" in clone.ok("serve", f"plugin:kit:{name}", stdin=listing).out
    clone.ok("verify", "--strict")
    assert clone.lock.read_bytes() == project.lock.read_bytes()


def test_servers_start_wherever_they_are_declared_and_keep_their_commands(market, project, node):
    def server(argument):
        return node.server | {"args": [node.name, argument]}

    files = {"more.json": {"b": server("file")}}
    market.publish("kit", mcpServers=[{"a": server("inline")}, "./more.json"], files=files)
    market.commit({"plugins/bare/README.md": "Only its entry defines it."})
    market.list("bare", "./plugins/bare", strict=False, mcpServers={"c": server("entry")})
    project.ok("install", "kit@m", "bare@m")
    disconnect(project.machine)
    assert len(trees(project)) == 1
    expected = ["bare_c__100_100_entry", "kit_a__100_100_inline", "kit_b__100_100_file"]
    assert tools_in_claude(project) == [f"mcp__plugin_{each}" for each in expected]
    denied = [{"serverCommand": ["npx", node.name, "file"]}]
    write(project.machine.claude_home, {"settings.json": {"deniedMcpServers": denied}})
    assert tools_in_claude(project) == [f"mcp__plugin_{each}" for each in expected[:2]]
    states = [each["state"] for each in project.run("mcp", "list", "--json").json["servers"]]
    assert sorted(states) == ["connected", "connected", "disabled"]


def test_a_server_whose_files_are_missing_never_downloads(market, project, node):
    other = node.server | {"args": [f"{node.name}@1.0.0"]}
    publish_plugin(market, s=node.server, other=other)
    project.ok("install", "kit@m")
    shutil.rmtree(trees(project)[0])
    assert "run `plugman sync`" in start(project).stderr
    next(project.folder_of("kit@m").glob(".plugman-shims/*-1/npx")).unlink()
    # Otherwise the start-up hook would repair both.
    no_hooks = "--settings", '{"disableAllHooks": true}'
    servers = project.claude(*no_hooks, run_code=True, env=PATIENT).event["mcp_servers"]
    assert [each["status"] for each in servers] == ["failed", "failed"]
    assert not (project.machine.home / ".npm/_npx").exists()
    assert "is not installed" in project.fails("verify").text
    project.ok("sync")
    assert (tool(project), tool(project, "other")) == ("100_100_arg", "100_100")


def test_a_server_keeps_its_environment_and_works_in_a_moved_home(world, market, project, toy):
    publish_plugin(market, s=toy.server | {"env": {"PATH": "/own:${PATH}", "MODE": "x"}})
    project.ok("install", "kit@m")
    home = project.machine.home.rename(world.folder / "moved home")
    project.machine.home = home
    seen = json.loads(start(project, "environment").stdout)["result"]
    assert seen["PATH"].split(":", 1)[1] == f"/own:{project.machine.variables()['PATH']}"
    assert seen["MODE"] == "x"
    assert not {"PLUGMAN_SERVER_PATH", "__PYVENV_LAUNCHER__"} & seen.keys()


def test_verify_hashes_every_file_and_a_repair_loses_nothing(market, project, toy):
    publish_plugin(market, s=toy.server)
    project.ok("install", "kit@m")
    (tree,) = trees(project)
    leaf = next(p for p in tree.rglob("*") if p.match("*-leaf/index.js") or p.name == "leaf.py")
    edit(leaf, "1.0.0", "6.6.6")
    (tree / "memory.json").write_text("{}")
    codes = [
        each["code"] for each in project.fails("verify", "--json", "--strict").json["problems"]
    ]
    assert sorted(codes) == ["package-damaged", "state"]
    disconnect(project.machine)
    project.ok("sync", "--reinstall")
    project.ok("verify", "--strict")
    assert tool(project) == "100_100_arg"
    kept = [p.name for p in project.machine.plugman_home.glob("envs/*/aside/**/*") if p.is_file()]
    assert sorted(kept) == [leaf.name, "memory.json"]


def test_another_project_does_not_take_a_damaged_tree(world, market, project, node):
    publish_plugin(market, s=node.server)
    project.ok("install", "kit@m")
    edit(next(trees(project)[0].glob("node_modules/*-leaf/index.js")), "1.0.0", "6.6.6")
    second = world.project(market)
    second.ok("install", "kit@m")
    assert tool(second) == "100_100_arg"


@pytest.mark.sample(1)
def test_a_plain_sync_repairs_what_verify_has_found(market, project, toy):
    publish_plugin(market, s=toy.server)
    project.ok("install", "kit@m")
    (tree,) = trees(project)
    leaf = next(p for p in tree.rglob("*") if p.match("*-leaf/index.js") or p.name == "leaf.py")
    edit(leaf, "1.0.0", "6.6.6")
    (tree / "memory.json").write_text("{}")
    for _ in range(2):
        said = project.fails("verify").text
        assert "was modified" in said and "run `plugman sync`" in said
    assert "kit@m reinstalled" in project.ok("sync").out
    project.ok("verify")
    assert (tool(project), (tree / "memory.json").exists()) == ("100_100_arg", True)


def test_a_sync_off_the_fast_path_sees_that_a_file_is_gone(market, project, node):
    publish_plugin(market, s=node.server)
    project.ok("install", "kit@m")
    next(trees(project)[0].glob("node_modules/*-leaf/index.js")).unlink()
    project.manifest.touch()
    assert "kit@m reinstalled" in project.ok("sync").out
    assert tool(project) == "100_100_arg"


def test_a_sync_with_nothing_to_do_watches_a_few_files_of_a_tree(market, project, node):
    publish_plugin(market, s=node.server)
    project.ok("install", "kit@m")
    noted = newest_note(project.machine)["paths"]
    assert len([path for path in noted if str(trees(project)[0]) in path]) == 4
    for part in ("", "node_modules"):
        shutil.rmtree(trees(project)[0] / part)
        assert "reinstalled" in project.ok("sync").text
        project.ok("sync")
    assert tool(project) == "100_100_arg"


@pytest.mark.parametrize("fault", ["wrong hash", "gone"])
@pytest.mark.sample(2)
def test_a_locked_package_that_cannot_be_had_fails_with_nothing_changed(
    world, market, project, toy, fault
):
    publish_plugin(market, s=toy.server)
    project.ok("install", "kit@m")
    clone = world.teammate(project)
    toy.connect(clone.machine)
    if fault == "gone":
        edit(clone.lock, "-leaf 1.0.0", "-leaf 1.0.1")
    else:
        hashes = [w for w in clone.lock.read_text().replace("'", " ").split() if w[:3] == "sha"]
        edit(clone.lock, hashes[-1], hashes[-2])
    assert f"cannot install {toy.name}@1.0.0" in clone.fails("sync").err
    assert not trees(clone)


def test_only_this_platforms_packages_are_installed_and_an_optional_one_may_fail(
    world, market, project, node
):
    name, mark = node.name, world.folder / "ran"
    script = {"postinstall": f"touch {mark}"}
    node.registry.publish(f"{name}-here", "1.0.0", os=[sys.platform], scripts=script)
    node.registry.publish(f"{name}-aix", "1.0.0", os=["aix"])
    node.registry.publish(f"{name}-tool", "1.0.0")
    builds = {"scripts": {"install": "exit 1"}, "dependencies": {f"{name}-tool": "*"}}
    node.registry.publish(f"{name}-gyp", "1.0.0", {"binding.gyp": "{}"}, **builds)
    node.publish_leaf("2.0.0")
    optional = dict.fromkeys((f"{name}-{each}" for each in ("here", "aix", "gyp")), "*")
    needs = {f"{name}-leaf": "^2", "alias": f"npm:{name}-leaf@1.0.0"}
    node.publish("1.1.0", optionalDependencies=optional, dependencies=needs)
    publish_plugin(market, s=node.server)
    project.ok("install", "kit@m")
    assert not mark.exists()
    assert f"{name}-aix 1.0.0" in project.lock.read_text()
    project.ok("verify", "--upstream", "--strict")
    assert (tool(project), mark.exists()) == ("110_100_arg", True)
    installed = {p.name.removeprefix(name) for p in trees(project)[0].glob("node_modules/[!.]*")}
    assert installed == {"", "-here", "-leaf", "-middle", "-tool", "alias"}
    project.ok("verify")


def test_wheels_are_locked_for_every_platform_and_fetched_for_this_one(market, project, python):
    index, name = python.registry, python.name
    python.publish_leaf("1.0.0", tags="cp312-cp312-win_amd64")
    index.publish(f"{name}-win", "1.0", {})
    python.publish("1.1.0", requires=[f"{name}-win ; sys_platform == 'win32'"])
    index.demand_login("me", "secret")
    url = index.url.replace("//", "//me:secret@")
    project.machine.environment["UV_DEFAULT_INDEX"] = f"{url}/simple"
    publish_plugin(market, s={"command": "pipx", "args": ["run", "--spec", name, name, "arg"]})
    project.ok("install", "kit@m", "--strict")
    lock = project.lock.read_text()
    assert "cp312-cp312-win_amd64" in lock and 'sys_platform == "win32"' in lock
    assert not [s for s in index.seen if "win" in s.path and s.path.endswith(".whl")]
    assert tool(project) == "110_100_arg"


def test_the_program_may_be_python_itself(market, project, python):
    arguments = ["-c", "import toy; toy.main()", "arg"]
    publish_plugin(market, s={"command": "uvx", "args": ["-w", python.name, "python", *arguments]})
    project.ok("install", "kit@m", "--strict")
    assert tool(project) == "100_100_arg"


def test_a_packages_only_program_runs_whatever_its_name(market, project, python):
    files = {"toy.py": PYTHON_SERVER.replace("NAME", "odd")}
    about = {"requires": [f"{python.name}-middle"], "entry_points": "[console_scripts]\nx=toy:main"}
    python.registry.publish("odd", "2.0.0", files, **about)
    publish_plugin(market, s={"command": "pipx", "args": ["run", "odd"]})
    project.machine.environment["PIP_CONFIG_FILE"] = os.devnull
    project.ok("install", "kit@m", "--strict")
    assert tool(project) == "200_100"


def test_a_git_repository_runs_at_its_locked_commit_with_no_build(world, market, project, python):
    repo = world.repo("tool")
    declared = (
        '[build-system]\nrequires = ["absent"]\nbuild-backend = "absent"\n'
        f'[project]\nname = "tool"\nversion = "3.0"\ndependencies = ["{python.name}-middle"]\n'
        '[project.scripts]\nserve = "toy:main"\n'
    )
    files = {"pyproject.toml": declared, "src/toy.py": PYTHON_SERVER.replace("NAME", "tool")}
    commit = repo.commit(files)
    publish_plugin(market, s={"command": "uvx", "args": ["--from", f"git+{repo.url}", "serve"]})
    project.ok("install", "kit@m", "--strict")
    assert f'commit = "{commit}"' in project.lock.read_text()
    repo.commit({"pyproject.toml": declared.replace("3.0", "4.0")})
    clone = world.teammate(project)
    python.connect(clone.machine)
    clone.ok("sync")
    assert tool(clone) == "30_100"
    clone.ok("verify", "--upstream", "--strict")
    assert f"tool 3.0 ({commit[:7]}) -> 4.0" in clone.fails("update").err


def test_codex_is_given_a_server_that_needs_no_variable(market, project, node):
    publish_plugin(market, s=node.server)
    project.manifest.write_text(f'hosts = ["codex"]\n{project.manifest.read_text()}')
    line = [require("codex"), "mcp", "list", "--json"]
    project.ok("install", "kit@m")
    project.ok("verify")
    closed = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), CLOSED)
    listed = subprocess.check_output(line, cwd=project.path, env=project.machine.variables(closed))
    server = json.loads(listed)[0]["transport"]
    asked = b'{"id": 1, "method": "tools/list"}\n'
    line = [server["command"], *server["args"]]
    assert b"100_100_arg" in subprocess.check_output(line, env=server["env"], input=asked)


def test_a_copy_that_eject_leaves_has_no_shims(world, project, node):
    repo = world.repo("kit")
    repo.publish("kit", files={".mcp.json": {"mcpServers": {"s": node.server}}})
    project.ok("install", repo.url, "--strict")
    project.ok("eject")
    (left,) = project.machine.claude_home.glob("plugins/ejected/**/.mcp.json")
    assert read_json(left)["mcpServers"] == {"s": node.server}


def test_bunx_starts_the_locked_package_with_bun(market, project, node):
    require("bun")
    publish_plugin(market, s={"command": "bunx", "args": ["--bun", node.name, "arg"]})
    project.ok("install", "kit@m", "--strict")
    disconnect(project.machine)
    assert tool(project) == "100_100_arg"
    assert (trees(project)[0] / "start").read_text().splitlines()[-1].startswith("exec bun ")


def test_an_update_that_moves_only_the_commit_of_a_package_says_so(world, market, project, python):
    repo = world.repo("tool")
    declared = '[project]\nname = "tool"\nversion = "3.0"\n[project.scripts]\nserve = "toy:main"\n'
    repo.commit({"pyproject.toml": declared, "src/toy.py": ""})
    publish_plugin(market, s={"command": "uvx", "args": ["--from", f"git+{repo.url}", "serve"]})
    project.ok("install", "kit@m", "--strict")
    commit = repo.commit()
    assert "~ kit@m 1.0.0 (its packages)" in project.ok("update", "--yes").out
    assert commit in project.lock.read_text()
