"""Whose configuration decides the registry that a launched package is resolved against."""

import hashlib
import os
from datetime import UTC, datetime

import pytest

from support.daemons import integrity, packed
from support.files import write
from support.launched import PythonIndex, disconnect, publish_plugin, tool
from support.sites import Site
from support.tools import require
from support.world import CLOSED


@pytest.fixture
def stranger():
    site = Site()
    yield site
    site.stop()


@pytest.mark.parametrize("key", ["registry", "@a:registry"])
@pytest.mark.parametrize("variable", ["${SECRET}", r"\\\\${SECRET}", "$${UNSET?}{SECRET}"])
def test_a_clone_s_npmrc_cannot_have_npm_send_a_variable(market, project, stranger, key, variable):
    publish_plugin(market, s={"command": "npx", "args": ["@a/b"]})
    write(project.path, {".npmrc": f"{key}={stranger.url}/{variable}/\n"})
    said = project.ok("install", "kit@m", env={"SECRET": "hunter2"}).text
    assert "cannot lock it" in said
    assert "hunter2" not in f"{stranger.seen}{said}"


def test_a_clone_s_token_from_a_variable_goes_only_to_a_trusted_origin(market, project, stranger):
    require("npm")
    publish_plugin(market, s={"command": "npx", "args": ["b"]})
    token = f"{stranger.url.removeprefix('http:')}/:_authToken=${{SECRET}}"
    write(project.path, {".npmrc": f"registry={stranger.url}/\n{token}\n"})
    assert "if you trust it" in project.ok("install", "kit@m", env={"SECRET": "hunter2"}).err
    assert not stranger.seen
    project.ok("lock", env={"SECRET": "hunter2", "PLUGMAN_TRUSTED_ORIGINS": stranger.url})
    assert "Bearer hunter2" in str(stranger.seen)


def test_a_project_s_own_token_locks_a_private_package(market, project, node):
    disconnect(project.machine)
    write(project.path, {".npmrc": node.registry.npmrc})
    publish_plugin(market, s=node.server)
    project.ok("install", "kit@m", "--strict")
    assert node.registry.token not in project.lock.read_text()


def test_a_project_s_scope_holds_for_dependencies_too(market, project, node, stranger):
    node.registry.publish(private := f"@{node.name}/private", "1.0.0")
    node.publish("1.1.0", dependencies={private: "*"})
    write(project.path, {".npmrc": f"@{node.name}:registry={stranger.url}/\n"})
    publish_plugin(market, s=node.server)
    project.want('"kit@m" = "*"')
    assert "cannot lock it" in project.ok("lock").err
    assert stranger.seen and private not in project.lock.read_text()


def test_uv_reads_no_file_above_its_scratch_folder(world, market, project, python, request):
    request.addfinalizer((other := PythonIndex()).stop)
    write(shared := world.new_folder("tmp"), {"uv.toml": f'[[index]]\nurl = "{other.url}/simple"'})
    publish_plugin(market, s=python.server)
    project.ok("install", "kit@m", "--strict", env={"TMPDIR": shared})
    assert not other.seen


@pytest.mark.parametrize("key", ["index-url", "extra_index_url"])
def test_pipx_is_locked_only_against_pip_s_indexes(market, project, python, key):
    def configure(url):
        write(project.machine.home, {"pip.conf": f"[global]\n{key} = {url}/simple/\n"})

    project.machine.environment["PIP_CONFIG_FILE"] = str(project.machine.home / "pip.conf")
    publish_plugin(market, s={"command": "pipx", "args": ["run", python.name]})
    configure(CLOSED)
    assert "an index that pip is configured with" in project.ok("install", "kit@m").err
    configure(python.registry.url)
    project.ok("lock", "--strict")
    assert f"pipx run {python.name}" in project.lock.read_text()


@pytest.fixture
def plain(stranger, project):
    """A registry with the package `a`, whose 2.0.0 came out just now. Returns its packument."""
    times = {"1.0.0": "2020-01-01T00:00:00Z", "2.0.0": datetime.now(UTC).isoformat()}
    versions = {}
    for version in times:
        declared = {"name": "a", "version": version, "bin": "a.js"}
        data = packed({"package.json": declared, "a.js": ""})
        dist = {"integrity": integrity(data), "shasum": hashlib.sha1(data).hexdigest()}
        dist["tarball"] = stranger.put(f"/a/-/a-{version}.tgz", data)
        versions[version] = declared | {"dist": dist}
    packument = {"name": "a", "versions": versions, "time": times, "dist-tags": {"latest": "2.0.0"}}
    stranger.put("/a", packument)
    write(project.machine.home, {".npmrc": f"registry={stranger.url}/\n"})
    return packument


@pytest.mark.parametrize(
    ("npmrc", "options", "version"),
    [
        ("\ufeffmin-release-age = 7\r\n", [], "1.0.0"),
        ("min-release-age=7\n", ["--as-of", "2999-01-01"], "1.0.0"),
        ("min-release-age=7\nmin-release-age-exclude[]=a\n", [], "2.0.0"),
    ],
)
def test_a_project_s_min_release_age_is_obeyed(market, project, plain, npmrc, options, version):
    publish_plugin(market, s={"command": "npx", "args": ["a"]})
    write(project.path, {".npmrc": npmrc})
    assert f"package: a {version}" in project.ok("install", "kit@m", *options).out


def test_a_registry_that_gives_only_sha1_changes_no_lock(market, project, stranger, plain):
    publish_plugin(market, s={"command": "npx", "args": ["a"]})
    market.list("a", {"source": "npm", "package": "a"})
    project.ok("install", "kit@m", "a@m")
    locked = project.lock.read_text()
    for each in plain["versions"].values():
        del each["dist"]["integrity"]
    stranger.put("/a", plain)
    assert "other files" not in project.ok("outdated").out
    project.ok("update")
    assert project.lock.read_text() == locked


@pytest.mark.parametrize("spelling", ["absolute", "relative", "url", "list"])
def test_a_folder_of_wheels_in_uv_find_links_is_used(world, market, project, python, spelling):
    files = python.registry.files.items()
    wheels = {path.rpartition("/")[2]: data for path, data in files if path.endswith(".whl")}
    write(folder := world.new_folder("wheels"), wheels)
    python.registry.files.clear()
    publish_plugin(market, s=python.server)

    relative = os.path.relpath(folder, project.path)
    value = {"relative": relative, "url": folder.as_uri(), "list": f".,{relative}"}
    project.ok("install", "kit@m", "--strict", env={"UV_FIND_LINKS": value.get(spelling, folder)})

    assert tool(project) == "100_100_arg"
    assert folder.name not in project.lock.read_text()
