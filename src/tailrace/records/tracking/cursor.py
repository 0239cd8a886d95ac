"""A cursor is the stored offset of one file, with all that is needed to find the file again after rotation."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from tailrace.fs.local import DamagedFile
from tailrace.records.tracking.fingerprint import FileContent, FileReplaced, FileStat, Fingerprint, open_content
from tailrace.records.tracking.saved_text import TextReference, without_text

_VERSION_1_SAMPLE_BYTES = 1024


class Cursor(msgspec.Struct, eq=False, kw_only=True):
    """A scan updates where the file is, and the file's reader updates how much of it has been read."""

    version: Literal[2] = 2
    id: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    name: Path
    """The name under which the file was first listed. It decides which input of a bucket owns the cursor."""
    source: str
    """That name without secrets. The file's records keep it through rotation."""
    origin: Path
    """The path that `name` led to, with links followed. Rotated names are derived from it."""
    path: Path
    """Where the file is now."""
    inode: int
    """Stored without the device, whose number can change at a reboot. It is 0 once another file has taken it."""
    generation: int | None = None
    mtime_ns: int = 0
    known_until_ns: int = 0
    """A rotated file of the same origin is unread if it has no cursor and is newer than this."""
    size: int | None = None
    """The file's size on disk, once it has been read to its end."""
    fingerprint: Fingerprint = Fingerprint()
    reader: bytes | None = None
    """The result of `Reader.save` at the offset. A file that is read in input splits has none."""
    reader_text: TextReference | None = None
    """Set while `reader` lacks its text, which must first be read back from the file."""
    has_copy: bool = False
    """Whether a scan has seen a copy of the file. The copy may outlast the file, and must not pass for a new one."""
    lost_ms: int | None = None
    """When the file was found to be gone. It may come back, as a mount does."""

    @property
    def offset(self) -> int:
        return self.fingerprint.offset

    def is_at_end_of(self, file: FileStat) -> bool:
        """Whether the file has been read to its end and has not changed since."""
        return (self.inode, self.size, self.mtime_ns) == (file.inode, file.size, file.mtime_ns)

    def is_same_file(self, file: FileStat, *, if_unreadable: bool = False) -> bool:
        """Whether this is the very file that the cursor has read, and it has not been truncated since."""
        return file.inode == self.inode and check_content(file, self.seek_in, if_unreadable=if_unreadable)

    def matches_content(self, file: FileStat, *, if_unreadable: bool = False) -> bool:
        """Whether a file starts with the bytes that the cursor has read, as a copy does."""
        return check_content(file, lambda content: content.seek_to(self.fingerprint), if_unreadable=if_unreadable)

    def seek_in(self, content: FileContent) -> bool:
        """Go to the cursor's offset in an open file, and return whether it is still the cursor's file."""
        is_inode_reused = None not in (self.generation, content.generation) and self.generation != content.generation
        return content.file.inode == self.inode and not is_inode_reused and content.seek_to(self.fingerprint)

    def resume(self, content: FileContent) -> None:
        """Prepare to read more of an open file. Raises `FileReplaced` if it was rotated after the last scan."""
        if not self.seek_in(content):
            raise FileReplaced
        self.generation, self.mtime_ns, self.size = content.generation, content.file.mtime_ns, None

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self, enc_hook=os.fsencode)

    def encode_without_text(self) -> bytes:
        """A bucket stores its cursors so, because retention and redaction must reach all the text that it keeps."""
        if not self.reader or self.reader_text:
            return self.encode()
        reader, text = without_text(self.reader)
        return msgspec.structs.replace(self, reader=reader, reader_text=text).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Cursor":
        fields = msgspec.msgpack.decode(data, type=dict)
        if fields.get("version") == 1:  # a bucket's cursor that holds its samples as plain text
            samples = fields.pop("trace")
            fields |= {"version": 2, "fingerprint": Fingerprint.of(**samples, sample_bytes=_VERSION_1_SAMPLE_BYTES)}
        return msgspec.convert(fields, cls, dec_hook=lambda _, name: Path(os.fsdecode(name)))


class FormatOneOffset(msgspec.Struct, frozen=True):
    """What format 1 of a `--state` folder stored for each file, with and without Spark."""

    inode: int
    offset: int
    head: str
    tail: str = ""
    """Empty where the head covers all that was read."""
    reader: bytes | None = None

    def to_cursor(self, name: str) -> Cursor:
        path = Path(name)
        fingerprint = Fingerprint(self.offset, bytes.fromhex(self.head), bytes.fromhex(self.tail or self.head))
        return Cursor(
            name=path,
            source=name,
            origin=path,
            path=path,
            inode=self.inode,
            fingerprint=fingerprint,
            reader=self.reader,
        )


def check_content(file: FileStat, check: Callable[[FileContent], bool], *, if_unreadable: bool = False) -> bool:
    """Run a check on a file's content. It fails if the file has gone or been replaced in the meantime."""
    try:
        with open_content(file.path) as content:
            return content.file.inode == file.inode and check(content)
    except (FileNotFoundError, FileReplaced):
        return False
    except (OSError, DamagedFile):
        return if_unreadable
