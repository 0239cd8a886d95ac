"""Reading what another bucket has committed, whether it runs in this process, in another, or not at all."""

import time
from contextlib import closing

import msgspec

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.inputs.readers import Place, place_mark, saved_place
from tailrace.connectors.inputs.steps import BEHIND, CAUGHT_UP, SUBSYSTEM, Intake, Step, Steps
from tailrace.connectors.inputs.watch import Watch
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.connectors.settings import InputSettings
from tailrace.errors import TailraceError
from tailrace.records.batch import Batch
from tailrace.store.index import INDEX_FILE
from tailrace.store.names import MANAGED, Address, bucket_folder
from tailrace.store.reading import Extent, joined, open_view


class BucketInput:
    def __init__(self, address: Address, settings: InputSettings, context: ConnectorContext) -> None:
        self._address = address
        self._source = str(address)
        self._mark = place_mark(address)
        self._folder = bucket_folder(address.bucket) / MANAGED
        self._journal = context.journal
        self._intake = Intake(context.journal, settings.source_field)
        self._trouble = RetryPolicy(context, SUBSYSTEM, f"bucket {address}")
        self._place = Place()

    async def open(self) -> None:
        self._place = await self._journal.read(lambda view: saved_place(view, self._address))
        self._journal.sources[self._source] = BEHIND
        self._journal.notify()

    async def run(self, *, once: bool) -> None:
        with closing(Watch()) as watch:
            while True:
                place = self._place
                try:
                    await self._intake.take(self._to_present_end())
                except (TailraceError, OSError) as error:
                    await self._trouble.wait_out(ConnectorUnavailable(str(error)), may_give_up=once)
                    continue
                self._trouble.is_over()
                if once:
                    return
                if self._place != place:
                    watch.look_soon()
                if not await watch.cover({self._folder}):
                    await self._next_commit(watch)

    async def _next_commit(self, watch: Watch) -> None:
        """A commit writes to SQLite's log before it can be read, so a few more looks follow each write."""
        deadline = time.monotonic() + watch.next_pause_s()
        while (left := deadline - time.monotonic()) > 0:
            if self._folder / f"{INDEX_FILE}-wal" in (await watch.wait(left)).written:
                return watch.look_soon()
        return None

    def _to_present_end(self) -> Steps:
        if self._is_made_anew():
            self._place = Place()
            yield Step(warnings=[f"bucket {self._address} was made anew, and is read from its start."])
        end, extents = self._look()
        while extents and self._place.position < end:
            yield from map(self._read, extents)
            extents = self._look()[1] if self._place.position < end else []
        yield Step(sources={self._source: CAUGHT_UP})

    def _is_made_anew(self) -> bool:
        if not self._place.last_read:
            return False
        stream, (first, _) = self._address.stream, self._place.last_read
        with open_view(self._address.bucket) as view:
            holders = [extent for extent in view.after(stream, first, limit=1) if extent.first <= first]
            parts = {(part.first, part.arrival_ms) for extent in holders for part in extent.parts()}
            is_other = bool(parts) and self._place.last_read not in parts
            return is_other or view.counters().get(stream, 0) < self._place.position

    def _look(self) -> tuple[int, list[Extent]]:
        stream = self._address.stream
        with open_view(self._address.bucket) as view:
            return view.counters().get(stream, 0), joined(view.after(stream, self._place.position))

    def _read(self, extent: Extent) -> Step:
        position = self._place.position
        place = Place(position=extent.end, last_read=(extent.first, extent.arrival_ms))
        step = Step(marks={self._mark: msgspec.json.encode(place)}, sources={self._source: BEHIND})
        if 0 < position < extent.first:
            missed = extent.first - position
            step.warnings.append(f"bucket {self._address} removed {missed:,} records before they were read here.")
        if not extent.is_muted:
            lines = range(max(position, extent.first) + 1, extent.end + 1)
            step.pieces.append(Batch(self._source, extent.read(position), lines))
        self._place = place
        return step
