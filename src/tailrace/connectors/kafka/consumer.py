"""Reading every partition of a topic. Offsets are committed in the store with the records, and never to Kafka."""

import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tailrace.connectors.context import ConnectorContext, offset_key
from tailrace.connectors.kafka.client import (
    REQUEST_TIMEOUT_S,
    Consumer,
    KafkaError,
    KafkaException,
    TopicConfig,
    TopicPartition,
)
from tailrace.connectors.kafka_settings import KafkaTopic
from tailrace.connectors.reading import BEHIND, CAUGHT_UP, SUBSYSTEM, InputWriter, ReadResult, ReadResults
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.records.messages import read_messages
from tailrace.records.settings import ReadSettings

_OFFSET_PREFIX = "input/kafka"
_POLL_S = 1.0
_METADATA_REFRESH_S = 10.0  # to find new partitions, and to tell a quiet topic from a cluster that is down
_MAX_MESSAGES = 5000
_DEFAULTS = {
    "group.id": "tailrace",  # the client requires a group id, though the group is never joined
    "queued.max.messages.kbytes": 16 << 10,
    "fetch.queue.backoff.ms": 10,  # by default, fetching stops for a second whenever the queue is full
}
_OVERRIDES = {"enable.auto.commit": False, "auto.offset.reset": "earliest", "enable.partition.eof": True}


@dataclass
class _Partition:
    source: str
    key: str
    end: int
    """The partition's end offset at the time when it was assigned."""
    has_reached_end: bool = False


class KafkaInput:
    def __init__(self, target: KafkaTopic, settings: ReadSettings, context: ConnectorContext) -> None:
        self._topic = topic = TopicConfig.resolve(target, context.kafka, context.bucket)
        self._source = f"kafka:{topic.name}"
        self._options = settings.read_options(context.field_names)
        self._journal = context.journal
        self._writer = InputWriter(context.journal, settings.source_field)
        self._retries = RetryPolicy(context, SUBSYSTEM, str(topic))
        self._offsets: dict[str, int] = {}
        self._partitions: dict[int, _Partition] = {}

    async def open(self) -> None:
        stored = await self._journal.read(lambda view: view.metadata(_OFFSET_PREFIX))
        self._offsets = {key: int(offset) for key, offset in stored.items()}
        self._journal.sources[self._source] = BEHIND  # a placeholder until the partitions are known
        self._journal.notify()

    async def run(self, *, once: bool) -> None:
        while True:
            try:
                return await self._writer.write(self._consume(once=once), after_each=self._note_progress)
            except ConnectorUnavailable as error:
                self._journal.sources.update({partition.source: BEHIND for partition in self._partitions.values()})
                await self._retries.back_off(error, may_give_up=once)

    def _note_progress(self, result: ReadResult) -> None:
        if result.offsets or (result.sources and BEHIND not in result.sources.values()):
            self._retries.record_success()

    def _consume(self, *, once: bool) -> ReadResults:
        self._partitions = {}
        try:
            with closing(Consumer(_DEFAULTS | self._topic.client_options() | _OVERRIDES)) as consumer:
                yield from self._poll(consumer, once=once)
        except KafkaException as error:
            raise self._topic.unavailable(error.args[0]) from None

    def _poll(self, consumer: Any, *, once: bool) -> ReadResults:
        while True:
            yield self._assign_new_partitions(consumer)
            next_refresh, offsets = time.monotonic() + _METADATA_REFRESH_S, dict(self._offsets)
            while time.monotonic() < next_refresh:
                if once and self._has_reached_end():
                    return
                # `consume` alone would wait for a full batch.
                first = consumer.poll(_POLL_S)
                yield ReadResult() if first is None else self._read([first, *consumer.consume(_MAX_MESSAGES, 0)])
            if offsets == self._offsets and not self._has_reached_end():
                raise ConnectorUnavailable("the brokers do not deliver the topic's messages")

    def _has_reached_end(self) -> bool:
        return all(partition.has_reached_end for partition in self._partitions.values())

    def _assign_new_partitions(self, consumer: Any) -> ReadResult:
        cluster, numbers = self._topic.fetch_metadata(consumer)
        result = ReadResult(ended=set() if self._partitions else {self._source})
        assignments = []
        for number in sorted(set(numbers) - set(self._partitions)):
            assignment = TopicPartition(self._topic.name.value, number)
            source, key = f"{self._source}/{number}", offset_key(_OFFSET_PREFIX, cluster, assignment.topic, str(number))
            start, end = consumer.get_watermark_offsets(assignment, timeout=REQUEST_TIMEOUT_S)
            offset = self._offsets.get(key, start)
            if offset < start:
                result.warnings.append(f"{source}: Kafka removed {start - offset:,} messages before they were read.")
            elif offset > end:
                result.warnings.append(f"{source} was made anew, and is read from its start.")
            assignment.offset = offset if start <= offset <= end else start
            assignments.append(assignment)
            self._partitions[number] = _Partition(source, key, end, has_reached_end=assignment.offset == end)
            result.sources[source] = CAUGHT_UP if assignment.offset == end else BEHIND
        consumer.incremental_assign(assignments)  # last, or each request above would queue behind a fetch
        return result

    def _read(self, events: list[Any]) -> ReadResult:
        result = ReadResult()
        messages, ends = defaultdict(list), {}
        for event in events:
            if (error := event.error()) is None:
                messages[event.partition()].append(event)
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[event.partition()] = event.offset()
            else:
                raise self._topic.unavailable(error)
        for number, fetched in messages.items():
            partition, offsets = self._partitions[number], [message.offset() for message in fetched]
            values = [message.value() or b"" for message in fetched]
            result.batches += read_messages(partition.source, values, offsets, self._options)
            result.offsets[partition.key] = b"%d" % (offsets[-1] + 1)
            result.sources[partition.source] = BEHIND
            self._offsets[partition.key] = offsets[-1] + 1
            partition.has_reached_end |= offsets[-1] + 1 >= partition.end
        for number, end in ends.items():
            partition = self._partitions[number]
            partition.has_reached_end = True
            if end >= self._offsets.get(partition.key, 0):
                result.sources[partition.source] = CAUGHT_UP
        return result
