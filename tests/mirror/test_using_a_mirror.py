import gzip
import os
import subprocess

import pytest

from support.files import read, remove_tree, write
from support.mirrors import LOGIN, Bucket, Nginx, flip, inside, recipe, running, together
from support.sites import Reply, Site
from support.tools import require
from support.world import edit

REQUESTS = ("app@m", "far@m@^1", "bare@m")


def test_sync_and_resolve_behind_nginx_with_credentials(company, world):
    with running(Nginx(company.mirror, world.new_folder("nginx"))) as served:
        newcomer = inside(company.newcomer(world), "", **served.variables)
        teammate = inside(company.teammate(world), "", **served.variables)
        said, refused = together(
            lambda: newcomer.ok("install", *REQUESTS, "--verbose").text,
            lambda: teammate.fails("sync", env={"PLUGMAN_MIRROR": served.url}).text,
        )
        user, password = LOGIN.split(":")
        write(
            teammate.machine.home, {".netrc": f"machine 127.0.0.1 login {user} password {password}"}
        )
        (teammate.machine.home / ".netrc").chmod(0o600)
        _, found = together(
            lambda: teammate.ok("sync", env={"PLUGMAN_MIRROR": served.url}),
            lambda: newcomer.ok("search", "untag").out,
        )
        assert "untagged@m" in found
        asked = served.requests()
        newcomer.ok("update", "--offline")
        missing = newcomer.fails("install", "untagged@m", "--offline").text
        assert served.requests() == asked
    down = newcomer.fails("update", "--verbose").text

    assert newcomer.lock.read_bytes() == company.project.lock.read_bytes()
    assert said.count("from the mirror") == 4
    assert "left out the link `gone`" in said
    assert "wants credentials" in refused
    assert "offline" in missing
    assert read(teammate.folder_of("app@m")) == read(company.project.folder_of("app@m"))
    for text in (said, refused, missing, down, newcomer.manifest.read_text()):
        assert "127.0.0.1" not in text
        assert password not in text


@pytest.mark.needs("sh")
def test_the_bucket_recipe_gives_a_mirror(company, world):
    require("aws")
    with running(Bucket(world.new_folder("bucket"))) as bucket:
        variables = bucket.variables | {"MIRROR": str(company.mirror), "TMPDIR": str(world.folder)}
        subprocess.run(
            ["sh", "-ec", recipe("Copying to a bucket")],
            env=world.machine.variables(variables),
            check=True,
        )
        newcomer = inside(company.newcomer(world), bucket.url)
        newcomer.ok("install", *REQUESTS)
    assert newcomer.lock.read_bytes() == company.project.lock.read_bytes()


def test_a_lock_made_through_one_mirror_installs_through_another(company, world):
    newcomer = inside(company.newcomer(world), company.mirror)
    newcomer.ok("install", *REQUESTS)
    assert str(company.mirror) not in newcomer.lock.read_text()
    other = world.teammate(newcomer)
    address = company.of_lock.as_uri()
    write(other.machine.plugman_home, {"config.toml": f'mirror = "{address}"\n'})
    assert other.ok("sync", "--offline", "--verbose").err.count("from the mirror") == 4


def test_update_follows_the_mirror_and_old_locks_still_install(world, market, project):
    market.stage("b")
    market.publish("a")
    builder = world.project(market)
    builder.ok("mirror", "build", mirror := world.folder / "mirror", "--all")
    market.publish("b", "1.1.0")
    project.ok("install", "a@m")  # At a commit that the mirror never sees.
    old, user = (inside(world.teammate(project), mirror) for _ in range(2))
    market.publish("a", "2.0.0")

    builder.ok("mirror", "build", mirror, "--all")
    _, outdated = together(
        lambda: project.ok("update"),
        lambda: user.ok("outdated").out,
    )
    market.go_down()
    _, synced = together(lambda: user.ok("update"), lambda: old.ok("sync").out)
    assert "2.0.0" in outdated
    assert user.lock.read_bytes() == project.lock.read_bytes()
    assert "a@m 1.0.0" in synced


