"""The folder that `--state` names on Spark. Everything is in its subfolder `tailrace-spark/`:

checkpoint/   Spark's checkpoint: the source offsets, and each key group's state
ledger.json   the followed input, the key groups, and where the latest micro-batch's output starts
files.json    which files of a followed folder have been taken
lists/        the input splits of those files, which Spark's file source reads
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tailrace.errors import InvalidInput
from tailrace.fs import AnyPath, RemotePath, remove
from tailrace.fs.local import make_folders
from tailrace.stream.local.state import OR_RESET, lock_state, state_format

FORMAT = 1
_LEDGER_NAME = "ledger.json"


class Ledger(msgspec.Struct):
    """What a rerun must know that Spark's checkpoint does not hold."""

    source: str
    shuffle_keys: list[int] = msgspec.field(name="slots")
    format: int = FORMAT
    batch: int = -1
    """The latest micro-batch whose output was begun."""
    starts: dict[str, int] = {}
    """The length of each output file before that batch. A folder of parts has 0."""
    former: set[str] = set()
    """Outputs that only earlier runs wrote to. Their results will not be computed again, so they are never replaced."""


_LEDGER = state_format(Ledger, FORMAT)


@dataclass(frozen=True)
class SparkStateFolder:
    folder: AnyPath

    def url(self, name: str) -> str:
        """A local path gets `file://`, because Spark looks for a plain path on HDFS if it knows of one."""
        return f"file://{self.folder / name}" if isinstance(self.folder, Path) else str(self.folder / name)

    def clear(self) -> None:
        """Finish a reset. The old checkpoint is kept until now, so that its open alerts can be read."""
        remove(self.folder)
        self.make_folders()

    def make_folders(self) -> None:
        lists = self.folder / "lists"
        lists.make_folders() if isinstance(lists, RemotePath) else make_folders(lists, 0o700)

    def read_ledger(self) -> Ledger | None:
        return _LEDGER.read(self.folder / _LEDGER_NAME)

    def write_ledger(self, ledger: Ledger) -> None:
        _LEDGER.write(self.folder / _LEDGER_NAME, ledger)


@contextmanager
def open_state_folder(path: AnyPath, *, reset: bool) -> Iterator[SparkStateFolder]:
    folder = path / "tailrace-spark"
    with ExitStack() as stack:
        if isinstance(path, Path):
            local_state = stack.enter_context(lock_state(path, reset=reset))
            if local_state.manifest.generation and not folder.exists():
                raise InvalidInput(f"{path} holds the state of a run without Spark. Name another folder, {OR_RESET}")
        if reset:
            remove(folder / _LEDGER_NAME)  # first, so that no run resumes from a reset that was killed halfway
        elif (folder / "checkpoint").exists() and not (folder / _LEDGER_NAME).exists():
            raise InvalidInput(f"{folder / _LEDGER_NAME} is missing. Restore the folder, {OR_RESET}")
        state = SparkStateFolder(folder)
        state.make_folders()
        yield state
