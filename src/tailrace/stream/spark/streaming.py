"""Following a folder or a topic on Structured Streaming: starting the query, writing each batch, and stopping."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from tailrace.errors import TailraceError
from tailrace.spark.session import Spark
from tailrace.stream.spark.folder import FollowedFolder
from tailrace.stream.spark.job import NamedFolder
from tailrace.stream.spark.kafka import FollowedTopic
from tailrace.stream.spark.outputs import BatchWriter
from tailrace.stream.spark.plan import fetch_in_order, split_bytes, streaming_plan, with_merge_stage
from tailrace.stream.spark.stages import FinalEvent
from tailrace.stream.spark.state import SparkStateFolder
from tailrace.stream.spark.task_kernel import TaskSetup

_POLL_SECONDS = 0.1
_EXPECTED_BYTES_PER_CORE = 64 << 20
"""A guess at a micro-batch's size, because files are split before the real size is known."""


@dataclass
class StreamingRun:
    """Runs streaming queries over one checkpoint: one for the input, and with `final` another to close the windows."""

    spark: Spark
    task: TaskSetup
    source: NamedFolder | FollowedTopic
    state: SparkStateFolder
    writer: BatchWriter
    _write_lock: threading.Lock = field(default_factory=threading.Lock)
    _last_written_batch: int = -1
    _write_error: BaseException | None = None
    """Kept because Spark would wrap it in an error of its own."""

    def run(self, stop: threading.Event, *, once: bool, final: bool) -> None:
        folder = None
        if isinstance(self.source, NamedFolder):
            size = split_bytes(self.spark, self.spark.context.defaultParallelism * _EXPECTED_BYTES_PER_CORE)
            folder = FollowedFolder(self.source, self.state, self.task.options, size, self.writer.add_failure)
            folder.take_all()
        if once:
            self._run_query(None if final else "tick", stop, availableNow=True)
        else:
            interval = f"{max(round(self._tick_seconds * 1000), 1)} milliseconds"
            self._run_query("tick", stop, folder, processingTime=interval)
        if final and self.task.shuffle_keys:
            self._run_query("finish", threading.Event(), once=True)

    @property
    def _tick_seconds(self) -> float:
        return self.task.program.script.settings.tick.total_seconds()

    def _run_query(
        self, final: FinalEvent, stop: threading.Event, folder: FollowedFolder | None = None, **trigger: Any
    ) -> None:
        """Run a query until it ends or `stop` is set. Meanwhile `folder` is scanned twice in each tick."""
        source = self.source if isinstance(self.source, FollowedTopic) else self.state.url("lists")
        blocks = streaming_plan(self.spark, self.task, source, self.writer.staging, final)
        sink = blocks.writeStream.option("checkpointLocation", self.state.url("checkpoint")).trigger(**trigger)
        stopping = threading.Event()
        with _shuffle_partitions(self.spark.session, max(len(self.task.shuffle_keys), 1)):
            query = sink.foreachBatch(lambda frame, batch: self._write_batch(frame, batch, stopping)).start()
        try:
            last_scan = time.monotonic()
            while query.isActive and not stop.is_set():
                time.sleep(_POLL_SECONDS)
                if folder and time.monotonic() - last_scan >= self._tick_seconds / 2:
                    folder.take_settled()
                    last_scan = time.monotonic()
            if not query.isActive:
                query.awaitTermination()  # raises if the query failed
        except Exception as error:
            raise self._write_error or error from None
        finally:
            self._stop_query(query, stopping)

    def _stop_query(self, query: StreamingQuery, stopping: threading.Event) -> None:
        """Let a batch that is being written commit. A batch that is still being computed is left to the next run."""
        with self._write_lock:
            stopping.set()
        while self._last_written_batch > (last.batchId if (last := query.lastProgress) else -1) and query.isActive:
            time.sleep(_POLL_SECONDS)
        query.stop()
        self._last_written_batch = -1

    def _write_batch(self, blocks: DataFrame, batch: int, stopping: threading.Event) -> None:
        """Spark calls this on a thread of its own, and commits the batch if it returns."""
        if self.task.shuffle_keys:
            blocks = with_merge_stage(blocks, self.task, self.writer.staging, len(self.task.shuffle_keys))
        with closing(fetch_in_order(blocks)) as payloads:  # the generator must be closed while Spark still runs
            first = list(islice(payloads, 1))  # computes the whole batch, outside the lock
            with self._write_lock:
                if stopping.is_set():
                    raise InterruptedError
                try:
                    self.writer.write(chain(first, payloads), batch)
                except (TailraceError, OSError) as error:
                    self._write_error = error
                    raise
                self._last_written_batch = batch


@contextmanager
def _shuffle_partitions(session: SparkSession, partitions: int) -> Iterator[None]:
    """Change the setting only while a query starts, which is when the query copies the session's settings."""
    key = "spark.sql.shuffle.partitions"
    before = session.conf.get(key)
    session.conf.set(key, partitions)
    try:
        yield
    finally:
        session.conf.set(key, str(before))
