"""JSON that is not one record on one line: a pretty-printed object, or an array of records."""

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
_CUT_TOKEN = re.compile(rb'"(?:[^"\\\n]++|\\.)*+(\\?)|[a-z]{0,4}')

# From one record's last brace into the next record.
_SEAM_OF_MEMBERS = re.compile(rb"\}(\s*+,\s*+)\{")
_SEAM_OF_DOCUMENTS = re.compile(rb"\}((?:\r?\n)++)\{\r?\n")
_LEAST_REACH = 4 << 10

_OPENER_OF = {ord("}"): b"{", ord("]"): b"["}
_MAY_PRECEDE_VALUE = {b"{": b":", b"[": b",["}
_NOT_CLOSED = "broken JSON: the document breaks off before its end"


class OpenDocument(msgspec.Struct):
    """Finds the records in one document, however it is cut into reads."""

    line: int
    """The line on which the bytes that are not yet used begin."""
    brackets: bytearray = msgspec.field(default_factory=bytearray)
    scanned: int = 0
    """How many of the unused bytes have been looked at."""
    oversize: tuple[int, bytes] | None = None
    """The line and the start of a record that is too large to hold."""

    def scan(self, data: bytes, start: int, out: BatchBuilder, *, final: bool) -> tuple[int, bool]:
        """Add the records from `start` on. Returns where the unused bytes begin, and whether the document is over."""
        position = start + self.scanned
        while True:
            position = _UP_TO_BRACKET.match(data, position).end()  # type: ignore[union-attr]
            if not final and _CUT_TOKEN.fullmatch(data, position):
                self.scanned = position - start
                return start, False
            if not self._fits(data, start, position):
                return self._give_up(data, start, position, out, final=final)
            between_members = self.brackets == b"["
            if data[position] in b"{[":
                if between_members:
                    start = self._pass_separator(data, start, position, out)
                self.brackets.append(data[position])
            else:
                self.brackets.pop()
                if between_members:
                    return self._pass_separator(data, start, position, out) + 1, True
                if not self.brackets or self.brackets == b"[":
                    start = self._add_alike(data, self._add(data, start, position + 1, out), position - start, out)
                    if not self.brackets:
                        return start, True
                    position = start - 1
            position += 1

    def hold(self, unused: bytes) -> bytes:
        """What to keep for the next read. Of a record past the limit, just enough to find its end."""
        if len(unused) <= MAX_RECORD_BYTES:
            return unused
        self.oversize = self.oversize or (self.line, unused[:MAX_REJECT_TEXT])
        self.line += unused.count(b"\n")
        last_seen, rest = unused[: self.scanned].rstrip()[-1:], unused[self.scanned :]
        if rest.startswith(b'"') and (string := _CUT_TOKEN.fullmatch(rest)):
            rest = b'"' + string[1]
        self.scanned = len(last_seen)
        return last_seen + rest

    def _fits(self, data: bytes, start: int, position: int) -> bool:
        """Whether a bracket stands here, where JSON allows it. This stops a cut document from eating the next one."""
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

    def _add_alike(self, data: bytes, end: int, usual_size: int, out: BatchBuilder) -> int:
        """Add the records that follow the one at `end`, for as long as the same seam joins them.

        A program prints all its records alike, so each one's end is guessed, and checking the record proves the guess.
        """
        match = (_SEAM_OF_MEMBERS if self.brackets else _SEAM_OF_DOCUMENTS).match(data, end - 1)
        if not match:
            return end
        seam, gap, reach = match[0], len(match[1]), 8 * usual_size + _LEAST_REACH
        lines_in_gap = match[1].count(b"\n")
        while following := data.find(seam, end, end + reach) + 1:
            text = data[end + gap : following]
            if not out.add_if_good(text, self.line + lines_in_gap):
                following = _balanced_end(data, end, seam, end + reach)  # the seam may stand inside the record too
                if not (following and out.add_if_good(text := data[end + gap : following], self.line + lines_in_gap)):
                    break
            self.line += lines_in_gap + text.count(b"\n")
            end = following
        return end

    def _pass_separator(self, data: bytes, start: int, end: int, out: BatchBuilder) -> int:
        if (stray := data[start:end].strip(b"[, \t\r\n")) or self.oversize:
            self._reject("a member of the array is not a JSON object", stray, out)
        return self._advance(data, start, end)

    def _give_up(self, data: bytes, start: int, position: int, out: BatchBuilder, *, final: bool) -> tuple[int, bool]:
        """Reject what came before the line that cannot belong to the document; that line is read afresh."""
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


def _balanced_end(data: bytes, start: int, seam: bytes, stop: int) -> int:
    """The end of the first seam's brace that closes all that were opened since `start`, or 0."""
    depth = 0
    while end := data.find(seam, start, stop) + 1:
        depth += data.count(b"{", start, end) - data.count(b"}", start, end)
        if depth <= 0:
            break
        start = end
    return end
