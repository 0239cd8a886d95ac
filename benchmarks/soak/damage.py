"""Damaging one file of a stopped bucket's store, and keeping what the repair reports as lost."""

import json
from collections import defaultdict
from pathlib import Path
from random import Random

from benchmarks.soak.processes import Broken
from tailrace import verify_bucket
from tailrace.store.extents import read_intact
from tailrace.store.journal import STREAM_POSITION
from tailrace.store.reading import open_view

BUCKET = "/orders"
STREAMS = ["records", "raw", "results", "rejects"]
OTHER_FILES = ["index.sqlite", "commits.log", "index.sqlite-wal"]


class Damager:
    def __init__(self, rng: Random) -> None:
        self.lost: defaultdict[str, dict[int, dict]] = defaultdict(dict)
        """The records that a repair has reported lost, by stream and position."""
        self.unprocessed: list[dict] = []
        """The raw records among them that the stream script had not reached."""
        self.last = ""
        """What was last done to which file."""
        self._rng = rng
        self._at_risk: dict[tuple[str, int], dict] = {}
        self._stream_position = 0

    def damage(self, target: str) -> None:
        """Flip a byte of a file, cut it short or delete it. The target is a file's name, or a stream."""
        with open_view(BUCKET) as view:
            path, self._at_risk = view.folder / target, {}
            self._stream_position = int(view.metadata_value(STREAM_POSITION) or 0)
            if target in STREAMS:
                path = Path(self._rng.choice([each.path for each in view.after(target, 0, limit=-1) if each.size]))
                self._at_risk = {(target, at): record for at, record in by_position(target, path).items()}
        if not (path.exists() and path.stat().st_size):  # an orderly stop leaves no write-ahead log
            path = path.with_name("index.sqlite")
        data, way = bytearray(path.read_bytes()), self._rng.choice(["flipped", "flipped", "cut", "deleted"])
        place = self._rng.randrange(len(data))
        data[place] ^= 0xFF
        if way == "deleted":
            path.unlink()
        else:
            path.write_bytes(data[:place] if way == "cut" else data)
        self.last = f"{path} was {way} (byte {place} of {len(data)})"

    def repair(self) -> None:
        for stream, first, count in verify_bucket(BUCKET, repair=True).lost:
            for position in sorted(set(range(first, first + count)) - self.lost[stream].keys()):
                if (record := self._at_risk.get((stream, position))) is None:
                    raise Broken(f"{self.last}, and that cost {stream}@{position}, which was in another file.")
                self.lost[stream][position] = record
                if stream == "raw" and position >= self._stream_position:
                    self.unprocessed.append(record)
        if left := verify_bucket(BUCKET).damage:
            raise Broken(f"{self.last}, and the repair left this: {left[0]}")


def by_position(stream: str, only: Path | None = None) -> dict[int, dict]:
    """The records of a stream, or of one of its files. Damage that no repair has set aside is a failure."""

    def fail(damage: object) -> None:
        raise Broken(f"This damage was not repaired: {damage}")

    with open_view(BUCKET) as view:
        extents = [each for each in view.after(stream, 0, limit=-1) if only in (None, Path(each.path))]
    return {
        position: json.loads(line)
        for extent, data in read_intact(extents, fail)
        for position, line in enumerate(data.splitlines(), extent.first)
    }
