"""Following a folder or a topic on Structured Streaming: starting the query, writing each batch, and stopping."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from tailrace.errors import TailraceError
from tailrace.spark.session import Spark
from tailrace.stream.spark.folder import FolderWatch
from tailrace.stream.spark.folding import Ending
from tailrace.stream.spark.job import Folder
from tailrace.stream.spark.kafka import Topic
from tailrace.stream.spark.outputs import Outputs
from tailrace.stream.spark.plan import folded, mapped
from tailrace.stream.spark.stages import in_order, merged, task_bytes
from tailrace.stream.spark.state import Saved
from tailrace.stream.spark.task_kernel import Work

_POLL_SECONDS = 0.1
_EXPECTED_BYTES_PER_CORE = 64 << 20
"""In a micro-batch, for cutting files before its size is known."""


@dataclass
class Follower:
    spark: Spark
    work: Work
    source: Folder | Topic
    saved: Saved
    outputs: Outputs
    stop: threading.Event
    _writing: threading.Lock = field(default_factory=threading.Lock)
    _written: int = -1
    _error: BaseException | None = None

    def run(self, *, once: bool, final: bool) -> None:
        tick, watch = self.work.program.script.settings.tick, None
        if isinstance(self.source, Folder):
            size = task_bytes(self.spark, self.spark.context.defaultParallelism * _EXPECTED_BYTES_PER_CORE)
            watch = FolderWatch(self.source, self.saved, self.work.options, size, self.outputs.fail)
            watch.take_all()
        if once:
            self._query(None if final else "tick", self.stop, availableNow=True)
        else:
            trigger = f"{max(round(tick.total_seconds() * 1000), 1)} milliseconds"
            self._query("tick", self.stop, _every(tick.total_seconds() / 2, watch), processingTime=trigger)
        if final and self.work.slots:
            self._query("finish", threading.Event(), once=True)

    def _query(
        self, ending: Ending, stop: threading.Event, meanwhile: Callable[[], None] = lambda: None, **trigger: Any
    ) -> None:
        session, is_over = self.spark.session, threading.Event()
        topic = self.source if isinstance(self.source, Topic) else None
        parcels = mapped(self.spark, self.work, topic, self.saved, self.outputs.drafts)
        if self.work.slots:
            parcels = folded(self.spark, self.work, parcels, "topic" if topic else "folder", ending)
        writer = parcels.writeStream.option("checkpointLocation", self.saved.url("checkpoint")).trigger(**trigger)
        with _shuffling_into(session, max(len(self.work.slots), 1)):
            query = writer.foreachBatch(lambda frame, batch: self._write(frame, batch, is_over)).start()
        try:
            while query.isActive and not stop.is_set():
                time.sleep(_POLL_SECONDS)  # not stop.wait, whose lock a signal's handler would need
                meanwhile()
            if not query.isActive:
                query.awaitTermination()  # raises why it failed
        except Exception as error:
            raise self._error or error from None
        finally:
            self._end(query, is_over)

    def _end(self, query: StreamingQuery, is_over: threading.Event) -> None:
        """A batch that is being worked on is dropped, to be done again. One that is being written is committed."""
        with self._writing:
            is_over.set()
        while self._written > (progress.batchId if (progress := query.lastProgress) else -1) and query.isActive:
            time.sleep(_POLL_SECONDS)
        query.stop()
        self._written = -1

    def _write(self, parcels: DataFrame, batch: int, is_over: threading.Event) -> None:
        """Runs on a thread of Spark's, which commits the batch if this returns."""
        if self.work.slots:
            parcels = merged(parcels, self.work, self.outputs.drafts, len(self.work.slots))
        with closing(in_order(parcels)) as reports:  # while Spark still runs
            first = list(islice(reports, 1))  # which does the work
            with self._writing:
                if is_over.is_set():
                    raise InterruptedError
                try:
                    self.outputs.write(chain(first, reports), batch)
                except (TailraceError, OSError) as error:
                    self._error = error
                    raise
                self._written = batch


def _every(seconds: float, watch: FolderWatch | None) -> Callable[[], None]:
    due = time.monotonic() + seconds

    def look_if_due() -> None:
        nonlocal due
        if watch and time.monotonic() >= due:
            watch.look()
            due = time.monotonic() + seconds

    return look_if_due


@contextmanager
def _shuffling_into(session: SparkSession, partitions: int) -> Iterator[None]:
    """A query copies the session's settings as it starts."""
    key = "spark.sql.shuffle.partitions"
    before = session.conf.get(key)
    session.conf.set(key, partitions)
    try:
        yield
    finally:
        session.conf.set(key, str(before))
