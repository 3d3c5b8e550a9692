"""Holding one plugin where it is, and going back on one plugin's update."""

import tomllib

import pytest

from support.files import hooks, write
from support.sites import Site, zipped
from support.upstream import needs, plugin_files
from support.world import edit


def entries(project):
    return tomllib.loads(project.manifest.read_text())["plugins"]


def text_of(project, id="a@m"):
    return (project.folder_of(id) / "README.md").read_text()


def publish(market, text, version=None, **plugin):
    return market.publish("a", version, files={"README.md": text}, **plugin)


@pytest.mark.parametrize("version", [None, "1.0.0"])
def test_a_pin_holds_until_it_is_lifted(market, project, version):
    market.stage("b")
    commit = publish(market, "one", version)
    project.ok("install", "a", "b")
    unpinned = project.manifest.read_text()

    assert project.ok("pin", "a", "--offline").out.startswith("Pinned a@m at ")
    assert entries(project)["a@m"]["commit"] == commit[:12]
    market.stage("b", "2.0.0")
    newest = publish(market, "two", version)

    row = project.ok("outdated").out.splitlines()[1].split()
    assert row[3:] == [version or f"({newest[:7]})", "held:", "pinned"]
    assert f"= a@m {version or f'({commit[:7]})'} (pinned)" in project.ok("update", "--latest").out
    assert "`plugman unpin a`" in project.ok("update", "a").err
    assert project.ok("update", "--json").json["pinned"] == ["a@m"]
    assert (text_of(project), project.versions()["b@m"]) == ("one", "2.0.0")

    project.ok("unpin", "a")
    assert (project.manifest.read_text(), text_of(project)) == (unpinned, "one")
    assert f"/compare/{commit[:12]}...{newest[:12]}\n" in project.ok("update").out
    assert text_of(project) == "two"


def test_a_pinned_dependency_stays_a_dependency_and_explains_a_conflict(market, project):
    market.release("lib", "1.0.0")
    market.release("app", "1.0.0", dependencies=[needs("lib", "^1")])
    project.ok("install", "app")
    project.ok("disable", "app")
    unpinned = project.manifest.read_text()
    project.ok("pin", "lib")
    assert not project.plugins()["lib@m"]["enabled"]

    market.release("lib", "2.0.0")
    market.release("app", "2.0.0", dependencies=[needs("lib", "^2")])
    assert "`plugman unpin lib@m`" in project.fails("install", "app@2.0.0").err
    project.ok("unpin", "lib")
    assert project.manifest.read_text() == unpinned


def test_a_pinned_dependency_loads_only_with_its_dependent_s_group(market, project):
    market.stage("lib")
    market.publish("app", dependencies=[needs("lib")])
    project.ok("install", "app", "--group", "web")
    unpinned = project.manifest.read_text()
    project.ok("pin", "lib")
    assert not project.plugins()["lib@m"]["enabled"]
    project.ok("enable", "--local", "--group", "web")
    assert project.plugins()["lib@m"]["enabled"]
    project.ok("unpin", "lib")
    assert project.manifest.read_text() == unpinned


def test_rollback_of_one_plugin_goes_further_back_each_time(market, project):
    market.stage("b")
    publish(market, "one")
    project.ok("install", "a", "b")
    for text, version in (("two", "2.0.0"), ("three", "3.0.0")):
        market.stage("b", version)
        publish(market, text, hooks=hooks(f"echo {text}")["hooks"])
        project.ok("update", "--yes")
    market.go_down()

    for text in ("two", "one"):
        assert "Pinned a@m" in project.ok("rollback", "a").out
        assert (text_of(project), project.versions()["b@m"]) == (text, "3.0.0")
    assert "install a@m@COMMIT" in project.fails("rollback", "a").err
    project.ok("rollback")
    assert text_of(project) == "two"
    market.come_back()
    project.ok("update")
    assert text_of(project) == "two"


