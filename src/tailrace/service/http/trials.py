"""Routes for trial runs and the playground. Both run code, and neither stores or sends anything."""

from collections import deque
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request

from tailrace.errors import InvalidInput
from tailrace.harvest.environment import TrialLimits
from tailrace.pipeline.trial import run_trial
from tailrace.service.buckets.masking import without_foreign_details
from tailrace.service.buckets.playground import PlaygroundResult, run_playground
from tailrace.service.http.auth import EditorOfName
from tailrace.service.http.bodies import read_document, request_body_schema

router = APIRouter(prefix="/api", tags=["experiments"])

_LOG_LINES_KEPT = 1000


@dataclass(frozen=True)
class TrialResult:
    lines: list[str]
    """The first results if the script has a `map`, else the first records, as JSON text."""
    rejects: list[dict[str, str | int | None]]
    failures: list[str]
    log: list[str]


@router.post("/trials/{name:path}", openapi_extra=request_body_schema("application/json", "application/yaml"))
async def try_bucket(
    context: EditorOfName,
    request: Request,
    num_objects: Annotated[int, Query(ge=1, le=10_000)] = 10,
    max_runtime_s: Annotated[float, Query(gt=0, le=600)] = 60,
) -> TrialResult:
    """Run a document once with no state, under the same grants and sandbox as if it were added."""
    version = await context.node.buckets.admission.load_text(context.name, await read_document(request), context.caller)
    if reason := version.bucket.refusal():
        raise InvalidInput(f"{context.name} does not run here: {reason}.")
    await context.log_change("test")
    log: deque[str] = deque(maxlen=_LOG_LINES_KEPT)
    trial = TrialLimits(num_objects, timedelta(seconds=max_runtime_s))
    async with context.node.trial_slots:
        report = await run_trial(version.bucket, trial, lambda _, entry: log.append(entry.describe()), is_served=True)
    rejects = [msgspec.structs.asdict(reject) for reject in report.rejects]
    failures, log_lines = (
        [without_foreign_details(line, context.caller) for line in lines] for lines in (report.failures, log)
    )
    return TrialResult([line.decode() for line in report.lines], rejects, failures, log_lines)


@router.post("/playground/{name:path}", openapi_extra=request_body_schema("text/javascript"))
async def run_in_playground(
    context: EditorOfName, request: Request, last: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> PlaygroundResult:
    """Run the script in the body on a bucket's last raw records."""
    version, script = context.version, await read_document(request)
    async with context.node.trial_slots:
        return await run_playground(version, script, last, context.caller)
