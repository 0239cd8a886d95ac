"""Routes for ingest, stored data, logs and purge."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import date
from email.message import Message
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from tailrace.config.values import as_days, parse_encoding
from tailrace.errors import InvalidInput
from tailrace.records.batch import Batch, Format
from tailrace.records.reader import ReadOptions
from tailrace.service.access import Role, WrongNode
from tailrace.service.buckets.ingest import MAX_BODY_BYTES, Receipt
from tailrace.service.buckets.stored import counters_of, extents_after, has_had_script, is_stored
from tailrace.service.buckets.visibility import Visibility
from tailrace.service.http.auth import EditorOfName, Name, RequestContext, authenticate, authorize
from tailrace.service.http.bodies import as_json, received_body, request_body_schema
from tailrace.store.extents import read_or_notice
from tailrace.store.names import Address, parse_address

router = APIRouter(prefix="/api", tags=["records"])

_NDJSON = "application/x-ndjson"
_LINES_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {_NDJSON: {}}}}
_TABLE_TYPES = ("text/csv", "text/tab-separated-values")
_FOLLOW_INTERVAL_S = 0.1
_MAX_POSITION = 1 << 62


@dataclass(frozen=True)
class _Selection:
    days: list[date] | None
    after: int
    last: int | None
    follow: bool


async def _selection(
    date: Annotated[str | None, Query(description="A UTC day, or A..B.", examples=["2026-03-14"])] = None,
    after: Annotated[int, Query(ge=0, le=_MAX_POSITION, description="The position to start from.")] = 0,
    last: Annotated[int | None, Query(ge=0, description="Start at most this many records before the end.")] = None,
    follow: Annotated[bool, Query(description="Go on sending records as they are stored.")] = False,
) -> _Selection:
    return _Selection(None if date is None else as_days(date), after, last, follow)


Selection = Annotated[_Selection, Depends(_selection)]


@router.post(
    "/records/{name:path}",
    response_model=Receipt,
    responses={
        421: {"description": "Another node of the cluster runs the bucket. The error says which."},
        408: {"description": "The body stalled, or came too slowly."},
        413: {"description": "The body is over 64 MB."},
        422: {"model": Receipt, "description": "No line could be read. They are kept as rejects."},
        429: {"description": "The bucket is behind or memory is short, and nothing was stored. See Retry-After."},
    },
    openapi_extra=request_body_schema(_NDJSON, "application/json", "text/plain", "text/csv"),
)
async def post_records(request: Request, name: Name, format: Format | None = None) -> Response:
    """Add records in any input format. The answer comes once they are durable.

    The format is `csv` for a table's Content-Type and otherwise `auto`. The encoding is the Content-Type's charset.
    """
    context = authorize(request, Role.EDITOR, f"/{name}")
    bucket, ingester = context.bucket, context.node.ingester
    field_names = bucket.run.field_names if bucket.run else ()
    options = _read_options(request.headers.get("content-type", ""), format, field_names)
    bucket.check_runs_here()
    ingester.check_capacity(bucket)
    batches: list[Batch] = []
    try:
        async with received_body(request, MAX_BODY_BYTES) as body:
            await ingester.parse(bucket, body, options, batches)
        receipt = await ingester.store(bucket, batches)
    except Exception:
        batches.clear()  # or the traceback could keep them until the next garbage collection
        raise
    return as_json(receipt, 422 if receipt.rejected and not receipt.accepted else 200)


@router.get("/records/{name:path}", response_class=Response, responses=_LINES_RESPONSE)
async def get_records(request: Request, name: Name, selection: Selection) -> Response:
    """Stored data as JSON lines. Add `:raw`, `:results` or `:rejects` to the name for those.

    The header `Tailrace-Position` says where the answer ends. Pass it as `after` to go on from there. In a
    cluster, `Tailrace-Also-On` lists the other nodes that have some of the bucket's records.
    """
    return await _stream_lines(request, parse_address(f"/{name}"), selection)


@router.get("/logs/{name:path}", response_class=Response, responses=_LINES_RESPONSE)
async def get_log(request: Request, name: Name, selection: Selection) -> Response:
    """A bucket's log as JSON lines, each with its `time`, `level`, `subsystem` and `message`."""
    return await _stream_lines(request, Address(f"/{name}", "log"), selection)


