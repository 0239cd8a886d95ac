import asyncio
from contextlib import closing

from tailrace.pipeline.failures import FailureReporter
from tailrace.records.batch import Chunk
from tailrace.store.journal import Journal
from tailrace.store.writer import Store
from tests.connectors.support import Bucket
from tests.support import json_lines


def test_a_source_waits_while_too_much_is_uncommitted():
    megabyte = Chunk("test", b'{"a":"%s"}\n' % (b"x" * ((1 << 20) - 9)), 1, "json")

    async def main(journal):
        await journal.add([megabyte] * 15)
        adding = asyncio.create_task(journal.add([megabyte] * 2))
        await asyncio.wait([adding], timeout=0.1)
        assert not adding.done()
        committing = asyncio.create_task(journal.keep_committing())
        assert await adding == 2
        await journal.sync()
        committing.cancel()

    with closing(Store("/b")) as store:
        asyncio.run(main(Journal(store, echo=lambda _: None, is_passthrough=True)))


def test_the_same_failure_is_reported_once_an_hour(tailrace, monkeypatch):
    bucket = Bucket(tailrace, "b", {"harvest": {"script": "true"}, "on_failure": {"file": "alarms"}})

    async def main():
        async with bucket.opened() as (settings, context):
            reporter = FailureReporter(settings.on_failure, context)
            for second in (0, 1, 3599, 3600):
                with monkeypatch.context() as patch:
                    patch.setattr("time.monotonic", lambda now=second: now)
                    reporter.report("run", "", f"at {second}")
            await reporter.finish()

    asyncio.run(main())
    alarms = json_lines((tailrace.folder / "alarms").read_text())
    assert sorted(alarm["message"] for alarm in alarms) == ["at 0", "at 3600"]
