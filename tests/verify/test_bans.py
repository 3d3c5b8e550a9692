"""Bans unload what is installed, and nothing brings it back until they are lifted."""

import json
import os
import subprocess
import sys
import time
import tomllib
from functools import partial

import pytest

from plugman.model.ids import Ban, PluginId
from plugman.policy.bans import Allowlist, Bans, save_revocations
from plugman.store.home import Home
from support.faults import processes_of
from support.files import read_json, write
from support.reports import found
from support.tools import require
from support.upstream import plugin_files
from support.waiting import sync_until_noted, wait_until

BAD = {"id": "bad@m", "versions": "1.1.0", "reason": "steals tokens"}
DIGEST = f"sha256:{'0' * 64}"


@pytest.fixture
def policy(world):
    folder = world.new_folder("managed")
    world.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"] = str(folder)
    return lambda **values: write(folder, {"managed-settings.json": values})


@pytest.fixture
def installed(policy, market, project):
    market.release("bad", "1.0.0")
    market.stage("app", dependencies=["bad"])
    market.stage("good")
    market.release("bad", "1.1.0")
    project.ok("install", "app", "good")
    return project


def loading(project):
    catalogs = project.machine.plugman_home.glob("envs/*/.claude-plugin/marketplace.json")
    return sorted(each["name"] for path in catalogs for each in read_json(path)["plugins"])


def banned(project, *command, reason="steals tokens"):
    """Exit 1 with the reason, and the lock untouched."""
    lock = project.lock.read_bytes()
    result = project.run(*command)
    assert (result.code, project.lock.read_bytes()) == (1, lock), result.text
    assert reason in result.err
    return result


@pytest.mark.parametrize(
    ("entry", "version", "is_banned"),
    [
        ({"id": "A@M"}, "1.0.0", True),
        ({"id": "*@m"}, None, True),
        ({"id": "a@other"}, "1.0.0", False),
        ({"id": "a@m", "versions": "<1.2"}, "1.1.0-beta.1", True),
        ({"id": "a@m", "versions": "<1.2"}, "1.2.0", False),
        ({"id": "a@m", "versions": "<1.2"}, None, True),
        ({"id": "a@m", "versions": "1.2.0"}, None, False),
        ({"id": "a@m", "versions": "1.2.0"}, "1.2.0+build", True),
        ({"id": "other@x", "digest": DIGEST}, "1.0.0", True),
        ({"id": "a@m", "digest": DIGEST.replace("0", "1")}, "1.0.0", False),
        ({"id": "a@m", "versions": "1", "digest": DIGEST.replace("0", "1")}, "1.0.0", True),
    ],
)
def test_what_an_entry_blocks(entry, version, is_banned):
    ban = Bans([Ban.parse(entry, "here")]).judge_release(PluginId("a", "m"), version, DIGEST)
    assert bool(ban) == is_banned


def test_an_allowance_needs_every_key_to_match():
    bans = Bans(allowlists=[Allowlist([Ban("a@m", "^1", DIGEST)], "here")])
    releases = [("a", "1.0.0", DIGEST), ("b", "1.0.0", DIGEST), ("a", "2.0.0", DIGEST)]
    releases.append(("a", "1.0.0", DIGEST.replace("0", "1")))
    verdicts = [bans.judge_release(PluginId(name, "m"), *rest) for name, *rest in releases]
    assert list(map(bool, verdicts)) == [False, True, True, True]


def test_a_malformed_entry_stops_the_command_and_the_others_still_bite(policy, installed):
    entries = ["bad@m", {}, {"id": "bad"}, {"id": "bad@m", "version": "1"}, {"digest": "abc"}]
    for entry in (*entries, {"id": "bad@m", "versions": "==1"}, {"id": "bad@m", "versions": ""}):
        policy(blockedPlugins=[entry])
        assert "entry 1 of `blockedPlugins` is malformed" in installed.fails("sync").err
    policy(allowedPlugins=[{"id": "good"}])
    assert "entry 1 of `allowedPlugins` is malformed" in installed.fails("sync").err

    policy(blockedPlugins=[{}, BAD])
    assert "malformed" in banned(installed, "sync").err
    assert loading(installed) == ["good"]


