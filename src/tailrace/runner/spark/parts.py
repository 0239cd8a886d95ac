"""Output as a folder of files. Each attempt at a unit writes a draft of its own, and the driver picks the winners."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from secrets import token_hex
from typing import Any

from tailrace.files import make_folders, sync_folder, zstd
from tailrace.remote import AnyPath, RemotePath, remove, writing
from tailrace.runner.spark.parcels import Parcel, Report, to_arrow
from tailrace.runner.spark.stretches import check_shared

_OURS = re.compile(r"part-(\d{10})-\d{6}\.jsonl|_SUCCESS")
_AT_ONCE = 16


@dataclass(frozen=True)
class PartFolder:
    path: AnyPath

    @property
    def _drafts(self) -> AnyPath:
        return self.path / "_drafts"

    def write_drafts(self, parcels: Iterable[Parcel]) -> Iterator[Parcel]:
        """On an executor: take the output out of the parcels."""
        for _, same_unit in groupby(parcels, attrgetter("unit")):
            draft, file = Report(), None
            with ExitStack() as stack:
                for parcel in same_unit:
                    report = Report.unpack(parcel.body)
                    if report.output and not file:
                        check_shared(self._drafts)
                        draft.draft = token_hex(16)
                        file = stack.enter_context(writing(self._drafts / draft.draft))
                    if file:
                        file.write(report.output)
                    draft.written += report.written
                    report.output, report.written = b"", 0
                    yield parcel._replace(body=report.pack())
            yield parcel._replace(page=-1, body=draft.pack())

    def open(self) -> None:
        if isinstance(self.path, Path):
            make_folders(self.path / "_drafts")

    def clear(self, batch: int | None) -> None:
        """Remove the parts of one batch, or of all. Others' files stay."""
        found = (
            [entry.path for entry in self.path.entries()] if isinstance(self.path, RemotePath) else self.path.iterdir()
        )
        for name in sorted(map(attrgetter("name"), found)):  # _SUCCESS first
            if (ours := _OURS.fullmatch(name)) and (batch is None or ours[1] == f"{batch:010}"):
                remove(self.path / name)

    def publish(self, drafts: Sequence[str], batch: int) -> None:
        """The names sort in the order of the output."""
        parts = [self.path / f"part-{batch:010}-{number:06}.jsonl" for number in range(len(drafts))]
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(_move, [self._drafts / name for name in drafts], parts))
        if isinstance(self.path, Path) and drafts:
            sync_folder(self.path)

    def mark_whole(self) -> None:
        (self.path / "_SUCCESS").write_bytes(b"")

    def close(self) -> None:
        remove(self._drafts)


def delivered(parcels: Iterable[Parcel], parts: PartFolder | None) -> Iterator[Any]:
    """The end of the last stage: only what the driver must hear of is left, and it is compressed.

    Spark will copy it half a dozen times, which costs more than that does.
    """
    left = parts.write_drafts(parcels) if parts else parcels
    news = (parcel for parcel in left if Report.unpack(parcel.body) != Report())
    return to_arrow(parcel._replace(body=zstd.compress(parcel.body, 1)) for parcel in news)


def _move(draft: AnyPath, part: AnyPath) -> None:
    if isinstance(draft, Path):
        draft.rename(str(part))
    elif isinstance(part, RemotePath) and draft.scheme == "s3":
        draft.copy(part)
        draft.remove()
    elif isinstance(part, RemotePath):
        draft.rename(part)
