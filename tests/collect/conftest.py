import pytest

from tests.collect.site import Site


@pytest.fixture
def site(tailrace):
    return Site(tailrace)
