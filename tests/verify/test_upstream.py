"""`verify --upstream`, which believes nothing that is already on the machine."""

from types import SimpleNamespace

import pytest

from support.bundles import bundle
from support.daemons import integrity, packed
from support.files import hooks, write
from support.reports import forge, found
from support.sites import Site, zipped
from support.upstream import needs, plugin_files

HOOK = {"hooks/hooks.json": hooks()}
VERDICTS = {
    "honest": [],
    "moved-on": [],
    "released": [],
    "far-honest": [],
    "digest": ["wrong-digest"],
    "hook-hidden": ["misstated"],
    "dependency-hidden": ["misstated"],
    "other-folder": ["not-listed"],
    "entry-invented": ["not-listed"],
    "trust-invented": ["not-listed"],
    "from-a-fork": ["foreign-commit"],
    "far-elsewhere": ["not-listed"],
    "far-elsewhere-unprovably": ["not-listed"],
    "far-from-a-fork": ["foreign-commit"],
    "far-listed-by-a-fork": ["foreign-commit"],
    "far-down": ["unreachable"],
}


def as_pull_request(repo, earlier):
    """Leave the newest commits where a forge keeps a fork's: fetchable, and on no branch."""
    repo.git("update-ref", "refs/pull/1/head", "HEAD")
    repo.git("reset", "--hard", earlier)


@pytest.fixture(scope="module")
def story(shared_world):
    world = shared_world
    market, far, down, rogue = world.market(), *map(world.repo, ("far", "down", "rogue"))
    down.publish("down")
    rogue.publish("rogue", files=HOOK)
    for name in VERDICTS:
        market.stage(name, files=HOOK)
    # One repository holds several plugins, each under a name of its own.
    far_tip = far.commit({f"{n}/{p}": c for n in VERDICTS for p, c in plugin_files(n).items()})
    for name in (each for each in VERDICTS if each.startswith("far-")):
        market.entries[name]["source"] = {"source": "git-subdir", "url": far.url, "path": name}
    market.entries["far-down"]["source"] = down.source
    market.stage("dependency-hidden", dependencies=[needs("honest")])
    tip = market.release("released", "1.0.0")
    project = world.project(market)
    project.ok("install", *VERDICTS, "released@^1")

    # Blocks that are true in every byte, but that only a fork ever published.
    market.stage("from-a-fork", "1.0.1", files=HOOK)
    market.list("far-listed-by-a-fork", rogue.source)
    far.commit({"far-from-a-fork/more.md": ""})
    project.ok("update", "--yes", "from-a-fork", "far-from-a-fork", "far-listed-by-a-fork")
    as_pull_request(market, tip)
    as_pull_request(far, far_tip)
    forge(project, "far-from-a-fork@m", catalog=tip)
    write(market.path, {"plugins/moved-on/more.md": ""})
    market.git("add", "--all")
    market.git("commit", "--message=later")
    down.go_down()

    blocks = project.lock_entries()
    elsewhere = {key: blocks["far-listed-by-a-fork@m"][key] for key in ("source", "commit")}
    forge(project, "digest@m", digest=blocks["honest@m"]["digest"])
    forge(project, "hook-hidden@m", runs=None)
    forge(project, "dependency-hidden@m", dependencies=None)
    forge(project, "other-folder@m", source="./plugins/honest")
    forge(project, "entry-invented@m", entry='{"hooks":"./x.json"}')
    forge(project, "trust-invented@m", trusts=["other"])
    forge(project, "far-elsewhere@m", **elsewhere)
    forge(project, "far-elsewhere-unprovably@m", **elsewhere, catalog="1" * 40)
    return SimpleNamespace(
        fresh=world.teammate(project).fails("verify", "--upstream", "--json").json,
        cached=project.fails("verify", "--upstream", "--json").json,
    )


@pytest.mark.parametrize("name", VERDICTS)
def test_each_entry_is_checked_against_its_publisher(story, name):
    assert found(story.fresh, f"{name}@m") == VERDICTS[name]
    assert found(story.fresh, f"{name}@m", "warnings") == []
    assert set(VERDICTS[name]) <= set(found(story.cached, f"{name}@m"))


