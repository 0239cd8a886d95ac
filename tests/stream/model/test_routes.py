"""Real buckets, `replay`, `stream --state` and the Spark stages give the model's results."""

import io
import json
import random
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import msgspec
import pytest

from tailrace import replay_bucket, run_buckets
from tailrace.records.batch import Chunk
from tailrace.stream.spark.blocks import BlockPayload
from tailrace.stream.spark.job import JobLocations
from tailrace.stream.spark.outputs import BatchWriter
from tailrace.stream.spark.stages import InputChunk, KeyGroupState, fold_stage, map_stage, merge_stage
from tests.stream.model.scenarios import generate, lines_of, outcome_of
from tests.stream.spark.test_stages import in_groups, task_for
from tests.support import json_lines, stored

pytestmark = pytest.mark.slow

SEEDS = [22, 19, 4]
"""Each has several sources and a wrong clock: early alerts, silence without a window, and plain alerts."""


def instalments(scenario, count):
    """Cut the records at random moments. Each source is in the first part, as a run cannot wait for unknown files."""
    records = scenario.records
    first = 1 + max(next(i for i, each in enumerate(records) if each.source == name) for name in scenario.sources)
    cuts = sorted(random.Random(len(records)).sample(range(first, len(records)), count - 1))
    return [records[start:stop] for start, stop in pairwise([0, *cuts, len(records)])]


def of_source(records, source):
    return lines_of(record for record in records if record.source == source)


def append(folder, records):
    for source in {record.source for record in records}:
        with (folder / f"{source}.log").open("ab") as log:
            log.write(of_source(records, source))


def outcome(results, rejects):
    return outcome_of(results, [(reject["cause"], reject["text"]) for reject in rejects])


def outcome_in(bucket):
    return outcome(stored(f"{bucket}:results"), stored(f"{bucket}:rejects"))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bucket_gives_the_models_results_from_files_through_another_bucket_and_on_replay(tailrace, seed):
    scenario = generate(seed)
    stream, files = {"script": scenario.script, **scenario.settings}, [{"file": f"{tailrace.folder}/*.log"}]
    direct = tailrace.bucket("direct", inputs=files, stream=stream)
    relay = tailrace.bucket("relay", inputs=files)
    relayed = tailrace.bucket("relayed", inputs=[{"bucket": "/relay"}], stream=stream)

    for part, is_last in zip(instalments(scenario, 3), (False, False, True), strict=True):
        append(tailrace.folder, part)
        run_buckets(direct, relay, relayed, once=True, final=is_last)
    assert outcome_in("/direct") == scenario.expected
    assert outcome_in("/relayed") == scenario.expected

    today = datetime.now(UTC).date()
    replay_bucket(relayed, [today - timedelta(days=1), today])
    assert outcome_in("/relayed") == scenario.expected


@pytest.mark.parametrize("seed", SEEDS)
def test_runs_of_stream_on_growing_logs_give_the_models_results(tailrace, seed):
    scenario = generate(seed)
    settings = tailrace.write("rule.json", json.dumps({"script": scenario.script, **scenario.settings}))
    logs, results = [f"{source}.log" for source in scenario.sources], []
    for part, flags in zip(instalments(scenario, 3), ([], [], ["--final"]), strict=True):
        append(tailrace.folder, part)
        results += tailrace.records("stream", settings, *logs, "--state", "state", *flags)
    assert outcome(results, []) == scenario.expected


@pytest.mark.parametrize("seed", SEEDS)
def test_the_spark_stages_give_the_models_results_on_files(tmp_path, seed):
    scenario = generate(seed)
    append(tmp_path, scenario.records)
    output, rejects, _ = in_groups(scenario.script, sorted(tmp_path.glob("*.log")), 2, **scenario.settings)
    assert outcome(json_lines(output), msgspec.to_builtins(rejects)) == scenario.expected


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_the_spark_stages_give_the_models_results_on_a_live_topic(seed):
    """Each source is a partition, and each micro-batch starts from the saved state of its key groups."""
    scenario, output, rejects = generate(seed), io.BytesIO(), io.BytesIO()
    task, writer = (
        task_for(scenario.script, 2, **scenario.settings),
        BatchWriter(ExitStack(), JobLocations([], output, rejects, None), print),
    )
    saved = [KeyGroupState(shuffle_key).serialize() for shuffle_key in task.shuffle_keys]
    for number, (part, final) in enumerate(zip(instalments(scenario, 3), ("tick", "tick", "finish"), strict=True)):
        now = part[-1].arrival
        chunks = (
            InputChunk(source, 0, Chunk(source, of_source(part, source), 1, "json"), now, BlockPayload())
            for source in sorted({record.source for record in part})
        )
        blocks, groups, folded = list(map_stage(task, chunks)), list(map(KeyGroupState.deserialize, saved)), []
        for group in groups:
            own = [block for block in blocks if block.shuffle_key == group.shuffle_key]
            folded += fold_stage(task, group, own, "topic", final, now)
        writer.write((BlockPayload.deserialize(block.body) for block in sorted(merge_stage(task, folded))), number)
        saved = [group.serialize() for group in groups]
    assert outcome(json_lines(output.getvalue()), json_lines(rejects.getvalue())) == scenario.expected
