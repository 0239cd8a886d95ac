"""A span stands for a part of a file. Workers read it themselves, so that its bytes never pass the supervisor."""

from pathlib import Path

from tailrace.records.batch import BATCH_BYTES, Batch, Chunk, Span
from tailrace.records.inputs import read_span
from tailrace.records.reader import ReadOptions, decode


def load(piece: Batch | Chunk | Span, options: ReadOptions | None) -> Batch | Chunk:
    """A piece's records. Those of a span have their lines numbered from its start."""
    if not isinstance(piece, Span):
        return piece
    pieces = list(read_span(piece, options or ReadOptions()))
    if len(pieces) == 1:
        return pieces[0]
    batches = [decode(part) for part in pieces]
    return Batch(
        piece.path,
        b"".join(batch.data for batch in batches),
        [line for batch in batches for line in batch.lines],
        [reject for batch in batches for reject in batch.rejects],
        sum(batch.repaired for batch in batches),
    )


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
