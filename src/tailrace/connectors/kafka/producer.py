"""Producing a Kafka message for each record."""

import zlib
from datetime import timedelta
from typing import Any

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.kafka.client import REQUEST_TIMEOUT_S, KafkaError, KafkaException, Producer, TopicConfig
from tailrace.connectors.kafka_settings import KafkaTopic
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.sending import DeliveryBatch, RecordsRefused, Sender

_REFUSALS = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE, KafkaError.INVALID_RECORD}
_PARTITION_BY_KEY = -1


class KafkaSender(Sender):
    max_records = 10_000

    def __init__(self, topic: KafkaTopic, key: str | None, timeout: timedelta, context: ConnectorContext) -> None:
        self._topic = TopicConfig.resolve(topic, context.kafka, context.bucket)
        self.label = str(self._topic)
        self._key_field = key
        self._timeout = timeout
        self._producer: Any = None
        self._partition = 0
        self._errors: list[Any] = []

    def send(self, batch: DeliveryBatch) -> None:
        try:
            if self._producer is None:
                self._connect(batch.address)
            self._produce(batch)
        except (KafkaException, BufferError) as error:
            self.close()
            raise self._topic.unavailable(error.args[0]) from None
        except ConnectorUnavailable:
            self.close()  # otherwise its queued messages could arrive after those of the retry
            raise

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
        self._producer = None

    def _connect(self, address: str) -> None:
        defaults = {
            "enable.idempotence": True,  # keeps the order through the client's own retries
            "partitioner": "murmur2_random",  # a key goes where Java's client would put it
            "compression.type": "lz4",
            "message.timeout.ms": self._timeout // timedelta(milliseconds=1),
        }
        self._producer = Producer(defaults | self._topic.client_options() | {"on_delivery": self._on_delivery})
        _, partitions = self._topic.fetch_metadata(self._producer)
        # Kafka keeps order only within a partition, so records without a key all go to one.
        self._partition = partitions[zlib.crc32(address.encode()) % len(partitions)]

    def _produce(self, batch: DeliveryBatch) -> None:
        keys = batch.field_values(self._key_field) if self._key_field else [None] * len(batch.records)
        produce, topic, id_prefix = self._producer.produce, self._topic.name.value, batch.id_prefix
        self._errors.clear()
        for index, (record, key) in enumerate(zip(batch.records, keys, strict=True)):
            partition = self._partition if key is None else _PARTITION_BY_KEY
            try:
                produce(topic, record, key, partition, headers=[("tailrace-id", f"{id_prefix}{batch.first + index}")])
            except KafkaException as error:
                if error.args[0].code() not in _REFUSALS:
                    raise
                self._flush()
                raise RecordsRefused(self._topic.explain(error.args[0]), index) from None
        self._flush()

    def _flush(self) -> None:
        if self._producer.flush(self._timeout.total_seconds() + REQUEST_TIMEOUT_S):
            raise ConnectorUnavailable("the brokers do not answer")
        for error in self._errors:
            if error.code() not in _REFUSALS:
                raise self._topic.unavailable(error)
        if self._errors:
            raise RecordsRefused(self._topic.explain(self._errors[0]))  # a broker refuses a whole batch for one message

    def _on_delivery(self, error: Any, _message: Any) -> None:
        if error is not None:
            self._errors.append(error)
