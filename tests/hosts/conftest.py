import pytest

from support.values import OPTIONS


@pytest.fixture
def with_options(market):
    """The plugin `a`, which has an option and a secret."""
    market.publish("a", userConfig=OPTIONS)
