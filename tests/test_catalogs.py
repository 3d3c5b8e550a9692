"""Catalogs, plugins and git sources as they are really published."""

import json

import pytest

from support.files import Executable, Link, read, skill
from support.upstream import plugin_files


def test_every_way_to_publish_a_plugin_installs_and_loads(world):
    market = world.market("m", metadata={"pluginRoot": "./plugins"}, unknown=1)
    market.stage("rooted", entry={"source": "rooted"})
    market.stage("dotted", entry={"unknown": {"key": None}, "author": "a string"}, icon=1)
    market.stage("entry-name", files={".claude-plugin/plugin.json": {"name": "own-name"}})
    market.stage("both", "2.0.0", entry={"version": "1.0.0"})
    bom = b"\xef\xbb\xbf" + json.dumps({"name": "saved", "version": "3.0.0"}).encode() + b"\r\n"
    market.stage("saved", "3.0.0", files={".claude-plugin/plugin.json": bom})
    market.commit({"bare/skills/s/SKILL.md": skill(), "defined/lib/go.md": skill()})
    market.list("bare", "./bare/", version="0.1.0")
    market.list("defined", "./defined", strict=False, commands=["./lib/go.md"])
    project = world.project(market)

    project.ok("install", *market.entries)

    assert project.versions() == {
        "bare@m": "0.1.0",
        "both@m": "2.0.0",
        "defined@m": None,
        "dotted@m": "1.0.0",
        "entry-name@m": None,
        "rooted@m": "1.0.0",
        "saved@m": "3.0.0",
    }
    assert project.claude().commands == [
        "bare:s",
        "both:v2-0-0",
        "defined:go",
        "dotted:v1-0-0",
        "own-name:v1-0-0",
        "rooted:v1-0-0",
        "saved:v3-0-0",
    ]


def test_entries_that_share_the_root_load_only_their_own_skills(market, project):
    market.commit({f"skills/{name}/SKILL.md": skill() for name in "xyz"})
    market.list("one", "./", strict=False, skills=["./skills/x"])
    market.list("two", "./", strict=False, skills=["./skills/y", "./skills/z/"])
    market.list("all", ".")

    project.ok("install", "one@m", "two@m", "all@m")

    assert project.claude().skills == ["all:x", "all:y", "all:z", "one:x", "two:y", "two:z"]
    project.ok("verify")


def test_git_plugin_sources_with_ref_and_sha(world, market, project):
    repo = world.repo("tools")
    first = repo.publish("whole", "1.0.0", files={"run.sh": Executable()}, tag="stable")
    latest = repo.publish("whole", "2.0.0")
    mono = world.repo("mono")
    inner = plugin_files("inner", files={"run.sh": Executable()})
    mono.commit({f"deep/inner/{path}": content for path, content in inner.items()} | {"no": ""})
    cases = [
        (repo.source, latest),
        (repo.source | {"ref": "stable"}, first),
        ({"source": "url", "url": repo.url, "ref": "deleted", "sha": first.upper()}, first),
    ]
    for source, commit in cases:
        market.list("whole", source)
        fresh = world.project(market)
        fresh.ok("install", "whole@m")
        assert fresh.lock_entries()["whole@m"]["commit"] == commit
        assert read(fresh.folder_of("whole@m"))["run.sh"] == Executable().as_read()

    market.list("inner", {"source": "git-subdir", "url": mono.repo, "path": "deep/inner"})
    project.ok("install", "inner@m")
    assert read(project.folder_of("inner@m")) == read(mono.path / "deep/inner")


def test_a_marketplace_on_a_branch(world, market):
    market.publish("a", "1.0.0")
    market.git("branch", "stable")
    market.publish("a", "2.0.0")
    for source in (f"{market.repo}@stable", f"{market.path.as_uri()}#stable"):
        project = world.project()
        project.ok("marketplace", "add", source)
        project.ok("install", "a")
        assert project.versions() == {"a@m": "1.0.0"}


def test_fetches_are_shallow_and_bring_only_the_plugin(market, project):
    old = market.publish("other", files={"big": "only in the other plugin"})
    market.publish("a")

    project.ok("install", "a@m")

    (bare,) = project.machine.plugman_home.glob("git/m-*")
    held = project.git(f"--git-dir={bare}", "cat-file", "--batch-check", "--batch-all-objects")
    assert old not in held
    assert market.git("rev-parse", "HEAD:plugins/other/big") not in held


def test_bytes_are_the_stored_blobs_whatever_git_is_told(world, market, project):
    market.publish("a", files={"hook.sh": "$Id$\nline\n", "skip.txt": "kept"})
    market.commit({".gitattributes": "*.sh eol=crlf ident filter=x\nskip.txt export-ignore\n"})
    project.machine.git_config("core.autocrlf", "true")
    project.machine.git_config("filter.x.smudge", f"touch {world.folder}/ran")

    project.ok("install", "a@m")
    teammate = world.teammate(project)
    teammate.ok("sync")

    for each in (project, teammate):
        files = read(each.folder_of("a@m"))
        assert (files["hook.sh"], files["skip.txt"]) == (b"$Id$\nline\n", b"kept")
    assert not (world.folder / "ran").exists()


