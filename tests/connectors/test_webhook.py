import asyncio
import json
import os
import threading
import time
from base64 import b64encode
from datetime import timedelta
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import run_buckets
from tailrace.connectors import retries
from tailrace.connectors.delivery import OutputDelivery
from tailrace.errors import TailraceError
from tests.connectors.support import (
    Bucket,
    Server,
    append,
    as_lines,
    drain,
    numbered,
    soon,
    store_records,
    without_epoch,
)
from tests.support import Tailrace, eventually, json_lines

NOW = 1_700_000_000


@pytest.fixture
def posting(make_bucket, tailrace, server):
    def make(records, **webhook):
        tailrace.write("in.log", as_lines(records))
        return make_bucket(inputs=[{"file": "in.log"}], outputs=[{"webhook": server.url} | webhook])

    return make


def test_records_are_posted_in_order_with_their_ids_and_not_again_by_the_next_run(posting, server, tmp_path):
    bucket = posting(numbered(25), batch=10)
    bucket.run_here()
    append(tmp_path / "in.log", as_lines(numbered(1, 25)))
    bucket.run_here()
    assert server.records() == numbered(26)
    ids = [request.headers["Tailrace-Id"] for request in server.requests]
    assert list(map(without_epoch, ids)) == [f"/logs@{n}" for n in (0, 10, 20, 25)]
    assert server.requests[2].headers["Idempotency-Key"] == f"{ids[2]}+5"
    assert server.requests[0].headers["Content-Type"] == "application/x-ndjson"


@pytest.mark.parametrize(("body", "expected"), [("array", [numbered(2)]), ("record", numbered(2))])
def test_the_body_can_be_plain_json(posting, server, body, expected):
    posting(numbered(2), body=body).run_here()
    assert [json.loads(request.body) for request in server.requests] == expected
    assert server.requests[0].headers["Content-Type"] == "application/json"


def test_a_login_in_the_url_and_headers_are_sent_and_changing_them_keeps_the_offset(posting, server):
    for password in ("p%40ss", "new"):
        bucket = posting(
            numbered(1), webhook=f"http://al:{password}@{server.address}/in?x=1", headers={"X-Key": password}
        )
        bucket.run_here()
    (request,) = server.requests
    assert (request.path, request.headers["X-Key"]) == ("/in?x=1", "p%40ss")
    assert request.headers["authorization"] == f"Basic {b64encode(b'al:p@ss').decode()}"


def test_an_output_with_a_name_keeps_its_offset_at_a_new_address(posting, server):
    posting(numbered(1), name="billing", webhook=f"{server.url}/old").run_here()
    posting(numbered(2), name="billing", webhook=f"{server.url}/new").run_here()
    assert [(request.path, request.records) for request in server.requests] == [
        ("/old", [{"n": 0}]),
        ("/new", [{"n": 1}]),
    ]


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_record_that_is_permanently_refused_is_rejected_and_blocks_nothing(posting, server, status):
    server.answer = lambda request: (status, {}, b"no\nthanks") if {"n": 37} in request.records else 200
    bucket = posting(numbered(100))
    bucket.run_here()
    assert server.records() == [record for record in numbered(100) if record != {"n": 37}]
    (reject,) = bucket.stored("rejects")
    assert (reject["source"], json.loads(reject["text"])) == (f"webhook {server.url}", {"n": 37})
    assert without_epoch(reject["cause"]).startswith(f"/logs@37 was refused: the answer was {status}")
    assert reject["cause"].endswith("(no thanks)")


@pytest.mark.slow
def test_a_server_that_takes_only_small_requests_is_soon_sent_only_those(posting, server):
    server.answer = lambda request: 413 if len(request.records) > 100 else 200
    bucket = posting(numbered(10_000))
    bucket.run_here()
    assert (server.records(), bucket.stored("rejects")) == (numbered(10_000), [])
    assert len(server.requests) - len(server.accepted) < 30


