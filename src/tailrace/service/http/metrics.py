"""Prometheus metrics, for the buckets and collections that the caller may see."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, time
from itertools import product
from operator import attrgetter
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.service.buckets.status import BucketStatus, State
from tailrace.service.http.visits import Viewer, Visit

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
async def get_metrics(visit: Viewer) -> Response:
    return Response(generate_latest(_Metrics(visit)), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    def __init__(self, visit: Visit) -> None:
        self._node, self._caller = visit.node, visit.caller

    def collect(self) -> Iterator[Metric]:
        yield from self._of_buckets()
        yield from self._of_collections()
        yield from PROCESS_COLLECTOR.collect()
        if self._caller.is_admin:
            count = len(self._node.folder.unusable())
            yield GaugeMetricFamily("tailrace_invalid_files", "Files of which no version runs.", count)

    def _of_buckets(self) -> Iterator[Metric]:
        seen = [hosted for hosted in self._node.fleet if self._caller.sees(hosted.name)]
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"tailrace_{name}", meaning, labels=["bucket"])
            for hosted in seen:
                counter.add_metric([hosted.name], hosted.counters[name])
            yield counter
        statuses = [hosted.own_status() for hosted in seen]
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"tailrace_{name}", meaning, labels=["bucket"])
            for status in statuses:
                gauge.add_metric([status.name], read(status))
            yield gauge
        states = GaugeMetricFamily("tailrace_bucket_state", "1 for the bucket's state.", labels=["bucket", "state"])
        for status, state in product(statuses, get_args(State)):
            states.add_metric([status.name, state], state == status.state)
        yield states

    def _of_collections(self) -> Iterator[Metric]:
        labels = ["collection"]
        failed = GaugeMetricFamily("tailrace_collection_failed_days", "Of the last 31 days.", labels=labels)
        newest = GaugeMetricFamily("tailrace_collection_newest_day_seconds", "The last whole day.", labels=labels)
        for collection in self._node.folder.collections.values():
            if self._caller.sees((status := collection.status(31, self._caller)).name):
                bad_days = {account.day for account in status.days if account.error}
                failed.add_metric([status.name], len(bad_days))
                if good_days := {account.day for account in status.days} - bad_days:
                    newest.add_metric([status.name], datetime.combine(max(good_days), time(), UTC).timestamp())
        yield from (failed, newest)
