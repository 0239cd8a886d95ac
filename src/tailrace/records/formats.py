"""Recognising a file's format and compression. Its first bytes decide, and its name counts only where they cannot."""

import codecs
import lzma
import os
import posixpath
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import Any, BinaryIO, Literal, cast

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.fs.local import DamagedFile

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

FileFormat = Literal["json", "text", "csv", "avro", "parquet"]

AVRO_MAGIC = b"Obj\x01"
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # listed before UTF-16's mark, which is a prefix of this one
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

# Each signature is long enough that no log line starts with it: "PAR1" or "BZh" alone could be text.
_COMPRESSIONS = {
    "gz": (b"\x1f\x8b",),
    # pzstd starts each file with a skippable frame, which has 16 magic numbers (RFC 8878, 3.1.2).
    "zst": (b"\x28\xb5\x2f\xfd", *(b"%c\x2a\x4d\x18" % first for first in range(0x50, 0x60))),
    "bz2": tuple(b"BZh%d%s" % (level, block) for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90")),
    "xz": (b"\xfd7zXZ",),
}
_BINARY_FORMATS: dict[FileFormat, bytes] = {"avro": AVRO_MAGIC, "parquet": b"PAR1\x15"}
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_UNSUPPORTED = {
    "a zip archive or a spreadsheet": _ZIP_STARTS,
    "a 7z archive": (b"7z\xbc\xaf\x27\x1c",),
    "compressed with lz4": (b"\x04\x22\x4d\x18",),
    "compressed with Unix compress": (b"\x1f\x9d",),
    "compressed with Snappy": (b"\xff\x06\x00\x00sNaPpY", b"\x82SNAPPY\x00"),
    "a Hadoop SequenceFile": (b"SEQ\x06",),
    "a RAR archive": (b"Rar!\x1a\x07",),
    "an image": (b"\x89PNG\r\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"),
    "a PDF document": (b"%PDF-1.", b"%PDF-2."),
    "an old Office document": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",),
    "a program or a core dump": (b"\x7fELF",),
    "a packet capture": (b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4"),
    "a systemd journal": (b"LPKSHHRH",),
    "an SQLite database": (b"SQLite format 3\x00",),
}
_COMPRESSED_SUFFIXES = tuple(f".{suffix}" for suffix in _COMPRESSIONS)
_COMPRESSED_STARTS = sum(_COMPRESSIONS.values(), ())
_SIGNATURES = (*BYTE_ORDER_MARKS, *_COMPRESSED_STARTS, *_BINARY_FORMATS.values(), *sum(_UNSUPPORTED.values(), ()))
_PARTIAL_SIGNATURES = {signature[:length] for signature in _SIGNATURES for length in range(len(signature))}
_FORMAT_OF_SUFFIX: dict[str, FileFormat] = {".csv": "csv", ".tsv": "csv", ".avro": "avro", ".parquet": "parquet"}

ROTATION_STAMP_AT_END = re.compile(r"(.+?)[._-]\d[\dTZ._:-]*")
"""Matches a name such as `app.log.1` or `app.log-20260131`. Its group is the name before rotation."""

_SAMPLE_BYTES = 4 << 10
_CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]+")  # not those that terminals use, such as escape
_HOLE = re.compile(rb"\n\x00+")


def peek(file: BinaryIO) -> bytes:
    """Return the first bytes of a file that was just opened, without consuming them."""
    return cast(BufferedReader, file).peek(_SAMPLE_BYTES)[:_SAMPLE_BYTES]


def is_partial_signature(start: bytes) -> bool:
    """Whether more bytes are needed to tell if the input starts with a signature or a byte-order mark."""
    return start in _PARTIAL_SIGNATURES


def byte_order_mark(start: bytes) -> bytes:
    """Return the input's byte-order mark, which is empty if there is none."""
    return next(filter(start.startswith, BYTE_ORDER_MARKS), b"")


def has_compressed_suffix(name: str) -> bool:
    return name.lower().endswith(_COMPRESSED_SUFFIXES)


def uncompressed(name: str) -> str:
    """Return `app.log.1` for `app.log.1.gz`."""
    return name.rpartition(".")[0] if has_compressed_suffix(name) else name


def plain_suffix(name: str) -> str:
    """Return the suffix that says what a file holds: `.csv` for `A.CSV.gz`."""
    return posixpath.splitext(uncompressed(name))[1].lower()  # pathlib is slow enough to show on thousands of files


def detect_format(name: str, start: bytes = b"") -> FileFormat | None:
    """Tell a file's format from its name and its first decompressed bytes. `None` means lines of JSON or text."""
    by_content = (format for format, signature in _BINARY_FORMATS.items() if start.startswith(signature))
    rotated = ROTATION_STAMP_AT_END.fullmatch(uncompressed(posixpath.basename(name)))
    return next(by_content, None) or _FORMAT_OF_SUFFIX.get(plain_suffix(rotated[1] if rotated else name))


def detect_archive(start: bytes) -> Literal["zip", "tar"] | None:
    if start.startswith(_ZIP_STARTS):
        return "zip"
    return "tar" if start.startswith((b"ustar\x00", b"ustar  \x00"), 257) else None


def detect_compression(name: str, start: bytes) -> str | None:
    """Return the usual suffix of a file's compression, without the dot, or `None` for a plain file."""
    for suffix, signatures in _COMPRESSIONS.items():
        if start.startswith(signatures):
            return suffix
    # A browser may decompress a download and keep its name. Any other content under such a name is damaged.
    if has_compressed_suffix(name) and (is_partial_signature(start) or _CONTROL_BYTES.search(start)):
        return name.lower().rpartition(".")[2]
    return None


def is_compressed(path: AnyPath) -> bool:
    with path.open("rb") as file:
        return detect_compression(path.name, peek(file)) is not None


@contextmanager
def open_input(path: AnyPath) -> Iterator[BinaryIO]:
    """Open a plain, gzip, zstd, bzip2 or xz file. Damage that is met while reading raises `DamagedFile`."""
    with path.open("rb") as raw:
        if compression := detect_compression(path.name, peek(raw)):
            with decompressing(raw, compression, str(path)) as file:
                yield file
        else:
            yield raw


@contextmanager
def decompressing(raw: BinaryIO, compression: str, name: str) -> Iterator[BinaryIO]:
    """`compression` is as `detect_compression` returns it. `name` is what `DamagedFile` calls the input."""
    from isal import isal_zlib
    from xopen import xopen
    from zlib_ng import gzip_ng, zlib_ng

    damage: tuple[Any, ...] = (EOFError, OSError, zlib_ng.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)
    # xopen takes ISA-L for gzip, which on ARM needs 60% more time than zlib-ng.
    is_gzip_on_arm = compression == "gz" and os.uname().machine in ("aarch64", "arm64")
    try:
        with gzip_ng.open(raw) if is_gzip_on_arm else xopen(raw, "rb", threads=0, format=compression) as file:
            yield file
    except damage as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise  # a failure of the system, such as a full disk, says nothing about this file
        raise DamagedFile(f"{name}: the file is damaged or cut short ({error})") from error


def why_not_text(start: bytes, encoding: str = "utf-8") -> str | None:
    """Explain why input with these first bytes cannot be read as JSON, text or CSV. `None` means that it can."""
    if start.startswith(_COMPRESSED_STARTS):
        return "the input is compressed. Decompress it first, or give it as a file that is compressed only once."
    if format := detect_format("", start):
        return (
            f"the input is {format.title()}, which only a drop folder and tailrace collect read, with the format auto."
        )
    for description, signatures in _UNSUPPORTED.items():
        if start.startswith(signatures):
            return f"the input is {description}, which cannot be read here. Extract the records first."
    if detect_archive(start) == "tar":
        return "the input is a tar archive, which only a drop folder reads. Extract its files first."
    if encoding == "utf-8" and _is_zlib(start):
        return "the input is compressed with zlib, which Tailrace cannot read. Use gzip or zstd."
    if encoding == "utf-8" and not byte_order_mark(start) and _is_binary(start[:_SAMPLE_BYTES]):
        return "the input is binary data. If it is text in an encoding such as utf-16-le, set that encoding."
    return None


def require_text(source: str, start: bytes, encoding: str = "utf-8") -> None:
    if cause := why_not_text(start, encoding):
        raise TailraceError(f"{source}: {cause}")


def _is_zlib(start: bytes) -> bool:
    """zlib's header is only two bytes, which text could start with too. So the rest must decompress as well."""
    try:
        return start.startswith((b"x\x01", b"x\x9c", b"x\xda")) and bool(zlib.decompressobj().decompress(start, 4096))
    except zlib.error:
        return False


def _is_binary(sample: bytes) -> bool:
    """A log may have a stray control byte or a hole. Random bytes have a run of control bytes in every eleven."""
    return 0 in sample and len(_CONTROL_BYTES.findall(sample)) > max(16, len(sample) // 16)


def without_holes(data: bytes, *, at_line_start: bool = True) -> bytes:
    """Drop the NUL bytes at the start of each line.

    A log gets such a hole when it is truncated under a writer that does not append, or when its machine crashes.
    """
    if 0 not in data:
        return data
    return _HOLE.sub(b"\n", data.lstrip(b"\0") if at_line_start else data)
