"""Finding a cursor's file after it has been renamed, moved, copied or compressed."""

from collections.abc import Collection, Iterable

from tailrace.connectors.files.claims import Claims
from tailrace.connectors.files.compare import has_lines_of, is_file_of, trace_if_start_of
from tailrace.connectors.files.cursor import Cursor, Found
from tailrace.connectors.files.listing import by_inode, files_near
from tailrace.connectors.files.names import may_come_from

_CLOCK_SLACK_NS = 1_000_000_000  # some tools keep only the whole seconds of a file's time


def claim_same_file(claims: Claims, cursor: Cursor, candidates: Iterable[Found | None]) -> bool:
    for found in filter(None, candidates):
        # One that cannot be read keeps its cursor, and reading it says why.
        if claims.is_free(found) and (cursor.is_up_to(found) or is_file_of(cursor, found, if_unreadable=True)):
            claims.add(cursor, found)
            return True
    return False


def search(claims: Claims, cursors: list[Cursor], matches: Collection[Found], others: list[Found]) -> list[Cursor]:
    """Look near the cursors' files, among the glob's `matches` and among `others`. Returns those with no file."""
    nearby = [found for folder in {cursor.path.parent for cursor in cursors} for found in files_near(folder)]
    seen = [*nearby, *matches, *others]
    inodes = by_inode(seen)
    left = [cursor for cursor in cursors if not claim_same_file(claims, cursor, inodes[cursor.inode])]

    oldest_first = sorted(set(filter(claims.is_free, seen)), key=lambda found: found.mtime_ns)
    left.sort(key=lambda cursor: -cursor.trace.offset)  # a short trace fits more files, so it chooses last

    def has_copy(cursor: Cursor) -> bool:
        named = [found for found in oldest_first if claims.is_free(found) and _may_be_copy_of(cursor, found, matches)]
        return _claim_copy(claims, cursor, named) or _claim_shorter_copy(claims, cursor, named)

    return [cursor for cursor in left if not (cursor.trace.offset and has_copy(cursor))]


def _may_be_copy_of(cursor: Cursor, found: Found, matches: Collection[Found]) -> bool:
    """By its name. In another folder, a file of the same name is another program's, unless the folder has moved."""
    if found.path.name == cursor.origin.name and found.path != cursor.path:
        return not cursor.path.parent.exists() and found in matches
    return may_come_from(found.path.name, cursor.origin.name)


def _claim_copy(claims: Claims, cursor: Cursor, candidates: list[Found]) -> bool:
    # Its own name comes last: there, the same lines are more likely the start of a new file.
    for found in sorted(candidates, key=lambda found: found.path == cursor.path):
        is_recent = found.mtime_ns >= cursor.mtime_ns - _CLOCK_SLACK_NS or found.path.name == cursor.path.name
        if is_recent and has_lines_of(cursor, found):
            claims.add(cursor, found, generation=None)
            return True
    return False


def _claim_shorter_copy(claims: Claims, cursor: Cursor, candidates: list[Found]) -> bool:
    """Lines that were written between a copy and the truncation have been read here, but are not in the copy."""
    if not (truncated := Found.at(cursor.path)) or truncated.inode != cursor.inode:
        return False
    for found in reversed(candidates):
        is_older = found.mtime_ns <= cursor.mtime_ns + _CLOCK_SLACK_NS
        if is_older and found.inode != cursor.inode and (trace := trace_if_start_of(cursor.trace, found)):
            claims.add(cursor, found, trace=trace)
            return True
    return False
