"""The executors' stages, called one after the other with no Spark between them, beside the embedded engine."""

import asyncio
import io
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

import msgspec
import pytest

import tailrace
from tailrace.api.stream import _settings
from tailrace.clock import now_ms
from tailrace.records.batch import Chunk, Reject
from tailrace.records.reader import ReadOptions
from tailrace.stream.engine.driver import prepare
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.script.definition import Script, Traits
from tailrace.stream.settings import StreamSettings
from tailrace.stream.spark.blocks import Report
from tailrace.stream.spark.folding import Group, fold_group
from tailrace.stream.spark.job import Places
from tailrace.stream.spark.mapping import Piece, map_pieces, pieces_of
from tailrace.stream.spark.merging import merge_groups
from tailrace.stream.spark.outputs import Outputs
from tailrace.stream.spark.splits import stretches_of
from tailrace.stream.spark.spread import one_group_because
from tailrace.stream.spark.task_kernel import Work
from tests.stream.spark.cases import BY_KEY, CASES, HOUR, MINUTE, START, in_any_order_of_keys, records, write_lines


def work_for(script, groups, **options):
    async def prepared():
        async with WorkerPool(1) as pool:
            return await prepare(_settings({"script": script, **options}), pool, name="script")

    program = asyncio.run(prepared())
    program = replace(program, script=msgspec.structs.replace(program.script, key_groups=groups))
    return Work(program, ReadOptions(), range(groups))


def in_groups(script, paths, groups, **options):
    work, now = work_for(script, groups, **options), now_ms()
    stretches = stretches_of([(str(path), path, path.stat().st_size) for path in paths], work.options, 20_000)
    shares = list(map_pieces(work, chain.from_iterable(pieces_of(work, each, now) for each in reversed(stretches))))
    folded = []
    for slot in work.slots:
        folded += fold_group(work, Group(slot), (each for each in shares if each.slot == slot), "files", "finish", now)
    output, rejects = io.BytesIO(), io.BytesIO()
    outputs = Outputs(ExitStack(), Places([], output, rejects, None), print)
    outputs.write((Report.unpack(parcel.body) for parcel in sorted(merge_groups(work, folded))), 0)
    return output.getvalue(), msgspec.json.Decoder(Reject).decode_lines(rejects.getvalue()), outputs.tally()


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_key_groups_give_the_bytes_and_the_rejects_of_one_kernel(tmp_path, seed, case):
    script, options = CASES[case]
    paths = [
        write_lines(tmp_path / "later.jsonl", records(seed, 1500, START + 20 * MINUTE)),
        write_lines(tmp_path / "empty.jsonl", []),
        write_lines(tmp_path / "earlier.jsonl", records(seed + 100, 3000)),
    ]
    embedded = tailrace.run_stream(script, paths, output=tmp_path / "out", **options)

    output, rejects, tally = in_groups(script, paths, 2 + seed % 3, **options)

    assert embedded.written >= 10
    assert output.decode().split("\n") == (tmp_path / "out").read_text().split("\n")
    assert in_any_order_of_keys(rejects) == in_any_order_of_keys(embedded.rejects)
    assert (tally.written, tally.rejected, tally.counts) == (embedded.written, embedded.rejected, embedded.counts)


@pytest.mark.parametrize("first", [0, 2 * HOUR], ids=["right", "wrong"])
def test_every_group_calls_a_record_late_after_one_record_and_a_silence(first):
    def follow(count):
        work, now = work_for(BY_KEY, count, window="1m"), now_ms()
        groups, results, late = [Group(slot) for slot in work.slots], [], 0
        afterwards = [(key, time) for time in (0, 1, first + 1) for key in "abcd"]
        for wait, hits in (0, [("a", first)]), (5 * MINUTE, []), (5 * MINUTE, afterwards), (9 * HOUR, []):
            text = b"".join(msgspec.json.encode({"k": key, "t": START + time}) + b"\n" for key, time in hits)
            pieces = [Piece("0", 0, Chunk("in", text, 1, "json"), now + wait, Report())] if hits else []
            shares = list(map_pieces(work, iter(pieces)))
            for group in groups:
                own = [share for share in shares if share.slot == group.slot]
                for parcel in fold_group(work, group, own, "folder", "tick", now + wait):
                    report = Report.unpack(parcel.body)
                    results += [line.split(b"\t")[1] for line in report.output.splitlines()]
                    late += len(report.faults)
        return sorted(results), late

    results, late = follow(1)

    assert late == (4 if first else 12)
    assert follow(2) == (results, late)


def test_a_key_stays_in_the_group_that_saved_states_have_it_in():
    keys = ["10.0.0", "b", "é", 7, 228930314431312345]
    records = Chunk("in", b"".join(b'{"k": %s, "t": 0}\n' % msgspec.json.encode(key) for key in keys), 1, "json")

    shares = map_pieces(work_for(BY_KEY, 5), iter([Piece("0", 0, records, now_ms(), Report())]))

    entries = [msgspec.json.decode(Report.unpack(share.body).mapped.split(b"\n")[1]) for share in shares]
    assert [own["length"] for own in entries] == [0, 0, 2, 2, 1]


@pytest.mark.parametrize(
    ("source", "may_be_spread"),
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
def test_keys_are_spread_only_where_a_record_surely_has_one(source, may_be_spread):
    script = Script(source, "test.js", 1, StreamSettings(), {}, Traits(has_enrich="enrich" in source))

    assert (one_group_because(script) is None) == may_be_spread
