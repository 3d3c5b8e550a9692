"""The start-up check: whoever starts Claude Code gets the locked set, or is told."""

import json
import os
import shutil
import subprocess
import time

import pytest
from filelock import FileLock

from plugman.hosts.claude.start_hook import LOCAL_SCRIPT, TEAM_SCRIPT
from plugman.system.text import FALSE_WORDS
from support.faults import host_view, processes_of, sabotaged
from support.files import Executable, read_json, write
from support.mirrors import together
from support.starts import check, command_in, patient_check, printed, start
from support.terminal import claude_in_terminal, trust
from support.tools import ROOT, require
from support.waiting import wait_until
from support.world import PLUGMAN, Project, edit

pytestmark = pytest.mark.needs("sh")

BARE_PATH = "/usr/bin:/bin"
RELOAD = "Run /reload-plugins to use them."


@pytest.fixture
def author(market, project):
    """A repository that is set up, with `a` on its branch `old`, and `a` and `b` on `main`."""
    market.stage("b")
    market.publish("a")
    project.ok("init")
    project.ok("install", "a@m")
    project.commit()
    project.git("branch", "old")
    project.ok("install", "b@m")
    project.commit()
    return project


def clone(world, author, branch="main"):
    copy = Project(world.new_machine(), world.new_folder("clone"))
    copy.git("clone", "--quiet", f"--branch={branch}", author.path, ".")
    copy.machine.environment["PATH"] = f"{world.launcher()}:{BARE_PATH}"
    return copy


def pulled_and_forgot(world, author):
    teammate = clone(world, author, "old")
    teammate.ok("sync")
    teammate.git("merge", "--quiet", "origin/main")
    return teammate


def no_plugman(world, author):
    teammate = clone(world, author)
    teammate.machine.environment["PATH"] = BARE_PATH
    return teammate


def worktree(world, author):
    teammate = clone(world, author, "old")
    teammate.ok("sync")
    other = teammate.at(world.new_folder("worktree"))
    teammate.git("worktree", "add", "--quiet", other.path, "origin/main")
    return other


def offline(world, author):
    teammate = pulled_and_forgot(world, author)
    subprocess.run(["rm", "-r", world.served, teammate.machine.plugman_home / "git"], check=True)
    return teammate


# What is said, and what the next start loads.
CASES = {
    "pulled and forgot": (pulled_and_forgot, f"{RELOAD} + b@m", ["a", "b"]),
    "fresh clone": (clone, f"{RELOAD} + a@m", ["a", "b"]),
    "no plugman": (no_plugman, "Install plugman with pipx", []),
    "worktree": (worktree, "run `plugman run claude`", ["a"]),
    "offline": (offline, "To try again, run `plugman sync`", ["a"]),
}


def outcome(project, said, expected):
    """On a busy machine the hook may return before its sync does."""
    if "still syncing" in said:
        project.run("sync")
    else:
        assert expected in " ".join(said.split())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sample(3)
def test_in_print_mode(world, author, case):
    setting, expected, names = CASES[case]
    teammate = setting(world, author)
    trust(teammate)
    answer, said = printed(teammate)
    assert (answer, said.count("SessionEnd hook")) == ("ok\n", 1)
    outcome(teammate, said, expected.replace(RELOAD, "This run may have had the earlier ones."))
    assert "/reload-plugins" not in said or case == "no plugman"
    assert teammate.claude().names == names


def test_an_untrusted_clone_is_told_beside_json_output_and_only_until_it_syncs(world, author):
    stranger = clone(world, author)
    answer, said = printed(stranger, "--output-format", "json")
    assert json.loads(answer)["result"] == "ok"
    assert "neither synced" in said or "still syncing" in said
    stranger.ok("sync")
    assert printed(stranger, "--continue") == ("ok\n", "")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sample(2)
def test_in_a_terminal(world, author, case):
    setting, expected, names = CASES[case]
    teammate = setting(world, author)
    with claude_in_terminal(teammate) as screen:
        screen.choose("Yes, I trust this")
        outcome(teammate, screen.wait_for("says:"), expected)
        if "b" in names:
            screen.type("/reload-plugins")
            screen.press("Enter")
            screen.wait_for("Reloaded")
            screen.type("/b:")
            screen.wait_for("b:v1-0-0")
    assert teammate.claude().names == names


