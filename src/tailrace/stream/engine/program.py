"""Turns stream settings into a `Program`: reads the script and its lookup tables, and analyses it in a worker."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from tailrace.config.document import read_text
from tailrace.errors import InvalidInput, Problem, Problems, TailraceError, did_you_mean
from tailrace.records.batch import Batch
from tailrace.records.reader import ReadOptions, decode
from tailrace.records.splits import read_file
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.runaway import Strikes
from tailrace.stream.engine.workers.handle import MAX_UNEXPLAINED_CRASHES, WorkerLost
from tailrace.stream.engine.workers.protocol import StopReason
from tailrace.stream.script.definition import Script
from tailrace.stream.settings import LookupTable, StreamSettings

MAX_TABLE_BYTES = 128 << 20
_MAX_PROBLEMS = 20
_NO_ROWS = b"[]"


@dataclass(frozen=True)
class Program:
    """A checked script that is ready for `run_driver`."""

    script: Script
    names: tuple[str, ...]
    """The possible field names in the script. A CSV header is matched to their letter case."""
    notes: list[str] = field(default_factory=list)
    """Messages to log once. The first driver that runs the program removes them."""
    strikes: Strikes = field(default_factory=Strikes)

    @property
    def has_map(self) -> bool:
        return self.script.traits.has_map

    @property
    def keeps_globals(self) -> bool:
        """Whether the script may keep state in its globals, which last only for one call of `run_driver`."""
        return self.script.traits.changes_globals


async def prepare(
    settings: StreamSettings, pool: WorkerPool, *, name: str, first_line: int = 1, has_all_settings: bool = True
) -> Program:
    """Raises `InvalidInput` if the script cannot run. `name` and `first_line` locate an inline script for messages.

    Without `has_all_settings`, the script is not refused for a param, a table or a window that `settings` lacks.
    """
    from tailrace.stream.script.analysis import Analysis

    source = settings.script or ""
    if settings.script_file:
        source, name, first_line = read_text(settings.script_file), str(settings.script_file), 1
    names = _names_in(source)
    problems, tables = Problems(), {}
    for table_name, table in settings.tables.items():
        with problems.gathering():
            tables[table_name] = await asyncio.to_thread(_read_table, table, names)
    problems.raise_any()
    script = Script(source, name, first_line, settings, tables)
    analysis = Analysis(script, has_all_settings=has_all_settings)
    analysis.check_text()
    kinds, notes, missing = await _examine(script, analysis.global_names, analysis.name_paths, pool)
    analysis.check(kinds, missing)
    traits = analysis.traits(kinds)
    notes += [f"{settings.tables[table].path} has no rows." for table, rows in tables.items() if rows == _NO_ROWS]
    if traits.single_worker_reason:
        warning = " The script's own globals do not outlast a restart; a key's state does."
        notes.append(f"{name} runs on one worker, because {traits.single_worker_reason}.{warning}")
    return Program(msgspec.structs.replace(script, traits=traits), names, notes)


async def _examine(
    script: Script, names: list[str], paths: list[tuple[str, ...]], pool: WorkerPool
) -> tuple[dict[str, str], list[str], dict[tuple[str, ...], list[str]]]:
    """Load the script in a worker. Return the kinds of `names`, what it printed, and which of `paths` are missing."""
    for tries_left in reversed(range(MAX_UNEXPLAINED_CRASHES)):
        worker = await pool.lease()
        try:
            kinds, notes, missing = await worker.request("examine", script, names, paths)
            break
        except WorkerLost as loss:
            if loss.stop_reason != StopReason.NONE or not tries_left:
                message = f"the script cannot be loaded: {loss.cause(script)}."
                raise InvalidInput(Problem(message, script.name)) from None
        finally:
            pool.release(worker)
    return kinds, notes, missing


def _names_in(source: str) -> tuple[str, ...]:
    """Every word outside comments, as any may name a field. A spelling used as `.name` or `["name"]` wins."""
    code = re.sub(r"(?m)(?:^|\s)//.*$|/\*(?s:.*?)\*/", " ", source)
    fields = re.findall(r"\.(\w+)", code) + re.findall(r"""\[["']([^"'\n]+)["']\]""", code)
    spellings = {field.casefold(): field for field in reversed(fields)}
    others = (word for word in re.findall(r"\w+", code) if word.casefold() not in spellings)
    return (*spellings.values(), *dict.fromkeys(others))


def _read_table(table: LookupTable, names: tuple[str, ...]) -> bytes:
    """Read a lookup table into the form of `Script.tables`. Its header is matched to the letter case of `names`."""
    path, problems = str(table.path), Problems()
    rows: dict[str, bytes] = {}
    lines: dict[str, int] = {}
    last_row = b"{}"
    for batch in _table_batches(table, names):
        problems += (Problem(f"{reject.cause}.", path, reject.line) for reject in batch.rejects)
        texts = batch.data.split(b"\n")[:-1]
        for key, row, line in zip(_keys_in(batch, table.key), texts, batch.lines, strict=True):
            if key and key not in rows:
                rows[key], lines[key] = row, line
            elif key and rows[key] != row:
                problems.append(Problem(f'"{key}" has another row already, on line {lines[key]}.', path, line))
        last_row = texts[-1] if texts else last_row
        if len(problems) >= _MAX_PROBLEMS:
            break
    columns = msgspec.json.decode(last_row, type=dict[str, msgspec.Raw])
    if columns and table.key not in columns and not rows:
        hint = did_you_mean(table.key, columns) or f" The columns are {', '.join(columns)}."
        problems.append(Problem(f'there is no column "{table.key}".{hint}', path))
    Problems(problems[:_MAX_PROBLEMS]).raise_any()
    return b"\n".join([msgspec.json.encode(list(rows)), *rows.values()])


def _table_batches(table: LookupTable, names: tuple[str, ...]) -> Iterator[Batch]:
    names = (table.key, *(name for name in names if name.casefold() != table.key.casefold()))
    size = 0
    try:
        for batch in map(decode, read_file(table.path, ReadOptions(encoding=table.encoding, names=names))):
            if (size := size + len(batch.data)) > MAX_TABLE_BYTES:
                raise TailraceError(f"{table.path}: the table is over the limit of {MAX_TABLE_BYTES >> 20} MB.")
            yield batch
    except TailraceError as error:
        raise InvalidInput(str(error)) from None


def _keys_in(batch: Batch, column: str) -> Iterator[str | None]:
    for row in msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines(batch.data):
        text = bytes(row.get(column, b"null"))
        if text.startswith(b'"') and b"\\" in text:
            yield msgspec.json.decode(text, type=str)
        else:
            yield None if text == b"null" else text.strip(b'"').decode()
