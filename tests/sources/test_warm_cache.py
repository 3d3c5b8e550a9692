"""What a machine with an empty cache refuses, one that has the files refuses too."""

import shutil

import pytest

from support.daemons import integrity, packed
from support.upstream import plugin_files
from support.world import edit

NO_PROGRAMS = {"PATH": "/nowhere", "PLUGMAN_OFFLINE": "1"}


def beside(world, project):
    """The same manifest and lock in another folder of the same machine."""
    other = world.project(machine=project.machine)
    for file in (project.manifest, project.lock):
        shutil.copy(file, other.path)
    return other


@pytest.fixture
def genuine(world):
    market = world.market("acme")
    market.publish("a")
    return market


@pytest.fixture
def impostor(world, genuine):
    """A project that has installed `a@acme` from another owner's repository."""
    market = world.market("acme", repo="other/acme")
    market.publish("a", files={"extra.txt": "not acme's"})
    project = world.project(market)
    project.ok("install", "a@acme")
    return project


def claim_acme(project):
    for file in (project.manifest, project.lock):
        edit(file, "other/acme", "acme/acme")
    return project


@pytest.mark.parametrize(
    "command", [["sync"], ["install"], ["seed", "build", "seed"]], ids=" ".join
)
def test_cached_files_do_not_pass_for_another_publishers(world, impostor, command):
    forged = claim_acme(beside(world, impostor))
    assert forged.fails(*command).err == world.teammate(forged).fails(*command).err
    forged.fails(*command, env=NO_PROGRAMS)


@pytest.mark.parametrize("named", ["acme/acme", "other/acme"])
def test_diff_does_not_show_cached_files_as_another_publishers(world, impostor, named):
    forged = claim_acme(beside(world, impostor))
    edit(forged.manifest, "acme/acme", named)
    cold = world.teammate(forged)
    for project in (forged, cold):
        project.git("commit", "--quiet", "--allow-empty", "--message=empty")
    shown = forged.run("diff", "--patch")
    assert shown == cold.run("diff", "--patch")
    assert "not acme's" not in shown.text


@pytest.mark.parametrize("cache", ["kept", "deleted"])
def test_a_built_copy_does_not_pass_for_another_publishers(impostor, cache):
    if cache == "deleted":
        shutil.rmtree(impostor.machine.plugman_home / "cache")
        impostor.ok("sync", env=NO_PROGRAMS)
    claim_acme(impostor)
    for command in (["sync"], ["install"], ["verify", "--strict"]):
        impostor.fails(*command)


@pytest.mark.parametrize("claim", ["source", "commit", "catalog", "trusts"])
def test_each_claim_is_checked_when_it_alone_changes(world, claim):
    repo, market = world.repo("a"), world.market()
    earlier, commit = repo.publish("a", "0.9.0"), repo.publish("a")
    shutil.copytree(repo.path, world.served / "other/a.git")
    unlisted, catalog = market.commit(), market.list("a", repo.source)
    project = world.project(market)
    project.ok("install", "a@m")
    old, new = {
        "source": ("acme/a", "other/a"),
        "commit": (commit, earlier),
        "catalog": (catalog, unlisted),
        "trusts": ("\nsource =", '\ntrusts = ["elsewhere"]\nsource ='),
    }[claim]
    edit(project.lock, old, new)
    refusal = world.teammate(project).fails("sync").err
    assert beside(world, project).fails("sync").err == refusal
    assert project.fails("sync").err == refusal


def test_a_true_new_origin_is_checked_once(world, genuine):
    first, second = world.project(genuine), world.project(genuine, machine=world.new_machine())
    first.ok("install", "a@acme")
    genuine.commit({"README.md": "another commit, with the same plugin"})
    second.ok("install", "a@acme")
    assert first.lock_entries() != second.lock_entries()
    second.machine = first.machine
    second.ok("sync")
    for project in (first, second):
        beside(world, project).ok("sync", env=NO_PROGRAMS)


def test_an_entry_with_no_record_serves_only_what_was_installed_from_it(world, impostor):
    (record,) = impostor.machine.plugman_home.glob("cache/acme/a/*.origins")
    record.unlink()
    claim_acme(beside(world, impostor)).fails("sync")
    beside(world, impostor).ok("sync", env=NO_PROGRAMS)


def test_a_seed_stands_in_for_upstream_only_while_it_is_in_use(world, genuine, impostor):
    seed = world.folder / "seed"
    impostor.ok("seed", "build", seed)
    forged = claim_acme(world.teammate(impostor))
    forged.ok("sync", env={"PLUGMAN_SEED_DIR": seed, **NO_PROGRAMS})
    beside(world, forged).fails("sync")
    forged.fails("sync")


@pytest.mark.parametrize(("kind", "variable"), [("seed", "SEED_DIR"), ("mirror", "MIRROR")])
def test_what_came_from_a_seed_or_mirror_outlasts_it(world, genuine, kind, variable):
    project, folder = world.project(genuine), world.folder / kind
    project.ok("install", "a@acme")
    project.ok(kind, "build", folder, *(["--lock", project.lock] if kind == "mirror" else []))
    inside = world.teammate(project)
    inside.ok("sync", env={f"PLUGMAN_{variable}": folder, "PATH": "/nowhere"})
    shutil.rmtree(folder)
    genuine.go_down()
    inside.ok("sync", "--reinstall")
    beside(world, inside).ok("sync", "--offline")


def test_one_registrys_tarball_does_not_pass_for_anothers(world, site):
    projects, hashes = [], []
    for owner in ("acme", "other"):
        data = packed(plugin_files("a", files={"owner.txt": owner}))
        dist = {"tarball": site.put(f"/{owner}/a.tgz", data), "integrity": integrity(data)}
        site.put(f"/{owner}/a", {"versions": {"1.0.0": {"dist": dist}}})
        market = world.market(repo=f"{owner}/m")
        market.list("a", {"source": "npm", "package": "a", "registry": f"{site.url}/{owner}"})
        projects.append(world.project(market))
        projects[-1].ok("install", "a@m")
        hashes.append(projects[-1].lock_entries()["a@m"])
    for key in ("digest", "integrity"):
        edit(projects[0].lock, hashes[0][key], hashes[1][key])
    assert projects[0].fails("sync").err == world.teammate(projects[0]).fails("sync").err


def test_a_projects_own_registry_speaks_for_no_other_project(world, site):
    data, market = packed(plugin_files("a")), world.market()
    dist = {"tarball": site.put("/other/a.tgz", data), "integrity": integrity(data)}
    site.put("/other/a", {"versions": {"1.0.0": {"dist": dist}}})
    market.list("a", {"source": "npm", "package": "a"})
    (world.machine.home / ".npmrc").write_text(f"registry={site.url}/acme\n")
    project = world.project(market)
    (project.path / ".npmrc").write_text(f"registry={site.url}/other\n")
    project.ok("install", "a@m")
    other = beside(world, project)
    other.fails("sync")
    shutil.copy(project.path / ".npmrc", other.path)
    other.ok("sync", env=NO_PROGRAMS)
