"""The entry point: check the flags and the collection file, start an engine, and run the days."""

import datetime
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from tailrace.collect import request
from tailrace.collect.local.pool import MIN_WORKER_BYTES, ProcessPool
from tailrace.collect.request import CollectOptions, RejectLimit, parse_reject_limit
from tailrace.collect.results import CollectedStream, CollectionFailed, CollectProgress
from tailrace.config.document import Document, document_of, load_document
from tailrace.config.values import parse_count, parse_days, parse_size
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.fs import AnyPath
from tailrace.spark.target import Conf, Master, SparkTarget, choose_target

if TYPE_CHECKING:
    from tailrace.collect.engine import Engine

T = TypeVar("T")
PathText = str | os.PathLike[str]

CMS_COLLECTION = Path(__file__).with_name("cms.yaml")

_CMS_ROOT = "hdfs:///"


def check_collection(document: Document) -> None:
    """Raises `InvalidInput` with every problem in a collection file."""
    from tailrace.collect.plan import plan_collection

    plan_collection(document)


def run_collection(
    spec: PathText | Mapping[str, Any] | Document | None = None,
    *,
    fout: PathText | None = None,
    date: str | datetime.date | Iterable[datetime.date] = "yesterday",
    root: PathText | None = None,
    streams: str | Sequence[str] = (),
    format: Literal["csv", "json", "parquet"] | None = None,
    changed: bool = False,
    dry_run: bool = False,
    allow_empty: bool = False,
    max_rejects: int | str | None = None,
    inst: str | None = None,
    uniform: bool = False,
    memory: int | str = "1GB",
    workers: int | None = None,
    cache_size: int | str = "16GB",
    master: "Master | None" = None,
    conf: Conf = (),
    verbose: bool = False,
    on_progress: Callable[[CollectProgress], None] = lambda progress: None,
    on_result: Callable[[CollectedStream], None] = lambda result: None,
) -> list[CollectedStream]:
    """Write each stream of a collection file to `fout/<Stream>/YYYY/MM/DD`, and return each day's results.

        for result in run_collection("web.yaml", fout="tables", date="2015-05-17..2015-05-20"):
            print(result.folder, result.manifest.written)

    `spec` is a file, or a dictionary of what the file would hold, with paths relative to the working folder. Without
    `spec`, the CMS collection is run. The other arguments are the flags of `tailrace collect`. `on_progress`
    may be called from other threads. `master` is a Spark master's URL, `yarn` or your own `SparkSession`, and `verbose`
    shows Spark's log.

    Raises `InvalidInput` before anything is written. If streams fail, the others are still published, and then
    `CollectionFailed` is raised with every result in `.results`.
    """
    problems = Problems()

    def flag(name: str, parse: Callable[[str], T], value: object, default: T) -> T:
        try:
            return default if value is None else parse(str(value))
        except ValueError as error:
            problems.append(Problem(f"{name}: {error}"))
            return default

    def checked(choose: Callable[[], T], fallback: T) -> T:
        with problems.gathering():
            return choose()
        return fallback

    days = [day for text in _date_texts(date) for day in flag("--date", parse_days, text, list[datetime.date]())]
    reject_limit = flag("--max-rejects", parse_reject_limit, max_rejects, RejectLimit())
    memory_bytes = flag("--memory", _parse_memory, memory, MIN_WORKER_BYTES)
    cache_bytes = flag("--cache-size", parse_size, cache_size, 0)
    worker_count = flag("--workers", parse_count, workers, None)
    target = checked(lambda: choose_target(master, conf, verbose=verbose), None)
    if master is not None and workers is not None:
        problems.append(Problem("--workers is for one machine. On Spark, say --master local[N] or use --conf."))

    with ExitStack() as stack:
        # The workers load their libraries while this process loads its own.
        runs_on = target or stack.enter_context(ProcessPool(memory_bytes, worker_count))
        from tailrace.collect.plan import plan_collection
        from tailrace.collect.run import run_days

        try:
            document = _document(spec)
            plan = plan_collection(document)
        except InvalidInput as error:
            raise InvalidInput(*problems, *error.problems) from None
        settings, here = plan.settings, Path()
        placeholder = cast(AnyPath, here)

        def with_base(given: PathText | None, from_file: str | None) -> tuple[str, Path]:
            """A flag's path is relative to the working folder, and the file's default to the file's folder."""
            return (from_file or "", document.folder) if given is None else (os.fspath(given), here)

        options = CollectOptions(
            fout=checked(lambda: request.choose_fout(*with_base(fout, settings.fout)), placeholder),
            root=checked(
                lambda: request.choose_root(*with_base(root, settings.root if spec else _CMS_ROOT)), placeholder
            ),
            streams=checked(lambda: request.choose_streams(plan, streams, uniform=uniform), []),
            instance=checked(lambda: request.choose_instance(settings.instances, inst), ""),
            format=checked(lambda: request.choose_format(format or settings.format), "csv"),
            output=settings.output,
            reject_limit=reject_limit,
            allow_empty=allow_empty,
            only_changed=changed,
            is_dry_run=dry_run,
            on_progress=on_progress,
        )
        checked(lambda: request.check_days(options.streams, len(set(days))), None)
        problems.raise_any()
        results = []
        with _engine(runs_on, options, memory_bytes, cache_bytes) as engine:
            for result in run_days(options, dict.fromkeys(days), engine):
                results.append(result)
                on_result(result)
    if any(result.error for result in results):
        raise CollectionFailed(results)
    return results


def _document(spec: PathText | Mapping[str, Any] | Document | None) -> Document:
    if isinstance(spec, Mapping):
        return document_of(spec, "collection")
    return spec if isinstance(spec, Document) else load_document(Path(spec or CMS_COLLECTION))


def _engine(
    runs_on: ProcessPool | SparkTarget, options: CollectOptions, memory: int, cache_size: int
) -> AbstractContextManager["Engine"]:
    if isinstance(runs_on, SparkTarget):
        from tailrace.collect.spark.engine import spark_engine

        return spark_engine(runs_on, options, memory)
    from tailrace.collect.local.engine import local_engine

    return local_engine(runs_on, cache_size)


def _date_texts(days: str | datetime.date | Iterable[datetime.date]) -> list[str]:
    named = [days] if isinstance(days, str | datetime.date) else days
    return [f"{day:%Y-%m-%d}" if isinstance(day, datetime.date) else day for day in named]


def _parse_memory(text: str) -> int:
    if (size := parse_size(text)) < MIN_WORKER_BYTES:
        raise ValueError(f'"{text}" is too little; the minimum is {MIN_WORKER_BYTES >> 20}MB.')
    return size
