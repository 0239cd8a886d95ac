"""Routes for buckets' documents and status, and for suspend, resume, run and reset."""

import asyncio
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from tailrace.harvest.history import PastRun
from tailrace.service.access import Role
from tailrace.service.buckets.alerts import AlertEpisode, AlertHistory, alert_history, open_alerts
from tailrace.service.buckets.masking import masked
from tailrace.service.buckets.stored import runs_of
from tailrace.service.http.auth import EditorOfName, RequestContext, Viewer, ViewerOfName
from tailrace.service.http.bodies import as_json, read_document, request_body_schema
from tailrace.service.registry import AddedBucket
from tailrace.service.status import MAX_SAMPLES, BucketStatus

router = APIRouter(prefix="/api", tags=["buckets"])

Samples = Annotated[int, Query(ge=0, le=MAX_SAMPLES, description="How many samples of `history` to add, 5 s apart.")]


@dataclass(frozen=True)
class BucketDetails:
    status: BucketStatus
    runs: list[PastRun]
    """Newest first."""
    alerts: list[AlertEpisode] | None
    """The open alerts, one for each key and newest first. `null` if the bucket has no `alerts` setting."""
    has_results: bool
    script: str | None
    """The stream script, for callers who may see it."""
    has_scripts: bool
    """Whether the bucket has a harvest script."""


@dataclass(frozen=True)
class StartedScripts:
    scripts: list[str]
    """The scripts that this node has started. One that was running already is not among them."""
    nodes: list[str]
    """The other nodes that run the bucket, and were asked to start its scripts."""


@router.get("/buckets", response_model=list[BucketStatus])
async def list_buckets(context: Viewer, samples: Samples = 0) -> Response:
    """List the buckets that the caller may see. Admins also see the bucket files of which no version runs."""
    buckets, caller = context.node.buckets, context.caller
    statuses = [buckets.status_of(bucket, caller, samples) for bucket in buckets if caller.sees(bucket.name)]
    statuses += buckets.peer_statuses(caller)
    if caller.is_admin:
        invalid = context.node.folder.invalid_files(collections=False).items()
        statuses += (BucketStatus(f"/{path.stem}", "invalid", problem=why, file=path.name) for path, why in invalid)
    return as_json(sorted(statuses, key=lambda status: status.name))


@router.put(
    "/buckets/{name:path}",
    responses={201: {"model": BucketStatus, "description": "The bucket is new."}},
    openapi_extra=request_body_schema("application/json", "application/yaml"),
)
async def put_bucket(
    context: EditorOfName, request: Request, response: Response, reset_state: bool = False
) -> BucketStatus:
    """Add or replace a bucket from a native or Aleph2 document. If it is refused, the old version keeps running."""
    text = await read_document(request)
    before = await context.node.buckets.put(context.name, text, context.caller, reset_state=reset_state)
    if reset_state or before != AddedBucket(context.name, text, context.caller):
        await context.log_change("change" if before else "add", "with its state reset" * reset_state)
    await context.broadcast("reset" if reset_state else "follow")
    response.status_code = 200 if before else 201
    return _status(context)


@router.get("/buckets/{name:path}", responses={200: {"content": {"application/yaml": {}}}})
async def get_bucket(context: ViewerOfName, request: Request) -> Response:
    """The document, as JSON, or as it was written with `Accept: application/yaml`.

    A caller who may not know its secrets always gets JSON, with them masked.
    """
    version = context.version
    if not version.is_open_to(context.caller):
        return as_json(masked(msgspec.json.decode(version.bucket.as_json)))
    if "yaml" in request.headers.get("accept", ""):
        return Response(version.text, media_type="application/yaml")
    return Response(version.bucket.as_json, media_type="application/json")


@router.delete("/buckets/{name:path}", status_code=204)
async def delete_bucket(context: EditorOfName) -> None:
    """Stop a bucket and forget its document. Its data stays."""
    await context.node.buckets.delete(context.bucket.name)
    await context.log_change("delete")
    await context.broadcast()


@router.get("/status/{name:path}")
async def get_status(context: ViewerOfName, samples: Samples = 0) -> BucketDetails:
    """A bucket's status, with its latest runs and its open alerts."""
    bucket, caller = context.bucket, context.caller
    version = bucket.version
    program, stream = version and version.program, version and version.bucket.settings.stream
    runs = await asyncio.to_thread(runs_of, context.name)
    return BucketDetails(
        context.node.buckets.status_of(bucket, caller, samples),
        [replace(run, ending=bucket.hide_from(caller, run.ending)) for run in runs],
        await asyncio.to_thread(open_alerts, context.name) if stream and stream.alerts else None,
        bool(program and program.has_map),
        program.script.source if program and version and version.is_open_to(caller) else None,
        bool(version and version.bucket.scripts),
    )


@router.get("/alerts/{name:path}", response_model=AlertHistory)
async def get_alert_history(
    context: ViewerOfName,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    before: Annotated[int | None, Query(ge=1, lt=1 << 62, description="The `next` of the previous page.")] = None,
) -> Response:
    """A bucket's alert episodes, open or ended, newest first."""
    return as_json(await asyncio.to_thread(alert_history, context.bucket.name, limit, before))


@router.post("/suspend/{name:path}")
async def suspend(context: EditorOfName) -> BucketStatus:
    """Stop a bucket's scripts, inputs and outputs until it is resumed, also across restarts."""
    if await context.node.buckets.suspend(context.bucket.name, context.caller):
        await context.log_change("suspend")
    await context.broadcast()
    return _status(context)


@router.post("/resume/{name:path}")
async def resume(context: EditorOfName) -> BucketStatus:
    """Start a suspended bucket again, or a stream script that was paused."""
    if await context.node.buckets.resume(context.bucket.name):
        await context.log_change("resume")
    await context.broadcast()
    return _status(context)


@router.post("/run/{name:path}")
async def run_scripts(context: EditorOfName, script: str | None = None) -> StartedScripts:
    """Start a bucket's harvest scripts, or only `script`, without waiting for a poll. The schedule does not move."""
    placement = context.node.placement
    scripts = await context.node.buckets.run_scripts(context.bucket.name, script)
    if nodes := placement.nodes_running(context.name):
        await placement.broadcast("run", f"{context.name}:{script}" if script else context.name)
    if scripts or nodes:
        await context.log_change("run", ", ".join(scripts) or script or "")
    return StartedScripts(scripts, nodes)


@router.post("/reset/{name:path}")
async def reset_state(context: EditorOfName) -> BucketStatus:
    """Restart the stream script with no state, as a change of its windows needs. Data and cursors stay."""
    if context.bucket.file:
        context.caller.check(Role.ADMIN)  # the file is read anew, and its problems may quote any value in it
    await context.node.reset(context.name)
    if context.version.program:  # else there is no state
        await context.log_change("reset")
    await context.broadcast("reset")
    return _status(context)


def _status(context: RequestContext) -> BucketStatus:
    return context.node.buckets.status_of(context.bucket, context.caller)
