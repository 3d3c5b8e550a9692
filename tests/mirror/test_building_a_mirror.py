import json
import os
import shutil
import time

from plugman.mirror.writer import writing
from plugman.system.errors import Reporter
from support.files import read
from support.mirrors import flip, inside, together
from support.upstream import needs


def held(mirror):
    """Each plugin's versions, read as docs/reference/mirror-format.md describes."""
    hashes = json.loads((mirror / "index.json").read_bytes())["plugins"].values()
    lists = [json.loads((mirror / f"versions/{each}.json").read_bytes()) for each in hashes]
    return {
        each["name"]: sorted(copy.get("version") for copy in each["copies"].values())
        for each in lists
        if "copies" in each
    }


def stamps(mirror):
    return {path: path.stat().st_mtime_ns for path in mirror.rglob("[!.]*") if path.is_file()}


def test_all_takes_every_release_and_the_same_upstream_gives_the_same_bytes(company, world):
    assert held(company.mirror) == {
        "app": ["1.0.0"],
        "bare": [None],
        "far": ["1.0.0", "2.0.0"],
        "lib": ["1.0.0", "1.1.0", "2.0.0"],
        "untagged": ["2.0.0"],
    }
    other, mirror = company.world.teammate(company.project), world.folder / "mirror"
    other.ok("mirror", "build", mirror, "--all")
    assert read(mirror) == read(company.mirror)
    before = stamps(mirror)
    assert "8 archives of 5 plugins (0 new)" in other.ok("mirror", "build", mirror, "--all").out
    assert stamps(mirror) == before


def test_by_default_it_holds_what_the_locks_need(company, world):
    old = company.world.project(*company.markets)
    old.ok("install", "untagged@m@^1")
    lone = shutil.copy(old.lock, world.folder / "old.lock")
    builder, mirror = company.world.project(), company.copy(company.of_lock, world)
    builder.ok("mirror", "build", mirror, "--lock", company.project.path, "--lock", lone)

    assert held(mirror) == {
        "app": ["1.0.0"],
        "bare": [None],
        "far": ["1.0.0"],
        "lib": ["1.1.0"],
        "untagged": ["1.0.0"],
    }
    newcomer = inside(company.newcomer(world), mirror)
    synced, _, refused = together(
        lambda: inside(world.teammate(old), mirror).ok("sync").err,
        lambda: newcomer.ok("install", "bare@m"),
        lambda: inside(company.newcomer(world), mirror).fails("install", "lib@shared").err,
    )
    assert "warning" not in synced
    assert newcomer.lock_entries()["bare@m"] == company.project.lock_entries()["bare@m"]
    assert "the mirror does not have" in refused


def test_patterns_choose_plugins_and_dependencies_follow(company, world):
    builder, mirror = company.world.project(*company.markets), world.folder / "mirror"
    chosen = "--include", "*@m", "--include", "typo", "--exclude", "[bf]ar*"
    assert "no plugin matches `typo`" in builder.ok("mirror", "build", mirror, "--all", *chosen).err
    assert sorted(held(mirror)) == ["app", "lib", "untagged"]


def test_a_plugin_that_fails_costs_only_itself(world, market, project):
    down = world.repo("down")
    down.publish("down")
    down.go_down()
    market.commit(tag="good--v0.1.0")
    market.stage("good", dependencies=[needs("x", marketplace="elsewhere")])
    market.list("printed", {"source": "command", "command": "true"})
    market.list("down", {"source": "url", "url": down.url})
    market.list("locked", {"source": "url", "url": "https://me:hunter2@127.0.0.1:1/x.git"})
    build = "mirror", "build", (mirror := world.folder / "mirror"), "--all", "--exclude", "locked"

    said = project.fails(*build).err

    assert held(mirror) == {"good": ["1.0.0"]}
    for part in ("mirror down@m", "mirror printed@m", "passed over good@m 0.1.0", "`elsewhere`"):
        assert part in said
    assert "hunter2" not in str(read(mirror))
    down.come_back()
    assert project.ok(*build, "--exclude", "printed", "--json").json["added"] == 1


def test_an_interrupted_build_is_resumed_and_damage_is_repaired(company, world):
    mirror = company.copy(company.mirror, world)
    (mirror / "index.json").unlink()
    shutil.rmtree(mirror / "versions")
    first, second, *_ = sorted(mirror.glob("archives/*"))
    first.write_bytes(first.read_bytes()[:40])
    build = "mirror", "build", mirror, "--all", "--json"
    assert company.project.ok(*build).json["added"] == 1
    assert read(mirror) == read(company.mirror)

    second.unlink()
    flip(min(mirror.glob("versions/*")))
    company.project.ok(*build)
    assert read(mirror) == read(company.mirror)


def test_a_moved_tag_is_noticed_and_the_index_always_looks_newer(world, market, project):
    market.release("a", "1.0.0")
    market.publish("a", "2.0.0")
    build = "mirror", "build", (mirror := world.folder / "mirror"), "--all"
    project.ok(*build)
    ahead = int(time.time()) + 86400
    os.utime(mirror / "index.json", (ahead, ahead))
    market.release("a", "1.0.0", files={"mended": ""})
    market.publish("a", "2.0.0")
    project.ok(*build)
    assert held(mirror) == {"a": ["1.0.0", "1.0.0", "2.0.0"]}
    assert (mirror / "index.json").stat().st_mtime == ahead + 1


