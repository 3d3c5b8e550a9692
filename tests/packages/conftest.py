import pytest

from support.daemons import Verdaccio
from support.launched import NodeToy, PythonIndex, PythonToy
from support.tools import require


@pytest.fixture(scope="session")
def verdaccio(tmp_path_factory):
    server = Verdaccio(tmp_path_factory.mktemp("verdaccio"))
    yield server
    server.stop()


@pytest.fixture
def node(verdaccio, world):
    toy = NodeToy(verdaccio)
    toy.connect(world.machine)
    return toy


@pytest.fixture
def python(world):
    require("uv")
    toy = PythonToy(PythonIndex())
    toy.connect(world.machine)
    yield toy
    toy.registry.stop()


@pytest.fixture(params=["node", "python"])
def toy(request):
    return request.getfixturevalue(request.param)