def test_rollback_of_one_plugin_restores_its_range_and_dependencies(market, project):
    market.release("lib", "1.0.0")
    market.release("app", "1.0.0", dependencies=[needs("lib", "^1")])
    project.ok("install", "app@^1")
    market.release("lib", "2.0.0")
    market.release("app", "2.0.0", dependencies=[needs("lib", "^2")])
    project.ok("update", "--latest")
    project.ok("rollback", "app")
    assert project.versions() == {"app@m": "1.0.0", "lib@m": "1.0.0"}
    assert entries(project)["app@m"]["version"] == "^1"


def test_rollback_finds_a_teammate_s_update_in_git(world, market, project):
    publish(market, "one")
    project.ok("install", "a")
    project.commit()
    publish(market, "two")
    project.ok("update")
    project.commit()
    clone = world.project(machine=world.new_machine())
    clone.git("pull", "--quiet", project.path)
    clone.ok("sync")
    clone.ok("rollback", "a")
    assert text_of(clone) == "one"


def test_rollback_to_a_release_that_the_project_never_had_is_reviewed(market, project):
    market.release("a", "1.0.0", files={"hooks/hooks.json": hooks("echo old")})
    market.release("a", "1.1.0")
    project.ok("install", "a")
    assert "+ hook SessionStart: echo old" in project.fails("rollback", "a").err
    project.ok("rollback", "a", "--yes")
    assert project.versions() == {"a@m": "1.0.0"}


@pytest.mark.parametrize("place", ["in the marketplace", "elsewhere", "off the approved commit"])
def test_install_takes_a_commit_as_list_shows_it(world, market, project, place):
    repo = market if place == "in the marketplace" else world.repo("a")
    first, last = (publish(repo, text) for text in ("one", "two"))
    if repo is not market:
        market.list("a", repo.source | ({"sha": last} if "approved" in place else {}))

    assert project.ok("info", f"a@{first[:7]}", "--json").json["commit"] == first
    project.ok("install", f"a@{first[:7]}")
    assert f"({first[:7]})" in project.ok("list").out
    project.ok("update")
    assert text_of(project) == "one"
    project.ok("verify", "--upstream")

    locked = project.lock.read_text()
    clone = world.teammate(project)
    clone.lock.unlink()
    clone.ok("install")
    assert clone.lock.read_text() == locked
    assert "no commit `0123abc`" in project.fails("install", "a@m@0123abc").err
    project.ok("install", f"a@m@{last}")
    assert text_of(project) == "two"


def test_a_pin_edited_by_hand_makes_the_lock_stale(market, project):
    first, _ = (publish(market, text) for text in ("one", "two"))
    project.ok("install", "a")
    project.manifest.write_text(
        project.manifest.read_text().replace('"*"', f'{{ commit = "{first[:9]}" }}')
    )
    assert f"the manifest pins it to {first[:9]}" in project.fails("sync").err
    project.ok("install")
    assert text_of(project) == "one"


def test_install_takes_a_version_after_a_bare_name(market, project):
    first = market.release("a", "1.0.0")
    for version in ("1.2.0", "2.0.0"):
        market.release("a", version)
    for request, version in (("1.0.0", "1.0.0"), ("1", "1.2.0"), ("v2.0.0", "2.0.0")):
        project.ok("install", f"a@{request}")
        project.ok("update")
        assert project.versions() == {"a@m": version}
    project.ok("install", f"a@{first[:7]}")
    assert project.lock_entries()["a@m"]["tag"] == "a--v1.0.0"
    assert "no longer pinned" in project.ok("install", "a@1.2.0").err
    assert "1.2.0 2.0.0 held: pinned" in " ".join(project.ok("outdated").out.split())
    project.ok("unpin", "a")
    assert entries(project) == {"a@m": "*"}


def test_a_ban_outranks_a_pin(world, market, project):
    market.release("a", "1.0.0")
    project.ok("install", "a")
    project.ok("pin", "a")
    market.release("a", "2.0.0")
    policy = {"blockedPlugins": [{"id": "a@m", "versions": "1.0.0", "reason": "leaks"}]}
    write(world.folder, {"policy.json": policy})
    world.machine.environment["PLUGMAN_POLICY"] = world.folder / "policy.json"

    refused = project.run("update")
    assert (refused.code, project.plugins()["a@m"]["loaded"]) == (1, False)
    assert "`plugman update a@m`" in refused.err
    assert "banned: leaks" in project.ok("outdated").out
    assert "loses its pin" in project.ok("update", "a@m").err
    assert project.versions() == {"a@m": "2.0.0"}
    assert "is banned: leaks" in project.fails("rollback", "a").err


