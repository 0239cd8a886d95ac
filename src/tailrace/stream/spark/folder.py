"""Finds the new files of a folder that Spark follows.

Spark's own file source would take a file that is still being copied, and never read the rest of it. So the driver
writes lists of the splits of settled files, and Spark's source follows those lists.

Spark reads each file once, whole. The file tracker only tells whether a file is one that was taken before, after it has
grown or been rotated. So each cursor stays near the start of its file.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs import writing
from tailrace.fs.find import File, MissingInput, find_files
from tailrace.fs.local import DamagedFile
from tailrace.records.reader import ReadOptions
from tailrace.records.tracking.cursor import Cursor, FormatOneOffset
from tailrace.records.tracking.file_set import FileSet
from tailrace.records.tracking.fingerprint import SAMPLE_BYTES, FileReplaced, FileStat, open_content
from tailrace.records.tracking.scan import scan_files
from tailrace.stream.local.state import state_format
from tailrace.stream.spark.job import NamedFolder
from tailrace.stream.spark.splits import plan_splits
from tailrace.stream.spark.state import SparkStateFolder

SETTLE_SECONDS = 2.0

_FORMAT = 2
_MAX_GONE_FILES = 1000
_CHANGED = "{} has changed since it was read, and is not read again. Give new records a new file."
_COPIED = "{} starts like {}, so it is taken for a copy and is not read."


class _TakenFiles(msgspec.Struct, omit_defaults=True):
    """The content of files.json."""

    format: int = 1
    versions: dict[str, str] = {}
    """The version of each file that has been taken and still exists, by name."""
    list_count: int = msgspec.field(default=0, name="lists")
    unlisted: list[msgspec.Raw] = []
    """The splits of the latest list, until it is written. Writing it twice is harmless: Spark takes a name once."""
    cursors: list[bytes] = []
    format_one_offsets: dict[str, tuple[str, FormatOneOffset]] = msgspec.field(default={}, name="marks")

    def __post_init__(self) -> None:
        cursors = [*map(Cursor.decode, self.cursors)]  # a damaged cursor is thus an error in files.json
        cursors += (offset.to_cursor(path) for path, offset in self.format_one_offsets.values())
        self.format, self.cursors, self.format_one_offsets = _FORMAT, [cursor.encode() for cursor in cursors], {}


_TAKEN_FILES = state_format(_TakenFiles, _FORMAT)


class FollowedFolder:
    """Lists each file of a folder for Spark once. `fail` is told of each file that will not be read."""

    def __init__(
        self,
        folder: NamedFolder,
        state: SparkStateFolder,
        options: ReadOptions,
        task_bytes: int,
        fail: Callable[[str], None],
    ) -> None:
        self._folder, self._options, self._task_bytes, self._fail = folder, options, task_bytes, fail
        self._state_path = state.folder / "files.json"
        self._taken = _TAKEN_FILES.read(self._state_path) or _TakenFiles()
        self._first_seen: dict[str, float] = {}
        self._write_list()

    def take_all(self) -> None:
        """Take the files that are there now, waiting once for those that have not settled."""
        if not self.take_settled():
            time.sleep(SETTLE_SECONDS)
            self.take_settled()

    def take_settled(self) -> bool:
        """Take the new files that have settled, and return whether no file is left waiting."""
        missing = None
        while True:
            try:
                return self._take_settled()
            except FileReplaced:
                pass  # a file was rotated during the scan
            except FileNotFoundError as error:  # a file was removed during the scan, or a link leads nowhere
                if error.filename == missing:
                    raise
                missing = error.filename

    def _take_settled(self) -> bool:
        taken, files = self._taken, {self._name(file): file for file in self._list()}
        versions = {name: _version(file) for name, file in files.items()}
        known, now = set(taken.versions.values()), time.monotonic()
        new = {name: file for name, file in files.items() if versions[name] not in known}
        self._first_seen = {versions[name]: self._first_seen.get(versions[name], now) for name in new}
        waiting = {name for name, file in new.items() if not self._has_settled(file, versions[name])}
        settled = {name: versions[name] for name in files if name not in waiting}
        if settled == taken.versions:
            return not waiting

        if isinstance(self._folder.path, Path):
            paths = {name: Path(str(files[name].path)) for name in settled}
            cursors, refusals = _scan(taken.cursors, paths, keep_gone=bool(waiting))
        else:
            cursors, refusals = [], {name: _CHANGED.format(name) for name in taken.versions}
        ready = [name for name in new if name in settled]
        inputs = [(name, new[name].path, new[name].size) for name in ready if name not in refusals]
        splits = plan_splits(inputs, self._options, self._task_bytes, f"{taken.list_count + 1:012}")
        for name in filter(refusals.__contains__, ready):
            self._fail(refusals[name])
        unlisted = [msgspec.Raw(msgspec.json.encode(split)) for split in splits]
        self._taken = _TakenFiles(_FORMAT, settled, taken.list_count + bool(splits), unlisted, cursors)
        _TAKEN_FILES.write(self._state_path, self._taken)
        self._write_list()
        return not waiting

    def _list(self) -> list[File]:
        """An empty file is left out, since its content may be about to arrive."""
        try:
            return [file for file in find_files(["."], self._folder.path) if file.size]
        except MissingInput:
            if isinstance(self._folder.path, Path):
                raise TailraceError(f"{self._folder.name}: the folder has gone.") from None
            return []  # on S3, a folder disappears with its last file

    def _name(self, file: File) -> str:
        return self._folder.name + str(file.path).removeprefix(str(self._folder.path))

    def _has_settled(self, file: File, version: str) -> bool:
        """A remote file is always settled, because an upload to S3 or HDFS gets its name only when it is whole."""
        age = max(time.time() - file.modified_ns / 1e9, time.monotonic() - self._first_seen[version])
        return age >= SETTLE_SECONDS or not isinstance(file.path, Path)

    def _write_list(self) -> None:
        taken = self._taken
        if taken.unlisted:
            with writing(self._state_path.parent / f"lists/{taken.list_count:012}.jsonl") as file:
                file.write(msgspec.json.Encoder().encode_lines(taken.unlisted))
            taken.unlisted = []
            _TAKEN_FILES.write(self._state_path, taken)


def _scan(stored: list[bytes], paths: dict[str, Path], *, keep_gone: bool) -> tuple[list[bytes], dict[str, str]]:
    """Return the cursors to store, and for each name whose content was taken before, why it is not taken again.

    `keep_gone` is for when some file has not settled: it may be a gone file that is being compressed.
    """
    scan = scan_files(FileSet(map(Cursor.decode, stored), paths.values()))
    if None in scan.deferred.values():
        raise FileReplaced
    known = {file.identity for cursor, file in scan.files.items() if cursor.offset}
    copies = {file.identity: original for path, original in scan.deferred.items() if (file := FileStat.at(path))}
    refusals = {}
    for name, path in paths.items():
        if (identity := FileStat.of(path, path.stat()).identity) in known:
            refusals[name] = _CHANGED.format(name)
        elif identity in copies:
            refusals[name] = _COPIED.format(name, copies[identity])
    for cursor in scan.files:
        if not cursor.offset:
            _fingerprint_start(cursor)
    gone = scan.gone[:_MAX_GONE_FILES] if keep_gone else []
    return [cursor.encode() for cursor in (*scan.files, *gone)], refusals


def _fingerprint_start(cursor: Cursor) -> None:
    with suppress(DamagedFile), open_content(cursor.path) as content:  # the file's reader reports damage
        cursor.resume(content)
        next(content.blocks(SAMPLE_BYTES), None)
        cursor.fingerprint, cursor.size = content.fingerprint(), content.file.size


def _version(file: File) -> str:
    """A local file keeps its version when it is renamed, as a log is by rotation."""
    if isinstance(file.path, Path):
        return f"{file.path.stat().st_ino} {file.size} {file.modified_ns}"
    return f"{file.path} {file.version}"
