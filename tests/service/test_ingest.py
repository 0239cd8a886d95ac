import bz2
import gzip
import itertools
import lzma
import socket
import threading
import zlib
from contextlib import suppress

import pytest
import urllib3

from tailrace.records.formats import zstd
from tests.support import eventually

pytestmark = pytest.mark.usefixtures("shared_service")

COUNTING = "const map = (json) => ({mapKey: 'all'})"


def test_any_input_format_is_taken(admin):
    admin.put("/a", description="x")
    bodies = [
        ('{"n": 1}\r\n{"n": 2}', {}),
        ('[\n {"n": 3},\n {"n": 4}\n]', {"Content-Type": "application/json"}),
        ("n;m\né;x\n".encode("cp1252"), {"Content-Type": "text/csv; charset=cp1252"}),
        (gzip.compress(b"a line\n"), {"Content-Encoding": "gzip"}),
    ]
    counts = [admin("POST", "/api/records/a", body, headers=headers)["accepted"] for body, headers in bodies]
    assert counts == [2, 2, 1, 1]
    assert admin.records("/a") == [*({"n": n} for n in range(1, 5)), {"n": "é", "m": "x"}, {"message": "a line"}]


@pytest.mark.parametrize("module", [gzip, zstd, bz2, lzma])
def test_a_compressed_body_is_recognised_without_a_header(admin, module):
    admin.put("/a", description="x")
    body = module.compress(b"".join(b'{"n": %d}\n' % n for n in range(1000)))
    assert admin("POST", "/api/records/a", body + body)["accepted"] == 2000
    assert "cut short" in admin("POST", "/api/records/a", body[:-9], status=400)["error"]
    assert admin.records("/a") == [{"n": n} for n in range(1000)] * 2


def test_a_body_in_a_compression_that_cannot_be_read_is_refused(admin):
    admin.put("/a", description="x")
    lines = b"".join(b'{"n": %d}\n' % n for n in range(1000))
    empty_members = gzip.compress(b"") * 250_000
    for body in [zlib.compress(lines), zlib.compress(b"{}"), gzip.compress(gzip.compress(lines)), empty_members]:
        assert "compressed" in admin("POST", "/api/records/a", body, status=400)["error"]
    assert admin.records("/a") == []


def test_a_bad_line_is_kept_as_a_reject_and_named_in_the_answer(admin):
    admin.put("/a", description="x")
    receipt = admin("POST", "/api/records/a", '{"n": 1}\n{"n": \n{"n": 3}\n')
    assert (receipt["accepted"], receipt["rejected"], receipt["rejects"][0]["line"]) == (2, 1, 2)
    assert [reject["source"] for reject in admin.records("/a:rejects")] == ["http"]


@pytest.mark.slow
def test_an_oversized_or_over_nested_body_is_refused(service, admin):
    admin.put("/a", description="x")
    host, port = service.url.removeprefix("http://").split(":")
    with socket.create_connection((host, port)) as connection:  # the answer comes before any of the body
        head = f"POST /api/records/a HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {admin.token}\r\n"
        connection.sendall(f"{head}Content-Length: {(64 << 20) + 1}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    admin(
        "POST", "/api/records/a", gzip.compress(b"\n" * (65 << 20), 1), headers={"Content-Encoding": "gzip"}, status=413
    )
    admin("PUT", "/api/buckets/b", iter([b"#" * 1000] * 1100), status=413)
    admin("POST", "/api/records/a", '{"a":' * 100_000 + "1" + "}" * 100_000, status=422)
    admin("POST", "/api/records/a", "[" * 100_000 + "]" * 100_000, status=400)
    for nested in [
        "[" * 100_000,
        '{"a":' * 100_000,
        "a: &a [x,x]\n" + "".join(f"{'a' * (n + 1)}: &{'a' * (n + 1)} [*{'a' * n},*{'a' * n}]\n" for n in range(1, 40)),
    ]:
        admin.put("/b", nested, status=400)
    assert admin.records("/a") == []


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_every_acknowledged_record_survives_kill_9_once(service, admin):
    admin.put("/plain", description="x")
    admin.put("/scripted", stream={"script": "const enrich = (record) => record"})
    acknowledged, numbers = {"/plain": [], "/scripted": []}, itertools.count()

    def post_until_killed(name):
        with suppress(urllib3.exceptions.HTTPError):
            while batch := [next(numbers) for _ in range(50)]:
                admin.post(name, *({"n": n} for n in batch))
                acknowledged[name] += batch

    for round_number in range(1, 4):
        posters = [threading.Thread(target=post_until_killed, args=[name]) for name in [*acknowledged] * 2]
        for poster in posters:
            poster.start()
        eventually(lambda: min(map(len, acknowledged.values())) > round_number * 3000)  # noqa: B023
        service.kill()
        for poster in posters:
            poster.join()
        service.start()
    eventually(lambda: admin.status("/scripted")["lag"] == 0)
    for name, expected in acknowledged.items():
        stored = [record["n"] for record in admin.records(name)]
        assert len(stored) == len(set(stored)) and set(stored) >= set(expected)


