"""Batches of records as the column rules see them: fields by name, and each record's origin for rejects."""

import io
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, time
from functools import cache, cached_property, lru_cache
from itertools import accumulate, chain
from operator import attrgetter
from types import NoneType
from typing import Any

import msgspec
import polars as pl

from tailrace.collect.casts import TIME_TEXT
from tailrace.collect.collection import Field
from tailrace.records.batch import MAX_REJECT_TEXT, Reject

_FieldPath = tuple[str, ...]
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')


@dataclass
class RecordList:
    """Consecutive records of one source, as dicts or as the structs of `TypedDecoder`."""

    source: str
    lines: Sequence[int]
    """In Avro and Parquet, a record's line is its number."""
    records: Sequence[Any]
    data: bytes = b""
    """The records' JSON lines, if they came as such."""
    is_csv: bool = False
    size: int = 0
    """Roughly how many bytes it keeps in memory beside `data`."""

    @property
    def height(self) -> int:
        return len(self.records)

    def reject(self, index: int, cause: str) -> Reject:
        if self.data:
            text = _lines_of(self.data)[index].rstrip(b"\r\n")
        else:
            text = _encode(_with_text_for_bytes(self.records[index]))
        return Reject(cause, self.source, self.lines[index], text[:MAX_REJECT_TEXT].decode(errors="replace"))


@dataclass
class RecordFrame:
    """Consecutive records of one source, which a native parser has read into columns."""

    columns: pl.DataFrame
    as_list: Callable[[], RecordList]
    """Reads the same records again, to find a reject's line and text."""
    is_csv: bool = False
    size: int = 0
    """Roughly how many bytes it keeps in memory."""

    @property
    def height(self) -> int:
        return self.columns.height

    def is_like(self, other: "RecordFrame") -> bool:
        return self.is_csv == other.is_csv and self.columns.schema == other.columns.schema

    def reject(self, index: int, cause: str) -> Reject:
        return self._list.reject(index, cause)

    @cached_property
    def _list(self) -> RecordList:
        return self.as_list()


class _Number(str):
    """A JSON number with a fraction, kept as written: only its column knows what it is."""

    __slots__ = ()


_encode = msgspec.json.Encoder(
    enc_hook=lambda value: msgspec.Raw(str(value)) if isinstance(value, _Number) else str(value),
    decimal_format="number",
).encode


@cache
def spellings(name: str) -> list[_FieldPath]:
    """List the paths that a dotted name may mean: `a.b` is `b` inside `a`, or a single key."""
    head, dot, rest = name.partition(".")
    if not dot:
        return [(name,)]
    tails = spellings(rest)
    return [(head, *tail) for tail in tails] + [(f"{head}.{tail[0]}", *tail[1:]) for tail in tails]


class TypedDecoder:
    """A JSON parser that builds only the fields which a table needs, and checks the rest as it passes."""

    def __init__(self, fields: Iterable[Field]) -> None:
        wanted = [(path, field.param is None) for field in fields for path in spellings(field.from_)]
        self.attributes = {key: f"_{key.encode().hex()}" for path, _ in wanted for key in path}
        self._whole = {path for path, is_whole in wanted if is_whole}
        record = self._struct((), [path for path, _ in wanted])
        self._decode = msgspec.json.Decoder(record, float_hook=_Number).decode

    def decode(self, data: bytes) -> list[Any]:
        """One record from each line. msgspec's own `decode_lines` would accept records that span or share lines."""
        return list(map(self._decode, io.BytesIO(data)))

    def _struct(self, at: _FieldPath, paths: list[_FieldPath]) -> Any:
        keys, fields = dict.fromkeys(path[len(at)] for path in paths), []
        if any(map(_NEEDS_ESCAPE.search, keys)):
            return dict[str, Any]  # msgspec cannot name a struct's field so
        for key in keys:
            below = [path for path in paths if path[len(at)] == key and len(path) > len(at) + 1]
            kind: Any = Any
            if below and (*at, key) not in self._whole:
                kind = self._struct((*at, key), below) | str | int | float | bool | list[Any] | None
            fields.append((self.attributes[key], kind, msgspec.field(default=None, name=key)))
        return msgspec.defstruct("Record", fields, gc=False)


