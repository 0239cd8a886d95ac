import gzip

import pytest

from tailrace.service.buckets.ingest import Ingester, Overloaded
from tests.limits import bombs
from tests.service.server import Service, jar

GZIP = {"Content-Encoding": "gzip"}
TABLE = b"x" * 300 + b"\n" + b"1\n" * (4 << 20)


def test_the_service_refuses_each_body_past_a_limit_and_goes_on(tailrace):
    service = Service(tailrace)
    service.write("b.json", {"description": "Takes what is posted."})
    admin, bomb = service.start().admin, bombs.archive_bytes("gz")
    for method, path, body, headers, status, message in [
        ("POST", "/api/records/b", bomb, GZIP, 413, "limit of 64 MB"),
        ("POST", "/api/records/b", b'{"\n' * 1_000_000, None, 400, "over 100,000 lines"),
        ("POST", "/api/records/b?format=csv", TABLE, None, 400, "256 MB"),
        ("PUT", "/api/buckets/c", gzip.compress(b"#" * (2 << 20)), GZIP, 413, "limit of 1 MB"),
        ("PUT", "/api/libraries/x.jar", bomb, GZIP, 413, "limit of 64 MB"),
        ("PUT", f"/api/libraries/{'x' * 197}.jar", jar(run="true"), None, 400, "at most 200 bytes"),
    ]:
        answer = admin.request(method, path, body, headers)
        assert (answer.status, message in answer.data.decode()) == (status, True), (path, answer.data, service.log)
    assert admin.request("POST", "/api/records/b", b"fine").json()["accepted"] == 1
    service.stop()


def test_the_playground_cuts_off_what_it_shows_and_stops_a_slow_script(tailrace):
    admin = Service(tailrace).start().admin
    admin.put("/a", description="Takes what is posted.")
    admin.post("/a", *[{}] * 201)
    outcome = admin("POST", "/api/playground/a", "const enrich = () => ({text: 'x'.repeat(20000)})")
    assert (outcome["gave"], [*map(len, outcome["outputs"])]) == (201, [10_000] * 200)
    slow = "function enrich() { for (const end = Date.now() + 1000; Date.now() < end; ); }"
    assert "stopped after 20 s" in admin("POST", "/api/playground/a", slow, status=400)["error"]


def test_posts_under_way_share_one_limit_and_free_it_as_they_end():
    ingester = Ingester(max_backlog=1)
    with ingester.reserving_memory() as first, ingester.reserving_memory() as second:
        first(256 << 20)
        with pytest.raises(Overloaded):
            second(1)
    with ingester.reserving_memory() as third:
        third(256 << 20)
