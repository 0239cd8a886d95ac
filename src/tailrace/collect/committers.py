"""Output committers: each replaces a day's folder with a staged one, as atomically as its storage allows."""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Protocol

import msgspec

from tailrace.collect.folders import (
    KEEP_MARKER,
    local_work_folder,
    locked,
    remote_work_folder,
    remove_abandoned,
    sizes_in,
)
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, RemotePath, remove
from tailrace.fs.lease import StorageLease
from tailrace.fs.local import make_folders, sync_folder
from tailrace.fs.state_file import StateFormat

SUCCESS = "_SUCCESS"

_WORK = ".work"
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
_AT_FDCWD = -100
_COPY_THREADS = 16

StagedNames = Mapping[str, str]
"""Maps the final name of each file of a new day to its name in the staging folder."""


class DayCommitter(Protocol):
    def staging(self) -> AbstractContextManager[AnyPath]:
        """Create a hidden folder for the new day's files, and remove it on exit."""

    def needs_recovery(self) -> bool: ...

    def lock(self) -> AbstractContextManager[None]:
        """Exclude other runs of this day, and recover from any commit that a crash interrupted."""

    def commit(self, names: StagedNames) -> None:
        """Replace the day with the named files. Call this inside both `staging` and `lock`."""


def committer_for(folder: AnyPath, stream_folder: AnyPath, day: date) -> DayCommitter:
    """The work folder is beside the stream's folder, where no reader of the table looks."""
    if isinstance(stream_folder, Path):
        stream_folder = stream_folder.resolve()  # a link may lead to another file system, which a rename cannot cross
    return _committer(folder, stream_folder.parent / _WORK / stream_folder.name, str(day))


def recover_inside_table(folder: AnyPath, stream_folder: AnyPath, day: date) -> None:
    """Recover from a crash of the release that kept its work folders inside the table's folder."""
    is_local = isinstance(folder, Path)
    committer = _committer(
        folder, *((folder.parent, f".{folder.name}") if is_local else (stream_folder / _WORK, str(day)))
    )
    if committer.needs_recovery():
        with committer.lock():
            pass


def _committer(folder: AnyPath, work: AnyPath, name: str) -> DayCommitter:
    if isinstance(folder, RemotePath) and isinstance(work, RemotePath):
        return (_S3Committer if folder.scheme == "s3" else _HdfsCommitter)(folder, work, name)
    return _LocalCommitter(Path(str(folder)), Path(str(work)), name)


class _LocalCommitter:
    """Exchanges the two folders atomically, or uses two renames where the file system cannot."""

    def __init__(self, folder: Path, work: Path, name: str) -> None:
        self._folder = folder
        self._work = work
        self._prefix = f"{name}.new-"
        self._backup = work / f"{name}.old"

    @contextmanager
    def staging(self) -> Iterator[Path]:
        make_folders(self._work)
        with local_work_folder(self._work, self._prefix) as self._staging:
            yield self._staging

    def needs_recovery(self) -> bool:
        return self._backup.exists() or any(self._work.glob(f"{self._prefix}*"))

    @contextmanager
    def lock(self) -> Iterator[None]:
        with locked(self._work):
            self._recover()
            remove_abandoned(self._work, self._prefix)
            yield

    def _recover(self) -> None:
        if self._backup.exists() and not self._folder.exists():
            self._backup.rename(self._folder)
        shutil.rmtree(self._backup, ignore_errors=True)

    def commit(self, names: StagedNames) -> None:
        staging, folder = self._staging, self._folder
        _remove_all_but(staging, set(names.values()))
        for name, staged_name in names.items():
            (staging / staged_name).rename(staging / name)
        sync_folder(staging)
        make_folders(folder.parent)
        if not os.path.lexists(folder):
            staging.rename(folder)
        elif folder.is_symlink() or not folder.is_dir():
            raise _not_a_folder(folder)
        elif not _exchange(staging, folder):
            folder.rename(self._backup)
            try:
                staging.rename(folder)
            except OSError:
                self._recover()
                raise
            self._backup.rename(staging)
        sync_folder(folder.parent)


