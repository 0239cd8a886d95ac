"""Which buckets read which, and how far they are, so that a bucket's `retention` can wait for its readers.

Only a bucket's own process commits to it, so a reader leaves a note outside both: `readers/SOURCE/READER.STREAM`.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs.local import make_folders, write_atomically
from tailrace.store.names import PRIVATE, STREAMS, Address, Stream, signature
from tailrace.store.reading import StoreView, open_view


class Place(msgspec.Struct):
    """How far a reader is."""

    version: Literal[1] = 1
    position: int = 0
    last_read: tuple[int, int] | None = None
    """An extent's first position and arrival, which a bucket that was deleted and made anew does not have."""


def place_mark(source: Address) -> str:
    return f"input/bucket/{source}"


def saved_place(reader: StoreView, source: Address) -> Place:
    return msgspec.json.decode(reader.mark(place_mark(source)) or b"{}", type=Place)


def declare_sources(reader: str, sources: Iterable[Address]) -> None:
    """From now on these wait for the reader, and no others."""
    name = signature(reader)
    notes = {_notes() / signature(source.bucket) / f"{name}.{source.stream}" for source in sources}
    before = set(_notes().glob(f"*/{name}.*"))
    for note in before - notes:
        note.unlink()
    for note in notes - before:
        make_folders(note.parent, PRIVATE)
        write_atomically(note, reader.encode())


def first_unread(bucket: str) -> dict[Stream, int]:
    """For each stream that others read, the position of the one that is furthest behind."""
    positions = {stream: list(_positions(Address(bucket, stream))) for stream in STREAMS}
    return {stream: min(found) for stream, found in positions.items() if found}


def _positions(source: Address) -> Iterable[int]:
    for note in (_notes() / signature(source.bucket)).glob(f"*.{source.stream}"):
        try:
            with open_view(note.read_text()) as reader:
                yield saved_place(reader, source).position
        except (InvalidInput, FileNotFoundError):
            continue  # the reader's data has been removed
        except TailraceError:
            yield 0


def _notes() -> Path:
    return tailrace_home() / "readers"
