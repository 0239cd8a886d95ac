"""The `tcp` output writes JSON lines to a TCP socket."""

import socket
from dataclasses import dataclass
from datetime import timedelta

from tailrace.config.values import Count, PositiveDuration
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import OutputSettings
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import Text
from tailrace.connectors.sending import DeliveryBatch, Sender


@dataclass(frozen=True, kw_only=True)
class TcpOutputSettings(OutputSettings):
    KIND = GRANT = "tcp"
    EDITABLE = ("tcp", "port", "name")
    VISIBLE = ("port", "name")

    tcp: Text
    """The host that gets the records."""
    port: Count = 5170
    """The port on that host."""
    timeout: PositiveDuration = timedelta(seconds=30)
    """How long the host may be silent."""

    def identity(self) -> tuple[str, ...]:
        return (self.KIND, str(self.tcp), str(self.port))

    def create_sender(self, context: ConnectorContext) -> Sender:
        return TcpSender(self)


class TcpSender(Sender):
    def __init__(self, settings: TcpOutputSettings) -> None:
        self.label = f"tcp {settings.tcp}"
        self._address = (settings.tcp.value, settings.port)
        self._timeout_s = settings.timeout.total_seconds()

    def send(self, batch: DeliveryBatch) -> None:
        try:
            with socket.create_connection(self._address, self._timeout_s) as connection:
                connection.sendall(batch.as_lines())
        except OSError as error:
            raise ConnectorUnavailable(error.strerror or "there was no answer") from None
