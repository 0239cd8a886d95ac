"""The checks that decide whether some input is a record or a reject, whatever its format."""

import re
from array import array
from itertools import accumulate

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES, MAX_RECORD_DEPTH, MAX_REJECT_TEXT, Batch, Reject

TOO_LARGE = f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MB"
TOO_DEEP = f"the record is nested more than {MAX_RECORD_DEPTH} levels deep"
_ENDS_IN_COMMA = "broken JSON: a comma ends the line; leave it out, or put [ and ] around all the lines"

SURELY_SHALLOW_BYTES = 2 * MAX_RECORD_DEPTH
NOT_A_RECORD = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NEWLINE = ord("\n")  # `in` finds a number several times faster than it finds bytes

JSON_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
# Firehose, and `printf` without a newline, run objects together. Requiring a key excludes braces in a string.
BETWEEN_OBJECTS = re.compile(rb"\}[ \t]*+(?=\{[ \t]*+%s[ \t]*+:)" % JSON_STRING)
# The group is an escape to keep: a backslash, or both halves of a surrogate pair.
_LONE_SURROGATE = re.compile(rb"(?i)(\\\\|\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2})|\\ud[89a-f][\da-f]{2}")
_BRACKETS_AS_STEPS = bytes.maketrans(b"{[]}", b"\x01\x01\xff\xff")
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'{[]}"'))


class _AnyObject(msgspec.Struct, gc=False):
    """Decoding into this checks an object's syntax and builds none of its values."""


class Message(msgspec.Struct, gc=False):
    """The record that a line of text becomes."""

    message: str


check_object = msgspec.json.Decoder(_AnyObject).decode
_encode = msgspec.json.Encoder().encode


def is_too_deep(text: bytes) -> bool:
    """Whether valid JSON is nested past the limit."""
    if len(text) <= SURELY_SHALLOW_BYTES or text.count(b"{") + text.count(b"[") <= MAX_RECORD_DEPTH:
        return False
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = text.translate(_BRACKETS_AS_STEPS, _ALL_BUT_BRACKETS_AND_QUOTES).replace(b'""', b"")
    steps = b"".join(structure.split(b'"')[::2])
    return max(accumulate(array("b", steps))) > MAX_RECORD_DEPTH


def _reject_cause(text: bytes) -> str:
    """Explain why some text is not a record."""
    if len(text) > MAX_RECORD_BYTES:
        return TOO_LARGE
    try:
        check_object(text)
    except msgspec.ValidationError:
        return "not a JSON object"
    except msgspec.DecodeError as error:
        if text.rstrip().endswith(b"},") and "trailing characters" in str(error):
            return _ENDS_IN_COMMA
        return f"broken JSON: {str(error).removeprefix('JSON is malformed: ').lower()}"
    except RecursionError:
        return TOO_DEEP
    return TOO_DEEP


class BatchBuilder:
    """Collects the records and rejects that a parser finds."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._records: list[bytes] = []
        self._lines: list[int] = []
        self._rejects: list[Reject] = []
        self._repaired = 0

    def add(self, record: bytes, line: int) -> None:
        """Add a record that is already known to be a JSON object on one line."""
        self._records.append(record)
        self._lines.append(line)

    def add_if_good(self, text: bytes, line: int) -> bool:
        """Add the text if it is a valid JSON object within the limits, and return whether it was added."""
        try:
            check_object(text)
            if not text.isascii():
                text.decode()
        except NOT_A_RECORD:
            return False
        if len(text) > SURELY_SHALLOW_BYTES and (len(text) > MAX_RECORD_BYTES or is_too_deep(text)):
            return False
        self._records.append(msgspec.json.format(text, indent=-1) if _NEWLINE in text else text)
        self._lines.append(line)
        return True

    def add_json(self, text: bytes, line: int) -> None:
        """Add one JSON object, or several that run together. Broken characters are repaired, and the rest rejected."""
        if self.add_if_good(text, line):
            return
        repaired = text if text.isascii() else text.decode(errors="replace").encode()
        repaired = _LONE_SURROGATE.sub(lambda escape: escape[1] or rb"\ufffd", repaired)
        if repaired != text and self.add_if_good(repaired, line):
            self._repaired += 1
            return
        cause = _reject_cause(repaired)
        may_be_several = cause in (TOO_LARGE, _ENDS_IN_COMMA) or "trailing characters" in cause
        *objects, last = BETWEEN_OBJECTS.split(text) if may_be_several else [text]
        if not objects:
            self.reject(cause, line, text)
            return
        for start in objects:
            self.add_json(start + b"}", line)
        self.add_json(last, line)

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
