import pytest

from support.osv import Service
from support.sites import Site
from support.upstream import needs


@pytest.fixture
def installed(market, project):
    """`app` needs `lib`, which ships the Node package `outer`, which needs `@co/inner`."""
    files = {
        "package.json": {"dependencies": {"outer": "1"}},
        "node_modules/outer/package.json": {"version": "1.0.0", "dependencies": {"@co/inner": "2"}},
        "node_modules/@co/inner/package.json": {"version": "2.0.0"},
    }
    market.release("lib", "1.0.0", files=files)
    market.publish("app", dependencies=[needs("lib", "^1")])
    project.ok("install", "app@m")
    return project


@pytest.fixture
def site():
    yield (site := Site())
    site.stop()


@pytest.fixture
def service(world):
    service = Service()
    world.machine.environment["PLUGMAN_OSV_API"] = service.url
    yield service
    service.stop()