def test_a_forged_lock_does_not_get_into_the_mirror(company, world):
    liar = company.world.teammate(company.project)
    digests = [liar.lock_entries()[id]["digest"] for id in ("app@m", "far@m")]
    liar.lock.write_text(liar.lock.read_text().replace(*digests))
    said = liar.fails("mirror", "build", mirror := world.folder / "mirror").err
    assert "app@m 1.0.0: what upstream sent is not what was locked" in said
    assert "app" not in held(mirror)


def test_prune_keeps_what_the_locks_need(company, world):
    mirror, teammate = company.copy(company.mirror, world), company.teammate(world)
    (mirror / "archives/README").write_text("not the mirror's")
    prune = "mirror", "prune", mirror, "--lock", teammate.lock, "--json"
    before = read(mirror)
    planned = teammate.ok(*prune, "--dry-run").json
    assert read(mirror) == before

    assert teammate.ok(*prune).json == planned

    assert held(mirror) == {"app": ["1.0.0"], "bare": [None], "far": ["1.0.0"], "lib": ["1.1.0"]}
    assert len(list(mirror.glob("archives/*"))) == 5
    assert teammate.ok("mirror", "verify", mirror).out.startswith("Verified")
    inside(teammate, mirror).ok("sync")


def test_a_folder_that_is_not_a_mirror_is_left_alone(company, world):
    for name in ("notes.txt", "index.json"):
        (folder := world.new_folder("mine")).joinpath(name).write_text("{}")
        assert "is not a mirror" in company.project.fails("mirror", "build", folder).err
        assert read(folder) == {name: b"{}"}


def test_policy_filters_all_but_fails_a_lock(world, market, project):
    market.stage("fine")
    market.stage("blocked")
    market.publish("serving", files={".mcp.json": {"db": {"command": "db"}}})
    rules = {
        "enabledPlugins": {"blocked@m": False},
        "deniedMcpServers": [{"serverCommand": ["db"]}],
    }
    (policy := world.folder / "policy.json").write_text(json.dumps(rules))
    build = "mirror", "build", (mirror := world.folder / "mirror"), "--policy", policy

    assert project.ok(*build, "--all", "--json").json["refused"] == ["blocked@m", "serving@m"]

    project.ok("install", "serving@m")
    refusals = together(
        lambda: project.fails(*build).err,
        lambda: project.fails("seed", "build", world.folder / "s", *build[3:]).err,
    )
    assert all("policy forbids" in each for each in refusals)
    assert held(mirror) == {"fine": ["1.0.0"]}


def test_many_releases_do_not_cost_a_fetch_each(world, market, project):
    versions = [f"1.0.{patch}" for patch in range(20)]
    for version in versions:
        market.release("a", version)
    trace = {"GIT_TRACE": str(world.folder / "trace")}
    project.ok("mirror", "build", mirror := world.folder / "mirror", "--all", env=trace)
    assert held(mirror) == {"a": sorted(versions)}
    assert 0 < (world.folder / "trace").read_text().count("built-in: git fetch ") < 12


def test_a_current_copy_that_is_not_held_is_fetched_once_with_or_without_a_version(
    world, market, project
):
    far, mirror = world.repo("far"), world.folder / "mirror"
    far.publish("far", tag="far--v1.0.0")
    market.list("far", far.source)
    market.release("near", "1.0.0")
    project.ok("install", "far@m@^1", "near@m@^1")

    def move_on(version):
        market.stage("near", version)
        market.list("far", far.source | {"sha": far.publish("far", version)})
        project.ok("mirror", "build", mirror)

    def fetches():
        """Of a build on a machine with no cache."""
        trace = world.new_folder("trace") / "git"
        world.teammate(project).ok("mirror", "build", mirror, env={"GIT_TRACE": trace})
        return trace.read_text().count("built-in: git fetch ")

    move_on("2.0.0")
    usual = fetches()
    move_on(None)
    assert fetches() == usual
    assert held(mirror) == {"far": ["1.0.0"], "near": ["1.0.0"]}

    # As plugman 0.2.0 recorded them.
    before = (mirror / "index.json").read_bytes()
    with writing(mirror, Reporter()) as writer:
        for listing in writer.listings():
            for table in (listing.marketplace.current, listing.versions.current):
                for pointer in table.values():
                    pointer.version = pointer.version or None
        writer.commit()
    inside(world.teammate(project), mirror).ok("sync")
    assert [fetches() > usual, fetches() > usual] == [True, False]
    assert (mirror / "index.json").read_bytes() == before


def test_a_mirror_can_be_built_from_another(company, world):
    builder, mirror = inside(company.newcomer(world), company.mirror), world.folder / "mirror"
    said = builder.ok("mirror", "build", mirror, "--all").err
    assert "building from the mirror that you have set" in said
    assert held(mirror) == held(company.mirror)
