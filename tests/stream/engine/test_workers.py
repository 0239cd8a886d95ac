"""Sharing a script among workers, and workers among scripts."""

import asyncio
import os
import signal

import psutil
import pytest

from tailrace.stream.engine import pool as pool_module
from tailrace.stream.engine.driver import prepare, run_driver
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.workers.handle import Worker
from tailrace.stream.settings import StreamSettings
from tests.stream.rig import BY_KEY, END, ListSource, Store, arrived, at


@pytest.mark.parametrize(
    "script",
    [
        "const LIMIT = params.limit ?? 5; let other = 2; function enrich(r) { r.x = r.a > LIMIT * other }",
        "const BAD = new Set([1]); function enrich(r) { r.a.list.push(BAD.has(r.a)) }",
        "const RULES = [{test: /a/, name: 'a'}]; function enrich(r) { r.x = RULES.find((x) => x.test.test(r.a)) }",
        "const SPACE = / /g; const tidy = (s) => s.replace(SPACE, ''); function enrich(r) { r.x = tidy(r.a) }",
        "let n = 0; function enrich(r) { let n = 1; n++; Object.assign(r, {n}) }",
        "var HashMap = Java.type('java.util.HashMap'); function map() { return new HashMap() }",
        BY_KEY + "function update(key, s) { reset(key); store(key, 1); s.list.push(1) }",
    ],
)
def test_a_script_that_keeps_only_its_keys_state_may_have_every_worker(rig, script):
    assert rig.prepare(script).notes == []


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("let n = 0; function enrich(r) { r.n = n++ }", '"n"'),
        ("function enrich(r) { last = r }", '"last"'),
        ("let a; function enrich(r) { ({a} = r) }", '"a"'),
        ("let n = 0; function enrich(r) { { let n; } n++ }", '"n"'),
        ("const seen = new Set(); function enrich(r) { seen.add(r.a) }", '"seen"'),
        ("const seen = []; const note = (l) => l.push(1); function enrich(r) { note(seen) }", '"seen"'),
        ("const all = {inner: {}}; function enrich(r) { const x = all.inner; x.n = 1 }", '"all"'),
        ("const next = (() => { let n = 0; return () => n++ })(); function enrich(r) { r.n = next() }", '"next"'),
        ("const enrich = (() => { let n = 0; return (r) => { r.n = n++ } })();", '"enrich"'),
        ("Math.next = ((n) => () => n++)(0); function enrich(r) { r.n = Math.next() }", '"Math"'),
        ("{ let n = 0; function next() { return ++n } } function enrich(r) { r.n = next() }", '"n"'),
        ("const WORD = /a/g; function enrich(r) { r.x = WORD.test(r.a) }", '"WORD"'),
        ("function enrich(r) { enrich.calls = 1 }", '"enrich"'),
        ("function enrich(r) { Math.n = 1 }", '"Math"'),
        ("function enrich(r) { globalThis['n'] = 1 }", '"globalThis"'),
        ("function enrich(r) { this.n = 1 }", '"this"'),
        ("const START = {n: 0}; const update = (k, s) => { s ??= START; s.n++; return s };" + BY_KEY, '"START"'),
        (BY_KEY + "function checkEmit() { return {n: allEntries().size} }", "allEntries"),
        (BY_KEY + "function update(key) { store('total', 1) }", "another key's state"),
        (BY_KEY + "function fold() {}", "fold"),
    ],
)
def test_any_other_script_gets_one_worker_and_the_log_says_why(rig, script, reason):
    [note] = rig.prepare(script).notes
    assert "one worker" in note
    assert "do not outlast a restart" in note
    assert reason in note


def test_a_script_with_globals_sees_each_record_folded_before_the_next_is_mapped(rig):
    script = "let folded = 0; const map = () => ({mapKey: folded}); const update = () => ++folded;"
    assert [result["key"] for result in rig(script, [arrived({}, {}, {}), END]).results] == [0, 1, 2]


def test_nothing_of_one_script_reaches_the_next(rig):
    rig("globalThis.secret = 1; Array.prototype.secret = 1; function enrich() {}", [arrived({})])
    assert rig.value_of("[typeof secret, typeof [].secret]") == ["undefined"] * 2


def test_more_streams_than_workers_all_finish_with_their_own_results():
    async def one(number, pool):
        program = await prepare(StreamSettings(script=BY_KEY), pool, name="test.js")
        store, events = Store(), [arrived(*[at(0, number)] * 2000)] * 5
        await run_driver(program, ListSource([*events, END]), store, pool, partitioning=None)
        return store.results

    async def many():
        async with WorkerPool(2) as pool:
            return await asyncio.gather(*(one(number, pool) for number in range(6)))

    assert asyncio.run(many()) == [[{"key": number, "value": 10_000}] for number in range(6)]


def test_the_pool_is_contended_while_someone_waits_and_ends_idle_workers(monkeypatch):
    monkeypatch.setattr(pool_module, "IDLE_SECONDS", 0.05)

    async def lease_twice():
        before = set(psutil.Process().children())
        async with WorkerPool(1) as pool:
            worker = await pool.lease()
            [child] = set(psutil.Process().children()) - before
            waiting = asyncio.create_task(pool.lease())
            await asyncio.sleep(0)
            assert pool.is_contended
            pool.release(worker)
            await (await waiting).request("close")
            assert not pool.is_contended
            pool.release(worker)
            while child.is_running():
                await asyncio.sleep(0.01)

    asyncio.run(lease_twice())


def test_killing_workers_at_any_moment_costs_no_record(rig):
    def events():
        for number in range(40):
            if number % 13 == 5:
                for child in psutil.Process().children():
                    if "tailrace.stream.engine.workers" in " ".join(child.cmdline()):
                        os.kill(child.pid, signal.SIGKILL)
            yield arrived(*[at(0, number % 2)] * 1000)
        yield END

    store = rig(BY_KEY, events())
    assert (store.results, store.causes) == ([{"key": key, "value": 20_000} for key in (0, 1)], [])
    assert any("a worker was lost" in line for line in store.log)


def test_a_worker_that_is_killed_while_it_loads_the_script_is_replaced(rig, monkeypatch):
    request, killed = Worker.request, []

    def request_and_kill_once(worker, method, *arguments):
        answer = request(worker, method, *arguments)
        if method == "examine" and not killed:
            killed.append(worker._process.kill())
        return answer

    monkeypatch.setattr(Worker, "request", request_and_kill_once)
    assert rig(BY_KEY, [arrived(at(0)), END]).results == [{"key": "a", "value": 1}]
    assert killed


def test_a_script_that_was_examined_is_not_reused_with_other_params(rig):
    script = "const enrich = () => ({value: params.value})"
    programs = [rig.prepare(script, params={"value": value}) for value in (1, True)]
    assert [rig.run(each, [arrived({})]).data("records") for each in programs] == [
        b'{"value":1}\n',
        b'{"value":true}\n',
    ]
