"""Documents, status, suspend and resume."""

import asyncio
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from tailrace.harvest.history import PastRun
from tailrace.service.access import Role
from tailrace.service.buckets.masking import masked
from tailrace.service.buckets.status import MOST_SAMPLES, BucketStatus
from tailrace.service.buckets.stored import OpenAlert, open_alerts, runs_of
from tailrace.service.http.bodies import as_json, described_body, read_document
from tailrace.service.http.visits import EditorOfName, Viewer, ViewerOfName, Visit

router = APIRouter(prefix="/api", tags=["buckets"])

Samples = Annotated[int, Query(ge=0, le=MOST_SAMPLES, description="How many samples of `history` to add, 5 s apart.")]


@dataclass(frozen=True)
class BucketDetails:
    status: BucketStatus
    runs: list[PastRun]
    """Newest first."""
    alerts: list[OpenAlert] | None
    """`null` if the bucket raises none."""
    has_results: bool
    script: str | None
    """The stream script, for callers who may see it."""


@router.get("/buckets", response_model=list[BucketStatus])
async def list_buckets(visit: Viewer, samples: Samples = 0) -> Response:
    """Each bucket that the caller may see. Admins also see the files of which no version runs."""
    fleet, caller = visit.node.fleet, visit.caller
    statuses = [fleet.status_of(hosted, caller, samples) for hosted in fleet if caller.sees(hosted.name)]
    statuses += fleet.foreign_statuses(caller)
    if caller.is_admin:
        unusable = visit.node.folder.unusable().items()
        statuses += (BucketStatus(f"/{path.stem}", "invalid", problem=why, file=path.name) for path, why in unusable)
    return as_json(sorted(statuses, key=lambda status: status.name))


@router.put(
    "/buckets/{name:path}",
    responses={201: {"model": BucketStatus, "description": "The bucket is new."}},
    openapi_extra=described_body("application/json", "application/yaml"),
)
async def put_bucket(
    visit: EditorOfName, request: Request, response: Response, reset_state: bool = False
) -> BucketStatus:
    """Add or replace a bucket, from a native or Aleph2 document. One that is refused leaves the old one running."""
    is_new = await visit.node.fleet.put(visit.name, await read_document(request), visit.caller, reset_state=reset_state)
    await visit.note("add" if is_new else "change", "with its state reset" * reset_state)
    await visit.spread("reset" if reset_state else "follow")
    response.status_code = 201 if is_new else 200
    return _status(visit)


@router.get("/buckets/{name:path}", responses={200: {"content": {"application/yaml": {}}}})
async def get_bucket(visit: ViewerOfName, request: Request) -> Response:
    """The document, as JSON, or as it was written with `Accept: application/yaml`.

    A caller who may not know its secrets always gets JSON, with them masked.
    """
    version = visit.version
    if not version.is_open_to(visit.caller):
        return as_json(masked(msgspec.json.decode(version.bucket.as_json)))
    if "yaml" in request.headers.get("accept", ""):
        return Response(version.text, media_type="application/yaml")
    return Response(version.bucket.as_json, media_type="application/json")


@router.delete("/buckets/{name:path}", status_code=204)
async def delete_bucket(visit: EditorOfName) -> None:
    """Stop a bucket and forget its document. Its data stays."""
    await visit.node.fleet.delete(visit.hosted.name)
    await visit.note("delete")
    await visit.spread()


@router.get("/status/{name:path}")
async def get_status(visit: ViewerOfName, samples: Samples = 0) -> BucketDetails:
    """A bucket's status, with its latest runs and its open alerts."""
    hosted, caller = visit.hosted, visit.caller
    version = hosted.version
    program, stream = version and version.program, version and version.bucket.settings.stream
    runs = await asyncio.to_thread(runs_of, visit.name)
    return BucketDetails(
        visit.node.fleet.status_of(hosted, caller, samples),
        [replace(run, ending=hosted.hide_from(caller, run.ending)) for run in runs],
        await asyncio.to_thread(open_alerts, visit.name) if stream and stream.alerts else None,
        bool(program and program.has_map),
        program.script.source if program and version and version.is_open_to(caller) else None,
    )


@router.post("/suspend/{name:path}")
async def suspend(visit: EditorOfName) -> BucketStatus:
    """Stop a bucket's scripts, inputs and outputs until it is resumed, also across restarts."""
    await visit.node.fleet.suspend(visit.hosted.name, visit.caller)
    await visit.note("suspend")
    await visit.spread()
    return _status(visit)


@router.post("/resume/{name:path}")
async def resume(visit: EditorOfName) -> BucketStatus:
    await visit.node.fleet.resume(visit.hosted.name)
    await visit.note("resume")
    await visit.spread()
    return _status(visit)


@router.post("/reset/{name:path}")
async def reset_state(visit: EditorOfName) -> BucketStatus:
    """Start the stream script anew with no state, as a change of its windows needs. Data and cursors stay."""
    if visit.hosted.file:
        visit.caller.check(Role.ADMIN)  # the file is read anew, and its problems may quote any value in it
    await visit.node.reset(visit.name)
    await visit.note("reset")
    await visit.spread("reset")
    return _status(visit)


def _status(visit: Visit) -> BucketStatus:
    return visit.node.fleet.status_of(visit.hosted, visit.caller)
