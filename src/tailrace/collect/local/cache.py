"""A cache of scanned catalogues, shared by all runs on this machine.

An entry's name is a hash of everything that its rows depend on, including `_FORMAT`. A change therefore makes a new
entry, which replaces the old one. A run hard-links the files that it uses, so other runs may remove any entry at any
time.
"""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from secrets import token_hex

import msgspec
import polars as pl

from tailrace import __version__
from tailrace.collect.operators.relational import hash_version
from tailrace.collect.operators.scan import InputGroup, ScanResult
from tailrace.collect.plan import digest
from tailrace.fs.find import File
from tailrace.fs.local import sync_file

_FORMAT = 4
_INDEX = "index.json"
_MAX_UNUSED_SECONDS = 30 * 86_400
_MIN_FILE_AGE_NS = 2 * 10**9
_MIN_INPUT_BYTES = 1 << 20


class _Index(msgspec.Struct):
    scan: ScanResult
    file_stats: dict[str, tuple[int, int]]
    """Each file's size and modification time, to detect a file that was changed later."""


class CatalogueCache:
    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._versions = (_FORMAT, __version__, pl.__version__, hash_version())

    def fetch(self, group: InputGroup, into: Path) -> ScanResult | None:
        entry = self._entry(group)
        try:
            index = msgspec.json.decode((entry / _INDEX).read_bytes(), type=_Index, dec_hook=lambda _, text: Path(text))
            scan = _hard_link(index.scan, entry, into)
            if _file_stats(scan) != index.file_stats:
                raise ValueError
            os.utime(entry)
        except (OSError, ValueError):
            shutil.rmtree(entry, ignore_errors=True)
            return None
        return replace(scan, is_cached=True)

    def store(self, group: InputGroup, scan: ScanResult, started_ns: int, scratch: Path) -> None:
        """Errors are ignored, because a cache that cannot be written costs only time."""
        entry, staging = self._entry(group), scratch / token_hex(8)
        with suppress(OSError):
            if self._limit and group.weight >= _MIN_INPUT_BYTES and _inputs_were_stable(group, started_ns):
                staging.mkdir()
                stored = _hard_link(scan, scan.rows[0].path.parent, staging)
                (staging / _INDEX).write_bytes(
                    msgspec.json.encode(_Index(stored, _file_stats(stored)), enc_hook=os.fspath)
                )
                for path in staging.iterdir():
                    with path.open("rb") as file:
                        sync_file(file.fileno())
                for superseded in self._folder.glob(f"{entry.stem}.*"):
                    shutil.rmtree(superseded)
                staging.rename(entry)

    def trim(self) -> None:
        """Remove entries that have long been unused, and the least recently used ones over the size limit."""
        total = 0
        with suppress(OSError):  # another run is trimming too
            for entry in sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True):
                total += sum(path.stat().st_size for path in entry.iterdir())
                if total > self._limit or entry.stat().st_mtime < time.time() - _MAX_UNUSED_SECONDS:
                    shutil.rmtree(entry, ignore_errors=True)

    def _entry(self, group: InputGroup) -> Path:
        table = group.table
        settings = replace(table.settings, path=(), join=())
        identity = digest(settings, table.columns, [item.path for item in group.inputs])
        return self._folder / f"{identity}.{digest(self._versions, group.inputs)}"


def _inputs_were_stable(group: InputGroup, started_ns: int) -> bool:
    """A file that changed just before the scan could change again without getting a new timestamp."""
    files = [item for item in group.inputs if isinstance(item, File)]
    return all(file.changed_ns < started_ns - _MIN_FILE_AGE_NS and File.at(file.path) == file for file in files)


def _hard_link(scan: ScanResult, source: Path, target: Path) -> ScanResult:
    def link(path: Path) -> Path:
        linked = target / path.name
        with suppress(FileExistsError):  # two catalogues may differ only in their joins
            linked.hardlink_to(source / path.name)
        return linked

    return replace(
        scan,
        rows=[file._replace(path=link(file.path)) for file in scan.rows],
        reject_files=[file._replace(path=link(file.path)) for file in scan.reject_files],
    )


def _file_stats(scan: ScanResult) -> dict[str, tuple[int, int]]:
    paths = [file.path for file in scan.rows] + [file.path for file in scan.reject_files]
    return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}
