"""`audit` on the packages that servers launch, and on plugins from npm."""

from support.files import write
from support.launched import NodeToy, publish_plugin
from support.osv import package, plugin, record, span
from support.upstream import plugin_files
from support.world import edit


def test_the_chain_leads_through_the_server_and_an_update_fixes_it(world, market, project, toy):
    publish_plugin(market, db=toy.server)
    project.ok("install", "kit@m")
    leaf = package(f"{toy.name}-leaf")
    if not isinstance(toy, NodeToy):
        leaf = package(f"{toy.name}_Leaf", "PyPI")
    db = world.new_folder("db")
    write(db, {"a.json": record("x_1", leaf, span("introduced:0 fixed:1.1.0", "ECOSYSTEM"))})
    steps = " -> ".join(f"{toy.name}{end} 1.0.0" for end in ("", "-middle", "-leaf"))
    line = f"kit@m 1.0.0 -> server db -> {steps}: x_1. Fixed in 1.1.0"
    assert line in project.fails("audit", "--db", db).out
    toy.publish_leaf("1.1.0")
    project.ok("update", "kit", "--yes")
    project.ok("audit", "--db", db)


def test_a_plugin_from_npm_and_a_server_that_is_not_locked(world, market, project, node):
    name = f"{node.name}-plugin"
    files = plugin_files("kit", "2.0.0", mcpServers={"db": node.server})
    node.registry.publish(name, "2.0.0", files)
    market.list("kit", {"source": "npm", "package": name})
    project.want('"kit@m" = { packages = false }')
    project.ok("install")
    db = world.new_folder("db")
    names = {"x_1": package(name), "x_2": plugin("pkg:generic/m/kit")}
    write(db, {f"{id}.json": record(id, each, versions=["2.0.0"]) for id, each in names.items()})
    report = project.fails("audit", "--db", db, "--json").json
    assert [each["advisory"]["id"] for each in report["problems"]] == ["x_1", "x_2"]
    assert "the lock does not pin" in report["unchecked"][0]


def test_a_bundled_dependency_is_audited(world, market, project, node):
    files = {"cli.js": "", "node_modules/inner/package.json": {"name": "inner", "version": "1.0.0"}}
    bundles = {"dependencies": {"inner": "^1"}, "bundleDependencies": ["inner"]}
    node.registry.publish(node.name, "2.0.0", files, bin="cli.js", **bundles)
    publish_plugin(market, db=node.server)
    project.want('"kit@m" = "*"')
    project.ok("lock")
    db = world.new_folder("db")
    write(db, {"a.json": record("x_1", package("inner"), versions=["1.0.0"])})
    line = f"{node.name} 2.0.0 -> inner 1.0.0: x_1"
    assert line in project.fails("audit", "--db", db).out
    # An earlier lock does not list it, so it is found in the installed files.
    edit(project.lock, f'bundled = [\n  "{node.name}>inner 1.0.0",\n]\n', "")
    project.ok("sync")
    assert line in project.fails("audit", "--db", db).out


def test_a_python_package_from_git_is_placed_by_its_commit(world, market, project, python):
    repo = world.repo("tool")
    declared = '[project]\nname = "tool"\nversion = "3.0"\n[project.scripts]\nserve = "toy:main"\n'
    repo.commit({"pyproject.toml": declared, "src/toy.py": ""})
    locked = repo.commit()
    publish_plugin(market, s={"command": "uvx", "args": ["--from", f"git+{repo.url}", "serve"]})
    project.ok("install", "kit@m", "--strict")
    db = world.new_folder("db")
    for id, fix in {"x_open": repo.commit(), "x_fixed": locked}.items():
        commits = span(f"introduced:0 fixed:{fix}", "GIT", repo=repo.url)
        write(db, {f"{id}.json": record(id, None, commits)})

    (problem,) = project.fails("audit", "--db", db, "--json").json["problems"]

    assert "server s -> tool 3.0: x_open. Fixed in" in problem["message"]
