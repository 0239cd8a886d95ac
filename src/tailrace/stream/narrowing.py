"""The fast path: V8 gets only the fields that a script can touch, and gives back only those that it added.

msgspec checks a line and picks out its fields in a third of the time that V8 takes to parse it, whatever its shape.
The other fields never cross into V8, and are never written out again.
"""

import io
from typing import Any, NamedTuple

import msgspec

from tailrace.records.batch import Batch, Chunk
from tailrace.records.lines import decode, json_lines
from tailrace.stream.script import Fields

_encode = msgspec.json.Encoder().encode
_CLOSING_BRACE = ord("}")
_OPENING_BRACE = ord("{")
_NO_VALUE_ENDS_WITH = frozenset(b"{ \t\r")


class Narrowed(NamedTuple):
    batch: Batch
    lines: list[bytes]
    array: bytes
    """The narrowed records, as one JSON array."""
    whole: list[int]
    """The records that are left whole, because they already have a field that the script sets."""


class Narrower:
    def __init__(self, fields: Fields) -> None:
        attributes = {name: f"field{i}" for i, name in enumerate(dict.fromkeys(fields.reads + fields.adds))}
        shape = msgspec.defstruct(
            "Narrow",
            [(attribute, msgspec.Raw, msgspec.UNSET) for attribute in attributes.values()],
            rename={attribute: name for name, attribute in attributes.items()},
            gc=False,
        )
        self._decode = msgspec.json.Decoder(shape).decode
        self._added = {attributes[name]: _encode(name) + b":" for name in fields.adds}

    def narrow(self, piece: Batch | Chunk) -> Narrowed:
        found = json_lines(piece, self._decode) if isinstance(piece, Chunk) else None
        batch, lines, records = found or self._narrow_checked(decode(piece))
        array = _encode(records)
        present = [attribute for attribute, label in self._added.items() if label in array]
        whole = [i for i, record in enumerate(records) if _has_any(record, present)] if present else []
        for i in whole:
            records[i] = msgspec.Raw(lines[i])
        return Narrowed(batch, lines, _encode(records) if whole else array, whole)

    def _narrow_checked(self, batch: Batch) -> tuple[Batch, list[bytes], list[Any]]:
        lines = io.BytesIO(batch.data).readlines()
        return batch, lines, list(map(self._decode, lines))


def _has_any(record: object, attributes: list[str]) -> bool:
    return any(getattr(record, attribute) is not msgspec.UNSET for attribute in attributes)


def widen(lines: list[bytes], answers: bytes) -> bytes:
    """The enriched records. For each line the script answers with nothing, a whole record, or a new end for it."""
    return b"".join(
        [
            line[:-2] + answer
            if answer[0] != _OPENING_BRACE and line[-2] == _CLOSING_BRACE and line[-3] not in _NO_VALUE_ENDS_WITH
            else _widen_unusual(line, answer)
            for line, answer in zip(lines, io.BytesIO(answers).readlines(), strict=True)
            if answer != b"\n"
        ]
    )


def _widen_unusual(line: bytes, answer: bytes) -> bytes:
    if answer[0] == _OPENING_BRACE:
        return answer
    start = line.rstrip()[:-1].rstrip()
    return start + (answer.removeprefix(b",") if start.endswith(b"{") else answer)
