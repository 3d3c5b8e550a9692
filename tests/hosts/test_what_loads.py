"""plugman's account of what Claude Code loads is what the real one loads, from every source."""

import os
import random
import re

import pytest

from support.files import read_json, write
from support.upstream import needs, plugin_files

SETTINGS = ("settings.json", "settings.local.json")
THOROUGH = bool(os.environ.get("PLUGMAN_TEST_THOROUGH"))


def set_policy(project, managed=False, **rules):
    write(project.machine.home, {"managed/managed-settings.json": rules})
    folder = project.machine.home / "managed"
    name = "PLUGMAN_MANAGED_SETTINGS_DIR" if managed else "PLUGMAN_POLICY"
    project.machine.environment[name] = folder if managed else folder / "managed-settings.json"


def switch(file, switches):
    settings = read_json(file) if file.exists() else {}
    settings["enabledPlugins"] = settings.get("enabledPlugins", {}) | switches
    write(file.parent, {file.name: settings})


def listed(project):
    """What `list` says loads, as (name, version)."""
    found = project.ok("list", "--json").json
    plugins = (each for each in (*found["plugins"], *found["others"]) if each["loaded"])
    return sorted((each["id"].partition("@")[0], each["version"]) for each in plugins)


def loaded(project):
    return sorted((each["name"], each["version"]) for each in project.claude().plugins)


def others(project):
    return {each["id"]: each for each in project.ok("list", "--json").json["others"]}


def codes(project, *options):
    report = project.run("verify", "--json", *options).json
    return sorted({each["code"] for each in (*report["problems"], *report["warnings"])})


def in_skills_folder(project, name, version="9.0.0", **manifest):
    write(project.machine.claude_home / "skills" / name, plugin_files(name, version, **manifest))


@pytest.fixture
def published(market):
    market.stage("lib")
    market.stage("app", dependencies=[needs("lib")])
    market.stage("srv", files={".mcp.json": {"mcpServers": {"db": {"command": "db-server"}}}})
    market.publish("solo")
    return market


@pytest.mark.parametrize("seed", range(40 if THOROUGH else 2))
def test_list_agrees_with_the_host_on_random_combinations(world, published, project, seed):
    chance, machine, names = random.Random(seed), project.machine, ["app", "lib", "solo", "srv"]

    def some():
        return chance.sample(names, chance.randint(1, 3))

    native = world.market("native")
    for name in names:
        native.stage(name, "5.0.0", dependencies=[needs("lib")] if name == "app" else [])
    native.commit()
    project.claude_cli("plugin", "marketplace", "add", native.repo)
    for name in some()[:2]:
        scope = chance.choice(["user", "local", "project"])
        project.claude_cli("plugin", "install", f"{name}@native", "--scope", scope)
    project.ok("marketplace", "add", "--global", published.repo)
    project.ok("install", "--global", *(f"{name}@m" for name in some()))
    project.ok("install", *(f"{name}@m" for name in some()))
    (sub := project.at("sub")).path.mkdir()
    files = [
        machine.claude_home / "settings.json",
        *(each.path / ".claude" / name for each in (project, sub) for name in SETTINGS),
    ]
    keys = [f"{name}@{at}" for name in names for at in ("native", "skills-dir", "inline")]
    keys += [
        key for file in files[:3] if file.exists() for key in read_json(file)["enabledPlugins"]
    ]

    def add_session_plugin():
        write(folder := world.new_folder("inline"), plugin_files(chance.choice(names), "7.0.0"))
        machine.environment["CLAUDE_CODE_PLUGIN_DIRS"] = folder

    def flip():
        switch(chance.choice(files), {chance.choice(keys): chance.random() < 0.5})

    def add_to_skills_folder():
        in_skills_folder(project, chance.choice(names), defaultEnabled=chance.random() < 0.8)

    changes = [
        flip,
        flip,
        flip,
        add_to_skills_folder,
        add_session_plugin,
        lambda: project.ok("sync"),
    ]
    for _ in range(6 if THOROUGH else 3):
        for change in chance.choices(changes, k=3):
            change()
        place = chance.choice([project, sub])
        tables = {str(f): read_json(f).get("enabledPlugins") for f in files if f.exists()}
        said, real = listed(place), loaded(place)
        assert said == real, f"{said} != {real} in {place.path.name}, with {tables}"


