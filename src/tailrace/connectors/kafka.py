"""What Kafka's input and output share: which cluster and topic a connector means, and how its errors are told."""

from dataclasses import dataclass, field
from typing import Any

from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import Expanded, hide
from tailrace.connectors.settings import KafkaSettings, KafkaTopic
from tailrace.errors import InvalidInput, needs_extra
from tailrace.store.names import signature

with needs_extra("kafka", "Kafka"):
    from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

__all__ = ["ANSWER_S", "Consumer", "KafkaError", "KafkaException", "Producer", "Topic", "TopicPartition"]

ANSWER_S = 5.0


@dataclass
class Topic:
    name: Expanded
    brokers: tuple[Expanded, ...]
    options: dict[str, Expanded]
    _connection_error: str = field(default="", init=False)

    @classmethod
    def of(cls, settings: KafkaTopic, default: KafkaSettings | None, bucket: str) -> "Topic":
        # The options in config.yaml hold its cluster's credentials, which no other cluster should be sent.
        cluster = settings if settings.brokers or not default else default
        if not cluster.brokers:
            raise InvalidInput("kafka needs brokers. Set them in the connector, or under kafka in config.yaml.")
        return cls(settings.topic or Expanded(signature(bucket)), cluster.brokers, cluster.options | settings.options)

    def __str__(self) -> str:
        return f"kafka {self.name}"

    def client_options(self) -> dict[str, Any]:
        return {
            "client.id": "tailrace",
            **{name: text.value for name, text in self.options.items()},
            "bootstrap.servers": ",".join(broker.value for broker in self.brokers),
            "log_level": 0,  # librdkafka would write to stderr, where nothing hides a secret
            "error_cb": self._note,
        }

    def check_options(self) -> None:
        """A client without brokers contacts nobody, and still refuses an option that it does not know."""
        try:
            Producer(self.client_options() | {"bootstrap.servers": ""})
        except (KafkaException, TypeError, ValueError) as error:
            raise InvalidInput(f"kafka options: {self.explain(error.args[0]).rstrip('.')}.") from None

    def look_up(self, client: Any) -> tuple[str, list[int]]:
        """The cluster's id, and the topic's partitions."""
        try:
            cluster = client.list_topics(self.name.value, timeout=ANSWER_S)
        except KafkaException as error:
            client.poll(0)  # hands over why the connection failed
            raise self.unavailable(self._connection_error or error.args[0]) from None
        topic = cluster.topics[self.name.value]
        if topic.error or not topic.partitions:
            raise self.unavailable(topic.error or "the topic has no partitions yet")
        return cluster.cluster_id or "", sorted(topic.partitions)

    def explain(self, error: Any) -> str:
        text = error.str() if isinstance(error, KafkaError) else str(error)
        return hide(text, [self.name, *self.brokers, *self.options.values()])

    def unavailable(self, error: Any) -> ConnectorUnavailable:
        return ConnectorUnavailable(self.explain(error))

    def _note(self, error: Any) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which follows the error that says why
            self._connection_error = error.str()
