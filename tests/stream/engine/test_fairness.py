"""A slow or endless script harms only its own bucket, and one that keeps exceeding its limit is paused."""

import asyncio
import os
import socket
from contextlib import nullcontext
from datetime import timedelta

import pytest

from tailrace.processes.child import core_count
from tailrace.stream.engine import pool as pool_module
from tailrace.stream.engine.driver import RunawayScript, prepare, run_driver
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.runaway import Strikes
from tailrace.stream.settings import StreamSettings
from tests.service.server import Service
from tests.stream.rig import BY_KEY, END, ListSource, Store, arrived, at
from tests.support import eventually, stored

ENDLESS = "function enrich(r) { while (r.bad); }"


async def results_of(script, events, pool, **settings):
    store = Store()
    await run_driver(
        await prepare(StreamSettings(script=script, **settings), pool, name="s"), ListSource(events), store, pool
    )
    return store.results


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "function enrich() { for (;;); }",
        "for (;;);",
        "function enrich() { for (const end = Date.now() + 2; Date.now() < end; ); }",
    ],
    ids=["endless", "endless at the top level", "slow within its limit"],
)
def test_a_stream_gets_a_worker_while_every_worker_is_held_by_a_bad_script(script):
    async def beside_bad_scripts():
        async with WorkerPool(2) as pool:
            backlog = [arrived(*[{"pad": "x" * 400}] * 100)] * 10_000
            bad = [asyncio.create_task(results_of(script, backlog, pool, cpu_limit=timedelta(hours=1))) for _ in "ab"]
            await asyncio.sleep(0)
            results = await asyncio.wait_for(results_of(BY_KEY, [arrived(at(0)), END], pool), 60)
            assert [task.cancel() for task in bad] == [True, True]
            await asyncio.wait(bad)
            return results

    assert asyncio.run(beside_bad_scripts()) == [{"key": "a", "value": 1}]


def test_overdue_workers_make_room_only_up_to_a_limit_and_only_for_those_who_wait(monkeypatch):
    monkeypatch.setattr(pool_module, "OVERDUE_SECONDS", 0)
    monkeypatch.setattr(pool_module, "_MIN_OVERDUE_LIMIT", 2)

    async def lease_four():
        async with WorkerPool(1) as pool:
            workers = [await pool.lease() for _ in range(3)]
            assert pool.lease_if_free() is None
            fourth = asyncio.create_task(pool.lease())
            assert not (await asyncio.wait([fourth], timeout=0.3))[0]
            pool.release(workers[0])
            await fourth

    asyncio.run(lease_four())


@pytest.mark.parametrize(
    ("events", "is_runaway"),
    [
        ([([0, 1, 2, 3], 4)], False),
        ([([0, 1, 2, 3, 4], 100_000)], True),
        ([([9000, 9010, 9020, 9030, 9040], 100_000)], True),
        ([(range(0, 100_000, 200), 100_000)], False),
        ([([0], 1)] * 5, True),
        ([([0], 1), ([], 200)] * 50, False),
        ([([-2, -3, -4, -5, -6], 0)], True),
    ],
)
def test_a_script_is_a_runaway_once_five_steps_close_together_exceed_a_limit(events, is_runaway):
    strikes = Strikes()
    with pytest.raises(RunawayScript) if is_runaway else nullcontext():
        for steps, records in events:
            strikes.check(stopped := [(step, "stopped") for step in steps])
            strikes.add(stopped, records)


@pytest.mark.slow
def test_records_that_come_one_at_a_time_count_towards_the_pause_too(rig):
    program, store = rig.prepare(ENDLESS, cpu_limit="100ms"), Store()
    for _ in range(4):
        rig.run(program, [arrived({"bad": True})], store)
    with pytest.raises(RunawayScript, match=r"cpu_limit.*Correct the script, or raise the limit"):
        rig.run(program, [arrived({"bad": True})], store)
    assert len(store.rejects) == 4


@pytest.mark.slow
def test_a_run_whose_script_was_paused_exits_1_and_the_corrected_script_gets_all_the_input(tailrace):
    harvest = """test -e done || yes '{"bad": true}' | head -n 1000; touch done"""
    paused = tailrace(
        "run", tailrace.bucket(harvest=harvest, stream={"script": ENDLESS, "cpu_limit": "100ms"}), status=1
    )
    assert "its input is kept" in paused.stderr
    tailrace("run", tailrace.bucket(harvest=harvest, stream={"script": "function enrich() {}"}))
    assert (len(stored("/b")), stored("/b:rejects")) == (1000, [])


@pytest.mark.slow
def test_the_service_serves_other_buckets_while_each_core_has_an_endless_script_and_pauses_a_runaway(tailrace):
    service = Service(tailrace).start()
    admin, limits = service.admin, {f"/bad{number}": "1h" for number in range(core_count())} | {"/paused": "100ms"}
    admin.put("/good", stream={"script": "function enrich(r) { r.seen = true; }"})
    for name, limit in limits.items():
        admin.put(name, stream={"script": ENDLESS, "cpu_limit": limit})
        admin.post(name, *[{"bad": True}] * 100_000)

    admin.post("/good", {})
    assert eventually(lambda: admin.records("/good")) == [{"seen": True}]

    eventually(lambda: admin.status("/paused")["state"] == "failing")
    status = admin.status("/paused")
    assert (status["lag"], status["counts"]["rejects"]) == (100_000, 0)
    assert "cpu_limit" in str(status)

    admin.put("/paused", stream={"script": "function enrich() {}"})
    eventually(lambda: (now := admin.status("/paused"))["state"] == "running" and now["counts"]["records"] == 100_000)
    service.kill()  # an orderly stop would wait for the endless scripts


def test_a_worker_starts_without_memfd_create_and_with_a_small_socket_buffer(monkeypatch):
    def refuse(*_):
        raise OSError(55, "No buffer space available")

    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(socket.socket, "setsockopt", refuse)

    async def count():
        async with WorkerPool(1) as pool:
            return await results_of(BY_KEY, [arrived(*[at(0)] * 20_000), END], pool)

    assert asyncio.run(count()) == [{"key": "a", "value": 20_000}]
