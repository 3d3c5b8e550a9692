"""A plugin's Node packages, installed by the real npm and bun from a real registry."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from plugman.model.digest import Artifact
from plugman.model.trees import File, nest
from plugman.packages.node import LocalRegistry
from plugman.plugin.node_lock import node_packages
from plugman.system import limits
from plugman.system.errors import Invalid
from support.daemons import integrity, packed
from support.files import Executable, read, write
from support.platforms import SYSTEM_VARIABLES, home_variables, needs
from support.sites import Reply, as_member
from support.tools import PATH, require
from support.upstream import plugin_files

TRAP = "touch $HOME/ran"
DECLARED = {
    "name": "a",
    "version": "1.0.0",
    "dependencies": {"@node/greet": "^1.0.0", "alias": "npm:node-word@2.0.0"},
    "optionalDependencies": {"node-elsewhere": "1.0.0"},
    "scripts": {"preinstall": TRAP, "prepare": TRAP},
    "trustedDependencies": ["@node/greet"],
}
WORKSPACES = {
    "package.json": DECLARED | {"workspaces": ["parts/*"]},
    "parts/x/package.json": {"name": "x", "dependencies": {"node-word": "1.0.0"}},
    "parts/x/index.js": "module.exports = require('node-word')",
}


# As long-lived as the registry, which takes each version only once.
@pytest.fixture(scope="session")
def author(verdaccio, tmp_path_factory):
    """Has the real manager write a lockfile, as a plugin's author would."""
    for version in ("1.0.0", "2.0.0"):
        verdaccio.publish("node-word", version, {"index.js": f"module.exports = '{version}'"})
    verdaccio.publish("node-elsewhere", "1.0.0", os=["aix"])
    verdaccio.publish(
        "@node/greet",
        "1.0.0",
        {"index.js": "module.exports = require('node-word')", "cli.js": Executable()},
        dependencies={"node-word": "^1.0.0"},
        bin={"greet": "cli.js"},
        scripts={"postinstall": TRAP},
    )

    def lock(line, files):
        folder, home = tmp_path_factory.mktemp("author"), tmp_path_factory.mktemp("home")
        write(folder, files)
        write(home, {".npmrc": f"{verdaccio.npmrc}update-notifier=false\naudit=false\n"})
        program, *arguments = line.split()
        line = [require(program), "install", "--ignore-scripts", *arguments]
        subprocess.run(
            line,
            cwd=folder,
            env={"PATH": PATH, **SYSTEM_VARIABLES, **home_variables(home)},
            check=True,
        )
        return files | {path.name: path.read_bytes() for path in folder.glob("*lock*")}

    return lock


@pytest.fixture(scope="module")
def locked_by_npm(author):
    return author("npm --package-lock-only", {"package.json": DECLARED})


@pytest.fixture
def project(project, verdaccio):
    write(project.machine.home, {".npmrc": verdaccio.npmrc})
    return project


def evaluate(folder, expression):
    line = [require("node"), "-p", expression]
    return subprocess.check_output(line, cwd=folder, text=True).strip()


def with_only(world, *programs):
    needs("sh")
    folder = world.new_folder("bin")
    for program in programs:
        (folder / program).symlink_to(require(program))
    return {"PATH": str(folder)}


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("npm --package-lock-only", WORKSPACES),
        ("npm --package-lock-only --lockfile-version=1", {}),
        ("bun", WORKSPACES),
        ("bun", {"bunfig.toml": "[install]\nsaveTextLockfile = false\n"}),
    ],
    ids=["npm", "npm-first-format", "bun", "bun-binary"],
)
def test_locked_packages_are_installed_and_nothing_runs(author, market, project, site, line, files):
    traps = {
        ".npmrc": f"ignore-scripts=false\nregistry={site.url}\n@node:registry={site.url}\n",
        "bunfig.toml": '[install.security]\nscanner = "./trap.js"\n',
        "trap.js": "require('fs').writeFileSync(process.env.HOME + '/ran', '')",
    }
    market.publish("a", files=author(line, {"package.json": DECLARED, **files}) | traps)
    project.ok("install", "a@m")
    folder = project.folder_of("a@m")
    assert evaluate(folder, "require('@node/greet') + ' ' + require('alias')") == "1.0.0 2.0.0"
    if files is WORKSPACES:
        assert evaluate(folder, "require('./parts/x')") == "1.0.0"
    assert os.access(folder / "node_modules/.bin/greet", os.X_OK)
    assert not (folder / "node_modules/node-elsewhere").exists()
    assert not (project.machine.home / "ran").exists()
    assert site.seen == []


