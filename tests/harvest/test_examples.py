import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import ROOT, needs_program, stored

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


class Orders(BaseHTTPRequestHandler):
    def do_GET(self):
        after = int(self.path.partition("after=")[2])
        if after == self.server.breaks_after:
            return self.send_error(503)
        ids = range(after + 1, min(after + 3, self.server.count) + 1)
        self.send_response(200)
        self.end_headers()
        page = {"orders": [{"order_id": id, "placed_at": "2026-03-14T09:00:00Z"} for id in ids]}
        return self.wfile.write(json.dumps(page).encode())


@pytest.fixture
def api(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Orders) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("ORDERS_URL", f"http://127.0.0.1:{server.server_port}/orders")
        yield server
        server.shutdown()


@needs_program("jq")
@needs_program("curl")
def test_the_paged_api_is_read_once_through_an_outage(tailrace, api):
    for api.count, api.breaks_after, status in [(7, 3, 1), (7, None, 0), (9, None, 0)]:
        tailrace("run", "--once", EXAMPLES / "paged-api/orders.yaml", status=status)
    assert [order["order_id"] for order in stored("/shop/orders")] == list(range(1, 10))


def test_java_logs_keep_a_trace_with_its_entry(tailrace):
    tailrace("run", "--once", EXAMPLES / "java-logs/app.yaml")
    entries = tailrace.records("cat", "/shop/app", "--date", "2026-03-14")
    assert [entry["level"] for entry in entries] == ["INFO", "ERROR", "WARN"]
    assert entries[1]["cause"] == "java.net.SocketTimeoutException: Read timed out"
    assert (entries[1]["trace"].count("\n"), entries[1]["file"].endswith("logs/app.log")) == (5, True)


def test_the_aleph2_source_counts_by_network(tailrace):
    tailrace("run", "--once", EXAMPLES / "aleph2-bucket/source.json")
    assert stored("/security/networks:results") == [{"network": "192.0.2", "count": 2}]
