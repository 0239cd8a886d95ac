"""The first stage: a table's inputs to typed rows on the executors. Rejects wait there too, until a day needs them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

import msgspec
from pyspark import SparkContext

from tailrace.collect.engine import Inputs, Tally
from tailrace.collect.folders import new_file
from tailrace.collect.locations import File
from tailrace.collect.operators.intake import Bundle, Intake, RejectFile, combined, read_task, with_true_lines
from tailrace.collect.operators.spill import bundled
from tailrace.collect.plan import TablePlan
from tailrace.collect.readers.splits import SPAN_BYTES, Piece, cut_in_place
from tailrace.collect.spark.partitioners import Deal, InPlace
from tailrace.collect.spark.stages import Made, Rows, consume_asides, on_executors, run_stage
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.records.batch import Reject, encode_rejects

_REJECTS_AT_ONCE = 1 << 20


@dataclass
class Held:
    """A table that the executors have read."""

    name: str
    rows: Rows
    tally: Tally
    _first_reject: Reject | None
    is_cached: bool = False

    @property
    def first_reject(self) -> Reject:
        assert self._first_reject, "asked only of a table that has rejects"
        return self._first_reject


class _Portion(NamedTuple):
    """What `read_task` takes at once."""

    inputs: Inputs
    pieces: list[Piece]
    weight: int


class _Note(NamedTuple):
    tally: Tally
    first_reject: Reject | None = None
    """Without its text, which may be long."""
    counted_from: int = 0


class _Rejects(NamedTuple):
    table: str
    order: tuple[int, int, int]
    counted_from: int
    lines: bytes


def read_table(context: SparkContext, bundles: list[Bundle], task_bytes: int, deal: Deal | None) -> Held:
    """Without a deal, the rows keep the order of the input."""
    tasks = list(enumerate(bundled(_portions(context, bundles, task_bytes), lambda some: some.weight, task_bytes)))
    work = partial(_read, bundles[0].table, name := token_hex(8))
    rows, notes = run_stage(context.parallelize(tasks, len(tasks)), work, deal or InPlace(len(tasks)))
    tally = Tally()
    for note in notes:
        tally.add(note.tally)
    return Held(name, rows, tally, _first_reject(context, notes))


def write_rejects(tables: Sequence[Held], folder: AnyPath) -> str:
    """Gives the name of the file."""
    return consume_asides([held.rows for held in tables], partial(_write, [held.name for held in tables], folder))


def _portions(context: SparkContext, bundles: list[Bundle], task_bytes: int) -> Iterator[_Portion]:
    """Finding where a file can be cut may mean reading it, so the executors do that too."""
    large = [each for each in bundles if each.weight > max(2 * task_bytes, SPAN_BYTES) and _is_one_file(each)]
    cuts = dict(zip(large, on_executors(context.parallelize(large, len(large)), _cut), strict=True)) if large else {}
    for bundle in bundles:
        if pieces := cuts.get(bundle):
            yield from (_Portion(bundle.inputs, [piece], bundle.weight // len(pieces)) for piece in pieces)
        else:
            yield _Portion(bundle.inputs, bundle.whole_pieces(), bundle.weight)


def _first_reject(context: SparkContext, notes: list[_Note]) -> Reject | None:
    for _, reject, counted_from in notes:
        if reject and counted_from:  # the lines above it have yet to be counted
            return on_executors(context.parallelize([(reject, counted_from)], 1), _with_true_line)[0]
        if reject:
            return reject
    return None


def _is_one_file(bundle: Bundle) -> bool:
    return len(bundle.inputs) == 1 and isinstance(bundle.inputs[0], File)


# The rest runs on executors.


def _cut(bundle: Bundle) -> list[Piece]:
    _check_visible(bundle.inputs)
    [file] = _files_in(bundle.inputs)
    return list(cut_in_place(file.path, file.size, bundle.table) or ())


def _read(table: TablePlan, name: str, tasks: Iterable[tuple[int, list[_Portion]]], folder: Path) -> Made[_Note]:
    [(number, portions)] = tasks
    inputs = list(dict.fromkeys(item for portion in portions for item in portion.inputs))
    _check_visible(inputs)
    intake = combined([read_task(portion.pieces, table, folder) for portion in portions])
    _check_unchanged(inputs)
    note = _Note(intake.tally)
    if intake.reject_files:
        reject, counted_from = next(intake.rejects_as_read())
        note = _Note(intake.tally, msgspec.structs.replace(reject, text=""), counted_from)
    return Made(intake.rows, note, _rejects_of(intake, name, number))


def _check_visible(inputs: Inputs) -> None:
    for item in inputs:
        if isinstance(item.path, Path | str) and not Path(item.path).exists():
            raise TailraceError(
                f"the executors cannot see {item.path}. "
                "An input must be on hdfs://, on s3:// or mounted on every machine."
            )


def _check_unchanged(inputs: Inputs) -> None:
    """A task that is repeated must read what it read before. A bucket's records never change."""
    for file in _files_in(inputs):
        now = File.at(file.path)
        if (now.size, now.modified_ns // 10**9, now.version) != (file.size, file.modified_ns // 10**9, file.version):
            raise TailraceError(f"{file.path} changed during the run, or the executors have another file of that name.")


def _files_in(inputs: Inputs) -> list[File]:
    return [item for item in inputs if isinstance(item, File)]


def _rejects_of(intake: Intake, name: str, task: int) -> Iterator[_Rejects]:
    for number, (path, counted_from) in enumerate(intake.reject_files):
        with path.open("rb") as file:
            while lines := file.readlines(_REJECTS_AT_ONCE):
                yield _Rejects(name, (task, number, file.tell()), counted_from, b"".join(lines))


def _with_true_line(found: tuple[Reject, int]) -> Reject:
    return next(with_true_lines([found]))


def _write(names: list[str], aside: AnyPath, asides: Iterable[_Rejects], folder: Path) -> str:
    def spooled(rejects: _Rejects) -> RejectFile:
        (path := folder / token_hex(8)).write_bytes(rejects.lines)
        return RejectFile(path, rejects.counted_from)

    files = sorted((rejects.order, rejects.table, spooled(rejects)) for rejects in asides)
    with new_file(aside / (draft := f".rejects.{token_hex(4)}")) as output:
        for name in names:
            intake = Intake(reject_files=[file for _, table, file in files if table == name])
            output.writelines(encode_rejects([reject]) for reject in intake.rejects())
    return draft
