"""Small files that unpack to more than the cap on memory."""

import bz2
import gzip
import io
import lzma
import struct
import zipfile
import zlib

from tailrace.records.formats import zstd

PACKERS = {
    "gz": gzip.compress,
    "zst": zstd.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}
_PIECE_BYTES = 8 << 20
_PIECES = 140


def packed(suffix, filling=b"x", start=b"", end=b"", size=_PIECE_BYTES * _PIECES):
    """All four formats may be joined end to end, so one piece is packed and then repeated."""
    pack = PACKERS[suffix]
    return pack(start) + pack(filling * (_PIECE_BYTES // len(filling))) * (size // _PIECE_BYTES) + pack(end)


def deflated():
    packer = zlib.compressobj(wbits=-15)
    return (packer.compress(b"x" * _PIECE_BYTES) + packer.flush(zlib.Z_FULL_FLUSH)) * _PIECES + packer.flush()


def jar(name, *, declared=_PIECE_BYTES * _PIECES, method=zipfile.ZIP_DEFLATED):
    """A jar with one file, whose size it says is `declared`."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, deflated() if method == zipfile.ZIP_DEFLATED else packed("bz2"))
    data = bytearray(file.getvalue())
    for method_at in (8, data.rindex(b"PK\1\2") + 10):  # in the file's header, and in the directory
        struct.pack_into("<H", data, method_at, method)
        struct.pack_into("<I", data, method_at + 14, declared)
    return bytes(data)


JARS = {
    "honest": ({}, "over the limit of 8 MB"),
    "lying": ({"declared": 100}, "cannot be read as a zip or jar"),
    "bzip2": ({"declared": 100, "method": zipfile.ZIP_BZIP2}, "not packed with deflate"),
}
