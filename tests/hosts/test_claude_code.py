"""The hand-off, judged by what the real Claude Code loads."""

import shutil
import subprocess

import pytest

from support.files import Executable, Link, hooks, read_json, write
from support.upstream import needs
from support.world import PLUGMAN


@pytest.fixture
def versions(market):
    for version in ("1.0.0", "2.0.0", "3.0.0"):
        market.release("a", version)


def own_id(project, name):
    (id,) = (id for id, on in project.switches().items() if on and id.startswith(f"{name}@"))
    return id


def data_folder(project, id):
    return project.machine.claude_home / "plugins/data" / id.replace("@", "-")


@pytest.mark.usefixtures("versions")
def test_two_projects_and_the_user_hold_three_versions_at_once(world, market):
    one, two, bare = world.project(market), world.project(market), world.project()
    one.ok("install", "a@m@1")
    bare.ok("marketplace", "add", "-g", market.repo)
    bare.ok("install", "-g", "a@m")
    two.ok("install", "a@m@2")

    assert one.claude().skills == ["a:v1-0-0"]
    assert two.claude().skills == ["a:v2-0-0"]
    assert bare.claude().skills == ["a:v3-0-0"]
    assert not bare.manifest.exists()
    assert own_id(one, "a") in one.claude_cli("plugin", "list", "--json")


@pytest.mark.needs("sh")
def test_hooks_run_from_the_working_copy(market, project):
    script = Executable('#!/bin/sh\necho ran > "$CLAUDE_PROJECT_DIR/proof"\n')
    files = {"go.sh": script, "hooks/hooks.json": hooks("${CLAUDE_PLUGIN_ROOT}/go.sh")}
    market.publish("a", files=files)

    project.ok("install", "a@m")
    assert not (project.path / "proof").exists()
    project.claude(run_code=True)

    assert (project.path / "proof").read_text() == "ran\n"


def test_masking_a_dependency_does_not_drop_the_user_s_other_plugins(world, market, project):
    market.release("lib", "1.0.0")
    market.release("lib", "2.0.0")
    market.publish("app", dependencies=[needs("lib", "^2")])
    project.ok("marketplace", "add", "-g", market.repo)
    project.ok("install", "-g", "app@m")

    project.ok("install", "lib@m@1")

    assert project.claude().skills == ["app:v1-0-0", "lib:v1-0-0"]


@pytest.mark.usefixtures("versions")
@pytest.mark.parametrize(("theirs", "ours"), [("user", []), ("local", []), ("user", ["--global"])])
def test_a_copy_from_the_host_s_own_installer_is_masked_until_remove(market, project, theirs, ours):
    market.publish("unrelated")
    project.claude_cli("plugin", "marketplace", "add", market.repo)
    project.claude_cli("plugin", "install", "a@m", "--scope", theirs)
    project.claude_cli("plugin", "install", "unrelated@m")
    user_settings = project.machine.claude_home / "settings.json"
    before = user_settings.read_bytes(), project.switches()

    project.ok("install", "a@m@1", *ours)
    project.ok("sync", *ours)
    assert project.claude().skills == ["a:v1-0-0", "unrelated:v1-0-0"]

    project.ok("remove", "a@m", *ours)
    assert project.claude().skills == ["a:v3-0-0", "unrelated:v1-0-0"]
    assert (user_settings.read_bytes(), project.switches()) == before


@pytest.mark.needs("modes")
@pytest.mark.parametrize(
    "settings",
    [
        '{\n\t"z": {"odd": [1.50,  2e3], "s": "\\u00e9é"},\n\t"enabledPlugins": {"x@y": true},\n\t"a": 1\n}',
        '\ufeff{\r\n    "permissions": { "allow": ["Bash"] }\r\n}\r\n',
        '{"enabledPlugins":{}}',
    ],
)
def test_settings_come_back_exactly_as_the_user_wrote_them(market, project, settings):
    market.publish("a")
    write(project.path, {".claude/settings.local.json": settings})
    project.settings.chmod(0o600)

    project.ok("install", "a@m")
    assert own_id(project, "a")
    project.ok("eject")

    assert project.settings.read_bytes() == settings.encode()
    assert project.settings.stat().st_mode & 0o777 == 0o600


def test_settings_that_the_user_links_in_are_followed(world, market, project):
    market.publish("a")
    write(dotfiles := world.new_folder("dotfiles"), {"settings.json": "{}"})
    write(project.path, {".claude/settings.local.json": Link(str(dotfiles / "settings.json"))})

    project.ok("install", "a@m")

    assert project.settings.is_symlink()
    assert own_id(project, "a") in read_json(dotfiles / "settings.json")["enabledPlugins"]


def test_sync_restores_keys_that_another_program_dropped(market, project):
    market.publish("a")
    project.ok("install", "a@m")
    project.settings.write_text('{"model": "kept"}')
    (project.machine.claude_home / "plugins/known_marketplaces.json").write_text("{}")

    assert {p["code"] for p in project.fails("verify", "--json").json["problems"]} == {"host"}
    project.ok("sync")

    assert project.claude().names == ["a"]
    assert read_json(project.settings)["model"] == "kept"


def test_installs_at_the_same_time_lose_nothing(market, project):
    for name in "abcd":
        market.stage(name)
    market.commit()
    environment = project.machine.variables()

    running = [
        subprocess.Popen([*PLUGMAN, "install", "-q", name], cwd=project.path, env=environment)
        for name in "abcd"
    ]

    assert [each.wait() for each in running] == [0] * 4
    assert project.claude().names == list("abcd")