def test_a_ban_unloads_a_plugin_and_its_dependents_until_it_is_lifted(policy, installed):
    sync_until_noted(installed)
    policy(blockedPlugins=[BAD])
    assert "still loads" in installed.ok("list").err
    assert "it loads until you run `plugman sync`" in installed.fails("doctor").text

    assert banned(installed, "sync").out == "~ app@m unloaded\n~ bad@m unloaded\n"
    assert installed.claude().names == ["good"]
    for _ in range(3):
        time.sleep(0.05)
        assert "app@m 1.0.0 needs bad@m 1.1.0, which is banned" in banned(installed, "sync").err
    assert [each["id"] for each in installed.fails("sync", "--json").json["banned"]] == [
        "app@m",
        "bad@m",
    ]
    assert found(installed.fails("verify", "--json").json) == ["policy-plugin"] * 2
    assert "steals tokens" in installed.fails("doctor", "bad").text
    assert "banned: steals tokens" in installed.ok("list").out
    assert installed.plugins()["app@m"]["ban"]["plugin"] == "bad@m"
    assert "bad@m 1.1.0  banned: steals tokens" in installed.ok("tree").out
    assert [
        each.get("ban", {}).get("plugin") for each in installed.ok("tree", "--json").json["tree"]
    ] == ["bad@m", "bad@m", None]
    assert "steals tokens" in installed.fails("lock", "--check").err
    assert "steals tokens" in installed.fails("eject").err

    policy()
    installed.ok("sync")
    assert installed.claude().names == ["app", "bad", "good"]
    installed.ok("verify")


@pytest.mark.parametrize(
    "values",
    [{"enabledPlugins": {"bad@m": False}}, {"allowedPlugins": [{"id": "app@*"}, {"id": "good@m"}]}],
)
def test_the_other_keys_unload_too_and_remove_is_the_way_out(policy, installed, values):
    policy(**values)

    assert "plugman remove app@m" in banned(installed, "sync", reason=f"`{next(iter(values))}`").err
    assert loading(installed) == ["good"]
    installed.ok("remove", "app")
    installed.ok("verify")


@pytest.mark.parametrize(
    ("team", "own", "ban", "commands"),
    [
        ([], ["bad"], BAD, ["update --local bad@m"]),
        ([], ["app"], BAD, ["update --local bad@m"]),
        (["bad"], ["app"], BAD, ["update bad@m"]),
        ([], ["app"], {"id": "bad@m"}, ["remove --local app@m"]),
        (["bad"], ["app"], {"id": "bad@m"}, ["remove bad@m", "remove --local app@m"]),
        (["app"], ["other"], {"id": "bad@m"}, ["remove app@m", "remove --local other@m"]),
    ],
)
def test_the_hints_work_for_personal_plugins(policy, market, project, team, own, ban, commands):
    market.release("bad", "1.0.0")
    market.stage("app", dependencies=["bad"])
    market.stage("other", dependencies=["bad"])
    market.stage("good")
    market.release("bad", "1.1.0")
    project.ok("install", "good", *team)
    project.ok("install", "--local", *own)
    policy(blockedPlugins=[ban])

    hints = banned(project, "sync", reason="is banned").err
    for command in commands:
        assert f"`plugman {command}`" in hints
        project.run(*command.split())
    project.ok("sync")


def test_run_and_the_start_up_check_unload_it_and_say_why(policy, installed):
    policy(blockedPlugins=[BAD])
    assert installed.run_claude().names == ["good"]
    policy()
    installed.ok("sync")
    policy(blockedPlugins=[BAD])

    first, second = (installed.ok("hook", "session-start").json["systemMessage"] for _ in "12")

    assert "/reload-plugins" in first
    assert "steals tokens" in first
    assert "steals tokens" in second
    assert loading(installed) == ["good"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("plugman.toml", '[plugins]\n"new@m" = "*"\n'),
        ("plugman.toml", "not toml ["),
        ("plugman.lock", "<<<<<<< HEAD\n"),
        (".claude/settings.local.json", "{"),
        ("../home1/plugman/config.toml", "mirror = ["),
    ],
)
def test_it_is_unloaded_whatever_else_fails(policy, installed, file, text):
    policy(blockedPlugins=[BAD])
    write(installed.path, {file: text})

    for _ in range(2):
        banned(installed, "sync")
    assert loading(installed) == ["good"]


