import asyncio
import gzip

import pytest

from tailrace.errors import InvalidInput
from tailrace.service.access import Caller, Role
from tailrace.service.buckets import playground
from tailrace.service.buckets.admission import Admission
from tailrace.service.registry import Registry
from tailrace.stream.engine.pool import WorkerPool
from tests.limits import bombs
from tests.service.server import Service, jar

GZIP = {"Content-Encoding": "gzip"}
TABLE = b"x" * 300 + b"\n" + b"1\n" * (4 << 20)


@pytest.mark.slow
def test_the_service_refuses_each_body_past_a_limit_and_goes_on(tailrace):
    service = Service(tailrace)
    service.write("b.json", {"description": "Takes what is posted."})
    admin, bomb = service.start().admin, bombs.compressed("gz")
    for method, path, body, headers, status, message in [
        ("POST", "/api/records/b", bomb, GZIP, 413, "limit of 64 MB"),
        ("POST", "/api/records/b", b'{"\n' * 1_000_000, None, 400, "over 100,000 lines"),
        ("POST", "/api/records/b?format=csv", TABLE, None, 400, "176 MB"),
        ("PUT", "/api/buckets/c", gzip.compress(b"#" * (2 << 20)), GZIP, 413, "limit of 1 MB"),
        ("PUT", "/api/libraries/x.jar", bomb, GZIP, 413, "limit of 64 MB"),
        ("PUT", f"/api/libraries/{'x' * 197}.jar", jar(run="true"), None, 400, "at most 200 bytes"),
    ]:
        answer = admin.request(method, path, body, headers)
        assert (answer.status, message in answer.data.decode()) == (status, True), (path, answer.data, service.log)
    assert admin.request("POST", "/api/records/b", b"fine").json()["accepted"] == 1
    service.stop()


@pytest.mark.slow
def test_the_playground_cuts_off_what_it_shows_and_stops_a_slow_script(tailrace, monkeypatch, home):
    admin = Service(tailrace).start().admin
    admin.put("/a", description="Takes what is posted.")
    admin.post("/a", *[{}] * 201)
    outcome = admin("POST", "/api/playground/a", "const enrich = () => ({text: 'x'.repeat(20000)})")
    assert (outcome["gave"], [*map(len, outcome["outputs"])]) == (201, [10_000] * 200)
    slow = "function enrich() { for (const end = Date.now() + 1000; Date.now() < end; ); }"

    async def run_slow_script():
        async with WorkerPool() as pool:
            caller = Caller("root", Role.ADMIN)
            version = await Admission(Registry.under(home), pool, None).load_text("/a", "description: x", caller)
        await playground.run_playground(version, slow, 1000, caller)

    assert playground.TIME_LIMIT_S == 20
    monkeypatch.setattr(playground, "TIME_LIMIT_S", 1)
    with pytest.raises(InvalidInput, match="stopped after 1 s"):
        asyncio.run(run_slow_script())