def test_what_needs_history_is_refused_unless_upstream_is_allowed(company, world):
    outsider = company.world.project(*company.markets, machine=company.world.new_machine())
    outsider.machine.environment["PLUGMAN_MIRROR"] = str(company.mirror)
    by_range, by_date = together(
        lambda: outsider.fails("install", "untagged@m@^1").err,
        lambda: outsider.fails("install", "app@m", "--as-of", "2099-01-01").err,
    )
    assert "no history" in by_range
    assert "need history" in by_date
    assert not (outsider.machine.plugman_home / "git").exists()

    write(outsider.machine.plugman_home, {"config.toml": "mirror-fallback = true\n"})
    said = outsider.ok("install", "untagged@m@^1", "bare@m", "--verbose").err
    assert "untagged@m 1.0.0: from acme/m" in said
    assert "bare@m: from the mirror" in said


def test_a_mirror_that_is_down_is_reported_before_falling_back(company, world):
    outsider = company.world.teammate(company.project)
    outsider.machine.environment["PLUGMAN_MIRROR"] = str(world.folder / "hidden")
    refused = outsider.fails("sync").err
    said = outsider.ok("sync", env={"PLUGMAN_MIRROR_FALLBACK": "1"}).err
    assert "`index.json` is missing" in refused
    assert "warning: the mirror's `index.json` is missing; going upstream" in said
    assert "hidden" not in refused + said


def test_a_folder_marketplace_works_and_its_external_plugins_come_from_the_mirror(company, world):
    project = world.project()
    entries = [
        {"name": "own", "source": "./own"},
        {"name": "far", "source": {"source": "github", "repo": "acme/far"}},
    ]
    catalog = {"name": "here", "owner": {"name": "Test"}, "plugins": entries}
    write(project.path / "here", {".claude-plugin/marketplace.json": catalog, "own/README": ""})
    project.machine.environment["PLUGMAN_MIRROR"] = str(company.mirror)
    project.ok("marketplace", "add", "./here")
    project.ok("install", "own", "far")
    assert project.versions() == {"own@here": None, "far@here": "2.0.0"}


@pytest.mark.parametrize("kind", ["archives", "catalogs", "marketplaces", "versions", "index.json"])
def test_one_flipped_byte_is_caught_and_never_installed(company, world, kind):
    mirror = company.copy(company.mirror, world)
    files = [path for path in mirror.rglob("*") if kind in path.parts and path.is_file()]
    for path in files:
        # In an archive, a byte of the gzip header that no content depends on.
        flip(path, 4 if kind == "archives" else None)
    newcomer = inside(company.newcomer(world), mirror)

    problems, said = together(
        lambda: newcomer.fails("mirror", "verify", mirror, "--json").json["problems"],
        lambda: newcomer.fails("install", "lib@shared@^1").err,
    )

    assert {mirror / each["path"] for each in problems} == set(files)
    assert "is damaged" in said
    assert not os.path.exists(newcomer.machine.plugman_home / "cache/shared")


def test_a_lock_cannot_pass_one_mirrored_release_off_as_another(company, world):
    newcomer = inside(company.newcomer(world), company.mirror)
    newcomer.ok("install", "lib@shared@1.0.0")
    teammate = inside(company.teammate(world), company.mirror)
    edit(teammate.lock, *(p.lock_entries()["lib@shared"]["digest"] for p in (teammate, newcomer)))
    assert "not what was locked" in teammate.fails("sync").err


def test_a_newer_mirror_is_refused(company, world):
    mirror = company.copy(company.mirror, world)
    edit(mirror / "index.json", '"format": 1', '"format": 2')
    before = read(mirror)
    assert "upgrade plugman" in inside(company.teammate(world), mirror).fails("sync").err
    assert "upgrade plugman" in company.project.fails("mirror", "build", mirror).err
    assert read(mirror) == before


def test_all_that_a_mirror_lacks_is_listed_at_once(company, world):
    mirror = world.folder / "mirror"
    company.world.project(*company.markets).ok("mirror", "build", mirror, "--all", "--include=bare")
    said = inside(company.teammate(world), mirror).fails("sync").err
    assert [id for id in company.project.lock_entries() if id in said] == [
        "app@m",
        "far@m",
        "lib@shared",
    ]


