"""A request's body in memory. Every byte is reserved as it arrives, or as it is decompressed."""

import asyncio
import io
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs.local import DamagedFile
from tailrace.records.batch import BATCH_BYTES, MAX_RECORD_DEPTH
from tailrace.records.formats import decompressing, detect_compression
from tailrace.service.memory import Reservation

T = TypeVar("T")

# The YAML parser would take seconds over such a start, and the record reader would take it for a line of text.
_OVER_NESTED = re.compile(rb"(?:\s*+\[){%d}" % (MAX_RECORD_DEPTH + 2))
_SIGNATURE_BYTES = 16
_MAX_INPUT_PER_BLOCK = 8 * BATCH_BYTES
_body_thread = ThreadPoolExecutor(1, "body")


class BodyTooLarge(TailraceError):
    pass


async def in_turn(work: Callable[[], T]) -> T:
    """Do one block's work in the thread that all bodies share. Requests take turns, and commits never wait for it."""
    return await asyncio.get_running_loop().run_in_executor(_body_thread, work)


class _MeteredInput(io.BytesIO):
    """Millions of empty gzip members give no content, and would keep the shared thread for seconds."""

    block_start = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._check()
        return super().read(size)

    def readinto(self, buffer: Any, /) -> int:
        self._check()
        return super().readinto(buffer)

    def _check(self) -> None:
        if self.tell() - self.block_start > _MAX_INPUT_PER_BLOCK:
            raise InvalidInput("the body's compressed data is mostly empty. Compress it in one piece.")


class Body:
    def __init__(self, memory: Reservation, limit: int, declared_compression: str | None) -> None:
        self._buffer = io.BytesIO()
        self._start = b""
        self._limit = limit
        self._declared_compression = declared_compression
        self.memory = memory
        self.size = 0

    @property
    def compression(self) -> str | None:
        """As with a file, the first bytes decide."""
        return detect_compression("", self._start) or self._declared_compression

    def check_size(self, size: int) -> None:
        if size > self._limit:
            raise BodyTooLarge(f"the body is over the limit of {self._limit >> 20} MB.")

    async def append(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.check_size(self.size)
        self._start += chunk[: _SIGNATURE_BYTES - len(self._start)]
        self._buffer.write(chunk)
        await self.memory.grow(len(chunk))

    async def content(self) -> io.BytesIO:
        """Return the content, decompressed. Call this once, when the whole body has arrived."""
        if compression := self.compression:
            await self._decompress(compression)
        if _OVER_NESTED.match(self._buffer.getvalue()):
            raise InvalidInput(f"the body is nested more than {MAX_RECORD_DEPTH} levels deep.")
        self._buffer.seek(0)
        return self._buffer

    def close(self) -> None:
        self._buffer.close()

    async def _decompress(self, compression: str) -> None:
        with self._buffer as compressed:
            self._buffer, working_bytes, self.size = io.BytesIO(), self.size, 0
            read = partial(next, _decompressed_blocks(compressed, compression), b"")
            while block := await in_turn(read):
                await self.append(block)
                if compression != "gz":  # the window of another decompressor can grow as large as the content
                    working_bytes += len(block)
                    await self.memory.grow(len(block))
        self.memory.shrink(working_bytes)


def _decompressed_blocks(compressed: io.BytesIO, compression: str) -> Iterator[bytes]:
    try:
        with _MeteredInput(compressed.getvalue()) as metered, decompressing(metered, compression, "the body") as file:
            while block := file.read(BATCH_BYTES):
                metered.block_start = metered.tell()
                yield block
    except DamagedFile as error:
        raise InvalidInput(f"the body is damaged or cut short, as .{compression}: {error.__cause__}.") from None
