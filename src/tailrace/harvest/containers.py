"""Dropped files that hold records in another form than text: zip and tar archives, Parquet and Avro.

Nothing is extracted to the disk, where it would lie unredacted. Parquet and Avro are converted to JSON lines by a child
process, which is this module run as a program, because the supervisor never loads Arrow.
"""

import json
import math
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, BinaryIO, Literal, cast

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, parse_path
from tailrace.fs.local import DamagedFile
from tailrace.records.batch import BATCH_BYTES
from tailrace.records.formats import detect_archive, detect_format, open_input, peek

Container = Literal["zip", "tar", "avro", "parquet"]

_DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}  # spreadsheets and jars are zips too
_CONVERTER_MEMORY = 4 << 30
_BATCH_ROWS = 4096


def detect_container(start: bytes) -> Container | None:
    return detect_archive(start) or cast(Container | None, detect_format("", start))


def member_blocks(path: AnyPath) -> Iterator[tuple[str | None, bytes]]:
    """Yield (member's name, block of its text). An empty block ends a member. Parquet and Avro have no name."""
    import tarfile
    import zipfile
    import zlib

    try:
        with open_input(path) as file:
            kind = detect_container(peek(file))
            members = (
                _zip_members(path, file) if kind == "zip" else _tar_members(file) if kind == "tar" else _converted(path)
            )
            for name, text in members:
                while block := text.read(BATCH_BYTES):
                    yield name, block
                yield name, b""
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise DamagedFile(f"{path}: the archive cannot be read ({error})") from error


def _tar_members(file: BinaryIO) -> Iterator[tuple[str, IO[bytes]]]:
    import tarfile

    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            if member.isfile() and _is_content(member.name):
                yield member.name, cast(IO[bytes], archive.extractfile(member))
        # tarfile takes a cut between two members, or a damaged header, for the end.
        file.seek(archive.offset)
        if not (end := file.read(tarfile.BLOCKSIZE)) or any(end):
            raise tarfile.ReadError("it is damaged or cut short")
    while file.read(BATCH_BYTES):  # a compressed file's checksum is at its very end
        pass


def _zip_members(path: AnyPath, file: BinaryIO) -> Iterator[tuple[str, IO[bytes]]]:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        if _DOCUMENT_MEMBERS & set(archive.namelist()):
            raise TailraceError(f"{path}: the input is a spreadsheet or another document. Save its table as CSV.")
        for member in archive.infolist():
            # zipfile decompresses the other methods with no bound on memory.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise TailraceError(
                    f"{path}: {member.filename} is not compressed with deflate, as zip does by default."
                )
            if not member.is_dir() and _is_content(member.filename):
                with archive.open(member) as text:
                    yield member.filename, text


def _is_content(name: str) -> bool:
    """macOS adds files of its own to an archive."""
    return not PurePosixPath(name).name.startswith(("._", ".DS_Store"))


def _converted(path: AnyPath) -> Iterator[tuple[None, IO[bytes]]]:
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    with tempfile.TemporaryFile() as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as child:
        yield None, cast(IO[bytes], child.stdout)
        if child.wait():
            errors.seek(0)
            cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2] or "it needs too much memory"
            raise DamagedFile(f"{path}: its records cannot be read ({cause[:300]})")


def _print_as_json_lines(file: BinaryIO) -> None:
    is_avro = detect_container(peek(file)) == "avro"
    sys.stdout.buffer.writelines(_avro_lines(file) if is_avro else _parquet_lines(file))


def _avro_lines(file: BinaryIO) -> Iterator[bytes]:
    import fastavro

    encode = msgspec.json.Encoder(decimal_format="number").encode
    for record in fastavro.reader(file):
        line = encode(record)
        yield (encode(_with_non_finite(record, record)) if b"null" in line else line) + b"\n"


def _parquet_lines(file: BinaryIO) -> Iterator[bytes]:
    import polars as pl
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
    for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
        rows = pl.DataFrame(batch).with_columns(pl.col(pl.Binary).bin.encode("base64"))
        lines = rows.write_ndjson().encode()
        suspects = [
            column
            for column in rows
            if "Float" in str(column.dtype) and (column.dtype.is_nested() or not column.is_finite().all())
        ]
        if suspects and b"null" in lines:
            for line, original in zip(lines.splitlines(), pl.DataFrame(suspects).iter_rows(named=True), strict=True):
                yield msgspec.json.encode(_with_non_finite(msgspec.json.decode(line), original)) + b"\n"
        else:
            yield lines


def _with_non_finite(value: object, original: object) -> object:
    """Put text in `value` wherever `original` has an infinity or a NaN, which JSON encoders write as null."""
    if isinstance(original, float) and not math.isfinite(original):
        return json.dumps(original)
    if isinstance(value, dict) and isinstance(original, dict):
        return {key: _with_non_finite(each, original.get(key)) for key, each in value.items()}
    if isinstance(value, list) and isinstance(original, list):
        return list(map(_with_non_finite, value, original))
    return value


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (_CONVERTER_MEMORY, _CONVERTER_MEMORY))
    with open_input(parse_path(sys.argv[1])) as source:
        _print_as_json_lines(source)
