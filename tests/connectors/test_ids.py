"""An id is never used for two records, and a retry keeps its id and its Idempotency-Key."""

import asyncio
import shutil
import tarfile
from contextlib import closing

import pytest

from tailrace.connectors.delivery import OutputDelivery, send_failure
from tailrace.errors import TailraceError
from tailrace.service.cluster.progress import Progress, SharingStore
from tailrace.store import epochs
from tailrace.store.change import Change, make_frame
from tailrace.store.names import bucket_folder
from tests.connectors.support import as_lines, drain, numbered, store_records
from tests.store.keep_store import KEPT
from tests.support import stored


def ids_and_records(requests):
    for request in requests:
        prefix, _, first = request.headers["Tailrace-Id"].rpartition("@")
        yield from ((f"{prefix}@{offset}", record) for offset, record in enumerate(request.records, int(first)))


def kept_by_id(server):
    """What a receiver has that drops repeats."""
    kept = {}
    for record_id, record in ids_and_records(server.accepted):
        kept.setdefault(record_id, record)
    return list(kept.values())


def keys(server):
    return [request.headers["Idempotency-Key"] for request in server.requests]


@pytest.fixture
def bucket(make_bucket, server, quick_retries):
    return make_bucket(outputs=[{"webhook": server.url}])


def test_a_store_that_is_made_anew_gives_new_ids(bucket, server):
    drain(bucket, numbered(3))
    shutil.rmtree(bucket_folder("/logs"))
    drain(bucket, numbered(3, 3))
    assert (kept_by_id(server), len(set(keys(server)))) == (numbered(6), 2)


def test_a_restored_backup_repeats_its_own_ids_and_gives_new_ones_to_new_records(bucket, server, tmp_path):
    server.answer = lambda _: 503
    with pytest.raises(TailraceError):
        drain(bucket, numbered(3))
    shutil.copytree(bucket_folder("/logs"), tmp_path / "backup")
    server.answer = lambda _: 200
    drain(bucket, numbered(3, 3))
    shutil.rmtree(bucket_folder("/logs"))
    shutil.copytree(tmp_path / "backup", bucket_folder("/logs"))
    drain(bucket, numbered(3, 6))
    assert (kept_by_id(server), len(server.records())) == (numbered(9), 12)


def test_each_node_of_a_cluster_gives_its_own_ids(bucket, server, tmp_path, monkeypatch):
    shared = Progress(None)
    for number, node in enumerate("aba"):
        monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / node))
        with closing(SharingStore("/logs", None, shared, ("input/",))) as store:
            store.commit(Change([make_frame("records", as_lines(numbered(1, number)).encode(), 1, 0)]))
        drain(bucket)
    assert kept_by_id(server) == numbered(3)


def test_an_earlier_formats_records_keep_their_ids(make_bucket, server, tmp_path, monkeypatch):
    with tarfile.open(KEPT / "format-2.tar.gz") as archive:
        archive.extractall(tmp_path / "kept", filter="data")
    monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / "kept/home"))
    old = stored("/copy")
    drain(make_bucket("copy", outputs=[{"webhook": server.url}]), numbered(1))
    *before, (new_id, _) = ids_and_records(server.requests)
    assert before == [(f"/copy@{offset}", record) for offset, record in enumerate(old)]
    assert new_id.startswith("/copy:")


def test_a_store_remembers_only_so_many_epochs(bucket, server, make_bucket, monkeypatch):
    monkeypatch.setattr(epochs, "MAX_EPOCHS", 4)
    for number in range(9):
        drain(bucket, numbered(1, number))
    drain(make_bucket(outputs=[{"webhook": f"{server.url}/new"}]))
    again = [request for request in server.requests if request.path == "/new"]
    assert ([record for _, record in ids_and_records(again)], len(again)) == (numbered(9), 4)
    assert keys(server)[-1] == keys(server)[8]


def test_two_failures_in_one_millisecond_have_different_ids(make_bucket, server, monkeypatch):
    monkeypatch.setattr("tailrace.connectors.delivery.now_ms", lambda: 1)

    async def main():
        async with make_bucket(on_failure=[{"webhook": server.url}]).opened() as (settings, context):
            for event in numbered(2):
                await send_failure(settings.on_failure[0], context, event)

    asyncio.run(main())
    assert kept_by_id(server) == numbered(2)


@pytest.mark.parametrize("body", ["lines", "record"])
def test_a_409_is_retried_with_the_same_key(make_bucket, server, quick_retries, body):
    server.answer = lambda _: 409 if len(server.requests) < 3 else 200
    bucket = make_bucket(outputs=[{"webhook": server.url, "body": body}])
    drain(bucket, numbered(4))
    assert (server.records(), bucket.stored("rejects"), len(set(keys(server)[:3]))) == (numbered(4), [], 1)


@pytest.mark.parametrize("is_restarted", [False, True])
def test_records_that_arrive_after_a_first_try_do_not_join_its_retry(bucket, server, is_restarted):
    server.answer = lambda _: 409

    async def main():
        async with bucket.opened() as (settings, context):
            await store_records(context, numbered(2))
            delivering = asyncio.create_task(OutputDelivery(settings.outputs[0], "records", context).run())
            while not server.requests:
                await asyncio.sleep(0.005)
            await store_records(context, numbered(2, 2))
            if not is_restarted:
                server.answer = lambda _: 200
                await context.journal.until(
                    lambda: 4 in context.journal.positions.values() and len(server.accepted) == 2
                )
            delivering.cancel()
            await asyncio.wait([delivering])

    asyncio.run(main())
    server.answer = lambda _: 200
    drain(bucket)
    assert [request.records for request in server.accepted] == [numbered(2), numbered(2, 2)]
    assert len(set(keys(server))) == 2


def test_a_part_of_a_split_batch_is_retried_with_its_own_key(make_bucket, server, quick_retries):
    def answer(request):
        if {"n": 7} in request.records:
            return 400
        return 409 if keys(server).count(request.headers["Idempotency-Key"]) == 1 else 200

    server.answer = answer
    drain(make_bucket(outputs=[{"webhook": server.url, "batch": 8}]), numbered(12))
    busy = {request.headers["Idempotency-Key"] for request in server.requests if {"n": 7} not in request.records}
    assert busy == {request.headers["Idempotency-Key"] for request in server.accepted}
    assert server.records() == numbered(7) + numbered(4, 8)
