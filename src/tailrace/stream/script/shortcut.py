"""When V8 may read a piece's lines as they are, checking them itself, so that Python need not look at each.

The runtime takes all of the lines or none. It takes lines of JSON that have one shape (`runtime/shape.js`) and lines
of plain text (`runtime/batches.js`).
"""

from dataclasses import dataclass
from typing import Literal

from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk

_LEAST_BYTES = 64 << 10
_PIECES_TO_WAIT_AFTER_A_MISS = 32


@dataclass
class Shortcut:
    form: Literal["one shape", "text"]
    _pieces_to_wait: int = 0

    def is_worth_trying(self, piece: Batch | Chunk) -> bool:
        format = piece.format if isinstance(piece, Chunk) else "json"
        self._pieces_to_wait -= 1
        return (
            format != ("json" if self.form == "text" else "text")
            and self._pieces_to_wait < 0
            and _LEAST_BYTES <= len(piece.data) <= MAX_RECORD_BYTES
            and piece.data.isascii()  # which needs no check of its encoding, and enters V8 several times faster
        )

    def taken(self, piece: Batch | Chunk, count: int | None) -> Batch | None:
        """Hear how many lines the runtime took. Lines of text stay text in the batch, as only `enrich` sees them."""
        if count is None:
            self._pieces_to_wait = _PIECES_TO_WAIT_AFTER_A_MISS
            return None
        if isinstance(piece, Batch):
            return piece
        return Batch(piece.source, piece.data, range(piece.first_line, piece.first_line + count))
