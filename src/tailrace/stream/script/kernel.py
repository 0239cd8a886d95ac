"""The kernel runs one script in one V8 isolate. It does no I/O, and is told the time by its caller.

A batch passes through two stages. `map` is stateless, so any number of kernels can run it in parallel. `fold` applies
the mapped entries in order, in the one kernel that holds the state. `process` runs both stages.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple

import msgspec

from tailrace.errors import InvalidInput, TailraceError
from tailrace.records.batch import Batch, Chunk, Reject
from tailrace.records.episodes import EpisodeChange
from tailrace.records.lines import decode
from tailrace.stream.script import aleph2
from tailrace.stream.script.definition import FUNCTIONS, PLAIN_NAME, DayPartitioning, Fields, Script
from tailrace.stream.script.fast_path import DirectParse, Projector
from tailrace.stream.script.isolate import Isolate
from tailrace.stream.script.memory import MemoryGuard, MemoryPressure
from tailrace.stream.script.output import KernelOutput, Lines
from tailrace.stream.settings import Alerts

Skipped = Sequence[tuple[int, str]]
"""The steps that exceeded a limit on an earlier attempt, each with the cause for its reject."""

_DayRuns = list[tuple[int, int]]
"""The days of consecutive lines, run-length encoded as (days since 1970, number of lines)."""


class _Header(msgspec.Struct, rename="camel"):
    faults: list[tuple[int, str]]
    key_faults: list[tuple[str, str]]
    passed_checks: int
    episodes: list[EpisodeChange]
    log: list[str]
    counts: dict[str, int]
    record_days: _DayRuns
    result_days: _DayRuns
    is_paged: bool
    returned: Any = None
    failure: str | None = None


class _Reply(NamedTuple):
    header: _Header
    results: bytes
    mapped: bytes
    records: bytes


class Kernel:
    """Owned by one worker's `KernelHost`. The supervisor calls its methods by name, after `start`."""

    def __init__(self, script: Script, marker_file: int) -> None:
        self._script = script
        self._isolate = Isolate(marker_file)
        self._partitioning: DayPartitioning | None = None
        self._projector: Projector | None = None
        self._direct: DirectParse | None = None
        self._memory: MemoryGuard | None = None
        self._pressure = MemoryPressure.NONE
        self.is_only_examined = False
        for name, rows in script.tables.items():
            self._call("table", rows, name=name)
        params = msgspec.json.encode(script.settings.params)
        self._call("prepare", params, self._isolate.marker, name=script.name, firstLine=script.first_line)

    def close(self) -> None:
        self._isolate.close()

    def examine(self, names: list[str]) -> tuple[dict[str, str], list[str]]:
        """Load the script. Return the kind of each named global, and the lines that the script printed."""
        self._isolate.load(self._script)
        header = self._call("classify", b"", self._isolate.globals_named(names)).header
        self.is_only_examined = True
        return header.returned, header.log

    def missing_names(self, paths: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], list[str]]:
        """After `examine`: each of these globals and members that does not exist, with the names that do."""
        return {tuple(path): names for path, names in self._call("missingNames", paths=paths).header.returned}

    def adopt(self, script: Script) -> bool:
        """Accept the traits of the script that `examine` loaded, to save a second load. False for any other script."""
        known = msgspec.structs.replace(self._script, traits=script.traits)
        # Settings are compared as text too, because a param of 1 equals a param of True.
        is_same = self.is_only_examined and script == known and repr(script.settings) == repr(known.settings)
        if is_same:
            self._script = script
        return is_same

    def start(self, partitioning: DayPartitioning | None, checkpoints: Sequence[bytes]) -> None:
        """Load the script, and restore a full checkpoint followed by the incremental ones."""
        if not self.is_only_examined:
            self._isolate.load(self._script)
        self._partitioning, self.is_only_examined = partitioning, False
        fields = _with_time_field(self._script.traits.fields, partitioning)
        self._projector = Projector(fields) if fields else None
        if fields or self._script.traits.has_enrich:
            self._direct = DirectParse("uniform" if fields else "text")
        if self._script.traits.has_map:
            limit = self._script.settings.memory_limit
            self._memory = MemoryGuard(self._isolate, limit, lambda: self._call("savedBytes").header.returned)
        try:
            for checkpoint in checkpoints:
                self._call("restore", checkpoint)
            functions = self._isolate.globals_named(list(FUNCTIONS))
            self._call("start", b"", functions, fields=fields, **_start_options(self._script, partitioning))
        except TailraceError as error:
            raise InvalidInput(f"{self._script.name}: {error}") from None

    def map(self, chunk: Batch | Chunk, arrival_ms: int, skipped: Skipped) -> KernelOutput:
        return self._run_batch("map", chunk, arrival_ms, skipped)

    def process(self, chunk: Batch | Chunk, arrival_ms: int, skipped: Skipped) -> KernelOutput:
        self._check_memory()
        return self._run_batch("process", chunk, arrival_ms, skipped)

    def fold(self, mapped: bytes, source: str, arrival_ms: int, skipped: Skipped) -> KernelOutput:
        self._check_memory()
        return self._output(self._call("fold", mapped, source=source, time=arrival_ms, skipped=skipped))

    def opened(self, source: str, now_ms: int | None, skipped: Skipped) -> KernelOutput:
        return self._output(self._call("opened", source=source, wallTime=now_ms, skipped=skipped))

    def ended(self, source: str, skipped: Skipped) -> KernelOutput:
        return self._output(self._call("ended", source=source, skipped=skipped))

    def tick(self, now_ms: int, quiet_until_ms: Mapping[str, int], skipped: Skipped) -> KernelOutput:
        return self._output(self._call("tick", time=now_ms, quietUntil=quiet_until_ms, skipped=skipped))

    def finish(self, now_ms: int, close_windows: bool, skipped: Skipped) -> KernelOutput:
        return self._output(self._call("finish", time=now_ms, closeWindows=close_windows, skipped=skipped))

    def validate_state(self) -> KernelOutput:
        """Validate large states before a checkpoint, and reject the values that made one impossible to save."""
        return self._output(self._call("validateState"))

    def checkpoint(self, is_full: bool) -> bytes:
        """Serialise all of the state, or only what has changed since the last checkpoint."""
        self._call("checkpoint", isFull=is_full)
        return self._read_pages()

    def summary(self) -> tuple[int, int | None]:
        """Return the number of open windows, and the earliest wall time at which a tick could produce output."""
        summary = self._call("summary").header.returned
        return summary["openWindows"], summary["wakeAt"]

    def _check_memory(self) -> None:
        if self._memory and (pressure := self._memory.pressure()) != self._pressure:
            self._pressure = pressure
            self._call("setMemoryPressure", pressure=pressure)

    def _run_batch(self, command: str, chunk: Batch | Chunk, arrival_ms: int, skipped: Skipped) -> KernelOutput:
        call = partial(self._call, command, source=chunk.source, time=arrival_ms, skipped=skipped)
        batch, reply = self._send(chunk, call)
        output = self._output(reply)
        records = reply.records if self._script.traits.has_enrich else batch.data
        output.records = self._by_day(records, reply.header.record_days)
        output.rejects += batch.rejects
        output.counts |= {"repaired": batch.repaired} if batch.repaired else {}
        return output

    def _send(self, chunk: Batch | Chunk, call: Callable[..., _Reply]) -> tuple[Batch, _Reply]:
        """Pass records to the runtime in the fastest form that they and the script allow."""
        if (direct := self._direct) and direct.is_worth_trying(chunk):
            reply = call(chunk.data, form=direct.form)
            if batch := direct.parsed_batch(chunk, reply.header.returned):
                return batch, reply
        if self._projector:
            projected = self._projector.project(chunk)
            reply = call(projected.columns, form="columns")
            return projected.batch, reply._replace(records=reply.records and projected.merge_output(reply.records))
        batch = decode(chunk)
        return batch, call(batch.data, form="json")

    def _output(self, reply: _Reply) -> KernelOutput:
        header = reply.header
        return KernelOutput(
            results=self._by_day(self._read_pages() if header.is_paged else reply.results, header.result_days),
            rejects=[Reject(cause, self._script.name, None, text) for cause, text in header.key_faults],
            faults=header.faults,
            log=header.log,
            counts=header.counts,
            mapped=reply.mapped,
            episodes=header.episodes,
            passed_checks=header.passed_checks,
        )

    def _read_pages(self) -> bytes:
        pages = io.BytesIO()
        while page := self._call("page").mapped:
            pages.write(page)
        return pages.getvalue()

    def _by_day(self, data: bytes, runs: _DayRuns) -> list[Lines]:
        if not runs:
            return []
        if len(runs) == 1 or not self._partitioning:
            return [Lines(_day_name(runs[0][0]) if self._partitioning else None, data, sum(count for _, count in runs))]
        lines, days = io.BytesIO(data), defaultdict[int, list[bytes]](list)
        for day, count in runs:
            days[day] += islice(lines, count)
        return [Lines(_day_name(day), b"".join(texts), len(texts)) for day, texts in days.items()]

    def _call(self, command: str, text: bytes = b"", /, *arguments: Any, **options: Any) -> _Reply:
        request = msgspec.json.encode({"command": command, **options}).decode()
        reply = self._isolate.call(request, text, *arguments)
        stream = io.BytesIO(reply)
        header = msgspec.json.decode(stream.readline(), type=_Header)
        if header.failure:
            raise TailraceError(header.failure)
        results_end = reply.index(b"\0", stream.tell())
        records, _, mapped = reply[results_end + 2 :].partition(b"\0")
        return _Reply(header, reply[stream.tell() : results_end], mapped, records)


