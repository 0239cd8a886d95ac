"""Kafka messages as records. No record crosses two messages, and a record's line number is its offset."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Chunk
from tailrace.records.builder import BatchBuilder
from tailrace.records.reader import Reader, ReadOptions, decode

_MAY_BE_DOCUMENT = re.compile(rb"\n[ \t]*+(?:\[\s*?[]{\n]|\{[ \t\r]*\n|\xef\xbb\xbf)")
_STARTS_AS_JSON = re.compile(r'\ufeff?\s*(?:\[\s*\]|(?:\[\s*)?\{\s*["}])')


def read_messages(source: str, values: Sequence[bytes], offsets: Sequence[int], options: ReadOptions) -> list[Batch]:
    data = b"\n".join([*values, b""])
    if data.count(b"\n") > len(values):
        data = b"".join(value.removesuffix(b"\n") + b"\n" for value in values)
    is_one_line_each = data.count(b"\n") == len(values) and not _MAY_BE_DOCUMENT.search(b"\n" + data)
    if not is_one_line_each or options.format == "csv" or options.encoding != "utf-8":
        pairs = zip(values, offsets, strict=True)
        return [batch for value, offset in pairs for batch in _read_one(source, value, offset, options)]
    if offsets[-1] - offsets[0] == len(offsets) - 1:
        return [decode(Chunk(source, data, offsets[0], options.format))]
    return [_renumbered(decode(Chunk(source, data, 0, options.format)), offsets.__getitem__)]


def _read_one(source: str, value: bytes, offset: int, options: ReadOptions) -> list[Batch]:
    text, out = value.decode(options.encoding, "replace"), BatchBuilder(source)
    if options.format == "text" or (options.format == "auto" and not _STARTS_AS_JSON.match(text)):
        if text.strip():  # one record, however many lines it has
            out.add_message((value if options.encoding == "utf-8" else text.encode()).rstrip(b"\r\n"), offset)
        return [out.build()]
    reader = Reader(source, options)
    try:
        return [_renumbered(decode(chunk), lambda _: offset) for chunk in (*reader.feed(value), *reader.finish())]
    except TailraceError as error:  # a table that cannot be read must not stop the messages behind it
        out.reject(str(error), offset, value)
        return [out.build()]


def _renumbered(batch: Batch, offset_of: Callable[[int], int]) -> Batch:
    rejects = [replace(reject, line=offset_of(reject.line or 0)) for reject in batch.rejects]
    return replace(batch, lines=list(map(offset_of, batch.lines)), rejects=rejects)