def test_with_nothing_to_do_three_hooks_are_silent_and_run_one_check(author):
    author.ok("marketplace", "add", "acme/m", "--global")
    author.ok("install", "a@m", "--global")
    author.ok("sync")
    for folder in (".", ".claude", "."):
        said, loaded = start(author.at(folder))
        assert (said, loaded.names) == (["", ""], ["a", "b"])
    assert len(list(author.machine.claude_home.glob("session-env/*/plugman-checked-*"))) == 3
    for _ in range(5):
        time.sleep(0.05)
        result = sabotaged(author, "trace", 0, "hook", "session-start")
        seen = json.loads(result.err.splitlines()[-1])
        if not seen["programs"]:
            break
    assert (result.out, seen["programs"]) == ("", [])
    assert not {"click", "subprocess", "plugman.context"}.intersection(seen["modules"])


def test_plugman_run_is_not_told_to_use_plugman_run(world, author):
    other = worktree(world, author)
    other.machine.environment["PATH"] += f":{os.path.dirname(require('claude'))}"
    said, loaded = start(other, *PLUGMAN, "run", "claude")
    assert (said, loaded.names) == ([""], ["a", "b"])


def test_a_folder_that_is_neither_synced_nor_trusted_is_only_told(world, author):
    stranger = clone(world, author)
    trust(stranger.at(world.folder))
    assert "neither synced" in patient_check(stranger)
    assert not list(stranger.machine.plugman_home.glob("envs/*"))


def test_a_folder_cannot_claim_to_be_a_worktree(world, author):
    folder = author.at(world.new_folder("download"))
    files = {file.name: file.read_text() for file in (author.manifest, author.lock)}
    write(folder.path, {**files, ".git/HEAD": "", ".git/commondir": str(author.path / ".git")})
    assert "neither synced" in patient_check(folder, author.settings)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_desktop_start_has_neither_path_nor_plugman_home(world, author, shell):
    teammate = pulled_and_forgot(world, author)
    said = check(teammate, shell=require(shell), PATH=BARE_PATH, PLUGMAN_HOME=None)
    outcome(teammate, said, "+ b@m")
    assert not (teammate.machine.home / ".local").exists()
    teammate.ok("verify")


def test_one_settings_file_serves_a_machine_and_its_container(world, author):
    container, command = Project(world.new_machine(), author.path), command_in(author.settings)
    container.ok("sync")
    assert command_in(author.settings) == command
    assert str(world.folder) not in command
    assert patient_check(container, PATH=BARE_PATH) == patient_check(author, PATH=BARE_PATH) == ""


def test_no_program_or_module_of_the_project_is_run(world, author):
    teammate = clone(world, author)
    mark = world.folder / "ran"
    script, module = Executable(f"#!/bin/sh\n: > {mark}\n"), f"open({str(mark)!r}, 'w')"
    write(teammate.path, {"plugman": script, "bin/plugman": script, "json.py": module})
    write(teammate.path, dict.fromkeys(["sh", "sed", "tr", "bin/sed", "bin/tr"], script))
    variables = {"PATH": f".::bin:{teammate.path}/bin:{BARE_PATH}", "PYTHONPATH": "."}
    assert "Install plugman" in check(teammate, **variables)
    teammate.ok("sync")
    teammate.git("checkout", "--quiet", "old")
    outcome(teammate, check(teammate, **variables), "- b@m")
    assert not mark.exists()


def test_a_slow_sync_goes_on_after_the_start(world, author):
    teammate = clone(world, author)
    trust(teammate)
    gate, slow = world.folder / "gate", world.new_folder("slow")
    wait = f"for n in $(seq 600); do [ -e {gate} ] || sleep 0.1; done"
    write(slow, {"git": Executable(f'#!/bin/sh\n{wait}\nexec {require("git")} "$@"\n')})
    assert "still syncing" in check(teammate, PATH=f"{slow}:{teammate.machine.environment['PATH']}")
    gate.touch()
    wait_until(lambda: sorted(host_view(teammate)) == ["a", "b"])
    teammate.ok("sync")


@pytest.mark.parametrize("fault", ["stale lock", "conflict", "policy", "settings"])
def test_a_failure_is_told_and_changes_nothing(world, author, fault):
    teammate, variables = pulled_and_forgot(world, author), {}
    if fault == "stale lock":
        teammate.want('"c@m" = "*"')
    elif fault == "conflict":
        teammate.lock.write_text(f"<<<<<<< ours\n{teammate.lock.read_text()}=======\n>>>>>>> x\n")
    elif fault == "policy":
        rule = {"blockedMarketplaces": [{"source": "github", "repo": "acme/m"}]}
        write(world.folder, {"policy.json": rule})
        variables = {"PLUGMAN_POLICY": str(world.folder / "policy.json")}
    else:
        teammate.settings.write_text("{ // mine\n")
    before, said = teammate.state(), patient_check(teammate, **variables)
    assert "could not sync" in said
    assert teammate.run("sync", env=variables).err.splitlines()[0] in said
    # The one change that outlasts a failure is to unload what policy forbids.
    assert teammate.state() == ((before[0], {}) if fault == "policy" else before)