@router.delete("/records/{name:path}", status_code=204)
async def purge(context: EditorOfName) -> None:
    """Remove all that a bucket has stored, its cursors and state too. Buckets below its name keep theirs."""
    _check_known(context)
    has_data = is_stored(context.name) or context.node.placement.nodes_storing(context.name)
    await context.broadcast("purge")  # first, so that it cannot drop cursors that this node commits after its purge
    await context.node.buckets.purge(context.name)
    if has_data:
        await context.log_change("purge")


@lru_cache(256)
def _read_options(content_type: str, format: Format | None, names: tuple[str, ...]) -> ReadOptions:
    header = Message()
    header["content-type"] = content_type
    try:
        encoding = parse_encoding(header.get_content_charset("utf-8"))
    except ValueError as error:
        raise InvalidInput(f"Content-Type: {error}") from None
    return ReadOptions(
        format or ("csv" if header.get_content_type() in _TABLE_TYPES else "auto"), encoding, None, names
    )


def _check_known(context: RequestContext) -> None:
    """Raise `NotFound` for a bucket with neither a document nor data. A deleted bucket's data is still readable."""
    if not (is_stored(context.name) or context.node.placement.nodes_storing(context.name)):
        context.node.buckets.find(context.name, context.caller)


async def _stream_lines(request: Request, address: Address, selection: _Selection) -> Response:
    context = authorize(request, Role.VIEWER, address.bucket)
    _check_known(context)
    other_nodes = ", ".join(context.node.placement.nodes_storing(context.name))
    if other_nodes and not is_stored(context.name):
        raise WrongNode(f"this node has nothing of {context.name}. Its records are on {other_nodes}.")
    was_scripted = address.stream in ("raw", "rejects") and await asyncio.to_thread(has_had_script, context.name)
    _visibility(context, was_scripted).check(address)
    end = await _end_position(context, address)
    start = selection.after if selection.last is None else max(selection.after, end - selection.last)

    async def blocks() -> AsyncIterator[bytes]:
        position, stop = start, end
        while True:
            async for block in _read_range(address, position, stop, selection.days):
                yield _visibility(context, was_scripted).block(address.stream, block)
            position = max(position, stop)
            if not selection.follow:
                return
            await asyncio.sleep(_FOLLOW_INTERVAL_S)
            if context.node.closing.is_set() or not authenticate(request.scope, context.node):
                return
            before, stop = stop, await _end_position(context, address)
            position = 0 if stop < before else position  # purged

    headers = {"Tailrace-Position": str(end), "X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
    if other_nodes:
        headers["Tailrace-Also-On"] = other_nodes
    return StreamingResponse(blocks(), headers=headers, media_type=_NDJSON)


async def _end_position(context: RequestContext, address: Address) -> int:
    if (bucket := context.node.buckets.get(context.name)) and bucket.run:
        return bucket.counters[address.stream]
    return (await asyncio.to_thread(counters_of, context.name))[address.stream]


async def _read_range(address: Address, position: int, stop: int, days: list[date] | None) -> AsyncIterator[bytes]:
    while position < stop and (extents := await asyncio.to_thread(extents_after, address, position, days, stop)):
        for extent in extents:
            yield await asyncio.to_thread(read_or_notice, extent, position)
        position = extents[-1].end


def _visibility(context: RequestContext, had_script: bool) -> Visibility:
    bucket = context.node.buckets.get(context.name)
    return Visibility(context.caller, bucket.version if bucket else None, had_script)
