"""The workloads on Bytewax 0.21, recovery off: peer_bytewax.py WORKLOAD IN OUT."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import bytewax.operators as op
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.testing import run_main
from orjson import dumps, loads
from peer_orjson import MINUTE, parse_line

workload, source, target = sys.argv[1:]


class BatchWriter(StatelessSinkPartition):
    """Faster than the bundled FileSink, which syncs each batch."""

    def __init__(self):
        self.file = Path(target).open("wb")  # noqa: SIM115

    def write_batch(self, items):
        self.file.write(b"\n".join(items) + b"\n")

    def close(self):
        self.file.close()


class Output(DynamicSink):
    def build(self, *_):
        return BatchWriter()


def enrich(lines):
    def add_fields(line):
        record = loads(line)
        record["net"], _, record["subnet"] = record["ip"].rpartition(".")
        record["is_error"] = record["status"] >= 400
        return dumps(record)

    return op.map("enrich", lines, add_fields)


def count(lines):
    def add_one(state, _):
        seen = (state or 0) + 1
        return (0, [seen]) if seen == 100 else (seen, ())

    keyed = op.map("key", lines, lambda line: (loads(line)["ip"].rpartition(".")[0], 1))
    hits = op.stateful_flat_map("count", keyed, add_one)
    return op.map("print", hits, lambda hit: dumps({"key": hit[0], "count": hit[1]}))


def sliding(lines):
    from bytewax.operators import windowing

    def key_and_time(line):
        record = loads(line)
        return record["ip"].partition(".")[0], datetime.fromtimestamp(record["ts"] / 1000, UTC)

    def show(result):
        key, (window, value) = result
        return dumps({"key": key, "value": value, "start": window * MINUTE, "end": (window + 5) * MINUTE})

    minute = timedelta(minutes=1)
    clock = windowing.EventClock(lambda time: time, wait_for_system_duration=minute)
    windows = windowing.SlidingWindower(5 * minute, minute, align_to=datetime.fromtimestamp(0, UTC))
    keyed = op.map("key", lines, key_and_time)
    counts = windowing.fold_window(
        "count", keyed, clock, windows, int, lambda seen, _: seen + 1, int.__add__, ordered=False
    )
    return op.map("print", counts.down, show)


def access_log(lines):
    return op.map("parse", lines, parse_line)


flow = Dataflow("peer")
lines = op.input("read", flow, FileSource(Path(source), batch_size=2000))
steps = {"enrich": enrich, "count": count, "sliding": sliding, "access_log": access_log}[workload]
op.output("write", steps(lines), Output())
run_main(flow)
