"""Files that scripts move into `import/ready/`. Each is claimed by a rename, read once, and then removed.

A sandboxed script can do anything inside `import/`, even swap `ready/` for a link. So no link is followed, and a file
is judged only once it has been moved to `dropped/`, out of the script's reach.
"""

import asyncio
import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from tailrace.fs import AnyPath
from tailrace.fs.local import make_folders, sync_file, sync_folder
from tailrace.harvest.claims import ClaimReader, source_name
from tailrace.processes.tree import remove_tree
from tailrace.records.settings import ReadSettings
from tailrace.store.health import NO_HEALTH, PartHealth
from tailrace.store.journal import Journal
from tailrace.store.names import PRIVATE

_POLL_INTERVAL_S = 1.0
MAX_CLAIM_FILES = 256


class DropFolder:
    """The drop folder of one bucket, which owns it."""

    def __init__(
        self, journal: Journal, settings: ReadSettings, names: tuple[str, ...], report_failure: Callable[[str], None]
    ) -> None:
        self.bucket_folder: AnyPath = journal.store.folder.parent
        """Where scripts find `managed_bucket/import/`."""
        self.health: PartHealth = NO_HEALTH
        """Where an outage of `import_root` is raised. The running bucket sets it."""
        self._journal = journal
        self._claim_reader = ClaimReader(journal, settings, names, report_failure)
        self._report_failure = report_failure
        shared, own = journal.store.folder / "import", journal.store.folder / "dropped"
        self._ready, self._claimed, self._failed = str(shared / "ready"), own / "claimed", own / "failed"
        make_folders(self._claimed, PRIVATE)
        make_folders(shared, PRIVATE)
        shared.chmod(PRIVATE)
        for path in (shared / "temp", shared / "ready"):
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
                make_folders(path, PRIVATE)
        self._sources: set[str] = set()
        self._woken = asyncio.Event()
        self._is_finishing = False
        self._register_claimed()

    async def open(self) -> None:
        """Called before scripts start. A local folder is ready already."""

    async def close(self) -> None:
        """Called after scripts and `run` have ended."""

    def waiting(self) -> list[str]:
        """List the files that are ready. Tools such as rsync give unfinished files hidden names."""
        try:
            with self._opened_ready() as ready, os.scandir(ready) as entries:
                files = [each for each in entries if each.name[0] != "." and not each.is_dir(follow_symlinks=False)]
                return [file.name for file in files if not _is_being_written(file, ready)]
        except OSError:
            return []

    @contextmanager
    def _opened_ready(self) -> Iterator[int]:
        descriptor = os.open(self._ready, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def wake(self) -> None:
        self._woken.set()

    def poll(self) -> None:
        if not self._woken.is_set() and self.waiting():  # a backlog is not listed again each second
            self.wake()

    def finish(self) -> None:
        """Let `run` return, once it has read what is there."""
        self._is_finishing = True
        self.wake()

    async def run(self) -> None:
        while True:
            is_last = self._is_finishing
            self._woken.clear()
            await self._read_claimed()
            await self._read_waiting()
            if is_last:
                return
            await self._wait()

    async def _read_waiting(self) -> None:
        while names := sorted(self.waiting()):
            self._register_sources(names)
            for start in range(0, len(names), MAX_CLAIM_FILES):
                await self._journal.run_with_retry(partial(self._claim, names[start : start + MAX_CLAIM_FILES]))
                await self._read_claimed()

    async def _wait(self) -> None:
        await self._woken.wait()

    def _register_claimed(self) -> None:
        self._register_sources([*(path.name for path in self._claimed.glob("*/*")), *self.waiting()])

    def _register_sources(self, names: list[str]) -> None:
        """Make files the stream's sources. Unread ones hold the watermark back, and the last ones stay on as idle."""
        if names:
            for source in self._sources:
                self._journal.sources.pop(source, None)
            self._sources = set(map(source_name, names))
            self._journal.sources.update(dict.fromkeys(self._sources, 0))
            self._journal.notify()

    def _claim(self, names: list[str]) -> None:
        folder = self._claimed / claim_name()
        make_folders(folder, PRIVATE)
        with self._opened_ready() as ready:
            for name in names:
                with suppress(FileNotFoundError):
                    os.rename(name, folder / name, src_dir_fd=ready)
            sync_folder(folder)
            sync_file(ready)

    async def _read_claimed(self) -> None:
        for folder in sorted(self._claimed.iterdir()):
            keys = await self._claim_reader.read(folder.name, sorted(folder.iterdir()), self._failed)
            remove_tree(folder)
            sync_folder(self._claimed)  # before the progress goes, or after a power cut the files could be read again
            await self._journal.add([], dict.fromkeys(keys))


def claim_name() -> str:
    """A claim's folder is never used twice, so a later file of the same name is another file."""
    return f"{time.time_ns()}-{os.urandom(4).hex()}"


async def poll_drop_folders(folders: Callable[[], Iterable[DropFolder]]) -> None:
    """Poll the folders of all buckets on one timer, since hundreds of timers would cost more than the polling."""
    while True:
        await asyncio.sleep(_POLL_INTERVAL_S)
        for folder in folders():
            folder.poll()


def _is_being_written(file: os.DirEntry[str], folder: int) -> bool:
    """People do write straight into `ready/`. Linux refuses a read lease on a file that is open for writing."""
    if sys.platform != "linux" or not file.is_file(follow_symlinks=False):
        return False
    with suppress(OSError), ExitStack() as cleanup:
        descriptor = os.open(file.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        cleanup.callback(os.close, descriptor)
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease sends SIGIO otherwise, which kills
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            return True
    return False
