"""Reading the files that a drop folder has claimed, and setting aside those that cannot be read."""

import asyncio
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import methodcaller
from pathlib import Path
from urllib.parse import quote

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, remove
from tailrace.fs.filesystem import StorageUnavailable
from tailrace.fs.local import make_folders
from tailrace.harvest.containers import detect_container, member_blocks
from tailrace.records.batch import BATCH_BYTES, MAX_REJECT_TEXT, Batch, Reject
from tailrace.records.formats import is_compressed, open_input, peek
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.redaction.files import write_redacted
from tailrace.records.settings import ReadSettings
from tailrace.store.journal import Journal
from tailrace.store.names import PRIVATE

SUBSYSTEM = "DropFolder"
_KEY_PREFIX = "drop/"
_SMALL_BYTES = 64 << 10


class _Progress(msgspec.Struct):
    """How far a claimed file is committed. It holds none of the file's text, which may not be redacted yet."""

    offset: int = 0
    is_done: bool = False
    is_damaged: bool = False
    """Whether the file moves to `failed/` in the end, in place of being removed."""


class ClaimReader:
    """Stores the records of claimed files, each exactly once. The drop folder owns it."""

    def __init__(
        self, journal: Journal, settings: ReadSettings, names: tuple[str, ...], report_failure: Callable[[str], None]
    ) -> None:
        self._journal = journal
        self._source_field = settings.source_field
        self._options = settings.read_options(names)
        self._report_failure = report_failure

    async def read(self, claim: str, paths: Sequence[AnyPath], failed: AnyPath) -> list[str]:
        """Return once the records are durable, with the keys of the progress, to be deleted after the files."""
        prefix = f"{_KEY_PREFIX}{claim}/"
        saved = await self._journal.read(methodcaller("metadata", prefix))
        keys = {path: prefix + quote(os.fsencode(path.name)) for path in paths}
        small = await asyncio.to_thread(_small_files, [path for path in paths if isinstance(path, Path)])
        for path, key in keys.items():
            progress = msgspec.msgpack.decode(saved[key], type=_Progress) if key in saved else _Progress()
            if not progress.is_done:
                await self._read(path, key, progress, None if progress.offset else small.get(path), failed)
            self._journal.sources[source_name(path.name)] = None
            if progress.is_damaged:
                await self._journal.sync()
                if warning := await asyncio.to_thread(self._set_aside, path, failed / claim):
                    self._journal.log("WARN", SUBSYSTEM, warning)
        await self._journal.sync()
        return list(keys.values())

    async def _read(self, path: AnyPath, key: str, progress: _Progress, content: bytes | None, failed: AnyPath) -> None:
        source = source_name(path.name)
        reader = Reader(source, self._options)
        try:
            if content is None and await asyncio.to_thread(_is_container, path):
                await self._read_container(path, key, progress, failed)
            elif content is None:
                await self._read_in_steps(path, key, progress, reader, failed)
            last = [*(reader.read(content) if content else ()), *map(decode, reader.finish())]
        except StorageUnavailable:
            raise
        except (TailraceError, OSError) as error:
            stored = "What came before the error is stored" if progress.offset else "Nothing of it is stored"
            cause = f"{str(error).replace(str(path), source).rstrip('.')}. {stored}, and it is kept in {failed}."
            last, progress.is_damaged = [Batch(source, b"", [], [Reject(cause, source, None, "")])], True
            self._report_failure(cause)
        progress.is_done = True
        await self._store(last, key, progress, failed)

    async def _read_in_steps(
        self, path: AnyPath, key: str, progress: _Progress, reader: Reader, failed: AnyPath
    ) -> None:
        """A claimed file never changes. So after a restart, reading its committed part again restores the reader."""
        blocks, offset = _blocks(path, verifies=not progress.offset), 0
        while data := await asyncio.to_thread(next, blocks, b""):
            committed, offset = max(progress.offset - offset, 0), offset + len(data)
            if committed:
                reader.feed(data[:committed])
            if offset > progress.offset:
                batches = reader.read(data[committed:])
                progress.offset = offset
                await self._store(batches, key, progress, failed)

    async def _read_container(self, path: AnyPath, key: str, progress: _Progress, failed: AnyPath) -> None:
        """The offset counts blocks. The file is read through once first, so that a bad member leaves nothing stored."""
        if not progress.offset:
            await asyncio.to_thread(deque, self._container_batches(path), 0)
        steps = islice(self._container_batches(path), progress.offset, None)
        while (batches := await asyncio.to_thread(next, steps, None)) is not None:
            progress.offset += 1
            await self._store(batches, key, progress, failed)

    def _container_batches(self, path: AnyPath) -> Iterator[list[Batch]]:
        source, reader = source_name(path.name), None
        for member, block in member_blocks(path):
            if not reader:
                reader = Reader(f"{source}/{member}", self._options) if member else Reader(source, ReadOptions("json"))
            batches = reader.read(block) if block else map(decode, reader.finish())
            # Only rejects name the member. The file is the one source that the watermark waits for.
            yield [msgspec.structs.replace(batch, source=source) for batch in batches]
            reader = reader if block else None

    async def _store(self, batches: list[Batch], key: str, progress: _Progress, failed: AnyPath) -> None:
        """Commit records with the file's progress. A file is kept if a reject could not hold all of its text."""
        texts = (reject.text for batch in batches for reject in batch.rejects)
        if not progress.is_damaged and any(len(text.encode()) >= MAX_REJECT_TEXT for text in texts):
            progress.is_damaged = True
            kept = f"{batches[0].source} has a reject that is too long to store whole, so it is kept in {failed}."
            self._journal.log("WARN", SUBSYSTEM, kept)
        await self._journal.add(batches, {key: msgspec.msgpack.encode(progress)}, source_field=self._source_field)

    def _set_aside(self, path: AnyPath, folder: AnyPath) -> str | None:
        """Keep a file, or with `redact` its redacted text. Return a warning if it had to be kept unredacted."""
        if isinstance(folder, Path):
            make_folders(folder, PRIVATE)
        else:
            folder.make_folders()
        redactor, target = self._journal.redactor, folder / path.name
        if not _is_plain_file(path):
            redactor = None
        if redactor and write_redacted(path, target, redactor, self._options):
            remove(path)
            return None
        path.rename(target)  # type: ignore[arg-type]
        return f"{target} cannot be read as text, so it is NOT redacted. Delete it when you can." if redactor else None


