"""Prometheus metrics, for the buckets and collections that the caller may see."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, time
from itertools import product
from operator import attrgetter
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.service.http.auth import RequestContext, Viewer
from tailrace.service.status import BucketStatus, ReportedState

router = APIRouter(tags=["health"])

_COUNTERS = {
    "raw": "Records that came in.",
    "records": "Records that were stored.",
    "results": "Results that the stream script emitted.",
    "rejects": "Inputs that could not be used.",
    "duplicates": "Records that dedupe dropped.",
}
_GAUGES: dict[str, tuple[str, Callable[[BucketStatus], int]]] = {
    "lag_records": ("Raw records that the stream script has yet to see.", attrgetter("lag")),
    "undelivered_records": ("What the output that is furthest behind has yet to send.", attrgetter("undelivered")),
    "open_alerts": ("Alerts that are firing or silent.", attrgetter("open_alerts")),
    "bucket_problem": ("1 while the bucket, or its latest edit, cannot run.", lambda status: bool(status.problem)),
}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(context: Viewer) -> Response:
    return Response(generate_latest(_Metrics(context)), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    def __init__(self, context: RequestContext) -> None:
        self._node, self._caller = context.node, context.caller

    def collect(self) -> Iterator[Metric]:
        yield from self._bucket_metrics()
        yield from self._collection_metrics()
        yield from PROCESS_COLLECTOR.collect()
        if self._caller.is_admin:
            count = sum(len(self._node.folder.invalid_files(collections=kind)) for kind in (False, True))
            yield GaugeMetricFamily("tailrace_invalid_files", "Files of which no version runs.", count)

    def _bucket_metrics(self) -> Iterator[Metric]:
        visible = [bucket for bucket in self._node.buckets if self._caller.sees(bucket.name)]
        for name, help_text in _COUNTERS.items():
            counter = CounterMetricFamily(f"tailrace_{name}", help_text, labels=["bucket"])
            for bucket in visible:
                counter.add_metric([bucket.name], bucket.counters[name])
            yield counter
        statuses = [bucket.local_status() for bucket in visible]
        for name, (help_text, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"tailrace_{name}", help_text, labels=["bucket"])
            for status in statuses:
                gauge.add_metric([status.name], read(status))
            yield gauge
        states = GaugeMetricFamily("tailrace_bucket_state", "1 for the bucket's state.", labels=["bucket", "state"])
        for status, state in product(statuses, get_args(ReportedState)):
            states.add_metric([status.name, state], state == status.state)
        yield states
        failures = GaugeMetricFamily("tailrace_bucket_failures", "Open failures, by part.", labels=["bucket", "part"])
        for status in statuses:
            for part, count in Counter(failure.part for failure in status.failures).items():
                failures.add_metric([status.name, part], count)
        yield failures

    def _collection_metrics(self) -> Iterator[Metric]:
        labels = ["collection"]
        failed = GaugeMetricFamily("tailrace_collection_failed_days", "Days with a failed stream.", labels=labels)
        newest = GaugeMetricFamily("tailrace_collection_newest_day_seconds", "The last whole day.", labels=labels)
        problem = GaugeMetricFamily("tailrace_collection_problem", "1 if it, or its edit, cannot run.", labels=labels)
        for collection in self._node.folder.collections.values():
            if self._caller.sees((status := collection.status(None, self._caller)).name):
                bad_days = {report.day for report in status.days if report.error}
                problem.add_metric([status.name], bool(status.problem))
                failed.add_metric([status.name], len(bad_days))
                if good_days := {report.day for report in status.days} - bad_days:
                    newest.add_metric([status.name], datetime.combine(max(good_days), time(), UTC).timestamp())
        yield from (failed, newest, problem)
