"""`--local`: one person's choices in a project, judged by git and the real Claude Code."""

import json
import shutil

import pytest

from support.files import hooks, write
from support.upstream import needs, plugin_files
from support.world import edit, set_policy

NAMES = "plugman.local.toml", "plugman.local.lock"


@pytest.fixture
def team(market, project):
    """The team has `app`, which needs `lib`."""
    market.release("lib", "1.0.0")
    market.stage("mine")
    market.publish("app", dependencies=["lib"])
    project.ok("install", "app@m")
    project.commit()
    return project


def personal(project):
    return [(project.path / n).read_bytes() if (project.path / n).exists() else None for n in NAMES]


def pull(world, project, *command):
    """A teammate runs the command, and their two files arrive."""
    teammate = world.teammate(project)
    teammate.ok(*command)
    for file in (teammate.manifest, teammate.lock):
        shutil.copy(file, project.path)


def test_a_personal_plugin_is_locked_reviewed_and_unseen_by_git(market, team):
    team.ok("install", "--local", "mine")
    assert team.claude().names == ["app", "lib", "mine"]
    assert team.git("status", "--porcelain") == ""
    assert [id for id, each in team.plugins().items() if each["personal"]] == ["mine@m"]

    market.release("lib", "2.0.0")
    market.publish("mine", "2.0.0", files={"hooks/hooks.json": hooks("echo new")})
    assert team.ok("sync").out == "Up to date: 3 plugins installed\n"
    assert "echo new" in team.fails("update", "--local").err
    team.ok("update", "--local", "--yes")
    assert team.claude().skills == ["app:v1-0-0", "lib:v1-0-0", "mine:v2-0-0"]
    assert team.ok("verify").out.splitlines()[-1].startswith("Verified 3 plugins")
    assert "mine@m" in team.ok("doctor").out

    assert "add `--local`" in team.fails("remove", "mine").err
    assert "leave out `--local`" in team.fails("update", "--local", "app").err
    team.ok("remove", "--local", "mine")
    assert team.claude().names == ["app", "lib"]
    assert team.git("status", "--porcelain") == ""


def test_the_team_s_commands_keep_personal_plugins_and_never_publish_them(market, team):
    team.ok("install", "--local", "mine")
    before = personal(team)
    market.release("lib", "2.0.0")
    market.publish("mine", "2.0.0")
    team.ok("update", "--yes")
    assert team.claude().skills == ["app:v1-0-0", "lib:v2-0-0", "mine:v1-0-0"]
    assert personal(team) == before

    team.ok("seed", "build", "seed")
    team.ok("mirror", "build", "mirror")
    outputs = [team.ok(*each).out for each in (["sbom"], ["diff"], ["lock", "--check", "--json"])]
    assert not any("mine" in each for each in (*outputs, team.lock.read_text()))
    assert not [*team.path.glob("seed/cache/*/mine"), *team.path.glob("mirror/**/mine*")]


def test_it_never_moves_the_team_s_pins(market, team):
    market.release("lib", "2.0.0")
    market.release("old", "1.0.0", dependencies=[needs("lib", "^1")])
    market.release("old", "2.0.0", dependencies=[needs("lib", "^2")])
    market.publish("new", dependencies=[needs("lib", "^2")])

    assert "the team locks lib@m 1.0.0" in team.fails("install", "--local", "new").err
    assert "the team locks lib@m 1.0.0" in team.fails("install", "--local", "lib@m@2").err
    assert personal(team) == [None, None]
    assert "lib@m" not in team.ok("install", "--local", "old").out
    team.ok("update", "--local", "--yes")
    assert team.claude().skills == ["app:v1-0-0", "lib:v1-0-0", "old:v1-0-0"]
    assert team.git("status", "--porcelain") == ""


def test_a_plugin_that_no_longer_fits_is_left_out_until_it_does(world, market, team):
    market.release("old", "1.0.0", dependencies=[needs("lib", "^1")])
    team.ok("install", "--local", "old", "mine")
    market.release("lib", "2.0.0")
    pull(world, team, "update", "--yes")

    for _ in range(2):
        assert "your own old@m is left out: old@m requires lib@m ^1" in team.ok("sync").err
    assert team.claude().skills == ["app:v1-0-0", "lib:v2-0-0", "mine:v1-0-0"]
    assert "old@m is left out" in team.ok("verify").text
    assert "old@m is left out" in team.run("doctor").out

    market.release("old", "2.0.0", dependencies=[needs("lib", "^2")])
    team.ok("install", "--local", "--yes")
    assert "old:v2-0-0" in team.claude().skills
    assert team.ok("sync").err == ""


def test_the_team_s_version_wins_while_it_has_the_same_plugin(world, market, team):
    team.ok("install", "--local", "mine@m@1")
    market.publish("mine", "2.0.0")
    pull(world, team, "install", "mine@m")
    assert "the team's mine@m 2.0.0 takes the place" in team.ok("sync").err
    assert "mine:v2-0-0" in team.claude().skills

    team.git("checkout", ".")
    team.ok("sync", "--offline")
    assert "mine:v1-0-0" in team.claude().skills


