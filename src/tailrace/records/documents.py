"""Parsing JSON documents that are not one record on one line: a pretty-printed object, or an array of records."""

import re

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES, MAX_REJECT_TEXT
from tailrace.records.builder import JSON_STRING, TOO_LARGE, BatchBuilder

_TOKEN = JSON_STRING + rb"|[\s,:\d.eE+-]++|true|false|null"
ONLY_TOKENS = re.compile(rb"(?:%s|[][{}])*+" % _TOKEN)
_UP_TO_BRACKET = re.compile(rb"(?:%s)*+" % _TOKEN)

# `[INFO] ready`, `[][main] ready` and `{ port: 80 }` are log lines. A document has a quoted key, or is empty.
OPENING = re.compile(rb'[ \t]*+(?:\{[ \t\r]*\n\s*+["}]|\[\s*+(?:\{\s*+["}]|\](?:\[\])*+(?:[ \t\r]*\n|\[\s*+\{)))')
UNDECIDED = re.compile(rb"[ \t]*+(?:(?:\{|\[(?:\s*+\{)?)\s*+|\[\s*+\](?:\[\])*+(?:[ \t\r]*+|\[\s*+))")
_PARTIAL_TOKEN = re.compile(rb'"(?:[^"\\\n]++|\\.)*+(\\?)|[a-z]{0,4}')

# The boundary of two records: the first one's closing brace, the gap, and the second one's opening brace.
_BETWEEN_MEMBERS = re.compile(rb"\}(\s*+,\s*+)\{")
_BETWEEN_DOCUMENTS = re.compile(rb"\}((?:\r?\n)++)\{\r?\n")
_MIN_LOOKAHEAD = 4 << 10

_OPENER_OF = {ord("}"): b"{", ord("]"): b"["}
_MAY_PRECEDE_VALUE = {b"{": b":", b"[": b",["}
_NOT_CLOSED = "broken JSON: the document breaks off before its end"


class OpenDocument(msgspec.Struct):
    """A document that has begun and not yet ended. `scan` finds its records as the bytes arrive."""

    line: int
    """The line on which the bytes that are not yet used begin."""
    brackets: bytearray = msgspec.field(default_factory=bytearray)
    scanned: int = 0
    """How many of the unused bytes have been looked at."""
    oversize: tuple[int, bytes] | None = None
    """The line number and the first bytes of a record that is too large to hold."""

    def scan(self, data: bytes, start: int, out: BatchBuilder, *, final: bool) -> tuple[int, bool]:
        """Add the records from `start` on. Returns where the unused bytes begin, and whether the document is over."""
        position = start + self.scanned
        while True:
            position = _UP_TO_BRACKET.match(data, position).end()  # type: ignore[union-attr]
            if not final and _PARTIAL_TOKEN.fullmatch(data, position):
                self.scanned = position - start
                return start, False
            if not self._is_valid_bracket(data, start, position):
                return self._reject_broken(data, start, position, out, final=final)
            between_members = self.brackets == b"["
            if data[position] in b"{[":
                if between_members:
                    start = self._skip_separator(data, start, position, out)
                self.brackets.append(data[position])
            else:
                self.brackets.pop()
                if between_members:
                    return self._skip_separator(data, start, position, out) + 1, True
                if not self.brackets or self.brackets == b"[":
                    start = self._add_similar(data, self._add(data, start, position + 1, out), position - start, out)
                    if not self.brackets:
                        return start, True
                    position = start - 1
            position += 1

    def hold(self, unused: bytes) -> bytes:
        """Return the bytes to keep for the next read. Of an oversize record, keep just enough to find its end."""
        if len(unused) <= MAX_RECORD_BYTES:
            return unused
        self.oversize = self.oversize or (self.line, unused[:MAX_REJECT_TEXT])
        self.line += unused.count(b"\n")
        last_seen, rest = unused[: self.scanned].rstrip()[-1:], unused[self.scanned :]
        if rest.startswith(b'"') and (string := _PARTIAL_TOKEN.fullmatch(rest)):
            rest = b'"' + string[1]
        self.scanned = len(last_seen)
        return last_seen + rest

    def _is_valid_bracket(self, data: bytes, start: int, position: int) -> bool:
        """Whether JSON allows a bracket here. This check stops a truncated document from swallowing the next."""
        if position == len(data) or data[position] not in b"{}[]":
            return False
        inside = bytes(self.brackets[-1:])
        if data[position] in _OPENER_OF:
            return _OPENER_OF[data[position]] == inside
        before = position - 1
        while before >= start and data[before] in b" \t\r\n":
            before -= 1
        return not inside or (before >= start and data[before] in _MAY_PRECEDE_VALUE[inside])

    def _add(self, data: bytes, start: int, end: int, out: BatchBuilder) -> int:
        if self.oversize:
            self._reject(TOO_LARGE, b"", out)
        else:
            out.add_json(data[start:end], self.line)
        return self._advance(data, start, end)

    def _add_similar(self, data: bytes, end: int, usual_size: int, out: BatchBuilder) -> int:
        """The fast path: add the records after `end`, for as long as the same boundary separates them.

        A program formats all its records alike. So each record's end is guessed, and parsing tests the guess.
        """
        match = (_BETWEEN_MEMBERS if self.brackets else _BETWEEN_DOCUMENTS).match(data, end - 1)
        if not match:
            return end
        boundary, gap, lookahead = match[0], len(match[1]), 8 * usual_size + _MIN_LOOKAHEAD
        lines_in_gap = match[1].count(b"\n")
        while following := data.find(boundary, end, end + lookahead) + 1:
            text = data[end + gap : following]
            if not out.add_if_good(text, self.line + lines_in_gap):
                following = _balanced_end(data, end, boundary, end + lookahead)  # a record may contain it too
                if not (following and out.add_if_good(text := data[end + gap : following], self.line + lines_in_gap)):
                    break
            self.line += lines_in_gap + text.count(b"\n")
            end = following
        return end

    def _skip_separator(self, data: bytes, start: int, end: int, out: BatchBuilder) -> int:
        if (stray := data[start:end].strip(b"[, \t\r\n")) or self.oversize:
            self._reject("a member of the array is not a JSON object", stray, out)
        return self._advance(data, start, end)

    def _reject_broken(
        self, data: bytes, start: int, position: int, out: BatchBuilder, *, final: bool
    ) -> tuple[int, bool]:
        """Reject the document up to the first line that cannot belong to it. That line is then parsed anew."""
        end = data.rfind(b"\n", start, position) + 1 or data.find(b"\n", position) + 1
        if not end and not final and len(data) - start <= MAX_RECORD_BYTES:
            self.scanned = position - start
            return start, False
        end = end or len(data)
        self._reject(_NOT_CLOSED, data[start:end].rstrip().replace(b"\r\n", b"\n"), out)
        return self._advance(data, start, end), True

    def _reject(self, cause: str, text: bytes, out: BatchBuilder) -> None:
        if self.oversize:
            out.reject(TOO_LARGE, *self.oversize)
        else:
            out.reject(cause, self.line, text)
        self.oversize = None

    def _advance(self, data: bytes, start: int, end: int) -> int:
        self.line += data.count(b"\n", start, end)
        return end


def _balanced_end(data: bytes, start: int, boundary: bytes, stop: int) -> int:
    """Find the end of the first boundary's brace that closes all braces opened since `start`. Return 0 if none does."""
    depth = 0
    while end := data.find(boundary, start, stop) + 1:
        depth += data.count(b"{", start, end) - data.count(b"}", start, end)
        if depth <= 0:
            break
        start = end
    return end
