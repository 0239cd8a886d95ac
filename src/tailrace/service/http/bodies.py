"""Reads a request's body within its limits on size, time and memory, and encodes responses."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

import msgspec
from fastapi import HTTPException, Request, Response

from tailrace.config.document import text_of
from tailrace.service.body import Body

MAX_DOCUMENT_BYTES = 1 << 20
READ_TIMEOUT_S = 20.0
MIN_BYTES_PER_S = 4 << 10

_COMPRESSION_OF_ENCODING = {"identity": None, "gzip": "gz", "zstd": "zst"}


def request_body_schema(*media_types: str) -> dict[str, Any]:
    """Return the OpenAPI description of a body that the route reads itself."""
    return {"requestBody": {"required": True, "content": {kind: {"schema": {}} for kind in media_types}}}


def read_deadline(deadline: float, now: float, received: int) -> float:
    """Received bytes earn more time, but none can be saved up. So a trickle times out like a stall."""
    return min(deadline + received / MIN_BYTES_PER_S, now + READ_TIMEOUT_S)


@asynccontextmanager
async def received_body(request: Request, limit: int) -> AsyncIterator[Body]:
    """Receive the whole body, which the block may then read. The request can be evicted until the block ends."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in _COMPRESSION_OF_ENCODING:
        raise HTTPException(415, f"Content-Encoding is {encoding}, and only gzip and zstd are understood.")
    with closing(Body(request.scope["memory"], limit, _COMPRESSION_OF_ENCODING[encoding])) as body:
        body.check_size(int(request.headers.get("content-length", 0)))
        async with body.memory.evictable():
            await _receive(request, body)
            yield body


async def _receive(request: Request, body: Body) -> None:
    clock = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout_at(deadline := clock() + READ_TIMEOUT_S) as timeout:
            async for chunk in request.stream():
                if chunk:
                    timeout.reschedule(deadline := read_deadline(deadline, clock(), len(chunk)))
                    await body.append(chunk)
    except TimeoutError:
        message = f"the body stalled for {READ_TIMEOUT_S:.0f} s, or came slower than {MIN_BYTES_PER_S >> 10} KiB/s."
        raise HTTPException(408, message, {"Connection": "close"}) from None


async def read_body(request: Request, limit: int) -> bytes:
    """Return the body, decompressed. The limit applies both before and after decompression."""
    async with received_body(request, limit) as body:
        return (await body.content()).getvalue()


async def read_document(request: Request) -> str:
    return text_of(await read_body(request, MAX_DOCUMENT_BYTES), "the body")


def as_json(value: object, status: int = 200) -> Response:
    """Encode with msgspec, which is many times faster than FastAPI's own encoder."""
    return Response(msgspec.json.encode(value), status, media_type="application/json")
