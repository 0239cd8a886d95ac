"""Which files of a followed folder are new.

Spark's own file source would take a file that is still being copied, and never the rest of it. So the driver lists
the files that have settled, and Spark's source follows those lists.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from tailrace.collect.locations import File, MissingInput, find_files
from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile
from tailrace.records.reader import ReadOptions
from tailrace.stream.local.marks import FileMark, KnownFiles, mark_of_start
from tailrace.stream.spark.job import Folder, NamedFile
from tailrace.stream.spark.splits import Stretch, stretches_of
from tailrace.stream.spark.state import Saved

SETTLE_SECONDS = 2.0
_MOST_GONE = 1000

_Marks = dict[str, tuple[str, FileMark]]


class _Taken(msgspec.Struct):
    versions: dict[str, str] = {}
    """Of the files that have been taken and are still there."""
    lists: int = 0
    unlisted: list[Stretch] = []
    """Of the latest list, until that is written. Writing it twice does no harm, as Spark takes a name only once."""
    marks: _Marks = {}
    """For each local version, where it was read and how it starts."""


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
        missed = None
        while True:
            try:
                return self._look()
            except FileNotFoundError as error:  # a file went as it was looked at, or a link leads nowhere
                if error.filename == missed:
                    raise
                missed = error.filename

    def _look(self) -> bool:
        files = {self._name(file): file for file in self._list()}
        versions = {name: _version(file) for name, file in files.items()}
        known, present, now = set(self._taken.versions.values()), set(versions.values()), time.monotonic()
        self._seen_since = {version: self._seen_since.get(version, now) for version in present - known}
        waiting = {
            name for name in files if versions[name] not in known and not self._has_settled(files[name], versions[name])
        }
        ready = {name: file for name, file in files.items() if versions[name] not in known and name not in waiting}
        changed, marks = self._recognise(ready, versions)
        new = [NamedFile(name, file.path, file.size) for name, file in ready.items() if name not in changed]
        stretches = stretches_of(new, self._options, self._task_bytes, f"{self._taken.lists + 1:012}")
        for name in changed:
            self._fail(f"{name} has changed since it was read, and is not read again. Give new records a new file.")
        marks = _still_needed(marks, present, {str(files[name].path) for name in waiting})
        self._record({name: versions[name] for name in files if name not in waiting}, marks, stretches)
        return not waiting

    def _recognise(self, ready: dict[str, File], versions: dict[str, str]) -> tuple[list[str], _Marks]:
        """Which were read before: a log may grow, and then be renamed or compressed. Also gives all the marks."""
        changed, marks = [], dict(self._taken.marks)
        known = KnownFiles(marks.values() if ready else ())
        for name, file in ready.items():
            if isinstance(file.path, Path):
                with suppress(DamagedFile):  # its reader reports that
                    changed += [name] if known.mark_of(str(file.path)) else []
                    marks[versions[name]] = str(file.path), mark_of_start(file.path)
            elif name in self._taken.versions:
                changed.append(name)
        return changed, marks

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

    def _record(self, versions: dict[str, str], marks: _Marks, stretches: list[Stretch]) -> None:
        if stretches or (versions, marks) != (self._taken.versions, self._taken.marks):
            self._taken = _Taken(versions, self._taken.lists + bool(stretches), stretches, marks)
            self._saved.write("files.json", self._taken)
            self._write_list()

    def _write_list(self) -> None:
        taken = self._taken
        if taken.unlisted:
            self._saved.write(f"lists/{taken.lists:012}.jsonl", msgspec.json.Encoder().encode_lines(taken.unlisted))
            taken.unlisted = []
            self._saved.write("files.json", taken)


def _still_needed(marks: _Marks, present: set[str], unsettled: set[str]) -> _Marks:
    """A file that has gone may turn out to be one that is still being written under another name."""
    kept = {version: entry for version, entry in marks.items() if version in present or entry[0] in unsettled}
    gone = [version for version in marks if version not in kept][-_MOST_GONE:] if unsettled else []
    return {version: marks[version] for version in gone} | kept


def _version(file: File) -> str:
    """A local file keeps its version when it is renamed, as a log is by rotation."""
    if isinstance(file.path, Path):
        return f"{file.path.stat().st_ino} {file.size} {file.modified_ns}"
    return f"{file.path} {file.version}"
