"""The folder that `--state` names. All of it is below `tailrace-spark/`:

checkpoint/   Spark's: what has been read, and each key group's state
ledger.json   what is followed, the key groups, and where the latest micro-batch's output starts
files.json    which files of a followed folder have been taken
lists/        those files again, for Spark to take in
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from tailrace.errors import InvalidInput
from tailrace.fs import AnyPath, RemotePath, remove, writing
from tailrace.fs.local import make_folders
from tailrace.stream.local.state import StateFolder

FORMAT = 1
LEDGER = "ledger.json"
AFRESH = "or start afresh with --reset-state."

T = TypeVar("T")


class Ledger(msgspec.Struct):
    source: str
    slots: list[int]
    format: int = FORMAT
    batch: int = -1
    starts: dict[str, int] = {}
    """How long each output file was before that batch. A folder of parts has 0."""
    former: set[str] = set()
    """The outputs of earlier runs that are not in `starts`. They hold results which will not come again."""


class _Versioned(msgspec.Struct):
    format: int = FORMAT


@dataclass(frozen=True)
class Saved:
    folder: AnyPath

    def url(self, name: str) -> str:
        """Spark would look for a plain path on HDFS, if it knows of one."""
        return f"file://{self.folder / name}" if isinstance(self.folder, Path) else str(self.folder / name)

    def make_folder(self, name: str) -> None:
        path = self.folder / name
        path.make_folders() if isinstance(path, RemotePath) else make_folders(path, 0o700)

    def read(self, name: str, kind: type[T]) -> T | None:
        if not (path := self.folder / name).exists():
            return None
        data = path.read_bytes()
        try:
            if msgspec.json.decode(data, type=_Versioned).format > FORMAT:
                raise InvalidInput(f"{self.folder.parent} was written by a later Tailrace. Upgrade to use it.")
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError:
            raise InvalidInput(f"{path} is damaged. Restore the folder, {AFRESH}") from None

    def write(self, name: str, content: object) -> None:
        with writing(self.folder / name) as file:
            file.write(content if isinstance(content, bytes) else msgspec.json.encode(content))


@contextmanager
def open_saved(state: AnyPath, *, reset: bool) -> Iterator[Saved]:
    saved = Saved(state / "tailrace-spark")
    with ExitStack() as stack:
        if isinstance(state, Path):
            embedded = StateFolder(state, reset=reset)  # which holds the folder's lock
            stack.callback(embedded.close)
            if embedded.manifest.generation and not saved.folder.exists():
                raise InvalidInput(f"{state} holds the state of a run without Spark. Name another folder, {AFRESH}")
        if reset:
            remove(saved.folder / LEDGER)  # first, so that a reset that is killed leaves nothing to go on from
            remove(saved.folder)
        elif (saved.folder / "checkpoint").exists() and not (saved.folder / LEDGER).exists():
            raise InvalidInput(f"{saved.folder / LEDGER} is missing. Restore the folder, {AFRESH}")
        saved.make_folder("lists")
        yield saved
