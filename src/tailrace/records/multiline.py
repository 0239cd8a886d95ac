"""Logs in which a record goes on over several lines, as a stack trace does."""

import msgspec

from tailrace.config.patterns import limited_search, too_slow
from tailrace.errors import TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES, LineFormat
from tailrace.records.builder import BatchBuilder
from tailrace.records.lines import STARTS_AS_JSON, add_line, without_crlf


class MultilineParser(msgspec.Struct, tag="multiline"):
    format: LineFormat
    start: str
    """The pattern of a record's first line."""
    line: int = 1
    record: bytearray = msgspec.field(default_factory=bytearray)
    record_line: int = 0

    def parse(self, data: bytes, out: BatchBuilder, *, final: bool, quiet: bool) -> bytes:
        """Add the records that are known to be complete, and return the unfinished line."""
        end = data.rfind(b"\n") + 1
        block = without_crlf(data[:end])
        lines, first = block.split(b"\n")[:-1], 0
        for start in self._starts(block, lines, out.source):
            self._close(self._joined(lines, first, start), out)
            first = start
        self.record += self._joined(lines, first, len(lines))
        del self.record[MAX_RECORD_BYTES + 1 :]  # past that it is a reject, and the rest need not be held
        if final or quiet:
            self._close(b"", out)
        self.line += len(lines)
        return data[end:]

    def _starts(self, block: bytes, lines: list[bytes], source: str) -> list[int]:
        """The lines before which a record ends. A line of JSON stands alone."""
        search, starts = limited_search(self.start), set()
        for index, text in enumerate(block.decode(errors="replace").split("\n")[:-1]):
            try:
                if search(text):
                    starts.add(index)
            except TimeoutError:
                raise TailraceError(f"{source}:{self.line + index}: multiline: {too_slow(self.start)}") from None
            if "{" in text and self.format != "text" and STARTS_AS_JSON.match(lines[index]):
                starts |= {index, index + 1}
        return sorted(starts)

    def _joined(self, lines: list[bytes], first: int, stop: int) -> bytes:
        """What some lines add to the open record. If none is open, they open one."""
        if self.record:
            return b"\n".join([b"", *lines[first:stop]])
        while first < stop and not lines[first]:
            first += 1
        self.record_line = self.line + first
        return b"\n".join(lines[first:stop])

    def _close(self, ending: bytes, out: BatchBuilder) -> None:
        text = bytes(self.record) + ending if self.record else ending
        add_line(text if len(text) > MAX_RECORD_BYTES else text.rstrip(b"\n"), self.record_line, self.format, out)
        self.record.clear()
