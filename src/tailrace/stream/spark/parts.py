"""Output as a folder of files, which executors write as drafts and the driver names."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from tailrace.fs import AnyPath, RemotePath, remove
from tailrace.fs.local import make_folders, sync_folder

_OURS = re.compile(r"part-(\d{10})-\d{6}\.jsonl|_SUCCESS")
_AT_ONCE = 16


def is_part(name: str) -> bool:
    return bool(_OURS.fullmatch(name))


@dataclass(frozen=True)
class PartFolder:
    path: AnyPath

    @property
    def drafts(self) -> AnyPath:
        return self.path / "_tailrace-drafts"

    def open(self) -> None:
        if isinstance(drafts := self.drafts, Path):
            make_folders(drafts)

    def clear(self, batch: int | None) -> None:
        """Remove the parts of one batch, or of all. Others' files stay."""
        found = (
            [entry.path for entry in self.path.entries()] if isinstance(self.path, RemotePath) else self.path.iterdir()
        )
        for name in sorted(map(attrgetter("name"), found)):  # _SUCCESS first
            if (ours := _OURS.fullmatch(name)) and (batch is None or ours[1] == f"{batch:010}"):
                remove(self.path / name)

    def publish(self, names: Sequence[str], batch: int) -> None:
        """The names sort in the order of the output."""
        parts = [self.path / f"part-{batch:010}-{number:06}.jsonl" for number in range(len(names))]
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(_move, [self.drafts / name for name in names], parts))
        if isinstance(self.path, Path) and names:
            sync_folder(self.path)

    def mark_whole(self) -> None:
        (self.path / "_SUCCESS").write_bytes(b"")

    def close(self) -> None:
        remove(self.drafts)


def _move(draft: AnyPath, part: AnyPath) -> None:
    if isinstance(draft, Path):
        draft.rename(str(part))
    elif isinstance(part, RemotePath) and draft.scheme == "s3":
        draft.copy(part)
        draft.remove()
    elif isinstance(part, RemotePath):
        draft.rename(part)
