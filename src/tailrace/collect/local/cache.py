"""Catalogues that earlier runs have read.

An entry is named for everything that its rows depend on, so a change makes a new name and nothing is ever refreshed.
A run holds hard links to the entries that it uses, which lets any other run remove any entry at any time.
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
from tailrace.collect.locations import File
from tailrace.collect.operators.intake import Bundle, Intake
from tailrace.collect.operators.steps import hash_version
from tailrace.collect.plan import digest

_FORMAT = 2
_INDEX = "index.json"
_UNUSED_SECONDS = 30 * 86_400
_SETTLING_NS = 2 * 10**9
_LEAST_BYTES = 1 << 20


class _Index(msgspec.Struct):
    intake: Intake
    stamps: dict[str, tuple[int, int]]
    """Each file's size and time, to notice one that has been tampered with."""


class Cache:
    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._versions = (_FORMAT, __version__, pl.__version__, hash_version())

    def fetch(self, bundle: Bundle, into: Path) -> Intake | None:
        entry = self._entry(bundle)
        try:
            index = msgspec.json.decode((entry / _INDEX).read_bytes(), type=_Index, dec_hook=lambda _, text: Path(text))
            intake = _linked(index.intake, entry, into)
            if _stamps(intake) != index.stamps:
                raise ValueError
            os.utime(entry)
        except (OSError, ValueError):
            shutil.rmtree(entry, ignore_errors=True)
            return None
        return replace(intake, is_cached=True)

    def store(self, bundle: Bundle, intake: Intake, started_ns: int, scratch: Path) -> None:
        """A cache that cannot be written costs only time, so its errors are not the run's."""
        entry, aside = self._entry(bundle), scratch / token_hex(8)
        with suppress(OSError):
            if self._limit and bundle.weight >= _LEAST_BYTES and _was_steady(bundle, started_ns):
                aside.mkdir()
                stored = _linked(intake, intake.rows[0].path.parent, aside)
                (aside / _INDEX).write_bytes(msgspec.json.encode(_Index(stored, _stamps(stored)), enc_hook=os.fspath))
                for path in aside.iterdir():
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                for superseded in self._folder.glob(f"{entry.stem}.*"):
                    shutil.rmtree(superseded)
                aside.rename(entry)

    def trim(self) -> None:
        """Remove what has long been unused and, over the limit, what was used longest ago."""
        total = 0
        with suppress(OSError):  # another run is trimming too
            for entry in sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True):
                total += sum(path.stat().st_size for path in entry.iterdir())
                if total > self._limit or entry.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    shutil.rmtree(entry, ignore_errors=True)

    def _entry(self, bundle: Bundle) -> Path:
        table = bundle.table
        settings = replace(table.settings, path=(), join=())
        subject = digest(settings, table.columns, [item.path for item in bundle.inputs])
        return self._folder / f"{subject}.{digest(self._versions, bundle.inputs)}"


def _was_steady(bundle: Bundle, started_ns: int) -> bool:
    """A file that changed just before it was read may change again within one tick of its clock, unseen."""
    files = [item for item in bundle.inputs if isinstance(item, File)]
    return all(file.changed_ns < started_ns - _SETTLING_NS and File.at(file.path) == file for file in files)


def _linked(intake: Intake, source: Path, target: Path) -> Intake:
    def link(path: Path) -> Path:
        linked = target / path.name
        with suppress(FileExistsError):  # two catalogues may differ only in their joins
            linked.hardlink_to(source / path.name)
        return linked

    return replace(
        intake,
        rows=[sheet._replace(path=link(sheet.path)) for sheet in intake.rows],
        reject_files=[file._replace(path=link(file.path)) for file in intake.reject_files],
    )


def _stamps(intake: Intake) -> dict[str, tuple[int, int]]:
    paths = [sheet.path for sheet in intake.rows] + [file.path for file in intake.reject_files]
    return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}
