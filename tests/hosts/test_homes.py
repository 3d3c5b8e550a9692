"""One checkout, seen from several homes; and one home, with several profiles."""

import shutil
from pathlib import Path

import pytest

from support import mcp_server
from support.faults import processes_of
from support.files import Link, hooks, read_json, write
from support.starts import check, printed, start
from support.terminal import trust
from support.values import host_id
from support.waiting import wait_until
from support.world import Project, edit


@pytest.fixture
def toy(market):
    """A plugin with a hook and a server."""
    files = {
        "hooks/hooks.json": hooks('echo ran >> "$HOME/proof"'),
        ".mcp.json": {"mcpServers": {"toy": mcp_server.declaration()}},
    }
    market.publish("a", files=files)


def behaviour(project, root=""):
    """`root` starts the name of a folder that the loaded copy must be in."""
    proof = project.machine.home / "proof"
    proof.unlink(missing_ok=True)
    loaded = project.claude(run_code=True)
    (plugin,) = (each for each in loaded.plugins if each["name"] != "a-placeholder")
    assert any(part.startswith(root) for part in Path(plugin["path"]).parts)
    servers = [(each["name"], each["status"]) for each in loaded.event["mcp_servers"]]
    return loaded.skills, loaded.errors, servers, proof.exists() and proof.read_text()


WORKS = (["a:v1-0-0"], [], [("plugin:a:toy", "connected")], "ran\n")


def mounted(project, machine, path):
    """The same files, at another path."""
    project.path.rename(path)
    return Project(machine, path)


@pytest.mark.usefixtures("toy")
def test_the_toy_works_after_the_host_s_own_installer(market, project):
    project.claude_cli("plugin", "marketplace", "add", market.repo)
    project.claude_cli("plugin", "install", "a@m")
    assert behaviour(project) == WORKS


@pytest.mark.usefixtures("toy")
def test_a_machine_and_its_dev_container_both_load(world, project):
    project.ok("install", "a@m")
    inside = mounted(project, world.new_machine(), world.folder / "workspace")

    inside.ok("sync")
    assert behaviour(inside) == WORKS
    inside.ok("verify")
    settings = inside.settings.read_bytes()
    mounted(inside, project.machine, project.path)

    assert behaviour(project) == WORKS
    project.ok("verify")
    project.ok("sync")
    assert project.settings.read_bytes() == settings


@pytest.mark.usefixtures("toy")
def test_another_home_s_ids_in_the_main_checkout_do_not_outrank_a_worktree(world, project):
    project.ok("install", "a@m")
    project.commit()
    project.git("worktree", "add", "--quiet", world.folder / "linked")
    linked = Project(world.new_machine(), world.folder / "linked")

    assert "plain `claude`" not in linked.ok("sync").err
    assert linked.claude().names == ["a"]


@pytest.mark.parametrize("is_worktree", [True, False])
def test_two_checkouts_that_reach_one_settings_file(world, market, project, is_worktree):
    market.release("a", "1.0.0")
    market.release("a", "2.0.0")
    project.ok("install", "a@m@1")
    project.commit()
    how = ("worktree", "add") if is_worktree else ("clone", ".")
    project.git(*how, "--quiet", world.folder / "second")
    second = project.at(world.folder / "second")
    write(second.path, {".claude/settings.local.json": Link(str(project.settings))})
    before = project.settings.read_bytes()

    assert "plugman run claude" in second.ok("install", "a@m@2").err

    assert project.settings.read_bytes() == before
    project.ok("verify")
    assert second.run_claude().skills == ["a:v2-0-0"]
    assert ": loads" not in second.fails("doctor").out


def image_of(world, project):
    """The checkout, on a machine that has its seed and no plugman on `PATH`."""
    project.ok("seed", "build", seed := world.new_folder("seed"))
    image = Project(world.new_machine(), project.path)
    image.machine.environment = {
        "CLAUDE_CODE_PLUGIN_SEED_DIR": str(seed),
        "CLAUDE_CODE_SYNC_PLUGIN_INSTALL": "1",
    }
    write(image.machine.claude_home, {"settings.json": read_json(seed / "settings.json")})
    return image


def manage(world, image, settings):
    write(folder := world.new_folder("managed"), {"managed-settings.json": settings})
    image.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"] = str(folder)


def told(image):
    return check(image, image.settings, PATH="/usr/bin:/bin")


