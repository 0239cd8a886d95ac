"""The `file` output appends records to a file. The file is opened for each write, so it can be rotated at any time."""

import fcntl
import os
import sys
from pathlib import Path

from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import ExpandedPath
from tailrace.connectors.sending import DeliveryBatch, Sender
from tailrace.fs.local import make_folders, sync_file, sync_folder

# Reopening these paths fails under systemd. If they are redirected to a file, the log would overwrite the records.
_DESCRIPTORS = {Path("/dev/stdout"): 1, Path("/dev/stderr"): 2}


class FileSender(Sender):
    max_records = sys.maxsize

    def __init__(self, setting: ExpandedPath) -> None:
        self.label = f"file {setting}"
        self._path = setting.folder / setting.value

    def send(self, batch: DeliveryBatch) -> None:
        try:
            if descriptor := _DESCRIPTORS.get(self._path):
                with open(descriptor, "wb", closefd=False) as stream:
                    stream.write(batch.as_lines())
            elif self._path.exists() and not self._path.is_file():
                self._path.write_bytes(batch.as_lines())  # a pipe or a terminal
            else:
                _append(self._path, batch.as_lines())
        except OSError as error:
            raise ConnectorUnavailable(f"cannot be written: {error.strerror}") from None


def _append(path: Path, lines: bytes) -> None:
    """Append and sync all of the lines. After an error, none of them stays in the file."""
    make_folders(path.parent)
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # several buckets may share the file
        start = file.seek(0, os.SEEK_END)
        if start and os.pread(file.fileno(), 1, start - 1) != b"\n":
            lines = b"\n" + lines  # a crash left a partial line, which must not corrupt the next one
        try:
            remaining = memoryview(lines)
            while remaining:
                remaining = remaining[file.write(remaining) :]
            sync_file(file.fileno())
        except OSError:
            file.truncate(start)
            raise
    if start == 0:
        sync_folder(path.parent)
