"""A span stands for a part of a file. Workers read it themselves, so that its bytes never pass the supervisor."""

import codecs
from pathlib import Path

from tailrace.errors import TailraceError
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk, LineFormat, Span


def load(piece: Batch | Chunk | Span, format: LineFormat) -> Batch | Chunk:
    """A piece's records. Those of a span have their lines numbered from its start."""
    if not isinstance(piece, Span):
        return piece
    with Path(piece.path).open("rb") as file:
        file.seek(piece.start)
        data = file.read(piece.stop - piece.start)
    if len(data) < piece.stop - piece.start:
        raise TailraceError(f"{piece.path}: the file was cut short while it was being read.")
    data = data.removeprefix(codecs.BOM_UTF8) if piece.start == 0 else data
    return Chunk(piece.path, data if data.endswith(b"\n") else data + b"\n", 1, format)


class LineCounter:
    """Counts the lines before a span. Only a reject needs that, so a clean file is never counted."""

    def __init__(self) -> None:
        self._path, self._offset, self._lines = "", 0, 0

    def lines_before(self, span: Span) -> int:
        if span.path != self._path or span.start < self._offset:
            self._path, self._offset, self._lines = span.path, 0, 0
        with Path(span.path).open("rb", buffering=0) as file:
            file.seek(self._offset)
            while data := file.read(min(BATCH_BYTES, span.start - self._offset)):
                self._offset += len(data)
                self._lines += data.count(b"\n")
        return self._lines