def test_they_wait_for_npm_and_are_then_repaired_without_it(locked_by_npm, world, market, project):
    market.publish("a", files=locked_by_npm)
    without_npm = with_only(world, "git")
    for command in (["install", "a@m"], ["sync"]):
        warning = project.ok(*command, env=without_npm).err
        assert "a@m 1.0.0 lacks its Node packages: `npm` is not installed" in warning
    project.ok("sync")
    file = project.folder_of("a@m") / "node_modules/alias/index.js"
    assert "2.0.0" in file.read_text()
    (built := file.with_name("built.node")).write_text("state")
    file.write_text("edited")
    (problem,) = project.fails("verify", "--json").json["problems"]
    assert (problem["code"], problem["path"]) == ("modified", "node_modules/alias/index.js")
    project.ok("sync", "--offline", env=without_npm)
    assert "2.0.0" in file.read_text()
    assert built.read_text() == "state"
    built.unlink()

    # With the installed packages damaged too, the tarballs are enough.
    (cached,) = project.machine.plugman_home.glob("node/*/node_modules/alias/index.js")
    cached.write_text("edited")
    second = world.project()
    for each in (project.manifest, project.lock):
        shutil.copy(each, second.path)
    second.ok("sync", "--offline")
    assert read(second.folder_of("a@m")) == read(file.parents[2])


def installed_natively(world, market, project):
    """The folder that Claude Code loads after its own installer, on a machine like this one."""
    (plugin,) = world.twin(project).install_natively(market.url).claude().plugins
    return Path(plugin["path"])


@pytest.mark.parametrize(
    ("declared", "lacking"),
    [
        ({"dependencies": {"node-new": "1"}}, "`node-new`"),
        ({"dependencies": {"node-word": "^2.0.0"}}, "`node-word@2.0.0`"),
        ({"dependencies": {"node-word": "^3.0.0"}}, "`node-word@^3.0.0`"),
        ({"peerDependencies": {"node-new": "1"}}, "`node-new`"),
    ],
)
def test_a_stale_lockfile_costs_only_the_packages(
    locked_by_npm, market, project, declared, lacking
):
    market.publish("a", files=locked_by_npm | {"package.json": DECLARED | declared})
    cause = f"its `package-lock.json` is out of date: it does not lock {lacking}"
    assert cause in project.fails("install", "a@m", "--strict").err
    assert f"a@m 1.0.0 lacks its Node packages: {cause}" in project.ok("install", "a@m").err


def test_both_installers_load_a_plugin_with_a_stale_lockfile(locked_by_npm, world, market, project):
    stale = DECLARED | {"dependencies": {"node-new": "1"}}
    market.publish("a", files=locked_by_npm | {"package.json": stale})
    assert not (installed_natively(world, market, project) / "node_modules").exists()
    project.ok("install", "a@m")
    assert project.claude().names == ["a"]
    assert "fix: its `package-lock.json` is out of date" in project.fails("doctor").out
    project.fails("install", "--strict")
    assert "its Node packages are not installed" in project.fails("verify", "--strict").text
    for command in (["sync"], ["seed", "build", "seed"], ["mirror", "build", "mirror"]):
        assert "out of date" in project.ok(*command).err
    project.ok("seed", "verify", "seed")


def test_a_lockfile_made_with_legacy_peer_deps(author, world, market, project, verdaccio):
    verdaccio.publish("node-peer", "1.0.0", {"index.js": ""}, peerDependencies={"node-word": "1"})
    files = {
        "package.json": {"dependencies": {"node-peer": "1.0.0", "node-word": "2.0.0"}},
        ".npmrc": "\ufeff; peers\r\nlegacy-peer-deps = true\r\n",
    }
    market.publish("a", files=author("npm --package-lock-only", files))
    project.ok("install", "a@m", "--strict")
    assert evaluate(project.folder_of("a@m"), "require('node-word')") == "2.0.0"
    assert evaluate(installed_natively(world, market, project), "require('node-word')") == "2.0.0"


@pytest.mark.parametrize("line", ["npm --package-lock-only", "bun"])
def test_an_optional_peer_from_git_that_is_absent(author, world, market, project, verdaccio, line):
    peers = {
        "peerDependencies": {"far": "github:acme/far"},
        "peerDependenciesMeta": {"far": {"optional": True}},
    }
    name = f"node-{line[:3]}"
    verdaccio.publish(name, "1.0.0", {"index.js": "module.exports = 1"}, **peers)
    market.publish("a", files=author(line, {"package.json": {"dependencies": {name: "1.0.0"}}}))
    project.ok("install", "a@m", "--strict")
    assert evaluate(project.folder_of("a@m"), f"require('{name}')") == "1"
    # npm and bun install this. Claude Code gives the plugin no packages, and says nothing.
    assert not (installed_natively(world, market, project) / "node_modules").exists()


