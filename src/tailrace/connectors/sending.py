"""What an output implements: a `Sender` of batches. `delivery` takes care of offsets and retries."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch
from tailrace.records.fields import field_texts

REFUSING_STATUSES = {400, 409, 413, 422}
"""The HTTP statuses that blame the records. A 401 or a 404 is retried, or every record would become a reject."""


class DeliveryBatch(NamedTuple):
    """Consecutive records of one stream, to be sent to an output."""

    address: str
    """The stream's name, such as `/web:results`."""
    first: int
    """The offset of the first record."""
    records: list[bytes]
    """JSON objects, without newlines."""

    @property
    def end(self) -> int:
        return self.first + len(self.records)

    @property
    def id(self) -> str:
        """The first record's id."""
        return f"{self.address}@{self.first}"

    def slice(self, start: int, stop: int | None = None) -> "DeliveryBatch":
        return DeliveryBatch(self.address, self.first + start, self.records[start:stop])

    def as_lines(self) -> bytes:
        return b"\n".join([*self.records, b""])

    def field_values(self, name: str) -> list[str | None]:
        """Each record's value of a field as plain text, or `None` where the field is null or missing."""
        batch = Batch(self.address, self.as_lines(), range(self.first, self.end))
        return [plain_text(text) if text else None for text in field_texts(batch, name)]


def plain_text(json: bytes) -> str:
    """Unquote a JSON string. Any other value stays as it is written, so a number keeps every digit."""
    return msgspec.json.decode(json, type=str) if json.startswith(b'"') else json.decode()


class RecordsRefused(TailraceError):
    """The target will never accept some record of a batch. The message must contain no secret."""

    def __init__(self, cause: str, index: int | None = None) -> None:
        super().__init__(cause)
        self.index = index
        """The index of the bad record, if it is known. The records before it were delivered."""


class Sender(ABC):
    """Sends batches to one target. Its methods may block: they run in a thread, one at a time."""

    label: str
    """What messages call the output, such as `webhook https://example.com`. It must contain no secret."""
    max_records = 1000
    """The size of the largest batch that `send` takes."""

    @abstractmethod
    def send(self, batch: DeliveryBatch) -> None:
        """Return when the target has accepted every record, or raise `ConnectorUnavailable` or `RecordsRefused`."""

    def close(self) -> None:
        """Release any connection. A later `send` must connect again."""
        return