def test_list_agrees_with_the_host_on_a_seed(world, published, project):
    project.ok("install", "app@m")
    project.ok("seed", "build", seed := world.folder / "seed")
    image = world.project(published, machine=world.new_machine())
    image.machine.environment |= {
        "CLAUDE_CODE_PLUGIN_SEED_DIR": seed,
        "CLAUDE_CODE_SYNC_PLUGIN_INSTALL": "1",
    }
    switch(image.machine.claude_home / "settings.json", {"app@m": True, "lib@m": True})
    assert {each["origin"] for each in others(image).values()} == {"seed"}
    assert listed(image) == loaded(image) == [("app", "1.0.0"), ("lib", "1.0.0")]


def test_list_agrees_with_the_host_on_a_folder_marketplace_with_no_install(published, project):
    project.claude_cli("plugin", "marketplace", "add", published.path)
    switch(project.machine.claude_home / "settings.json", {"solo@m": True})
    assert others(project)["solo@m"]["origin"] == "declared"
    assert listed(project) == loaded(project) == [("solo", "1.0.0")]


def test_a_global_plugin_loads_beside_the_projects_copy_of_its_dependency(published, project):
    project.ok("marketplace", "add", "--global", published.repo)
    project.ok("install", "--global", "app@m")
    assert "no longer loads" not in project.ok("install", "lib@m").err
    assert listed(project) == loaded(project) == [("app", "1.0.0"), ("lib", "1.0.0")]


def test_a_native_copy_that_the_global_set_gives_back_stays_masked_in_a_project(published, project):
    project.install_natively(published.repo, "solo@m").ok("import", "--global")
    project.ok("install", "solo@m")
    project.ok("eject", "--global")
    assert listed(project) == loaded(project) == [("solo", "1.0.0")]


def test_a_native_plugin_that_a_mask_drops_is_named(published, project):
    project.install_natively(published.repo, "app@m")
    said = project.ok("install", "lib@m").err
    assert "no longer loads app@m here" in said and "`plugman install --local app@m`" in said
    assert codes(project) == ["dependent-dropped"]
    assert "no longer loads app@m" in project.run("doctor").text
    assert listed(project) == loaded(project) == [("lib", "1.0.0")]
    assert "no longer loads" not in project.ok("install", "--local", "app@m").err
    assert (project.claude().names, codes(project)) == (["app", "lib"], [])


@pytest.mark.parametrize("is_locked", [True, False])
def test_a_ban_reaches_a_skills_folder_and_a_synced_copy(published, project, is_locked):
    project.ok("install", "solo@m" if is_locked else "lib@m")
    in_skills_folder(project, "solo")
    # The host syncs only for a signed-in account, so this folder stands in.
    write(project.machine.claude_home / "plugins/synced/account/x", plugin_files("solo", "8.0.0"))
    set_policy(project, blockedPlugins=[{"id": "solo@m"}])
    project.run("sync")
    assert "solo" not in project.claude().names
    assert project.switches()["solo@synced"] is False


RULES = {
    "plugin": {"blockedPlugins": [{"id": "srv@m", "reason": "It leaks"}]},
    "version": {"blockedPlugins": [{"id": "*@m", "versions": "<2"}]},
    "allowlist": {"allowedPlugins": [{"id": "other@n"}]},
    "marketplace": {"blockedMarketplaces": [{"source": "github", "repo": "acme/m"}]},
    "server": {"deniedMcpServers": [{"serverCommand": ["db-server"]}]},
}


