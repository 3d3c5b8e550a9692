"""Git as people configure it: conditional includes, SSH only, SHA-256, old and hardened."""

import os
import re

import pytest

from support.files import Executable, remove_tree, write
from support.tools import PATH, require
from support.upstream import needs, plugin_files


@pytest.fixture
def private(world, market, new_site):
    """A GitHub whose HTTPS wants a login, and whose SSH lets nobody in."""
    server = new_site(repositories=world.served)
    server.demand_login("user", "secret")
    market.publish("a")
    rewrite = f'[url "{server.url}/"]\ninsteadOf = https://github.com/\n'
    write(world.machine.home, {".gitconfig": rewrite})
    world.machine.environment["GIT_SSH_COMMAND"] = "false"
    return server


def test_a_repository_that_only_ssh_reaches(world, market, private, sshd):
    project = world.project()
    assert "SSH was tried too" in project.fails("marketplace", "add", "acme/m").err
    over_ssh = sshd.url(market).removesuffix("acme/m.git")
    world.machine.git_config(f"url.{over_ssh}.insteadOf", "git@github.com:")
    world.machine.environment["GIT_SSH_COMMAND"] = sshd.client()
    project.ok("marketplace", "add", "acme/m")
    project.ok("install", "a@m")
    assert project.lock_entries()["a@m"]["marketplace"] == market.source
    assert project.claude().names == ["a"]

    native = world.twin(project).install_natively("acme/m", scope="project")
    assert native.claude().names == ["a"]
    native.ok("import")
    assert native.lock_entries() == project.lock_entries()


@pytest.mark.parametrize("covers_the_cache", [False, True])
def test_configuration_that_is_included_for_the_projects_folder(
    world, market, private, covers_the_cache
):
    project, elsewhere = world.project(market), world.project(market)
    login = f"[http]\nextraHeader = Authorization: {private.demands['Authorization']}\n"
    write(world.machine.home, {"work": login})
    folder = world.folder if covers_the_cache else project.path
    world.machine.git_config(f"includeIf.gitdir:{folder.as_posix()}/.path", "work")
    if not covers_the_cache:
        # Only the user's own files count.
        elsewhere.git("config", f"includeIf.gitdir:{elsewhere.path.as_posix()}/.path", "~/work")
        assert "credential helper" in elsewhere.fails("install", "a@m").err
    project.ok("install", "a@m")
    assert project.versions() == {"a@m": "1.0.0"}
    # Claude Code clones into its own folder, so only a pattern that covers that serves it.
    if covers_the_cache:
        write((native := world.twin(project)).machine.home, {"work": login})
        assert native.install_natively(market.url).claude().skills == project.claude().skills


@pytest.mark.needs("sh")
def test_a_git_without_refetch(world, market, new_site):
    server = new_site(repositories=world.served)
    server.git_protocol = False
    market.publish("a")
    old = f'#!/bin/sh\ncase "$*" in *--refetch*) exit 129;; esac\nexec {require("git")} "$@"\n'
    write(folder := world.new_folder("bin"), {"git": Executable(old)})
    project, env = world.project(), {"PATH": f"{folder}{os.pathsep}{PATH}"}
    project.ok("marketplace", "add", f"{server.url}/acme/m.git", env=env)
    project.ok("install", "a@m", env=env)
    assert list(project.machine.plugman_home.glob("git/*/unfiltered"))
    (native := world.twin(project)).machine.environment = env
    native.install_natively(f"{server.url}/acme/m.git")
    assert project.claude().skills == native.claude().skills == ["a:v1-0-0"]


def as_sha256(repo):
    remove_tree(repo.path / ".git")
    repo.git("init", "--quiet", "--initial-branch=main", "--object-format=sha256")


