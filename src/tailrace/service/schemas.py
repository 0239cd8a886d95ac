"""The JSON Schema of each kind of file. It is here because a collection file has keys that only the service reads."""

from typing import Literal

from tailrace.bucket.settings import BucketSettings, NodeSettings
from tailrace.collect.collection import Collection
from tailrace.config.schema import Schema, section_schema
from tailrace.launch.schema import job_schema
from tailrace.service.collections.settings import ScheduleSettings
from tailrace.stream.settings import StreamSettings


def json_schema(kind: Literal["bucket", "stream", "collection", "job", "config"]) -> Schema:
    schemas = {
        "bucket": section_schema(BucketSettings),
        "stream": section_schema(StreamSettings),
        "collection": section_schema(Collection, ScheduleSettings),
        "job": job_schema(),
        "config": section_schema(NodeSettings),
    }
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"Tailrace {kind} file"} | schemas[kind]
