"""What a connector declares. Each connector is a subclass of `InputSettings` or `OutputSettings`.

The subclass's fields are the keys of its entry in a bucket file, and their docstrings are the reference page.
Every bucket loads every declaration, so a declaration imports its client library only inside its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

from tailrace.config.settings import Settings
from tailrace.connectors.context import ConnectorContext, offset_key
from tailrace.connectors.kafka_settings import KafkaSettings
from tailrace.connectors.reading import Input
from tailrace.connectors.secrets import Expanded
from tailrace.connectors.sending import Sender
from tailrace.store.names import Address, Stream


@dataclass(frozen=True, kw_only=True)
class ConnectorSettings(Settings, ABC):
    """One entry of `inputs`, `outputs` or `on_failure`. By default, only admins may use it or see its values."""

    KIND: ClassVar[str]
    """The key that selects this connector, such as `webhook`. The field of that name holds its address."""
    GRANT: ClassVar[str | None] = None
    """The grant that an editor needs, usually a new name that is the same as `KIND`.

    Three grants have a scope: `path` and `write` must cover the address, and `prefix` must cover `upstream`.
    """
    EDITABLE: ClassVar[tuple[str, ...]] = ()
    """The keys that an editor with the grant may set. A nested key is written like `kafka.topic`."""
    VISIBLE: ClassVar[tuple[str, ...]] = ()
    """The keys whose values a viewer may see."""

    def identity(self) -> tuple[str, ...]:
        """What tells this entry from others, also in the next run. It has `${ENV.NAME}` as written, not its value."""
        return (self.KIND, str(getattr(self, self.KIND)))

    def check(self, default_kafka: KafkaSettings | None) -> None:
        """Raise `InvalidInput` if the connector cannot start on this machine. The check contacts no server."""
        return

    def secrets(self) -> Iterable[str]:
        """The texts to mask in the bucket's log. By default, those of all the keys that are not `VISIBLE`."""
        return _texts({key: value for key, value in vars(self).items() if key not in (*self.VISIBLE, "name")})


@dataclass(frozen=True, kw_only=True)
class InputSettings(ConnectorSettings):
    source_field: str | None = None
    """A field that gets the source's name, in each record that does not have the field already."""

    @abstractmethod
    def create_input(self, context: ConnectorContext) -> Input: ...

    @property
    def upstream(self) -> Address | None:
        """The stream of another bucket that this input reads, if it reads one."""
        return None

    def reads_from(self, output: "OutputSettings") -> bool:
        """Whether this input would read what the output writes, which would make an endless loop."""
        return self.identity() == output.identity()


@dataclass(frozen=True, kw_only=True)
class OutputSettings(ConnectorSettings):
    MAX_BACKFILL: ClassVar[timedelta | None] = None
    """How far back a new output starts. By default, it starts at the oldest stored record."""

    name: str | None = None
    """What the log calls this output. An output with a name keeps its position when its address changes."""

    @abstractmethod
    def create_sender(self, context: ConnectorContext) -> Sender: ...

    def offset_key(self, stream: Stream) -> str:
        """The key of this output's offset in the store. If the key changes, all records are sent again."""
        return offset_key(f"output/{stream}", *(("name", self.name) if self.name else self.identity()))


def _texts(value: Any) -> Iterator[str]:
    match value:
        case str():
            yield value
        case Expanded():
            yield value.value
        case Settings():
            yield from _texts(vars(value))
        case dict():
            yield from _texts(tuple(value.values()))
        case tuple():
            yield from (text for item in value for text in _texts(item))