@pytest.mark.parametrize("protocol", ["0", "2"])
def test_a_sha256_marketplace(world, market, project, protocol):
    world.machine.git_config("protocol.version", protocol)
    as_sha256(market)
    as_sha256(tool := world.repo("tool"))
    market.list("tool", tool.source | {"sha": tool.publish("tool")})
    first = market.release("a", "1.0.0")
    market.release("a", "2.0.0")
    project.want('"a@m" = "^1"', '"tool@m" = "*"')
    project.ok("install")
    assert (len(first), project.lock_entries()["a@m"]["commit"]) == (64, first)
    teammate = world.teammate(project)
    teammate.ok("sync")
    teammate.ok("verify", "--upstream", "--strict")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    market.go_down()
    world.teammate(project).ok("sync", env={"PLUGMAN_MIRROR": str(mirror)})


def test_both_installers_take_a_sha256_marketplace(world, market, project):
    as_sha256(market)
    market.publish("a")
    project.ok("install", "a@m")
    native = world.twin(project).install_natively(market.url)
    assert project.claude().skills == native.claude().skills == ["a:v1-0-0"]


def test_a_repository_that_changes_its_object_format(market, project):
    market.publish("a")
    project.ok("install", "a@m")
    as_sha256(market)
    market.publish("a", "2.0.0")
    project.ok("update", "--yes")
    assert project.versions() == {"a@m": "2.0.0"}


def test_tag_and_validate_in_a_sha256_repository(world):
    author = world.project(in_git=False)
    author.git("init", "--object-format=sha256")
    for key, value in (("user.name", "Test"), ("user.email", "test@example.com")):
        world.machine.git_config(key, value)
    for version in ("1.0.0", "1.1.0"):
        write(author.path / "kit", plugin_files("kit", version))
        author.commit()
        author.ok("tag", "kit")
        author.ok("validate", "kit")
    assert author.git("tag").split() == ["kit--v1.0.0", "kit--v1.1.0"]


@pytest.fixture
def with_a_range(world, market):
    market.release("a", "1.0.0")
    market.release("a", "2.0.0")
    project = world.project()
    project.ok("marketplace", "add", market.path, "--type=directory")
    return project


def test_a_folders_releases_need_no_file_transport(world, market, with_a_range):
    world.machine.git_config("protocol.file.allow", "never")
    with_a_range.ok("install", "a@m@^1")
    assert with_a_range.versions() == {"a@m": "1.0.0"}
    refused = world.project().fails("marketplace", "add", market.path.as_uri()).err
    assert "`protocol.file.allow`" in refused


def test_a_dependency_s_range_holds_where_claude_code_cannot_read_the_tags(
    world, market, with_a_range
):
    market.publish("app", dependencies=[needs("a", "^1")])
    world.machine.git_config("protocol.file.allow", "never")
    with_a_range.ok("install", "app@m")
    native = world.twin(with_a_range).install_natively(market.path, "app@m")
    assert with_a_range.claude().skills == ["a:v1-0-0", "app:v1-0-0"]
    assert [each["type"] for each in native.claude().errors] == ["dependency-version-unsatisfied"]


def test_a_folder_of_another_user_says_how_to_trust_it(world, market, with_a_range):
    if tuple(map(int, re.findall(r"\d+", market.git("version"))[:2])) < (2, 36):
        pytest.skip("this git does not check who owns a repository")
    env = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}
    said = with_a_range.fails("install", "a@m@^1", env=env).err
    assert "another user owns it" in said
    folder = re.search(r"safe\.directory '?(.*?)'?`", said)[1]
    assert (market.path / ".git").samefile(folder)
    market.publish("app", dependencies=[needs("a", "^1")])
    native = world.twin(with_a_range)
    native.machine.environment |= env
    assert "app" not in native.install_natively(market.path, "app@m").claude().names

    world.machine.git_config("safe.directory", folder)
    with_a_range.ok("install", "app@m", env=env)
    assert with_a_range.claude().skills == ["a:v1-0-0", "app:v1-0-0"]
