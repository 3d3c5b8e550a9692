import os
import signal

import pytest

from support.world import World

pytest.register_assert_rewrite("support.snapshots")

# A shell starts a background job with SIGINT ignored, which every plugman here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def scratch_environment(tmp_path, monkeypatch):
    """Code that a test calls directly must not see the real home either."""
    for name in list(os.environ):
        inherited = name.startswith(("CLAUDE", "ANTHROPIC", "XDG_", "GIT_", "PLUGMAN_"))
        if inherited and not name.startswith("PLUGMAN_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "own-home"))
    monkeypatch.setenv("PLUGMAN_HOME", str(tmp_path / "own-home/plugman"))


@pytest.fixture
def world(tmp_path):
    return World(tmp_path.resolve())


@pytest.fixture
def market(world):
    """An empty git marketplace named `m`."""
    return world.market("m")


@pytest.fixture
def project(world, market):
    """A project that declares `m`."""
    return world.project(market)
