"""Reading JSON lines. A fast decoder builds only the wanted fields, and the general reader takes what it refuses."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from tailrace.collect.readers.records import RecordList, TypedDecoder
from tailrace.records.batch import BATCH_BYTES, MAX_RECORD_BYTES, Batch, Chunk, Reject
from tailrace.records.reader import Reader, ReadOptions, decode

_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


def read_lines(
    file: BinaryIO, source: str, format: str, decoder: TypedDecoder, *, is_mid_file: bool = False
) -> Iterator[RecordList | Reject]:
    """Decode blocks directly until one has a line that is no valid record. The general reader takes over there."""
    line, data = 1, b""
    while format == "json" and (data := file.read(BATCH_BYTES)):
        data += file.readline(MAX_RECORD_BYTES - BATCH_BYTES)
        if not (data.endswith(b"\n") and (decoded := _try_decode(source, line, data, decoder))):
            break
        yield decoded
        line += len(decoded.records)
    for chunk in cut_lines(file, source, format, data, line if is_mid_file or line > 1 else None):
        yield from read_chunk(chunk, decoder)


def cut_lines(
    file: BinaryIO, source: str, format: str, head: bytes = b"", resume_at: int | None = None
) -> Iterator[Batch | Chunk]:
    """`head` is what was already read. If it is not the start of the file, `resume_at` is its line number."""
    reader = Reader(source, ReadOptions("json" if format == "json" else "text"))
    if resume_at:
        reader.start_mid_file(resume_at)
    while data := head or file.read(BATCH_BYTES):
        yield from reader.feed(data)
        head = b""
    yield from reader.finish()


def read_chunk(chunk: Batch | Chunk, decoder: TypedDecoder) -> Iterator[RecordList | Reject]:
    if isinstance(chunk, Chunk) and chunk.format == "json":
        decoded = _try_decode(chunk.source, chunk.first_line, chunk.data, decoder)
        if decoded:
            yield decoded
            return
    batch = decode(chunk)
    yield from batch.rejects
    try:
        yield RecordList(batch.source, batch.lines, decoder.decode(batch.data), batch.data, repaired=batch.repaired)
    except _DECODE_ERRORS:
        for line, text in zip(batch.lines, io.BytesIO(batch.data), strict=True):
            try:
                yield RecordList(batch.source, [line], decoder.decode(text), text)
            except _DECODE_ERRORS as error:
                yield RecordList(batch.source, [line], (), text).reject(0, f"a value cannot be read: {error}")


def _try_decode(source: str, first_line: int, data: bytes, decoder: TypedDecoder) -> RecordList | None:
    try:
        records = decoder.decode(data)
    except _DECODE_ERRORS:
        return None
    return RecordList(source, range(first_line, first_line + len(records)), records, data)


def moved_down(reject: Reject, lines: int) -> Reject:
    return msgspec.structs.replace(reject, line=(reject.line or 0) + lines)
