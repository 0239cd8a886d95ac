"""What Kafka's consumer and producer share: their configuration, the topic's metadata, and error messages."""

from dataclasses import dataclass, field
from typing import Any

from tailrace.connectors.kafka_settings import KafkaSettings, KafkaTopic
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import Expanded, hide
from tailrace.errors import InvalidInput, needs_extra
from tailrace.store.names import signature

with needs_extra("kafka", "Kafka"):
    from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

__all__ = ["REQUEST_TIMEOUT_S", "Consumer", "KafkaError", "KafkaException", "Producer", "TopicConfig", "TopicPartition"]

REQUEST_TIMEOUT_S = 5.0


@dataclass
class TopicConfig:
    """A topic and its cluster, with the defaults filled in. Its error messages contain no secrets."""

    name: Expanded
    brokers: tuple[Expanded, ...]
    options: dict[str, Expanded]
    _connection_error: str = field(default="", init=False)

    @classmethod
    def resolve(cls, settings: KafkaTopic, default: KafkaSettings | None, bucket: str) -> "TopicConfig":
        # The options in config.yaml hold that cluster's credentials, which must not be sent to another cluster.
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
            "error_cb": self._on_error,
        }

    def check_options(self) -> None:
        """Have librdkafka validate the options. A client without brokers does that, and connects to nothing."""
        try:
            Producer(self.client_options() | {"bootstrap.servers": ""})
        except (KafkaException, TypeError, ValueError) as error:
            raise InvalidInput(f"kafka options: {self.explain(error.args[0]).rstrip('.')}.") from None

    def fetch_metadata(self, client: Any) -> tuple[str, list[int]]:
        """Return the cluster's id, and the topic's partitions."""
        try:
            cluster = client.list_topics(self.name.value, timeout=REQUEST_TIMEOUT_S)
        except KafkaException as error:
            client.poll(0)  # runs the error callback, which learns why the connection failed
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

    def _on_error(self, error: Any) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # this error follows the one that gives the cause
            self._connection_error = error.str()