def test_what_upstream_has_lost_is_unverifiable_and_fails_only_when_strict(market, project):
    market.release("retagged", "1.0.0")
    project.ok("install", "retagged@^1")
    kept = market.git("rev-parse", "HEAD")
    market.publish("rewritten")
    project.ok("install", "rewritten")
    market.git("reset", "--hard", kept)
    market.publish("rewritten", "2.0.0", tag="retagged--v1.0.0")
    market.git("reflog", "expire", "--expire=now", "--all")
    market.git("gc", "--prune=now")

    report = project.ok("verify", "--upstream", "--json").json

    for id in ("retagged@m", "rewritten@m"):
        assert set(found(report, id, "warnings")) == {"unverifiable"}
    assert "error[unverifiable]" in project.fails("verify", "--upstream", "--strict").out


def test_no_cache_seed_or_mirror_stands_in_for_upstream(world, market, project):
    market.publish("a")
    project.ok("install", "a")
    project.ok("seed", "build", seed := world.folder / "seed")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    market.go_down()

    others = {"PLUGMAN_SEED_DIR": str(seed), "PLUGMAN_MIRROR": str(mirror)}
    report = project.fails("verify", "--upstream", "--json", env=others).json

    assert found(report) == ["unreachable"]


def test_packages_archives_bundles_and_catalogs_at_a_url(world):
    site = Site()
    try:
        tarball = packed({"package.json": {"name": "p", "version": "1.0.0"}, **plugin_files("p")})
        dist = {"tarball": site.put("/p.tgz", tarball), "integrity": integrity(tarball)}
        release = {"name": "p", "version": "1.0.0", "dist": dist}
        site.put("/p", {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}})
        archive = site.put("/z.zip", zipped(plugin_files("z")))
        kit = plugin_files("b", mcpServers=site.put("/b.mcpb", bundle("first")))
        entries = [
            {"name": "b", "source": {"source": "archive", "url": site.put("/b.zip", zipped(kit))}},
            {"name": "p", "source": {"source": "npm", "package": "p"}},
            {"name": "z", "source": {"source": "archive", "url": archive}},
        ]
        catalog = site.put("/m.json", {"name": "m", "owner": {"name": "T"}, "plugins": entries})
        write(world.machine.home, {".npmrc": f"registry={site.url}/\n"})
        project = world.project()
        project.manifest.write_text(
            f'[marketplaces]\nm = {{ source = "url", url = "{catalog}" }}\n'
        )
        project.ok("install", "b", "p", "z")
        project.ok("verify", "--upstream", "--strict")

        site.put("/z.zip", zipped(plugin_files("z", "2.0.0")))
        site.put("/b.mcpb", bundle("second"))
        forge(project, "p@m", integrity=integrity(b"other"))
        report = project.fails("verify", "--upstream", "--json").json
    finally:
        site.stop()

    assert "wrong-digest" in found(report, "p@m")
    for id in ("b@m", "z@m"):
        assert (found(report, id), found(report, id, "warnings")) == ([], ["unverifiable"])


def test_a_renamed_dependency_passes_after_the_catalog_moves_on_unless_forged(
    world, market, project
):
    market.catalog["renames"] = {"old": "new"}
    for name in ("new", "other"):
        market.stage(name)
    market.stage("forged", dependencies=["other"])
    market.stage("unknown", optionalDependencies=["absent"])
    market.publish("honest", dependencies=["old"])
    project.ok("install", "honest", "forged", "unknown", "other")
    assert project.lock_entries()["honest@m"]["renames"] == {"old@m": "new@m"}
    market.catalog["renames"] = {}
    market.commit()
    forge(project, "forged@m", dependencies=["new@m"], renames={"other@m": "new@m"})
    forge(project, "unknown@m", dependencies=["new@m"], renames={"absent@m": "new@m"})

    report = world.teammate(project).fails("verify", "--upstream", "--json").json

    assert found(report, "honest@m") == found(report, "honest@m", "warnings") == []
    assert found(report, "forged@m") == ["not-listed"]
    assert found(report, "unknown@m", "warnings") == ["unverifiable"]


def test_a_branch_that_no_longer_leads_to_the_commit_is_unverifiable(world, project):
    far = world.repo("far")
    far.publish("far")
    far.publish("far", "1.1.0")
    far.git("branch", "stable")
    project.ok("install", "acme/far@stable")
    far.git("branch", "--force", "stable", "HEAD~")
    report = project.ok("verify", "--upstream", "--json").json
    assert found(report, level="warnings") == ["unverifiable"]