class _RemoteCommitter:
    """`work` holds staging folders and leases."""

    def __init__(self, folder: RemotePath, work: RemotePath, day: str) -> None:
        self._folder = folder
        self._work = work
        self._day = day

    @contextmanager
    def staging(self) -> Iterator[RemotePath]:
        with remote_work_folder(self._work, f"{self._day}.new-") as self._staging:
            yield self._staging

    @contextmanager
    def lock(self) -> Iterator[None]:
        with StorageLease(self._work / f"{self._day}.turn").held() as self._lease, self._lease.guarding():
            self._recover()
            yield

    def _recover(self) -> None:
        raise NotImplementedError


class _HdfsCommitter(_RemoteCommitter):
    """Uses two renames. Between them the day is absent, and the old day is intact as a backup."""

    @property
    def _backup(self) -> RemotePath:
        return self._work / f"{self._day}.old"

    def needs_recovery(self) -> bool:
        return self._backup.exists()

    def _recover(self) -> None:
        if self._backup.exists():
            if not self._folder.exists():
                self._backup.rename(self._folder)
            self._backup.remove()

    def commit(self, names: StagedNames) -> None:
        staging, folder = self._staging, self._folder
        _remove_all_but(staging, set(names.values()))
        for name, staged_name in names.items():
            if name != staged_name:
                (staging / staged_name).rename(staging / name)
        if (old := folder.entry()) and not old.is_folder:
            raise _not_a_folder(folder)
        folder.parent.make_folders()
        try:
            if old:
                folder.rename(self._backup)
            staging.rename(folder)
        finally:
            with suppress(TailraceError):  # if this fails, the next run recovers
                self._recover()


class _Journal(msgspec.Struct):
    names: dict[str, str]
    version: int = 1


_JOURNAL_FORMAT = StateFormat(_Journal, version_key="version")


class _S3Committer(_RemoteCommitter):
    """Copies each file while `_SUCCESS` is absent. A journal is stored first, so any run can finish the copies."""

    def needs_recovery(self) -> bool:
        return bool(self._unfinished())

    def _unfinished(self) -> list[RemotePath]:
        folders = (entry.path for entry in self._work.entries() if entry.path.name.startswith(f"{self._day}.new-"))
        return [staging for staging in folders if (staging / KEEP_MARKER).exists()]

    def _recover(self) -> None:
        for staging in self._unfinished():
            names = _JOURNAL_FORMAT.decode((staging / KEEP_MARKER).read_bytes(), staging).names
            if set(names.values()) <= sizes_in(staging).keys():  # a lifecycle rule may have deleted some
                self._copy_in(staging, names)
            staging.remove()

    def commit(self, names: StagedNames) -> None:
        (self._staging / KEEP_MARKER).write_bytes(msgspec.json.encode(_Journal(dict(names))))
        self._copy_in(self._staging, names)

    def _copy_in(self, staging: RemotePath, names: StagedNames) -> None:
        def copy(name: str) -> None:
            with self._lease.guarding():  # the guard applies only to the thread that enters it
                (staging / names[name]).copy(self._folder / name)

        (self._folder / SUCCESS).remove()
        with ThreadPoolExecutor(_COPY_THREADS) as threads:
            list(threads.map(copy, names.keys() - {SUCCESS}))
        for old in {entry.path for entry in self._folder.entries()} - {self._folder / name for name in names}:
            old.remove()
        copy(SUCCESS)
        (staging / KEEP_MARKER).remove()


def _remove_all_but(folder: AnyPath, wanted: set[str]) -> None:
    for name in sizes_in(folder).keys() - wanted:
        remove(folder / name)


def _not_a_folder(path: AnyPath) -> TailraceError:
    return TailraceError(f"{path} is not a plain folder, and Tailrace will not replace it.")


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, if the file system can; NFS cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        failed = libc.renamex_np(bytes(one), bytes(other), _EXCHANGE)
    elif hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _EXCHANGE)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(other))
    return not failed
