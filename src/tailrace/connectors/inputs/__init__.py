"""Inputs add records to their bucket's journal, each time with the position that they were read up to."""

from typing import Protocol

from tailrace.connectors.context import Context
from tailrace.connectors.settings import InputSettings


class Input(Protocol):
    async def open(self) -> None:
        """Register in `journal.sources` every source that is known now. This never waits on a network."""

    async def run(self, *, once: bool) -> None:
        """Read until cancelled, riding out trouble; or `once`, to the present end, raising `TailraceError` if stopped."""


def make_input(settings: InputSettings, context: Context) -> Input:
    raise NotImplementedError
