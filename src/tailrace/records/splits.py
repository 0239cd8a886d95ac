"""Reading files: whole, or in spans that several workers can share."""

import os
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO

from tailrace.fs import AnyPath
from tailrace.fs.local import is_compressed, open_input
from tailrace.records.batch import BATCH_BYTES, MAX_RECORD_BYTES, Batch, Chunk, LineFormat, Span
from tailrace.records.lines import ends_between_records
from tailrace.records.reader import Reader, ReadOptions
from tailrace.records.text import needs_converting

_FIRST_LOOK = 4 << 10


def read_file(path: AnyPath, options: ReadOptions) -> Iterator[Batch | Chunk]:
    reader = Reader(str(path), options)
    with open_input(path) as file:
        while data := file.read(BATCH_BYTES):
            yield from reader.feed(data)
    yield from reader.finish()


def split_file(path: AnyPath, options: ReadOptions, size: int) -> list[Span] | None:
    """Cut a file into spans of about `size` bytes, or give `None` if it can only be read from its start."""
    format = options.format_of(str(path))
    if format == "csv" or options.multiline or options.encoding != "utf-8" or not path.is_file() or is_compressed(path):
        return None
    with path.open("rb") as file:
        if needs_converting(file.readline(MAX_RECORD_BYTES)):
            return None
        length = file.seek(0, os.SEEK_END)
        cuts = (_cut_after(file, offset, format) for offset in range(size, length, size))
        edges = sorted({0, length, *filter(None, cuts)})
    return [Span(str(path), start, stop) for start, stop in pairwise(edges)]


def _cut_after(file: BinaryIO, offset: int, format: LineFormat) -> int | None:
    """A place soon after `offset` that no record crosses. There is none inside a large document."""
    for size in (_FIRST_LOOK, BATCH_BYTES):
        file.seek(offset)
        window = file.read(size)
        first_end = window.find(b"\n") + 1
        end = window.find(b"\n", first_end) + 1
        if end and window[first_end:end].strip():
            is_safe = ends_between_records(window[:end], format)
            if is_safe and not window.startswith(b"\xef", end):  # a reader would take this for a byte-order mark
                return offset + end
    return None
