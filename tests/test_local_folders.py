"""`directory` marketplaces."""

import shutil

import pytest

from support.files import Executable, Link, read, write
from support.upstream import plugin_files


def write_marketplace(folder, files=None):
    catalog = {"name": "here", "owner": {"name": "x"}, "plugins": [{"name": "a", "source": "./a"}]}
    write(folder, {".claude-plugin/marketplace.json": catalog})
    write(folder / "a", plugin_files("a", files=files))


@pytest.mark.needs("modes")
@pytest.mark.parametrize("in_git", [True, False])
def test_ignored_files_stay_out_and_dotfiles_come_along(world, in_git):
    project = world.project(in_git=in_git)
    files = {".env": "SECRET", "node_modules/x/i.js": "", ".mcp.json": {}, "go": Executable()}
    write_marketplace(project.path / "market", files | {"to": Link("go")})
    write(project.path if in_git else project.path / "market", {".gitignore": ".env\nnode_modules"})

    project.ok("marketplace", "add", project.path / "market")
    project.ok("install", "a")

    installed = read(project.folder_of("a@here"))
    assert sorted(installed) == sorted([*plugin_files("a"), ".mcp.json", "go", "to"])
    assert (installed["go"], installed["to"]) == (Executable(), Link("go"))
    assert 'path = "./market"' in project.manifest.read_text()
    assert str(world.folder) not in project.lock.read_text()


def test_a_folder_outside_the_project_leaves_no_absolute_path_in_the_lock(world):
    write_marketplace(outside := world.new_folder("outside"))
    project = world.project()
    project.ok("marketplace", "add", f"../{outside.name}")

    project.ok("install", "a")

    assert str(world.folder) not in project.lock.read_text()
    world.teammate(project).ok("sync")


def test_a_change_in_a_folder_that_git_does_not_pin_makes_the_lock_out_of_date(world):
    project = world.project(in_git=False)
    write_marketplace(project.path)
    project.ok("marketplace", "add", ".")
    project.ok("install", "a")
    write(project.path, {"a/new.md": "new"})

    assert "a@here has changed in its local source" in project.fails("sync").err
    project.fails("lock", "--check")
    assert "content changed" in project.ok("install").out
    assert (project.folder_of("a@here") / "new.md").read_text() == "new"


@pytest.mark.needs("modes")
def test_a_checkout_has_the_digest_of_the_commit_it_came_from(world, market):
    files = {"text.md": "one\ntwo\n", "dos.bat": "a\r\nb\r\n", "bin": b"\0\r\n", "go": Executable()}
    market.publish("a", files=files | {"to": Link("go")})
    from_git = world.project(market)
    from_git.ok("install", "a")
    project = world.project()
    like_windows = ["--config=core.autocrlf=true", "--config=core.symlinks=false"]
    project.git("clone", *like_windows, market.path, checkout := world.folder / "checkout")
    project.git("-C", checkout, "config", "core.fileMode", "false")
    (checkout / "plugins/a/go").chmod(0o644)
    assert (checkout / "plugins/a/text.md").read_bytes() == b"one\r\ntwo\r\n"

    project.ok("marketplace", "add", checkout)
    project.ok("install", "a")

    assert project.lock_entries()["a@m"]["digest"] == from_git.lock_entries()["a@m"]["digest"]


def test_a_folder_under_git_has_its_tags_as_releases(world, market):
    market.release("a", "1.0.0")
    market.publish("a", "2.0.0")
    project = world.project()
    project.ok("marketplace", "add", market.path)

    project.ok("install", "a@^1", "--offline")
    write(market.path, {"plugins/a/draft.md": ""})

    assert project.versions() == {"a@m": "1.0.0"}
    world.teammate(project).ok("sync")


def test_reading_a_folder_runs_none_of_its_repository_s_programs(world, market):
    market.publish("a", files={"crlf.txt": "a\r\n"})
    market.commit({".gitattributes": "* filter=x"})
    for key in ("filter.x.clean", "core.fsmonitor"):
        market.git("config", key, f"touch {world.folder}/ran")
    project = world.project()

    project.ok("marketplace", "add", market.path)
    project.ok("install", "a")

    assert not (world.folder / "ran").exists()


def test_a_folder_that_is_gone_still_syncs_from_the_cache(world):
    write_marketplace(outside := world.new_folder("outside"))
    project = world.project()
    project.ok("marketplace", "add", outside)
    project.ok("install", "a")
    shutil.rmtree(outside)
    shutil.rmtree(project.folder_of("a@here"))

    assert "cannot tell if `here` has changed" in project.ok("sync").err
    project.ok("remove", "a")


def test_a_checkout_with_a_submodule_has_the_digest_of_its_commit(world, market, project):
    (inner := world.repo("inner")).commit({"lib.md": "Shared"})
    market.stage("a")
    market.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "plugins/a/lib")
    market.git("config", "--file=.gitmodules", "submodule.plugins/a/lib.url", inner.url)
    market.commit()
    project.ok("install", "a")
    local = world.project()
    local.ok("marketplace", "add", market.path)

    local.ok("install", "a")

    assert (local.folder_of("a@m") / "lib/lib.md").read_text() == "Shared"
    assert local.lock_entries()["a@m"]["digest"] == project.lock_entries()["a@m"]["digest"]
    market.git("submodule", "deinit", "--force", "--all")
    assert "the submodule `plugins/a/lib` is not checked out" in local.fails("install").err


@pytest.mark.parametrize(
    "address", ["~/bare.git", "~/bare.git#main", "~/copy/.claude-plugin/marketplace.json"]
)
def test_a_bare_repository_or_a_catalog_s_file_is_a_marketplace(world, market, address):
    market.publish("a")
    project = world.project()
    project.git("clone", "--bare", market.path, world.machine.home / "bare.git")
    project.git("clone", market.path, world.machine.home / "copy")

    project.ok("marketplace", "add", address)
    project.ok("install", "a")

    assert project.versions() == {"a@m": "1.0.0"}
