"""Checking every file of a store against its checksums. It changes nothing, and works while the bucket runs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.errors import TailraceError
from tailrace.store import commit_log
from tailrace.store.damage import REMOVED, Damage, DamageReport
from tailrace.store.extents import Extent, read_frames, read_intact
from tailrace.store.index import (
    COMMIT_LOG_FILE,
    INDEX_FILE,
    Index,
    IndexDamaged,
    LaterFormat,
    commit_number,
    connect,
    store_errors,
)
from tailrace.store.integrity import check_against_log, check_index, in_one_snapshot, missed_commits
from tailrace.store.reading import LostRecords, Segment, StoreView

_APPEND_WAIT_S = 0.2


@dataclass
class Verification:
    """What `verify` found in a bucket's store, and what a repair did."""

    bucket: str
    segments: int = 0
    damage: list[Damage] = field(default_factory=list)
    """One entry for each damaged file, as it was before any repair."""
    lost: list[LostRecords] = field(default_factory=list)
    """The records that cannot be read, including those that a repair has set aside, now or earlier."""
    repairs: list[str] = field(default_factory=list)
    """What the repair did, and what it could not rebuild."""


def verify(name: str, folder: Path) -> Verification:
    found, damage = Verification(name), DamageReport(_commit_log_damage(folder))
    if index := _sound_index(folder, damage):
        with closing(index), store_errors(folder):
            view = StoreView(folder, index)
            for segment in view.segments():
                found.segments += 1
                for extent, fault in unreadable_frames(view, segment):
                    found.lost.append(LostRecords(segment.stream, extent.first, extent.records))
                    damage += [fault] if fault else []
    found.damage = damage.by_file()
    return found


def unreadable_frames(view: StoreView, segment: Segment) -> Iterator[tuple[Extent, Damage | None]]:
    """Yield each frame that cannot be read, with its damage. A frame that was set aside earlier has `None`."""
    for extent in view.extents_of(segment):
        if not extent.size:
            yield extent, None
        elif isinstance(data := read_frames(extent), Damage):
            again = DamageReport()  # the running bucket may just have compacted or deleted the segment
            if not list(read_intact([extent], again.append)) and not any(each.cause == REMOVED for each in again):
                yield extent, data
        elif data.count(b"\n") != extent.records:
            cause = f"the frame at byte {extent.start} is not the one that was committed"
            yield extent, Damage(view.folder, segment.path, cause, extent.records)


def is_still_damaged(path: Path) -> bool:
    """Whether a segment that was found damaged is still so. Any other file counts as repaired once its store opens."""
    if path.suffix == ".zst":
        folder = path.parents[4]
        with suppress(TailraceError, OSError), store_errors(folder), closing(connect(folder)) as index:
            view = StoreView(folder, index)
            segments = [segment for segment in view.segments() if segment.path == path]
            return any(damage for segment in segments for _, damage in unreadable_frames(view, segment))
    return False


def _sound_index(folder: Path, damage: DamageReport) -> Index | None:
    """The index if all of it is intact, or else the commit log's copy."""
    try:
        with store_errors(folder), ExitStack() as unless_sound:
            unless_sound.callback((index := connect(folder)).close)
            if missed := missed_commits(folder, index):
                cause = f"the index lacks {missed:,} of the commits, after a crash or damage to {INDEX_FILE}-wal"
                raise IndexDamaged(folder, cause)
            with in_one_snapshot(index):
                check_index(folder, index, thoroughly=True)
                check_against_log(folder, index)
            number, log = commit_number(index), commit_log.read_state(folder)
            if number > (log.number or 0) and not damage:
                cause = log.fault or "the commit log lacks the last commits"
                damage.append(Damage(folder, folder / COMMIT_LOG_FILE, cause))
            unless_sound.pop_all()
            return index
    except IndexDamaged as error:
        damage.append(error.damage)
        return commit_log.replay(folder)
    except LaterFormat:
        if not (copy := commit_log.replay(folder)):
            raise
        damage.append(IndexDamaged(folder, "the index is damaged (its format version is wrong)").damage)
        return copy


def _commit_log_damage(folder: Path) -> list[Damage]:
    """A store from an earlier Tailrace has no commit log until its bucket runs."""
    if not (folder / COMMIT_LOG_FILE).exists() or not (first := commit_log.read_state(folder)).fault:
        return []
    time.sleep(_APPEND_WAIT_S)  # the running bucket may be in the middle of an entry
    is_lasting = commit_log.read_state(folder) == first
    return [Damage(folder, folder / COMMIT_LOG_FILE, first.fault)] if is_lasting else []
