"""The unescaped form of JSON lines: each string is its own text in UTF-8, so that one search covers a whole batch.

The quotes around strings and the ends of lines become bytes that UTF-8 never has. No pattern matches those bytes, so
no match runs from one value into the next.
"""

import json
import re
from collections.abc import Callable
from functools import lru_cache

QUOTE = b"\xff"
LINE_END = b"\xfe"
BACKSLASH = ord("\\")  # `in` finds a number several times faster than it finds bytes

_TO_UNESCAPED = bytes.maketrans(b'"\n\t\r', QUOTE + LINE_END + b"  ")
_TO_JSON = bytes.maketrans(QUOTE + LINE_END, b'"\n')
_ESCAPES = re.compile(
    rb'(\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|["\\/bfnrt\xff]))'
)
_ALL_BUT_SPECIAL = bytes(set(range(32, 256)) - set(b'"\\'))
_SURROGATE = re.compile("[\ud800-\udfff]")


def unescape(lines: bytes) -> bytes:
    data = lines.translate(_TO_UNESCAPED)
    if BACKSLASH not in data:
        return data
    quotes_only = data.replace(b"\\" + QUOTE, b'"')  # the commonest case needs no regular expression
    return quotes_only if BACKSLASH not in quotes_only and b"\\\\" not in data else unescape_string(data)


def unescape_string(text: bytes) -> bytes:
    """Decode JSON's escapes. A backslash that starts none stays."""
    parts = _ESCAPES.split(text)
    parts[1::2] = map(_decoded, parts[1::2])
    return b"".join(parts)


def escape(data: bytes) -> bytes:
    """Turn the unescaped form, or the text of one string, into JSON."""
    for special in sorted(set(data.translate(None, _ALL_BUT_SPECIAL)), key=lambda byte: byte != BACKSLASH):
        data = data.replace(bytes([special]), json.dumps(chr(special))[1:-1].encode())
    return data.translate(_TO_JSON)


def rewrite(lines: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Apply a function to the unescaped form. The lines that it leaves alone keep their bytes."""
    before = unescape(lines)
    if (after := change(before)) == before:
        return lines
    versions = zip(lines.split(b"\n"), before.split(LINE_END), after.split(LINE_END), strict=True)
    kept = [line if old == new else None for line, old, new in versions]
    changed = LINE_END.join([new for line, new in zip(kept, after.split(LINE_END), strict=True) if line is None])
    escaped = iter(escape(changed).split(b"\n"))
    return b"\n".join([next(escaped) if line is None else line for line in kept])


@lru_cache(maxsize=1 << 14)
def _decoded(sequence: bytes) -> bytes:
    return _SURROGATE.sub("\ufffd", json.loads(b'"%s"' % sequence.replace(QUOTE, b'"'))).encode()