def test_every_kind_of_rule_masks_reports_and_lists_a_native_install(world, published):
    (elsewhere := world.market("n")).publish("other")
    project = world.project(elsewhere).install_natively(published.repo, "srv@m")
    digest = world.project(published, machine=world.new_machine())
    digest.ok("install", "srv@m")
    by_digest = {"blockedPlugins": [{"digest": digest.lock_entries()["srv@m"]["digest"]}]}
    project.ok("install", "other@n")
    for name, rules in (RULES | {"digest": by_digest}).items():
        set_policy(project, **rules)
        assert project.run("verify").code == 1, name
        assert "srv@m, which plugman did not install, is switched off" in project.ok("sync").err
        assert (project.switches()["srv@m"], codes(project)) == (False, ["banned-copy"])
        assert others(project)["srv@m"]["ban"] and not others(project)["srv@m"]["loaded"]
        (native,) = project.ok("list", "--all-projects", "--json").json["native"]
        assert (native["id"], native["ban"]["plugin"]) == ("srv@m", "srv@m")
        if name == "plugin":
            assert project.claude().names == ["other"]
        set_policy(project)
        project.ok("sync")
        assert "srv@m" not in project.switches()


@pytest.mark.parametrize("rule", ["marketplace", "server"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_new_rule_unloads_what_plugman_installed(published, project, rule, has_manifest):
    project.ok("install", "srv@m")
    manifest = project.manifest.read_bytes()
    set_policy(project, **RULES[rule])
    if not has_manifest:
        project.manifest.unlink()
    refused = project.run("sync")
    assert refused.code == 1 and "policy forbids" in refused.err
    assert project.claude().names == []
    project.manifest.write_bytes(manifest)
    assert project.plugins()["srv@m"]["ban"]
    set_policy(project)
    project.ok("sync")
    assert project.plugins()["srv@m"]["loaded"]


def test_a_folder_that_a_rule_allows_by_its_path_stays_loaded(world, published):
    project = world.project()
    pattern = {"source": "pathPattern", "pathPattern": re.escape(str(published.path))}
    set_policy(project, strictKnownMarketplaces=[pattern])
    project.ok("marketplace", "add", published.path)
    project.ok("install", "solo@m")
    assert project.ok("sync", "--reinstall").err == ""
    assert project.plugins()["solo@m"]["loaded"]


def test_a_rule_masks_a_native_install_on_a_branch_with_no_manifest(published, project):
    project.install_natively(published.repo, "solo@m").ok("install", "lib@m")
    project.manifest.unlink()
    project.lock.unlink()
    set_policy(project, blockedPlugins=[{"id": "solo@m"}])
    project.run("sync")
    assert project.claude().names == ["lib"]


def test_a_switch_of_1_is_repaired(published, project):
    project.ok("install", "solo@m")
    (key,) = (key for key, on in project.switches().items() if on)
    switch(project.settings, {key: 1})
    assert "is not enabled" in project.ok("sync").text
    assert project.switches()[key] is True
    assert project.ok("sync").out == "Up to date: 1 plugin installed\n"


MODS_ONLY = {"cc-plugin-sec-default@builtin": {"options": {"allowManagedModsOnly": True}}}


@pytest.mark.parametrize(
    ("rules", "code", "said"),
    [
        ({"enabledPlugins": {"mod@m": True}}, "other-copy", "may load its own copy of mod@m"),
        ({"allowManagedHooksOnly": True}, "code-blocked", "the mods of mod@m will not run"),
        ({"pluginConfigs": MODS_ONLY}, "code-blocked", "sets `allowManagedModsOnly`"),
    ],
)
def test_what_managed_settings_override_is_reported(market, project, rules, code, said):
    files = {"hooks/hooks.json": {"modules": ["./mod.ts"]}, "hooks/mod.ts": "export {}\n"}
    market.publish("mod", files=files)
    project.ok("install", "mod@m")
    set_policy(project, managed=True, **rules)
    assert (codes(project), project.run("verify", "--strict").code) == ([code], 1)
    assert said in project.run("doctor").text
