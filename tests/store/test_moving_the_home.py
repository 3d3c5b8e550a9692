"""The default home has no space on macOS, and one that 0.1.0 made there is moved."""

import itertools
import re
import sys

import pytest

from plugman.store.home import Home
from support.faults import Snapshot, host_view, sabotaged
from support.files import Executable, hooks, read, write
from support.platforms import needs

FORMER, DEFAULT = "Library/Application Support/plugman", ".local/share/plugman"


@pytest.fixture
def on_a_mac(market, project):
    """Installed in the former home, with a hook that leaves its root unquoted."""
    needs("sh", "links")
    script = Executable('#!/bin/sh\necho ran > "$CLAUDE_PROJECT_DIR/proof"\n')
    files = {"go.sh": script, "hooks/hooks.json": hooks("${CLAUDE_PLUGIN_ROOT}/go.sh")}
    market.publish("a", files=files)
    project.machine.environment = {"PLUGMAN_HOME": str(project.machine.home / FORMER)}
    assert "unquoted" in project.ok("install", "a@m").err
    project.machine.environment = {"PLUGMAN_HOME": ""}
    return project


def hook_runs(project):
    project.claude(run_code=True)
    return (project.path / "proof").exists()


def lists(project):
    return "".join(p.read_text() for p in project.machine.claude_home.glob("plugins/*.json"))


def test_the_default_on_macos_is_that_of_linux(monkeypatch, tmp_path):
    monkeypatch.delenv("PLUGMAN_HOME")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert Home.locate().path == tmp_path.resolve() / "own-home" / DEFAULT


def test_any_command_moves_it_whole_and_the_hook_then_runs_as_natively(world, market, on_a_mac):
    native = world.twin(on_a_mac).install_natively(market.repo)
    assert (hook_runs(native), hook_runs(on_a_mac)) == (True, False)
    home = on_a_mac.machine.home
    before = read(home / FORMER)

    assert "moved plugman's home" in world.project().ok("cache", "dir").err

    assert read(home / DEFAULT) == before
    assert (home / FORMER).readlink() == home / DEFAULT
    assert hook_runs(on_a_mac)
    assert on_a_mac.ok("verify").err == ""


def test_a_kill_at_any_step_leaves_it_loading_and_the_next_command_finishes(world, on_a_mac):
    home, view = on_a_mac.machine.home, host_view(on_a_mac)
    snapshot = Snapshot(world, home)
    for step in itertools.count():
        if sabotaged(on_a_mac, "kill", step, "cache", "dir").code == 0:
            break
        assert host_view(on_a_mac) == view
        assert on_a_mac.ok("cache", "dir").out == f"{home / DEFAULT}/cache\n"
        assert "Application Support" not in lists(on_a_mac)
        assert host_view(on_a_mac) == view
        snapshot.restore()
    assert step > 5


def test_it_stays_where_managed_settings_allow_only_that_path(world, on_a_mac):
    former, managed = on_a_mac.machine.home / FORMER, world.new_folder("managed")
    allowed = [{"source": "pathPattern", "pathPattern": f"^{re.escape(str(former))}/"}]
    write(managed, {"managed-settings.json": {"strictKnownMarketplaces": allowed}})

    said = on_a_mac.ok("cache", "dir", env={"PLUGMAN_MANAGED_SETTINGS_DIR": str(managed)})

    assert said.out == f"{former}/cache\n"


def test_a_home_at_the_new_place_is_never_replaced(on_a_mac):
    home = on_a_mac.machine.home
    write(home / DEFAULT, {"config.toml": ""})
    before = read(home / FORMER)

    assert on_a_mac.ok("cache", "dir").out == f"{home / DEFAULT}/cache\n"
    assert read(home / FORMER) == before


def test_a_quoted_root_needs_no_warning(market, project):
    market.publish("a", files={"hooks/hooks.json": hooks('sh "${CLAUDE_PLUGIN_ROOT}/go.sh"')})
    spaced = {"PLUGMAN_HOME": str(project.machine.home / "my plugins")}
    assert "unquoted" not in project.ok("install", "a@m", env=spaced).err