def test_a_plugin_s_text_stays_text_and_its_code_does_not_run(world, market, author):
    text = f'touch {world.folder}/ran # \x1b[2J\n"}},{{"continue": false'
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": text}]}]}}
    market.publish("c", files={"hooks/hooks.json": hooks})
    teammate = clone(world, author)
    teammate.ok("sync")
    author.ok("install", "c@m")
    author.commit()
    teammate.git("pull", "--quiet")
    said = check(teammate)
    outcome(teammate, said, r"\x1b[2J\n")
    assert "\x1b" not in said
    assert not (world.folder / "ran").exists()


def test_it_can_be_turned_off(world, author):
    teammate = pulled_and_forgot(world, author)
    assert patient_check(teammate, PLUGMAN_AUTO_SYNC="0") == ""
    write(teammate.machine.plugman_home, {"config.toml": "auto-sync = false\n"})
    assert patient_check(teammate) == ""
    assert sorted(host_view(teammate)) == ["a"]
    assert "must be on or off" in check(teammate, PLUGMAN_AUTO_SYNC="perhaps")
    without = no_plugman(world, author)
    for word in (*FALSE_WORDS, " False "):
        assert check(without, PLUGMAN_AUTO_SYNC=word) == ""
    assert "Install plugman" in check(without, PLUGMAN_AUTO_SYNC="true")


def test_a_project_without_the_hook_verifies_and_gains_it(world, author):
    teammate = clone(world, author)
    teammate.ok("sync", env={"PLUGMAN_AUTO_SYNC": "0"})
    assert "hooks" not in read_json(teammate.settings)
    teammate.ok("verify", "--strict")
    teammate.ok("sync")
    assert patient_check(teammate, teammate.settings) == ""


def test_another_version_s_hooks_are_replaced(author):
    shared, current = author.path / ".claude/settings.json", read_json(author.settings)["hooks"]
    earlier = {"type": "command", "command": '"$d/plugman" hook session-start 2>/dev/null'}
    for path in (shared, author.settings):
        hooks = {"SessionStart": [{"hooks": [earlier]}]}
        write(path.parent, {path.name: read_json(path) | {"hooks": hooks}})
    author.ok("sync")
    assert read_json(author.settings)["hooks"] == current
    author.ok("init")
    assert read_json(shared)["hooks"] == current


def test_the_hook_that_0_2_committed_works_beside_the_new_one_until_init(world, author):
    settings = read_json(ROOT / "tests/data/settings-0.2.json")
    write(author.path, {".claude/settings.json": settings, TEAM_SCRIPT: None})
    author.commit()
    assert len(command_in(author.path / ".claude/settings.json")) > 1000
    trust(teammate := clone(world, author))
    outcome(teammate, check(teammate), "+ b@m")

    teammate.want('"c@m" = "*"')
    said = printed(teammate)[1]
    assert said.count("could not sync") + said.count("still syncing") == 1

    assert author.ok("init", "--json").json["added"]["start_hook"]
    assert read_json(author.path / ".claude/settings.json") == {
        "hooks": read_json(author.settings)["hooks"]
    }
    assert (author.path / TEAM_SCRIPT).exists()


def test_no_hook_is_too_long_to_read(world, author):
    author.ok("marketplace", "add", "acme/m", "--global")
    author.ok("install", "a@m", "--global")
    author.ok("seed", "build", world.folder / "seed")
    commands = [
        handler["command"]
        for path in world.folder.rglob("settings*.json")
        for groups in read_json(path)["hooks"].values()
        for group in groups
        for handler in group["hooks"]
    ]
    assert len(commands) == 8, "two each in the team's, the local, the user's and the seed's file"
    for path in [*author.path.glob(".git/hooks/post-*"), author.path / TEAM_SCRIPT]:
        commands += path.read_text().splitlines()
    assert max(map(len, commands)) <= 300


def test_the_script_is_checked_out_with_lf_and_only_the_team_s_is_committed(world, author):
    copy = Project(world.new_machine(), world.new_folder("clone"))
    copy.git("clone", "--quiet", "--config=core.autocrlf=true", author.path, ".")
    assert b"\r\n" in copy.lock.read_bytes()
    assert [each.name for each in copy.path.glob(".claude/*.sh")] == ["plugman-hook.sh"]
    assert "Install plugman" in check(copy, PATH=BARE_PATH)