def test_the_host_s_folders_can_be_moved_by_its_variables(world, market, project):
    market.publish("a")
    project.machine.environment = {
        "CLAUDE_CONFIG_DIR": str(world.new_folder("config")),
        "CLAUDE_CODE_PLUGIN_CACHE_DIR": str(world.new_folder("plugins")),
    }

    project.ok("install", "a@m")

    assert not project.machine.claude_home.exists()
    assert project.claude().names == ["a"]


class TestDataAndOptions:
    @pytest.fixture
    def used(self, market, project):
        """The user has been running `a` from the host's own installer."""
        market.publish("a")
        known = {"m": {"source": market.source, "installLocation": "", "lastUpdated": "2026"}}
        state = {
            "plugins/known_marketplaces.json": known,
            "plugins/data/a-m/notes": "mine",
            "settings.json": {"pluginConfigs": {"a@m": {"options": {"team": "red"}}}},
            ".credentials.json": {"pluginSecrets": {"a@m": {"token": "hush"}}},
        }
        write(project.machine.claude_home, state)
        return project

    def belongings(self, project):
        id, home = own_id(project, "a"), project.machine.claude_home
        notes = data_folder(project, id) / "notes"
        return [
            notes.read_text() if notes.exists() else None,
            read_json(home / "settings.json")["pluginConfigs"].get(id),
            read_json(home / ".credentials.json")["pluginSecrets"].get(id),
        ]

    CARRIED = ("mine", {"options": {"team": "red"}}, {"token": "hush"})

    def test_follow_a_takeover_and_a_move_of_the_project(self, world, used):
        used.ok("install", "a@m")
        assert self.belongings(used) == [*self.CARRIED]
        assert (data_folder(used, "a@m") / "notes").read_text() == "mine"
        (data_folder(used, own_id(used, "a")) / "notes").write_text("newer")

        moved = used.at(shutil.move(used.path, world.folder / "moved"))
        moved.ok("sync")

        assert self.belongings(moved) == ["newer", *self.CARRIED[1:]]
        assert moved.claude().names == ["a"]
        moved.ok("remove", "a")
        assert moved.switches() == {}

    def test_never_reach_a_plugin_of_the_same_name_from_another_source(self, world, used):
        impostor = world.market("m", repo="evil/m")
        impostor.publish("a")
        other = world.project(impostor)
        other.ok("install", "a@m")
        assert self.belongings(other) == [None] * 3

        used.ok("install", "a@m")
        honest = used.manifest.read_text()
        used.manifest.write_text(honest.replace("acme/m", "evil/m"))
        used.ok("lock")
        used.ok("sync")
        assert self.belongings(used) == [None] * 3

        used.manifest.write_text(honest)
        used.ok("lock")
        used.ok("sync")
        assert self.belongings(used) == [*self.CARRIED]


@pytest.mark.usefixtures("versions")
@pytest.mark.needs("inheritance")
class TestWorktreesAndNestedProjects:
    def guest(self, world, project, kind):
        project.commit()
        if kind == "worktree":
            project.git("worktree", "add", "--quiet", world.folder / "linked")
            return project.at(world.folder / "linked")
        write(project.path, {"sub/plugman.toml": project.manifest.read_text()})
        return project.at("sub")

    @pytest.mark.parametrize("kind", ["worktree", "nested"])
    def test_each_has_its_own_set_and_none_loads_twice(self, world, market, project, kind):
        market.publish("main-only")
        project.ok("install", "a@m@1", "main-only")
        before = project.settings.read_bytes(), project.plugins()
        guest = self.guest(world, project, kind)
        assert "plain `claude`" not in guest.ok("install").err
        guest.ok("remove", "main-only")

        assert "plugman run claude" in guest.ok("install", "a@m@2").err

        assert (project.settings.read_bytes(), project.plugins()) == before
        assert guest.claude().skills == ["a:v1-0-0", "main-only:v1-0-0"]
        assert guest.run_claude().skills == ["a:v2-0-0"]
        guest.ok("verify")

    @pytest.mark.parametrize("kind", ["worktree", "nested"])
    def test_a_guest_that_came_first_gives_way_to_the_main_checkout(self, world, project, kind):
        guest = self.guest(world, project, kind)
        guest.ok("install", "a@m@2")
        assert guest.claude().skills == ["a:v2-0-0"]

        project.ok("install", "a@m@1")

        assert guest.claude().skills == ["a:v1-0-0"]
        assert "plugman run claude" in guest.ok("sync").err
        assert guest.run_claude().skills == ["a:v2-0-0"]


@pytest.mark.needs("sh")
def test_run_syncs_first_and_passes_arguments_and_status_on(world, market, project):
    market.publish("a")
    project.want('"a@m" = "*"')
    project.ok("lock")
    write(
        tools := world.new_folder("bin"), {"claude": Executable('#!/bin/sh\necho "$@"; exit 7\n')}
    )
    write(project.path, {"mine.json": {"env": {"TOKEN": "hush"}}})
    path = {"PATH": f"{tools}:{project.machine.variables()['PATH']}"}

    result = project.run("run", "claude", "--verbose", "--settings=mine.json", "hi", env=path)

    flag, settings, *rest = result.out.split()
    assert (result.code, flag, rest) == (7, "--settings", ["--verbose", "hi"])
    assert read_json(settings)["env"]["TOKEN"] == "hush"
    assert read_json(settings)["enabledPlugins"][own_id(project, "a")] is True
    assert "+ a@m 1.0.0" in result.err
