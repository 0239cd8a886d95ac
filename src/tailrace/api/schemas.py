"""The JSON Schema of each kind of file, for editors."""

from typing import Literal

from tailrace.bucket.settings import BucketSettings, NodeSettings
from tailrace.collect.collection import Collection
from tailrace.config.schema import Schema, section_schema
from tailrace.config.settings import Settings
from tailrace.launch.job.keys import job_schema
from tailrace.service.collections.settings import ScheduleSettings
from tailrace.stream.settings import StreamSettings

_SETTINGS: dict[str, list[type[Settings]]] = {
    "bucket": [BucketSettings],
    "stream": [StreamSettings],
    "collection": [Collection, ScheduleSettings],
    "config": [NodeSettings],
}


def json_schema(kind: Literal["bucket", "stream", "collection", "job", "config"]) -> Schema:
    schema = job_schema() if kind == "job" else section_schema(*_SETTINGS[kind])
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"Tailrace {kind} file"} | schema
