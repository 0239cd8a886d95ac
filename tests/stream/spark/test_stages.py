"""The executors' stages, called one after the other with no Spark between them, beside the local engine."""

import asyncio
import io
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

import msgspec
import pytest

import tailrace
from tailrace.api.stream_setup import configure_from_options
from tailrace.clock import now_ms
from tailrace.records.batch import Chunk, Reject
from tailrace.records.reader import ReadOptions
from tailrace.stream.engine.driver import prepare
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.script.definition import Script, Traits
from tailrace.stream.settings import StreamSettings
from tailrace.stream.spark.blocks import BlockPayload
from tailrace.stream.spark.job import JobLocations
from tailrace.stream.spark.key_groups import single_group_reason
from tailrace.stream.spark.outputs import BatchWriter
from tailrace.stream.spark.splits import plan_splits
from tailrace.stream.spark.stages import InputChunk, KeyGroupState, fold_stage, map_stage, merge_stage, read_split
from tailrace.stream.spark.task_kernel import TaskSetup
from tests.stream.spark.cases import BY_KEY, CASES, HOUR, MINUTE, START, in_any_order_of_keys, records, write_lines


def task_for(script, groups, **options):
    async def prepared():
        async with WorkerPool(1) as pool:
            return await prepare(configure_from_options(script, options).settings, pool, name="script")

    program = asyncio.run(prepared())
    program = replace(program, script=msgspec.structs.replace(program.script, key_groups=groups))
    return TaskSetup(program, ReadOptions(), range(groups))


def in_groups(script, paths, groups, **options):
    task, now = task_for(script, groups, **options), now_ms()
    splits = plan_splits([(str(path), path, path.stat().st_size) for path in paths], task.options, 20_000)
    blocks = list(map_stage(task, chain.from_iterable(read_split(task, each, now) for each in reversed(splits))))
    folded = []
    for shuffle_key in task.shuffle_keys:
        folded += fold_stage(
            task,
            KeyGroupState(shuffle_key),
            (each for each in blocks if each.shuffle_key == shuffle_key),
            "files",
            "finish",
            now,
        )
    output, rejects = io.BytesIO(), io.BytesIO()
    writer = BatchWriter(ExitStack(), JobLocations([], output, rejects, None), print)
    writer.write((BlockPayload.deserialize(block.body) for block in sorted(merge_stage(task, folded))), 0)
    return output.getvalue(), msgspec.json.Decoder(Reject).decode_lines(rejects.getvalue()), writer.totals


@pytest.mark.parametrize(
    ("seed", "case"),
    [
        pytest.param(*case, marks=() if case[1] == "alerts in windows" else pytest.mark.slow)
        for case in enumerate(CASES)
    ],
)
def test_key_groups_give_the_bytes_and_the_rejects_of_one_kernel(tmp_path, seed, case):
    script, options = CASES[case]
    paths = [
        write_lines(tmp_path / "later.jsonl", records(seed, 1500, START + 20 * MINUTE)),
        write_lines(tmp_path / "empty.jsonl", []),
        write_lines(tmp_path / "earlier.jsonl", records(seed + 100, 3000)),
    ]
    local = tailrace.run_stream(script, paths, output=tmp_path / "out", **options)

    output, rejects, totals = in_groups(script, paths, 2 + seed % 3, **options)

    assert local.written >= 10
    assert output.decode().split("\n") == (tmp_path / "out").read_text().split("\n")
    assert in_any_order_of_keys(rejects) == in_any_order_of_keys(local.rejects)
    assert (totals.written, totals.rejected, dict(totals.counts)) == (local.written, local.rejected, local.counts)


