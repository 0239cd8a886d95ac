"""Logs in which a record goes on over several lines, as a stack trace does."""

import re

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES, LineFormat
from tailrace.records.builder import BatchBuilder
from tailrace.records.lines import STARTS_AS_JSON, add_line


class MultilineParser(msgspec.Struct, tag="multiline"):
    format: LineFormat
    start: str
    """The pattern of a record's first line."""
    line: int = 1
    record: bytearray = msgspec.field(default_factory=bytearray)
    record_line: int = 0

    def parse(self, data: bytes, out: BatchBuilder, *, final: bool, quiet: bool) -> bytes:
        """Add the records that are known to be complete, and return the unfinished line."""
        *lines, rest = data.replace(b"\r\n", b"\n").split(b"\n")
        starts_record = re.compile(self.start).search
        for text in lines:
            if starts_record(text.decode(errors="replace")) or (self.format != "text" and STARTS_AS_JSON.match(text)):
                self._close(out)
            if not self.record:
                self.record += text
                self.record_line = self.line
                if self.format != "text" and STARTS_AS_JSON.match(text):
                    self._close(out)
            elif len(self.record) <= MAX_RECORD_BYTES:  # past that it is a reject, and the rest need not be held
                self.record += b"\n" + text
            self.line += 1
        if final or quiet:
            self._close(out)
        return rest

    def _close(self, out: BatchBuilder) -> None:
        text = bytes(self.record)
        add_line(text if len(text) > MAX_RECORD_BYTES else text.rstrip(b"\n"), self.record_line, self.format, out)
        self.record.clear()
