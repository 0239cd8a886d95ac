"""Which cursor belongs to which file, now.

Only what is on disk decides, so it makes no difference whether a rotation was watched or happened while Tailrace was
stopped. The steps run from the surest evidence to the weakest, and each file is claimed once.
"""

import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cache
from pathlib import Path

import msgspec

from tailrace.connectors.inputs.files.cursor import Content, Cursor, Found, Replaced, Trace, open_content
from tailrace.connectors.inputs.files.listing import Share, files_near, has_changed, names_in
from tailrace.connectors.inputs.files.names import may_come_from, uncompressed, unrotated
from tailrace.files import DamagedFile

_COMPARED_BYTES = 64 << 10
_CLOCK_SLACK_NS = 1_000_000_000  # some tools keep only the whole seconds of a file's time
_ROTATION_NS = 60_000_000_000  # no file stays out of sight for longer while it is being rotated
_TICK_NS = 10_000_000  # of the clock that gives files their times
_MOST_TRIES = 6


def survey_at_rest(share: Share, cursors: list[Cursor], orphans: list[Cursor]) -> "Survey":
    """A survey in the middle of a rotation sees some files twice and others not at all, so it is made again."""
    for _ in range(_MOST_TRIES - 1):
        started_ns = time.time_ns()
        survey = Survey(share, cursors, orphans)
        if not any(has_changed(folder, started_ns - _TICK_NS) for folder in survey.rotating_folders()):
            return survey
        survey.undo()
        time.sleep(_TICK_NS / 1e9)
    return Survey(share, cursors, orphans)


