import pytest

from support.wine import Wine


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    with Wine(tmp_path_factory.mktemp("wine")) as started:
        yield started


@pytest.fixture
def windows(wine, world):
    """Makes a project on a new Windows machine, with the committed files of a Linux one."""

    def new(original=None):
        clone = world.teammate(original) if original else world.project(machine=world.new_machine())
        return wine.project(clone)

    return new