def guarded(image, folder=None, **options):
    start = image.at(folder or image.path)
    return check(start, image.settings, guard=True, PATH="/usr/bin:/bin", **options)


@pytest.mark.usefixtures("toy")
class TestSeededImage:
    @pytest.fixture
    def masking(self, project):
        """The team's settings enable the plugin's published id, so `install` masks that."""
        write(project.path, {".claude/settings.json": {"enabledPlugins": {"a@m": True}}})
        project.ok("install", "a@m")
        return project

    @pytest.mark.parametrize("native_scope", [None, "user", "project"])
    def test_each_side_loads_its_own_copy_once(self, world, market, project, native_scope):
        if native_scope:
            project.claude_cli("plugin", "marketplace", "add", market.repo)
            project.claude_cli("plugin", "install", "a@m", "--scope", native_scope)
        project.ok("install", "a@m")
        image, settings = image_of(world, project), project.settings.read_bytes()

        for side, home in ((image, "seed"), (project, "envs")):
            assert behaviour(side, root=home) == WORKS
        assert project.settings.read_bytes() == settings

    def test_the_seed_s_settings_may_outrank_the_checkout_s(self, world, masking):
        image = image_of(world, masking)
        seed = image.machine.environment["CLAUDE_CODE_PLUGIN_SEED_DIR"]
        loaded = image.claude("--settings", f"{seed}/settings.json")
        assert [each["source"] for each in loaded.plugins] == ["a@m"]

    def test_an_image_that_syncs_too_disturbs_no_other(self, world, masking):
        image, before = image_of(world, masking), masking.switches()
        image.ok("sync")
        (inside := image.path / "src").mkdir()

        assert masking.switches() == before
        assert behaviour(image, root="envs") == behaviour(image.at(inside), root="envs") == WORKS
        assert [each["source"] for each in image.run_claude().plugins] == [host_id(image)]
        assert "loads 1 plugin" in image.ok("doctor", "--ask-host").out
        assert "plugman-seed-" not in image.ok("list").text
        other = image_of(world, masking)
        assert (behaviour(other, root="seed"), told(other)) == (WORKS, "")
        for side in (masking, image):
            side.ok("verify")
            side.ok("sync")
        assert masking.switches() == before

    def test_a_placeholder_stays_in_its_project(self, world, market, masking):
        second = world.project(market)
        write(second.path, {".claude/settings.json": {"enabledPlugins": {"a@m": True}}})
        second.ok("install", "a@m")
        image = image_of(world, masking)
        image.ok("sync")

        for _ in range(2):
            assert behaviour(image.at(second.path), root="seed") == WORKS
        image.at(second.path).ok("sync")
        for each in (image, image.at(second.path)):
            assert behaviour(each, root="envs") == WORKS

    def test_what_the_catalog_declares_runs_once_in_an_image_that_syncs(
        self, world, market, project
    ):
        market.publish("b", entry={"hooks": hooks('echo ran >> "$HOME/proof"')["hooks"]})
        project.ok("install", "b@m")
        image = image_of(world, project)
        image.ok("sync")
        assert image.claude(run_code=True).errors == []
        assert (image.machine.home / "proof").read_text() == "ran\n"

    @pytest.mark.parametrize("end", ["eject", "remove a", "cache prune"])
    def test_a_placeholder_is_restored_and_leaves_with_its_project(self, world, masking, end):
        image = image_of(world, masking)
        records = image.machine.claude_home / "plugins/installed_plugins.json"
        image.ok("sync")
        (folder,) = records.parent.glob("cache/plugman-seed-*/a/.*")
        shutil.rmtree(folder)
        assert "the seed's copy loads too" in image.fails("verify").text
        image.ok("sync")
        image.ok("verify")
        assert "plugman-seed-" in records.read_text()

        if end == "cache prune":
            shutil.rmtree(image.path)
            image = image.at(world.new_folder("elsewhere"))
        image.ok(*end.split())
        assert "plugman-seed-" not in records.read_text()

    def test_a_home_with_no_copy_to_mask_leaves_the_alias(self, world, project):
        write(project.machine.claude_home, {"settings.json": {"enabledPlugins": {"a@m": True}}})
        project.ok("install", "a@m")
        before, other = project.switches(), Project(world.new_machine(), project.path)
        other.ok("sync")
        other.ok("verify")
        assert project.switches() == before

    def test_the_alias_is_no_plugin_and_is_on_only_while_its_plugin_is(self, masking):
        def aliases():
            found = [on for id, on in masking.switches().items() if "plugman-seed-" in id]
            is_guarded = masking.settings.exists() and "-suspended" in masking.settings.read_text()
            assert is_guarded == bool(found)
            return found

        assert aliases() == [True]
        for command in (["list"], ["import", "--local"], ["doctor"]):
            assert "plugman-seed-" not in masking.run(*command).text
        for off, on in (
            ("disable a", "enable a"),
            ("disable --local a", "enable --local a"),
            ("eject", "sync"),
        ):
            for command, expected in ((off, []), (on, [True])):
                masking.ok(*command.split())
                assert aliases() == expected, command
        masking.claude_cli("plugin", "disable", host_id(masking), "--scope", "local")
        for command, expected in (("sync", []), ("enable --local a", [True]), ("remove a", [])):
            masking.ok(*command.split())
            assert aliases() == expected, command

    @pytest.mark.parametrize(
        "ban", [{"enabledPlugins": {"a@m": False}}, {"blockedPlugins": [{"id": "a@m"}]}]
    )
    @pytest.mark.parametrize("trouble", ["untrusted", "stale lock", None])
    def test_a_ban_reaches_the_alias_even_if_nothing_syncs(self, world, masking, ban, trouble):
        image = image_of(world, masking)
        manage(world, image, ban)
        if trouble != "untrusted":
            trust(image)
        if trouble == "stale lock":
            image.want('"b@m" = "*"')

        said = check(image, image.settings, PATH=f"{world.launcher()}:/usr/bin:/bin")
        wait_until(lambda: not processes_of(image.machine))

        assert "a@m 1.0.0 is banned" in said or "still syncing" in said
        assert image.claude().names == []

    @pytest.mark.parametrize("forced", [True, False])
    def test_with_no_plugman_the_alias_follows_managed_settings(self, world, masking, forced):
        image, before = image_of(world, masking), masking.switches()
        manage(world, image, {"enabledPlugins": {"a@m": forced}})

        assert any("Run /reload-plugins" in each for each in start(image)[0])

        for command in ("verify", "sync"):
            masking.ok(command)
        assert (image.claude().names, guarded(image), told(image)) == ([], "", "")

        manage(world, image, {})
        assert "Run /reload-plugins" in guarded(image)
        assert image.claude().skills == ["a:v1-0-0"]
        assert masking.switches() == before

    def test_plain_print_mode_hears_of_a_suspension(self, world, masking):
        image = image_of(world, masking)
        image.machine.environment["PATH"] = "/usr/bin:/bin"
        manage(world, image, {"enabledPlugins": {"a@m": False}})
        (inside := image.path / "src").mkdir()
        assert "Run /reload-plugins" in printed(image.at(inside))[1]

    def test_the_home_that_found_a_ban_switches_the_alias_on_after_it(self, world, masking):
        image, other, before = *(image_of(world, masking) for _ in range(2)), masking.switches()
        manage(world, image, {"blockedPlugins": [{"id": "a@m"}]})
        image.run("sync")
        masking.ok("sync")
        assert other.claude().names == []
        assert "claude --settings" in told(other)

        manage(world, image, {})
        image.ok("sync")

        assert masking.switches() == before
        assert behaviour(image, root="envs") == behaviour(other, root="seed") == WORKS
        other.claude_cli("plugin", "disable", other.claude().plugins[0]["source"], "-s", "local")
        image.ok("sync")
        assert other.claude().names == []

    def test_the_guard_heeds_only_a_switch_of_the_published_id(self, world, masking):
        image, before = image_of(world, masking), masking.settings.read_bytes()
        (alias,) = (id for id in masking.switches() if "plugman-seed-" in id)
        for settings in (
            {"enabledPlugins": dict.fromkeys(["aa@m", "a@mm", "a@other"], False)},
            {"enabledPlugins": {"a@m": False, alias: True}},
            {"pluginConfigs": {"a@m": {"options": {}}}},
        ):
            manage(world, image, settings)
            assert (guarded(image), masking.settings.read_bytes()) == ("", before)

        folder = Path(image.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"])
        ban = {"enabledPlugins": {"a@m": False, f"a{alias}": False}}
        write(folder, {"managed-settings.json.bak": ban})
        assert guarded(image) == ""
        write(folder, {"managed-settings.d/10 bans.json": ban})
        edit(masking.settings, f'"{alias}":', f'"{alias}" :')
        assert "Run /reload-plugins" in guarded(image)

    def test_a_handler_of_the_user_s_beside_the_guard_stays(self, masking):
        settings, own = read_json(masking.settings), {"type": "command", "command": "true"}
        for group in settings["hooks"]["SessionStart"]:
            group["hooks"].append(own)
        write(masking.settings.parent, {masking.settings.name: settings})

        masking.ok("sync")
        assert masking.settings.read_text().count("readlink -f") == 1
        masking.ok("eject")
        groups = read_json(masking.settings)["hooks"]["SessionStart"]
        assert [group["hooks"] for group in groups] == [[own], [own]]

    @pytest.mark.parametrize("place", ["subfolder", "worktree"])
    @pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
    def test_the_guard_finds_the_main_checkout_s_settings(self, world, masking, place, shell):
        image, folder = image_of(world, masking), masking.path / "in here"
        masking.commit()
        masking.git(
            "worktree", "add", "--quiet", "--detach", folder
        ) if place == "worktree" else folder.mkdir()
        manage(world, image, {"enabledPlugins": {"a@m": False}})

        assert "Run /reload-plugins" in guarded(image, folder, shell=shell)
        assert [id for id in masking.switches() if id.endswith("-suspended")]

    def test_a_checkout_that_shares_the_settings_leaves_the_alias(self, world, masking):
        masking.commit()
        masking.git("clone", "--quiet", ".", world.folder / "second")
        second, before = masking.at(world.folder / "second"), masking.settings.read_bytes()
        write(second.path, {".claude/settings.local.json": Link(str(masking.settings))})
        second.ok("sync")
        assert masking.settings.read_bytes() == before

    def test_with_no_plugman_the_user_is_told_of_an_unmanaged_alias(self, world, masking):
        image = image_of(world, masking)
        (alias,) = (id for id in masking.switches() if "plugman-seed-" in id)
        for ids, is_told in ((["aa@m"], False), (["a@m"], True), (["a@m", alias], False)):
            manage(world, image, {"enabledPlugins": dict.fromkeys(ids, False)})
            assert ("Managed settings name" in told(image)) == is_told

    def test_a_mask_without_its_alias_verifies_and_gains_it(self, masking):
        before = masking.switches()
        earlier = {id: on for id, on in before.items() if "plugman-seed-" not in id}
        settings = read_json(masking.settings) | {"enabledPlugins": earlier}
        write(masking.settings.parent, {masking.settings.name: settings})
        masking.ok("verify", "--strict")
        masking.ok("sync")
        assert masking.switches() == before != earlier

    def test_only_a_seed_of_another_lock_is_told(self, world, market, masking):
        image = image_of(world, masking)
        assert told(image) == ""
        market.publish("b")
        masking.ok("install", "b@m")
        assert "`plugman seed build`" in told(image)


class TestProfiles:
    @pytest.fixture
    def work(self, world, market, project):
        market.publish("a")
        market.publish("b")
        project.ok("marketplace", "add", "-g", market.repo)
        return {"CLAUDE_CONFIG_DIR": str(world.new_folder("work"))}

    def test_a_global_change_names_the_other_profile(self, project, work):
        assert "profile" not in project.ok("install", "-g", "a@m").err
        assert "profile" not in project.ok("sync", "-g", env=work).err

        assert work["CLAUDE_CONFIG_DIR"] in project.ok("install", "-g", "b@m").err
        assert "`~/.claude`" in project.ok("remove", "-g", "a@m", env=work).err

    def test_each_gets_back_its_own_switches(self, project, work):
        settings = project.machine.claude_home / "settings.json"
        write(settings.parent, {settings.name: {"enabledPlugins": {"a@m": True}}})
        project.ok("install", "-g", "a@m")
        project.ok("sync", "-g", env=work)

        project.ok("remove", "-g", "a@m", env=work)
        project.ok("sync", "-g")

        assert read_json(settings) == {"enabledPlugins": {"a@m": True}}
        assert not (project.path / work["CLAUDE_CONFIG_DIR"] / "settings.json").exists()

    def test_a_home_each_keeps_them_apart(self, world, market, project, work):
        work["PLUGMAN_HOME"] = str(world.new_folder("plugman"))
        project.ok("install", "-g", "a@m")
        project.ok("marketplace", "add", "-g", market.repo, env=work)
        project.ok("install", "-g", "b@m", env=work)

        assert (project.claude().names, project.claude(env=work).names) == (["a"], ["b"])
