"""Reads a request's body within its limit, and encodes responses."""

import asyncio
import gzip
import io
import re
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
from fastapi import HTTPException, Request, Response

from tailrace.config.document import text_of
from tailrace.errors import InvalidInput
from tailrace.records.batch import MAX_RECORD_DEPTH

MAX_DOCUMENT_BYTES = 1 << 20

# The YAML parser would take seconds over such a start, and the record reader would take it for a line of text.
_OVER_NESTED = re.compile(rb"(?:\s*+\[){%d}" % (MAX_RECORD_DEPTH + 2))


def request_body_schema(*media_types: str) -> dict[str, Any]:
    """Return the OpenAPI description of a body that the route reads itself."""
    return {"requestBody": {"required": True, "content": {kind: {"schema": {}} for kind in media_types}}}


async def read_body(request: Request, limit: int, reserve: Callable[[int], None] = lambda size: None) -> bytes:
    """Refuse a body that is declared too large without reading it. The limit also applies after decompression."""
    _check_size(int(request.headers.get("content-length", 0)), limit)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise HTTPException(415, f"Content-Encoding is {encoding}, and only gzip is understood.")
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        _check_size(size := size + len(chunk), limit)
        reserve(len(chunk))
    body = b"".join(chunks)
    if encoding == "gzip":
        body = await asyncio.to_thread(_gunzip, body, limit + 1)
        _check_size(len(body), limit)
        reserve(len(body))
    if _OVER_NESTED.match(body):
        raise InvalidInput(f"the body is nested more than {MAX_RECORD_DEPTH} levels deep.")
    return body


async def read_document(request: Request) -> str:
    return text_of(await read_body(request, MAX_DOCUMENT_BYTES), "the body")


def as_json(value: object, status: int = 200) -> Response:
    """Encode with msgspec, which is many times faster than FastAPI's own encoder."""
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"the body is over the limit of {limit >> 20} MB.")


def _gunzip(compressed: bytes, max_bytes: int) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(compressed)).read(max_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"the body is damaged gzip: {error}.") from None
