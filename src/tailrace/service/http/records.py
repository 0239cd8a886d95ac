"""Ingest, stored data and logs."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import date
from email.message import Message
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from tailrace.config.values import as_days, parse_encoding
from tailrace.errors import InvalidInput
from tailrace.records.batch import Format
from tailrace.records.reader import ReadOptions
from tailrace.service.access import Elsewhere, NotFound, Role
from tailrace.service.buckets.ingest import MAX_BODY_BYTES, Receipt
from tailrace.service.buckets.stored import counters_of, extents_after, is_stored
from tailrace.service.http.bodies import as_json, described_body, read_body
from tailrace.service.http.gate import caller_of
from tailrace.service.http.visits import EditorOfName, Name, Visit, visit_of
from tailrace.store.log import decode_entries
from tailrace.store.names import Address, parse_address

router = APIRouter(prefix="/api", tags=["records"])

_LINES = "application/x-ndjson"
_GIVES_LINES: dict[int | str, dict[str, Any]] = {200: {"content": {_LINES: {}}}}
_TABLE_TYPES = ("text/csv", "text/tab-separated-values")
_FOLLOW_EVERY_S = 0.1
_LARGEST_POSITION = 1 << 62


@dataclass(frozen=True)
class _Selection:
    days: list[date] | None
    after: int
    last: int | None
    follow: bool


async def _selection(
    date: Annotated[str | None, Query(description="A UTC day, or A..B.", examples=["2026-03-14"])] = None,
    after: Annotated[int, Query(ge=0, le=_LARGEST_POSITION, description="The position to start from.")] = 0,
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
        413: {"description": "The body is over 64 MB."},
        422: {"model": Receipt, "description": "No line could be read. They are kept as rejects."},
        429: {"description": "The bucket is behind, and nothing was stored. See Retry-After."},
    },
    openapi_extra=described_body(_LINES, "application/json", "text/plain", "text/csv"),
)
async def post_records(request: Request, name: Name, format: Format | None = None) -> Response:
    """Add records in any input format. The answer comes once they are durable.

    The format is `csv` for a table's Content-Type and otherwise `auto`. The encoding is the Content-Type's charset.
    """
    visit = visit_of(request, Role.EDITOR, f"/{name}")
    hosted, intake = visit.hosted, visit.node.intake
    options = _read_options(request.headers.get("content-type", ""), format, hosted.field_names)
    hosted.refuse_if_elsewhere()
    intake.check_room(hosted)
    with intake.holding() as hold:
        receipt = await intake.take(hosted, await read_body(request, MAX_BODY_BYTES, hold), options)
    return as_json(receipt, 422 if receipt.rejected and not receipt.accepted else 200)


@router.get("/records/{name:path}", response_class=Response, responses=_GIVES_LINES)
async def get_records(request: Request, name: Name, selection: Selection) -> Response:
    """Stored data as JSON lines. Add `:raw`, `:results` or `:rejects` to the name for those.

    The header `Tailrace-Position` says where the answer ends. Pass it as `after` to go on from there. In a
    cluster, `Tailrace-Also-On` lists the other nodes that have some of the bucket's records.
    """
    return await _lines(request, parse_address(f"/{name}"), selection)


@router.get("/logs/{name:path}", response_class=Response, responses=_GIVES_LINES)
async def get_log(request: Request, name: Name, selection: Selection) -> Response:
    """A bucket's log as JSON lines, each with its `time`, `level`, `subsystem` and `message`."""
    return await _lines(request, Address(f"/{name}", "log"), selection)


@router.delete("/records/{name:path}", status_code=204)
async def purge(visit: EditorOfName) -> None:
    """Remove all that a bucket has stored, its cursors and state too. Buckets below its name keep theirs."""
    _check_known(visit)
    await visit.spread("purge")  # first, since it drops the shared cursors, and this node may go on to new ones
    await visit.node.fleet.purge(visit.name)
    await visit.note("purge")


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


def _check_known(visit: Visit) -> None:
    """A deleted bucket's data can still be read and purged."""
    if not (is_stored(visit.name) or visit.node.placement.keepers(visit.name)):
        visit.node.fleet.find(visit.name, visit.caller)


async def _lines(request: Request, address: Address, selection: _Selection) -> Response:
    visit = visit_of(request, Role.VIEWER, address.bucket)
    _check_known(visit)
    keepers = ", ".join(visit.node.placement.keepers(visit.name))
    if keepers and not is_stored(visit.name):
        raise Elsewhere(f"this node has nothing of {visit.name}. Its records are on {keepers}.")
    if address.stream == "log" and not visit.caller.is_admin and not visit.node.fleet.has_version(visit.name):
        raise NotFound(f"{visit.name} has no document to say what its secrets are, so only admins can read its log.")
    end = await _end_of(visit, address)
    start = selection.after if selection.last is None else max(selection.after, end - selection.last)

    async def blocks() -> AsyncIterator[bytes]:
        position, stop = start, end
        while True:
            async for block in _between(address, position, stop, selection.days):
                yield _without_secrets(block, visit) if address.stream == "log" else block
            position = max(position, stop)
            if not selection.follow:
                return
            await asyncio.sleep(_FOLLOW_EVERY_S)
            if visit.node.closing.is_set() or not caller_of(request.scope, visit.node):
                return
            before, stop = stop, await _end_of(visit, address)
            position = 0 if stop < before else position  # purged

    headers = {"Tailrace-Position": str(end), "X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
    if keepers:
        headers["Tailrace-Also-On"] = keepers
    return StreamingResponse(blocks(), headers=headers, media_type=_LINES)


async def _end_of(visit: Visit, address: Address) -> int:
    if (hosted := visit.node.fleet.get(visit.name)) and hosted.run:
        return hosted.counters[address.stream]
    return (await asyncio.to_thread(counters_of, visit.name))[address.stream]


async def _between(address: Address, position: int, stop: int, days: list[date] | None) -> AsyncIterator[bytes]:
    while position < stop and (extents := await asyncio.to_thread(extents_after, address, position, days, stop)):
        for extent in extents:
            yield await asyncio.to_thread(extent.read, position)
        position = extents[-1].end


def _without_secrets(block: bytes, visit: Visit) -> bytes:
    hosted = visit.node.fleet.get(visit.name)
    if not hosted or visit.caller.is_admin:
        return block
    return msgspec.json.Encoder().encode_lines(
        msgspec.structs.replace(entry, message=hosted.hide_from(visit.caller, entry.message))
        for entry in decode_entries(block)
    )
