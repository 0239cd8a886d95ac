"""Output that executors write. Each task attempt stages its own files, and the driver publishes the winner's."""

import os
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

from tailrace.fs import AnyPath, RemotePath, remove, writing
from tailrace.fs.local import make_folders, sync_folder
from tailrace.records.formats import zstd
from tailrace.stream.spark.blocks import BlockPayload, StreamBlock, to_arrow
from tailrace.stream.spark.splits import check_shared

RESET_PART = "part-0-reset.jsonl"
"""The part with the `resolved` alerts of a reset. Its name sorts before those of all other parts."""
PART_NAME = re.compile(rf"part-(\d{{10}})-\d{{6}}\.jsonl|{re.escape(RESET_PART)}|_SUCCESS")
"""The files in an output folder that a run may replace."""
_PARALLEL_MOVES = 16


@dataclass(frozen=True)
class StagingArea:
    folder: AnyPath
    is_optional: bool = False
    """Whether an executor that cannot write to the folder may send its output through Spark instead."""

    def write(self, blocks: Iterable[StreamBlock]) -> Iterator[StreamBlock]:
        """Move each split's output from its blocks to a staged file, and add a block that names the file."""
        if self.is_optional and not os.access(str(self.folder), os.W_OK):
            yield from blocks
            return
        for _, same_split in groupby(blocks, attrgetter("split")):
            staged, file = BlockPayload(), None
            with ExitStack() as stack:
                for block in same_split:
                    payload = BlockPayload.deserialize(block.body)
                    if payload.output and not file:
                        check_shared(self.folder)
                        staged.staged_file = token_hex(16)
                        file = stack.enter_context(writing(self.folder / staged.staged_file))
                    if file:
                        file.write(payload.output)
                    staged.written += payload.written
                    payload.output, payload.written = b"", 0
                    yield block._replace(body=payload.serialize())
            yield block._replace(page=-1, body=staged.serialize())


def to_driver(blocks: Iterable[StreamBlock], staging: StagingArea | None) -> Iterator[Any]:
    """End the last stage: stage the output, and compress the rest, which Spark copies half a dozen times."""
    rest = staging.write(blocks) if staging else blocks
    non_empty = (block for block in rest if BlockPayload.deserialize(block.body) != BlockPayload())
    return to_arrow(block._replace(body=zstd.compress(block.body, 1)) for block in non_empty)


def staging_beside(output: Path, stack: ExitStack) -> StagingArea | None:
    """Let executors that share an output file's disk avoid sending their output through Spark, which is much slower."""
    hidden = output.with_name(f".{output.name}.tailrace-drafts")
    try:
        remove(hidden)  # left by a run that was killed
        hidden.mkdir(0o700)
        stack.callback(remove, hidden)
        (folder := hidden / token_hex(8)).mkdir()  # random, so an executor that sees it surely shares this disk
    except OSError:
        return None
    return StagingArea(folder, is_optional=True)


class PartFolder:
    """An output folder of `part-BATCH-NUMBER.jsonl` files, whose names sort in the order of the output."""

    def __init__(self, path: AnyPath, stack: ExitStack) -> None:
        self.path = path
        self.staging = StagingArea(path / "_tailrace-drafts")
        if isinstance(self.staging.folder, Path):
            make_folders(self.staging.folder)
        stack.callback(remove, self.staging.folder)

    def clear(self, batch: int | None) -> None:
        """Remove the parts of one batch, or of all batches. Other files stay."""
        folder = self.path
        paths = [entry.path for entry in folder.entries()] if isinstance(folder, RemotePath) else folder.iterdir()
        for name in sorted(map(attrgetter("name"), paths)):  # _SUCCESS first
            if (part := PART_NAME.fullmatch(name)) and (batch is None or part[1] == f"{batch:010}"):
                remove(folder / name)

    def publish(self, staged_files: Sequence[str], batch: int) -> None:
        parts = [self.path / f"part-{batch:010}-{number:06}.jsonl" for number in range(len(staged_files))]
        with ThreadPoolExecutor(_PARALLEL_MOVES) as threads:
            list(threads.map(_move, [self.staging.folder / name for name in staged_files], parts))
        if isinstance(self.path, Path) and parts:
            sync_folder(self.path)

    def write_success_marker(self) -> None:
        (self.path / "_SUCCESS").write_bytes(b"")


def _move(staged: AnyPath, part: AnyPath) -> None:
    if isinstance(staged, Path):
        staged.rename(str(part))
    elif isinstance(part, RemotePath) and staged.scheme == "s3":
        staged.copy(part)
        staged.remove()
    elif isinstance(part, RemotePath):
        staged.rename(part)
