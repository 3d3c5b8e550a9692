import os
import signal

import pytest

from support.platforms import home_variables, needs
from support.world import NO_KEYRING, World

pytest.register_assert_rewrite("support.snapshots")

# A shell starts a background job with SIGINT ignored, which every plugman here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

USERS_OWN = (
    *("CLAUDE", "ANTHROPIC", "CODEX_", "COPILOT_", "PLUGMAN_"),
    *("XDG_", "GIT_", "NPM_CONFIG_", "BUN_", "UV_", "PIP_", "PIPX_", "NETRC"),
)
"""How the variables start that hold a user's own settings, or say where they are."""


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        needs(*marker.args)


@pytest.fixture(autouse=True)
def scratch_environment(tmp_path, monkeypatch):
    """Code that a test calls directly must not see the real home either."""
    for name in list(os.environ):
        if name.upper().startswith(USERS_OWN) and not name.startswith("PLUGMAN_TEST_"):
            monkeypatch.delenv(name)
    for name, value in (home_variables(tmp_path / "own-home") | NO_KEYRING).items():
        monkeypatch.setenv(name, value)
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
