"""What makes a piece of input a record or a reject, whichever format it came in."""

import re

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES, MAX_RECORD_DEPTH, MAX_REJECT_TEXT, Batch, Reject

TOO_LARGE = f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MB"
TOO_DEEP = f"the record is nested more than {MAX_RECORD_DEPTH} levels deep"

JSON_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_ALL_BUT_BRACKETS = re.compile(JSON_STRING + rb'|[^][{}"]++')


class _AnyObject(msgspec.Struct, gc=False):
    """Decoding into this checks an object's syntax and builds none of its values."""


class Message(msgspec.Struct, gc=False):
    """The record that a line of text becomes."""

    message: str


check_object = msgspec.json.Decoder(_AnyObject).decode
_encode = msgspec.json.Encoder().encode


def is_too_deep(text: bytes) -> bool:
    """Whether valid JSON is nested past the limit."""
    if len(text) <= 2 * MAX_RECORD_DEPTH or text.count(b"{") + text.count(b"[") <= MAX_RECORD_DEPTH:
        return False
    depth = 0
    for bracket in _ALL_BUT_BRACKETS.sub(b"", text):
        depth += 1 if bracket in b"{[" else -1
        if depth > MAX_RECORD_DEPTH:
            return True
    return False


def _as_utf8(text: bytes) -> bytes:
    return text if text.isascii() else text.decode(errors="replace").encode()


class BatchBuilder:
    def __init__(self, source: str) -> None:
        self.source = source
        self._records: list[bytes] = []
        self._lines: list[int] = []
        self._rejects: list[Reject] = []
        self._repaired = 0

    def add(self, record: bytes, line: int) -> None:
        """Add what is known to be a JSON object on one line."""
        self._records.append(record)
        self._lines.append(line)

    def add_json(self, text: bytes, line: int, *, compact: bool = False) -> None:
        if len(text) > MAX_RECORD_BYTES:
            return self.reject(TOO_LARGE, line, text)
        record = _as_utf8(text)
        try:
            check_object(record)
        except msgspec.ValidationError:
            return self.reject("not a JSON object", line, text)
        except msgspec.DecodeError as error:
            if b"}{" in record and "trailing characters" in str(error):
                return self.reject("broken JSON: objects share a line; print a newline after each", line, text)
            return self.reject(f"broken JSON: {str(error).removeprefix('JSON is malformed: ').lower()}", line, text)
        except RecursionError:
            return self.reject(TOO_DEEP, line, text)
        if is_too_deep(record):
            return self.reject(TOO_DEEP, line, text)
        self._repaired += record != text
        return self.add(msgspec.json.format(record, indent=-1) if compact else record, line)

    def add_message(self, text: bytes, line: int) -> None:
        if len(text) > MAX_RECORD_BYTES:
            return self.reject(TOO_LARGE, line, text)
        try:
            message = text.decode()
        except UnicodeDecodeError:
            message = text.decode(errors="replace")
            self._repaired += 1
        return self.add(_encode(Message(message)), line)

    def reject(self, cause: str, line: int, text: bytes) -> None:
        self._rejects.append(Reject(cause, self.source, line, text[:MAX_REJECT_TEXT].decode(errors="replace")))

    def build(self) -> Batch:
        return Batch(self.source, b"\n".join([*self._records, b""]), self._lines, self._rejects, self._repaired)
