"""MCPB and DXT bundles, in a plugin's files or at a URL."""

import hashlib
import io
import json
import zipfile

import pytest

from plugman import runtime
from support.bundles import bundle
from support.files import write
from support.sites import Site
from support.upstream import plugin_files


@pytest.fixture
def site():
    site = Site()
    yield site
    site.stop()


def arguments_of(project):
    return json.loads(project.ok("mcp", "call", "packed", "about").out)["args"]


def test_a_bundle_is_unpacked_configured_and_run(install, project):
    folders = {"type": "directory", "title": "t", "description": "d"}
    folders |= {"multiple": True, "required": True}
    packed = bundle("${user_config.folders}", user_config={"folders": folders})
    install(mcpServers="./server.mcpb", files={"server.mcpb": packed})
    assert runtime.load(project.path).server("plugin:kit:packed").state == "needs-config"
    project.ok("config", "set", "kit", "folders", ".", "/")
    assert arguments_of(project) == [str(project.path), project.path.anchor]
    project.ok("verify")


def test_a_default_may_name_the_user_s_folders(install, project):
    folders = {"type": "directory", "title": "t", "description": "d"}
    folders |= {"multiple": True, "default": ["${HOME}", "${DOCUMENTS}"]}
    packed = bundle("${user_config.folders}", user_config={"folders": folders})
    install(mcpServers="./server.mcpb", files={"server.mcpb": packed})
    home = project.machine.home
    assert arguments_of(project) == [str(home), str(home / "Documents")]


@pytest.mark.parametrize(
    "packed", [b"not a zip", bundle(files={"../out": "x"})], ids=["damaged", "escaping"]
)
def test_a_bad_bundle_costs_only_itself(install, project, packed):
    declared = ["./bad.dxt", {"good": {"command": "x"}}]
    assert "will skip a part" in install(mcpServers=declared, files={"bad.dxt": packed}).err
    loaded = runtime.load(project.path)
    assert [server.name for server in loaded.servers] == ["plugin:kit:good"]
    assert len(loaded.warnings) == 1


def test_a_bundle_that_could_unpack_without_bound_costs_only_itself(install):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("manifest.json", "{}")
    said = install(mcpServers="./a.mcpb", files={"a.mcpb": data.getvalue()}).err
    assert "compressed otherwise than with deflate" in said


def test_a_remote_bundle_is_pinned_by_the_digest(world, install, project, site):
    url = site.put("/server.mcpb", bundle("first"))
    install(mcpServers=url)
    name = hashlib.sha256(url.encode()).hexdigest()[:16]
    assert (project.folder_of("kit@m") / f".mcpb/{name}.mcpb").read_bytes() == bundle("first")

    site.put("/server.mcpb", bundle("second"))
    project.ok("sync", "--reinstall")
    assert arguments_of(project) == ["first"]
    assert "not what was locked" in world.teammate(project).fails("sync").err
    assert f".mcpb/{name}.mcpb" in project.fails("update").text
    project.ok("update", "--yes")
    assert arguments_of(project) == ["second"]

    site.files.clear()
    assert f"could not fetch {url}" in world.teammate(project).fails("sync").err


def test_claude_code_runs_the_locked_bundle_and_downloads_nothing(market, project, site):
    market.stage("kit", mcpServers=site.put("/a.mcpb", bundle("a")))
    market.commit({"bare/README.md": "Declared by its entry"})
    market.list("bare", "./bare", strict=False, mcpServers=[site.put("/b.dxt", bundle("b"))])
    project.ok("install", "kit", "bare")
    site.seen.clear()
    servers = project.claude(run_code=True).event["mcp_servers"]
    assert {each["name"]: each["status"] for each in servers} == {
        "plugin:bare:packed": "connected",
        "plugin:kit:packed": "connected",
    }
    assert site.seen == []
    project.ok("verify")


def test_a_local_plugins_remote_bundle_is_fetched_only_once(world, site):
    project = world.project()
    files = plugin_files("kit", mcpServers=site.put("/server.mcpb", bundle()))
    catalog = {"name": "m", "owner": {"name": "T"}, "plugins": [{"name": "kit", "source": "./kit"}]}
    write(project.path / "m/kit", files)
    write(project.path / "m", {".claude-plugin/marketplace.json": catalog})
    project.ok("marketplace", "add", "./m")
    project.ok("install", "kit")
    project.ok("sync")
    assert len(site.seen) == 1
