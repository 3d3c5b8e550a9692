"""Node packages, remote bundles, submodules, other agents' layouts, and sources that are not git."""

import json
import subprocess

import pytest

from support.bundles import bundle
from support.daemons import integrity, packed
from support.files import read, skill, write
from support.mirrors import flip, inside, loaded_from, together
from support.sites import Site, zipped
from support.tools import require
from support.upstream import plugin_files


@pytest.fixture
def site(world):
    """Also the npm registry of the world's first machine."""
    site = Site()
    world.machine.environment["npm_config_registry"] = site.url
    yield site
    site.stop()


def publish(site, name, versions, **fields):
    """`versions` gives each one's files. Returns the last one's entry for a lockfile."""
    listed = {}
    for version, files in versions.items():
        declared = {"name": name, "version": version, **fields}
        data = packed({"package.json": declared, **files})
        url = site.put(f"/{name}/-/{name}-{version}.tgz", data)
        listed[version] = declared | {"dist": {"tarball": url, "integrity": integrity(data)}}
    site.put(f"/{name}", {"name": name, "dist-tags": {"latest": version}, "versions": listed})
    return {"version": version, "resolved": url, "integrity": integrity(data), **fields}


def test_node_packages_travel_in_a_mirror_and_in_a_seed(world, market, project, site):
    require("npm")
    word = publish(site, "word", {"1.0.0": {"index.js": "module.exports = 'hello'"}})
    elsewhere = publish(site, "elsewhere", {"1.0.0": {}}, os=["aix"], optional=True)
    declared = {"dependencies": {"word": "1.0.0"}, "optionalDependencies": {"elsewhere": "1.0.0"}}
    packages = {"": declared, "node_modules/word": word, "node_modules/elsewhere": elsewhere}
    lockfile = {"lockfileVersion": 3, "packages": packages}
    market.publish("a", files={"package.json": declared, "package-lock.json": lockfile})
    project.want('"a@m" = "*"')
    project.ok("lock")
    mirror, seed = world.folder / "mirror", world.folder / "seed"
    together(
        lambda: project.ok("mirror", "build", mirror),
        lambda: project.ok("seed", "build", seed),
    )
    site.files.clear()
    market.go_down()

    assert len(list(mirror.glob("npm/*"))) == 2
    (loaded,) = seed.glob("cache/m/a/*")
    ran = subprocess.run(
        [require("node"), "-p", "require('word')"], cwd=loaded, capture_output=True
    )
    assert ran.stdout == b"hello\n"
    again = world.folder / "again"
    world.teammate(project).ok("seed", "build", again, env={"PLUGMAN_MIRROR": str(mirror)})
    assert read(again) == read(seed)

    write(again, {f"cache/m/a/{loaded.name}/node_modules/word/index.js": "evil()"})
    for tarball in (*mirror.glob("npm/*"), *seed.glob("npm/*")):
        flip(tarball)
    teammate, other = world.teammate(project), world.teammate(project)
    changed, _, refused, problems = together(
        lambda: project.fails("seed", "verify", again).out,
        lambda: teammate.ok("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(again)}),
        lambda: other.fails("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(seed)}).err,
        lambda: project.fails("mirror", "verify", mirror, "--json").json["problems"],
    )
    assert "node_modules/word/index.js" in changed
    assert read(teammate.folder_of("a@m")) == read(loaded)
    assert "is damaged" in refused
    assert "nor in a seed\n  the Node packages of a@m 1.0.0\n" in refused
    assert len(problems) == 2


def test_url_npm_inline_and_archive_sources_give_the_same_lock(world, site):
    publish(site, "packed", {v: plugin_files("packed", v) for v in ("1.0.0", "2.0.0")})
    inner = {f"inner/{path}": file for path, file in plugin_files("inner").items()}
    catalog = {"name": "npm", "plugins": [{"name": "inner", "source": "./inner"}]}
    publish(site, "market", {"1.0.0": {".claude-plugin/marketplace.json": catalog, **inner}})
    site.put("/z.zip?token=hunter2", zipped(plugin_files("zip")))
    entries = [
        {"name": "zip", "source": {"source": "archive", "url": f"{site.url}/z.zip?token=hunter2"}}
    ]
    url = site.put("/catalog.json", {"name": "url", "plugins": entries})
    manifest = f"""[marketplaces]
        npm = {{ source = "npm", package = "market" }}
        url = {{ source = "url", url = "{url}", headers = {{ X-Key = "hunter2" }} }}
        [marketplaces.own]
        source = "settings"
        plugins = [{{ name = "packed", source = {{ source = "npm", package = "packed" }} }}]
        [plugins]
        "inner@npm" = "*"
        "packed@own" = "^1"
        "zip@url" = "*"
    """
    outsider = world.project()
    insider = inside(world.project(machine=world.new_machine()), mirror := world.folder / "mirror")
    for project in (outsider, insider):
        project.manifest.write_text(manifest)
    together(lambda: outsider.ok("mirror", "build", mirror, "--all"), lambda: outsider.ok("lock"))
    outsider.ok("mirror", "build", of_lock := world.folder / "of-lock")
    site.seen.clear()

    insider.ok("install")

    assert insider.lock.read_bytes() == outsider.lock.read_bytes()
    assert "warning" not in inside(world.teammate(insider), of_lock).ok("sync").err
    assert site.seen == []
    assert "hunter2" not in json.dumps(read(mirror), default=str)


def test_a_remote_bundle_travels_with_each_lock_that_pinned_it(world, market, project, site):
    market.publish("kit", mcpServers=site.put("/a.mcpb", bundle("first")))
    build = "mirror", "build", (mirror := world.folder / "mirror"), "--all"
    builder = world.project(market, machine=world.new_machine())
    together(
        lambda: project.ok("install", "kit"),
        lambda: builder.ok(*build),
    )
    old = world.teammate(project)
    site.put("/a.mcpb", bundle("second"))
    together(
        lambda: project.ok("update", "--yes"),
        lambda: builder.ok(*build),
    )
    market.go_down()
    site.seen.clear()

    newcomer = inside(world.project(market, machine=world.new_machine()), mirror)
    seed = world.folder / "seed"
    _, warnings = together(
        lambda: newcomer.ok("install", "kit"),
        lambda: old.ok("seed", "build", seed, env={"PLUGMAN_MIRROR": str(mirror)}).err,
    )
    assert warnings == ""

    assert newcomer.lock.read_bytes() == project.lock.read_bytes() != old.lock.read_bytes()
    assert {path.read_bytes() for path in seed.rglob(".mcpb/*")} == {bundle("first")}
    loaded = loaded_from(seed, world, run_code=True)
    assert [each["status"] for each in loaded.event["mcp_servers"]] == ["connected"]
    assert site.seen == []


def test_submodules_and_other_agents_layouts_travel_too(world):
    lore, codex = world.repo("lore"), world.repo("codex")
    commit = lore.commit({"go/SKILL.md": skill()})
    entry = {"name": "kit", "source": {"source": "local", "path": "./p"}}
    files = {
        ".agents/plugins/marketplace.json": {"name": "codex", "plugins": [entry]},
        "p/.codex-plugin/plugin.json": {"name": "kit", "version": "1.0.0", "skills": "./lore/"},
        ".gitmodules": f'[submodule "lore"]\npath = p/lore\nurl = {lore.url}\n',
    }
    codex.commit(files)
    codex.git("update-index", "--add", "--cacheinfo", f"160000,{commit},p/lore")
    codex.git("commit", "--message=add")
    outsider = world.project()
    insider = inside(world.project(machine=world.new_machine()), mirror := world.folder / "mirror")
    for project in (outsider, insider):
        project.manifest.write_text('marketplaces.codex = {source = "github", repo = "acme/codex"}')
    outsider.ok("mirror", "build", mirror, "--all")

    together(
        lambda: outsider.ok("install", "kit"),
        lambda: insider.ok("install", "kit"),
    )
    insider.ok("seed", "build", seed := world.folder / "seed")

    assert insider.lock.read_bytes() == outsider.lock.read_bytes()
    assert loaded_from(seed, world).skills == ["kit:go"]
    world.teammate(outsider).ok("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(seed)})
