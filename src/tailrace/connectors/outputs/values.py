"""Fields of records as plain text, for a message's key or a notification."""

import msgspec

from tailrace.connectors.outputs.sender import Parcel
from tailrace.records.batch import Batch
from tailrace.records.fields import field_texts


def field_values(parcel: Parcel, name: str) -> list[str | None]:
    """Each record's value, or `None` where it is null or missing."""
    batch = Batch(parcel.address, parcel.as_lines(), range(parcel.first, parcel.end))
    return [plain(text) if text else None for text in field_texts(batch, name)]


def plain(json: bytes) -> str:
    """A string without its quotes. Any other value stays as it is written, so a number keeps every digit."""
    return msgspec.json.decode(json, type=str) if json.startswith(b'"') else json.decode()
