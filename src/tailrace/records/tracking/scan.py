"""A scan matches each cursor to the file that has its content now.

Only what is on disk decides, so it makes no difference whether a rotation was watched or happened while Tailrace was
stopped. The steps run from the strongest evidence to the weakest:

1. A file that is still in its place keeps its cursor.
2. The other cursors search for their file under a new name, and then for a copy of it.
3. A file that was missing in an earlier scan may have come back.
4. Each untracked file gets a new cursor, unless it is a copy or another cursor has read it.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from itertools import chain
from pathlib import Path

import msgspec

from tailrace.fs.local import DamagedFile
from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.file_set import FileSet, ListedFile, by_inode, files_in_siblings, files_near
from tailrace.records.tracking.fingerprint import FileStat, Fingerprint, open_content
from tailrace.records.tracking.rotation import MTIME_SLACK_NS, end_of_shorter_copy, is_rotated, may_come_from
from tailrace.records.tracking.untracked import DeletedFiles, LostFiles, Originals, OtherCursors, missed_rotations

_MAX_ATTEMPTS = 6
_MAX_ROTATION_NS = 60_000_000_000  # no file stays out of sight for longer while it is being rotated
_MTIME_TICK_NS = 10_000_000  # the resolution of the clock that gives files their times


def scan_files(file_set: FileSet) -> "FileScan":
    """Point the set's cursors at their files, and add cursors for new files. This blocks."""
    # A scan in the middle of a rotation sees some files twice and others not at all, so it is undone and repeated.
    for attempts_left in reversed(range(_MAX_ATTEMPTS)):
        started_ns = time.time_ns() - _MTIME_TICK_NS
        scan = FileScan(file_set)
        if not attempts_left or not any(_changed_since(folder, started_ns) for folder in scan.rotating_folders()):
            break
        scan.undo()
        time.sleep(_MTIME_TICK_NS / 1e9)
    # From now on, a rotated file that is much older than what has been read counts as history.
    for cursor in scan.files.keys() - scan.new:
        cursor.known_until_ns = max(cursor.known_until_ns, cursor.mtime_ns - _MAX_ROTATION_NS)
    file_set.orphans = [orphan for orphan in file_set.orphans if orphan not in scan.files]
    file_set.cursors = file_set.cursors + scan.new + scan.adopted
    return scan


