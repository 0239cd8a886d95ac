"""Which cursor belongs to which file, now.

Only what is on disk decides, so it makes no difference whether a rotation was watched or happened while Tailrace was
stopped. The steps run from the surest evidence to the weakest:

1. A file that is where it was keeps its cursor.
2. The other cursors search for their file under a new name, and then for a copy of it.
3. A file that was lost, or seemed deleted, may have come back.
4. Each file that is left gets a new cursor, unless another has read it or it is only a copy.
"""

import os
import secrets
import time
from pathlib import Path

from tailrace.connectors.files.claims import Claims
from tailrace.connectors.files.cursor import Cursor, Found
from tailrace.connectors.files.handles import Handles
from tailrace.connectors.files.listing import Share, by_inode, has_changed
from tailrace.connectors.files.names import unrotated
from tailrace.connectors.files.newcomers import (
    Deleted,
    Newcomer,
    Strangers,
    find_newcomers,
    is_being_copied,
    latest_by_origin,
)
from tailrace.connectors.files.search import claim_same_file, search

_ROTATION_NS = 60_000_000_000  # no file stays out of sight for longer while it is being rotated
_TICK_NS = 10_000_000  # of the clock that gives files their times
_MOST_TRIES = 6


def survey_at_rest(share: Share, handles: Handles) -> "Survey":
    """A survey in the middle of a rotation sees some files twice and others not at all, so it is made again."""
    for tries_left in reversed(range(_MOST_TRIES)):
        started_ns = time.time_ns()
        survey = Survey(share, handles)
        if not tries_left or not any(has_changed(folder, started_ns - _TICK_NS) for folder in survey.rotating_folders):
            break
        survey.claims.undo()
        time.sleep(_TICK_NS / 1e9)
    # From now on, a rotated file that is well older than what has been read is history.
    for cursor in survey.claims.files.keys() - survey.new:
        cursor.known_until_ns = max(cursor.known_until_ns, cursor.mtime_ns - _ROTATION_NS)
    return survey


class Survey:
    def __init__(self, share: Share, handles: Handles) -> None:
        self.claims = Claims()
        self.listing = share.listing()
        self.new: list[Cursor] = []
        self.has_copies = False
        """Whether a file was left for later: it is so far only a copy of another, or it moved while being compared."""
        self._share, self._handles = share, handles

        present = [cursor for cursor in share.cursors if not cursor.lost_ms and cursor not in handles.deleted]
        self.gone = [cursor for cursor in present if not self._claim_in_place(cursor)]
        for _ in range(2):  # a file that is renamed or compressed during one search can slip through it
            if self.gone:
                elsewhere = handles.named_files() + share.files_of_others()
                self.gone = search(self.claims, self.gone, self.listing.files.values(), elsewhere)
        self._claim_returned([cursor for cursor in share.cursors if cursor.lost_ms or cursor in handles.deleted])
        self._claim_newcomers(latest_by_origin(present))
        self.gone = [cursor for cursor in self.gone if cursor not in self.claims.files]

    @property
    def rotating_folders(self) -> set[Path]:
        rotated = [cursor for cursor in self.new if unrotated(cursor.path.name) != cursor.path.name]
        return {cursor.path.parent for cursor in (*self.claims.moved, *self.gone, *rotated)}

    def _claim_in_place(self, cursor: Cursor) -> bool:
        return claim_same_file(self.claims, cursor, [self.listing.files.get(cursor.path) or Found.at(cursor.path)])

    def _claim_returned(self, lost: list[Cursor]) -> None:
        matches = by_inode(self.listing.files.values())
        for cursor in lost:
            claim_same_file(self.claims, cursor, [Found.at(cursor.path), *matches[cursor.inode]])

    def _claim_newcomers(self, latest: dict[Path, Cursor]) -> None:
        claims = self.claims
        followed = {cursor.path: cursor for cursor in claims.files}
        if not (newcomers := find_newcomers(self.listing, followed, latest)):
            return
        orphans, of_other_inputs = Strangers(self._share.orphans), Strangers(self._share.cursors_of_others())
        deleted = Deleted({cursor: self._handles.file_of(cursor) for cursor in (*self.gone, *self._handles.deleted)})
        for newcomer in newcomers:
            found, name, origin = newcomer
            if not claims.is_free(found) or of_other_inputs.will_take(found):
                continue
            if orphan := next((each for each in orphans.readers_of(found) if each not in claims.files), None):
                claims.add(orphan, found, name=name, source=self._source(name), origin=origin)
            elif original := next((each for each in deleted.originals_of(found) if each not in claims.files), None):
                claims.add(original, found)
            elif is_being_copied(found, followed, self.listing) or found.has_moved():
                self.has_copies = True
            else:
                self.new.append(cursor := self._new_cursor(newcomer, latest.get(origin)))
                claims.add(cursor, found)

    def _new_cursor(self, newcomer: Newcomer, predecessor: Cursor | None) -> Cursor:
        found = newcomer.found
        return Cursor(
            id=secrets.token_hex(8),
            name=newcomer.name,
            source=self._source(newcomer.name),
            origin=newcomer.origin,
            path=found.path,
            inode=found.inode,
            mtime_ns=found.mtime_ns,
            known_until_ns=predecessor.known_until_ns if predecessor else found.mtime_ns,
        )

    def _source(self, name: Path) -> str:
        return self._share.glob.setting.shown(os.path.normpath(name))