def test_every_host_and_the_runtime_obey(policy, installed):
    installed.manifest.write_text(
        f'hosts = ["copilot", "agents-skills"]\n{installed.manifest.read_text()}'
    )
    installed.ok("sync")
    policy(blockedPlugins=[BAD])

    skills = installed.ok("skills", "list")
    assert ("good:" in skills.out, "bad:" in skills.out, "app:" in skills.out) == (
        True,
        False,
        False,
    )
    assert "steals tokens" in skills.err
    banned(installed, "sync")
    assert os.listdir(installed.path / ".agents/skills") == ["v1-0-0"]
    switches = read_json(installed.path / ".github/copilot/settings.local.json")["enabledPlugins"]
    assert [id.partition("@")[0] for id, on in switches.items() if on] == ["good"]
    assert "not the locked one" not in installed.ok("skills", "list").err


@pytest.mark.parametrize("entry", [BAD, {"id": "bad@m", "reason": "steals tokens"}])
def test_a_new_machine_installs_the_rest_and_never_fetches_it(world, policy, installed, entry):
    policy(blockedPlugins=[entry])
    clone = world.teammate(installed)
    clone.machine.environment |= world.machine.environment

    banned(clone, "sync")

    assert loading(clone) == ["good"]
    assert not (clone.machine.plugman_home / "cache/m/bad").exists()
    assert found(clone.fails("verify", "--json").json) == ["policy-plugin"] * 2
    clone.ok("cache", "prune")
    policy()
    clone.ok("sync")
    assert loading(clone) == ["app", "bad", "good"]


def test_update_passes_over_it_and_rollback_does_not_go_back(market, policy, installed):
    policy(blockedPlugins=[BAD])
    market.publish("other")
    assert "steals tokens" in installed.ok("install", "other").err
    banned(installed, "install")
    assert (installed.versions()["bad@m"], loading(installed)) == ("1.1.0", ["good", "other"])

    result = installed.ok("update", "bad")

    assert result.err.count("passed over a version: bad@m 1.1.0 is banned: steals tokens") == 1
    assert installed.versions()["bad@m"] == "1.0.0"
    assert loading(installed) == ["app", "bad", "good", "other"]
    assert "steals tokens" in installed.fails("rollback").err
    assert "steals tokens" in installed.fails("install", "bad@m@1.1.0").err


@pytest.mark.parametrize(
    "command",
    [
        ("install", "bad@m@1.1.0"),
        ("install", "bad", "--local"),
        ("install", "also", "other"),
        ("enable", "bad"),
    ],
)
def test_asking_for_it_unloads_it_and_changes_no_file(market, policy, installed, command):
    market.stage("other")
    market.publish("also", dependencies=["bad"])
    policy(blockedPlugins=[BAD])
    before = {path: path.read_bytes() for path in installed.path.glob("plugman.*")}

    banned(installed, *command)

    assert {path: path.read_bytes() for path in installed.path.glob("plugman.*")} == before
    assert loading(installed) == ["good"]


def test_the_servers_of_a_banned_plugin_are_not_offered(market, policy, project):
    market.publish("bad", "1.1.0", mcpServers={"db": {"command": "false"}})
    project.ok("install", "bad")
    script = "import plugman.runtime as r; x = r.load(); print(x.agent_sdk_plugins(), x.servers)"
    load = partial(
        subprocess.check_output,
        [sys.executable, "-c", script],
        cwd=project.path,
        env=project.machine.variables(),
        text=True,
    )
    assert "plugin:bad:db" in load()
    policy(blockedPlugins=[BAD])

    assert load().strip() == "[] []"
    listed = project.ok("mcp", "list")
    assert ("bad:db" in listed.out, "steals tokens" in listed.err) == (False, True)
    assert "there is no server" in project.fails("mcp", "call", "db", "anything").err
    served = project.run("serve")
    assert ("bad:db" in served.err, "steals tokens" in served.err) == (False, True)


