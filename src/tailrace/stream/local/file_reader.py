"""Reads local files for `tailrace stream`. With `--state`, each file is resumed from its cursor.

A large plain file becomes input splits, which the workers read themselves. Any other file is read here.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk, InputSplit, LineFormat, concatenated
from tailrace.records.lines import ends_between_records
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.splits import read_file, split_file
from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.fingerprint import FileContent, FileReplaced, FileStat, open_content
from tailrace.records.tracking.rotation import read_start
from tailrace.stream.engine.events import RecordsArrived
from tailrace.stream.engine.program import Program
from tailrace.stream.local.progress import ProgressTracker

SMALL_FILE_BYTES = 128 << 10
"""A smaller file is never cut into splits."""

_ENDS_AS_JSON = re.compile(rb"(?:\s*+\[?\s*+\{.*)?[]}]\s*+")
_END_SAMPLE_BYTES = 64 << 10


class LocalFileReader:
    """Reads files whole, for a stream without a state."""

    def __init__(self, options: ReadOptions, program: Program, tracker: ProgressTracker) -> None:
        self._options, self._program, self._tracker = options, program, tracker

    def events(self, path: Path, size: int) -> Iterator[RecordsArrived]:
        for records in self._split(path, size, self._options) or read_file(path, self._options):
            yield self._event(records, self._tracker.position)

    def _split(self, path: Path, size: int, options: ReadOptions) -> list[InputSplit] | None:
        if size < SMALL_FILE_BYTES:
            return None
        # Folding starts each batch with cold caches, so it prefers large splits. Enriched lines come back from V8, and
        # a string of over 960 KB costs mini-racer fresh pages. A smaller file is cut finer, so that workers share it.
        split_bytes = min(max(size // 32, 256 << 10), 3 << 20 if self._program.has_map else 720 << 10)
        return split_file(path, options, split_bytes, max_size=2 * MAX_RECORD_BYTES)

    def _event(self, records: Batch | Chunk | InputSplit, position: int) -> RecordsArrived:
        return RecordsArrived(records, self._tracker.arrival_ms, position, cast(LineFormat, self._options.format))


class ResumingFileReader(LocalFileReader):
    """Reads only what earlier runs have not read. It scans all the files when it is created."""

    def __init__(
        self, options: ReadOptions, program: Program, tracker: ProgressTracker, paths: Iterable[Path], *, may_grow: bool
    ) -> None:
        """If the files `may_grow`, a last record that may be half written is left for the next run."""
        super().__init__(options, program, tracker)
        self._may_grow = may_grow
        scan = tracker.scan(paths)
        self._cursors = {file.identity: cursor for cursor, file in scan.files.items()}
        self._originals = scan.deferred

    def events(self, path: Path, size: int) -> Iterator[RecordsArrived]:
        try:
            file = FileStat.of(path, path.stat())
            if cursor := self._cursors.get(file.identity):
                if not cursor.is_at_end_of(file):
                    yield from self._resume(path, cursor)
            elif not (original := self._originals.get(path.resolve())):
                raise FileReplaced
            elif read_start(path):  # this raises for a damaged file, which the scan could not compare
                self._program.notes.append(f"{path}: it is not read, because so far it is a copy of {original}.")
        except (FileReplaced, FileNotFoundError):
            raise TailraceError(f"{path}: the file was rotated during the run. Run again to read the rest.") from None

    def _resume(self, path: Path, cursor: Cursor) -> Iterator[RecordsArrived]:
        # A CSV file stays one when rotation takes its suffix away.
        options = replace(self._options, format=self._options.format_of(cursor.source))
        with open_content(path) as content:
            cursor.resume(content)
            if not cursor.reader and (splits := self._complete_splits(content.file, options)):
                yield from self._read_splits(content, cursor, splits)
            else:
                yield from self._read_blocks(content, cursor, options)

    def _complete_splits(self, file: FileStat, options: ReadOptions) -> list[InputSplit] | None:
        """Return splits that end with the file's last complete record, or None if only a reader can find that end."""
        splits = self._split(file.path, file.size, options)
        if not splits or not self._may_grow:
            return splits
        lines, newline, rest = _bytes_before(file.path, splits[-1].stop).rpartition(b"\n")
        if not (newline and ends_between_records(lines + newline, cast(LineFormat, options.format))):
            return None
        if rest and not (_ends_as_json(rest, file, options) and not decode(Chunk("", rest + b"\n", 1, "json")).rejects):
            self._note_unfinished(file)
            splits[-1] = msgspec.structs.replace(splits[-1], stop=splits[-1].stop - len(rest))
        return splits

    def _read_splits(self, content: FileContent, cursor: Cursor, splits: list[InputSplit]) -> Iterator[RecordsArrived]:
        for split in splits:
            unread = msgspec.structs.replace(split, start=max(split.start, cursor.offset))
            if unread.start < unread.stop:
                content.seek(split.stop)
                cursor.fingerprint = content.fingerprint()
                cursor.size = split.stop if split.stop == content.file.size else None
                yield self._event(unread, self._tracker.position_at(cursor))

    def _read_blocks(self, content: FileContent, cursor: Cursor, options: ReadOptions) -> Iterator[RecordsArrived]:
        reader, start = Reader(str(content.file.path), options, cursor.reader), cursor.offset

        def event(batches: list[Batch | Chunk]) -> RecordsArrived:
            cursor.fingerprint, cursor.reader = content.fingerprint(), reader.save()
            # A commit may follow any event, and the batches of one block have no offset between them.
            empty = Batch(reader.source, b"", [])
            joined = batches[0] if len(batches) == 1 else concatenated([empty, *map(decode, batches)])
            return self._event(joined, self._tracker.position_at(cursor))

        if start and not cursor.reader:  # it was read in splits, so the reader must count the lines before the offset
            content.seek(0)
            for data in content.blocks(start):
                reader.feed(data)
            if not reader.is_between_records:
                reader.finish()  # the last line was read without its newline
        for data in content.blocks():
            if batches := reader.feed(data):
                yield event(batches)
        is_complete = content.is_compressed or not self._may_grow
        last = reader.finish() if is_complete else self._complete_records(reader, content, options)
        if reader.is_between_records:
            cursor.size = content.file.size
        if last or content.offset > start or (content.offset and content.is_compressed):
            yield event(last)

    def _complete_records(self, reader: Reader, content: FileContent, options: ReadOptions) -> list[Batch | Chunk]:
        """Return the records that the reader still holds, unless they may be the start of longer ones."""
        if reader.is_between_records:
            return []
        lines, _, rest = _bytes_before(content.file.path, content.offset).rpartition(b"\n")
        has_line_start = lines or content.offset <= _END_SAMPLE_BYTES
        if _ends_as_json(rest if has_line_start else b"{" + rest, content.file, options):
            trial = Reader(reader.source, options, reader.save()).finish()
            if not any(decode(batch).rejects for batch in trial):
                return reader.finish()
        batches = [] if options.multiline else reader.flush()
        if not reader.is_between_records:
            self._note_unfinished(content.file)
        return batches

    def _note_unfinished(self, file: FileStat) -> None:
        self._program.notes.append(
            f"{file.path}: the last record may be unfinished, and is left for the next run. --final reads it."
        )


def _ends_as_json(line: bytes, file: FileStat, options: ReadOptions) -> bool:
    return options.format_of(str(file.path)) in ("auto", "json") and bool(_ENDS_AS_JSON.fullmatch(line))


def _bytes_before(path: Path, end: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), min(_END_SAMPLE_BYTES, end), max(end - _END_SAMPLE_BYTES, 0))
