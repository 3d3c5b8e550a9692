"""What a released plugman stored opens whole. tests/data/released/make.py says what is there."""

import shutil
import tomllib

import pytest

from support import claude, released
from support.files import Executable, Link, read, read_json, remove_tree
from support.mirrors import loaded_from
from support.waiting import wait_until
from support.world import Project

LOCKED = {"far@m": "1.0.0", "idle@m": "1.0.0", "kit@m": "1.1.0", "lib@m": "1.0.0"}
SECRETS = {"kit": released.SECRET, "mine": released.GLOBAL_SECRET}
SCOPES = {"kit": [], "mine": ["--global"]}
OFFLINE = {"PLUGMAN_OFFLINE": "1"}
NO_KEYRING = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}


@pytest.fixture
def old(world):
    """The project, on the machine that the release left."""
    released.restore(world.folder)
    world.machine.home = world.folder / "home"
    world.machine.environment |= NO_KEYRING
    return Project(world.machine, world.folder / "project")


@pytest.fixture
def offline(old, world):
    remove_tree(world.served)
    old.machine.environment |= OFFLINE
    return old


def files_of(project):
    return {file.name: file.read_bytes() for file in (project.manifest, project.lock)}


def assert_opens_unchanged(project, *scope):
    folder = project.machine.plugman_home / "global" if scope else project.path
    before = files_of(project.at(folder))
    project.ok("sync", *scope)
    project.ok("verify", "--strict", *scope)
    project.ok("lock", "--check", *scope)
    assert files_of(project.at(folder)) == before


def assert_is_installed(project):
    assert project.versions() == LOCKED
    kit = read(project.folder_of("kit@m"))
    assert (kit["README"], kit["notes.txt"]) == (Link("notes.txt"), b"one\r\ntwo\r\n")
    assert kit["scripts/start"] == Executable()


def assert_keeps_options_secrets_and_data(project):
    home = project.machine.claude_home
    for name, scope in SCOPES.items():
        assert project.ok("config", "get", *scope, name, "note").out == f"note-of-{name}\n"
        assert project.ok("config", "get", *scope, name, "token").out == "(hidden)\n"
        settings = home / "settings.json" if scope else project.settings
        switches = read_json(settings)["enabledPlugins"].items()
        [id] = [id for id, is_on in switches if is_on and id.startswith(f"{name}@")]
        data = home / "plugins/data" / id.replace("@", "-")
        assert (data / "memory").read_text() == f"data of {name}"
        assert read_json(home / ".credentials.json")["pluginSecrets"][id] == {
            "token": SECRETS[name]
        }


def test_the_home_verifies_before_any_sync(offline):
    offline.ok("verify", "--strict")
    offline.ok("verify", "--strict", "--global")


def test_the_home_opens_offline_with_options_secrets_and_data(offline):
    assert_opens_unchanged(offline)
    assert_opens_unchanged(offline, "--global")
    assert_is_installed(offline)
    assert_keeps_options_secrets_and_data(offline)


def test_the_cache_alone_serves_another_checkout(offline, world):
    other = world.project()
    shutil.copytree(world.folder / "steps/4", other.path, dirs_exist_ok=True)
    assert_opens_unchanged(other)
    assert_is_installed(other)


def test_rollback_walks_the_history_even_after_a_prune(offline, world):
    offline.ok("cache", "prune")
    assert_keeps_options_secrets_and_data(offline)
    for step in (3, 2, 1):
        offline.ok("rollback")
        assert files_of(offline) == read(world.folder / f"steps/{step}")
        offline.ok("verify", "--strict")
    assert offline.versions() == {"kit@m": "1.0.0", "lib@m": "1.0.0"}
    assert_keeps_options_secrets_and_data(offline)
    offline.ok("rollback")
    assert offline.plugins() == {}
    assert "no earlier state" in offline.fails("rollback").err


def test_a_change_moves_no_other_version_and_can_be_undone(old, world):
    before = old.lock_entries()
    old.ok("remove", "idle@m")
    pins = {id: (block["digest"], block["commit"]) for id, block in old.lock_entries().items()}
    assert pins == {id: (b["digest"], b["commit"]) for id, b in before.items() if id != "idle@m"}
    assert_opens_unchanged(old)
    assert_keeps_options_secrets_and_data(old)
    for step in (4, 3):
        old.ok("rollback")
        assert files_of(old) == read(world.folder / f"steps/{step}")


def test_claude_code_loads_the_home_and_gets_the_options(offline):
    offline.ok("sync")
    offline.ok("sync", "--global")
    with claude.session(offline.path, offline.machine.variables(), run_code=True) as loaded:
        assert (loaded.names, loaded.errors) == (["far", "kit", "lib", "mine"], [])
        assert {"far:guarded", "far:inline", "kit:v1-1-0"} <= set(loaded.skills)
        for name, secret in SECRETS.items():
            given, wanted = offline.machine.home / f"given-to-{name}", f"note-of-{name} {secret}\n"
            wait_until(lambda g=given, w=wanted: g.exists() and g.read_text() == w)


def test_the_lock_installs_on_a_new_machine_and_agrees_with_upstream(old, world):
    teammate = world.teammate(old)
    assert_opens_unchanged(teammate)
    assert_is_installed(teammate)
    teammate.ok("verify", "--upstream", "--strict")


def test_the_seed_verifies_and_serves_the_lock(offline, world):
    teammate, seed = world.teammate(offline), world.folder / "seed"
    for form in (seed, world.folder / "seed.tar.gz"):
        assert teammate.ok("seed", "verify", form).out.startswith("Verified ")
    teammate.machine.environment |= OFFLINE | {"PLUGMAN_SEED_DIR": str(seed)}
    assert_opens_unchanged(teammate)
    assert_is_installed(teammate)
    assert loaded_from(seed, world).names == ["far", "kit", "lib"]


def test_the_mirror_verifies_and_serves_the_lock_and_a_new_install(offline, world):
    teammate, mirror = world.teammate(offline), world.folder / "mirror"
    teammate.ok("mirror", "verify", mirror)
    teammate.machine.environment["PLUGMAN_MIRROR"] = str(mirror)
    assert_opens_unchanged(teammate)
    assert_is_installed(teammate)
    teammate.ok("install", "mine@m", "--yes")
    locked = tomllib.loads((offline.machine.plugman_home / "global/plugman.lock").read_text())
    assert teammate.lock_entries()["mine@m"]["digest"] == locked["plugins"]["mine@m"]["digest"]
    assert teammate.versions() == LOCKED | {"mine@m": "1.0.0"}


def test_the_seed_and_the_mirror_can_be_built_over(old, world):
    for kind, name in (("seed", "seed"), ("seed", "seed.tar.gz"), ("mirror", "mirror")):
        old.ok(kind, "build", world.folder / name)
        old.ok(kind, "verify", world.folder / name)
