"""Inputs add records to their bucket's journal, each time with the position that they were read up to.

files/     a glob, followed through rotation
kafka      a topic
messages   Kafka's messages as records
bucket     another bucket's stream
readers    which buckets read which, for retention
steps      how each hands over what its thread has read
watch      waking when a folder changes
"""

from typing import Protocol

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.settings import InputSettings


class Input(Protocol):
    async def open(self) -> None:
        """Register in `journal.sources` every source that is known now. This never waits on a network."""

    async def run(self, *, once: bool) -> None:
        """Read until cancelled, riding out trouble; or `once`, to the present end, or else raise `TailraceError`."""


def make_input(settings: InputSettings, context: ConnectorContext) -> Input:
    """Each kind's library loads only when a bucket uses it."""
    if settings.file:
        from tailrace.connectors.files.input import FileInput

        return FileInput(settings.file, settings, context)
    if settings.kafka:
        from tailrace.connectors.inputs.kafka import KafkaInput
        from tailrace.connectors.kafka import Topic

        return KafkaInput(Topic.of(settings.kafka, context.kafka, context.bucket), settings, context)
    from tailrace.connectors.inputs.bucket import BucketInput

    assert settings.bucket
    return BucketInput(settings.bucket, settings, context)
