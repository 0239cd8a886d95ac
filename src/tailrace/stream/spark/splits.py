"""Input splits as Spark tasks get them: numbered in input order, listed as JSON, and read on an executor."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, parse_path
from tailrace.fs.local import DamagedFile
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.reader import Reader, ReadOptions
from tailrace.records.splits import InputSplit, read_blocks, split_file

_NOT_SHARED = "An executor cannot see {}. A local path must be the same on every machine; else use hdfs:// or s3://."


def plan_splits(
    files: Iterable[tuple[str, AnyPath, int]], options: ReadOptions, size: int, prefix: str = ""
) -> list[InputSplit]:
    """Cut files, each given as (name, path, size), into splits whose ids sort in the order of the input."""
    planned: list[InputSplit] = []
    for name, path, length in files:
        splits = (length > size and split_file(path, options, size)) or [InputSplit(str(path))]
        for split in splits:
            id, is_last = f"{prefix}{len(planned):09}", split is splits[-1] and not split.is_whole_file
            planned.append(msgspec.structs.replace(split, id=id, source=name, is_last=is_last))
    return planned


def decode_split(line: str | bytes) -> InputSplit:
    """Decode a line of a stored list of splits. Older lists have a null `stop` for a whole file."""
    fields = msgspec.json.decode(line)
    return msgspec.convert(fields | {"stop": fields["stop"] or 0}, InputSplit)


def check_shared(folder: AnyPath) -> None:
    if isinstance(folder, Path) and not folder.is_dir():
        raise TailraceError(_NOT_SHARED.format(folder))


class SplitReader:
    """Reads a split into the same chunks each time, so that a later stage can find a record by its chunk's number."""

    def __init__(self, split: InputSplit, options: ReadOptions, chunk_bytes: int) -> None:
        self._split = split
        self._chunk_bytes = BATCH_BYTES if split.is_whole_file else chunk_bytes
        self._reader = Reader(split.source, options)
        self.failures: list[str] = []
        self.line_shift = 0
        """What this split adds to the line numbers of its file's later splits."""

    def __iter__(self) -> Iterator[Batch | Chunk]:
        """A bad file is added to `failures`. An error of the file's server is raised, so that Spark tries again."""
        if self._split.start:
            self._reader.start_mid_file()
        for block in self._blocks():
            try:
                yield from self._reader.feed(block) if block else self._reader.finish()
            except TailraceError as error:
                self.failures.append(str(error))
                return

    def _blocks(self) -> Iterator[bytes]:
        """Yield the split's bytes, and then an empty block if all of them could be read."""
        split, path = self._split, parse_path(self._split.path)
        try:
            for block in read_blocks(split, self._chunk_bytes, path):
                self.line_shift += 0 if split.is_whole_file else block.count(b"\n")
                yield block
            yield b""
        except DamagedFile as damage:
            self.failures.append(split.source + str(damage).removeprefix(str(path)))
        except FileNotFoundError:
            check_shared(path.parent)
            self.failures.append(f"{split.source}: the file was removed before it was read.")
