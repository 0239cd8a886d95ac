"""The declarations of the `kafka` input and output."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from tailrace.config.document import Location
from tailrace.config.values import Encoding, PositiveDuration
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import ConnectorSettings, InputSettings, OutputSettings
from tailrace.connectors.kafka_settings import KafkaSettings, KafkaTopic
from tailrace.connectors.reading import Input
from tailrace.connectors.secrets import named_secrets
from tailrace.connectors.sending import Sender
from tailrace.records.batch import Format
from tailrace.records.settings import ReadSettings


@dataclass(frozen=True, kw_only=True)
class _KafkaConnector(ConnectorSettings):
    """`kafka.options` is not editable, because librdkafka's options can load code and read files."""

    KIND = GRANT = "kafka"

    kafka: KafkaTopic = field(default_factory=KafkaTopic)
    """A topic, or `topic` with `brokers` and `options`. Without brokers, those in config.yaml."""

    def identity(self) -> tuple[str, ...]:
        return (self.KIND, str(self.kafka.topic or ""), *sorted(map(str, self.kafka.brokers)))

    def check(self, default_kafka: KafkaSettings | None) -> None:
        from tailrace.connectors.kafka.client import TopicConfig

        TopicConfig.resolve(self.kafka, default_kafka, "/any").check_options()

    def secrets(self) -> Iterable[str]:
        return named_secrets({name: text.value for name, text in self.kafka.options.items()})


@dataclass(frozen=True, kw_only=True)
class KafkaInputSettings(_KafkaConnector, InputSettings):
    VISIBLE = ("kafka.topic", "format", "encoding", "source_field")
    EDITABLE = (*VISIBLE, "kafka.brokers")

    format: Format = "auto"
    """The format of a message. `auto` takes JSON where it finds it, and makes any other text a `message`."""
    encoding: Encoding = "utf-8"
    """The encoding of a message's text."""

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        start = self.kafka.options.get("auto.offset.reset")
        if start and start.value not in ("earliest", "smallest", "beginning"):
            yield ("kafka", "options", "auto.offset.reset"), "a topic is always read from its earliest message."

    def create_input(self, context: ConnectorContext) -> Input:
        from tailrace.connectors.kafka.consumer import KafkaInput

        reading = ReadSettings(format=self.format, encoding=self.encoding, source_field=self.source_field)
        return KafkaInput(self.kafka, reading, context)


@dataclass(frozen=True, kw_only=True)
class KafkaOutputSettings(_KafkaConnector, OutputSettings):
    VISIBLE = ("kafka.topic", "name", "key", "timeout")
    EDITABLE = (*VISIBLE, "kafka.brokers")

    key: str | None = None
    """The field whose value is a message's key."""
    timeout: PositiveDuration = timedelta(seconds=30)
    """How long a delivery may take."""

    def create_sender(self, context: ConnectorContext) -> Sender:
        from tailrace.connectors.kafka.producer import KafkaSender

        return KafkaSender(self.kafka, self.key, self.timeout, context)
