"""What an output implements: a `Sender` of batches. `delivery` takes care of offsets and retries."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec

from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.errors import TailraceError
from tailrace.records.batch import Batch
from tailrace.records.fields import field_texts

REFUSING_STATUSES = {400, 413, 422}
"""The HTTP statuses that blame the records. A 401 or a 404 is retried, or every record would become a reject. So is a
409, which answers an `Idempotency-Key` whose first request is still being processed."""


class DeliveryBatch(NamedTuple):
    """Consecutive records of one stream, to be sent to an output."""

    address: str
    """The stream's name, such as `/web:results`."""
    epoch: str
    """The name of the records' epoch, which tells them from other stores' records at the same offsets."""
    first: int
    """The offset of the first record."""
    records: list[bytes]
    """JSON objects, without newlines."""

    @property
    def end(self) -> int:
        return self.first + len(self.records)

    @property
    def id_prefix(self) -> str:
        """What comes before the offset in each record's id."""
        return f"{self.address}:{self.epoch}@" if self.epoch else f"{self.address}@"

    @property
    def id(self) -> str:
        """The first record's id."""
        return f"{self.id_prefix}{self.first}"

    def slice(self, start: int, stop: int | None = None) -> "DeliveryBatch":
        return DeliveryBatch(self.address, self.epoch, self.first + start, self.records[start:stop])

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


class TargetBusy(ConnectorUnavailable):
    """The target asks its clients to slow down, so the failure says nothing about the records."""


class Sender(ABC):
    """Sends batches to one target. Its methods may block: they run in a thread, one at a time."""

    label: str
    """What messages call the output, such as `webhook https://example.com`. It must contain no secret."""
    max_records = 1000
    """The size of the largest batch that `send` takes."""
    needs_same_batch = False
    """Whether a retry must have exactly the records of the first try, even after a crash."""
    hides_refusals = False
    """Whether a refused record may look like an outage. Later records are then sent out of turn, to find out."""

    @abstractmethod
    def send(self, batch: DeliveryBatch) -> None:
        """Return when the target has accepted every record, or raise `ConnectorUnavailable` or `RecordsRefused`."""

    def close(self) -> None:
        """Release any connection. A later `send` must connect again."""
        return