def test_a_mirror_of_locks_offers_older_releases_if_the_current_copy_is_out_of_range(
    company, world
):
    newcomer = inside(company.newcomer(world), company.of_lock)
    for request in ("far@m", "far@m@>=1"):
        assert "the mirror does not have" in newcomer.fails("install", request).err

    newcomer.ok("install", *REQUESTS)
    newcomer.ok("update")

    assert newcomer.lock.read_bytes() == company.project.lock.read_bytes()
    rows = newcomer.ok("outdated", "--json").json["plugins"]
    assert {x["id"]: x["newest"] for x in rows if x["status"] == "held"} == {
        "far@m": "2.0.0",
        "lib@shared": "2.0.0",
    }


def test_any_range_rules_out_a_current_copy_with_no_version(world, market, project):
    market.release("a", "1.0.0")
    market.publish("a", None)
    project.ok("install", "a@m@^1")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    newcomer = inside(world.project(market, machine=world.new_machine()), mirror)
    assert "the mirror does not have" in newcomer.fails("install", "a@m").err

    newcomer.ok("install", "a@m@^1")

    assert newcomer.lock.read_bytes() == project.lock.read_bytes()
    for command in (["outdated"], ["info", "a@m@^1"]):
        assert newcomer.ok(*command, "--json").json == project.ok(*command, "--json").json


def test_archives_that_the_server_labels_as_gzip_encoded_are_installed(company, world):
    """Apache and some buckets say so of any `.gz`. Other files may really be encoded."""
    with running(Site()) as site:
        for path, data in read(company.mirror).items():
            body = data if path.endswith(".tar.gz") else gzip.compress(data)
            site.put(f"/{path}", Reply(200, {"Content-Encoding": "gzip"}, body))
        teammate = inside(company.teammate(world), site.url)
        teammate.ok("sync")
    teammate.ok("verify")
    asked = {each.headers["Accept-Encoding"] for each in site.seen if each.path.endswith(".gz")}
    assert asked == {"identity"}


def test_minimum_age_is_judged_upstream_if_that_is_allowed(world, market, project):
    market.release("a", "1.0.0", date="2020-01-01T00:00:00Z")
    market.release("a", "2.0.0")
    project.ok("mirror", "build", mirror := world.folder / "mirror", "--all")
    project.manifest.write_text(f'minimum-age = "7d"\n{project.manifest.read_text()}')
    project.ok("install", "a", env={"PLUGMAN_MIRROR": mirror, "PLUGMAN_MIRROR_FALLBACK": "1"})
    assert project.versions() == {"a@m": "1.0.0"}


def test_a_folder_that_only_the_builder_has_comes_from_the_mirror(world, market):
    market.stage("a")
    market.stage("b")
    market.commit()
    builder = world.project()
    builder.ok("marketplace", "add", market.path)
    builder.ok("install", "a")
    builder.ok("mirror", "build", mirror := world.folder / "mirror", "--all")
    remove_tree(market.path)
    clone = inside(world.teammate(builder), mirror)

    clone.ok("sync")
    clone.ok("install", "b")

    assert clone.versions() == {"a@m": "1.0.0", "b@m": "1.0.0"}


def test_a_broken_copy_is_refused_or_passed_over_as_it_is_upstream(world, market, project):
    broken = {".claude-plugin/plugin.json": "{"}
    market.release("a", "1.0.0")
    market.release("a", "1.1.0", files=broken)
    market.release("a", "2.0.0")
    market.publish("bad", files=broken)
    built = project.fails("mirror", "build", mirror := world.folder / "mirror", "--all").err
    assert "passed over a@m 1.1.0" in built and "cannot mirror bad@m" in built
    inside(project, mirror)

    assert "is not valid JSON" in project.fails("install", "bad").err
    project.ok("install", "a@^1")
    assert project.versions() == {"a@m": "1.0.0"}
