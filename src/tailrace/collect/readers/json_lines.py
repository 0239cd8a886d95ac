"""JSON lines: a typed parse of just the wanted fields, and the general reader for whatever that declines."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO

import msgspec

from tailrace.collect.readers.records import RecordList, TypedDecoder
from tailrace.records.batch import BATCH_BYTES, MAX_RECORD_BYTES, Batch, Chunk, Reject
from tailrace.records.reader import Reader, ReadOptions, decode

_DECLINED = (msgspec.DecodeError, UnicodeError, RecursionError)


def read_lines(
    file: BinaryIO, source: str, format: str, decoder: TypedDecoder, *, is_mid_file: bool = False
) -> Iterator[RecordList | Reject]:
    """While every line is a good record, the general reader has nothing to add but the cost of counting lines."""
    line, data = 1, b""
    while format == "json" and (data := file.read(BATCH_BYTES)):
        data += file.readline(MAX_RECORD_BYTES - BATCH_BYTES)
        if not (data.endswith(b"\n") and (run := _try_decode(source, line, data, decoder))):
            break
        yield run
        line += len(run.records)
    for piece in cut_lines(file, source, format, head=data, is_mid_file=is_mid_file or line > 1):
        yield from _moved_down(read_chunk(piece, decoder), line - 1)


def cut_lines(
    file: BinaryIO, source: str, format: str, head: bytes = b"", *, is_mid_file: bool = False
) -> Iterator[Batch | Chunk]:
    reader = Reader(source, ReadOptions("json" if format == "json" else "text"))
    if is_mid_file:
        reader.start_mid_file()
    while data := head or file.read(BATCH_BYTES):
        yield from reader.feed(data)
        head = b""
    yield from reader.finish()


def read_chunk(piece: Batch | Chunk, decoder: TypedDecoder) -> Iterator[RecordList | Reject]:
    if isinstance(piece, Chunk) and piece.format == "json":
        run = _try_decode(piece.source, piece.first_line, piece.data, decoder)
        if run:
            yield run
            return
    batch = decode(piece)
    yield from batch.rejects
    try:
        yield RecordList(batch.source, batch.lines, decoder.decode(batch.data), batch.data)
    except _DECLINED:
        for line, text in zip(batch.lines, io.BytesIO(batch.data), strict=True):
            try:
                yield RecordList(batch.source, [line], decoder.decode(text), text)
            except _DECLINED as error:
                yield RecordList(batch.source, [line], (), text).reject(0, f"a value cannot be read: {error}")


def _try_decode(source: str, first_line: int, data: bytes, decoder: TypedDecoder) -> RecordList | None:
    try:
        records = decoder.decode(data)
    except _DECLINED:
        return None
    return RecordList(source, range(first_line, first_line + len(records)), records, data)


def _moved_down(items: Iterable[RecordList | Reject], offset: int) -> Iterator[RecordList | Reject]:
    for item in items:
        if isinstance(item, Reject):
            yield moved_down(item, offset)
        else:
            yield replace(item, lines=[line + offset for line in item.lines]) if offset else item


def moved_down(reject: Reject, lines: int) -> Reject:
    return msgspec.structs.replace(reject, line=(reject.line or 0) + lines)
