"""Reading and adding one field in a batch, leaving every other value's text as it is."""

from collections.abc import Sequence
from itertools import compress

import msgspec

from tailrace.records.batch import Batch

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw])
_encoder = msgspec.json.Encoder()


def with_field(batch: Batch, name: str, value: str) -> Batch:
    """Add a field to each record that lacks it."""
    records, text = _fields.decode_lines(batch.data), msgspec.Raw(_encoder.encode(value))
    for record in records:
        record.setdefault(name, text)
    return msgspec.structs.replace(batch, data=_encoder.encode_lines(records))


def field_texts(batch: Batch, name: str) -> list[bytes | None]:
    """Each record's value as JSON text, or `None` where it is null or missing. `a.b` is a key, or `b` inside `a`."""
    return [_field_text(record, name) for record in _fields.decode_lines(batch.data)]


def only(batch: Batch, keep: Sequence[bool]) -> Batch:
    """Filter a batch by one flag for each record."""
    data = b"\n".join([*compress(batch.data.split(b"\n"), keep), b""])
    return msgspec.structs.replace(batch, data=data, lines=list(compress(batch.lines, keep)))


def _field_text(record: dict[str, msgspec.Raw], name: str) -> bytes | None:
    if name in record:
        text = bytes(record[name])
        return None if text == b"null" else text
    dot = 0
    while (dot := name.find(".", dot + 1)) > 0:  # the outer key may have dots of its own
        outer = bytes(record.get(name[:dot], b""))
        if outer.startswith(b"{") and (inner := _field_text(_fields.decode(outer), name[dot + 1 :])):
            return inner
    return None