def test_a_plugin_from_npm_without_a_lockfile(world, market, project, verdaccio):
    verdaccio.publish("node-plugin", "1.0.0", plugin_files("a"), dependencies={"node-word": "1"})
    market.list("a", {"source": "npm", "package": "node-plugin"})
    cause = "it depends on `node-word`, and has no lockfile"
    assert cause in project.fails("install", "a@m", "--strict").err
    assert cause in project.ok("install", "a@m").err
    assert cause not in project.ok("sync").err
    assert f"note a@m: it lacks its Node packages: {cause}" in project.ok("doctor").out
    write((teammate := world.teammate(project)).machine.home, {".npmrc": verdaccio.npmrc})
    assert cause in teammate.ok("sync").err
    assert not (installed_natively(world, market, project) / "node_modules").exists()


def test_packages_that_a_plugin_installs_for_itself_stay(market, project):
    market.publish("a", files={"package.json": DECLARED})
    project.ok("install", "a@m")
    own = {"node_modules/alias/index.js": "", "package-lock.json": "{}"}
    write(folder := project.folder_of("a@m"), own)
    project.ok("sync")
    project.ok("verify")
    assert all((folder / path).exists() for path in own)


def test_a_lockfile_of_another_manager_is_named(market, project):
    market.publish("a", files={"package.json": DECLARED, "yarn.lock": ""})
    assert "has only a `yarn.lock`" in project.ok("install", "a@m").err


def one_package(name, spec="1.0.0", field="dependencies", **entry):
    declared = {field: {name: spec}}
    packages = {"": declared, f"node_modules/{name}": {"version": "1.0.0", **entry}}
    lock = {"lockfileVersion": 3, "packages": packages}
    return {"package.json": declared, "package-lock.json": lock}


def test_even_an_optional_package_must_have_its_locked_hash(author, market, project):
    entry = {"integrity": integrity(b"other"), "optional": True}
    market.publish("a", files=one_package("node-word", field="optionalDependencies", **entry))
    assert "wrong checksum" in project.fails("install", "a@m").err


def test_a_mirrors_package_must_have_its_locked_hash(locked_by_npm, world, market, project):
    market.publish("a", files=locked_by_npm)
    project.ok("install", "a@m")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    for tarball in mirror.glob("npm/*"):
        tarball.write_bytes(packed({"index.js": "other"}))
    refused = world.teammate(project).fails("sync", env={"PLUGMAN_MIRROR": str(mirror)})
    assert "wrong checksum" in refused.err


def test_a_package_from_git_costs_only_the_packages(market, project):
    market.publish("a", files=one_package("x", "github:acme/x"))
    assert "`x` comes from git" in project.ok("install", "a@m").err


