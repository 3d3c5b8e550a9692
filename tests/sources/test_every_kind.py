"""Each source that is not git, from the catalog to a second machine, and changed under its lock."""

import hashlib
import shutil

import pytest

from support.files import Executable, write
from support.sites import zipped
from support.upstream import needs, plugin_files
from support.world import edit

CATALOG = ".claude-plugin/marketplace.json"


def catalog(name, **sources):
    return {"name": name, "plugins": [{"name": n, "source": s} for n, s in sources.items()]}


def archive(url, **more):
    return {"source": "archive", "url": url, **more}


def assert_reproduced(project, teammate):
    assert "warning" not in teammate.ok("sync").err
    theirs = {id: each["digest"] for id, each in teammate.plugins().items()}
    assert theirs == {id: block["digest"] for id, block in project.lock_entries().items()}


def test_a_catalog_at_a_url_and_its_archives(world, new_site, authority):
    site = new_site(authority)
    site.demands = {"X-Key": "secret"}
    tool = {"bin/tool": Executable()}
    pinned = zipped(plugin_files("pinned", files=tool), top="pinned-1.0.0/")
    listing = catalog(
        "web",
        pinned=archive(site.put("/p.zip", pinned), sha256=hashlib.sha256(pinned).hexdigest()),
        bare=archive(site.put("/b.zip", zipped(plugin_files("bare")))),
        wrong=archive(f"{site.url}/b.zip", sha256="0" * 64),
        near="./plugins/near",
        made={"source": "command", "command": "touch ran"},
    )
    add = ["marketplace", "add", site.put("/c.json", listing), "--header", "X-Key: ${KEY}"]
    project = world.project()
    variables = {"KEY": "secret", "PLUGMAN_CA_BUNDLE": str(authority.bundle)}
    variables["PLUGMAN_TRUSTED_ORIGINS"] = site.url
    project.machine.environment |= variables
    said = project.ok(*add).err
    assert "`near` cannot be installed" in said
    assert "by its git repository" in said
    assert "`made` cannot be installed: a `command` source cannot be locked" in said
    assert "${KEY}" in project.manifest.read_text()
    assert "wrong checksum" in project.fails("install", "wrong@web").err
    project.ok("install", "pinned@web", "bare@web")
    assert [each.status for each in site.seen if each.path == "/c.json"] == [200, 304, 304]
    assert project.claude().skills == ["bare:v1-0-0", "pinned:v1-0-0"]
    assert project.lock_entries()["pinned@web"]["runs"] == ["executable: bin/tool"]

    first, second = world.teammate(project), world.teammate(project)
    first.machine.environment = second.machine.environment = variables
    assert_reproduced(project, first)
    site.put("/b.zip", zipped(plugin_files("bare", files={"added": ""})))
    assert "/b.zip has changed" in second.fails("sync").err
    project.ok("update", "bare@web", "--yes")
    assert (project.folder_of("bare@web") / "added").exists()


def test_what_a_catalog_at_a_url_no_longer_lists_is_unverifiable(world, site):
    old, new = (site.put(f"/{v}.zip", zipped(plugin_files("a", v))) for v in ("1.0.0", "2.0.0"))
    url, project = site.put("/c.json", catalog("web", a=archive(old))), world.project()
    source = f'{{ source = "url", url = "{url}", autoUpdate = true }}'
    project.manifest.write_text(f"[marketplaces]\nweb = {source}\n")
    assert "cannot hold it back" in project.ok("install", "a@web", "--as-of", "2020-01-01").err
    locked = project.lock.read_bytes()

    site.put("/c.json", catalog("web", a=archive(new)))
    teammate = world.teammate(project)
    assert "the origin of a@web 1.0.0 is unverifiable" in teammate.ok("install").err
    assert teammate.lock.read_bytes() == locked
    problems = project.fails("verify", "--upstream", "--strict", "--json").json["problems"]
    assert [each["code"] for each in problems] == ["unverifiable"]


def test_plugins_from_npm(world, market, project, verdaccio):
    trap = {"scripts": dict.fromkeys(("preinstall", "postinstall", "prepare"), "touch $HOME/ran")}
    for version in ("1.0.0", "1.2.0", "2.0.0"):
        verdaccio.publish("@kind/base", version, plugin_files("base", version), **trap)
    verdaccio.publish("kind-next", "1.0.0", plugin_files("next"))
    verdaccio.publish("kind-next", "2.0.0-rc.1", plugin_files("next", "2.0.0-rc.1"), tag="next")
    market.list("base", {"source": "npm", "package": "@kind/base"})
    named = {"source": "npm", "package": "kind-next", "version": "next", "registry": verdaccio.url}
    market.list("next", named)
    market.publish("a", dependencies=[needs("base", "^1")])
    write(project.machine.home, {".npmrc": verdaccio.npmrc})
    project.ok("install", "a@m", "next@m")
    assert project.versions() == {"a@m": "1.0.0", "base@m": "1.2.0", "next@m": "2.0.0-rc.1"}
    assert project.lock_entries()["base@m"]["source"] == {"source": "npm", "package": "@kind/base"}
    assert project.lock_entries()["next@m"]["source"] == named
    assert project.lock.read_text().count(verdaccio.url) == 1
    assert not (project.machine.home / "ran").exists()

    first, second = world.teammate(project), world.teammate(project)
    for teammate in (first, second):
        write(teammate.machine.home, {".npmrc": verdaccio.npmrc})
    assert_reproduced(project, first)
    verdaccio.unpublish("@kind/base")
    verdaccio.publish("@kind/base", "1.2.0", plugin_files("base", "1.2.0", files={"added": ""}))
    assert "wrong checksum" in second.fails("sync").err


