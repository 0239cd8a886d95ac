"""The last resort: an index made from the segments alone, when the commit log is gone too.

Segments hold records and nothing else. So the new index has every intact record once, but it knows neither the
positions that the records had, nor how far the script and the outputs had got.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from hashlib import blake2b
from pathlib import Path

from tailrace.clock import DAY_MS, day_of, now_ms
from tailrace.errors import TailraceError
from tailrace.fs.local import write_atomically
from tailrace.records.formats import zstd
from tailrace.store.change import STREAM_POSITION, Change
from tailrace.store.epochs import renamed_epochs
from tailrace.store.extents import ZSTD_MAGIC, encode_line_numbers
from tailrace.store.index import INDEX_FILE, Index, blank_index, checksum, connect, format_version
from tailrace.store.reading import segment_files
from tailrace.store.recovery import SetAside
from tailrace.store.writer import record

_CURSOR_PREFIXES = ("input/", "harvest/", "drop/")
_SOURCE = "rebuilt"


@dataclass
class _Found:
    path: Path
    frames: list[tuple[int, int]]
    """The size and the number of records of each frame."""
    digest: bytes
    modified_ms: int
    has_gaps: bool

    @property
    def id(self) -> int:
        return int(self.path.name.partition(".")[0])

    @property
    def stream(self) -> str:
        return self.path.parents[3].name

    @property
    def day(self) -> str:
        return "-".join(self.path.parts[-4:-1])


def index_from_segments(folder: Path, aside: SetAside) -> tuple[Index, list[str]]:
    """Build an index in memory. Also returns what was done, and what could not be rebuilt."""
    notes: list[str] = []
    paths = [path for path in segment_files(folder) if path.name.partition(".")[0].isdecimal()]
    scanned = sorted((_scan(path, aside, notes) for path in paths), key=lambda found: found.id)
    segments = _without_compacted_copies([found for found in scanned if found.frames], aside, notes)

    # If any record is gone, nobody knows how many positions were used. No stream has had a million records a second.
    is_complete = [found.id for found in segments if not found.has_gaps] == list(range(1, len(scanned) + 1))
    start = 0 if is_complete else now_ms() * 1000
    index, ends = blank_index(), Counter(dict.fromkeys((found.stream for found in segments), start))
    raw = [found for found in segments if found.stream == "raw"]
    for found in segments:
        ends[found.stream] = _insert(index, found, ends[found.stream], _arrival_ms(found, raw))
    cursors = _readable_cursors(folder)
    metadata = {**cursors, **renamed_epochs(), STREAM_POSITION: b"%d" % ends["raw"]}
    record(index, Change(metadata=metadata), ends)

    days = f"{min(each.day for each in raw)}..{max(each.day for each in raw)}" if raw else "DAYS"
    notes += [
        f"Rebuilt {folder / INDEX_FILE} from {len(segments):,} segments alone, as there is no whole commit log.",
        f"The records have new ids{'' if is_complete else f', and positions and totals now count from {start:,}'}.",
        "The script's state, the dedupe keys, and the records' sources and exact arrival times cannot be rebuilt.",
        "Nor can the offsets, so all stored input counts as processed and delivered, and an archive gets new copies. "
        f"If the bucket was behind, run: tailrace replay FILE --date {days} --send",
        f"{len(cursors):,} cursors were saved from the old index."
        if cursors
        else "The cursors cannot be rebuilt either. Inputs and scripts start afresh, and may store records again.",
    ]
    return index, notes


def _scan(path: Path, aside: SetAside, notes: list[str]) -> _Found:
    """Read a segment's frames. If the file has anything else, it is set aside, and only its intact frames stay."""
    data, digest, frames, kept = path.read_bytes(), blake2b(), [], []
    modified_ms = path.stat().st_mtime_ns // 1_000_000
    for frame, lines in _intact_frames(data):
        digest.update(lines)
        frames.append((len(frame), lines.count(b"\n")))
        kept.append(frame)
    if skipped := len(data) - sum(map(len, kept)):
        target = aside.copy(path) if kept else aside.move(path)
        notes.append(f"{path} had {skipped:,} bytes that are no intact frame, and was set aside in {target}.")
        if kept:
            write_atomically(path, b"".join(kept))
    return _Found(path, frames, digest.digest(), modified_ms, has_gaps=skipped > 0)


def _intact_frames(data: bytes) -> Iterator[tuple[memoryview, bytes]]:
    start, view = 0, memoryview(data)
    while (start := data.find(ZSTD_MAGIC, start)) >= 0:
        try:
            frame = view[start : start + zstd.get_frame_size(view[start:])]
            lines = zstd.decompress(frame)
        except zstd.ZstdError:
            start += 1
        else:
            start += len(frame)
            if lines.endswith(b"\n"):
                yield frame, lines


def _without_compacted_copies(segments: list[_Found], aside: SetAside, notes: list[str]) -> list[_Found]:
    """A crash can leave a segment beside its copy, which has a later number and the same lines in fewer frames."""
    kept, originals = [], dict[tuple[Path, bytes], _Found]()
    for found in segments:
        original = originals.setdefault((found.path.parent, found.digest), found)
        if len(found.frames) < len(original.frames):
            notes.append(
                f"{found.path} is a copy of {original.path.name}, and was set aside in {aside.move(found.path)}."
            )
        else:
            kept.append(found)
    return kept


def _arrival_ms(found: _Found, raw: list[_Found]) -> int:
    """Records and results may be filed under any day. They get the day of the last raw input before them."""
    day = found.day
    if found.stream in ("records", "results") and raw:
        twins = [each.day for each in raw if (each.digest, each.day) == (found.digest, day)]
        earlier = [each.day for each in raw if each.day <= day_of(found.modified_ms)]
        day = max(twins or earlier or [raw[0].day])
    midnight_ms = int(datetime.combine(date.fromisoformat(day), time(), UTC).timestamp()) * 1000
    return min(max(found.modified_ms, midnight_ms), midnight_ms + DAY_MS - 1)


def _insert(index: Index, found: _Found, position: int, arrival_ms: int) -> int:
    """List a segment as sealed, and its records as muted, so that no output repeats them. Returns the next position."""
    start, is_raw = 0, found.stream == "raw"
    for size, records in found.frames:
        lines = encode_line_numbers(range(1, records + 1)) if is_raw else b""
        index.execute(
            "INSERT INTO extents (stream, first, records, segment, start, size, source, lines, arrival_ms, is_muted) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 1)",
            (found.stream, position, records, found.id, start, size, _SOURCE * is_raw, lines, arrival_ms),
        )
        start, position = start + size, position + records
    index.execute(
        "INSERT INTO segments (id, stream, day, arrival_day, is_derived, size, last_arrival_ms, "
        "is_sealed, written_day) VALUES (?, ?, ?, ?, ?, ?, ?, 1, '')",
        (
            found.id,
            found.stream,
            found.day,
            day_of(arrival_ms),
            found.stream in ("records", "results"),
            start,
            arrival_ms,
        ),
    )
    return position


def _readable_cursors(folder: Path) -> dict[str, bytes]:
    cursors = {}
    with suppress(TailraceError, sqlite3.Error, UnicodeDecodeError), closing(connect(folder)) as index:
        has_checksums = format_version(index) >= 3
        for name, value, *expected in index.execute("SELECT * FROM marks"):
            found = checksum(name, value)
            if found >= 0 and name.startswith(_CURSOR_PREFIXES) and (not has_checksums or [found] == expected):
                cursors[name] = value
    return cursors
