"""Appending records to a file. It is opened for each write, so it can be rotated at any time."""

import fcntl
import os
import sys
from pathlib import Path

from tailrace.connectors.outputs.sender import Parcel
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import ExpandedPath
from tailrace.fs.local import make_folders, sync_folder

# Opening these anew fails under systemd, and in a redirected file lets the log write over the records.
_DESCRIPTORS = {Path("/dev/stdout"): 1, Path("/dev/stderr"): 2}


class FileSender:
    most_records = sys.maxsize

    def __init__(self, setting: ExpandedPath) -> None:
        self.label = f"file {setting}"
        self._path = setting.folder / setting.value

    def send(self, parcel: Parcel) -> None:
        try:
            if descriptor := _DESCRIPTORS.get(self._path):
                with open(descriptor, "wb", closefd=False) as stream:
                    stream.write(parcel.as_lines())
            elif self._path.exists() and not self._path.is_file():
                self._path.write_bytes(parcel.as_lines())  # a pipe or a terminal
            else:
                _append(self._path, parcel.as_lines())
        except OSError as error:
            raise ConnectorUnavailable(f"cannot be written: {error.strerror}") from None

    def close(self) -> None:
        """Nothing stays open."""


def _append(path: Path, lines: bytes) -> None:
    """All of the lines become durable, or none stays."""
    make_folders(path.parent)
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # several buckets may share the file
        start = file.seek(0, os.SEEK_END)
        if start and os.pread(file.fileno(), 1, start - 1) != b"\n":
            lines = b"\n" + lines  # a crash tore the last line, which must not spoil the next
        try:
            left = memoryview(lines)
            while left:
                left = left[file.write(left) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(start)
            raise
    if start == 0:
        sync_folder(path.parent)
