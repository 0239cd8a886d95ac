"""A Kafka cluster and a topic, as a bucket file or config.yaml names them."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any

from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.connectors.secrets import Expanded, Text, expand


def _parse_topic(text: str) -> Expanded:
    topic = expand(text)
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic.value):
        raise ValueError(
            f'"{topic}" is not a topic, which has up to 249 letters, digits, dots, dashes and underscores.'
        )
    return topic


@dataclass(frozen=True, kw_only=True)
class KafkaSettings(Settings):
    brokers: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Where to find the cluster, as `host:port`."""
    options: dict[str, Text] = field(default_factory=dict)
    """librdkafka's own settings, such as `security.protocol` and `sasl.password`."""


@dataclass(frozen=True, kw_only=True)
class KafkaTopic(KafkaSettings):
    topic: Annotated[Expanded, FromText(_parse_topic)] | None = None
    """By default, the bucket's signature."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"topic": value} if isinstance(value, str) else value
