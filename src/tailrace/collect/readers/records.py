"""Batches of records as the column rules see them: fields by name, and each record's origin for rejects."""

import io
import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from functools import cache, cached_property, lru_cache, reduce
from itertools import accumulate, chain, pairwise, takewhile
from operator import attrgetter
from types import NoneType
from typing import Any, cast

import msgspec
import polars as pl

from tailrace.collect.casts import TIME_TEXT
from tailrace.collect.collection import Field
from tailrace.records.batch import MAX_REJECT_TEXT, Reject
from tailrace.records.table import Layout

_FieldPath = tuple[str | int, ...]
_INDEXED = re.compile(r"(.+)\[(-?[0-9]{1,9})\]", re.DOTALL)
_ABSENT = object()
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
    layout: Layout | None = None
    """The file's header and separator, if the file is CSV."""
    size: int = 0
    """Roughly how many bytes it keeps in memory beside `data`."""
    repaired: int = 0
    """How many of the records had bytes that were not text."""

    @property
    def is_csv(self) -> bool:
        return self.layout is not None

    @property
    def height(self) -> int:
        return len(self.records)

    def whole_record(self, index: int) -> Any:
        """The record with all of its fields. `records` may hold only those that the table reads."""
        return json.loads(_lines_of(self.data)[index], parse_int=str) if self.data else self.records[index]

    def reject(self, index: int, cause: str) -> Reject:
        if self.data:
            text = _lines_of(self.data)[index].rstrip(b"\r\n")
        else:
            text = _encode(_with_text_for_bytes(self.records[index]))
        return Reject(cause, self.source, self.lines[index], text[:MAX_REJECT_TEXT].decode(errors="replace"))


@dataclass
class RecordFrame:
    """Consecutive records of one source, which a native parser has read into columns."""

    source: str
    columns: pl.DataFrame
    as_list: Callable[[], RecordList]
    """Reads the same records again, to find a reject's line and text."""
    layout: Layout | None = None
    size: int = 0
    """Roughly how many bytes it keeps in memory."""
    repaired: int = 0

    @property
    def is_csv(self) -> bool:
        return self.layout is not None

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
        return _indexings(name)
    tails = spellings(rest)
    nested = [(*start, *tail) for start in _indexings(head) for tail in tails]
    return nested + [(f"{head}.{tail[0]}", *tail[1:]) for tail in tails]


def _indexings(name: str) -> list[_FieldPath]:
    """`a[0]` is the first member of `a`, or a single key."""
    indexed = _INDEXED.fullmatch(name)
    return [*((*start, int(indexed[2])) for start in _indexings(indexed[1])), (name,)] if indexed else [(name,)]


def _member(value: Any, key: str | int) -> Any:
    """A member of an array or an object, or `_ABSENT`."""
    if isinstance(key, int):
        return value[key] if type(value) is list and -len(value) <= key < len(value) else _ABSENT
    return value.get(key, _ABSENT) if type(value) is dict else _ABSENT


class TypedDecoder:
    """A JSON parser that builds only the fields which a table needs, and checks the rest as it passes."""

    def __init__(self, fields: Iterable[Field]) -> None:
        wanted = [(path, field.param is None) for field in fields for path in spellings(field.from_)]
        self.attributes = {key: f"_{str(key).encode().hex()}" for path, _ in wanted for key in path}
        # An array is decoded whole, so a path ends before its first index.
        keys = {path: tuple(takewhile(lambda key: isinstance(key, str), path)) for path, _ in wanted}
        self._whole = {keys[path] for path, is_whole in wanted if is_whole or keys[path] != path}
        record = self._struct((), list(keys.values()))
        self._decode = msgspec.json.Decoder(record, float_hook=_Number).decode

    def decode(self, data: bytes) -> list[Any]:
        """One record from each line. msgspec's own `decode_lines` would accept records that span or share lines."""
        return list(map(self._decode, io.BytesIO(data)))

    def _struct(self, at: _FieldPath, paths: list[_FieldPath]) -> Any:
        keys, fields = dict.fromkeys(str(path[len(at)]) for path in paths), []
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

    @abstractmethod
    def has_any(self, index: int, names: Iterable[str]) -> bool:
        """Whether a record has one of these fields, even with null for its value."""

    def unnest(self, name: str) -> None:  # noqa: B027
        """Replace each record by one for each member of an array. Columns hold no arrays."""

    def members(self) -> Iterator[tuple[RecordList | RecordFrame, int, int]]:
        """Yield (member, index of its first record, number of its records) for each source's share of the batch."""
        for member, (start, stop) in zip(self._members, pairwise(self._starts), strict=True):
            yield member, start, stop - start

    def reject(self, index: int, cause: str) -> Reject:
        member, place = self._locate(index)
        return member.reject(place, cause)

    def _locate(self, index: int) -> tuple[RecordList | RecordFrame, int]:
        member = bisect_right(self._starts, index) - 1
        return self._members[member], index - self._starts[member]


