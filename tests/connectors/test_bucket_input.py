import asyncio
import shutil

import pytest

from tailrace.clock import now_ms
from tailrace.store.change import Change, make_frame
from tailrace.store.names import bucket_folder
from tests.connectors.support import append, as_lines, numbered
from tests.support import eventually


def commit(bucket, records=(), *, day="2026-01-01", is_muted=False, drops=()):
    async def main():
        async with bucket.opened() as (_, context):
            frames = [make_frame("records", as_lines(records).encode(), len(records), now_ms(), day)] if records else []
            await context.journal.commit(Change(frames, is_muted=is_muted, drops_segments=drops))

    asyncio.run(main())


@pytest.mark.slow
def test_another_buckets_records_are_read_once_and_then_followed(make_bucket, tailrace):
    log = tailrace.write("in.log", as_lines(numbered(2)))
    source = make_bucket("source", inputs=[{"file": "in.log"}])
    reader = make_bucket("reader", inputs=[{"bucket": "/source"}])
    source.run_here()
    reader.run_here()
    source.start()
    reader.start()
    for count in (3, 4):
        append(log, as_lines(numbered(1, count - 1)))
        eventually(lambda count=count: reader.stored() == numbered(count))


@pytest.mark.slow
def test_a_bucket_that_has_not_run_yet_is_waited_for(make_bucket):
    reader = make_bucket("reader", inputs=[{"bucket": "/source"}])
    reader.start()
    eventually(lambda: any("there is no bucket /source" in message for message in reader.messages("log")))
    commit(make_bucket("source"), numbered(1))
    eventually(lambda: reader.stored() == numbered(1))


def test_another_stream_can_be_read(make_bucket, tailrace):
    tailrace.write("in.log", '{"broken\n{"n":1}\n{"n":2}\n')
    make_bucket("source", inputs=[{"file": "in.log"}]).run_here()
    reader = make_bucket("reader", inputs=[{"bucket": "/source:rejects", "source_field": "from"}])
    reader.run_here()
    assert [(record["text"], record["from"]) for record in reader.stored()] == [('{"broken', "/source:rejects")]


@pytest.mark.slow
def test_replayed_records_are_skipped_and_what_was_removed_unread_is_counted(make_bucket):
    source, reader = make_bucket("source"), make_bucket("reader", inputs=[{"bucket": "/source"}])
    commit(source, numbered(1))
    reader.run_here()
    commit(source, numbered(2, 1), day="2026-01-02")
    commit(source, numbered(1, 3), is_muted=True)
    commit(source, numbered(1, 4), drops=[2])
    assert "bucket /source removed 2 records before they were read here" in reader.run_once().stderr
    assert reader.stored() == [{"n": 0}, {"n": 4}]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_bucket_that_was_deleted_and_recreated_is_read_from_its_start(make_bucket, count):
    source, reader = make_bucket("source"), make_bucket("reader", inputs=[{"bucket": "/source"}])
    commit(source, numbered(2))
    reader.run_here()
    shutil.rmtree(bucket_folder("/source"))
    commit(source, numbered(count, 2))
    reader.run_here()
    assert reader.stored() == numbered(2 + count)


@pytest.mark.parametrize("release", ["it reads", "it drops the input", "its data is removed"])
def test_retention_waits_for_a_bucket_that_reads_this_one(make_bucket, release):
    source, reader = make_bucket("source", retention="1ms"), make_bucket("reader", inputs=[{"bucket": "/source"}])
    source.run_here()
    reader.run_here()
    commit(source, numbered(2))
    source.run_here()
    assert source.stored() == numbered(2)
    if release == "its data is removed":
        shutil.rmtree(bucket_folder("/reader"))
    else:
        (reader if release == "it reads" else make_bucket("reader")).run_here()
    source.run_here()
    assert source.stored() == []
