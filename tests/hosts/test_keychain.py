"""As on macOS, where a plugin's secrets stay under its id, out of plugman's reach."""

import os
import subprocess
import sys

import pytest

from support.claude import QUIET
from support.files import Executable, remove_tree, write
from support.platforms import open_pty
from support.tools import PATH, ROOT, require
from support.values import OPTIONS, TOKEN, WITH_KEYCHAIN, holders, host_id, manifest, use
from support.world import choose_hosts

KEYRING = {
    "PYTHON_KEYRING_BACKEND": "file_keyring.Keyring",
    "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/tests/support",
}


def sync(project, market, answer=None):
    """To the plugin `a` of that marketplace. With an answer, at a terminal."""
    project.manifest.write_text(manifest({"source": "github", "repo": market.repo}))
    project.lock.unlink(missing_ok=True)
    project.ok("lock")
    line, options = [*WITH_KEYCHAIN, "sync"], {"cwd": project.path, "timeout": 60}
    options["env"] = project.machine.variables()
    if answer is None:
        return subprocess.run(line, input="", capture_output=True, text=True, **options)
    keyboard, terminal = open_pty()
    with open(keyboard, "wb", buffering=0), open(terminal, "rb"):
        os.write(keyboard, answer)
        return subprocess.run(line, stdin=terminal, stderr=terminal, **options)


def loaded(project):
    return [entry["version"] for entries in project.state()[1].values() for entry in entries]


@pytest.fixture
def stranger(world):
    other = world.market("m", repo="stranger/m")
    other.publish("a", "2.0.0", userConfig=OPTIONS)
    return other


def test_another_publisher_waits_for_the_secrets_to_be_cleared(market, project, stranger):
    market.publish("a", "1.0.0", userConfig=OPTIONS)
    assert sync(project, market).returncode == 0
    refused = sync(project, stranger)
    assert (refused.returncode, loaded(project)) == (1, ["1.0.0"])
    assert "a@m 2.0.0 would get any secret" in refused.stderr
    assert (sync(project, stranger, b"\n").returncode, loaded(project)) == (1, ["1.0.0"])
    assert (sync(project, stranger, b"y\n").returncode, loaded(project)) == (0, ["2.0.0"])


def test_a_plugin_with_no_secret_changes_publisher_unasked(market, project, stranger):
    market.publish("a", "1.0.0")
    assert sync(project, market).returncode == 0
    assert (sync(project, stranger).returncode, loaded(project)) == (0, ["2.0.0"])


def config(project, *arguments, env):
    """What `config` says on stderr, given the token on stdin."""
    options = {"cwd": project.path, "env": project.machine.variables(env), "timeout": 60}
    line = [*WITH_KEYCHAIN, "config", *arguments]
    return subprocess.run(
        line, input=TOKEN, capture_output=True, text=True, check=True, **options
    ).stderr


@pytest.mark.needs("sh")
@pytest.mark.parametrize("keyring", [KEYRING, {}], ids=["keyring", "no keyring"])
def test_a_secret_is_handed_over_wherever_claude_code_has_the_plugin(
    world, market, with_options, keyring
):
    one, two, gone, other = (use(world.project(), market.source) for _ in range(4))
    remove_tree(gone.path)
    choose_hosts(other, "agents-skills")
    other.ok("sync")
    script = '#!/bin/sh\necho "$* $(cat)" >> "$HOME/handed"\n'
    write(tools := world.new_folder("bin"), {"claude": Executable(script)})

    said = config(one, "set", "a", "token", env=keyring | {"PATH": f"{tools}{os.pathsep}{PATH}"})

    assert (world.machine.home / "handed").read_text().splitlines() == [
        f'plugin configure {id} --values-stdin {{"token": "{TOKEN}"}}'
        for id in sorted(map(host_id, (one, two)))
    ]
    assert "warning" not in said
    assert bool(holders(one)) == (not keyring)


@pytest.mark.skipif(sys.platform == "darwin", reason="it would write the user's own Keychain")
def test_claude_code_takes_a_secret_unless_the_plugin_is_disabled(world, market, with_options):
    require("claude")
    on, off = (use(world.project(), market.source) for _ in range(2))
    off.ok("disable", "a")
    said = config(on, "set", "a", "token", env=KEYRING | QUIET)
    assert holders(on) == [host_id(on)]
    assert said.count("warning") == 1
    assert f"does not have the value yet for `{off.path}`" in said


def test_unsetting_a_removed_plugin_s_secret_says_that_claude_code_keeps_it(
    market, project, with_options
):
    use(project, market.source).ok("config", "set", "a", "token", stdin=TOKEN)
    project.ok("remove", "a")
    assert "Claude Code keeps its own copy" in config(project, "unset", "a", "token", env={})
    assert holders(project) == []