class FileScan:
    """One attempt to match cursors and files. A cursor claims one file at most, and a file is claimed once at most."""

    def __init__(self, file_set: FileSet) -> None:
        self.files: dict[Cursor, FileStat] = {}
        self.new: list[Cursor] = []
        self.adopted: list[Cursor] = []
        """Orphans that now belong to the set."""
        self.changed: dict[Cursor, Cursor] = {}
        """The cursors that the scan has changed, each with a copy of its earlier state."""
        self.deferred: dict[Path, Path | None] = {}
        """Files that got no cursor: each copy with its original, and with None each file that moved during the scan."""
        self._set = file_set
        self._listing = file_set.list_files()
        self._listed = [listed.file for listed in self._listing.values()]
        self._claimed: set[tuple[int, int]] = set()

        missing = [cursor for cursor in file_set.cursors if file_set.is_missing(cursor)]
        present = [cursor for cursor in file_set.cursors if not file_set.is_missing(cursor)]
        gone = [cursor for cursor in present if not self._claim_in_place(cursor)]
        for _ in range(2):  # a file that is renamed or compressed during one search can slip through it
            gone = self._search(gone, self._files_nearby(gone)) if gone else []
        gone = self._search(gone, files_in_siblings(cursor.origin for cursor in gone))
        self._claim_returned(missing)
        self._claim_untracked(present, gone + missing)
        self.gone = [cursor for cursor in gone if cursor not in self.files]
        """The cursors whose file was not found, apart from those that were missing already."""

    def rotating_folders(self) -> set[Path]:
        rotated = [cursor for cursor in self.new if is_rotated(cursor.path)]
        return {cursor.path.parent for cursor in (*self.changed, *self.gone, *rotated)}

    def undo(self) -> None:
        for cursor, before in self.changed.items():
            _update(cursor, msgspec.structs.asdict(before))

    def _is_unclaimed(self, file: FileStat) -> bool:
        return file.identity not in self._claimed

    def _claim(self, cursor: Cursor, file: FileStat, **changes: object) -> None:
        """Point a cursor at a file, and make any other `changes` to its fields."""
        if cursor.inode != file.inode:
            changes |= {"inode": file.inode, "generation": None, "size": None}
        if changes or cursor.path != file.path or cursor.lost_ms:
            self.changed.setdefault(cursor, copy(cursor))
            _update(cursor, changes | {"path": file.path, "lost_ms": None})
        self.files[cursor] = file
        self._claimed.add(file.identity)

    def _claim_same_file(self, cursor: Cursor, candidates: Iterable[FileStat | None]) -> bool:
        for file in filter(self._is_unclaimed, filter(None, candidates)):
            # An unreadable file keeps its cursor, so that reading it reports the cause.
            if cursor.is_at_end_of(file) or cursor.is_same_file(file, if_unreadable=True):
                self._claim(cursor, file)
                return True
        return False

    def _claim_in_place(self, cursor: Cursor) -> bool:
        listed = self._listing.get(cursor.path)
        return self._claim_same_file(cursor, [listed.file if listed else FileStat.at(cursor.path)])

    def _files_nearby(self, cursors: list[Cursor]) -> list[FileStat]:
        nearby = [file for folder in {cursor.path.parent for cursor in cursors} for file in files_near(folder)]
        return [*nearby, *self._listed, *self._set.files_elsewhere()]

    def _search(self, cursors: list[Cursor], files: list[FileStat]) -> list[Cursor]:
        """Look for files that were renamed, copied or compressed. Return the cursors that still have no file."""
        inodes = by_inode(files)
        cursors = sorted(cursors, key=lambda cursor: -cursor.offset)  # a short prefix fits more files, so it goes last

        def claim_renamed(cursor: Cursor) -> bool:
            return self._claim_same_file(cursor, inodes[cursor.inode])

        cursors = [cursor for cursor in cursors if not (cursor.offset and claim_renamed(cursor))]
        by_name = sorted(set(filter(self._is_unclaimed, files)), key=_name)

        def claim_a_copy(cursor: Cursor) -> bool:
            stem = cursor.origin.name.partition(".")[0]  # every rotated name starts with it
            start, stop = (bisect_left(by_name, edge, key=_name) for edge in (stem, f"{stem}\U0010ffff"))
            named = [file for file in by_name[start:stop] if self._is_named_as_copy(cursor, file)]
            oldest_first = sorted(filter(self._is_unclaimed, named), key=lambda file: file.mtime_ns)
            return self._claim_copy(cursor, oldest_first) or self._claim_shorter_copy(cursor, oldest_first)

        # A cursor at offset 0 has only its inode to go by, which may since have been given to another file's copy.
        return [cursor for cursor in cursors if not (claim_a_copy(cursor) if cursor.offset else claim_renamed(cursor))]

    def _is_named_as_copy(self, cursor: Cursor, file: FileStat) -> bool:
        if file.path.name == cursor.origin.name and file.path != cursor.path:
            # The same name in another folder is another program's log, unless the whole folder has moved.
            return not cursor.path.parent.exists() and file.path in self._listing
        return may_come_from(file.path.name, cursor.origin.name)

    def _claim_copy(self, cursor: Cursor, candidates: list[FileStat]) -> bool:
        not_before_ns = cursor.mtime_ns - MTIME_SLACK_NS
        recent = [file for file in candidates if file.mtime_ns >= not_before_ns or file.path.name == cursor.path.name]
        # The cursor's own path comes last, since the same lines there are more likely the start of a new log.
        recent.sort(key=lambda file: file.path == cursor.path)
        copies = (file for file in recent if cursor.matches_content(file))
        # A half-written archive may be the copy. Taken for a new file, it would repeat the lines that were read.
        archives = (file for file in recent if file.path != cursor.path and is_rotated(file.path))
        unreadable = (file for file in archives if cursor.matches_content(file, if_unreadable=True))
        if file := next(chain(copies, unreadable), None):
            self._claim(cursor, file, generation=None)
        return file is not None

    def _claim_shorter_copy(self, cursor: Cursor, candidates: list[FileStat]) -> bool:
        """After copytruncate, the cursor may have read lines that were written too late to be in the copy."""
        if not (truncated := FileStat.at(cursor.path)) or truncated.inode != cursor.inode:
            return False
        for file in reversed(candidates):
            if file.inode != cursor.inode and (end := end_of_shorter_copy(file, cursor)):
                self._claim(cursor, file, fingerprint=end)
                return True
        return False

    def _claim_returned(self, missing: list[Cursor]) -> None:
        inodes = by_inode(self._listed)
        for cursor in missing:
            self._claim_same_file(cursor, [FileStat.at(cursor.path), *inodes[cursor.inode]])

    def _claim_untracked(self, present: list[Cursor], without_file: list[Cursor]) -> None:
        file_set, listing, tracked = self._set, self._listing, dict(self.files)
        latest = {cursor.origin: cursor for cursor in sorted(present, key=lambda cursor: cursor.known_until_ns)}
        candidates = list(listing.values())
        if file_set.includes_unlisted_rotations:
            candidates += (missed for missed in missed_rotations(tracked, latest) if missed.file.path not in listing)
        else:  # an original that will not be read cannot stand in for its copy
            tracked = {cursor: file for cursor, file in tracked.items() if file.path in listing}
        by_path = {cursor.path: cursor for cursor in tracked}
        if not (untracked := [listed for listed in candidates if listed.file.path not in by_path]):
            return
        orphans, others = OtherCursors(file_set.orphans), OtherCursors(file_set.other_cursors())
        deleted = DeletedFiles({cursor: file_set.held_file(cursor) for cursor in without_file})
        originals, lost = Originals(tracked, listing), LostFiles(without_file)
        copied = [cursor for cursor in (*without_file, *file_set.other_cursors()) if cursor.has_copy]
        for listed in untracked:
            file, name, origin = listed
            if not self._is_unclaimed(file) or others.will_claim(file):
                continue
            if orphan := self._first_without_file(orphans.readers_of(file)):
                self._claim(orphan, file, name=name, source=file_set.source_name(name), origin=origin)
                self.adopted.append(orphan)
            elif cursor := self._first_without_file(deleted.copied_to(file)):
                self._claim(cursor, file)
            elif original := originals.original_of(file):
                self.deferred[file.path] = None if file.has_moved() else original
                if (cursor := by_path.get(original)) and not cursor.has_copy:
                    self._claim(cursor, tracked[cursor], has_copy=True)
            elif cursor := self._first_without_file(lost.rotated_to(file)):
                self._claim(cursor, file)
            else:
                already_read = _end_if_copy(file, copied)
                if file.has_moved():  # then the comparisons above may have failed for that reason alone
                    self.deferred[file.path] = None
                else:
                    self._add_cursor(listed, already_read, latest.get(origin))

    def _first_without_file(self, cursors: Iterable[Cursor]) -> Cursor | None:
        return next((cursor for cursor in cursors if cursor not in self.files), None)

    def _add_cursor(self, listed: ListedFile, start: Fingerprint, predecessor: Cursor | None) -> None:
        file, name, origin = listed
        cursor = Cursor(
            name=name,
            source=self._set.source_name(name),
            origin=origin,
            path=file.path,
            inode=file.inode,
            mtime_ns=file.mtime_ns,
            known_until_ns=predecessor.known_until_ns if predecessor else file.mtime_ns,
            fingerprint=start,
        )
        if not file.size:  # it has no content to fingerprint, so only the generation tells it from a later file
            with suppress(OSError, DamagedFile), open_content(file.path) as content:
                cursor.generation = content.generation
        self.new.append(cursor)
        self._claim(cursor, file)


def _end_if_copy(file: FileStat, copied: list[Cursor]) -> Fingerprint:
    """A copy of a deleted file, or of another input's, was read through its original. Other files start at 0."""
    ends = (end_of_shorter_copy(file, cursor) for cursor in copied if may_come_from(file.path.name, cursor.origin.name))
    return next(filter(None, ends), Fingerprint())


def _name(file: FileStat) -> str:
    return file.path.name


def _update(cursor: Cursor, fields: dict[str, object]) -> None:
    for name, value in fields.items():
        setattr(cursor, name, value)


def _changed_since(folder: Path, time_ns: int) -> bool:
    with suppress(OSError):
        return folder.stat().st_mtime_ns >= time_ns
    return False
