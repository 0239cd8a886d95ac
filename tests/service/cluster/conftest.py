import pytest

from tests.service.cluster.nodes import JAR, Cluster, ZooKeeperServer


@pytest.fixture(scope="package")
def zookeeper(tmp_path_factory):
    if not JAR.exists():
        pytest.skip("Debian's zookeeper is not installed")
    server = ZooKeeperServer(tmp_path_factory.mktemp("zookeeper")).start()
    yield server
    server.kill()


@pytest.fixture
def cluster(tailrace, zookeeper):
    """It has no nodes yet."""
    cluster = Cluster(tailrace, zookeeper)
    yield cluster
    for node in cluster.nodes:
        node.cable.set()
        node.process.terminate()
    for node in cluster.nodes:
        node.process.wait(60)
    for node in cluster.nodes:
        node.relay.close()
        assert "Traceback" not in node.log, node.log
