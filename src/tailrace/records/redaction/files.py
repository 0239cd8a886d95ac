"""Redacting a file that is set aside because it could not be read as records."""

import csv
import io
import lzma
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, BinaryIO

from tailrace.fs import AnyPath, writing
from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.records.formats import BYTE_ORDER_MARKS, byte_order_mark, detect_compression, peek, why_not_text, zstd
from tailrace.records.reader import ReadOptions
from tailrace.records.redaction.redactor import MASK, Redactor
from tailrace.records.table import SAMPLE_BYTES, sniff_table


def write_redacted(path: AnyPath, target: AnyPath, redactor: Redactor, options: ReadOptions) -> bool:
    """Write all the text that can be read from a file, redacted, as UTF-8. Return `False` if the file has no text."""
    start = b""
    with suppress(PermissionError), _opened(path) as file, _until_damage():
        start = file.read1(SAMPLE_BYTES)
    if not start or why_not_text(start, options.encoding):
        return False
    with _opened(path) as file, writing(target) as copy:
        lines = _lines(file, BYTE_ORDER_MARKS.get(byte_order_mark(start), options.encoding))
        if redactor.fields and options.format_of(path.name) == "csv":
            lines = _without_columns(lines, redactor.fields)
        if options.encoding != "utf-8":
            copy.write(BOM_UTF8)  # overrides the setting, should the copy be dropped again
        while block := _take(lines, MAX_RECORD_BYTES):
            # A value may span lines, and an anchored pattern means one line.
            redacted = redactor.text("".join(block)).split("\n")
            copy.write("\n".join(map(redactor.text, redacted)).encode())
    return True


@contextmanager
def _opened(path: AnyPath) -> Iterator[Any]:
    """These decompressors give every byte before the damage. The faster ones of `open_input` drop their last buffer."""
    import bz2
    import gzip

    openers: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open, "zst": zstd.open}
    with path.open("rb") as raw:
        compression = detect_compression(path.name, peek(raw))
        yield openers[compression](raw) if compression else raw


@contextmanager
def _until_damage() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise  # a failure of the system says nothing about the file


def _lines(file: BinaryIO, encoding: str) -> Iterator[str]:
    """Yield the lines before any damage. Of a line that is too long for a record, only the start is kept."""
    text, is_line_start = io.TextIOWrapper(file, encoding, "backslashreplace"), True
    with _until_damage():
        while line := text.readline(MAX_RECORD_BYTES):
            if is_line_start:
                yield line.removeprefix("\ufeff").removesuffix("\n") + "\n"
            is_line_start = line.endswith("\n")


def _take(lines: Iterable[str], characters: int) -> list[str]:
    taken = []
    for line in lines:
        taken.append(line)
        if (characters := characters - len(line)) <= 0:
            break
    return taken


def _without_columns(lines: Iterator[str], fields: list[str]) -> Iterator[str]:
    """Mask the fields' columns. A row that does not fit the header is masked whole."""
    head = _take(lines, SAMPLE_BYTES)
    layout, names = sniff_table("".join(head), fields), {field.casefold() for field in fields}
    yield from head[: layout.skip_lines]
    for line in chain(head[layout.skip_lines :], lines):
        row = [MASK]
        with suppress(csv.Error, ValueError):
            cells = next(csv.reader([line], delimiter=layout.delimiter, skipinitialspace=layout.is_spaced, strict=True))
            row = [MASK if name.casefold() in names else cell for name, cell in zip(layout.header, cells, strict=True)]
        csv.writer(out := io.StringIO(), delimiter=layout.delimiter, lineterminator="\n").writerow(row)
        yield out.getvalue()
