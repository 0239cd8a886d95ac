"""A Kafka topic as the input, through Spark's own source."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import msgspec

from tailrace.errors import InvalidInput
from tailrace.records.batch import Batch, concatenated
from tailrace.records.reader import ReadOptions
from tailrace.spark.target import KAFKA_PREFIX, SparkTarget
from tailrace.stream.spark.blocks import BlockPayload
from tailrace.stream.spark.stages import InputChunk

_URL = re.compile(r"kafka://((?:[^/,@\s]+:\d+,?)+)/([A-Za-z0-9._-]{1,249})")
_PACKAGES = "spark.jars.packages"
_ARTIFACT = "spark-sql-kafka-0-10"
_MAX_MESSAGES_PER_BATCH = 20_000_000
"""Spark divides this limit among the partitions, so that none falls behind and looks idle."""


@dataclass(frozen=True)
class FollowedTopic:
    brokers: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if "@" in text:
            raise InvalidInput(f"a topic takes no user or password. They go in {KAFKA_PREFIX}sasl.jaas.config.")
        if not (url := _URL.fullmatch(text)):
            raise InvalidInput("a topic is written kafka://HOST:PORT/TOPIC, with commas between several brokers.")
        return cls(url[1].rstrip(","), url[2])

    def source_options(self, conf: Mapping[str, str]) -> dict[str, str]:
        client = {f"kafka.{key.removeprefix(KAFKA_PREFIX)}": conf[key] for key in conf if key.startswith(KAFKA_PREFIX)}
        return {
            "kafka.isolation.level": "read_committed",  # like a bucket's Kafka input
            **client,
            "kafka.bootstrap.servers": self.brokers,
            "subscribe": self.name,
            "startingOffsets": "earliest",
            "failOnDataLoss": "true",
            "maxOffsetsPerTrigger": str(_MAX_MESSAGES_PER_BATCH),
        }

    def read_chunks(self, options: ReadOptions, batches: Iterable[Any]) -> Iterator[InputChunk]:
        """`batches` are Arrow batches with the columns partition, offset, value and arrival time."""
        from tailrace.records.messages import read_messages

        for batch in batches:
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            for partition, messages in groupby(rows, itemgetter(0)):
                _, offsets, values, arrivals = zip(*messages, strict=True)
                source = f"kafka:{self.name}/{partition}"
                found = read_messages(source, [value or b"" for value in values], offsets, options)
                records = concatenated(found or [Batch(source, b"", [])])
                # A message cannot be fetched again, so its text is shuffled with it, for rejects.
                origin = msgspec.structs.replace(records, rejects=[])
                yield InputChunk(f"{partition:09}", offsets[0], records, arrivals[0], BlockPayload(origin=origin))


def with_kafka_source(target: SparkTarget) -> SparkTarget:
    """Have Spark fetch its Kafka source, which is a separate package, unless the user has named a copy."""
    from pyspark import __version__

    if target.session or any(_ARTIFACT in target.conf.get(key, "") for key in (_PACKAGES, "spark.jars")):
        return target
    packages = filter(None, [target.conf.get(_PACKAGES), f"org.apache.spark:{_ARTIFACT}_2.13:{__version__}"])
    return replace(target, conf={**target.conf, _PACKAGES: ",".join(packages)})
