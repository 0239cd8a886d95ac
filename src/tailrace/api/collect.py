"""Collecting days of logs into tables."""

import datetime
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from tailrace.collect.embedded.pool import LEAST_WORKER_BYTES, Pool
from tailrace.collect.limits import RejectLimit, parse_reject_limit
from tailrace.collect.locations import local_path
from tailrace.collect.results import CollectionFailed, Progress, StreamResult
from tailrace.config.document import Document, load_document
from tailrace.config.values import parse_count, parse_days, parse_size
from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean

if TYPE_CHECKING:
    from tailrace.collect.plan import Plan, Table

__all__ = ["CMS_COLLECTION", "CollectionFailed", "Progress", "StreamResult", "check_collection", "run_collection"]

T = TypeVar("T")
PathText = str | os.PathLike[str]

CMS_COLLECTION = Path(__file__).parent.parent / "collect" / "cms.yaml"
FORMATS = ("csv", "json", "parquet")


def check_collection(document: Document) -> None:
    """Raises `InvalidInput` with every problem in a collection file."""
    from tailrace.collect.plan import plan_collection

    plan_collection(document)


def run_collection(
    spec: PathText | None = None,
    *,
    fout: PathText,
    date: str | datetime.date | Iterable[datetime.date] = "yesterday",
    root: PathText | None = None,
    streams: str | Sequence[str] = (),
    format: Literal["csv", "json", "parquet"] = "csv",
    changed: bool = False,
    allow_empty: bool = False,
    max_rejects: int | str | None = None,
    inst: str | None = None,
    uniform: bool = False,
    memory: int | str = "1GB",
    workers: int | None = None,
    cache_size: int | str = "16GB",
    master: str | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    on_result: Callable[[StreamResult], None] = lambda result: None,
) -> list[StreamResult]:
    """Write each stream of a collection file to `fout/<Stream>/YYYY/MM/DD`, and return the account of each day.

        for result in run_collection("web.yaml", fout="tables", date="2015-05-17..2015-05-20"):
            print(result.folder, result.manifest.written)

    Without `spec`, the CMS collection is run. The other arguments are the flags of `tailrace collect`. `on_progress`
    may be called from other threads.

    Raises `InvalidInput` before anything is written. If streams fail, the others are still published, and then
    `CollectionFailed` is raised with every result in `.results`.
    """
    problems = Problems()

    def checked(flag: str, parse: Callable[[str], T], value: object, fallback: T) -> T:
        try:
            return fallback if value is None else parse(str(value))
        except ValueError as error:
            problems.append(Problem(f"{flag}: {error}"))
            return fallback

    named_days = [date] if isinstance(date, str | datetime.date) else date
    spelled_days = [f"{day:%Y-%m-%d}" if isinstance(day, datetime.date) else day for day in named_days]
    days = [day for text in spelled_days for day in checked("--date", parse_days, text, list[datetime.date]())]
    reject_limit = checked("--max-rejects", parse_reject_limit, max_rejects, RejectLimit())
    memory_bytes = checked("--memory", _parse_memory, memory, LEAST_WORKER_BYTES)
    worker_count = checked("--workers", parse_count, workers, None)
    cache_bytes = checked("--cache-size", parse_size, cache_size, 0)
    output_folder = checked("--fout", _parse_output, os.fspath(fout), Path())
    spec_path = CMS_COLLECTION if spec is None else Path(spec)
    root_folder = checked("--root", _parse_root, root and os.fspath(root), spec_path.absolute().parent)
    if spec is None and not root:
        problems.append(Problem(f"--root is hdfs:/// by default, and {_NO_HDFS}"))
    if format not in FORMATS:
        problems.append(Problem(f'--format: "{format}" is not one of {", ".join(FORMATS)}.'))
    if master:
        problems.append(Problem(_NO_SPARK.format(flag="--yarn" if master == "yarn" else "--master")))

    # The workers load their libraries while this process loads its own.
    with Pool(memory_bytes, worker_count) as pool:
        from tailrace.collect.embedded.engine import embedded_engine
        from tailrace.collect.plan import plan_collection
        from tailrace.collect.run import DayRun, Request

        with problems.gathering():
            plan = plan_collection(load_document(spec_path))
            tables = _choose_streams(plan, streams, uniform, problems)
            instance = _choose_instance(plan, inst)
        problems.raise_any()
        request = Request(
            streams=tables,
            root=root_folder,
            fout=output_folder,
            instance=instance,
            format=format,
            output=plan.output,
            reject_limit=reject_limit,
            allow_empty=allow_empty,
            only_changed=changed,
            on_progress=on_progress,
        )
        results = []
        with embedded_engine(pool, cache_bytes) as engine:
            for day in dict.fromkeys(days):
                for result in DayRun(request, day, engine).run():
                    results.append(result)
                    on_result(result)
    if any(result.status == "failed" for result in results):
        raise CollectionFailed(results)
    return results


_NO_SPARK = (
    "{flag}: Spark is not supported in this version. Leave {flag} out, and the day is collected on this machine."
)
_NO_HDFS = (
    "hdfs:// paths are not supported in this version. Pass --root DIR, a local folder or mount that holds project/."
)


def _parse_memory(text: str) -> int:
    if (size := parse_size(text)) < LEAST_WORKER_BYTES:
        raise ValueError(f'"{text}" is too little; the least is {LEAST_WORKER_BYTES >> 20}MB.')
    return size


def _parse_root(text: str) -> Path:
    if not (folder := local_path(text)).is_dir():
        raise ValueError(f"{folder} is not a folder.")
    return folder


def _parse_output(text: str) -> Path:
    folder = local_path(text)
    if not text or not next(path for path in (folder, *folder.parents) if path.exists()).is_dir():
        raise ValueError(f'"{text}" cannot be a folder.')
    return folder


def _choose_streams(plan: "Plan", wanted: str | Sequence[str], uniform: bool, problems: Problems) -> list["Table"]:
    if uniform and not plan.uniform:
        problems.append(Problem('--uniform: the collection has no "uniform" section.'))
    declared = (uniform and plan.uniform) or plan.streams
    spellings = {name.lower(): name for name in declared}
    words = [word.strip() for text in ([wanted] if isinstance(wanted, str) else wanted) for word in text.split(",")]
    names = [word if word in declared else spellings.get(word.lower(), word) for word in words if word]
    for name in names:
        if name not in declared:
            hint = did_you_mean(name, declared) or f" The streams are {', '.join(declared)}."
            problems.append(Problem(f'--streams: there is no stream "{name}".{hint}'))
    return [table for name, table in declared.items() if name in names or not names]


def _choose_instance(plan: "Plan", wanted: str | None) -> str:
    if wanted is None:
        return plan.instances[0] if plan.instances else ""
    if not plan.instances:
        raise InvalidInput('--inst: the collection lists no "instances".')
    for instance in plan.instances:
        if instance.lower() == wanted.lower():
            return instance
    raise InvalidInput(f'--inst: "{wanted}" is not one of {", ".join(plan.instances)}.')