def test_local_pins_only_your_own_plugins(market, project):
    market.stage("b")
    publish(market, "one")
    project.ok("install", "b")
    project.ok("install", "--local", "a")
    team = project.manifest.read_text()
    publish(market, "two")
    project.ok("update", "--local")

    assert "add `--local`" in project.fails("pin", "a").err
    assert "leave out `--local`" in project.fails("pin", "--local", "b").err
    assert "`plugman unpin --local a`" in project.ok("rollback", "--local", "a").err
    project.ok("update", "--local")
    assert (text_of(project), project.manifest.read_text()) == ("one", team)


def test_rollback_restores_what_git_clean_deleted(market, project):
    market.stage("b")
    publish(market, "one")
    project.ok("install", "b")
    project.commit()
    project.ok("install", "--local", "a")
    write(project.ok("patch", "--local", "a").out.strip(), {"README.md": "mine"})
    project.ok("patch", "--local", "a", "--save")
    project.ok("disable", "--local", "b")
    own = {p: p.read_bytes() for p in project.path.glob("plugman.local.*") if p.is_file()}
    own |= {p: p.read_bytes() for p in project.path.glob("plugman.local.patches/*")}
    assert len(own) == 3

    project.git("clean", "-fdx")
    project.ok("sync")
    assert "`plugman.local.toml`, which had been deleted" in project.ok("rollback").out
    assert {path: path.read_bytes() for path in own} == own
    assert (text_of(project), project.plugins()["b@m"]["enabled"]) == ("mine", False)
    assert project.git("status", "--porcelain") == ""
    (patch,) = project.path.glob("plugman.local.patches/*")
    patch.unlink()
    assert f"{patch.name}`, which had been deleted" in project.ok("rollback").out
    project.ok("rollback")
    assert project.plugins()["b@m"]["enabled"]


def test_a_zip_is_pinned_by_its_digest(project):
    site = Site()
    try:
        project.ok("install", site.put("/a.zip", zipped(plugin_files("a"))))
        assert project.ok("pin", "a", "--json").json["pinned"] == ["a@a"]
        pin = entries(project)["a@a"]["commit"]
        assert project.lock_entries()["a@a"]["digest"].startswith(f"sha256:{pin}")
        project.lock.unlink()
        project.ok("lock")

        site.put("/a.zip", zipped(plugin_files("a", "2.0.0")))
        assert "= a@a 1.0.0 (pinned)" in project.ok("update").out
        project.lock.unlink()
        assert "delete the plugin's `commit` from the manifest" in project.fails("lock").err
        edit(project.manifest, f', commit = "{pin}"', "")
        project.ok("lock")
    finally:
        site.stop()
    assert project.versions() == {"a@a": "2.0.0"}


def test_a_local_zip_cannot_be_pinned(project):
    write(project.path, {"a.zip": zipped(plugin_files("a"))})
    project.ok("install", "./a.zip")
    assert "a@a is read from a local folder or file" in project.fails("pin", "a").err


@pytest.mark.parametrize(
    "layout",
    [
        'plugins."a@m" = {0}\nplugins."b@m" = "*"\n{1}',
        '[plugins]\n"a@m" = {0}\n{1}\n[plugins."b@m"]\nversion = "*"\n',
    ],
)
def test_a_pin_keeps_the_other_keys_of_an_entry_in_a_divided_table(market, project, layout):
    market.stage("b")
    commit = publish(market, "one", "1.0.0")
    marketplaces = project.manifest.read_text().replace("[plugins]", "")
    project.manifest.write_text(layout.format('{ version = "^1", enabled = false }', marketplaces))
    project.ok("install")

    project.ok("pin", "a")

    assert entries(project)["a@m"] == {"version": "^1", "enabled": False, "commit": commit[:12]}
