"""Putting a new day in the place of the old one, in the safest way that each kind of storage allows."""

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

from tailrace.collect.folders import KEEP, locked, sizes_in, work_folder
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, RemotePath, remove
from tailrace.fs.lease import StorageLease
from tailrace.fs.local import make_folders, sync_folder

SUCCESS = "_SUCCESS"

_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
_HERE = -100  # AT_FDCWD
_COPIES_AT_ONCE = 16

Names = Mapping[str, str]
"""The files of a new day, and what each is called while it lies aside."""


class Swap(Protocol):
    def aside(self) -> AbstractContextManager[AnyPath]:
        """A hidden folder for the new day, which goes at the end."""

    def is_cut_short(self) -> bool: ...

    def turn(self) -> AbstractContextManager[None]:
        """Keeps other runs of the day out. It starts by making whole a day whose swap was cut short."""

    def swap_in(self, names: Names) -> None:
        """Within `aside` and `turn`."""


def swap_for(folder: AnyPath, stream_folder: AnyPath, day: date) -> Swap:
    if isinstance(folder, RemotePath) and isinstance(stream_folder, RemotePath):
        return (_S3Swap if folder.scheme == "s3" else _HdfsSwap)(folder, stream_folder / ".work", day)
    return _LocalSwap(Path(str(folder)))


class _LocalSwap:
    """One exchange, or two renames where the file system has none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._displaced = folder.with_name(f".{folder.name}.old")

    @contextmanager
    def aside(self) -> Iterator[Path]:
        make_folders(self._folder.parent)
        with work_folder(self._folder.parent, f".{self._folder.name}.new-") as self._aside:
            yield self._aside

    def is_cut_short(self) -> bool:
        return self._displaced.exists()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with locked(self._folder.parent):
            self._put_back()
            yield

    def _put_back(self) -> None:
        if self._displaced.exists() and not self._folder.exists():
            self._displaced.rename(self._folder)
        shutil.rmtree(self._displaced, ignore_errors=True)

    def swap_in(self, names: Names) -> None:
        aside, folder = self._aside, self._folder
        _remove_all_but(aside, set(names.values()))
        for name, draft in names.items():
            (aside / draft).rename(aside / name)
        sync_folder(aside)
        if not os.path.lexists(folder):
            aside.rename(folder)
        elif folder.is_symlink() or not folder.is_dir():
            raise _not_a_folder(folder)
        elif not _exchange(aside, folder):
            folder.rename(self._displaced)
            try:
                aside.rename(folder)
            except OSError:
                self._put_back()
                raise
            self._displaced.rename(aside)
        sync_folder(folder.parent)


class _RemoteSwap:
    """`work` is outside the folders of years, where no pattern for days can match what is in it."""

    def __init__(self, folder: RemotePath, work: RemotePath, day: date) -> None:
        self._folder = folder
        self._work = work
        self._day = day

    @contextmanager
    def aside(self) -> Iterator[RemotePath]:
        with work_folder(self._work, f"{self._day}.new-") as self._aside:
            yield self._aside

    @contextmanager
    def turn(self) -> Iterator[None]:
        with StorageLease(self._work / f"{self._day}.turn").held() as self._lease, self._lease.guarding():
            self._make_whole()
            yield

    def _make_whole(self) -> None:
        raise NotImplementedError


class _HdfsSwap(_RemoteSwap):
    """Two renames. Between them there is no day, and the old one is whole under another name."""

    @property
    def _displaced(self) -> RemotePath:
        return self._work / f"{self._day}.old"

    def is_cut_short(self) -> bool:
        return self._displaced.exists()

    def _make_whole(self) -> None:
        if self._displaced.exists():
            if not self._folder.exists():
                self._displaced.rename(self._folder)
            self._displaced.remove()

    def swap_in(self, names: Names) -> None:
        aside, folder = self._aside, self._folder
        _remove_all_but(aside, set(names.values()))
        for name, draft in names.items():
            if name != draft:
                (aside / draft).rename(aside / name)
        if (old := folder.entry()) and not old.is_folder:
            raise _not_a_folder(folder)
        folder.parent.make_folders()
        try:
            if old:
                folder.rename(self._displaced)
            aside.rename(folder)
        finally:
            with suppress(TailraceError):  # then the next run does it
                self._make_whole()


class _Copies(msgspec.Struct):
    names: dict[str, str]
    version: int = 1


class _S3Swap(_RemoteSwap):
    """A copy of each file, while `_SUCCESS` is absent. The list of copies is stored first, so any run can go on."""

    def is_cut_short(self) -> bool:
        return bool(self._unfinished())

    def _unfinished(self) -> list[RemotePath]:
        asides = (entry.path for entry in self._work.entries() if entry.path.name.startswith(f"{self._day}.new-"))
        return [aside for aside in asides if (aside / KEEP).exists()]

    def _make_whole(self) -> None:
        for aside in self._unfinished():
            names = msgspec.json.decode((aside / KEEP).read_bytes(), type=_Copies).names
            if set(names.values()) <= sizes_in(aside).keys():  # a lifecycle rule may have been at them
                self._copy_in(aside, names)
            aside.remove()

    def swap_in(self, names: Names) -> None:
        (self._aside / KEEP).write_bytes(msgspec.json.encode(_Copies(dict(names))))
        self._copy_in(self._aside, names)

    def _copy_in(self, aside: RemotePath, names: Names) -> None:
        def copy(name: str) -> None:
            with self._lease.guarding():  # in its own thread
                (aside / names[name]).copy(self._folder / name)

        (self._folder / SUCCESS).remove()
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
            list(threads.map(copy, names.keys() - {SUCCESS}))
        for old in {entry.path for entry in self._folder.entries()} - {self._folder / name for name in names}:
            old.remove()
        copy(SUCCESS)
        (aside / KEEP).remove()


def _remove_all_but(folder: AnyPath, wanted: set[str]) -> None:
    for name in sizes_in(folder).keys() - wanted:
        remove(folder / name)


def _not_a_folder(path: AnyPath) -> TailraceError:
    return TailraceError(f"{path} is not a plain folder, and Tailrace will not replace it.")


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