class Survey:
    """Points each cursor at its file, and makes cursors for new files."""

    def __init__(self, share: Share, cursors: Iterable[Cursor], orphans: Iterable[Cursor]) -> None:
        """`orphans` were made under names that no glob matches any more."""
        self.files: dict[Cursor, Found] = {}
        self.new: list[Cursor] = []
        self.moved: dict[Cursor, Cursor] = {}
        """The cursors that have another file or name, each with a copy of what it was."""
        self.gone: list[Cursor] = []
        self.has_copies = False
        """Whether a file was left for later, because it is so far only a copy of another."""
        self._setting = share.glob.setting
        self._claimed: dict[tuple[int, int], Cursor] = {}
        self._matches, self._matched_as, self.walk = share.listing()
        self._orphans: defaultdict[int | str, list[Cursor]] = defaultdict(list)
        for orphan in orphans:
            self._orphans[orphan.inode].append(orphan)
            self._orphans[orphan.path.name].append(orphan)

        present: list[Cursor] = []
        lost: list[Cursor] = []
        for cursor in cursors:
            (lost if cursor.lost_ms else present).append(cursor)
        self.gone = [cursor for cursor in present if not self._claim_same_file(cursor, [self._look(cursor.path)])]
        for _ in range(2):  # a file that is renamed or compressed during one search can slip through it
            self.gone = self._search(self.gone)
        matches = _by_inode(self._matches.values())
        for cursor in lost:
            self._claim_same_file(cursor, [Found.at(cursor.path), *matches[cursor.inode]])
        self._adopt({cursor.origin: cursor for cursor in sorted(present, key=lambda cursor: cursor.known_until_ns)})

    def accept(self) -> None:
        """From now on, a rotated file that is well older than what has been read is history."""
        for cursor in self.files.keys() - self.new:
            cursor.known_until_ns = max(cursor.known_until_ns, cursor.mtime_ns - _ROTATION_NS)

    def undo(self) -> None:
        for cursor, before in self.moved.items():
            for name, value in msgspec.structs.asdict(before).items():
                setattr(cursor, name, value)

    def rotating_folders(self) -> set[Path]:
        rotated = [cursor for cursor in self.new if unrotated(cursor.path.name) != cursor.path.name]
        return {cursor.path.parent for cursor in (*self.moved, *self.gone, *rotated)}

    def _look(self, path: Path) -> Found | None:
        return self._matches.get(path) or Found.at(path)

    def _claim(self, cursor: Cursor, found: Found) -> None:
        if (cursor.path, cursor.inode) != (found.path, found.inode) or cursor.lost_ms:
            self.moved.setdefault(cursor, copy(cursor))
        if cursor.inode != found.inode:
            cursor.inode, cursor.generation, cursor.size = found.inode, None, None
        cursor.path, cursor.lost_ms = found.path, None
        self.files[cursor] = found
        self._claimed[found.identity] = cursor

    def _claim_same_file(self, cursor: Cursor, candidates: Iterable[Found | None]) -> bool:
        for found in candidates:
            if not found or found.inode != cursor.inode or found.identity in self._claimed:
                continue
            # One that cannot be read keeps its cursor, and reading it says why.
            if cursor.is_up_to(found) or _test(found, lambda content: content.continues(cursor), if_unreadable=True):
                self._claim(cursor, found)
                return True
        return False

    def _search(self, cursors: list[Cursor]) -> list[Cursor]:
        """Look for files that were renamed, and then for copies. Returns the cursors that are still without a file."""
        if not cursors:
            return []
        nearby = cache(files_near)
        seen = [found for folder in {cursor.path.parent for cursor in cursors} for found in nearby(folder)]
        seen += self._matches.values()
        by_inode = _by_inode(seen)
        left = [cursor for cursor in cursors if not self._claim_same_file(cursor, by_inode[cursor.inode])]
        unclaimed = sorted({found for found in seen if found.identity not in self._claimed}, key=lambda f: f.mtime_ns)
        left.sort(key=lambda cursor: -cursor.trace.offset)  # a short trace fits more files, so it chooses last
        return [cursor for cursor in left if not (cursor.trace.offset and self._claim_copy(cursor, unclaimed))]

    def _claim_copy(self, cursor: Cursor, unclaimed: list[Found]) -> bool:
        related = [found for found in unclaimed if found.identity not in self._claimed and self._fits(found, cursor)]
        # Its own name comes last: there, the same lines are more likely the start of a new file.
        for found in sorted(related, key=lambda found: found.path == cursor.path):
            is_recent = found.mtime_ns >= cursor.mtime_ns - _CLOCK_SLACK_NS or found.path.name == cursor.path.name
            if is_recent and _test(found, lambda content: content.has(cursor.trace)):
                self.moved.setdefault(cursor, copy(cursor))
                self._claim(cursor, found)
                cursor.generation = None
                return True
        return self._claim_shorter_copy(cursor, related)

    def _fits(self, found: Found, cursor: Cursor) -> bool:
        """In another folder, a file of the same name is another program's, unless the glob says otherwise."""
        if found.path.name == cursor.origin.name and found.path != cursor.path:
            return found.path in self._matches and not cursor.path.parent.exists()
        return may_come_from(found.path.name, cursor.origin.name)

    def _claim_shorter_copy(self, cursor: Cursor, related: list[Found]) -> bool:
        """Lines that were written between a copy and the truncation have been read here, but are not in the copy."""
        if not (truncated := Found.at(cursor.path)) or truncated.inode != cursor.inode:
            return False
        for found in reversed(related):
            is_older = found.mtime_ns <= cursor.mtime_ns + _CLOCK_SLACK_NS
            if is_older and found.inode != cursor.inode and (trace := _as_part_of(found, cursor.trace)):
                self._claim(cursor, found)
                cursor.trace = trace
                return True
        return False

    def _adopt(self, latest: dict[Path, Cursor]) -> None:
        """`latest` has a cursor for each origin that was followed before this survey."""
        followed = {cursor.path: cursor for cursor in self.files}
        new = [(found, self._matched_as[path], path) for path, found in self._matches.items() if path not in followed]
        # Rotation leaves a log's files beside it, or in the folder where it has put another of them.
        put_away = {
            path.with_name(cursor.origin.name): latest[cursor.origin]
            for path, cursor in followed.items()
            if path != cursor.origin and cursor.origin in latest
        }
        for found, last in _rotated_unseen(put_away | latest):
            if found.path not in self._matches:
                new.append((found, last.name, last.origin))
        for found, name, origin in new:
            if found.identity in self._claimed:
                continue
            source = self._setting.shown(os.path.normpath(name))
            if orphan := self._orphan_of(found):
                self.moved[orphan] = copy(orphan)
                orphan.name, orphan.source, orphan.origin = name, source, origin
                self._claim(orphan, found)
            elif self._is_copy(found, followed):
                self.has_copies = True
            else:
                cursor = Cursor(
                    id=secrets.token_hex(8),
                    name=name,
                    source=source,
                    inode=found.inode,
                    mtime_ns=found.mtime_ns,
                    known_until_ns=latest[origin].known_until_ns if origin in latest else found.mtime_ns,
                    origin=origin,
                    path=found.path,
                )
                self._claim(cursor, found)
                self.new.append(cursor)

    def _orphan_of(self, found: Found) -> Cursor | None:
        """One that has read this very file, or its original in a folder that has been moved to another disk."""

        def has_read(orphan: Cursor) -> bool:
            if orphan.inode == found.inode or orphan.path.parent.exists():
                return _test(found, lambda content: content.continues(orphan))
            return _test(found, lambda content: content.has(orphan.trace))

        candidates = (*self._orphans[found.inode], *self._orphans[found.path.name])
        return next((orphan for orphan in candidates if orphan not in self.files and has_read(orphan)), None)

    def _is_copy(self, found: Found, followed: dict[Path, Cursor]) -> bool:
        """Whether a file is being made from another, which will be truncated or removed when that is done."""
        name = found.path.name
        plain, current = found.path.with_name(uncompressed(name)), found.path.with_name(unrotated(name))
        if plain != found.path and (plain in followed or plain in self._matches):
            return _starts_like(found.path, plain, followed.get(plain))
        return current != found.path and current in followed and _starts_like(found.path, current, followed[current])