def test_it_outlives_the_team_s_dependency_and_marketplace(market, team):
    market.publish("mine", dependencies=["lib"])
    team.ok("install", "--local", "mine")
    assert "lib@m stays installed for you" in team.ok("remove", "app").err
    team.ok("marketplace", "remove", "m")
    team.ok("sync", "--offline")
    assert team.claude().names == ["lib", "mine"]


def test_a_name_that_the_team_uses_is_refused(world, team):
    world.market("other").publish("app")
    team.ok("marketplace", "add", "--local", "acme/other")
    assert "would share the name" in team.fails("install", "--local", "app@other").err
    assert team.git("status", "--porcelain") == ""


def test_switching_the_team_s_plugins(team):
    assert "app@m is off for you, because it needs" in team.ok("disable", "--local", "lib").err
    assert team.ok("sync").text == "Up to date: 2 plugins installed\n"
    assert team.claude().names == []
    team.ok("enable", "--local", "app")
    assert team.claude().names == ["app", "lib"]
    assert b"@m" not in personal(team)[0]

    assert "disabled for you instead" in team.ok("remove", "--local", "app").err
    assert not team.plugins()["app@m"]["enabled"]
    assert team.git("status", "--porcelain") == ""

    team.ok("disable", "app", "lib")
    team.ok("enable", "--local", "app")
    assert team.claude().names == ["app", "lib"]


def test_global_and_native_plugins_in_a_project_with_no_manifest(world, market):
    for name in ("on", "off", "native"):
        market.publish(name)
    here, elsewhere = world.project(), world.project()
    here.claude_cli("plugin", "marketplace", "add", market.url)
    here.claude_cli("plugin", "install", "native@m")
    here.ok("install", "--global", "on@m", "off@m")
    here.ok("disable", "--global", "off")
    market.publish("off", "2.0.0")

    assert "~ on@m disabled" in here.ok("disable", "--local", "on", "native").out
    assert here.claude().names == []
    assert "on:" not in here.ok("skills", "list").out
    here.ok("enable", "--local", "off")
    assert here.claude().skills == ["off:v1-0-0"]
    assert elsewhere.claude().names == ["native", "on"]
    assert here.ok("sync").out.startswith("Up to date")
    here.ok("verify")

    here.ok("enable", "--local", "on", "native")
    assert here.claude().names == ["native", "off", "on"]
    assert here.git("status", "--porcelain") == ""
    here.ok("eject")
    assert here.claude().names == ["native", "on"]


def test_rollback_takes_back_personal_and_team_changes_in_turn(team):
    team.ok("install", "--local", "mine")
    added = personal(team)
    team.ok("disable", "app")
    team.ok("disable", "--local", "mine")
    team.ok("rollback")
    team.ok("rollback")
    assert (personal(team), team.git("status", "--porcelain")) == (added, "")
    team.ok("rollback")
    assert (personal(team), team.claude().names) == ([None, None], ["app", "lib"])


def test_files_that_git_tracks_are_not_the_user_s(world, team):
    team.ok("install", "--local", "mine")
    team.git("add", "--force", *NAMES)
    team.commit()
    clone = world.project(machine=world.new_machine(), in_git=False)
    clone.git("clone", "--quiet", team.path, ".")

    assert "git tracks `plugman.local.toml`" in clone.ok("sync").err
    assert clone.claude().names == ["app", "lib"]
    assert "git rm --cached" in clone.fails("disable", "--local", "app").err


def test_policy_wins(world, team):
    team.ok("disable", "--local", "app")
    policy = world.folder / "policy.json"
    policy.write_text(json.dumps({"enabledPlugins": {"app@m": True, "mine@m": False}}))
    team.machine.environment["PLUGMAN_POLICY"] = str(policy)

    assert "app@m is on, though" in team.ok("sync").err
    assert team.claude().names == ["app", "lib"]
    team.ok("enable", "--local", "app")
    assert "may not be disabled" in team.fails("disable", "--local", "lib").err
    assert "policy forbids" in team.fails("install", "--local", "mine").err


def test_a_changed_personal_folder_does_not_hold_up_the_team(world, team):
    folder = world.new_folder("draft")
    write(folder, plugin_files("draft"))
    team.ok("install", "--local", folder)
    write(folder, {"README.md": "more"})
    assert "run `plugman install --local`" in team.ok("sync").err
    team.ok("verify")
    team.ok("install", "--local")
    assert team.ok("sync").err == ""


def test_a_file_that_is_written_by_hand(team):
    team.ok("sync")
    file = team.path / NAMES[0]
    file.write_text('[plugins]\n"app@m" = { enabled = false }\n"mine@m" = "*"\n')
    result = team.ok("sync")
    assert "~ app@m disabled" in result.out
    assert "your own mine@m is left out" in result.err
    assert team.git("status", "--porcelain") == ""

    edit(file, "[plugins]", "hosts = []\n[plugins]")
    assert "`hosts` cannot be set in `plugman.local.toml`" in team.fails("sync").err
    assert "`hosts` cannot be set" in team.fails("verify").text
    assert "`hosts` cannot be set" in team.fails("doctor").text
    team.ok("lock", "--check")
    assert team.run("enable", "--local", "--global", "app").code == 2


