"""The fast path: V8 gets only the fields that a script reads, and gives back only those that it adds.

msgspec checks a line and picks out its fields in a third of the time that V8 takes to parse it, whatever its shape.
The other fields never cross into V8, and are never written out again. `runtime/narrowed.js` is the other half.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec

from tailrace.records.batch import Batch, Chunk
from tailrace.records.lines import decode, json_lines
from tailrace.stream.script.definition import Fields

_MISSING = msgspec.Raw(rb'"\udead"')
_NOTHING_FITS = msgspec.msgpack.Ext
"""A type that no JSON value has."""

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Narrowed:
    batch: Batch
    lines: list[bytes]
    columns: bytes
    """A JSON array: the number of records, `[index, line]` for each that is left whole, and then the columns."""
    is_regular: bool
    """Whether it is certain that no record is empty or left whole."""

    def widened(self, answers: bytes) -> bytes:
        """The enriched records. For each line the script answers with nothing, a whole record, or a new ending."""
        lines, endings = self.lines, io.BytesIO(answers).readlines()
        if self.is_regular and b"\n" not in endings:
            parts = endings * 2
            parts[::2], parts[1::2] = map(bytes.removesuffix, lines, repeat(b"}\n")), endings
            data = b"".join(parts)
            if len(data) == len(self.batch.data) - 2 * len(endings) + len(answers):  # no line ended in a space
                return data
        return b"".join(map(_widened, lines, endings))


def _widened(line: bytes, ending: bytes) -> bytes:
    if ending[0] not in b",}":
        return b"" if ending == b"\n" else ending
    start = line.rstrip()[:-1]
    return start + (ending.removeprefix(b",") if start.rstrip().endswith(b"{") else ending)


class Narrower:
    """A record that already has a field that the script sets is left whole, since that field keeps its place."""

    def __init__(self, fields: Fields) -> None:
        self._reads = [attrgetter(f"field{i}") for i in range(len(fields.reads))]
        self._adds = [attrgetter(f"field{len(fields.reads) + i}") for i in range(len(fields.adds))]
        self._decode_any = _decoder(fields, msgspec.Raw)
        self._decode_usual = _decoder(fields, _NOTHING_FITS)

    def narrow(self, piece: Batch | Chunk) -> Narrowed:
        whole = []
        if isinstance(piece, Chunk) and (found := json_lines(piece, self._decode_usual)):
            batch, lines, records = found
        else:
            batch = decode(piece)
            lines = io.BytesIO(batch.data).readlines()
            records = list(map(self._decode_any, lines))
            having = {i for get in self._adds for i, value in enumerate(map(get, records)) if value is not _MISSING}
            whole = [(i, lines[i].decode()) for i in having]
        columns = [_encode(list(map(get, records))) for get in self._reads]
        has_full_column = bool(self._adds) and any(bytes(_MISSING) not in column for column in columns)
        text = _encode([len(lines), whole, *map(msgspec.Raw, columns)])
        return Narrowed(batch, lines, text, is_regular=has_full_column and not whole)


def _decoder(fields: Fields, type_of_adds: object) -> Callable[[bytes], Any]:
    types = dict.fromkeys(fields.reads, msgspec.Raw) | dict.fromkeys(fields.adds, type_of_adds)
    members = [
        (f"field{i}", kind, msgspec.field(default=_MISSING, name=name)) for i, (name, kind) in enumerate(types.items())
    ]
    return msgspec.json.Decoder(msgspec.defstruct("Narrow", members, gc=False)).decode
