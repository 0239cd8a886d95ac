"""What a running connector gets from its bucket, and the keys under which it stores offsets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from tailrace.connectors.kafka_settings import KafkaSettings
from tailrace.store.health import NO_HEALTH, PartHealth
from tailrace.store.journal import Journal


@dataclass(frozen=True)
class ConnectorContext:
    """A connector's access to its bucket. The running bucket creates it."""

    journal: Journal
    kafka: KafkaSettings | None
    """The `kafka` section of config.yaml."""
    field_names: tuple[str, ...]
    """The fields that the bucket mentions. A CSV header may spell them in another letter case."""
    report_failure: Callable[[str], None]
    """Tells `on_failure` of something that happened once. For a failure that lasts, use `health`."""
    health: PartHealth = NO_HEALTH
    """This connector's failures. While one is open, the bucket is `failing`."""
    shared: dict[str, Any] = field(default_factory=dict)
    """State that the bucket's connectors of one kind share, by kind. All are created before any is opened."""

    @property
    def bucket(self) -> str:
        return self.journal.store.name


def offset_key(prefix: str, *identity: str) -> str:
    """A key in the store's metadata. An identity may contain a password, so the key has only its digest."""
    digest = blake2b("\0".join(identity).encode(errors="replace"), digest_size=8)
    return f"{prefix}/{digest.hexdigest()}"
