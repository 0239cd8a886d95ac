"""Files that scripts move into `import/ready/`. Each is claimed by a rename, read once, and then removed.

A sandboxed script can do anything inside `import/`, even swap `ready/` for a link. So no link is followed, and a file
is judged only once it has been moved to `dropped/`, out of the script's reach.
"""

import asyncio
import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import methodcaller
from pathlib import Path
from urllib.parse import quote

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.fs.local import make_folders, sync_folder
from tailrace.processes.tree import remove_tree
from tailrace.records.batch import BATCH_BYTES, MAX_REJECT_TEXT, Batch, Reject
from tailrace.records.formats import is_compressed, open_input
from tailrace.records.reader import Reader, decode
from tailrace.records.settings import ReadSettings
from tailrace.store.journal import Journal
from tailrace.store.names import PRIVATE

SUBSYSTEM = "DropFolder"
_KEY_PREFIX = "drop/"
_POLL_INTERVAL_S = 1.0
MAX_CLAIM_FILES = 256
_SMALL_BYTES = 64 << 10


class _Progress(msgspec.Struct):
    """How far a claimed file is committed."""

    offset: int = 0
    reader: bytes | None = None
    is_done: bool = False
    is_damaged: bool = False
    """Whether the file moves to `failed/` in the end, in place of being removed."""


class DropFolder:
    """The drop folder of one bucket, which owns it."""

    def __init__(
        self, journal: Journal, settings: ReadSettings, names: tuple[str, ...], report_failure: Callable[[str], None]
    ) -> None:
        self.bucket_folder: AnyPath = journal.store.folder.parent
        """Where scripts find `managed_bucket/import/`."""
        self._journal = journal
        self._settings = settings
        self._options = settings.read_options(names)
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
            self._sources = set(map(_source, names))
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
            os.fsync(ready)

    async def _read_claimed(self) -> None:
        for folder in sorted(self._claimed.iterdir()):
            prefix = f"{_KEY_PREFIX}{folder.name}/"
            saved = await self._journal.read(methodcaller("metadata", prefix))
            keys = {path: prefix + quote(os.fsencode(path.name)) for path in sorted(folder.iterdir())}
            small = await asyncio.to_thread(_small_files, list(keys))
            for path, key in keys.items():
                progress = msgspec.msgpack.decode(saved[key], type=_Progress) if key in saved else _Progress()
                if not progress.is_done:
                    await self._read(path, key, progress, None if progress.offset else small.get(path))
                self._journal.sources[_source(path.name)] = None
                if progress.is_damaged:
                    await self._journal.sync()
                    make_folders(self._failed / folder.name, PRIVATE)
                    path.rename(self._failed / folder.name / path.name)
            await self._journal.sync()
            remove_tree(folder)
            sync_folder(self._claimed)  # before the progress goes, or after a power cut the files could be read again
            await self._journal.add([], dict.fromkeys(keys.values()))

    async def _read(self, path: Path, key: str, progress: _Progress, content: bytes | None) -> None:
        source = _source(path.name)
        reader = Reader(source, self._options, progress.reader)
        try:
            if content is None:
                await self._read_in_steps(path, key, progress, reader)
            last = [*(reader.read(content) if content else ()), *map(decode, reader.finish())]
        except (TailraceError, OSError) as error:
            stored = "What came before the error is stored" if progress.offset else "Nothing of it is stored"
            cause = f"{str(error).replace(str(path), source).rstrip('.')}. {stored}, and it is kept in {self._failed}."
            last, progress.is_damaged = [Batch(source, b"", [], [Reject(cause, source, None, "")])], True
            self._journal.log("ERROR", SUBSYSTEM, cause)
            self._report_failure(cause)
        progress.is_done, progress.reader = True, None
        await self._store(last, key, progress)

    async def _store(self, batches: list[Batch], key: str, progress: _Progress) -> None:
        """Commit records with the file's progress. A file is kept if a reject could not hold all of its text."""
        texts = (reject.text for batch in batches for reject in batch.rejects)
        if not progress.is_damaged and any(len(text.encode()) >= MAX_REJECT_TEXT for text in texts):
            progress.is_damaged = True
            kept = f"{batches[0].source} has a reject that is too long to store whole, so it is kept in {self._failed}."
            self._journal.log("WARN", SUBSYSTEM, kept)
        entry = {key: msgspec.msgpack.encode(progress)}
        await self._journal.add(batches, entry, source_field=self._settings.source_field)

    async def _read_in_steps(self, path: Path, key: str, progress: _Progress, reader: Reader) -> None:
        if not stat.S_ISREG(path.lstat().st_mode):
            raise TailraceError(f"{path} is not a plain file, but a link, a pipe or the like.")
        if not progress.offset and is_compressed(path):
            await asyncio.to_thread(_verify, path)
        with open_input(path) as file:
            await asyncio.to_thread(file.seek, progress.offset)
            while data := await asyncio.to_thread(file.read, BATCH_BYTES):
                batches = reader.read(data)
                progress.offset, progress.reader = progress.offset + len(data), reader.save()
                await self._store(batches, key, progress)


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


def _small_files(paths: list[Path]) -> dict[Path, bytes]:
    """Read all the small files in one call, to save a thread switch for each. `_read` will meet any error again."""
    contents = {}
    for path in paths:
        with suppress(TailraceError, OSError):
            if stat.S_ISREG((status := path.lstat()).st_mode) and status.st_size < _SMALL_BYTES:
                with open_input(path) as file:
                    if len(content := file.read(_SMALL_BYTES)) < _SMALL_BYTES and not file.read(1):
                        contents[path] = content
    return contents


def _verify(path: Path) -> None:
    """Read a compressed file to its end, where damage shows. If none of it is stored, a good copy repeats nothing."""
    with open_input(path) as file:
        while file.read(BATCH_BYTES):
            pass


def _source(name: str) -> str:
    return f"ready/{os.fsencode(name).decode(errors='replace')}"
