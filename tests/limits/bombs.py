"""Small files that decompress to more than the cap on memory."""

import bz2
import gzip
import io
import lzma
import struct
import zipfile
import zlib

from tailrace.records.formats import zstd

COMPRESSORS = {
    "gz": gzip.compress,
    "zst": zstd.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}
_BLOCK_BYTES = 8 << 20
_BLOCKS = 140


def compressed(suffix, filling=b"x", start=b"", end=b"", size=_BLOCK_BYTES * _BLOCKS):
    """All four formats may be joined end to end, so one block is compressed and then repeated."""
    compress = COMPRESSORS[suffix]
    return compress(start) + compress(filling * (_BLOCK_BYTES // len(filling))) * (size // _BLOCK_BYTES) + compress(end)


def deflated():
    compressor = zlib.compressobj(wbits=-15)
    return (
        compressor.compress(b"x" * _BLOCK_BYTES) + compressor.flush(zlib.Z_FULL_FLUSH)
    ) * _BLOCKS + compressor.flush()


def jar(name, *, declared=_BLOCK_BYTES * _BLOCKS, method=zipfile.ZIP_DEFLATED):
    """A jar with one file, whose size it says is `declared`."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, deflated() if method == zipfile.ZIP_DEFLATED else compressed("bz2"))
    data = bytearray(file.getvalue())
    for method_at in (8, data.rindex(b"PK\1\2") + 10):  # in the file's header, and in the directory
        struct.pack_into("<H", data, method_at, method)
        struct.pack_into("<I", data, method_at + 14, declared)
    return bytes(data)


JARS = {
    "honest": ({}, "over the limit of 8 MB"),
    "lying": ({"declared": 100}, "cannot be read as a zip or jar"),
    "bzip2": ({"declared": 100, "method": zipfile.ZIP_BZIP2}, "not compressed with deflate"),
}
