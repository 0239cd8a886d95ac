"""One script at work in one sandbox.

A batch passes two stages. `map` keeps no state, so any number of kernels can share that work. `fold` applies what
they mapped, in order, in the one kernel that keeps the state. `process` does both.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from tailrace.errors import InvalidInput, TailraceError
from tailrace.records.batch import Batch, Chunk, Reject
from tailrace.records.lines import decode
from tailrace.stream.script.definition import FUNCTIONS, PLAIN_NAME, DayPartitioning, Fields, Script
from tailrace.stream.script.isolate import Isolate
from tailrace.stream.script.output import KernelOutput, Lines
from tailrace.stream.script.projection import Narrower
from tailrace.stream.script.shortcut import Shortcut

Skipped = Sequence[tuple[int, str]]
"""The steps that have tripped a limit, each with the cause to reject it with."""

_Runs = list[tuple[int, int]]


class _Header(msgspec.Struct, rename="camel"):
    faults: list[tuple[int, str]]
    key_faults: list[tuple[str, str]]
    log: list[str]
    counts: dict[str, int]
    record_days: _Runs
    result_days: _Runs
    is_paged: bool
    answer: Any = None
    failure: str | None = None


class _Reply(NamedTuple):
    header: _Header
    results: bytes
    mapped: bytes
    records: bytes


class Kernel:
    def __init__(self, script: Script, gauge_file: int | None = None) -> None:
        self._script = script
        self._sandbox = Isolate(gauge_file)
        self._filing: DayPartitioning | None = None
        self._narrower: Narrower | None = None
        self._shortcut: Shortcut | None = None
        self.is_only_examined = False
        for name, rows in script.tables.items():
            self._call("table", rows, name=name)
        params = msgspec.json.encode(script.settings.params)
        self._call("prepare", params, self._sandbox.gauge, name=script.name, firstLine=script.first_line)

    def close(self) -> None:
        self._sandbox.close()

    def examine(self, names: list[str]) -> tuple[dict[str, str | None], list[str]]:
        """Load the script, and give the kinds of its globals and what it printed."""
        self._sandbox.load(self._script)
        header = self._call("classify", b"", self._sandbox.globals_named(names)).header
        self.is_only_examined = True
        return header.answer, header.log

    def adopt(self, script: Script) -> bool:
        """Take on what examining the script has found, which spares loading it again. False if it is another."""
        known = msgspec.structs.replace(self._script, traits=script.traits)
        is_same = (
            self.is_only_examined and script == known and repr(script.settings) == repr(known.settings)
        )  # 1 == True
        if is_same:
            self._script = script
        return is_same

    def start(self, filing: DayPartitioning | None, checkpoints: Sequence[bytes]) -> None:
        """Load the script, and go on from a full checkpoint and the changes since."""
        if not self.is_only_examined:
            self._sandbox.load(self._script)
        self._filing, self.is_only_examined = filing, False
        fields = _with_time_field(self._script.traits.fields, filing)
        self._narrower = Narrower(fields) if fields else None
        self._shortcut = (
            Shortcut("one shape") if fields else Shortcut("text") if self._script.traits.has_enrich else None
        )
        try:
            for checkpoint in checkpoints:
                self._call("restore", checkpoint)
            functions = self._sandbox.globals_named(list(FUNCTIONS))
            self._call("start", b"", functions, fields=fields, **_options(self._script, filing))
        except TailraceError as error:
            raise InvalidInput(f"{self._script.name}: {error}") from None

    def map(self, piece: Batch | Chunk, arrival_ms: int, skipped: Skipped = ()) -> KernelOutput:
        return self._take("map", piece, arrival_ms, skipped)

    def process(self, piece: Batch | Chunk, arrival_ms: int, skipped: Skipped = ()) -> KernelOutput:
        return self._take("process", piece, arrival_ms, skipped)

    def fold(self, mapped: bytes, source: str, arrival_ms: int, skipped: Skipped = ()) -> KernelOutput:
        return self._outcome(self._call("fold", mapped, source=source, time=arrival_ms, skipped=skipped))

    def opened(self, source: str, skipped: Skipped = ()) -> KernelOutput:
        return self._outcome(self._call("opened", source=source, skipped=skipped))

    def ended(self, source: str, skipped: Skipped = ()) -> KernelOutput:
        return self._outcome(self._call("ended", source=source, skipped=skipped))

    def tick(self, now_ms: int, quiet_until_ms: Mapping[str, int], skipped: Skipped = ()) -> KernelOutput:
        return self._outcome(self._call("tick", time=now_ms, quietUntil=quiet_until_ms, skipped=skipped))

    def finish(self, now_ms: int, close_windows: bool, skipped: Skipped = ()) -> KernelOutput:
        return self._outcome(self._call("finish", time=now_ms, closeWindows=close_windows, skipped=skipped))

    def settle(self) -> KernelOutput:
        """Before a checkpoint: reject whatever has put into a large state something that cannot be saved."""
        return self._outcome(self._call("settle"))

    def checkpoint(self, is_full: bool) -> bytes:
        """All of the state, or what has changed since the last call."""
        self._call("checkpoint", isFull=is_full)
        return self._pages()

    def summary(self) -> tuple[int, int | None]:
        """How many windows are open, and the wall time before which no tick could give anything."""
        answer = self._call("summary").header.answer
        return answer["openWindows"], answer["wakeAt"]

    def _take(self, command: str, piece: Batch | Chunk, arrival_ms: int, skipped: Skipped) -> KernelOutput:
        batch, reply = self._send(
            piece, partial(self._call, command, source=piece.source, time=arrival_ms, skipped=skipped)
        )
        outcome = self._outcome(reply)
        records = reply.records if self._script.traits.has_enrich else batch.data
        outcome.records = self._by_day(records, reply.header.record_days)
        outcome.rejects += batch.rejects
        outcome.counts |= {"repaired": batch.repaired} if batch.repaired else {}
        return outcome

    def _send(self, piece: Batch | Chunk, call: Callable[..., _Reply]) -> tuple[Batch, _Reply]:
        """Give the runtime a piece in the fastest form that it and the script allow."""
        if (shortcut := self._shortcut) and shortcut.is_worth_trying(piece):
            reply = call(piece.data, form=shortcut.form)
            if taken := shortcut.taken(piece, reply.header.answer):
                return taken, reply
        if self._narrower:
            narrowed = self._narrower.narrow(piece)
            reply = call(narrowed.columns, form="columns")
            return narrowed.batch, reply._replace(records=reply.records and narrowed.widened(reply.records))
        batch = decode(piece)
        return batch, call(batch.data, form="json")

    def _outcome(self, reply: _Reply) -> KernelOutput:
        header = reply.header
        return KernelOutput(
            results=self._by_day(self._pages() if header.is_paged else reply.results, header.result_days),
            rejects=[Reject(cause, self._script.name, None, text) for cause, text in header.key_faults],
            faults=header.faults,
            log=header.log,
            counts=header.counts,
            mapped=reply.mapped,
        )

    def _pages(self) -> bytes:
        whole = io.BytesIO()
        while page := self._call("page").mapped:
            whole.write(page)
        return whole.getvalue()

    def _by_day(self, data: bytes, runs: _Runs) -> list[Lines]:
        if not runs:
            return []
        if len(runs) == 1 or not self._filing:
            return [Lines(_day_name(runs[0][0]) if self._filing else None, data, sum(count for _, count in runs))]
        lines, days = io.BytesIO(data), defaultdict[int, list[bytes]](list)
        for day, count in runs:
            days[day] += islice(lines, count)
        return [Lines(_day_name(day), b"".join(texts), len(texts)) for day, texts in days.items()]

    def _call(self, command: str, text: bytes = b"", /, *arguments: Any, **header: Any) -> _Reply:
        request = msgspec.json.encode({"command": command, **header}).decode()
        reply = self._sandbox.call(request, text, *arguments)
        stream = io.BytesIO(reply)
        answer = msgspec.json.decode(stream.readline(), type=_Header)
        if answer.failure:
            raise TailraceError(answer.failure)
        results_end = reply.index(b"\0", stream.tell())
        records, _, mapped = reply[results_end + 2 :].partition(b"\0")
        return _Reply(answer, reply[stream.tell() : results_end], mapped, records)


def _day_name(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=day)).isoformat()


def _with_time_field(fields: Fields | None, filing: DayPartitioning | None) -> Fields | None:
    if fields is None or filing is None or filing.time_field is None:
        return fields
    names = (filing.time_field, filing.time_field.partition(".")[0])
    reads = tuple(name for name in dict.fromkeys(fields.reads + names) if name not in fields.adds)
    return Fields(reads, fields.adds) if all(map(PLAIN_NAME.fullmatch, names)) else None


def _ms(duration: timedelta | None) -> int | None:
    return None if duration is None else duration // timedelta(milliseconds=1)


def _options(script: Script, filing: DayPartitioning | None) -> dict[str, Any]:
    settings, traits = script.settings, script.traits
    window, alerts = settings.window, settings.alerts
    return {
        "name": script.name.rpartition("/")[2],
        "isFirstTopology": settings.topology == "JavaScriptTopology",
        "isOneByOne": traits.one_worker_because is not None,
        "readsClock": traits.reads_clock,
        "isRepeatable": traits.is_repeatable,
        "provided": traits.provided,
        "wantsRecords": filing is not None or not traits.has_map,
        "timeField": filing and filing.time_field,
        "window": window
        and {"size": _ms(window.size), "slide": _ms(window.slide or window.size), "lateness": _ms(window.lateness)},
        "alerts": alerts
        and {"cooldown": _ms(alerts.cooldown), "resolve": alerts.resolve, "silence": _ms(alerts.silence)},
        "tick": _ms(settings.tick),
        "ttl": _ms(settings.ttl),
        "maxKeys": settings.max_keys,
        "keyGroups": script.key_groups,
    }
