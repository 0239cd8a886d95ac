"""Outputs read what their bucket has committed and deliver it, in order and at least once."""

from typing import Any, Protocol

from tailrace.connectors.context import Context
from tailrace.connectors.settings import OutputSettings
from tailrace.store.names import Stream


class Output(Protocol):
    mark: str

    async def run(self) -> None: ...

    async def drain(self) -> None: ...


def make_output(settings: OutputSettings, stream: Stream, context: Context) -> Output:
    raise NotImplementedError


async def send_failure(settings: OutputSettings, context: Context, event: dict[str, Any]) -> None:
    raise NotImplementedError
