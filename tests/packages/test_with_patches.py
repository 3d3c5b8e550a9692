"""Locked packages follow the plugin as it is after its patch and its filter."""

import shutil

from support.files import skill, write
from support.launched import disconnect, publish_plugin, tools_in_claude


def servers(**named):
    return {".mcp.json": {"mcpServers": named}}


def save(project, files, *options):
    write(project.ok("patch", "kit").out.strip(), files)
    return project.ok("patch", "kit", "--save", "--yes", *options)


def apart(world, project, **variables):
    clone = world.teammate(project)
    shutil.copytree(project.path / "plugman-patches", clone.path / "plugman-patches")
    clone.machine.environment |= {name: str(value) for name, value in variables.items()}
    return clone


def test_a_server_that_a_patch_adds_is_locked_seeded_and_mirrored(world, market, project, node):
    market.publish("kit")
    project.ok("install", "kit@m")
    write(project.ok("patch", "kit").out.strip(), servers(s=node.server))
    assert f"package: {node.name} 1.0.0" in project.fails("patch", "kit", "--save").err
    project.ok("patch", "kit", "--save", "--yes", "--strict")
    project.ok("verify", "--upstream", "--strict")
    seed, mirror = world.folder / "seed", world.folder / "mirror"
    assert "warning" not in project.ok("seed", "build", seed).err
    assert "warning" not in project.ok("mirror", "build", mirror).err
    market.go_down()

    apart(world, project, PLUGMAN_SEED_DIR=seed).ok("sync", "--offline")
    clone = apart(world, project, PLUGMAN_MIRROR=mirror)
    clone.ok("sync")
    assert tools_in_claude(clone) == ["mcp__plugin_kit_s__100_100_arg"]
    clone.lock.unlink()
    clone.ok("lock", "--strict")
    assert clone.lock.read_bytes() == project.lock.read_bytes()


def test_a_patched_command_survives_an_update_and_a_rollback(market, project, node):
    node.publish("2.0.0")
    publish_plugin(market, s=node.server)
    project.ok("install", "kit@m")
    first = project.lock.read_bytes()
    save(project, servers(s=node.server | {"args": [f"{node.name}@1.0.0"]}))
    assert f"{node.name} 2.0.0" not in project.lock.read_text()
    patched = project.lock.read_bytes()
    assert "Up to date" in project.ok("update").text
    publish_plugin(market, "1.1.0", s=node.server)
    project.ok("update")
    assert f"{node.name} 2.0.0" not in project.lock.read_text()
    disconnect(project.machine)
    for lock in (patched, first):
        project.ok("cache", "prune")
        project.ok("rollback")
        assert project.lock.read_bytes() == lock
        project.ok("verify", "--strict")


def test_a_merge_of_a_filter_and_an_update(market, project, node):
    other = node.server | {"args": [f"{node.name}@1.0.0"]}
    publish_plugin(market, s=node.server, other=other)
    project.ok("install", "kit@m")
    project.commit()
    project.git("checkout", "--quiet", "-b", "other")
    project.ok("install", "kit@m", "--exclude", "mcp/s")
    project.commit()
    project.git("checkout", "--quiet", "main")
    node.publish_leaf("1.1.0")
    publish_plugin(market, "1.1.0", s=node.server, other=other)
    project.ok("update", "--yes")
    project.commit()
    project.git("merge", "other", check=False)
    project.ok("lock", "--yes")
    project.ok("sync")
    project.ok("verify", "--upstream", "--strict")
    assert "@latest" not in project.lock.read_text()


def test_a_personal_plugin_locks_only_the_servers_that_it_keeps(market, project, node):
    publish_plugin(market, s=node.server, other=node.server | {"args": [f"{node.name}@1.0.0"]})
    project.ok("lock")
    project.ok("install", "kit@m", "--local", "--exclude", "mcp/other")
    project.ok("cache", "prune")
    project.ok("verify", "--upstream", "--strict")
    assert f"npx {node.name}@1.0.0" not in (project.path / "plugman.local.lock").read_text()
    assert "takes the place of" in project.ok("install", "kit@m").err


def test_a_bare_skill_gains_a_server_and_keeps_it_at_an_update(world, node):
    repo, project = world.repo("kit"), world.project()
    repo.commit({"SKILL.md": skill()})
    project.ok("install", repo.url)
    save(project, servers(s=node.server))
    repo.commit({"notes.md": "New"})
    project.ok("update", "--yes")
    project.ok("verify", "--upstream", "--strict")
    assert tools_in_claude(project) == ["mcp__plugin_kit_s__100_100_arg"]
    assert "kit@kit" in project.ok("info", "kit").out
