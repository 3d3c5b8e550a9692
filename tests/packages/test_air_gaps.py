"""Seeds and mirrors carry what servers launch, so that they start with every registry gone."""

import shutil
import sys

import pytest

from support.daemons import Verdaccio
from support.files import read, read_json, remove_tree
from support.launched import PATIENT, NodeToy, disconnect, publish_plugin, tool, tools_in_claude
from support.mirrors import flip, loaded_from
from support.world import edit

OLD = [f"mcp__plugin_kit_{server}__100_100_arg" for server in "np"]


def apart(world, project, **variables):
    """A clone on a machine that knows no registry."""
    clone = world.teammate(project)
    clone.machine.environment |= {name: str(value) for name, value in variables.items()}
    return clone


def newcomer(world, market, mirror):
    project = world.project(market, machine=world.new_machine())
    project.machine.environment["PLUGMAN_MIRROR"] = str(mirror)
    return project


@pytest.fixture
def mirror(world):
    return world.folder / "mirror"


def test_claude_code_runs_the_old_dependency_with_both_registries_gone(
    world, market, project, python, mirror, request
):
    registry = Verdaccio(world.new_folder("registry"))
    request.addfinalizer(registry.stop)
    (node := NodeToy(registry)).connect(world.machine)
    publish_plugin(market, n=node.server, p=python.server)
    project.ok("install", "kit@m", "--strict")
    builder = world.teammate(project)
    for toy in (node, python):
        toy.publish_leaf("1.1.0")
        toy.connect(builder.machine)
    assert "warning" not in builder.ok("seed", "build", world.folder / "built").err
    assert "warning" not in builder.ok("mirror", "build", mirror).err
    fresh = newcomer(world, market, mirror)
    registry.stop()
    python.registry.stop()
    market.go_down()
    remove_tree(builder.machine.plugman_home)

    seed = (world.folder / "built").rename(world.folder / "moved seed")
    before = read(seed)
    tools = loaded_from(seed, world, run_code=True, env=PATIENT).event["tools"]
    assert sorted(each for each in tools if each.startswith("mcp__")) == OLD
    project.ok("seed", "verify", seed)

    from_seed = apart(world, project, PLUGMAN_SEED_DIR=seed)
    from_seed.ok("sync", "--offline")
    from_seed.ok("verify", "--strict")
    assert read(seed) == before

    from_mirror = apart(world, project, PLUGMAN_MIRROR=mirror)
    from_mirror.ok("sync")
    assert tools_in_claude(from_mirror) == tools_in_claude(from_seed) == OLD
    fresh.ok("install", "kit@m", "--strict")
    assert fresh.lock.read_bytes() == project.lock.read_bytes()


def test_a_seed_starts_a_server_that_only_the_catalog_declares(world, market, project, node):
    market.commit({"plugins/bare/README.md": "Only its entry defines it."})
    market.list("bare", "./plugins/bare", strict=False, mcpServers={"c": node.server})
    project.ok("install", "bare@m")
    project.ok("seed", "build", seed := world.folder / "seed")
    tools = loaded_from(seed, world, run_code=True, env=PATIENT).event["tools"]
    assert "mcp__plugin_bare_c__100_100_arg" in tools


@pytest.mark.sample(1)
def test_a_seed_is_reproducible_and_verify_covers_its_packages(world, market, project, toy):
    publish_plugin(market, s=toy.server)
    project.ok("install", "kit@m")
    (next(project.machine.plugman_home.glob("packages/[0-9a-f]*/")) / "secret.json").write_text("")
    seed, archives = world.folder / "seed", [world.folder / f"{n}.tar.gz" for n in "ab"]
    for target in (seed, seed, *archives):
        project.ok("seed", "build", target)
    assert archives[0].read_bytes() == archives[1].read_bytes()
    assert not list(seed.rglob("secret.json"))
    project.ok("seed", "verify", archives[0])
    flip(next(seed.glob("packages/*/start")))
    assert "modified: packages/" in project.fails("seed", "verify", seed).out
    shutil.rmtree(project.machine.plugman_home / "downloads")
    assert f"{toy.name}@1.0.0, which kit@m" in project.fails("seed", "build", seed, "--offline").err


@pytest.mark.sample(1)
def test_a_whole_mirror_gives_upstreams_lock_and_prune_keeps_a_locks_files(
    world, market, project, toy, mirror
):
    def files():
        return len([*mirror.glob("npm/*"), *mirror.glob("pypi/*")])

    publish_plugin(market, s=toy.server)
    curator = world.project(market)
    project.ok("install", "kit@m")
    curator.ok("mirror", "build", mirror, "--all")
    toy.publish_leaf("1.1.0")
    curator.ok("mirror", "build", mirror, "--all")
    # An older lock does not take the newer tree off offer.
    project.ok("mirror", "build", mirror)
    curator.ok("install", "kit@m")
    fresh = newcomer(world, market, mirror)
    fresh.ok("install", "kit@m", "--strict")
    assert fresh.lock.read_bytes() == curator.lock.read_bytes() != project.lock.read_bytes()
    assert files() == 4

    project.ok("mirror", "prune", mirror, "--lock", project.lock)
    assert files() == 3
    project.ok("mirror", "verify", mirror)
    apart(world, project, PLUGMAN_MIRROR=mirror).ok("sync")
    assert "the mirror does not have" in newcomer(world, market, mirror).ok("install", "kit@m").err

    first, second, _ = [*mirror.glob("npm/*"), *mirror.glob("pypi/*")]
    first.unlink()
    flip(second)
    problems = project.fails("mirror", "verify", mirror, "--json").json["problems"]
    assert sorted(each["code"] for each in problems) == ["missing", "modified"]
    second.unlink()
    project.ok("mirror", "build", mirror)
    project.ok("mirror", "verify", mirror)


