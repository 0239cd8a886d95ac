"""Reading a file, either whole or as input splits that several workers read side by side."""

import codecs
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from tailrace.fs import AnyPath, parse_path
from tailrace.fs.local import DamagedFile
from tailrace.records.batch import BATCH_BYTES, MAX_RECORD_BYTES, Batch, Chunk, LineFormat
from tailrace.records.batch import InputSplit as InputSplit
from tailrace.records.formats import detect_compression, open_input, peek, why_not_text, without_holes
from tailrace.records.lines import ends_between_records
from tailrace.records.reader import Reader, ReadOptions
from tailrace.records.text import needs_converting

_SMALL_WINDOW_BYTES = 4 << 10


def read_file(path: AnyPath, options: ReadOptions) -> Iterator[Batch | Chunk]:
    reader = Reader(str(path), options)
    with open_input(path) as file:
        while data := file.read(BATCH_BYTES):
            yield from reader.feed(data)
    yield from reader.finish()


def split_file(path: AnyPath, options: ReadOptions, size: int, max_size: int | None = None) -> list[InputSplit] | None:
    """Cut a file into splits of about `size` bytes, or return `None` if it can only be read from its start.

    A large JSON document cannot be cut. A caller that holds whole splits in memory passes `max_size` for that case.
    """
    format = options.format_of(str(path))
    if format == "csv" or options.multiline or options.encoding != "utf-8" or not path.is_file():
        return None
    with path.open("rb") as file:
        start = peek(file)
        if detect_compression(path.name, start) or why_not_text(start):
            return None
        if needs_converting(file.readline(MAX_RECORD_BYTES)):
            return None
        length = file.seek(0, os.SEEK_END)
        cuts = (_boundary_after(file, offset, format) for offset in range(size, length, size))
        ranges = list(pairwise(sorted({0, length, *filter(None, cuts)})))
    if max_size and any(stop - start > max_size for start, stop in ranges):
        return None
    return [InputSplit(str(path), start, stop) for start, stop in ranges]


def _boundary_after(file: BinaryIO, offset: int, format: LineFormat) -> int | None:
    """Find an offset soon after `offset` that no record crosses. There is none inside a large document."""
    for size in (_SMALL_WINDOW_BYTES, BATCH_BYTES):
        file.seek(offset)
        window = file.read(size)
        first_end = window.find(b"\n") + 1
        end = window.find(b"\n", first_end) + 1
        if end and window[first_end:end].strip():
            is_safe = ends_between_records(without_holes(window[:end]), format)
            if is_safe and not window.startswith(b"\xef", end):  # a reader would take this for a byte-order mark
                return offset + end
    return None


def read_blocks(split: InputSplit, block_bytes: int, path: AnyPath | None = None) -> Iterator[bytes]:
    """Yield a split's bytes, decompressed if it is a whole file. `path` can pin one version of a remote file."""
    path = path or parse_path(split.path)
    if split.is_whole_file:
        with open_input(path) as file:
            yield from iter(lambda: file.read(block_bytes), b"")
        return
    with path.open("rb") as file:
        file.seek(split.start)
        for start in range(split.start, split.stop, block_bytes):
            block = file.read(size := min(block_bytes, split.stop - start))
            if len(block) < size:
                raise DamagedFile(f"{split.path}: the file was cut short while it was being read.")
            yield block


def read_split(split: InputSplit, path: AnyPath | None = None) -> bytes:
    """Read all of a split that is a byte range."""
    return b"".join(read_blocks(split, split.stop - split.start, path))


def load(records: Batch | Chunk | InputSplit, format: LineFormat) -> Batch | Chunk:
    """Read a split of a local file as a chunk, whose lines are numbered from 1. Anything else is returned as it is."""
    if not isinstance(records, InputSplit):
        return records
    data = without_holes(read_split(records, Path(records.path)))
    data = data.removeprefix(codecs.BOM_UTF8) if records.start == 0 else data
    return Chunk(records.path, data if data.endswith(b"\n") else data + b"\n", 1, format)


class LineCounter:
    """Counts the lines before a split of a local file. Only rejects need that, so a clean file is never counted."""

    def __init__(self) -> None:
        self._path, self._offset, self._lines = "", 0, 0

    def lines_before(self, split: InputSplit) -> int:
        if split.path != self._path or split.start < self._offset:
            self._path, self._offset, self._lines = split.path, 0, 0
        with Path(split.path).open("rb", buffering=0) as file:
            file.seek(self._offset)
            while data := file.read(min(BATCH_BYTES, split.start - self._offset)):
                self._offset += len(data)
                self._lines += data.count(b"\n")
        return self._lines
