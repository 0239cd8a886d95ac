"""The part of a file that one task reads."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, parse_path
from tailrace.fs.local import DamagedFile, open_input
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.reader import Reader, ReadOptions
from tailrace.records.splits import split_file

_NOT_SHARED = "An executor cannot see {}. A local path must be the same on every machine; else use hdfs:// or s3://."


class Stretch(msgspec.Struct, frozen=True):
    unit: str
    source: str
    """What messages call the file."""
    place: str
    start: int = 0
    stop: int | None = None
    """`None` for a file that is read whole."""
    is_last: bool = False
    """Of several."""


def stretches_of(
    files: Iterable[tuple[str, AnyPath, int]], options: ReadOptions, size: int, prefix: str = ""
) -> list[Stretch]:
    """Cut files, each given as its name, path and size. The units sort in the order of the input."""
    stretches: list[Stretch] = []
    for name, path, length in files:
        spans = (length > size and split_file(path, options, size)) or []
        edges: list[tuple[int, int | None, bool]] = [(span.start, span.stop, span is spans[-1]) for span in spans]
        for start, stop, is_last in edges or [(0, None, False)]:
            stretches.append(Stretch(f"{prefix}{len(stretches):09}", name, str(path), start, stop, is_last))
    return stretches


def check_shared(folder: AnyPath) -> None:
    if isinstance(folder, Path) and not folder.is_dir():
        raise TailraceError(_NOT_SHARED.format(folder))


class StretchReader:
    """Gives the same pieces each time, so that a later stage can find a record by its piece."""

    def __init__(self, stretch: Stretch, options: ReadOptions, piece_bytes: int) -> None:
        self._stretch, self._piece_bytes = stretch, piece_bytes
        self._reader = Reader(stretch.source, options)
        self.failures: list[str] = []
        self.line_shift = -1 if stretch.start == 0 and stretch.stop else 0

    def __iter__(self) -> Iterator[Batch | Chunk]:
        """Trouble with the file is a failure. Trouble with its server is raised, so that Spark tries again."""
        if self._stretch.start:
            # What a file's first line may mean, such as another encoding, this one must not. So it is line 2.
            self._reader.feed(b"\n")
        for block in self._blocks():
            try:
                yield from self._reader.feed(block) if block else self._reader.finish()
            except TailraceError as error:
                self.failures.append(str(error))
                return

    def _blocks(self) -> Iterator[bytes]:
        """The last is empty, unless the file cannot be read to its end."""
        path, name = parse_path(self._stretch.place), self._stretch.source
        try:
            yield from self._whole(path) if self._stretch.stop is None else self._between(path, self._stretch.stop)
            yield b""
        except DamagedFile as damage:
            self.failures.append(name + str(damage).removeprefix(str(path)))
        except FileNotFoundError:
            check_shared(path.parent)
            self.failures.append(f"{name}: the file was removed before it was read.")

    def _whole(self, path: AnyPath) -> Iterator[bytes]:
        with open_input(path) as file:
            yield from iter(lambda: file.read(BATCH_BYTES), b"")

    def _between(self, path: AnyPath, stop: int) -> Iterator[bytes]:
        with path.open("rb") as file:
            file.seek(self._stretch.start)
            for start in range(self._stretch.start, stop, self._piece_bytes):
                block = file.read(size := min(self._piece_bytes, stop - start))
                if len(block) < size:
                    raise DamagedFile(f"{path}: the file was cut short while it was being read.")
                self.line_shift += block.count(b"\n")
                yield block