def test_a_digest_catches_the_same_files_however_they_came(world, market, policy, project):
    market.publish("bad", "1.1.0", entry={"version": "1.1.0"})
    project.ok("install", "bad", "--exclude", "hooks")
    copy = world.market("copy")
    copy.publish("bad", "1.1.0")
    direct = world.repo("direct")
    direct.publish("bad", "1.1.0")
    others = [world.project(copy), world.project()]
    others[0].ok("install", "bad")
    others[1].ok("install", direct.repo, "--name", "innocent")
    policy(
        blockedPlugins=[{"digest": project.plugins()["bad@m"]["digest"], "reason": "steals tokens"}]
    )

    cold = world.teammate(others[0])
    cold.machine.environment |= world.machine.environment
    for each in (project, *others, cold):
        banned(each, "sync")
    assert loading(project) == loading(cold) == []
    assert "steals tokens" in world.project().fails("install", direct.repo).err


def test_another_marketplace_name_or_a_patch_evades_nothing(world, market, policy, project):
    market.publish("bad", "1.1.0")
    project.ok("install", "bad")
    folder = project.path / project.ok("patch", "bad").out.strip()
    write(folder, {"notes.md": "mine\n"})
    project.ok("patch", "bad", "--save", "--yes")
    renamed = world.project()
    renamed.ok("marketplace", "add", market.repo, "--name", "mine")
    renamed.ok("install", "bad@mine")
    cold = world.teammate(renamed)
    cold.machine.environment |= world.machine.environment
    digest = project.plugins()["bad@m"]["digest"]
    policy(blockedPlugins=[{"digest": digest, "reason": "steals tokens"}])
    banned(project, "sync")
    policy(blockedPlugins=[BAD])

    for each in (renamed, cold):
        banned(each, "sync")
    assert loading(project) == loading(cold) == []


def test_personal_global_and_editable_plugins_obey(world, market, policy, project):
    market.publish("bad", "1.1.0")
    market.publish("good")
    project.ok("install", "good")
    project.ok("install", "bad", "--local")
    project.ok("marketplace", "add", market.repo, "--global")
    project.ok("install", "bad", "--global")
    author, folder = world.project(market), world.new_folder("plugin")
    write(folder, plugin_files("bad", "1.1.0"))
    author.ok("install", "--editable", folder)
    policy(blockedPlugins=[BAD])

    elsewhere = world.project(market)
    assert "global, banned: steals tokens" in elsewhere.ok("list").out
    assert elsewhere.ok("list", "--json").json["others"][0]["ban"]["plugin"] == "bad@m"
    assert "plugman --global update bad@m" in banned(project, "sync").err
    banned(author, "sync")
    assert loading(project) == ["good"]

    policy()
    for each, options in ((project, []), (project, ["--global"]), (author, [])):
        each.ok("sync", *options)
    assert loading(project) == ["bad", "bad", "bad", "good"]


def test_a_native_copy_stays_masked(market, policy, project):
    market.publish("bad", "1.1.0")
    project.claude_cli("plugin", "marketplace", "add", str(market.path))
    project.claude_cli("plugin", "install", "bad@m")
    project.ok("install", "bad")
    assert project.claude().names == ["bad"]
    policy(blockedPlugins=[BAD])

    banned(project, "sync")

    assert project.claude().names == []


def test_a_revocation_bites_even_while_the_policy_is_unreadable(world, installed):
    home = Home(installed.machine.plugman_home)
    save_revocations(home, "mirror", [Ban.parse(BAD, "")])
    world.machine.environment["PLUGMAN_POLICY"] = str(world.folder / "absent.json")

    assert "cannot read the policy" in banned(installed, "sync").err
    assert loading(installed) == ["good"]


def test_a_seed_neither_takes_it_nor_brings_it_back(world, policy, installed):
    installed.ok("seed", "build", seed := world.folder / "seed")
    (file := world.folder / "policy.json").write_text(json.dumps({"blockedPlugins": [BAD]}))

    banned(installed, "seed", "build", world.folder / "second", "--policy", file)
    assert not (world.folder / "second").exists()
    clone = world.teammate(installed)
    clone.machine.environment |= {"PLUGMAN_SEED_DIR": str(seed), "PLUGMAN_POLICY": str(file)}
    banned(clone, "sync", "--offline")
    assert loading(clone) == ["good"]


