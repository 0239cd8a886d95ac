"""The pairs of cursor and file that a survey has made so far. A file is claimed once."""

from copy import copy

import msgspec

from tailrace.connectors.files.cursor import Cursor, Found


class Claims:
    def __init__(self) -> None:
        self.files: dict[Cursor, Found] = {}
        self.moved: dict[Cursor, Cursor] = {}
        """The cursors that have another file or name, each with a copy of what it was."""
        self._taken: set[tuple[int, int]] = set()

    def is_free(self, found: Found) -> bool:
        return found.identity not in self._taken

    def add(self, cursor: Cursor, found: Found, **changes: object) -> None:
        """Point a cursor at a file, with any other `changes` to its fields."""
        if cursor.inode != found.inode:
            changes |= {"inode": found.inode, "generation": None, "size": None}
        if changes or cursor.path != found.path or cursor.lost_ms:
            self.moved[cursor] = copy(cursor)
            _update(cursor, changes | {"path": found.path, "lost_ms": None})
        self.files[cursor] = found
        self._taken.add(found.identity)

    def undo(self) -> None:
        for cursor, before in self.moved.items():
            _update(cursor, msgspec.structs.asdict(before))


def _update(cursor: Cursor, fields: dict[str, object]) -> None:
    for name, value in fields.items():
        setattr(cursor, name, value)