def source_name(name: str) -> str:
    return f"ready/{os.fsencode(name).decode(errors='replace')}"


def _is_plain_file(path: AnyPath) -> bool:
    return not isinstance(path, Path) or stat.S_ISREG(path.lstat().st_mode)


def _is_container(path: AnyPath) -> bool:
    if not _is_plain_file(path):
        return False
    with open_input(path) as file:
        return detect_container(peek(file)) is not None


def _blocks(path: AnyPath, *, verifies: bool) -> Iterator[bytes]:
    if not _is_plain_file(path):
        raise TailraceError(f"{path} is not a plain file, but a link, a pipe or the like.")
    if verifies and is_compressed(path):
        _verify(path)
    with open_input(path) as file:
        while data := file.read(BATCH_BYTES):
            yield data


def _small_files(paths: list[Path]) -> dict[AnyPath, bytes]:
    """Read all the small files in one call, to save a thread switch for each. `_read` will meet any error again."""
    contents: dict[AnyPath, bytes] = {}
    for path in paths:
        with suppress(TailraceError, OSError):
            if stat.S_ISREG((status := path.lstat()).st_mode) and status.st_size < _SMALL_BYTES:
                with open_input(path) as file:
                    content = file.read(_SMALL_BYTES)
                    if len(content) < _SMALL_BYTES and not file.read(1) and not detect_container(content):
                        contents[path] = content
    return contents


def _verify(path: AnyPath) -> None:
    """Read a compressed file to its end, where damage shows. If none of it is stored, a good copy repeats nothing."""
    with open_input(path) as file:
        while file.read(BATCH_BYTES):
            pass