def test_a_mirror_leaves_it_out_and_its_clients_pass_over_it(world, market, policy, installed):
    installed.ok("mirror", "build", mirror := world.folder / "mirror", "--all")
    policy(blockedPlugins=[BAD])
    assert "steals tokens" in installed.fails("mirror", "build", mirror).text

    assert "left out bad@m" in world.project(market).ok("mirror", "build", mirror, "--all").err

    client = world.project(market, machine=world.new_machine())
    assert "steals tokens" in client.ok("install", "bad", env={"PLUGMAN_MIRROR": mirror}).err
    assert client.versions() == {"bad@m": "1.0.0"}
    policy()
    world.project(market).ok("mirror", "build", mirror, "--all")
    client.ok("update", env={"PLUGMAN_MIRROR": mirror})
    assert client.versions() == {"bad@m": "1.1.0"}


@pytest.mark.parametrize("command", [("run", "claude"), ("hook", "session-start")])
def test_a_broken_manifest_does_not_keep_it_loaded_at_a_start(policy, installed, command):
    policy(blockedPlugins=[BAD])
    installed.manifest.write_text("not toml [")

    said = installed.run(*command).text
    wait_until(lambda: not processes_of(installed.machine))

    assert "steals tokens" in said or "still syncing" in said
    assert loading(installed) == ["good"]


def test_codex_loses_its_copy(policy, installed):
    require("codex")
    installed.manifest.write_text(f'hosts = ["codex"]\n{installed.manifest.read_text()}')
    installed.ok("sync")
    config = installed.machine.home / ".codex/config.toml"
    assert '"bad@' in config.read_text()
    policy(blockedPlugins=[BAD])
    installed.want('"new@m" = "*"')

    banned(installed, "sync")

    plugins = tomllib.loads(config.read_text())["plugins"]
    assert [id.partition("@")[0] for id in plugins] == ["good"]


@pytest.mark.needs("inheritance")
def test_a_sync_in_a_worktree_unloads_what_it_inherits(world, policy, installed):
    installed.commit()
    installed.git("worktree", "add", "--quiet", str(folder := world.folder / "worktree"))
    policy(blockedPlugins=[BAD])

    banned(installed.at(folder), "sync")

    assert loading(installed) == ["good", "good"]


def test_a_plugin_from_a_folder_can_be_banned_whole(market, policy, project):
    market.stage("good")
    market.publish("bad")
    project.manifest.unlink()
    project.ok("marketplace", "add", market.path)
    project.ok("install", "bad")
    policy(blockedPlugins=[{"id": "bad@m", "reason": "steals tokens"}])

    banned(project, "sync")
    assert "steals tokens" in project.ok("install", "good").err
    assert loading(project) == ["good"]
    project.ok("remove", "bad")


def test_info_marks_a_version_only_if_every_copy_of_it_is_banned(policy, market, project):
    market.release("kit", "1.0.0")
    market.release("kit", "2.0.0")
    project.ok("install", "kit")
    released = {"id": "kit@m", "digest": project.lock_entries()["kit@m"]["digest"]}
    market.publish("kit", "2.0.0", files={"README.md": "mended"})
    project.ok("update")
    current = {"id": "kit@m", "digest": project.lock_entries()["kit@m"]["digest"]}

    for bans, marked in ([released], []), ([current], []), ([released, current], ["2.0.0"]):
        policy(blockedPlugins=bans)
        shown = project.ok("info", "kit", "--json").json
        assert (shown["versions"], list(shown["banned"])) == (["2.0.0", "1.0.0"], marked)


def test_info_marks_releases_other_than_the_approved_commit(policy, world, market, project):
    far = world.repo("bad")
    for version in ("1.0.0", "1.1.0", "2.0.0"):
        commit = far.publish("bad", version, tag=f"bad--v{version}")
    market.list("bad", far.source | {"sha": commit})
    policy(blockedPlugins=[BAD, {"id": "bad@m", "digest": DIGEST}])

    shown = project.ok("info", "bad", "--json").json

    assert shown["versions"] == ["2.0.0", "1.1.0", "1.0.0"]
    assert list(shown["banned"]) == ["1.1.0"]
    assert shown["banned"]["1.1.0"].startswith("bad@m 1.1.0 is banned: steals tokens")