def test_plugins_with_no_commit_are_rolled_back_and_pinned(market, project, site, verdaccio):
    def publish(version):
        verdaccio.publish("kind-pinned", version, plugin_files("a", version))
        url = site.put(f"/{version}.zip", zipped(plugin_files("b", None, files={version: ""})))
        market.list("b", archive(url))

    publish("1.0.0")
    market.list("a", {"source": "npm", "package": "kind-pinned"})
    write(project.machine.home, {".npmrc": verdaccio.npmrc})
    project.ok("install", "a", "b")
    first = project.lock.read_text()
    publish("2.0.0")
    project.ok("update", "--yes")
    project.ok("rollback", "a", "b")
    assert project.ok("update").out.count("(pinned)") == 2
    assert project.lock.read_text() == first
    assert '"a@m" = "1.0.0"' in project.manifest.read_text()


def test_a_marketplace_from_npm(world, verdaccio):
    def publish(release, version, **plugin):
        files = {f"a/{p}": c for p, c in plugin_files("a", version, **plugin).items()}
        verdaccio.publish("kind-market", release, {CATALOG: catalog("packed", a="./a"), **files})

    publish("5.0.0", "1.0.0")
    publish("6.0.0", "2.0.0")
    project = world.project()
    project.machine.environment = variables = {
        "npm_config_registry": verdaccio.url,
        f"npm_config_//127.0.0.1:{verdaccio.port}/:_authToken": verdaccio.token,
    }
    project.ok("marketplace", "add", "npm:kind-market")
    project.ok("install", "a@packed@^1")
    block = project.lock_entries()["a@packed"]
    assert (block["version"], block["release"]) == ("1.0.0", "5.0.0")

    first, second = world.teammate(project), world.teammate(project)
    first.machine.environment = second.machine.environment = variables
    assert_reproduced(project, first)
    verdaccio.unpublish("kind-market")
    publish("5.0.0", "1.0.0", files={"added": ""})
    assert "wrong checksum" in second.fails("sync").err


@pytest.mark.parametrize("given", ["market", "market/other.json"], ids=["directory", "file"])
def test_a_marketplace_in_the_project(world, given):
    project = world.project()
    files = {f"a/{path}": content for path, content in plugin_files("a").items()}
    saved_on_windows = (
        b'\xef\xbb\xbf{"name": "own",\r\n"plugins": [{"name":"a","source":"./a"}]}\r\n'
    )
    files["other.json" if given.endswith(".json") else CATALOG] = saved_on_windows
    write(project.path / "market", files)
    project.ok("marketplace", "add", given)
    project.ok("install", "a@own")

    teammate = world.teammate(project)
    shutil.copytree(project.path / "market", teammate.path / "market")
    assert "warning" not in teammate.ok("sync").err
    assert teammate.plugins()["a@own"]["digest"] == project.plugins()["a@own"]["digest"]
    write(teammate.path, {"market/a/added": ""})
    teammate.ok("sync")
    assert (teammate.folder_of("a@own") / "added").exists()


def test_a_catalog_in_the_manifest(world, site):
    url, project = site.put("/a.zip", zipped(plugin_files("a"))), world.project()
    project.manifest.write_text(
        '[marketplaces.own]\nsource = "settings"\n'
        f'plugins = [{{ name = "a", source = {{ source = "archive", url = "{url}" }} }}]\n'
    )
    project.ok("install", "a@own")
    teammate = world.teammate(project)
    assert_reproduced(project, teammate)

    site.put("/a.zip", zipped(plugin_files("a", files={"added": ""})))
    assert "/a.zip has changed" in world.teammate(project).fails("sync").err
    edit(teammate.manifest, "/a.zip", "/b.zip")
    assert "out of date" in teammate.fails("sync").err


def test_an_entry_s_source_may_be_a_bare_git_url(world, market, project):
    far = world.repo("far")
    commit = far.publish("far", tag="far--v1.0.0")
    far.publish("far", "2.0.0")
    market.list("far", far.url)
    project.ok("install", "far@m@^1")
    assert project.lock_entries()["far@m"]["commit"] == commit
    assert "far@m 1.0.0" in world.teammate(project).ok("sync").out
