"""What a run returns and reports to its caller. This module loads none of the heavy libraries."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import msgspec

from tailrace.collect.manifest import Manifest
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath

Status = Literal["published", "unchanged", "checked", "failed"]
"""A day is `checked` if a dry run would have published it."""
Stage = Literal["read", "look up", "write", "publish"]

COUNTS = ("read", "written", "duplicates", "unmatched", "filtered", "rejected")
"""The manifest's fields that say what happened to a day's records."""


@dataclass(frozen=True)
class CollectedStream:
    """The result of collecting one stream for one day."""

    stream: str
    day: date
    folder: AnyPath
    status: Status
    manifest: Manifest | None = None
    """The day's counts and files. `None` if the stream failed."""
    error: str | None = None
    """Why the stream failed, or the damage in its bucket that it was published in spite of."""
    warnings: tuple[str, ...] = ()

    def as_json(self) -> str:
        return msgspec.json.encode(vars(self) | {"folder": str(self.folder)}).decode()


@dataclass(frozen=True)
class CollectProgress:
    day: date
    stage: Stage
    share: float
    """How much of the stage is done, from 0 to 1."""
    seconds: float
    summary: str | None = None
    """The stage's counts. Only the last report of a stage has them."""


class CollectionFailed(TailraceError):
    """Some streams failed and kept their old day. The others were published."""

    def __init__(self, results: list[CollectedStream]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        return "\n".join(
            f"{result.stream} {result.day} {'failed' if result.status == 'failed' else 'met damage'}: {result.error}"
            for result in self.results
            if result.error
        )
