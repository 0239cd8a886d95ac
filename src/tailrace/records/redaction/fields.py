"""A `field` rule. As in every setting, `a.b` is a key, or `b` inside `a`."""

import re

import msgspec

from tailrace.records.redaction.unescaped import escape, unescape, unescape_string

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode

_OPTIONAL_ESCAPE = re.compile(rb"\\[u/]")
_KEY = re.compile(rb'"((?:[^"\\\n]|\\.)*+)"(\s*+:\s*+)?|"(?:[^"\\\n]|\\.)*+')
_STRAY_MEMBER = re.compile(rb'("message":")((?:[ ,]|\\t)*+\\"(?:[^"\\\n]|\\.)*+)')
"""A line of text that starts with a quote, as the lines do that follow the break in a pretty-printed object."""
_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*+"?|[][{},\n]')


class FieldRule:
    """Replaces a field's whole value with a string, in each element of any array on the way. Null stays null."""

    def __init__(self, path: str, replacement: str) -> None:
        self.path = path
        self._replacement = _encode(replacement)
        self._name = path.rpartition(".")[2].encode()
        self._end_of_key = escape(self._name) + b'"'
        self._end_of_quoted_key = escape(self._name) + rb"\""

    def in_records(self, lines: bytes) -> bytes:
        if self._end_of_quoted_key in lines:
            lines = _STRAY_MEMBER.sub(self._in_stray_member, lines)
        if self._end_of_key not in lines and not _OPTIONAL_ESCAPE.search(lines):
            return lines
        return b"\n".join(map(self._in_record, lines.split(b"\n")))

    def in_text(self, text: bytes) -> bytes:
        """Broken JSON has no reliable nesting, so the value of every key with the field's last name is replaced."""
        pieces, copied, position = list[bytes](), 0, 0
        while key := _KEY.search(text, position):
            position = key.end()
            if not key[2]:
                position -= key[1] is not None  # after a stray quote, this closing quote may open a key
            elif unescape_string(key[1]).rpartition(b".")[2].lower() == self._name.lower():
                pieces += text[copied:position], self._replacement
                copied = position = _end_of_value(text, position)
        return b"".join([*pieces, text[copied:]])

    def _in_stray_member(self, member: re.Match[bytes]) -> bytes:
        before = unescape_string(member[2])
        return member[0] if (after := self.in_text(before)) == before else member[1] + escape(after)

    def _in_record(self, line: bytes) -> bytes:
        plain = escape(unescape(line)) if _OPTIONAL_ESCAPE.search(line) else line
        # Encoding the record anew also drops the first of two equal keys, which could hold the value.
        return self._inside(plain.strip(), self.path) if self._end_of_key in plain else line

    def _inside(self, value: bytes, path: str) -> bytes:
        if value.startswith(b"["):
            return b"[%s]" % b",".join(self._inside(bytes(item), path) for item in _decode_array(value))
        if not value.startswith(b"{"):
            return value
        record = _decode_object(value)
        if path in record and bytes(record[path]) != b"null":
            record[path] = msgspec.Raw(self._replacement)
        dot = -1
        while (dot := path.find(".", dot + 1)) >= 0:
            if (outer := path[:dot]) in record:
                record[outer] = msgspec.Raw(self._inside(bytes(record[outer]), path[dot + 1 :]))
        return _encode(record)


def _end_of_value(text: bytes, start: int) -> int:
    """Find the comma, bracket or line end that follows a value. A value that breaks off takes the rest of the text."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if depth == 0 and token[0] in (b",", b"}", b"]", b"\n"):
            return token.start()
        depth += (token[0] in (b"{", b"[")) - (token[0] in (b"}", b"]"))
    return len(text)