def test_a_container_without_plugman_is_told_though_the_team_has_no_hook(world, market, project):
    market.publish("a")
    project.ok("install", "a@m")
    container = Project(world.new_machine(), project.path)
    assert "Install plugman" in check(container, project.settings, PATH=BARE_PATH)
    project.ok("eject")
    assert not (project.path / ".claude").exists()


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_the_user_s_hook_runs_nothing_of_a_clone_s(world, author, shell):
    author.ok("marketplace", "add", "acme/m", "--global")
    author.ok("install", "a@m", "--global")
    stranger, mark = clone(world, author), world.folder / "ran"
    script = Executable(f"#!/bin/sh\n: > {mark}\n")
    write(stranger.path, dict.fromkeys([TEAM_SCRIPT, "plugman", "bin/plugman"], script))
    stranger.manifest.unlink()
    settings = author.machine.claude_home / "settings.json"
    assert check(stranger, settings, shell, PATH=f".::bin:{stranger.path}/bin:{BARE_PATH}") == ""
    assert not mark.exists()


def test_a_forked_session_is_checked(world, author):
    assert printed(author) == ("ok\n", "")
    author.git("-c", "core.hooksPath=none", "checkout", "--quiet", "old")
    outcome(author, printed(author, "--continue", "--fork-session")[1], "- b@m")


def test_settings_that_lost_their_plugins_are_put_right(author):
    author.settings.unlink()
    outcome(author, check(author), "Run /reload-plugins")
    assert sorted(host_view(author)) == ["a", "b"]


def test_it_outlasts_an_empty_lock(author):
    author.ok("remove", "a", "b")
    author.git("-c", "core.hooksPath=none", "checkout", "--quiet", ".")
    outcome(author, check(author, author.settings), "+ a@m")


def test_the_global_set_is_checked_in_any_folder(world, market):
    market.publish("a")
    anywhere = world.project(in_git=False)
    anywhere.ok("marketplace", "add", "acme/m", "--global")
    anywhere.ok("install", "a@m", "--global")
    settings = anywhere.machine.claude_home / "settings.json"
    assert patient_check(anywhere, settings) == ""
    edit(anywhere.machine.plugman_home / "global/plugman.toml", '"*"', "{ enabled = false }")
    outcome(anywhere, check(anywhere, settings), "synced your global plugins")
    anywhere.ok("eject", "--global")
    assert not settings.exists()


def test_a_desktop_start_in_the_home_folder_warns_of_the_global_set(world, market):
    market.publish("a")
    write(world.folder, {"policy.json": {}})
    user = world.project()
    user.machine.environment["PLUGMAN_POLICY"] = str(world.folder / "policy.json")
    user.ok("marketplace", "add", "acme/m", "--global")
    user.ok("install", "a@m", "--global")
    write(world.folder, {"policy.json": {"blockedPlugins": [{"id": "a@m", "reason": "it leaks"}]}})
    at_home, settings = user.at(user.machine.home), user.machine.claude_home / "settings.json"
    for _ in range(3):
        assert "it leaks" in patient_check(at_home, settings, PLUGMAN_HOME=None)


def test_eject_takes_it_away_and_it_stays_away(world, author):
    teammate = clone(world, author)
    mine = '{\n  "hooks": {\n    "Stop": []\n  }\n}\n'
    write(teammate.path, {".claude/settings.local.json": mine})
    trust(teammate)
    teammate.ok("sync")
    teammate.ok("eject")
    teammate.ok("cache", "prune")
    assert patient_check(teammate) == ""
    assert teammate.settings.read_text() == mine
    teammate.ok("sync")
    teammate.git("checkout", "--quiet", "old")
    outcome(teammate, check(teammate), "- b@m")


def test_a_banned_plugin_is_unloaded_and_every_start_says_why(world, author):
    write(world.folder, {"policy.json": {"blockedPlugins": [{"id": "b@m", "reason": "it leaks"}]}})
    author.machine.environment["PLUGMAN_POLICY"] = str(world.folder / "policy.json")
    for _ in range(4):
        outcome(author, check(author), "it leaks")
    assert sorted(host_view(author)) == ["a"]


