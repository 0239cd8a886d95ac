"""Records that a Python caller holds: dictionaries, lines of text, or the rows of a data frame."""

import datetime
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import msgspec

from tailrace.errors import InvalidInput


class DataFrame(Protocol):
    """A table of pandas, Polars, Arrow or DuckDB, or any other that has Arrow's stream interface."""

    def __arrow_c_stream__(self) -> object: ...


def rows_of(records: Iterable[Mapping[str, object] | str] | DataFrame) -> Iterable[Mapping[str, object] | str]:
    """Return a data frame's rows as dictionaries. Other records are returned as they are."""
    if hasattr(records, "itertuples"):
        return _pandas_rows(records)  # not through Arrow, which refuses a column of mixed types
    if hasattr(records, "__arrow_c_stream__"):
        return _arrow_rows(records)
    if isinstance(records, Mapping | str | bytes) or not isinstance(records, Iterable):
        raise InvalidInput(f"records must be a list of records or a data frame, not one {type(records).__name__}.")
    return records


def _pandas_rows(frame: Any) -> Iterator[dict[str, object]]:
    """A named index is data, as after `set_index` or `groupby`. An index with no name only numbers the rows."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    if not frame.columns.is_unique:
        raise InvalidInput(f'records has two columns named "{frame.columns[frame.columns.duplicated()][0]}".')
    names = [*map(str, frame.columns)]
    return (dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None))


def _arrow_rows(frame: object) -> Iterator[dict[str, object]]:
    import pyarrow as pa

    for batch in pa.RecordBatchReader.from_stream(frame):
        for start in range(0, len(batch), 2000):
            yield from batch.slice(start, 2000).to_pylist()


def json_value(value: Any) -> object:
    """Convert a value that msgspec does not know, such as one of NumPy or pandas, to one that it does."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "dtype") and value.dtype.kind in "mM":  # `tolist` would give nanoseconds as a bare number
        return value.astype(f"{value.dtype.kind}8[us]").tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"JSON has no form for a value of the type {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=json_value).encode


def as_lines(records: Iterable[Mapping[str, object] | str]) -> bytes:
    """Encode each record as one line. Times become ISO 8601 text, and missing values become null."""
    try:
        lines = [item.removesuffix("\n").encode() if isinstance(item, str) else _encode(item) for item in records]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"records: {error}. Convert that value first.") from None
    return b"\n".join([*lines, b""])
