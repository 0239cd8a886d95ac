"""Finding what is wrong with files, without running them."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from tailrace.api._loop import run_to_end
from tailrace.config.document import Document, Location, load_document
from tailrace.config.file_kinds import file_kind
from tailrace.config.settings import validate
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.stream.engine.driver import prepare
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.settings import StreamSettings


@dataclass(frozen=True)
class Findings:
    problems: Problems = field(default_factory=Problems)
    """What would stop the file from running."""
    notes: list[Problem] = field(default_factory=list)
    """Settings that are allowed but have no effect, or have none on this machine."""


def check(file: str | os.PathLike[str]) -> Findings:
    """Check a bucket, a stream script or its settings, a collection or a job definition."""
    path, findings = Path(file), Findings()
    with findings.problems.gathering():
        if path.suffix.lower() in (".js", ".mjs"):
            run_to_end(_check_script(path))
        elif path.suffix.lower() in (".clj", ".py") or (kind := file_kind(document := load_document(path))) == "job":
            from tailrace.api.launch import check_job

            check_job(path)
        elif kind == "stream":
            run_to_end(_check_stream(document, validate(StreamSettings, document), ("script",)))
        elif kind == "collection":
            from tailrace.api.collect import check_collection

            check_collection(document)
        else:
            run_to_end(_check_bucket(document, findings.notes))
    return findings


async def _check_script(path: Path) -> None:
    async with WorkerPool() as pool:
        await prepare(StreamSettings(script_file=path), pool, name=str(path), has_all_settings=False)


async def _check_stream(document: Document, settings: StreamSettings, script_location: Location) -> None:
    async with WorkerPool() as pool:
        await prepare(settings, pool, name=str(document.path), first_line=document.first_line_of_text(script_location))


async def _check_bucket(document: Document, notes: list[Problem]) -> None:
    from tailrace.bucket.load import load_buckets, load_node_settings
    from tailrace.pipeline.supervisor import prepare_scripts

    try:
        buckets = load_buckets(document, load_node_settings())
    except InvalidInput as error:
        problems = Problems(error.problems)
        await _check_stream_section(document, problems)
        raise InvalidInput(
            *sorted(problems, key=lambda problem: (problem.file != str(document.path), problem.line or 0))
        ) from None
    for bucket in buckets:
        notes += bucket.notes
        if reason := bucket.refusal():
            notes.append(Problem(f"{bucket.name} would not run on this machine: {reason}.", str(bucket.path)))
    async with WorkerPool() as pool:
        await prepare_scripts(buckets, pool)


async def _check_stream_section(document: Document, problems: Problems) -> None:
    """Check the stream script of a bucket file that has other mistakes, so that all are reported at once."""
    if not isinstance(document.data, dict) or "stream" not in document.data:
        return
    try:
        settings = validate(StreamSettings, replace(document, data=document.data["stream"]))
    except InvalidInput:
        return  # these are among the problems already
    with problems.gathering():
        await _check_stream(document, settings, ("stream", "script"))
