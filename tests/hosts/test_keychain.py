"""As on macOS, where a plugin's secrets stay under its id, out of plugman's reach."""

import os
import subprocess

import pytest

from support.platforms import open_pty
from support.values import OPTIONS, WITH_KEYCHAIN, manifest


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