def test_a_personal_plugin_from_an_address(world, team):
    repo = world.repo("solo")
    repo.publish("solo")
    team.ok("install", "--local", repo.repo)
    assert team.claude().names == ["app", "lib", "solo"]
    assert team.git("status", "--porcelain") == ""

    repo.publish("solo", "2.0.0")
    team.ok("update", "--local", "--yes")
    assert "solo:v2-0-0" in team.claude().skills
    team.ok("remove", "--local", "solo")
    assert team.claude().names == ["app", "lib"]


def test_a_personal_plugin_from_a_folder(world, team):
    write(folder := world.new_folder("solo"), plugin_files("solo"))
    team.ok("install", "--local", folder)
    assert team.claude().names == ["app", "lib", "solo"]
    assert team.git("status", "--porcelain") == ""
    assert team.ok("sync").out == "Up to date: 3 plugins installed\n"


@pytest.mark.parametrize("host", ["codex", "agents-skills", "copilot"])
def test_it_names_a_host_that_goes_on_loading_a_global_plugin(market, team, host):
    team.ok("marketplace", "add", "--global", market.repo)
    team.ok("install", "--global", "mine@m")
    assert "warning" not in team.ok("disable", "--local", "mine").err
    manifest = team.machine.plugman_home / "global/plugman.toml"
    manifest.write_text(f'hosts = ["claude", "{host}"]\n{manifest.read_text()}')

    said = team.ok("disable", "--local", "mine").err

    assert f"the host `{host}` still loads your global mine here" in said


def test_a_plugin_that_comes_back_disabled_names_the_command_that_enables_it(team):
    team.ok("disable", "--local", "app")
    team.ok("remove", "app")
    team.git("checkout", "--", ".")
    assert "`plugman enable --local app@m` turns it on" in team.ok("sync").out


def test_enabling_ones_own_plugin_leaves_a_key_only_where_it_starts_off(market, team):
    market.publish("lazy", defaultEnabled=False)
    team.ok("install", "--local", "mine", "lazy")
    team.ok("disable", "--local", "mine")
    team.ok("enable", "--local", "mine", "lazy")
    assert personal(team)[0].endswith(b'{ version = "*", enabled = true }\n"mine@m" = "*"\n')
    assert all(each["enabled"] for each in team.plugins().values())
    assert team.ok("why", "mine").out == "plugman.local.toml -> mine@m 1.0.0\n"


@pytest.mark.parametrize("layer", [[], ["--local"]])
def test_installing_a_disabled_plugin_of_the_team_turns_it_on_for_oneself(team, layer):
    team.ok("disable", "app", *layer)
    assert team.ok("install", "--local", "app").out.startswith("~ app@m enabled\n")


@pytest.mark.parametrize("layer", [[], ["--local"]])
def test_installing_a_plugin_that_stays_disabled_says_what_turns_it_on(team, layer):
    team.ok("install", "mine", *layer)
    team.ok("disable", "mine", *layer)
    command = ["enable", *layer, "mine@m"]
    note = f"note: mine@m is disabled; `plugman {' '.join(command)}` turns it on\n"
    assert team.ok("install", "mine", *layer).err == note
    assert team.ok(*command).out.startswith("~ mine@m enabled\n")


def test_the_teams_switch_says_when_ones_own_still_holds(team):
    team.ok("disable", "--local", "app")
    assert "run `plugman enable --local app@m`" in team.ok("enable", "app").err


def test_include_undoes_ones_own_exclusion_and_nothing_else(market, project):
    market.publish("a", files={"commands/x.md": "x", "commands/y.md": "y"})
    project.ok("install", "a")
    assert (
        project.ok("install", "--local", "a", "--exclude=commands/x", "--exclude=commands/y").err
        == ""
    )
    project.ok("install", "--local", "a", "--include", "commands/y")
    assert [each.name for each in project.folder_of("a@m").glob("commands/*")] == ["y.md"]
    assert "the team locks" in project.fails("install", "--local", "a", "--include", "skills").err


def test_a_conflict_names_the_personal_manifest(market, team):
    market.publish("picky", dependencies=[{"name": "lib", "version": "^2"}])
    assert "(plugman.local.toml -> picky@m)" in team.fails("install", "--local", "picky").err
    error = team.fails("install", "--local", "mine@m@^9").err
    assert "plugman.local.toml requires mine@m ^9" in error
    assert "`plugman install --local 'mine@m@*'`" in error


@pytest.mark.parametrize("ban", [{"id": "app@m"}, {"id": "lib@m", "versions": "<2"}])
def test_a_personal_command_advises_the_team_s_command_for_the_team_s_ban(market, team, ban):
    market.release("lib", "2.0.0")
    set_policy(team, blockedPlugins=[ban])
    hint = team.ok("install", "--local", "mine").err.partition("hint:")[2]
    assert "--local" not in hint
    team.ok(*hint.split("`")[1].split()[1:])
    team.ok("sync")
