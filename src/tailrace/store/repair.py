"""Setting damage aside, and rebuilding what can be rebuilt. Nothing is deleted, and no record changes its position.

A damaged frame is overwritten with a zstd skippable frame of its size, so every other frame stays where the index has
it, and `zstdcat` reads the segment again.
"""

import struct
from contextlib import closing, suppress
from pathlib import Path

from tailrace.fs.local import make_folders, write_atomically
from tailrace.store import commit_log
from tailrace.store.change import Change
from tailrace.store.damage import count_of
from tailrace.store.extents import Extent, read_frames
from tailrace.store.index import COMMIT_LOG_FILE, INDEX_FILE, Index, IndexDamaged, store_errors
from tailrace.store.names import PRIVATE
from tailrace.store.reading import Segment, StoreView, segment_files
from tailrace.store.rebuilding import index_from_segments
from tailrace.store.recovery import OutdatedIndex, SetAside
from tailrace.store.verification import Verification, unreadable_frames, verify
from tailrace.store.writer import Store, lock_store

_SKIPPABLE_HEADER = struct.Struct("<II")
_SKIPPABLE_MAGIC = 0x184D2A50


def repair(name: str, folder: Path) -> Verification:
    aside = SetAside(folder)
    with store_errors(folder):
        with lock_store(name, folder):
            found = verify(name, folder)
            if any(damage.path.name == INDEX_FILE for damage in found.damage):
                found.repairs += _rebuild_index(folder, aside, trusts_log=True)
        try:
            store = _open_to_write(name)
        except (IndexDamaged, OutdatedIndex) as error:  # faults that only a writer meets
            with lock_store(name, folder):
                found.repairs += _rebuild_index(folder, aside, trusts_log=isinstance(error, IndexDamaged))
            store = _open_to_write(name)
        with closing(store), store.view() as view:
            found.repairs += [notice for notice in store.notices if isinstance(notice, str)]
            damaged = {damage.path for damage in found.damage}
            for segment in view.segments():
                if segment.path in damaged:
                    found.repairs += _repair_segment(store, view, segment, aside)
            found.lost = view.lost_records()
            store.notices[:] = [*(damage.describe() for damage in found.damage), *found.repairs]
    return found


def _open_to_write(name: str) -> Store:
    store = Store(name)
    try:
        store.commit(Change())
    except BaseException:
        store.close()
        raise
    return store


def _rebuild_index(folder: Path, aside: SetAside, *, trusts_log: bool) -> list[str]:
    path, index = folder / INDEX_FILE, commit_log.replay(folder) if trusts_log else None
    stale = [folder / f"{INDEX_FILE}{suffix}" for suffix in ("-wal", "-shm", "-journal")]
    if index and (not commit_log.read_state(folder).fault or _lists_every_byte(folder, index)):
        notes = [f"Rebuilt {path} from {COMMIT_LOG_FILE}, with all its positions, cursors, offsets and state."]
    else:
        index, notes = index_from_segments(folder, aside)
        stale.append(folder / COMMIT_LOG_FILE)
    with closing(index):
        if path.exists():
            notes.append(f"The old index was set aside in {aside.copy(path)}.")
        for file in filter(Path.exists, stale):
            aside.move(file)
        write_atomically(path, index.serialize())
    return notes


def _lists_every_byte(folder: Path, index: Index) -> bool:
    sizes = {segment.path: segment.size for segment in StoreView(folder, index).segments()}
    return all(path.stat().st_size <= sizes.get(path, 0) for path in segment_files(folder))


def _repair_segment(store: Store, view: StoreView, segment: Segment, aside: SetAside) -> list[str]:
    unreadable = dict(unreadable_frames(view, segment))
    if not (damaged := [extent for extent, damage in unreadable.items() if damage]):
        return []
    notes, data = [], bytearray()
    if segment.path.exists():
        notes.append(f"Set the damaged {segment.path} aside in {aside.copy(segment.path)}.")
        data += segment.path.read_bytes()[: segment.size]
    data += bytes(segment.size - len(data))

    twin, lost = _twin_of(view, segment), []
    for extent in damaged:
        if (frame := _frame_of_twin(twin, extent) if twin else None) is None:
            frame = _SKIPPABLE_HEADER.pack(_SKIPPABLE_MAGIC, extent.size - _SKIPPABLE_HEADER.size)
            lost.append(extent)
        data[extent.start : extent.start + extent.size] = frame.ljust(extent.size, b"\0")
    _fill_earlier_gaps(data, view.extents_of(segment))
    make_folders(segment.path.parent, PRIVATE)
    write_atomically(segment.path, bytes(data))
    store.mark_lost(segment, lost)

    if twin and (restored := sum(extent.records for extent in damaged if extent not in lost)):
        notes.append(f"Restored {count_of(restored)} of {segment.path} from {twin.path}.")
    if lost:
        count = count_of(sum(extent.records for extent in lost))
        notes.append(f"{segment.path} now lacks {count}, which readers skip.{_advice(segment, twin)}")
    return notes


def _fill_earlier_gaps(data: bytearray, extents: list[Extent]) -> None:
    """The skippable frames of an earlier repair may have been damaged too."""
    extents = sorted(extents, key=lambda extent: extent.start)
    for extent, end in zip(extents, [*(extent.start for extent in extents[1:]), len(data)], strict=True):
        if not extent.size:
            _SKIPPABLE_HEADER.pack_into(
                data, extent.start, _SKIPPABLE_MAGIC, end - extent.start - _SKIPPABLE_HEADER.size
            )


def _twin_of(view: StoreView, segment: Segment) -> Segment | None:
    """In a bucket without a script, each raw segment has a records segment with the same bytes."""

    def frames(of: Segment) -> list[tuple[int, int, int]]:
        return [(extent.start, extent.records, extent.arrival_ms) for extent in view.extents_of(of)]

    shared = view.shared_segments()
    others = (other for other in shared if other.stream != segment.stream and other.size == segment.size)
    is_shared = any(each.id == segment.id for each in shared)
    return next((other for other in others if is_shared and frames(other) == frames(segment)), None)


def _frame_of_twin(twin: Segment, extent: Extent) -> bytes | None:
    data = read_frames(extent._replace(path=str(twin.path)))
    if isinstance(data, bytes) and data.count(b"\n") == extent.records:
        with suppress(OSError), twin.path.open("rb") as file:
            file.seek(extent.start)
            return file.read(extent.size)
    return None


def _advice(segment: Segment, twin: Segment | None) -> str:
    if segment.is_derived and not twin:
        command = f"tailrace replay FILE --date {segment.arrival_day}"
        return f" To rebuild them from the raw input, run: {command} (add --send if an output has skipped them)"
    return ""
