import os

import pytest

from support.platforms import home_variables
from support.tools import PATH, ROOT


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def one_machine(scratch_environment, world, monkeypatch):
    """The library, called from a test, sees the machine that its commands run on."""
    for name in (*home_variables(world.machine.home), "PLUGMAN_HOME"):
        monkeypatch.setenv(name, world.machine.variables()[name])
    monkeypatch.setenv("PATH", PATH)
    # Every HTTP client would read these certificates again, and no test here uses them.
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def keyring_file(world):
    world.machine.environment["PYTHON_KEYRING_BACKEND"] = "file_keyring.Keyring"
    world.machine.environment["PYTHONPATH"] = f"{ROOT}{os.pathsep}{ROOT}/tests/support"
    return world.machine.home / "keyring.json"


@pytest.fixture
def managed(world, monkeypatch):
    """A folder that the library reads beside the machine's managed settings."""
    folder = world.new_folder("managed")
    monkeypatch.setenv("PLUGMAN_MANAGED_SETTINGS_DIR", str(folder))
    return folder


@pytest.fixture
def install(market, project):
    def install(name="kit", **plugin):
        market.publish(name, **plugin)
        return project.ok("install", f"{name}@m")

    return install


@pytest.fixture
def connect(world):
    """Connect to these servers from an empty project, with short back-offs."""
    from plugman import runtime
    from plugman.runtime.hub import Settings

    def connect(servers, **settings):
        project = runtime.load(world.new_folder("empty"), servers=servers)
        return project.connect(settings=Settings(**{"first_backoff": 0.02} | settings))

    return connect