def test_one_record_that_is_too_large_does_not_make_the_later_requests_small(posting, server):
    server.answer = lambda request: 413 if len(request.body) > 50_000 else 200
    posting([{"large": "x" * 60_000}, *numbered(4999)]).run_here()
    assert server.records() == numbered(4999)
    assert len(server.accepted[-1].records) == 1000


@pytest.mark.parametrize("status", [301, 401, 403, 404, 408, 409, 415, 429, 500, 503])
def test_an_answer_that_does_not_blame_the_records_loses_none(make_bucket, server, quick_retries, status):
    server.answer = lambda _: status
    bucket = make_bucket(outputs=[{"webhook": server.url}])
    with pytest.raises(TailraceError, match=f"the answer was {status}"):
        drain(bucket, numbered(3))
    server.answer = lambda _: 204
    drain(bucket)
    assert (server.records(), bucket.stored("rejects")) == (numbered(3), [])


@pytest.mark.parametrize("retry_after", ["20", formatdate(NOW + 20, usegmt=True)])
def test_retry_after_is_honoured(make_bucket, server, monkeypatch, retry_after):
    delays = []

    async def sleep(seconds):
        delays.append(seconds)

    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(time=lambda: NOW))
    server.answer = lambda _: (429, {"Retry-After": retry_after}, b"") if len(server.requests) == 1 else 200
    drain(make_bucket(outputs=[{"webhook": server.url}]), numbered(1))
    assert (delays, server.records()) == ([20], numbered(1))


@pytest.mark.parametrize("status", [409, 413])
def test_a_refusal_that_says_when_to_come_back_is_retried(make_bucket, server, quick_retries, status):
    server.answer = lambda _: (status, {"Retry-After": "0"}, b"") if len(server.requests) == 1 else 200
    drain(make_bucket(outputs=[{"webhook": server.url}]), numbered(2))
    assert [request.records for request in server.requests] == [numbered(2)] * 2


def test_a_login_in_the_url_is_not_shown_when_the_server_quotes_its_header(make_bucket, server, monkeypatch):
    monkeypatch.setenv("PASSWORD", "sesame")
    server.answer = lambda request: (400, {}, request.headers["authorization"].encode())
    bucket = make_bucket(outputs=[{"webhook": f"http://al:${{ENV.PASSWORD}}@{server.address}"}])
    drain(bucket, numbered(1))
    (reject,) = bucket.stored("rejects")
    assert b64encode(b"al:sesame").decode() not in reject["cause"]


@pytest.mark.slow
def test_a_request_that_times_out_is_sent_again(make_bucket, server, quick_retries):
    def answer(_):
        if len(server.requests) > 1:
            return 200
        eventually(lambda: len(server.requests) > 1)
        return 500

    server.answer = answer
    bucket = make_bucket(outputs=[{"webhook": server.url, "timeout": "1s"}])
    drain(bucket, numbered(2))
    assert server.records() == numbered(2)
    assert "there was no answer in 1s" in bucket.messages("log")[0]


def test_an_output_that_is_down_is_reported_once_and_then_gets_every_record_in_order(
    make_bucket, server, quick_retries, monkeypatch
):
    monkeypatch.setattr(retries, "STUCK_AFTER", timedelta())
    server.answer = lambda _: 503
    bucket = make_bucket(outputs=[{"webhook": server.url}])

    async def main():
        async with bucket.opened() as (bucket_settings, context):
            running = asyncio.create_task(OutputDelivery(bucket_settings.outputs[0], "records", context).run())
            for start in range(0, 5000, 500):
                await store_records(context, numbered(500, start))
            await soon(lambda: len(server.requests) > 3)
            server.answer = lambda _: 200
            await soon(lambda: server.records() == numbered(5000))
            running.cancel()

    asyncio.run(main())
    assert bucket.failures == [f"webhook {server.url} is stuck: the answer was 503 Service Unavailable."]
    assert bucket.messages("log")[-1] == f"webhook {server.url} works again."


