"""The sources of another bucket, as the `bucket` input presents them to its own bucket's watermark."""

from dataclasses import dataclass, field
from typing import Self

from tailrace.store.change import STREAM_POSITION
from tailrace.store.names import Address
from tailrace.store.reading import StoreView
from tailrace.store.sources import BEHIND, CAUGHT_UP, is_publishing, stored_sources

_VIA = " via /"


def relayed_name(source: str, address: Address) -> str:
    """Such as `app.log via /web`. Two buckets may each have a source of one name, and those must stay apart."""
    return f"{source} via {address}" if source else str(address)


def original_name(relayed: str) -> str:
    return relayed.partition(_VIA)[0]


@dataclass
class UpstreamSources:
    """What another bucket had committed at one moment."""

    end: int
    """The offset after the last record."""
    states: dict[str, int | None]
    """Each open source's state, for a reader that has reached `end`."""
    is_stopped: bool = False
    """Whether the bucket has open sources but is not running. Its time then stands still."""
    unread_until: dict[str, int] = field(default_factory=dict)
    """For each source with unread records: the offset after the last of them."""

    @classmethod
    def read(cls, view: StoreView, address: Address) -> Self:
        """The order of the reads matters. A record that is committed meanwhile must be seen by a later read."""
        is_running = is_publishing(view.folder)
        stored = stored_sources(view) if address.stream in ("raw", "records") else None
        states = dict(stored.states) if stored else {}
        if stored and not is_running:
            states = {name: stored.stored_ms if state is CAUGHT_UP else state for name, state in states.items()}
        if address.stream == "records":
            states |= dict.fromkeys(view.sources_after(int(view.metadata_value(STREAM_POSITION) or 0)), BEHIND)
        relayed = {relayed_name(name, address): state for name, state in states.items()}
        end = view.counters().get(address.stream, 0)
        return cls(end, relayed or {str(address): CAUGHT_UP}, is_stopped=bool(states) and not is_running)

    def find_unread(self, view: StoreView, address: Address, position: int) -> None:
        while position < self.end and (extents := view.after(address.stream, position)):
            for part in (part for extent in extents for part in extent.parts()):
                if position < part.end and part.first < self.end:
                    self.unread_until[relayed_name(part.source, address)] = part.end
            position = extents[-1].end