def test_records_posted_while_a_bucket_is_replaced_are_all_stored(admin):
    admin.put("/a", description="0")
    editing = threading.Thread(target=lambda: [admin.put("/a", description=str(n)) for n in range(1, 8)])
    editing.start()
    posted = 0
    while editing.is_alive():
        posted += admin.post("/a", {"n": posted})["accepted"]
    assert admin.records("/a") == [{"n": n} for n in range(posted)]


@pytest.mark.slow
def test_a_bucket_that_is_behind_answers_429_until_it_has_caught_up(stopped):
    admin = stopped.start("--max-backlog", "5").admin
    slow = "function enrich(record) { for (let n = 0; n < 5e7; n++) record.sum = (record.sum + n) | 0; return record }"
    admin.put("/a", stream={"script": slow, "cpu_limit": "100s"})
    stored = 0
    while (answer := admin.request("POST", "/api/records/a", "{}\n" * 6)).status == 200:
        stored += 6
    assert answer.status == 429 and answer.headers["Retry-After"] == "1"
    eventually(lambda: admin.status("/a")["lag"] == 0)
    assert len(admin.records("/a")) == stored
    admin.post("/a", {})


def test_a_suspended_or_unknown_bucket_takes_nothing(admin):
    admin.put("/access", suspended=True)
    assert "suspended" in admin.post("/access", {}, status=409)["error"]
    assert 'Did you mean "/access"' in admin.post("/acess", {}, status=404)["error"]


@pytest.mark.slow
def test_windows_close_on_the_clock_after_a_post_and_after_a_script_has_ended(admin):
    stream = {"script": COUNTING, "window": {"size": "1s", "lateness": "0s"}, "tick": "200ms"}
    admin.put("/posted", stream=stream)
    admin.put("/ended", stream=stream, harvest="echo one")
    admin.post("/posted", {})
    for name in ["/posted", "/ended"]:
        assert [result["value"] for result in eventually(lambda: admin.records(f"{name}:results"))] == [1]  # noqa: B023


def test_stored_data_is_read_from_a_position_from_the_end_and_as_it_comes(admin):
    admin.put("/a", description="x")
    admin.post("/a", *({"n": n} for n in range(10)))
    assert admin.records("/a?last=2") == admin.records("/a?after=8") == [{"n": 8}, {"n": 9}]
    assert admin.records("/a?date=2001-01-01") == [] and len(admin.records("/a?date=yesterday..today")) == 10
    following = admin.request("GET", "/api/records/a?follow=true&last=0", preload_content=False)
    assert following.headers["Tailrace-Position"] == "10"
    admin.post("/a", {"n": 10})
    assert following.read1() == b'{"n": 10}\n'


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_a_window_of_posted_records_still_closes_after_a_restart(service, admin):
    admin.put("/a", stream={"script": COUNTING, "window": {"size": "1s", "lateness": "3s"}, "tick": "200ms"})
    admin.post("/a", {})
    service.stop()
    service.start()
    assert [result["value"] for result in eventually(lambda: admin.records("/a:results"))] == [1]


@pytest.mark.slow
def test_a_table_that_would_grow_past_all_memory_is_refused(admin):
    admin.put("/a", description="posted")
    table = f"{'n' * 300},{'m' * 300}\n" + "1,2\n" * 500_000
    assert "Send it in parts" in admin("POST", "/api/records/a?format=csv", table, status=400)["error"]
    assert admin.records("/a") == []
