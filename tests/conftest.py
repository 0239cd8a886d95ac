import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import DUMMY_AWS, SHARED, Tailrace

# The tests start the command thousands of times. Without cached bytecode, each start would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets a store of its own."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TAILRACE_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_real_aws(monkeypatch, tmp_path_factory):
    """Whatever a test does, it finds no real credentials or cluster, and asks no metadata service for them."""
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path_factory.getbasetemp() / "no-hadoop"))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in DUMMY_AWS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def tailrace(tmp_path):
    """The installed command, run in the test's folder."""
    command = Tailrace(tmp_path)
    yield command
    command.stop_all()


@pytest.fixture(scope="session")
def shared_data() -> Path:
    if not (SHARED / "data").is_dir():
        pytest.skip("the real data in ../shared is not here")
    return SHARED / "data"


def pytest_sessionfinish(session):
    """CI has every program and all the data, so there a skip is a test that silently stopped running."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("TAILRACE_FAIL_ON_SKIP") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