class Records(ABC):
    """A batch of records, from one file or many."""

    def __init__(self, members: Sequence[RecordList | RecordFrame]) -> None:
        self._members = members
        self._starts = [0, *accumulate(member.height for member in members)]
        self.count = self._starts[-1]
        self.is_csv = members[0].is_csv

    @abstractmethod
    def field(self, name: str, *, only_text: bool) -> Iterator[pl.Series]:
        """Yield a field's values as Int64 or text: one series for each of its `spellings` that this batch has."""

    def reject(self, index: int, cause: str) -> Reject:
        member = bisect_right(self._starts, index) - 1
        return self._members[member].reject(index - self._starts[member], cause)


class RowRecords(Records):
    """Records that are Python objects."""

    def __init__(self, lists: Sequence[RecordList], decoder: TypedDecoder) -> None:
        super().__init__(lists)
        self._decoder = decoder
        self._values: dict[_FieldPath, list[Any] | None] = {
            (): list(chain.from_iterable(each.records for each in lists))
        }

    def field(self, name: str, *, only_text: bool) -> Iterator[pl.Series]:
        for path in spellings(name):
            if values := self._at(path):
                yield _as_series([value if type(value) is str else None for value in values] if only_text else values)

    def _at(self, path: _FieldPath) -> list[Any] | None:
        """Each record's value at a path, or `None` if no record has one."""
        if path not in self._values:
            values = self._children(self._at(path[:-1]) or [], path[-1])
            is_absent = not values or (values[0] is None and values.count(None) == len(values))
            self._values[path] = None if is_absent else values
        return self._values[path]

    def _children(self, parents: list[Any], key: str) -> list[Any]:
        attribute = self._decoder.attributes[key]
        try:
            return list(map(attrgetter(attribute), parents))
        except AttributeError:
            return [parent.get(key) if type(parent) is dict else getattr(parent, attribute, None) for parent in parents]


class ColumnRecords(Records):
    """Records that are already Polars columns."""

    def __init__(self, frames: Sequence[RecordFrame]) -> None:
        super().__init__(frames)
        self._frame = pl.concat([frame.columns for frame in frames], rechunk=True)

    def field(self, name: str, *, only_text: bool) -> Iterator[pl.Series]:
        if (values := self._frame.get_column(name, default=None)) is None:
            return
        if isinstance(values.dtype, pl.Datetime):
            yield values.dt.convert_time_zone("UTC").dt.to_string(TIME_TEXT)
        elif values.dtype.is_float():
            yield _floats_as_text(values)
        else:
            yield values if values.dtype == pl.Int64 else values.cast(pl.String)


@lru_cache(maxsize=1)
def _lines_of(data: bytes) -> list[bytes]:
    return data.split(b"\n")


def _as_series(values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {NoneType}
    if kinds == {int}:
        numbers = pl.Series(values, dtype=pl.Int64, strict=False)
        if not numbers.has_nulls() or numbers.null_count() == values.count(None):
            return numbers
    if float in kinds:
        texts = iter(_floats_as_text(pl.Series([value for value in values if type(value) is float])))
        values = [next(texts) if type(value) is float else value for value in values]
    return pl.Series(values if kinds <= {str, _Number} else list(map(_as_text, values)), dtype=pl.String)


def _floats_as_text(values: pl.Series) -> pl.Series:
    """Write floats in one way for every reader, so that equal values give equal text."""
    return values.cast(pl.Float64).cast(pl.String)


def _as_text(value: Any) -> str | None:
    match value:
        case None | str():
            return value
        case bytes():
            return value.decode(errors="backslashreplace")
        case bool() | dict() | list() | tuple():
            return _encode(_with_text_for_bytes(value)).decode()
        case date() | time():
            return value.isoformat().replace("+00:00", "Z")
    return str(value)


def _with_text_for_bytes(value: Any) -> Any:
    match value:
        case dict():
            return {_as_text(key): _with_text_for_bytes(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_with_text_for_bytes, value))
    return _as_text(value) if isinstance(value, bytes) else value
