"""Writing a day aside and swapping it in, so that a reader or a crash finds the old day or the new one, whole."""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from itertools import islice
from pathlib import Path

from tailrace.collect.folders import locked, work_folder
from tailrace.collect.manifest import Manifest, decode_manifest
from tailrace.errors import TailraceError
from tailrace.files import make_folders, sync_folder
from tailrace.records.batch import Reject, encode_rejects

SUCCESS = "_SUCCESS"
MANIFEST = "_manifest.json"
REJECTS = "_rejects.ndjson"
CATALOGUE_REJECTS = "_catalogue_rejects.ndjson"

_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
_HERE = -100  # AT_FDCWD


class DayFolder:
    """`<Stream>/YYYY/MM/DD` in the output folder."""

    def __init__(self, fout: Path, stream: str, day: date) -> None:
        self.stream_path = fout / stream
        self.path = self.stream_path / f"{day.year:04}" / f"{day:%m}" / f"{day:%d}"
        self._displaced = self.path.with_name(f".{self.path.name}.old")

    def manifest(self) -> Manifest | None:
        """The published day's manifest, if the day is still as that describes it."""
        try:
            manifest = decode_manifest((self.path / MANIFEST).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        return manifest if manifest and _is_complete(self.path, manifest) else None

    def _holds_rows(self) -> bool:
        if manifest := self.manifest():
            return manifest.written > 0
        for path in self.path.glob("[!_.]*"):
            if path.is_file():
                with path.open("rb") as file:
                    if list(islice(file, path.suffix == ".csv", 2)):
                        return True
        return False

    def recover(self) -> None:
        """Where a swap takes two renames, a crash between them left the old day under another name."""
        if self._displaced.exists():
            with locked(self.path.parent):
                self._put_back()

    def _put_back(self) -> None:
        if self._displaced.exists() and not self.path.exists():
            self._displaced.rename(self.path)
        shutil.rmtree(self._displaced, ignore_errors=True)

    @contextmanager
    def aside(self) -> Iterator[Path]:
        """A hidden folder for the new day. After `publish` it holds the old one; either way it goes at the end."""
        make_folders(self.path.parent)
        with work_folder(self.path.parent, f".{self.path.name}.new-") as folder:
            yield folder

    def publish(
        self, aside: Path, manifest: Manifest, rejects: Mapping[str, Iterable[Reject]], *, allow_empty: bool
    ) -> None:
        """`rejects` are by the name of their file."""
        for name, records in rejects.items():
            _write(aside / name, (encode_rejects([reject]) for reject in records))
        _write(aside / MANIFEST, [manifest.encode()])
        _write(aside / SUCCESS, [])
        if not _is_complete(aside, manifest):
            raise TailraceError(f"the parts in {aside} are not as they were written.")
        sync_folder(aside)
        with locked(self.path.parent):
            self._put_back()
            if not (manifest.written or allow_empty) and self._holds_rows():
                raise TailraceError("there are no rows, but the old day has some. To replace it, pass --allow-empty.")
            if not os.path.lexists(self.path):
                aside.rename(self.path)
            elif self.path.is_symlink() or not self.path.is_dir():
                raise TailraceError(f"{self.path} is not a plain folder, and Tailrace will not replace it.")
            elif not _exchange(aside, self.path):
                self.path.rename(self._displaced)
                try:
                    aside.rename(self.path)
                except OSError:
                    self._put_back()
                    raise
                self._displaced.rename(aside)
            sync_folder(self.path.parent)


def _is_complete(folder: Path, manifest: Manifest) -> bool:
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    return SUCCESS in sizes and all(sizes.get(part.name) == part.bytes for part in manifest.parts)


def _write(path: Path, content: Iterable[bytes]) -> None:
    with path.open("xb") as file:
        file.writelines(content)
        file.flush()
        os.fsync(file.fileno())


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, if the file system can; NFS cannot."""
    system = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        failed = system.renamex_np(bytes(one), bytes(other), _EXCHANGE)
    elif hasattr(system, "renameat2"):
        failed = system.renameat2(_HERE, bytes(one), _HERE, bytes(other), _EXCHANGE)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(other))
    return not failed