def _day_name(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=day)).isoformat()


def _with_time_field(fields: Fields | None, partitioning: DayPartitioning | None) -> Fields | None:
    """Add the partitioning's time field to a projection, or return `None` if that field cannot be projected."""
    if fields is None or partitioning is None or partitioning.time_field is None:
        return fields
    names = tuple(accumulate(partitioning.time_field.split("."), "{}.{}".format))  # each may be the outermost key
    reads = tuple(name for name in dict.fromkeys(fields.reads + names) if name not in fields.adds)
    return Fields(reads, fields.adds) if all(map(PLAIN_NAME.fullmatch, names)) else None


def _ms(duration: timedelta | None) -> int | None:
    return None if duration is None else duration // timedelta(milliseconds=1)


def _alert_options(alerts: Alerts) -> dict[str, Any]:
    return {
        "cooldown": _ms(alerts.cooldown),
        "resolve": alerts.resolve,
        "silence": _ms(alerts.silence),
        "for": _ms(alerts.for_),
        "keepFiringFor": _ms(alerts.keep_firing_for),
        "early": alerts.early,
    }


def _start_options(script: Script, partitioning: DayPartitioning | None) -> dict[str, Any]:
    settings, traits = script.settings, script.traits
    window, alerts = settings.window, settings.alerts
    return {
        "name": script.name.rpartition("/")[2],
        "isFirstTopology": aleph2.is_first_topology(settings),
        "isSequential": traits.single_worker_reason is not None,
        "readsClock": traits.reads_clock,
        "isRepeatable": traits.is_repeatable,
        "provided": traits.provided,
        "wantsRecords": partitioning is not None or not traits.has_map,
        "timeField": partitioning and partitioning.time_field,
        "window": window
        and {"size": _ms(window.size), "slide": _ms(window.slide or window.size), "lateness": _ms(window.lateness)},
        "alerts": alerts and _alert_options(alerts),
        "tick": _ms(settings.tick),
        "ttl": _ms(settings.ttl),
        "maxKeys": settings.max_keys,
        "keyGroups": script.key_groups,
    }
