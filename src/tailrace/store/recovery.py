"""Bringing a store's files into agreement when its writer starts, without deleting a byte.

The index may lack commits that the commit log has, and segments may hold bytes that were never committed. The commits
are restored, and the bytes are moved to the folder `set-aside`.
"""

import os
import shutil
from contextlib import closing
from pathlib import Path

from tailrace.clock import iso_time, now_ms
from tailrace.errors import TailraceError
from tailrace.fs.local import make_folders, replacing, sync_folder
from tailrace.store import commit_log
from tailrace.store.damage import Damage, remedy
from tailrace.store.index import COMMIT_LOG_FILE, FORMAT_VERSION, INDEX_FILE, Index, IndexDamaged, commit_number
from tailrace.store.integrity import check_against_log, check_index
from tailrace.store.names import PRIVATE
from tailrace.store.reading import Segment, StoreView, segment_files

SET_ASIDE = "set-aside"


class SetAside:
    """One occasion's folder for files that the store no longer uses. Tailrace never deletes from it."""

    def __init__(self, store_folder: Path) -> None:
        self._store_folder = store_folder
        self.folder = store_folder / SET_ASIDE / f"{iso_time(now_ms()).replace(':', '')}-{os.urandom(2).hex()}"

    def move(self, path: Path) -> Path:
        path.rename(target := self._place_for(path))
        sync_folder(target.parent)
        return target

    def copy(self, path: Path, start: int = 0) -> Path:
        target = self._place_for(path.with_name(f"from-byte-{start}-of-{path.name}") if start else path)
        with path.open("rb") as source, replacing(target) as file:
            source.seek(start)
            shutil.copyfileobj(source, file)
        return target

    def _place_for(self, path: Path) -> Path:
        target = self.folder / path.relative_to(self._store_folder)
        make_folders(target.parent, PRIVATE)
        return target


def recover(folder: Path, index: Index, notices: list[str | Damage]) -> None:
    """Make the store ready for commits, and add what its log should say to `notices`. Raises `IndexDamaged`."""
    log, view = commit_log.read_state(folder), StoreView(folder, index)
    if log.number is not None and (missed := log.number - commit_number(index)) > 0:
        _restore_commits(folder, index)
        notices.append(
            f"{folder / INDEX_FILE} lacked the last {missed:,} commit{'s' * (missed > 1)}, after a crash or damage to "
            f"{INDEX_FILE}-wal. It was brought up to date from {COMMIT_LOG_FILE}."
        )
    check_index(folder, index)
    number = commit_number(index)
    if log.number == number and log.counters != view.counters():
        raise IndexDamaged(folder, "the index is damaged (its counters differ from the commit log)")

    segments, sizes = view.segments(), {path: path.stat().st_size for path in segment_files(folder)}
    if sizes.keys() - {segment.path for segment in segments}:
        check_against_log(folder, index)
        _check_index_is_current(folder, segments, set(sizes))
    _set_aside_uncommitted(folder, segments, list(sizes), notices)
    notices += filter(None, (view.shortfall(segment, sizes.get(segment.path)) for segment in segments))

    if log.fault or (log.number, log.version) != (number, FORMAT_VERSION):
        check_index(folder, index, thoroughly=True)
        if log.fault and (folder / COMMIT_LOG_FILE).exists():
            SetAside(folder).copy(folder / COMMIT_LOG_FILE, log.size)
        commit_log.rewrite(folder, index, view.counters())
        if number and (log.fault or log.number != number):
            cause = log.fault or "the commit log lacked the last commits, as after a power cut"
            notices.append(f"{folder / COMMIT_LOG_FILE}: {cause}. It was written anew from the index.")


def _restore_commits(folder: Path, index: Index) -> None:
    """Replace all of the index, because SQLite may have kept some pages of the commits that it dropped."""
    if not (copy := commit_log.replay(folder)):
        raise IndexDamaged(folder, "the index lacks commits, and the commit log cannot restore them")
    with closing(copy):
        copy.backup(index)


def _set_aside_uncommitted(
    folder: Path, segments: list[Segment], found: list[Path], notices: list[str | Damage]
) -> None:
    aside, committed = SetAside(folder), {segment.path: segment.size for segment in segments}
    for path in found:
        size, kept = path.stat().st_size, committed.get(path, 0)  # a hard link may have been cut already
        if size > kept:
            target = aside.copy(path, kept) if path in committed else aside.move(path)
            notices.append(
                f"{path} had {size - kept:,} bytes that the index does not list, as after a crash. "
                f"They were set aside in {target}."
            )
        if path not in committed:
            remove_segment(path)
        elif size > kept:
            os.truncate(path, kept)


def _check_index_is_current(folder: Path, segments: list[Segment], found: set[Path]) -> None:
    """Refuse an index from before a compaction, which would treat the only copy of some records as uncommitted."""
    unlisted = {path.parent: path for path in found - {segment.path for segment in segments}}
    for segment in segments:
        if not segment.is_sealed and segment.path not in found and (copy := unlisted.get(segment.path.parent)):
            raise OutdatedIndex(
                f"{segment.path} is missing, and {copy.name} may have its records, as in a store that was copied "
                f"while the bucket ran. Restore another backup if you have one. {remedy(folder)}"
            )


class OutdatedIndex(TailraceError):
    """Both the index and the commit log are older than the segments."""


def remove_segment(path: Path) -> None:
    """Remove a segment, and the day, month and year folders that this leaves empty."""
    path.unlink(missing_ok=True)
    for folder in path.parents[:3]:
        if not folder.is_dir() or any(folder.iterdir()):
            break
        folder.rmdir()
