"""Which files of a followed folder are new.

Spark's own file source would take a file that is still being copied, and never the rest of it. So the driver lists
the files that have settled, and Spark's source follows those lists.
"""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from tailrace.collect.locations import File, MissingInput, find_files
from tailrace.errors import TailraceError
from tailrace.records.reader import ReadOptions
from tailrace.runner.spark.job import Folder, NamedFile
from tailrace.runner.spark.saved import Saved
from tailrace.runner.spark.stretches import Stretch, stretches_of

SETTLE_SECONDS = 2.0


class _Taken(msgspec.Struct):
    versions: dict[str, str] = {}
    """Of the files that have been taken and are still there."""
    lists: int = 0
    latest: list[Stretch] = []
    """Saved before the list itself, which a kill may leave unwritten. Spark takes a name only once."""


class FolderWatch:
    def __init__(
        self, folder: Folder, saved: Saved, options: ReadOptions, task_bytes: int, fail: Callable[[str], None]
    ) -> None:
        self._folder, self._saved, self._options, self._task_bytes = folder, saved, options, task_bytes
        self._fail = fail
        self._taken = saved.read("files.json", _Taken) or _Taken()
        self._seen_since: dict[str, float] = {}
        self._write_list()

    def take_all(self) -> None:
        """Take what is there now, and wait for any file that may not be whole yet."""
        if not self.look():
            time.sleep(SETTLE_SECONDS)
            self.look()

    def look(self) -> bool:
        """Take the new files that have settled. Tells whether that was all of them."""
        try:
            files = {self._name(file): (file, _version(file)) for file in self._list()}
            present = {version for _, version in files.values()}
            before, known = self._taken.versions, set(self._taken.versions.values())
            versions = {name: before[name] for name in files if before.get(name) not in (None, *present)}
            versions |= {name: version for name, (_, version) in files.items() if version in known}
            unknown = {name: file for name, file in files.items() if file[1] not in known}
            self._seen_since = {each: self._seen_since.get(each, time.monotonic()) for _, each in unknown.values()}
            settled = {name: file for name, file in unknown.items() if self._has_settled(*file)}
            new = [NamedFile(name, file.path, file.size) for name, (file, _) in settled.items() if name not in versions]
            stretches = stretches_of(new, self._options, self._task_bytes, f"{self._taken.lists + 1:012}")
        except FileNotFoundError:
            return False  # a file went as it was looked at
        for name in settled.keys() & versions.keys():
            self._fail(f"{name} has changed since it was read, and is not read again. Give new records a new file.")
        self._record(versions | {name: version for name, (_, version) in settled.items()}, stretches)
        return len(settled) == len(unknown)

    def _list(self) -> list[File]:
        """An empty file may be about to get its content."""
        try:
            return [file for file in find_files(["."], self._folder.path, {}) if file.size]
        except MissingInput:
            if isinstance(self._folder.path, Path):
                raise TailraceError(f"{self._folder.name}: the folder has gone.") from None
            return []  # on S3, with its last file

    def _name(self, file: File) -> str:
        return self._folder.name + str(file.path).removeprefix(str(self._folder.path))

    def _has_settled(self, file: File, version: str) -> bool:
        """An upload to S3 or HDFS gets its name only when it is whole."""
        age = max(time.time() - file.modified_ns / 1e9, time.monotonic() - self._seen_since[version])
        return age >= SETTLE_SECONDS or not isinstance(file.path, Path)

    def _record(self, versions: dict[str, str], stretches: list[Stretch]) -> None:
        taken = self._taken
        if stretches:
            taken.lists, taken.latest = taken.lists + 1, stretches
        if stretches or versions != taken.versions:
            taken.versions = versions
            self._saved.write("files.json", taken)
        if stretches:
            self._write_list()

    def _write_list(self) -> None:
        name = f"lists/{self._taken.lists:012}.jsonl"
        if self._taken.latest and not (self._saved.folder / name).exists():
            self._saved.write(name, msgspec.json.Encoder().encode_lines(self._taken.latest))


def _version(file: File) -> str:
    """A local file keeps its version when it is renamed, as a log is by rotation."""
    if isinstance(file.path, Path):
        return f"{file.path.stat().st_ino} {file.size} {file.modified_ns}"
    return f"{file.path} {file.version}"
