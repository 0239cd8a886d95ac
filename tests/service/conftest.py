"""Each test gets a service of its own, unless its module uses `shared_service`.

In such a module, a test that restarts the service or writes to its folder asks for `stopped` to get its own again.
"""

import os
import shutil

import pytest

from tailrace.store.reading import stored_buckets
from tests.service.server import Service
from tests.support import Tailrace


@pytest.fixture(scope="session")
def _session_service(tmp_path_factory):
    service = Service(command := Tailrace(tmp_path_factory.mktemp("shared-service")))
    service.home = command.folder / "home"
    service.home.mkdir()
    yield service
    command.stop_all()


@pytest.fixture
def shared_service(request, _session_service):
    return None if "stopped" in request.fixturenames else _session_service


@pytest.fixture(autouse=True)
def home(home, request, monkeypatch):
    if "shared_service" in request.fixturenames and (shared := request.getfixturevalue("shared_service")):
        monkeypatch.setenv("TAILRACE_HOME", str(shared.home))
        return shared.home
    return home


@pytest.fixture
def stopped(tailrace):
    """A service that has yet to start."""
    service = Service(tailrace)
    yield service
    tailrace.stop_all()
    assert not hasattr(service, "process") or "Traceback" not in service.log, service.log


@pytest.fixture
def service(request, tailrace, home):
    if not ("shared_service" in request.fixturenames and (shared := request.getfixturevalue("shared_service"))):
        yield request.getfixturevalue("stopped").start()
        return
    if not hasattr(shared, "process"):
        shared.start(env=os.environ | {"SERVICE_SECRET": "swordfish"})
    shared.tailrace, logged = tailrace, len(shared.log)  # commands run in the test's folder
    yield shared
    _empty(shared)
    assert "Traceback" not in shared.log[logged:], shared.log[logged:]


def _empty(service):
    """Remove all that a test has added to the shared service."""
    admin = service.admin
    for status in admin("GET", "/api/buckets"):
        admin("DELETE", f"/api/buckets{status['name']}")
    for name in stored_buckets():
        admin("DELETE", f"/api/records{name}")
    for name in ["data", "library", "service/libraries"]:
        shutil.rmtree(service.home / name, ignore_errors=True)
    for pattern in ["tokens/*", "grants/*", "changes.jsonl"]:
        for path in (service.home / "service").glob(pattern):
            path.unlink()
    del service.admin


@pytest.fixture
def admin(service):
    return service.admin


@pytest.fixture
def editor(service):
    return service.caller("eve", "editor", "/team")


@pytest.fixture
def viewer(service):
    return service.caller("vic", "viewer", "/team")
