import pytest

from tests.service.server import Service


@pytest.fixture
def stopped(tailrace):
    """A service that has yet to start."""
    service = Service(tailrace)
    yield service
    tailrace.stop_all()
    assert not hasattr(service, "process") or "Traceback" not in service.log, service.log


@pytest.fixture
def service(stopped):
    return stopped.start()


@pytest.fixture
def admin(service):
    return service.admin


@pytest.fixture
def editor(service):
    return service.caller("eve", "editor", "/team")


@pytest.fixture
def viewer(service):
    return service.caller("vic", "viewer", "/team")