class RowRecords(Records):
    """Records that are Python objects."""

    def __init__(self, lists: Sequence[RecordList], decoder: TypedDecoder) -> None:
        super().__init__(lists)
        self._decoder = decoder
        self._origins: list[tuple[RecordList | RecordFrame, int]] = []
        """After `unnest`: the member and the index of the record that each row came from."""
        self._values: dict[_FieldPath, list[Any] | None] = {
            (): list(chain.from_iterable(each.records for each in lists))
        }

    def field(self, name: str, *, only_text: bool) -> Iterator[pl.Series]:
        for path in spellings(name):
            if values := self._at(path):
                yield _as_series([value if type(value) is str else None for value in values] if only_text else values)

    def has_any(self, index: int, names: Iterable[str]) -> bool:
        member, place = self._locate(index)
        record = cast(RecordList, member).whole_record(place)
        return any(reduce(_member, path, record) is not _ABSENT for name in names for path in spellings(name))

    def unnest(self, name: str) -> None:
        """A record whose array is empty or missing stays as one record, so that none is lost."""
        for path in spellings(name):
            if not (values := self._at(path)):
                continue
            arrays = [(value or [None]) if type(value) is list else [value] for value in values]
            parents = [index for index, array in enumerate(arrays) for _ in array]
            origins = self._origins or [Records._locate(self, index) for index in range(self.count)]
            self._origins = [origins[index] for index in parents]
            self._values = {at: old and [old[index] for index in parents] for at, old in self._values.items()}
            self._values[path] = list(chain.from_iterable(arrays))
            self._starts = [bisect_left(parents, start) for start in self._starts]
            self.count = len(parents)

    def _locate(self, index: int) -> tuple[RecordList | RecordFrame, int]:
        return self._origins[index] if self._origins else super()._locate(index)

    def _at(self, path: _FieldPath) -> list[Any] | None:
        """Each record's value at a path, or `None` if no record has one."""
        if path not in self._values:
            values = self._children(self._at(path[:-1]) or [], path[-1])
            is_absent = not values or (values[0] is None and values.count(None) == len(values))
            self._values[path] = None if is_absent else values
        return self._values[path]

    def _children(self, parents: list[Any], key: str | int) -> list[Any]:
        if isinstance(key, int):
            return [None if (value := _member(parent, key)) is _ABSENT else value for parent in parents]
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

    def has_any(self, index: int, names: Iterable[str]) -> bool:
        return not set(names).isdisjoint(self._frame.columns)

    def field(self, name: str, *, only_text: bool) -> Iterator[pl.Series]:
        if (values := self._frame.get_column(name, default=None)) is None or (only_text and values.dtype.is_numeric()):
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
    if values.dtype == pl.Float32:
        values = values.cast(pl.String)  # widening directly would turn 0.1 into 0.10000000149011612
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
        case Decimal():
            return f"{value:f}"
    return str(value)


def _with_text_for_bytes(value: Any) -> Any:
    match value:
        case dict():
            return {_as_text(key): _with_text_for_bytes(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_with_text_for_bytes, value))
        case Decimal():
            return msgspec.Raw(f"{value:f}")
    return _as_text(value) if isinstance(value, bytes) else value