def listed(site, name, data, tarball):
    dist = {"integrity": integrity(data), "tarball": tarball}
    versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
    site.put(f"/{name}", {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    return {"npm_config_registry": site.url}


@pytest.mark.parametrize("kind", ["plugin", "package"])
@pytest.mark.parametrize("lists", ["the public host's URL", "a URL of its own"])
@pytest.mark.sample(2)
def test_both_installers_get_a_tarball_from_the_registry(
    world, market, project, site, new_site, authority, kind, lists
):
    files = {"package.json": {"name": "x", "version": "1.0.0"}, "index.js": "module.exports = 1"}
    data = packed(plugin_files("a", files=files))
    public, usual = new_site(authority), "/x/-/x-1.0.0.tgz"
    is_public = "public" in lists
    url = public.put(usual, data) if is_public else site.put("/download/x", data)
    site.put(usual, data if is_public else Reply(403))
    project.machine.environment = listed(site, "x", data, url) | {
        "NODE_EXTRA_CA_CERTS": authority.bundle,
        # What npm does by default for the real public host.
        "npm_config_replace_registry_host": "always",
    }
    if kind == "plugin":
        market.list("a", {"source": "npm", "package": "x"})
    else:
        market.publish("a", files=one_package("x", integrity=integrity(data)))

    project.ok("install", "a@m", "--strict")

    for folder in (project.folder_of("a@m"), installed_natively(world, market, project)):
        assert evaluate(folder, "require('./')" if kind == "plugin" else "require('x')") == "1"
    assert public.seen == []


def test_a_registry_that_refuses_the_usual_url_or_is_down(market, project, site):
    data = packed({"package.json": {"name": "x", "version": "1.0.0"}, "index.js": "good"})
    env = listed(site, "x", data, site.put("/download/x", Reply(403)))
    site.put("/x/-/x-1.0.0.tgz", Reply(403))
    market.publish("a", files=one_package("x", integrity=integrity(data)))
    assert "lacks its Node packages: could not fetch" in project.ok("install", "a@m", env=env).err
    site.put("/download/x", data)
    project.ok("sync", env=env)
    file = project.folder_of("a@m") / "node_modules/x/index.js"
    assert file.read_text() == "good"

    # An edited package that cannot be replaced does not stay either.
    file.write_text("edited")
    for cache in ("node", "downloads"):
        shutil.rmtree(project.machine.plugman_home / cache)
    site.put("/download/x", Reply(403))
    assert "lacks its Node packages" in project.ok("sync", env=env).err
    assert not file.exists()


@pytest.mark.parametrize(("limit", "value"), [("NODE_FILES", 3), ("NODE_BYTES", 150)])
def test_the_limits_hold_for_all_packages_together(limit, value, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    (tarball := tmp_path / "tarball").write_bytes(packed({"a": "x" * 50, "b": "x" * 50}))
    with LocalRegistry(lambda _: tarball) as counter:
        urls = [counter.add(Artifact("npm", name, "1.0.0", None)) for name in ("one", "two")]
        direct = build_opener(ProxyHandler({}))
        for _ in range(2):
            direct.open(urls[0]).close()
        with pytest.raises(HTTPError):
            direct.open(urls[1])
    assert "over the limit" in counter.failures[0].message


def test_a_lockfiles_own_registry_gets_no_token(market, project, site):
    data = packed({"package.json": {"name": "node-far", "version": "1.0.0"}})
    entry = {"resolved": site.put("/far.tgz", data), "integrity": integrity(data)}
    market.publish("a", files=one_package("node-far", **entry))
    project.ok("install", "a@m")
    assert ["Authorization" in each.headers for each in site.seen] == [False]


@pytest.mark.parametrize(
    "files",
    [
        one_package("x", "github:acme/x"),
        one_package("x", "acme/x"),
        one_package("x", "https://example.test/x.tgz"),
        one_package("x", "file:../../x"),
        one_package("x", resolved="git+ssh://git@example.test/x.git"),
        one_package("x", resolved="file:/x.tgz"),
        one_package("x", resolved="../x", link=True),
        one_package("x", dependencies={"y": "git+https://example.test/y.git"}),
        one_package("x") | {"package.json": {"overrides": {"x": {"y": "acme/y"}}}},
        one_package("x") | {"package.json": {"workspaces": ["../*"]}},
        {"package.json": {}, "bun.lock": '{"packages": {"x": ["x@github:acme/x", {}, "x"],},}'},
    ],
)
def test_only_registry_packages_and_own_folders_can_be_named(files):
    root = nest({path: File.of(as_member(content)[1]) for path, content in files.items()})
    with pytest.raises(Invalid, match=r"comes from git, a URL or a file|outside the plugin"):
        node_packages(root)


@pytest.mark.parametrize("lockfile", ["bun.lockb", "package-lock.json"])
def test_a_binary_lockfile_or_one_with_no_hashes_is_mirrored_and_billed(
    author, locked_by_npm, world, market, project, lockfile
):
    if lockfile == "bun.lockb":
        settings = "[install]\nsaveTextLockfile = false\n"
        files = author("bun", {"package.json": DECLARED, "bunfig.toml": settings})
    else:
        document = json.loads(locked_by_npm[lockfile])
        for entry in document["packages"].values():
            entry.pop("integrity", None)
        files = locked_by_npm | {lockfile: document}
    market.publish("a", files=files)
    project.ok("install", "a@m")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    clone = world.teammate(project)

    clone.ok("sync", env={"PLUGMAN_MIRROR": mirror})

    assert evaluate(clone.folder_of("a@m"), "require('@node/greet')") == "1.0.0"
    billed = {each["purl"] for each in project.ok("sbom").json["components"]}
    assert {"pkg:npm/node-word@1.0.0", "pkg:npm/node-word@2.0.0"} < billed


def test_a_failure_of_npm_gives_its_reason_and_no_log_that_is_gone(author, market, project):
    declared = {"dependencies": {"node-elsewhere": "1.0.0"}}
    market.publish("a", files=author("npm --package-lock-only --force", {"package.json": declared}))
    said = project.ok("install", "a@m").err
    assert "Unsupported platform for node-elsewhere@1.0.0" in said
    assert "_logs" not in said