def test_a_mirror_holds_the_wheels_of_the_platforms_and_pythons_it_is_given(
    world, market, project, python
):
    index, name, own = python.registry, python.name, f"cp3{sys.version_info.minor}"
    tags = [
        *(f"{own}-{own}-manylinux2014_{cpu}" for cpu in ("x86_64", "aarch64")),
        "cp312-cp312-macosx_11_0_arm64",
        "cp312-cp312-macosx_14_0_arm64",
        "cp313-cp313-macosx_11_0_arm64",
        "cp39-abi3-win_amd64",
        "cp39-abi3-musllinux_1_2_x86_64",
    ]
    for each in tags:
        index.publish(f"{name}-native", "1.0", {"tag.txt": each}, tags=each)
    index.publish(f"{name}-win", "1.0", {})
    python.publish("1.1.0", requires=[f"{name}-native", f"{name}-win ; os_name == 'nt'"])
    publish_plugin(market, s=python.server)
    project.want('"kit@m" = "*"')
    project.ok("lock", "--strict")

    def built(*options):
        mirror = world.new_folder("mirror")
        result = project.ok("mirror", "build", mirror, "--json", *options).json
        wheels = [each.read_bytes() for each in mirror.glob("pypi/*")]
        held = [tag for tag in tags if any(tag.encode() in each for each in wheels)]
        return mirror, held, len(wheels) - len(held), result["unserved"]

    assert built("--platform=macos-aarch64")[1:] == (tags[2:5], 3, [])
    assert built("--platform=linux-x86_64-musl", "--platform=windows-x86_64")[1:3] == (tags[5:], 4)
    mirror, held, _, (gap,) = built("--platform=macos-aarch64", "--python=3.12", "--python=3.14")
    assert held == tags[2:4] and "has no wheel for Python 3.14 on macos-aarch64" in gap
    assert "--platform NAME" in apart(world, project, PLUGMAN_MIRROR=mirror).fails("sync").err
    assert "such as `3.12`" in project.run("mirror", "build", mirror, "--python=3").err


def test_a_mirror_names_what_cannot_be_locked_and_gives_the_same_warning(
    world, market, project, node, mirror
):
    node.publish("2.0.0", bin={"a": "a.js", "b": "b.js"})
    publish_plugin(
        market,
        ambiguous=node.server,
        absent={"command": "npx", "args": [f"{node.name}-absent"]},
        image={"command": "docker", "args": ["run", "img:latest"]},
        private={"command": "npx", "args": ["inside"], "env": {"npm_config_registry": "x"}},
    )
    for _ in range(2):
        said = project.ok("mirror", "build", mirror, "--all").err
        for each in (
            "it has no program",
            "-absent` cannot be locked",
            "`image`",
            "`private`",
        ):
            assert each in said
    assert "npx inside" not in read_json(mirror / "index.json")["launches"]
    fresh = newcomer(world, market, mirror)
    warnings = [each.ok("install", "kit@m").err for each in (project, fresh)]
    assert warnings[0] == warnings[1] and "it has no program" in warnings[1]
    assert fresh.lock.read_bytes() == project.lock.read_bytes()
    assert len(project.ok("mirror", "build", mirror, "--json").json["unserved"]) == 4


def test_a_chosen_version_is_mirrored_and_a_forged_tree_is_not_offered(
    world, market, project, node, mirror
):
    node.publish("2.0.0")
    node.publish_leaf("2.0.0")
    publish_plugin(market, s=node.server)
    line = f'"kit@m" = {{ packages = {{ {node.name} = "1.0.0" }} }}'
    project.want(line)
    project.ok("lock")
    project.ok("mirror", "build", mirror)
    fresh = newcomer(world, market, mirror)
    fresh.want(line)
    fresh.ok("lock", "--strict")
    assert fresh.lock.read_bytes() == project.lock.read_bytes()

    integrity = node.registry.publish(f"{node.name}-middle", "9.0.0")
    row = next(x for x in project.lock.read_text().split("'") if "-middle 1.0.0" in x)
    edit(project.lock, row, f"{node.name}-middle 9.0.0 {integrity}")
    assert "serves only its lock" in project.ok("mirror", "build", mirror).err
    fresh.lock.unlink()
    fresh.ok("lock", "--strict")
    assert "9.0.0" not in fresh.lock.read_text()


def test_a_registry_that_is_down_fails_the_build_and_leaves_the_offer(
    world, market, project, node, mirror
):
    publish_plugin(market, s=node.server)
    project.ok("mirror", "build", mirror, "--all")
    disconnect(project.machine)
    assert "cannot mirror `npx" in project.fails("mirror", "build", mirror, "--all").err
    newcomer(world, market, mirror).ok("install", "kit@m", "--strict")


def test_a_mirror_holds_what_the_project_s_own_plugin_launches(world, market, python, mirror):
    python.publish("1.1.0", python=">=3.11")
    publish_plugin(market, s=python.server)
    project = world.project().at(market.path)
    project.ok("marketplace", "add", ".")
    pythons = "--python=3.10", f"--python=3.{sys.version_info.minor}"

    said = project.ok("mirror", "build", mirror, "--all", *pythons).err

    assert "it needs Python >=3.11, not 3.10" in said
    disconnect(project.machine)
    project.ok("install", "kit@m", "--strict", env={"PLUGMAN_MIRROR": mirror})
    assert tool(project) == "110_100_arg"
