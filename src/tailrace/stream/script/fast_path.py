"""Two ways to pass a batch to V8 more cheaply than as checked JSON lines. `runtime/projection.js` is the other half.

Projection: V8 receives only the fields that the script reads, and returns only those that it adds. msgspec checks a
line and extracts its fields in a third of the time that V8 takes to parse it.

Direct parsing: V8 checks the raw lines itself, so Python never looks at them. That works for plain text, and for JSON
lines that all have the same fields. The runtime accepts all of a batch's lines or none.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any, Literal

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk
from tailrace.records.lines import decode, json_lines
from tailrace.stream.script.definition import Fields

_MIN_DIRECT_BYTES = 64 << 10
_BACKOFF_BATCHES = 32
_MISSING = msgspec.Raw(rb'"\udead"')
_NO_JSON_TYPE = msgspec.msgpack.Ext
"""Decoding any JSON value as this type fails, which detects a field that must be absent."""

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class ProjectedBatch:
    batch: Batch
    lines: list[bytes]
    columns: bytes
    """A JSON array: the record count, `[index, line]` for each unprojected record, and then one column per field."""
    is_regular: bool
    """Whether every record is known to be projected and not empty."""

    def merge_output(self, output: bytes) -> bytes:
        """Build the enriched records. For each line, `output` has a blank (dropped), a whole record or a new ending."""
        lines, endings = self.lines, io.BytesIO(output).readlines()
        if self.is_regular and b"\n" not in endings:
            parts = endings * 2
            parts[::2], parts[1::2] = map(bytes.removesuffix, lines, repeat(b"}\n")), endings
            data = b"".join(parts)
            if len(data) == len(self.batch.data) - 2 * len(endings) + len(output):  # no line ended in a space
                return data
        return b"".join(map(_merge_line, lines, endings))


def _merge_line(line: bytes, ending: bytes) -> bytes:
    if ending[0] not in b",}":
        return b"" if ending == b"\n" else ending
    start = line.rstrip()[:-1]
    return start + (ending.removeprefix(b",") if start.rstrip().endswith(b"{") else ending)


class Projector:
    """Projects batches. A record that already has a field that the script sets is sent whole, to keep field order."""

    def __init__(self, fields: Fields) -> None:
        self._reads = [attrgetter(f"field{i}") for i in range(len(fields.reads))]
        self._adds = [attrgetter(f"field{len(fields.reads) + i}") for i in range(len(fields.adds))]
        self._decode_any = _decoder(fields, msgspec.Raw)
        self._decode_without_adds = _decoder(fields, _NO_JSON_TYPE)

    def project(self, chunk: Batch | Chunk) -> ProjectedBatch:
        unprojected = []
        if isinstance(chunk, Chunk) and (found := json_lines(chunk, self._decode_without_adds)):
            batch, lines, records = found
        else:
            batch = decode(chunk)
            lines = io.BytesIO(batch.data).readlines()
            records = list(map(self._decode_any, lines))
            with_adds = {i for get in self._adds for i, value in enumerate(map(get, records)) if value is not _MISSING}
            unprojected = [(i, lines[i].decode()) for i in with_adds]
        columns = [_encode(list(map(get, records))) for get in self._reads]
        has_full_column = bool(self._adds) and any(bytes(_MISSING) not in column for column in columns)
        text = _encode([len(lines), unprojected, *map(msgspec.Raw, columns)])
        return ProjectedBatch(batch, lines, text, is_regular=has_full_column and not unprojected)


def _decoder(fields: Fields, type_of_adds: object) -> Callable[[bytes], Any]:
    types = dict.fromkeys(fields.reads, msgspec.Raw) | dict.fromkeys(fields.adds, type_of_adds)
    members = [
        (f"field{i}", kind, msgspec.field(default=_MISSING, name=name)) for i, (name, kind) in enumerate(types.items())
    ]
    return msgspec.json.Decoder(msgspec.defstruct("Projection", members, gc=False)).decode


@dataclass
class DirectParse:
    """Decides when to let V8 parse raw lines, and backs off after the runtime has refused a batch."""

    form: Literal["uniform", "text"]
    _backoff: int = 0

    def is_worth_trying(self, chunk: Batch | Chunk) -> bool:
        format = chunk.format if isinstance(chunk, Chunk) else "json"
        self._backoff -= 1
        return (
            format != ("json" if self.form == "text" else "text")
            and self._backoff < 0
            and _MIN_DIRECT_BYTES <= len(chunk.data) <= MAX_RECORD_BYTES
            and chunk.data.isascii()  # needs no encoding check, and enters V8 much faster
        )

    def parsed_batch(self, chunk: Batch | Chunk, count: int | None) -> Batch | None:
        """The `count` lines that V8 parsed, or `None` if it refused. Plain text stays text, for `enrich` alone."""
        if count is None:
            self._backoff = _BACKOFF_BATCHES
            return None
        if isinstance(chunk, Batch):
            return chunk
        return Batch(chunk.source, chunk.data, range(chunk.first_line, chunk.first_line + count))
