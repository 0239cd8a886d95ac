"""An untracked file is one that no cursor points at. It may be new, or a copy, or the file of another input."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from tailrace.records.formats import uncompressed
from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.file_set import ListedFile, Listing, names_in
from tailrace.records.tracking.fingerprint import FileStat
from tailrace.records.tracking.rotation import (
    MTIME_SLACK_NS,
    is_full_copy,
    may_be_copy,
    may_come_from,
    unrotated,
)


def missed_rotations(tracked: Collection[Cursor], latest: dict[Path, Cursor]) -> Iterator[ListedFile]:
    """Yield the files that were created and rotated away between two scans.

    `latest` has the newest cursor of each origin. Rotation leaves a log's files beside the log, or in a folder to which
    it has already moved one of them.
    """
    logs = {
        cursor.path.with_name(cursor.origin.name): latest[cursor.origin]
        for cursor in tracked
        if cursor.path != cursor.origin and cursor.origin in latest
    } | latest
    for folder in {log.parent for log in logs}:
        names = set(names_in(folder))
        for name in names:
            if (log := unrotated(name)) == name or not (last := logs.get(folder / log)):
                continue
            is_being_compressed = uncompressed(name) != name and uncompressed(name) in names - {log}
            if not is_being_compressed and (file := FileStat.at(folder / name)) and file.mtime_ns > last.known_until_ns:
                yield ListedFile(file, last.name, last.origin)


class Originals:
    """The files that an untracked file may be a copy of. A copy is not read for as long as its original exists."""

    def __init__(self, tracked: Mapping[Cursor, FileStat], listing: Listing) -> None:
        self._listing = listing
        self._by_path = {cursor.path: cursor for cursor in tracked}
        self._rotated: defaultdict[Path, list[tuple[Cursor, FileStat]]] = defaultdict(list)
        for cursor, file in tracked.items():
            if cursor.path != cursor.origin:
                self._rotated[cursor.origin].append((cursor, file))

    def original_of(self, file: FileStat) -> Path | None:
        path = file.path
        plain, log = path.with_name(uncompressed(path.name)), path.with_name(unrotated(path.name))
        if log == path:
            return None
        if plain != path and (plain in self._by_path or plain in self._listing):
            return plain if may_be_copy(path, plain, self._by_path.get(plain)) else None
        if log in self._by_path and may_be_copy(path, log, self._by_path[log]):
            return log
        for cursor, rotated in self._rotated[log]:  # the original may have been rotated since it was copied
            is_later_log = file.mtime_ns > rotated.mtime_ns and not cursor.has_copy  # which may have the same lines
            if not is_later_log and may_be_copy(path, rotated.path, if_unsure=False):
                return rotated.path
        return None


class DeletedFiles:
    """Deleted files that are still held open. If one lives on in a copy, it must not be read both ways."""

    def __init__(self, files: Mapping[Cursor, FileStat | None]) -> None:
        self._by_log: defaultdict[str, list[tuple[Cursor, FileStat]]] = defaultdict(list)
        for cursor, file in files.items():
            if file:
                self._by_log[unrotated(cursor.origin.name)].append((cursor, file))

    def copied_to(self, file: FileStat) -> Iterator[Cursor]:
        """Yield the cursors of the deleted files that `file` is a full copy of."""
        name = file.path.name
        for cursor, original in self._by_log[unrotated(name)]:
            is_rotation = name != cursor.origin.name and may_come_from(name, cursor.origin.name)
            is_replaced_unread = file.path == cursor.path and not cursor.offset
            if (is_rotation or is_replaced_unread) and is_full_copy(file, original):
                yield cursor


class LostFiles:
    """Files that were rotated out of sight. A later rotation may lead to their folder, where they must be known."""

    def __init__(self, cursors: Iterable[Cursor]) -> None:
        self._by_log: defaultdict[str, list[Cursor]] = defaultdict(list)
        for cursor in sorted(cursors, key=lambda cursor: -cursor.offset):  # a short prefix fits more files
            if cursor.lost_ms and cursor.offset:
                self._by_log[cursor.origin.name].append(cursor)

    def rotated_to(self, file: FileStat) -> Iterator[Cursor]:
        """Yield the cursors that have read the start of `file`, while it had its log's name."""
        log = unrotated(file.path.name)
        for cursor in self._by_log[log] if log != file.path.name else []:
            is_recent = file.mtime_ns >= cursor.mtime_ns - MTIME_SLACK_NS
            is_elsewhere = file.path.parent != cursor.path.parent  # there, it would have been found at once
            if is_recent and is_elsewhere and cursor.matches_content(file):
                yield cursor


class OtherCursors:
    """Cursors that belong to other inputs, or to none. They may have read a file that is new to this input."""

    def __init__(self, cursors: Iterable[Cursor]) -> None:
        self._by_inode: defaultdict[int, list[Cursor]] = defaultdict(list)
        self._by_name: defaultdict[str, list[Cursor]] = defaultdict(list)
        self._by_origin: defaultdict[str, list[Cursor]] = defaultdict(list)
        for cursor in cursors:
            self._by_inode[cursor.inode].append(cursor)
            self._by_name[cursor.path.name].append(cursor)
            self._by_origin[cursor.origin.name].append(cursor)

    def readers_of(self, file: FileStat) -> Iterator[Cursor]:
        """Yield the cursors that have read this very file, or its original before its folder moved to another disk."""
        yield from (cursor for cursor in self._by_inode[file.inode] if cursor.is_same_file(file))
        for cursor in self._by_name[file.path.name]:
            if not cursor.path.parent.exists() and cursor.matches_content(file):
                yield cursor

    def will_claim(self, file: FileStat) -> bool:
        """Whether another input's scan will take this file, because it is that input's file renamed or rotated."""
        if any(cursor.is_same_file(file) for cursor in self._by_inode[file.inode]):
            return True
        log = unrotated(file.path.name)
        of_log = self._by_origin[log] if log != file.path.name else []
        nearby = [cursor for cursor in of_log if file.path.parent in (cursor.origin.parent, cursor.path.parent)]
        is_missed_rotation = nearby and all(file.mtime_ns > cursor.known_until_ns for cursor in nearby)
        return bool(is_missed_rotation) or any(cursor.offset and _continues_in(cursor, file) for cursor in of_log)


def _continues_in(cursor: Cursor, copy: FileStat) -> bool:
    """Whether the cursor's own file is gone or truncated, and `copy` has its content."""
    original = FileStat.at(cursor.path)
    return not (original and cursor.is_same_file(original)) and cursor.matches_content(copy)
