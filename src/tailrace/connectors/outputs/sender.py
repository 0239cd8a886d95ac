"""What each kind of output implements."""

from typing import NamedTuple, Protocol

from tailrace.errors import TailraceError

REFUSING_STATUSES = {400, 409, 413, 422}
"""Only these blame what was sent. After a 401 or a 404, setting records aside would set all of them aside."""


class Parcel(NamedTuple):
    """Records that follow each other in a stream."""

    address: str
    first: int
    """The position of the first."""
    records: list[bytes]
    """JSON objects, with no newlines."""

    @property
    def end(self) -> int:
        return self.first + len(self.records)

    @property
    def id(self) -> str:
        """The first record's id."""
        return f"{self.address}@{self.first}"

    def part(self, start: int, stop: int | None = None) -> "Parcel":
        return Parcel(self.address, self.first + start, self.records[start:stop])

    def as_lines(self) -> bytes:
        return b"\n".join([*self.records, b""])


class Refused(TailraceError):
    """Sending the same again would get the same answer. The message is fit to be shown."""

    def __init__(self, cause: str, index: int | None = None) -> None:
        super().__init__(cause)
        self.index = index
        """The record at fault, if that is known. Those before it were delivered."""


class Sender(Protocol):
    """Its calls block, and are made one at a time."""

    label: str
    """What messages call it."""
    most_records: int

    def send(self, parcel: Parcel) -> None:
        """Returns once the other side has taken every record, or raises `Unavailable` or `Refused`."""

    def close(self) -> None: ...
