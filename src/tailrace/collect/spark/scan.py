"""The scan stage on Spark. Rows and rejects stay on the executors, and only counts reach the driver."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

import msgspec
from pyspark import SparkContext

from tailrace.collect.engine import Inputs, ScanCounts
from tailrace.collect.folders import new_file
from tailrace.collect.operators.scan import (
    InputGroup,
    RejectFile,
    ScanResult,
    merge_scans,
    scan_splits,
    with_absolute_lines,
)
from tailrace.collect.operators.spill import batch_by_weight
from tailrace.collect.plan import TablePlan
from tailrace.collect.readers.splits import SPLIT_BYTES, InputPart, cut_in_place
from tailrace.collect.spark.partitioners import Forward, Partitioner
from tailrace.collect.spark.stages import ShuffledRows, TaskOutput, consume_side_outputs, on_executors, run_stage
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.fs.find import File
from tailrace.records.batch import Reject, encode_rejects

_REJECT_BLOCK_BYTES = 1 << 20


@dataclass
class ExecutorTable:
    """A scanned table whose rows are on the executors."""

    name: str
    rows: ShuffledRows
    counts: ScanCounts
    _first_reject: Reject | None
    is_cached: bool = False

    @property
    def first_reject(self) -> Reject:
        assert self._first_reject, "asked only of a table that has rejects"
        return self._first_reject


class _ScanUnit(NamedTuple):
    """The splits for one call of `scan_splits`, and the inputs that they belong to."""

    inputs: Inputs
    splits: list[InputPart]
    weight: int


class _ScanSummary(NamedTuple):
    counts: ScanCounts
    first_reject: Reject | None = None
    """The reject's text is left out, since it may be long."""
    split_start: int = 0


class _RejectBlock(NamedTuple):
    table: str
    order: tuple[int, int, int]
    split_start: int
    lines: bytes


def scan_table(
    context: SparkContext, groups: list[InputGroup], task_bytes: int, partitioner: Partitioner | None
) -> ExecutorTable:
    """Scan in tasks of about `task_bytes`. Without a partitioner, the rows keep the order of the input."""
    units = _scan_units(context, groups, task_bytes)
    tasks = list(enumerate(batch_by_weight(units, lambda unit: unit.weight, task_bytes)))
    work = partial(_scan_task, groups[0].table, name := token_hex(8))
    rows, summaries = run_stage(context.parallelize(tasks, len(tasks)), work, partitioner or Forward(len(tasks)))
    counts = ScanCounts()
    for summary in summaries:
        counts.add(summary.counts)
    return ExecutorTable(name, rows, counts, _first_reject(context, summaries))


def write_rejects(tables: Sequence[ExecutorTable], folder: AnyPath) -> str:
    """Have one task write the tables' rejects to a file in `folder`, and return the file's name."""
    task = partial(_write_rejects_task, [table.name for table in tables], folder)
    return consume_side_outputs([table.rows for table in tables], task)


def _scan_units(context: SparkContext, groups: list[InputGroup], task_bytes: int) -> Iterator[_ScanUnit]:
    """Finding a large file's split points may mean reading the file, so the executors do that too."""
    large = [group for group in groups if group.weight > max(2 * task_bytes, SPLIT_BYTES) and len(group.inputs) == 1]
    large = [group for group in large if isinstance(group.inputs[0], File)]
    found = on_executors(context.parallelize(large, len(large)), _find_splits) if large else []
    splits_by_group = dict(zip(large, found, strict=True))
    for group in groups:
        if splits := splits_by_group.get(group):
            yield from (_ScanUnit(group.inputs, [split], group.weight // len(splits)) for split in splits)
        else:
            yield _ScanUnit(group.inputs, group.whole_splits(), group.weight)


def _first_reject(context: SparkContext, summaries: list[_ScanSummary]) -> Reject | None:
    for _, reject, split_start in summaries:
        if reject and split_start:  # its line number is still relative to its split
            return on_executors(context.parallelize([(reject, split_start)], 1), _with_absolute_line)[0]
        if reject:
            return reject
    return None


# The rest runs on executors.


def _find_splits(group: InputGroup) -> list[InputPart]:
    _check_visible(group.inputs)
    [file] = _files_in(group.inputs)
    return list(cut_in_place(file.path, file.size, group.table) or ())


def _scan_task(
    table: TablePlan, name: str, tasks: Iterable[tuple[int, list[_ScanUnit]]], folder: Path
) -> TaskOutput[_ScanSummary]:
    [(number, units)] = tasks
    inputs = list(dict.fromkeys(item for unit in units for item in unit.inputs))
    _check_visible(inputs)
    scan = merge_scans([scan_splits(unit.splits, table, folder) for unit in units])
    _check_unchanged(inputs)
    summary = _ScanSummary(scan.counts)
    if scan.reject_files:
        reject, split_start = next(scan.relative_rejects())
        summary = _ScanSummary(scan.counts, msgspec.structs.replace(reject, text=""), split_start)
    return TaskOutput(scan.rows, summary, _reject_blocks(scan, name, number))


def _check_visible(inputs: Inputs) -> None:
    for item in inputs:
        if isinstance(item.path, Path | str) and not Path(item.path).exists():
            raise TailraceError(
                f"the executors cannot see {item.path}. "
                "An input must be on hdfs://, on s3:// or mounted on every machine."
            )


def _check_unchanged(inputs: Inputs) -> None:
    """A retried task must read the same bytes as before. Only files are checked: a bucket's records never change."""
    for file in _files_in(inputs):
        now = File.at(file.path)
        if (now.size, now.modified_ns // 10**9, now.version) != (file.size, file.modified_ns // 10**9, file.version):
            raise TailraceError(f"{file.path} changed during the run, or the executors have another file of that name.")


def _files_in(inputs: Inputs) -> list[File]:
    return [item for item in inputs if isinstance(item, File)]


def _reject_blocks(scan: ScanResult, name: str, task: int) -> Iterator[_RejectBlock]:
    for number, (path, split_start) in enumerate(scan.reject_files):
        with path.open("rb") as file:
            while lines := file.readlines(_REJECT_BLOCK_BYTES):
                yield _RejectBlock(name, (task, number, file.tell()), split_start, b"".join(lines))


def _with_absolute_line(found: tuple[Reject, int]) -> Reject:
    return next(with_absolute_lines([found]))


def _write_rejects_task(names: list[str], staging: AnyPath, blocks: Iterable[_RejectBlock], folder: Path) -> str:
    def spill(rejects: _RejectBlock) -> RejectFile:
        (path := folder / token_hex(8)).write_bytes(rejects.lines)
        return RejectFile(path, rejects.split_start)

    files = sorted((rejects.order, rejects.table, spill(rejects)) for rejects in blocks)
    with new_file(staging / (staged_name := f".rejects.{token_hex(4)}")) as output:
        for name in names:
            scan = ScanResult(reject_files=[file for _, table, file in files if table == name])
            output.writelines(encode_rejects([reject]) for reject in scan.rejects())
    return staged_name
