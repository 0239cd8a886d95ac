"""Files that no cursor of the input has claimed: which there are, and whether each is really new."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tailrace.connectors.files.compare import has_all_of, has_lines_of, is_file_of, may_be_copy
from tailrace.connectors.files.cursor import Cursor, Found
from tailrace.connectors.files.listing import Listing, names_in
from tailrace.connectors.files.names import may_come_from, uncompressed, unrotated


class Newcomer(NamedTuple):
    found: Found
    name: Path
    origin: Path
    """As in `Cursor`."""


def latest_by_origin(cursors: Iterable[Cursor]) -> dict[Path, Cursor]:
    return {cursor.origin: cursor for cursor in sorted(cursors, key=lambda cursor: cursor.known_until_ns)}


def find_newcomers(listing: Listing, followed: Mapping[Path, Cursor], latest: dict[Path, Cursor]) -> list[Newcomer]:
    """What the glob matches, and what it matched only between two looks, since it has been rotated away."""
    matched = [Newcomer(found, listing.names[path], path) for path, found in listing.files.items()]
    # Rotation leaves a log's files beside it, or in the folder where it has put another of them.
    put_away = {
        path.with_name(cursor.origin.name): latest[cursor.origin]
        for path, cursor in followed.items()
        if path != cursor.origin and cursor.origin in latest
    }
    missed = [each for each in _rotated_unseen(put_away | latest) if each.found.path not in listing.files]
    return [newcomer for newcomer in matched + missed if newcomer.found.path not in followed]


def is_being_copied(found: Found, followed: Mapping[Path, Cursor], listing: Listing) -> bool:
    """Whether a file is being made from another, which will be truncated or removed when that is done."""
    name = found.path.name
    plain, current = found.path.with_name(uncompressed(name)), found.path.with_name(unrotated(name))
    if plain != found.path and (plain in followed or plain in listing.files):
        return may_be_copy(found.path, plain, followed.get(plain))
    return current != found.path and current in followed and may_be_copy(found.path, current, followed[current])


class Deleted:
    """Files that have no name but are still open. One that lives on in a copy must not be read both ways."""

    def __init__(self, files: Mapping[Cursor, Found | None]) -> None:
        self._by_log: defaultdict[str, list[tuple[Cursor, Found]]] = defaultdict(list)
        for cursor, found in files.items():
            if found:
                self._by_log[unrotated(cursor.origin.name)].append((cursor, found))

    def originals_of(self, found: Found) -> Iterator[Cursor]:
        name = found.path.name
        for cursor, original in self._by_log[unrotated(name)]:
            is_rotation = name != cursor.origin.name and may_come_from(name, cursor.origin.name)
            is_replaced_unread = found.path == cursor.path and not cursor.trace.offset
            if (is_rotation or is_replaced_unread) and has_all_of(original, found):
                yield cursor


class Strangers:
    """Cursors that are not the input's, but may have read a file that is new to it."""

    def __init__(self, cursors: Iterable[Cursor]) -> None:
        self._by_inode: defaultdict[int, list[Cursor]] = defaultdict(list)
        self._by_name: defaultdict[str, list[Cursor]] = defaultdict(list)
        self._by_origin: defaultdict[str, list[Cursor]] = defaultdict(list)
        for cursor in cursors:
            self._by_inode[cursor.inode].append(cursor)
            self._by_name[cursor.path.name].append(cursor)
            self._by_origin[cursor.origin.name].append(cursor)

    def readers_of(self, found: Found) -> Iterator[Cursor]:
        """Those that have read this very file, or its original in a folder that has been moved to another disk."""
        yield from (cursor for cursor in self._by_inode[found.inode] if is_file_of(cursor, found))
        for cursor in self._by_name[found.path.name]:
            if not cursor.path.parent.exists() and has_lines_of(cursor, found):
                yield cursor

    def will_take(self, found: Found) -> bool:
        """Whether a file is one of theirs under a new name, or a rotation of one, which their own survey finds."""
        if any(is_file_of(cursor, found) for cursor in self._by_inode[found.inode]):
            return True
        origin = unrotated(found.path.name)
        kin = [cursor for cursor in self._by_origin[origin] if origin != found.path.name]
        beside = [cursor for cursor in kin if found.path.parent in (cursor.origin.parent, cursor.path.parent)]
        is_unread = beside and all(found.mtime_ns > cursor.known_until_ns for cursor in beside)
        return bool(is_unread) or any(cursor.trace.offset and _is_successor(cursor, found) for cursor in kin)


def _is_successor(cursor: Cursor, found: Found) -> bool:
    """Whether a copy has taken the place of the cursor's file."""
    original = Found.at(cursor.path)
    return not (original and is_file_of(cursor, original)) and has_lines_of(cursor, found)


def _rotated_unseen(latest: dict[Path, Cursor]) -> Iterator[Newcomer]:
    for folder in {origin.parent for origin in latest}:
        names = set(names_in(folder))
        for name in names:
            if (origin := unrotated(name)) == name or not (last := latest.get(folder / origin)):
                continue
            is_being_compressed = uncompressed(name) != name and uncompressed(name) in names - {origin}
            if not is_being_compressed and (found := Found.at(folder / name)) and found.mtime_ns > last.known_until_ns:
                yield Newcomer(found, last.name, last.origin)
