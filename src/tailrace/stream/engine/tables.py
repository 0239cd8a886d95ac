"""Reading a script's lookup tables."""

from collections.abc import Iterator

import msgspec

from tailrace.errors import InvalidInput, Problem, Problems, TailraceError, did_you_mean
from tailrace.records.batch import Batch
from tailrace.records.reader import ReadOptions, decode
from tailrace.records.splits import read_file
from tailrace.stream.settings import LookupTable

MAX_TABLE_BYTES = 128 << 20
NO_ROWS = b"[]"

_MOST_PROBLEMS = 20


def read_table(table: LookupTable, names: tuple[str, ...]) -> bytes:
    """The table as `Script.tables` holds it. `names` are the script's words, in whose letter case a header is read."""
    path, problems = str(table.path), Problems()
    rows: dict[str, bytes] = {}
    lines: dict[str, int] = {}
    last_row = b"{}"
    for batch in _batches(table, names):
        problems += (Problem(f"{bad.cause}.", path, bad.line) for bad in batch.rejects)
        texts = batch.data.split(b"\n")[:-1]
        for key, row, line in zip(_keys_in(batch, table.key), texts, batch.lines, strict=True):
            if key and key not in rows:
                rows[key], lines[key] = row, line
            elif key and rows[key] != row:
                problems.append(Problem(f'"{key}" has another row already, on line {lines[key]}.', path, line))
        last_row = texts[-1] if texts else last_row
        if len(problems) >= _MOST_PROBLEMS:
            break
    columns = msgspec.json.decode(last_row, type=dict[str, msgspec.Raw])
    if columns and table.key not in columns and not rows:
        hint = did_you_mean(table.key, columns) or f" The columns are {', '.join(columns)}."
        problems.append(Problem(f'there is no column "{table.key}".{hint}', path))
    Problems(problems[:_MOST_PROBLEMS]).raise_any()
    return b"\n".join([msgspec.json.encode(list(rows)), *rows.values()])


def _batches(table: LookupTable, names: tuple[str, ...]) -> Iterator[Batch]:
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
