import gzip

from tests.limits import bombs
from tests.service.server import Service

GZIP = {"Content-Encoding": "gzip"}
TABLE = b"x" * 300 + b"\n" + b"1\n" * (4 << 20)


def test_the_service_refuses_each_body_past_a_limit_and_goes_on(tailrace):
    service = Service(tailrace)
    service.write("b.json", {"description": "Takes what is posted."})
    admin, bomb = service.start().admin, bombs.packed("gz")
    for method, path, body, headers, status, message in [
        ("POST", "/api/records/b", bomb, GZIP, 413, "limit of 64 MB"),
        ("POST", "/api/records/b", b'{"\n' * 1_000_000, None, 400, "over 100,000 lines"),
        ("POST", "/api/records/b?format=csv", TABLE, None, 400, "256 MB"),
        ("PUT", "/api/buckets/c", gzip.compress(b"#" * (2 << 20)), GZIP, 413, "limit of 1 MB"),
        ("PUT", "/api/libraries/x.jar", bomb, GZIP, 413, "limit of 64 MB"),
    ]:
        answer = admin.request(method, path, body, headers)
        assert (answer.status, message in answer.data.decode()) == (status, True), (path, answer.data, service.log)
    assert admin.request("POST", "/api/records/b", b"fine").json()["accepted"] == 1
    service.stop()
