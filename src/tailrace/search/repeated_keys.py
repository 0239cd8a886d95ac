"""Records that have a key twice. DuckDB takes the first value, and the rest of Tailrace takes the last."""

import json
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase, BytesIO
from typing import Any

import msgspec

from tailrace.records.batch import BATCH_BYTES


def blocks_of(lines: BufferedIOBase) -> Iterator[bytes]:
    while block := lines.read(BATCH_BYTES) + lines.readline():
        yield block


def has_no_repeats(lines: bytes, decoded: list[Any]) -> bool:
    """A fast test that is true only if no key repeats. Decoding drops a repeated key, and so its quotes."""
    if (encoded := msgspec.json.Encoder().encode_lines(decoded)) == lines:
        return True
    quotes = lines.count(b'"') + (lines.count(b"\\u0022") if b"\\" in lines else 0)
    return quotes == encoded.count(b'"')


def keep_last_values(lines: bytes) -> bytes:
    """The same records, with each key once. Numbers keep all their digits."""
    return lines if _is_plain(lines) else b"".join(map(_keep_last_values_of_line, BytesIO(lines)))


def _keep_last_values_of_line(line: bytes) -> bytes:
    if _is_plain(line):
        return line
    return msgspec.json.encode(json.loads(line, parse_int=msgspec.Raw, parse_float=msgspec.Raw)) + b"\n"


def _is_plain(lines: bytes) -> bool:
    with suppress(ValueError):
        return has_no_repeats(lines, msgspec.json.Decoder().decode_lines(lines))
    return False