def test_aleph2s_first_topology_counts_each_network_in_order(tmp_path):
    path = write_lines(tmp_path / "in", ({"ip": f"10.0.{n % 5}.{n % 251}"} for n in range(6000)))
    script, options = "function check() { return !_ip.includes('.7\"'); }", {"topology": "JavaScriptTopology"}
    tailrace.run_stream(script, path, output=tmp_path / "out", **options)

    output, rejects, _ = in_groups(script, [path], 2, **options)

    assert output == (tmp_path / "out").read_bytes() != b""
    assert rejects == []


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 2 * HOUR], ids=["right", "wrong"])
def test_every_group_calls_a_record_late_after_one_record_and_a_silence(first):
    def follow(count):
        task, now = task_for(BY_KEY, count, window="1m"), now_ms()
        groups, results, late = [KeyGroupState(shuffle_key) for shuffle_key in task.shuffle_keys], [], 0
        afterwards = [(key, time) for time in (0, 1, first + 1) for key in "abcd"]
        for wait, hits in (0, [("a", first)]), (5 * MINUTE, []), (5 * MINUTE, afterwards), (9 * HOUR, []):
            text = b"".join(msgspec.json.encode({"k": key, "t": START + time}) + b"\n" for key, time in hits)
            chunks = [InputChunk("0", 0, Chunk("in", text, 1, "json"), now + wait, BlockPayload())] if hits else []
            blocks = list(map_stage(task, iter(chunks)))
            for group in groups:
                own = [block for block in blocks if block.shuffle_key == group.shuffle_key]
                for block in fold_stage(task, group, own, "folder", "tick", now + wait):
                    payload = BlockPayload.deserialize(block.body)
                    results += [line.split(b"\t")[1] for line in payload.output.splitlines()]
                    late += len(payload.faults)
        return sorted(results), late

    results, late = follow(1)

    assert late == (4 if first else 12)
    assert follow(2) == (results, late)


def test_a_key_stays_in_the_group_that_saved_states_have_it_in():
    keys = ["10.0.0", "b", "é", 7, 228930314431312345]
    records = Chunk("in", b"".join(b'{"k": %s, "t": 0}\n' % msgspec.json.encode(key) for key in keys), 1, "json")

    blocks = map_stage(task_for(BY_KEY, 5), iter([InputChunk("0", 0, records, now_ms(), BlockPayload())]))

    entries = [msgspec.json.decode(BlockPayload.deserialize(block.body).mapped.split(b"\n")[1]) for block in blocks]
    assert [own["length"] for own in entries] == [0, 0, 2, 2, 1]


@pytest.mark.parametrize(
    ("source", "may_be_partitioned"),
    [
        ("const map = (j) => ({mapKey: j})", True),
        ("function map(j) { if (!j) return; return j ? {mapKey: [1].map((x) => { return [x]; })[0]} : null; }", True),
        ("function map(j) { let entry; if (j) entry = {mapKey: j}; return j && entry; }", True),
        ("function map(j) { var m = new HashMap(); m.put('mapKey', j); return m; }", True),
        ("const entry = (j) => (j ? {mapKey: j} : entry(1)); const map = (j) => entry(j)", True),
        ("const enrich = (r) => r; const map = (j) => ({mapKey: j})", True),
        ("const map = (j) => ({mapKey: j}); const checkEmit = (key) => ({key, at: Date.now()})", True),
        ("const map = (j) => ({mapKey: Math.random() < 0.5})", False),
        ("const map = (j) => [{mapKey: 1}, {mapKey: 2}]", False),
        ("const map = (j) => j.split(' ').map((mapKey) => ({mapKey}))", False),
        ("const map = (j) => JSON.parse(j).entries || null", False),
        ("function map(j) { let entry = null; if (j) entry = []; return entry; }", False),
        ("function map(j) { let entry = null; [entry] = [[]]; return entry; }", False),
        ("function map(j) { for (const entry of [[]]) return entry; }", False),
        ("function map(j) { const {entry} = JSON.parse(j); return entry; }", False),
        ("const map = (j) => new Array({mapKey: 1}, {mapKey: 2})", False),
        ("const enrich = (r) => r.items; const map = (j) => ({mapKey: j})", False),
    ],
)
def test_keys_are_partitioned_only_where_a_record_surely_has_one(source, may_be_partitioned):
    script = Script(source, "test.js", 1, StreamSettings(), {}, Traits(has_enrich="enrich" in source))

    assert (single_group_reason(script) is None) == may_be_partitioned
