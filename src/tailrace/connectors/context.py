"""What a connector is given by the bucket that runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tailrace.connectors.settings import KafkaSettings
from tailrace.store.journal import Journal

if TYPE_CHECKING:
    from tailrace.connectors.files.listing import Share


@dataclass(frozen=True)
class ConnectorContext:
    journal: Journal
    kafka: KafkaSettings | None
    """The `kafka` section of config.yaml."""
    names: tuple[str, ...]
    """The fields that the bucket mentions, which a table's header may spell in another letter case."""
    report_failure: Callable[[str], None]
    """Called once when an output has been stuck for a while, or an input cannot work."""
    shares: list["Share"] = field(default_factory=list)
    """Those of the bucket's file inputs, in order. Each adds its own when it is made, before any is opened."""

    @property
    def bucket(self) -> str:
        return self.journal.store.name