@pytest.mark.parametrize("place", ["root", "subfolder", "worktree"])
def test_a_ban_reaches_a_branch_with_no_manifest(world, author, place):
    author.git("checkout", "--quiet", "-b", "bare")
    author.git("rm", "--quiet", author.manifest, author.lock)
    author.commit()
    here = author.at(".claude" if place == "subfolder" else ".")
    if place == "worktree":
        here = author.at(world.new_folder("worktree"))
        author.git("-c", "core.hooksPath=none", "worktree", "add", "--detach", here.path)
    write(world.folder, {"policy.json": {"blockedPlugins": [{"id": "b@m", "reason": "it leaks"}]}})
    author.machine.environment["PLUGMAN_POLICY"] = str(world.folder / "policy.json")
    for _ in range(2):
        assert "it leaks" in patient_check(here, author.settings)
    assert sorted(host_view(author)) == ["a"]


def test_a_pull_that_deletes_manifest_and_lock_is_told_until_eject(world, author):
    teammate = clone(world, author)
    teammate.ok("sync")
    author.git("rm", "--quiet", "-r", author.manifest, author.lock, ".claude")
    author.commit()
    teammate.git("pull", "--quiet")

    said = patient_check(teammate, teammate.settings)
    assert "still loads a@m, b@m" in said.replace("`", "").replace(" and ", ", ")
    for text in (said, teammate.fails("sync").err, teammate.fails("remove", "a").err):
        assert "`plugman eject`" in text
    assert "claude plugin install a@m" in teammate.ok("eject").out
    assert teammate.claude().names == []
    assert patient_check(teammate, author.settings) == ""


def test_global_files_that_are_copied_to_a_new_machine_are_installed(world, market):
    market.publish("a")
    old, new = (world.project(in_git=False, machine=world.new_machine()) for _ in range(2))
    old.ok("marketplace", "add", "acme/m", "--global")
    old.ok("install", "a@m", "--global")
    for name in (".claude/settings.json", "plugman/global/plugman.toml"):
        write(new.machine.home, {name: (old.machine.home / name).read_bytes()})
    settings, home = new.machine.claude_home / "settings.json", new.machine.home
    shutil.copytree(world.launcher(), home / ".local/bin")
    assert check(new, settings, PATH=BARE_PATH) == "", "with no lock there is nothing to install"

    shutil.copy(old.machine.plugman_home / "global/plugman.lock", home / "plugman/global")
    outcome(new.at(home), check(new.at(home), settings, PATH=BARE_PATH), "+ a@m")
    assert new.claude().names == ["a"]


def test_of_starts_at_once_only_the_one_that_syncs_says_so(world, author):
    teammate = pulled_and_forgot(world, author)
    said = together(*[lambda: check(teammate)] * 3)
    wait_until(lambda: not processes_of(teammate.machine))
    news = [each for each in said if each and "still syncing" not in each]
    assert [RELOAD in each and "+ b@m" in each for each in news] in ([True], [])
    assert sorted(host_view(teammate)) == ["a", "b"]


def test_a_start_that_waits_for_another_plugman_is_silent(author):
    (lock,) = author.machine.plugman_home.glob("locks/plugman-*.lock")
    (author.path / LOCAL_SCRIPT).unlink()
    with FileLock(lock, thread_local=False) as held:
        said, _ = together(lambda: patient_check(author), lambda: (time.sleep(2.5), held.release()))
    assert (said, (author.path / LOCAL_SCRIPT).exists()) == ("", True)


def test_a_start_after_a_prune_is_silent(world, market, author):
    market.publish("a", "2.0.0")
    author.ok("update")
    author.commit()
    gone = author.at(world.new_folder("worktree"))
    author.git("-c", "core.hooksPath=none", "worktree", "add", "--detach", gone.path)
    gone.ok("sync")
    author.git("worktree", "remove", "--force", gone.path)
    author.ok("cache", "prune", "--grace", "0d")
    assert [patient_check(author) for _ in range(2)] == ["", ""]
    assert sorted(host_view(author)) == ["a", "b"]


def test_the_command_has_help_and_takes_the_common_flags(world, author):
    for words in (["hook", "--help"], ["hook", "session-start", "-h"]):
        assert author.ok(*words).out.startswith("Usage: plugman hook EVENT")
    assert author.run("hook", "post-commit").code == 2
    teammate = pulled_and_forgot(world, author)
    outcome(teammate, teammate.ok("-q", "hook", "session-start").out, "+ b@m")
    trust(fresh := clone(world, author))
    assert "+ a@m" not in fresh.ok("--offline", "hook", "session-start").out
    wait_until(lambda: not processes_of(fresh.machine))
    assert not host_view(fresh)
