import socket
from datetime import timedelta

import pytest

from tailrace.connectors import retries
from tests.connectors.support import Bucket, Server


@pytest.fixture
def make_bucket(tailrace):
    return lambda name="logs", /, **settings: Bucket(tailrace, name, settings)


@pytest.fixture
def server():
    with Server() as running:
        yield running
        running.shutdown()


@pytest.fixture
def dead_address():
    """A port that is this test's own, and refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", timedelta(milliseconds=5))
