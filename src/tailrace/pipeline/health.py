"""Why a bucket is `failing`. Each part raises and clears its own failures, and they are committed with the data.

A restart, a resume or an edit therefore clears nothing. A failure ends when its part succeeds or is removed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from tailrace.clock import iso_time, now_ms
from tailrace.store.health import PartHealth
from tailrace.store.journal import Journal
from tailrace.store.reading import StoreView

Part = Literal["script", "input", "rejects", "stream", "output", "archive", "drop", "store"]

KEY_PREFIX = "health/"
_PARTS_KEY = "parts"
_REPLACEABLE = ("script", "output")
_MAX_CAUSE_LENGTH = 2000


@dataclass(frozen=True)
class Failure:
    """The field names are part of the stored format."""

    part: Part
    cause: str
    """The latest cause, with the bucket's secrets masked."""
    since: str
    """When the part began to fail."""


def saved_failures(view: StoreView) -> list[Failure]:
    """Return the committed failures of a bucket, oldest first."""
    return _oldest_first(_load(view))


class Health:
    """All the open failures of a running bucket, which owns this object."""

    def __init__(
        self,
        journal: Journal,
        redact: Callable[[str], str],
        on_failure: Callable[[Failure, str], None],
        on_recovery: Callable[[Failure, str], None],
    ) -> None:
        """Both callbacks also get a key that identifies the failure. `on_failure` gets repeats too."""
        self._journal = journal
        self._redact = redact
        self._on_failure = on_failure
        self._on_recovery = on_recovery
        with journal.store.view() as view:
            self._open = _load(view)
            self._saved_parts = view.metadata_value(_PARTS_KEY)
        self._parts: set[str] = set()
        self._logged: dict[tuple[str, str], str] = {}

    @property
    def failures(self) -> list[Failure]:
        return _oldest_first(self._open)

    def of(self, part: Part, identity: str = "") -> PartHealth:
        """Register a part. Its `identity` tells it from others of its kind, also in the next run, and is no secret."""
        self._parts.add(key := f"{KEY_PREFIX}{part}/{identity}")
        return _RegisteredPart(self, part, key, self._open.setdefault(key, {}))

    def apply_edit(self) -> None:
        """Call this once all parts are registered. It drops the failures of removed parts, which nothing could clear.

        A script that was renamed, or an output with a new address, takes over the failure of the one that it replaces.
        """
        added = sorted(self._parts - set(msgspec.json.decode(self._saved_parts))) if self._saved_parts else []
        for key in sorted(self._open.keys() - self._parts):
            failure = self._open.pop(key).get("")
            self._save(key)
            if failure and failure.part in _REPLACEABLE:
                successors = (each for each in added if each.startswith(f"{KEY_PREFIX}{failure.part}/"))
                if successor := next((each for each in successors if not self._open[each]), None):
                    self._open[successor][""] = failure
                    self._save(successor)
        if (parts := msgspec.json.encode(sorted(self._parts))) != self._saved_parts:
            self._journal.put({_PARTS_KEY: parts})

    def open_failure(self, part: Part, key: str, name: str, cause: str, *, is_logged: bool) -> None:
        cause = self._redact(cause)[:_MAX_CAUSE_LENGTH].encode(errors="replace").decode()
        known = self._open[key].get(name)
        failure = replace(known, cause=cause) if known else Failure(part, cause, iso_time(now_ms()))
        if failure != known:
            self._open[key][name] = failure
            self._save(key)
        if not is_logged and self._logged.get((key, name)) != cause:
            self._logged[key, name] = cause
            self._journal.log("ERROR", part.capitalize(), cause)
        self._on_failure(failure, f"{key}/{name}")

    def close_failure(self, key: str, name: str) -> None:
        self._logged.pop((key, name), None)
        self._on_recovery(self._open[key].pop(name), f"{key}/{name}")
        self._save(key)

    def _save(self, key: str) -> None:
        failures = self._open.get(key)
        self._journal.put({key: msgspec.json.encode(failures) if failures else None})


@dataclass
class _RegisteredPart(PartHealth):
    health: Health
    part: Part
    key: str
    open: Mapping[str, Failure]

    @property
    def failures(self) -> Mapping[str, str]:
        return {name: failure.cause for name, failure in self.open.items()}

    def fail(self, cause: str, name: str = "", *, is_logged: bool = False) -> None:
        name = name.encode(errors="replace").decode()  # a file's name may not be valid text
        self.health.open_failure(self.part, self.key, name, cause, is_logged=is_logged)

    def clear(self, name: str = "") -> None:
        if self.open and (name := name.encode(errors="replace").decode()) in self.open:
            self.health.close_failure(self.key, name)


def _load(view: StoreView) -> dict[str, dict[str, Failure]]:
    return {key: msgspec.json.decode(data, type=dict[str, Failure]) for key, data in view.metadata(KEY_PREFIX).items()}


def _oldest_first(parts: Mapping[str, Mapping[str, Failure]]) -> list[Failure]:
    return sorted((failure for part in parts.values() for failure in part.values()), key=lambda failure: failure.since)
