"""The fields and types that stored records have, worked out from every one of them.

Most records add nothing to what is known. So the shape so far is made into a strict decoder, and only the lines that
it turns down are looked at.
"""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from io import BufferedIOBase
from typing import Annotated, Any

import msgspec

from tailrace.records.batch import BATCH_BYTES

Shape = str | list["Shape"] | dict[str, "Shape"]
"""A DuckDB type's name, a list of one shape, or an object's fields: what `json_transform` takes."""

_MOST_NESTED_FIELDS = 200
_NUMBERS = ["BIGINT", "HUGEINT", "DOUBLE"]
_BIGINT = range(-(1 << 63), 1 << 63)
_HUGEINT_DIGITS = 38
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_FITS: dict[str, Any] = {
    "BOOLEAN": bool,
    "VARCHAR": str,
    "BIGINT": Annotated[int, msgspec.Meta(ge=_BIGINT[0], le=_BIGINT[-1])],
    "HUGEINT": int,
    "DOUBLE": float,
}
_UNFIT_FOR_MSGSPEC = re.compile(r'["\\\x00-\x1f]')


def shape_of_lines(lines: BufferedIOBase, known: Shape) -> Shape:
    fits, misses = _test_for(json.dumps(known)), 0
    while block := lines.read(BATCH_BYTES) + lines.readline():
        if fits(block):
            continue
        for line in block.split(b"\n"):
            if not fits(line):
                known, misses = merged(known, _shape_of(json.loads(line, parse_int=_integer))), misses + 1
                if misses.bit_count() == 1:  # ever more seldom, as making one costs as much as many misses
                    fits = _test_for(json.dumps(known))
        fits = _test_for(json.dumps(known))
    return known


def merged(known: Shape, seen: Shape, *, is_nested: bool = False) -> Shape:
    """What fits both. Mixed types are JSON, and so is an inner object with so many keys that it is really a map."""
    if "NULL" in (known, seen):
        return seen if known == "NULL" else known
    if isinstance(known, dict) and isinstance(seen, dict):
        fields = known | {key: merged(known.get(key, "NULL"), inner, is_nested=True) for key, inner in seen.items()}
        return "JSON" if is_nested and len(fields) > _MOST_NESTED_FIELDS else fields
    if isinstance(known, list) and isinstance(seen, list):
        return [merged(known[0], seen[0], is_nested=True)]
    if known in _NUMBERS and seen in _NUMBERS:
        return max(str(known), str(seen), key=_NUMBERS.index)
    return seen if known == seen else "JSON"


def settled(shape: Shape) -> Shape:
    """A field's type, in which an object that cannot be a struct stays JSON."""
    match shape:
        case list():
            return [settled(shape[0])]
        case dict() if 0 < len({key.lower() for key in shape if key}) == len(shape) <= _MOST_NESTED_FIELDS:
            return {key: settled(inner) for key, inner in shape.items()}
        case dict() | "NULL":
            return "JSON"
    return shape


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits.lstrip("-")) <= _HUGEINT_DIGITS else float(digits)


def _shape_of(value: object) -> Shape:
    match value:
        case dict():
            return {key: _shape_of(inner) for key, inner in value.items()}
        case list():
            members: Shape = "NULL"
            for member in value:
                members = merged(members, _shape_of(member), is_nested=True)
            return [members]
        case bool():
            return "BOOLEAN"
        case int():
            return "BIGINT" if value in _BIGINT else "HUGEINT"
        case float():
            return "DOUBLE"
    return "NULL" if value is None else "VARCHAR"


@lru_cache(64)
def _test_for(shape_as_json: str) -> Callable[[bytes], bool]:
    """Says whether lines would surely leave a shape as it is."""
    decoder, has_huge = msgspec.json.Decoder(_type_of(json.loads(shape_as_json))), "HUGEINT" in shape_as_json

    def fits(lines: bytes) -> bool:
        try:
            decoder.decode_lines(lines)
        except ValueError:
            return False
        # msgspec can bound only integers of 64 bits.
        return not (has_huge and b"0" * (_HUGEINT_DIGITS + 1) in lines.translate(_DIGITS_AS_ZEROS))

    return fits


def _type_of(shape: Shape) -> Any:
    if shape == "JSON":
        return msgspec.Raw
    if isinstance(shape, str):
        return None if shape == "NULL" else _FITS[shape] | None
    if isinstance(shape, list):
        return list[_type_of(shape[0])] | None  # type: ignore[misc]
    keys = {f"field_{number}": key for number, key in enumerate(shape) if not _UNFIT_FOR_MSGSPEC.search(key)}
    fields = [(name, _type_of(shape[key]), None) for name, key in keys.items()]
    return msgspec.defstruct("Record", fields, rename=keys, forbid_unknown_fields=True, gc=False) | None