def _by_inode(files: Iterable[Found]) -> defaultdict[int, list[Found]]:
    groups = defaultdict(list)
    for found in files:
        groups[found.inode].append(found)
    return groups


def _rotated_unseen(latest: dict[Path, Cursor]) -> Iterator[tuple[Found, Cursor]]:
    """Files that were a followed log and were rotated away, all between two looks."""
    for folder in {origin.parent for origin in latest}:
        names = set(names_in(folder))
        for name in names:
            if (origin := unrotated(name)) == name or not (last := latest.get(folder / origin)):
                continue
            is_being_compressed = uncompressed(name) != name and uncompressed(name) in names - {origin}
            if not is_being_compressed and (found := Found.at(folder / name)) and found.mtime_ns > last.known_until_ns:
                yield found, last


def _test(found: Found, question: Callable[[Content], bool], *, if_unreadable: bool = False) -> bool:
    try:
        with open_content(found.path) as content:
            return content.found.inode == found.inode and question(content)
    except FileNotFoundError:
        return False
    except (OSError, DamagedFile):
        return if_unreadable


def _as_part_of(found: Found, whole: Trace) -> Trace | None:
    """The trace of a whole file, if that starts as another did but is shorter."""
    trace = Trace()
    try:
        with open_content(found.path) as content:
            for _, trace in content.after(Trace()):
                if trace.offset >= whole.offset or not whole.head.startswith(trace.head):
                    return None
    except (OSError, DamagedFile, Replaced):
        return None
    return trace if trace.offset else None


def _starts_like(new: Path, original: Path, cursor: Cursor | None) -> bool:
    """Also true when that cannot be told yet, because either file is changing."""
    try:
        with open_content(new) as content:
            start = content.stream.read(_COMPARED_BYTES)
        with open_content(original) as content:
            return content.stream.read(len(start)) == start or bool(cursor and not content.continues(cursor))
    except (FileNotFoundError, DamagedFile):
        return True
    except OSError:
        return False
