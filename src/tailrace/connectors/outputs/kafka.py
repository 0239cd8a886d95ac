"""Producing a Kafka message for each record."""

import zlib
from datetime import timedelta
from typing import Any

from tailrace.connectors.kafka import ANSWER_S, KafkaError, KafkaException, Producer, Topic
from tailrace.connectors.outputs.sender import Parcel, Refused
from tailrace.connectors.outputs.values import field_values
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.settings import OutputSettings

_REFUSALS = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE, KafkaError.INVALID_RECORD}
_BY_KEY = -1


class KafkaSender:
    most_records = 10_000

    def __init__(self, topic: Topic, settings: OutputSettings) -> None:
        self.label = str(topic)
        self._topic = topic
        self._settings = settings
        self._producer: Any = None
        self._partition = 0
        self._errors: list[Any] = []

    def send(self, parcel: Parcel) -> None:
        try:
            if self._producer is None:
                self._connect(parcel.address)
            self._produce(parcel)
        except (KafkaException, BufferError) as error:
            self.close()
            raise self._topic.unavailable(error.args[0]) from None
        except ConnectorUnavailable:
            self.close()  # or what it still holds could arrive after the next try, out of order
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
            "message.timeout.ms": self._settings.timeout // timedelta(milliseconds=1),
        }
        self._producer = Producer(defaults | self._topic.client_options() | {"on_delivery": self._note})
        _, partitions = self._topic.look_up(self._producer)
        # Kafka keeps order only within a partition, so records without a key all go to one.
        self._partition = partitions[zlib.crc32(address.encode()) % len(partitions)]

    def _produce(self, parcel: Parcel) -> None:
        keys = field_values(parcel, self._settings.key) if self._settings.key else [None] * len(parcel.records)
        produce, topic, id_start = self._producer.produce, self._topic.name.value, f"{parcel.address}@"
        self._errors.clear()
        for index, (record, key) in enumerate(zip(parcel.records, keys, strict=True)):
            partition = self._partition if key is None else _BY_KEY
            try:
                produce(topic, record, key, partition, headers=[("tailrace-id", f"{id_start}{parcel.first + index}")])
            except KafkaException as error:
                if error.args[0].code() not in _REFUSALS:
                    raise
                self._flush()
                raise Refused(self._topic.explain(error.args[0]), index) from None
        self._flush()

    def _flush(self) -> None:
        if self._producer.flush(self._settings.timeout.total_seconds() + ANSWER_S):
            raise ConnectorUnavailable("the brokers do not answer")
        for error in self._errors:
            if error.code() not in _REFUSALS:
                raise self._topic.unavailable(error)
        if self._errors:
            raise Refused(self._topic.explain(self._errors[0]))  # a broker refuses a whole batch for one message

    def _note(self, error: Any, _message: Any) -> None:
        if error is not None:
            self._errors.append(error)