@pytest.mark.slow
def test_hung_outputs_delay_neither_commits_nor_other_outputs_nor_a_shutdown(make_bucket, tailrace, server, tmp_path):
    released = threading.Event()
    server.answer = lambda _: released.wait() and 500
    hung = [{"webhook": f"{server.url}/{number}", "timeout": "1h"} for number in range(40)]
    log = tailrace.write("in.log", as_lines(numbered(1)))
    process = make_bucket(inputs=[{"file": "in.log"}], outputs=[*hung, {"file": "out.jsonl"}]).start()
    try:
        eventually(lambda: len(server.requests) == 40)
        append(log, as_lines(numbered(1, 1)))
        out = tmp_path / "out.jsonl"
        eventually(lambda: out.exists() and json_lines(out.read_text()) == numbered(2))
        process.terminate()
        assert process.wait(60) == 0
    finally:
        released.set()


@pytest.mark.slow
def test_a_stop_in_the_middle_of_a_request_does_not_repeat_it(posting, server):
    bucket = posting(numbered(3))
    server.answer = lambda _: process.terminate() or time.sleep(0.3) or 200  # a slow answer, within the grace period
    process = bucket.start()
    process.wait(60)
    server.answer = lambda _: 200
    bucket.run_here()
    assert server.records() == numbered(3)


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_request_repeats_it_under_the_same_id(posting, server):
    bucket = posting(numbered(3))
    server.answer = lambda _: process.kill() or 200
    process = bucket.start()
    process.wait(60)
    bucket.run_here()
    first, second = [(request.headers["Tailrace-Id"], request.records) for request in server.requests]
    assert (without_epoch(first[0]), first[1], second) == ("/logs@0", numbered(3), first)


def test_a_secret_is_not_shown_even_when_the_server_quotes_it(posting, server, tailrace):
    server.answer = lambda request: (400, {}, f"{request.path} {request.headers['Authorization']}".encode())
    bucket = posting(numbered(1), webhook="${ENV.HOOK}", headers={"Authorization": "Bearer ${ENV.TOKEN}"})
    done = bucket.run_once(env=os.environ | {"HOOK": f"{server.url}/hooks/sesame", "TOKEN": "opensesame\n"})
    assert server.requests[0].headers["Authorization"] == "Bearer opensesame"
    assert "Bearer ${ENV.TOKEN}" in bucket.stored("rejects")[0]["cause"]
    assert "sesame" not in done.stderr + str(bucket.stored("rejects") + bucket.stored("log"))


def test_a_refused_connection_is_named_without_the_secret_url(make_bucket, dead_address, quick_retries, monkeypatch):
    monkeypatch.setenv("HOOK", f"http://{dead_address}/sesame")
    with pytest.raises(TailraceError) as caught:
        drain(make_bucket(outputs=[{"webhook": "${ENV.HOOK}"}]), numbered(1))
    assert str(caught.value).startswith("webhook ${ENV.HOOK}: the request failed: Connection refused.")


@settings(max_examples=15)
@given(bad=st.sets(st.integers(0, 29)), batch=st.integers(1, 40))
@pytest.mark.slow
def test_each_record_is_either_delivered_once_or_rejected_once(tmp_path_factory, bad, batch):
    folder = tmp_path_factory.mktemp("webhook")
    with Server() as server:
        server.answer = lambda request: 422 if any(record["n"] in bad for record in request.records) else 200
        bucket = Bucket(Tailrace(folder), folder.name, {"outputs": [{"webhook": server.url, "batch": batch}]})
        drain(bucket, numbered(30))
        server.shutdown()
    assert [record["n"] for record in server.records()] == sorted(set(range(30)) - bad)
    assert [json.loads(reject["text"])["n"] for reject in bucket.stored("rejects")] == sorted(bad)


def test_an_output_that_refuses_every_record_fails_the_run_until_it_accepts_one(posting, server, tmp_path):
    server.answer = lambda _: 422
    bucket = posting(numbered(5))
    [report] = run_buckets(bucket.file, once=True)
    assert "has refused 5 records in a row: the answer was 422" in str(report.failures)
    server.answer = lambda _: 200
    append(tmp_path / "in.log", as_lines(numbered(1, 5)))
    bucket.run_here()