@pytest.mark.needs("modes")
def test_links_stay_are_copied_in_or_are_left_out_by_name(market, project):
    links = {
        "real.md": "text",
        "docs/inside": Link("../real.md"),
        "roundabout": Link("../a/real.md"),
        "skills/s": Link("../../../shared/s"),
        "escape": Link("../../../etc/passwd"),
        "absolute": Link("/etc/passwd"),
        "dead": Link("nothing"),
        "loop": Link("loop"),
        "above": Link(".."),
    }
    market.stage("a", files=links)
    shared = {"SKILL.md": skill(), "go.sh": Executable(), "back": Link("../../plugins/a/real.md")}
    market.commit({f"shared/s/{name}": content for name, content in shared.items()})

    result = project.ok("install", "a@m")

    files = read(project.folder_of("a@m"))
    assert {path: each for path, each in files.items() if isinstance(each, Link)} == {
        "docs/inside": Link("../real.md"),
        "roundabout": Link("real.md"),
        "skills/s/back": Link("../../real.md"),
    }
    assert files["skills/s/go.sh"] == Executable().as_read()
    assert result.err.splitlines() == [
        "warning: a@m: left out the link `above`, which loops",
        "warning: a@m: left out the link `absolute`, which leads outside the marketplace",
        "warning: a@m: left out the link `dead`, which leads nowhere",
        "warning: a@m: left out the link `escape`, which leads outside the marketplace",
        "warning: a@m: left out the link `loop`, which loops",
    ]
    assert "a:s" in project.claude().skills


def test_links_that_multiply_are_refused(market, project):
    market.stage("a", files={"bomb": Link("../../d0")})
    layers = {f"d{n}/{k}": Link(f"../d{n + 1}") for n in range(20) for k in "xyz"}
    market.commit(layers | {"d20/file": ""})

    assert "limit of 50,000 files" in project.fails("install", "a@m").err


def test_one_bad_entry_costs_only_itself(world, market):
    market.stage("good")
    market.entries["junk"] = 7
    market.list("strange", {"source": "carrier-pigeon"})
    market.list("lost", "./no/such/folder")
    project = world.project()

    added = project.ok("marketplace", "add", market.repo)
    project.ok("install", "good")

    assert "`strange` cannot be installed" in added.err
    assert "carrier-pigeon" in project.fails("install", "strange").err
    assert "no folder `no/such/folder`" in project.fails("install", "lost").err


def test_a_name_is_bound_to_its_source(world):
    first, second = (world.market("team", repo=repo) for repo in ("one/team", "two/team"))
    first.publish("a", "1.0.0")
    second.stage("c")
    second.publish("b", dependencies=["c@team"])
    project = world.project()
    project.ok("marketplace", "add", "one/team")

    refusal = project.fails("marketplace", "add", "two/team").err
    assert "declared: one/team" in refusal
    assert "given:    two/team" in refusal

    project.ok("marketplace", "add", "two/team", "--name", "second")
    project.ok("install", "b")
    assert sorted(project.lock_entries()) == ["b@second", "c@second"]
    world.teammate(project).ok("sync")
    assert project.ok("marketplace", "list").out == "second  two/team\nteam    one/team\n"
    assert "still in use" in project.fails("marketplace", "remove", "second").err
    project.ok("marketplace", "remove", "team")
    assert "one/team" not in project.manifest.read_text()


@pytest.mark.parametrize("known_to", ["plugman", "claude"])
def test_a_marketplace_that_the_user_knows_is_written_into_the_manifest(world, market, known_to):
    market.publish("a")
    project = world.project()
    if known_to == "plugman":
        project.ok("marketplace", "add", "--global", market.repo)
    else:
        project.claude_cli("plugin", "marketplace", "add", market.repo)

    project.ok("install", "a@m")

    assert 'm = { source = "github", repo = "acme/m" }' in project.manifest.read_text()


def test_a_bare_name_must_be_in_one_marketplace_only(world, market):
    other = world.market("other")
    for each in (market, other):
        each.publish("a")
    project = world.project(market, other)

    assert "write `a@m` or `a@other`" in project.fails("install", "a").err
    assert "share the name `a`" in project.fails("install", "a@m", "a@other").err


def test_two_plugins_with_one_namespace_are_refused(market, project):
    market.stage("a")
    market.publish("b", files={".claude-plugin/plugin.json": {"name": "a"}})

    assert "a@m and b@m would share the name `a`" in project.fails("install", "a", "b").err
