"""Reading every partition of a topic. Offsets are committed in the store with the records, and never to Kafka."""

import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.inputs.steps import BEHIND, CAUGHT_UP, SUBSYSTEM, Intake, Step, Steps
from tailrace.connectors.kafka import ANSWER_S, Consumer, KafkaError, KafkaException, Topic, TopicPartition
from tailrace.connectors.offsets import mark_name
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.connectors.settings import InputSettings
from tailrace.records.messages import read_messages

_MARKS = "input/kafka"
_POLL_S = 1.0
_LOOK_AGAIN_S = 10.0  # for new partitions, and to tell a quiet topic from a cluster that is down
_MOST_MESSAGES = 5000
_DEFAULTS = {
    "group.id": "tailrace",  # the client wants one, though the group is never joined
    "queued.max.messages.kbytes": 16 << 10,
    "fetch.queue.backoff.ms": 10,  # by default, fetching stops for a second whenever the queue is full
}
_FIXED = {"enable.auto.commit": False, "auto.offset.reset": "earliest", "enable.partition.eof": True}


@dataclass
class _Partition:
    source: str
    mark: str
    end: int
    """The offset after its last message, when it was assigned."""
    has_reached_end: bool = False


class KafkaInput:
    def __init__(self, topic: Topic, settings: InputSettings, context: ConnectorContext) -> None:
        self._topic = topic
        self._source = f"kafka:{topic.name}"
        self._options = settings.read_options(context.names)
        self._journal = context.journal
        self._intake = Intake(context.journal, settings.source_field)
        self._trouble = RetryPolicy(context, SUBSYSTEM, str(topic))
        self._offsets: dict[str, int] = {}
        self._partitions: dict[int, _Partition] = {}

    async def open(self) -> None:
        marks = await self._journal.read(lambda view: view.marks(_MARKS))
        self._offsets = {mark: int(offset) for mark, offset in marks.items()}
        self._journal.sources[self._source] = BEHIND  # stands for the partitions until they are known
        self._journal.notify()

    async def run(self, *, once: bool) -> None:
        while True:
            try:
                return await self._intake.take(self._consume(once=once), after_each=self._note_progress)
            except ConnectorUnavailable as error:
                self._journal.sources.update({partition.source: BEHIND for partition in self._partitions.values()})
                await self._trouble.wait_out(error, may_give_up=once)

    def _note_progress(self, step: Step) -> None:
        if step.marks or (step.sources and BEHIND not in step.sources.values()):
            self._trouble.is_over()

    def _consume(self, *, once: bool) -> Steps:
        self._partitions = {}
        try:
            with closing(Consumer(_DEFAULTS | self._topic.client_options() | _FIXED)) as consumer:
                yield from self._poll(consumer, once=once)
        except KafkaException as error:
            raise self._topic.unavailable(error.args[0]) from None

    def _poll(self, consumer: Any, *, once: bool) -> Steps:
        while True:
            yield self._assign_new_partitions(consumer)
            next_look, offsets = time.monotonic() + _LOOK_AGAIN_S, dict(self._offsets)
            while time.monotonic() < next_look:
                if once and self._has_reached_end():
                    return
                # `consume` alone would wait for a full batch.
                first = consumer.poll(_POLL_S)
                yield Step() if first is None else self._read([first, *consumer.consume(_MOST_MESSAGES, 0)])
            if offsets == self._offsets and not self._has_reached_end():
                raise ConnectorUnavailable("the brokers do not hand over the topic's messages")

    def _has_reached_end(self) -> bool:
        return all(partition.has_reached_end for partition in self._partitions.values())

    def _assign_new_partitions(self, consumer: Any) -> Step:
        cluster, numbers = self._topic.look_up(consumer)
        step = Step(ended=set() if self._partitions else {self._source})
        places = []
        for number in sorted(set(numbers) - set(self._partitions)):
            place = TopicPartition(self._topic.name.value, number)
            source, mark = f"{self._source}/{number}", mark_name(_MARKS, cluster, place.topic, str(number))
            start, end = consumer.get_watermark_offsets(place, timeout=ANSWER_S)
            offset = self._offsets.get(mark, start)
            if offset < start:
                step.warnings.append(f"{source}: Kafka removed {start - offset:,} messages before they were read.")
            elif offset > end:
                step.warnings.append(f"{source} was made anew, and is read from its start.")
            place.offset = offset if start <= offset <= end else start
            places.append(place)
            self._partitions[number] = _Partition(source, mark, end, has_reached_end=place.offset == end)
            step.sources[source] = CAUGHT_UP if place.offset == end else BEHIND
        consumer.incremental_assign(places)  # last, or each question above would wait behind a fetch
        return step

    def _read(self, events: list[Any]) -> Step:
        step = Step()
        messages, ends = defaultdict(list), {}
        for event in events:
            if (error := event.error()) is None:
                messages[event.partition()].append(event)
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[event.partition()] = event.offset()
            else:
                raise self._topic.unavailable(error)
        for number, some in messages.items():
            partition, offsets = self._partitions[number], [message.offset() for message in some]
            values = [message.value() or b"" for message in some]
            step.pieces += read_messages(partition.source, values, offsets, self._options)
            step.marks[partition.mark] = b"%d" % (offsets[-1] + 1)
            step.sources[partition.source] = BEHIND
            self._offsets[partition.mark] = offsets[-1] + 1
            partition.has_reached_end |= offsets[-1] + 1 >= partition.end
        for number, end in ends.items():
            partition = self._partitions[number]
            partition.has_reached_end = True
            if end >= self._offsets.get(partition.mark, 0):
                step.sources[partition.source] = CAUGHT_UP
        return step
