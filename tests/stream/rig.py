"""The driver with an in-memory source and sink, for tests that choose each event and share real workers."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tailrace.config.document import Document
from tailrace.config.settings import validate
from tailrace.records.batch import Chunk
from tailrace.stream.engine.driver import prepare, run_driver
from tailrace.stream.engine.events import EndOfInput, RecordsArrived, SourceEnded, SourceOpened, Tick
from tailrace.stream.settings import StreamSettings
from tests.support import json_lines

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
START = 1_641_600_000_000  # 2022-01-08, at midnight
NOW = 1_700_000_000_000  # 2023-11-14

BY_KEY = "function map(json) { const r = JSON.parse(json); return {mapKey: r.k, mapValue: r.v, time: r.t}; }\n"


def at(offset, key="a", value=None):
    return {"k": key, "t": START + offset, "v": value}


def arrived(*records, source="in", arrival=NOW):
    lines = (item if isinstance(item, bytes) else json.dumps(item).encode() for item in records)
    return RecordsArrived(Chunk(source, b"".join(line + b"\n" for line in lines), 1, "auto"), arrival, 0)


def confirmed(offset, key="a", value=None):
    """Enough records at one time to move the watermark there."""
    return [at(offset, key, value)] * 16


def quiet(after, *sources):
    return Tick(NOW + after, dict.fromkeys(sources or ["in"], NOW + after))


def whole_file(*records):
    return [SourceOpened("in"), arrived(*records), SourceEnded("in"), END]


END = EndOfInput(NOW, close_windows=True)


class Killed(Exception):
    pass


@dataclass
class Store:
    """A sink that keeps what was committed. Each run with the same store resumes from there, as after a restart."""

    outputs: list = field(default_factory=list)
    checkpoints: list = field(default_factory=list)
    uncommitted: list = field(default_factory=list)
    position: int | None = None
    summary: object = None
    commits_until_kill: int = -1

    async def restore(self):
        return self.checkpoints

    async def write(self, output):
        self.uncommitted.append(output)

    async def commit(self, position, checkpoint):
        written, self.uncommitted = self.uncommitted, []
        self.commits_until_kill -= 1
        if self.commits_until_kill == -1:
            raise Killed
        self.outputs += written
        self.position = self.position if position is None else position
        if checkpoint:
            self.checkpoints = [*([] if checkpoint.is_full else self.checkpoints), checkpoint.data]

    def data(self, kind):
        return b"".join(lines.data for output in self.outputs for lines in getattr(output, kind))

    def by_day(self, kind):
        days = {}
        for lines in (lines for output in self.outputs for lines in getattr(output, kind)):
            assert lines.records == lines.data.count(b"\n")
            days.setdefault(lines.day, []).extend(json_lines(lines.data))
        return days

    @property
    def records(self):
        return json_lines(self.data("records"))

    @property
    def results(self):
        return json_lines(self.data("results"))

    @property
    def rejects(self):
        return [reject for output in self.outputs for reject in output.rejects]

    @property
    def causes(self):
        return [reject.cause for reject in self.rejects]

    @property
    def log(self):
        return [line for output in self.outputs for line in output.log]

    @property
    def counts(self):
        return sum((Counter(output.counts) for output in self.outputs), Counter())


class ListSource:
    def __init__(self, events):
        self.events = iter(events)

    async def next(self):
        return next(self.events, None)


@dataclass
class Rig:
    runner: object
    pool: object

    def prepare(self, script, **settings):
        settings = validate(StreamSettings, Document(Path("test.yaml"), {"script": script, **settings}))
        return self.runner.run(prepare(settings, self.pool, name="test.js"))

    def run(self, program, events, store=None, partitioning=None):
        store = store or Store()
        store.summary = self.runner.run(
            run_driver(program, ListSource(events), store, self.pool, partitioning=partitioning)
        )
        return store

    def __call__(self, script, events, store=None, partitioning=None, **settings):
        return self.run(self.prepare(script, **settings), events, store, partitioning)

    def value_of(self, expression):
        """What an expression gives inside a script."""
        store = self(f"function enrich(r) {{ return {{value: {expression}}}; }}", [arrived({})])
        assert store.causes == []
        return store.records[0]["value"]


def on_general_path(program):
    traits = msgspec.structs.replace(program.script.traits, fields=None)
    return type(program)(msgspec.structs.replace(program.script, traits=traits), program.names)
