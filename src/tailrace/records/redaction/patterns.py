"""A `pattern` rule. RE2 runs it, in a time that is linear in the input whatever the pattern is."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from tailrace.records.redaction.unescaped import BACKSLASH, QUOTE, escape, rewrite, unescape_string

_CLASS = r"\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^]\\])*\]"
_SYNTAX = re.compile(rf"\\Q.*?(?:\\E|\Z)|\\[pP]\{{[^}}]*\}}|\\.|{_CLASS}|[$^]", re.DOTALL)
_ANCHORS = ("^", "$", r"\A", r"\z")
_GROUP_REFERENCE = re.compile(rb"\\(\d)")
_NUMBER = re.compile(rb"-?\d[\d.eE+-]*")
_QUOTED = re.compile(rb'(?<=")((?:[^"\\\n]|\\.)*+)("?)')

_PREFIX_AND_RUN = re.compile(
    r"((?:[\w=:/@,;&%# -]|\\[.?*+$|()])+)(\\[Swd]|\.|\[\^?(?:\\[^pPx\d]|[ -Z^-~])+\])([+*])", re.ASCII
)
_OUTSIDE_STRINGS = set("{}[],: 0123456789.eE+-truefalsenull")

_SPARSE_BYTES_PER_MATCH = 2048
_MATCHES_PER_CLOCK_CHECK = 64
_MAX_SECONDS_PER_BYTE = 50e-6


def compile_pattern(pattern: str) -> Any:
    """Raises `ValueError` for a pattern that RE2 refuses."""
    import re2

    options = re2.Options()
    options.log_errors = False
    if r"\C" in _SYNTAX.findall(pattern):
        raise ValueError(r"\C could cut a character in half. Write a dot.")
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"{cause}. The syntax is RE2's, which has no lookaround and no backreference.") from None


def parse_replacement(text: str) -> tuple[list[bytes], list[int]]:
    r"""Split a replacement such as `\1=***` into its literal pieces and the numbers of the groups between them."""
    parts = _GROUP_REFERENCE.split(text.encode(errors="replace"))
    return parts[::2], list(map(int, parts[1::2]))


class PatternRule:
    """Replaces each match in the strings, keys and numbers of records, or in free text."""

    def __init__(self, pattern: str, replacement: str) -> None:
        self._exact = compile_pattern(pattern)
        # Without its anchors, the pattern finds the values that may match in one search of many records.
        self._finder = compile_pattern(_SYNTAX.sub(lambda part: "(?:)" if part[0] in _ANCHORS else part[0], pattern))
        self._pieces, self._groups = parse_replacement(replacement)
        self._simple = None if self._groups else _SimplePattern.of(pattern, self._pieces[0])

    def in_records(self, lines: bytes) -> bytes:
        if self._simple:
            return self._simple.in_records(lines)
        if BACKSLASH in lines:
            return rewrite(lines, self._in_unescaped)
        return _rewrite_matching(lines, self._finder, self._in_unescaped)

    def in_text(self, text: bytes) -> bytes:
        """Text may be broken JSON, so what stands in quotes is also searched with its escapes decoded."""
        return self._in_value(_QUOTED.sub(self._in_quoted, text) if BACKSLASH in text else text)

    def _in_quoted(self, quoted: re.Match[bytes]) -> bytes:
        if BACKSLASH not in quoted[1]:
            return quoted[0]
        before = unescape_string(quoted[1])
        return quoted[0] if (after := self._in_value(before)) == before else escape(after) + quoted[2]

    def _in_unescaped(self, data: bytes) -> bytes:
        pieces, position, quotes = list[bytes](), 0, 0
        while position < len(data) and (found := self._finder.search(data, position + bool(pieces))):
            start = data.rfind(QUOTE, 0, found.start()) + 1
            if (end := data.find(QUOTE, found.start())) < 0:
                end = len(data)
            quotes += data.count(QUOTE, position, start)
            text = data[start:end]
            pieces += data[position:start], self._in_value(text) if quotes % 2 else _NUMBER.sub(self._in_number, text)
            position = end
        return b"".join([*pieces, data[position:]])

    def _in_number(self, number: re.Match[bytes]) -> bytes:
        text = self._in_value(number[0])
        return text if text == number[0] else QUOTE + text + QUOTE

    def _in_value(self, text: bytes) -> bytes:
        """Each search is linear, but with `a.*b|a` each may read the whole value. Then the rest is replaced at once."""
        pieces, position, deadline = list[bytes](), 0, 0.0
        for count, match in enumerate(self._exact.finditer(text), 1):
            start, end = match.span()
            if start < end:
                pieces += text[position:start], self._replacement(match)
                position = end
            if count % _MATCHES_PER_CLOCK_CHECK == 0:
                deadline = deadline or time.thread_time() + 0.1 + len(text) * _MAX_SECONDS_PER_BYTE
                if time.thread_time() > deadline:
                    return b"".join([*pieces, *self._pieces])
        return b"".join([*pieces, text[position:]])

    def _replacement(self, match: Any) -> bytes:
        if not self._groups:
            return self._pieces[0]
        groups = zip(self._groups, self._pieces[1:], strict=True)
        return self._pieces[0] + b"".join((match[number] or b"") + piece for number, piece in groups)


class _SimplePattern:
    r"""The fast path for a fixed prefix and one run of characters, such as `password=\S+`.

    Such a pattern cannot backtrack, so `re` is linear too. `re` replaces all matches in one call, which RE2's binding
    cannot, and that is many times faster when most records match.
    """

    def __init__(self, prefix: bytes, members: set[int], repeat: bytes, replacement: bytes) -> None:
        def compiled(members: set[int]) -> re.Pattern[bytes]:
            return re.compile(b"%s[%s]%s" % (re.escape(prefix), re.escape(bytes(sorted(members))), repeat))

        self._prefix = compile_pattern(rf"\Q{prefix.decode()}\E")
        codes = "|".join(f"{byte:04x}" for byte in set(prefix))
        self._escape_in_prefix = compile_pattern(rf"\\(?:u(?i:{codes}){'|/' * (b'/' in prefix)})")
        self._unescaped = compiled(members), replacement.replace(b"\\", b"\\\\")
        self._plain = compiled(members - {ord('"')}), escape(replacement).replace(b"\\", b"\\\\")

    @classmethod
    def of(cls, pattern: str, replacement: bytes) -> "_SimplePattern | None":
        if not (parts := _PREFIX_AND_RUN.fullmatch(pattern)):
            return None
        prefix, is_member = parts[1].replace("\\", ""), compile_pattern(parts[2]).fullmatch
        members = {byte for byte in range(0x80) if is_member(bytes([byte]))}
        if is_member("é".encode()):  # the class names only ASCII, so it has every other character or none
            members.update(range(0x80, 0xF8))
        if set(prefix) <= _OUTSIDE_STRINGS or members <= {ord('"')}:
            return None
        return cls(prefix.encode(), members, parts[3].encode(), replacement)

    def in_records(self, lines: bytes) -> bytes:
        if BACKSLASH not in lines:
            return self._plain[0].sub(self._plain[1], lines)
        change = partial(self._unescaped[0].sub, self._unescaped[1])
        if self._escape_in_prefix.search(lines):
            return rewrite(lines, change)
        return _rewrite_matching(lines, self._prefix, change)


def _rewrite_matching(lines: bytes, finder: Any, change: Callable[[bytes], bytes]) -> bytes:
    """Like `rewrite`, for a change that affects only the lines in which `finder` has a match."""
    limit = len(lines) // _SPARSE_BYTES_PER_MATCH + 2
    if not (spans := list(islice(_matching_lines(lines, finder), limit))):
        return lines
    if len(spans) == limit:
        return rewrite(lines, change)
    changed = rewrite(b"\n".join([lines[start:end] for start, end in spans]), change).split(b"\n")
    pieces, position = list[bytes](), 0
    for (start, end), line in zip(spans, changed, strict=True):
        pieces += lines[position:start], line
        position = end
    return b"".join([*pieces, lines[position:]])


def _matching_lines(lines: bytes, finder: Any) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each line that a match touches."""
    position = 0
    while position < len(lines) and (found := finder.search(lines, position)):
        first, last = found.span()
        position = lines.rfind(b"\n", 0, first) + 1
        while position <= last and (end := lines.find(b"\n", position)) >= 0:
            yield position, end
            position = end + 1
