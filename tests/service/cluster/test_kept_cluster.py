"""What an earlier release kept in ZooKeeper opens whole, and work goes on from it. `keep_service.py` wrote it."""

import pytest

from tests.service.keep_service import load_cluster
from tests.service.test_kept_service import assert_documents_go_on


@pytest.mark.slow
def test_a_new_node_goes_on_with_a_kept_clusters_documents_libraries_and_cursors(cluster):
    kept = load_cluster(cluster)
    [node] = cluster.add(1)
    admin = assert_documents_go_on(node, kept)
    assert admin.messages("/cursor") == ["after 7"]
    assert admin.request("GET", "/api/records/cursor").headers["Tailrace-Also-On"].startswith("http://127.0.0.1:")
