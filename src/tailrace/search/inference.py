"""Schema inference over every stored record.

Most records add nothing to what is known. So the schema so far is compiled to a strict decoder, and only the lines that
fail it are inspected.
"""

import json
import math
import re
from collections.abc import Callable
from functools import lru_cache
from io import BufferedIOBase
from typing import Annotated, Any

import msgspec

from tailrace.search.repeated_keys import blocks_of, has_no_repeats

JsonType = str | list["JsonType"] | dict[str, "JsonType"]
"""A DuckDB type's name, a list of one json_type, or an object's fields: what `json_transform` takes.

INT53 stands for integers that a DOUBLE holds exactly. Only those may share a DOUBLE column with fractions.
"""

_MAX_STRUCT_FIELDS = 200
_INTEGERS = ["INT53", "BIGINT", "HUGEINT"]
_INT53 = range(-(1 << 53), (1 << 53) + 1)
_BIGINT = range(-(1 << 63), 1 << 63)
_HUGEINT_DIGITS = 38
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_Int53 = Annotated[int, msgspec.Meta(ge=_INT53[0], le=_INT53[-1])]
_MSGSPEC_TYPES: dict[str, Any] = {
    "BOOLEAN": bool,
    "VARCHAR": str,
    "INT53": _Int53,
    "BIGINT": Annotated[int, msgspec.Meta(ge=_BIGINT[0], le=_BIGINT[-1])],
    "HUGEINT": int,
    "DOUBLE": _Int53 | float,
}
_UNFIT_FOR_MSGSPEC = re.compile(r'["\\\x00-\x1f]')


def infer_type(lines: BufferedIOBase, known: JsonType) -> tuple[JsonType, bool]:
    """Widen `known` to hold every record. Also tells whether any record repeats a key."""
    fits, misses, has_repeats = _compile_test(json.dumps(known), False), 0, False

    def build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        nonlocal has_repeats
        fields = dict(pairs)
        has_repeats |= len(fields) < len(pairs)
        return fields

    decoder = json.JSONDecoder(parse_int=_integer, object_pairs_hook=build_object)
    for block in blocks_of(lines):
        if fits(block):
            continue
        for line in block.split(b"\n"):
            if not fits(line):
                known, misses = common_type(known, _type_of_value(decoder.decode(line.decode()))), misses + 1
                if misses.bit_count() == 1:  # at powers of two, as compiling costs as much as many misses
                    fits = _compile_test(json.dumps(known), has_repeats)
        fits = _compile_test(json.dumps(known), has_repeats)
    return known, has_repeats


def common_type(known: JsonType, seen: JsonType, *, is_nested: bool = False) -> JsonType:
    """The narrowest type that holds both. Mixed types give JSON, as does a nested object with very many keys."""
    if "NULL" in (known, seen):
        return seen if known == "NULL" else known
    if isinstance(known, dict) and isinstance(seen, dict):
        fields = known | {
            key: common_type(known.get(key, "NULL"), inner, is_nested=True) for key, inner in seen.items()
        }
        return "JSON" if is_nested and len(fields) > _MAX_STRUCT_FIELDS else fields
    if isinstance(known, list) and isinstance(seen, list):
        return [common_type(known[0], seen[0], is_nested=True)]
    if known in _INTEGERS and seen in _INTEGERS:
        return max(str(known), str(seen), key=_INTEGERS.index)
    if (known, seen) in (("INT53", "DOUBLE"), ("DOUBLE", "INT53")):
        return "DOUBLE"
    return seen if known == seen else "JSON"


def column_type(json_type: JsonType) -> JsonType:
    """The type to give DuckDB for a field. An object that cannot be a struct stays JSON."""
    match json_type:
        case list():
            return [column_type(json_type[0])]
        case dict() if 0 < len({key.lower() for key in json_type if key}) == len(json_type) <= _MAX_STRUCT_FIELDS:
            return {key: column_type(inner) for key, inner in json_type.items()}
        case dict() | "NULL":
            return "JSON"
    return "BIGINT" if json_type == "INT53" else json_type


def _integer(digits: str) -> int | float:
    """Infinity stands for a number that no column type holds."""
    return int(digits) if len(digits.lstrip("-")) <= _HUGEINT_DIGITS else math.inf


def _type_of_value(value: object) -> JsonType:
    match value:
        case dict():
            return {key: _type_of_value(inner) for key, inner in value.items()}
        case list():
            members: JsonType = "NULL"
            for member in value:
                members = common_type(members, _type_of_value(member), is_nested=True)
            return [members]
        case bool():
            return "BOOLEAN"
        case int():
            return "INT53" if value in _INT53 else "BIGINT" if value in _BIGINT else "HUGEINT"
        case float():
            return "DOUBLE" if math.isfinite(value) else "JSON"
    return "NULL" if value is None else "VARCHAR"


@lru_cache(64)
def _compile_test(type_as_json: str, allows_repeats: bool) -> Callable[[bytes], bool]:
    """A fast test that is true only for lines that the schema already describes."""
    decoder, has_huge = msgspec.json.Decoder(_msgspec_type(json.loads(type_as_json))), "HUGEINT" in type_as_json

    def fits(lines: bytes) -> bool:
        try:
            records = decoder.decode_lines(lines)
        except ValueError:
            return False
        if not (allows_repeats or has_no_repeats(lines, records)):
            return False
        # msgspec can bound only integers of 64 bits.
        return not (has_huge and b"0" * (_HUGEINT_DIGITS + 1) in lines.translate(_DIGITS_AS_ZEROS))

    return fits


def _msgspec_type(json_type: JsonType) -> Any:
    if json_type == "JSON":
        return Any
    if isinstance(json_type, str):
        return None if json_type == "NULL" else _MSGSPEC_TYPES[json_type] | None
    if isinstance(json_type, list):
        return list[_msgspec_type(json_type[0])] | None  # type: ignore[misc]
    keys = {f"field_{number}": key for number, key in enumerate(json_type) if not _UNFIT_FOR_MSGSPEC.search(key)}
    fields = [(name, _msgspec_type(json_type[key]), msgspec.UNSET) for name, key in keys.items()]
    return msgspec.defstruct("Record", fields, rename=keys, forbid_unknown_fields=True, gc=False) | None
