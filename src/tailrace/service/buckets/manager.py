"""Holds all the buckets of the service, and applies the changes that callers, files and other nodes make."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Container, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tailrace.clock import now_ms
from tailrace.errors import InvalidInput, TailraceError, did_you_mean
from tailrace.harvest.drop_folder import DropFolder, poll_drop_folders
from tailrace.pipeline.supervisor import check_no_cycle, raise_open_file_limit
from tailrace.service.access import Caller, Conflict, NotFound, WrongNode, covers
from tailrace.service.buckets.admission import Admission, BucketVersion
from tailrace.service.buckets.served import IncompatibleState, ServedBucket
from tailrace.service.placement import Placement
from tailrace.service.registry import AddedBucket, Registry, Suspension
from tailrace.service.status import SAMPLE_S, BucketStatus
from tailrace.service.tasks import describe_error, log, wait_for_event

_Errors = type[Exception] | tuple[()]


class BucketManager:
    """Keeps the `ServedBucket`s in step with the registry and the served folder. The `Node` owns it.

    Changes to one bucket are serialised by that bucket's lock. Different buckets change concurrently.
    """

    def __init__(self, registry: Registry, admission: Admission, placement: Placement) -> None:
        self.admission = admission
        self._registry = registry
        self._placement = placement
        self._buckets: dict[str, ServedBucket] = {}
        self._first_step = self._step = int(time.monotonic() / SAMPLE_S)
        self._sampled_at_ms = now_ms()
        self._is_closing = False

    def __iter__(self) -> Iterator[ServedBucket]:
        return (bucket for bucket in list(self._buckets.values()) if bucket.file or bucket.added)

    def get(self, name: str) -> ServedBucket | None:
        bucket = self._buckets.get(name)
        return bucket if bucket and (bucket.file or bucket.added) else None

    def defined_in(self, path: Path) -> list[ServedBucket]:
        return [bucket for bucket in self if bucket.file == path]

    def find(self, name: str, caller: Caller) -> ServedBucket:
        if not (bucket := self.get(name)):
            if urls := self._placement.nodes_running(name):
                raise WrongNode(f"{name} is defined by a file that this node lacks. Ask {', '.join(urls)}.")
            hint = did_you_mean(name, [other.name for other in self if caller.sees(other.name)])
            raise NotFound(f"there is no bucket {name}.{hint}")
        return bucket

    def status_of(self, bucket: ServedBucket, caller: Caller, samples: int = 0) -> BucketStatus:
        status, samples = bucket.status_for(caller), min(samples, self._step - self._first_step)
        return (
            replace(status, history=bucket.history.series(self._step, samples, self._sampled_at_ms))
            if samples
            else status
        )

    def peer_statuses(self, caller: Caller) -> list[BucketStatus]:
        """List the buckets that only another node's file defines.

        Without the document, secrets cannot be masked, so only admins see these buckets' errors.
        """
        return [
            status if caller.is_admin else replace(status, problem=None, last_error=None, failures=())
            for status in self._placement.reports().values()
            if caller.sees(status.name) and not self.get(status.name)
        ]

    async def put(self, name: str, text: str, author: Caller, *, reset_state: bool = False) -> AddedBucket | None:
        """Add or replace a bucket, and return the document before. A refused document leaves that one in place."""
        version = await self.admission.load_text(name, text, author)
        async with self._locked(name) as bucket:
            self._refuse_if_in_file(bucket, "Edit")
            store, before = self._registry.buckets, self._registry.buckets.get(name)
            await asyncio.to_thread(store.put, name, added := AddedBucket(name, text, author))
            try:
                await self._switch(bucket, version, reset_state=reset_state)
            except Exception:
                await asyncio.to_thread(partial(store.put, name, before) if before else partial(store.remove, name))
                raise
            bucket.define_by(added)
        return before

    async def delete(self, name: str) -> None:
        """Stop a bucket and remove its document. Its data stays."""
        async with self._locked(name) as bucket:
            self._refuse_if_in_file(bucket, "Remove")
            await asyncio.to_thread(self._registry.buckets.remove, name)
            await asyncio.to_thread(self._registry.suspensions.remove, name)
            await bucket.undefine()
            await bucket.set_suspended(False)

    async def put_file(self, path: Path, version: BucketVersion, *, reset_state: bool = False) -> None:
        async with self._locked(name := version.bucket.name) as bucket:
            if bucket.added or (bucket.file and bucket.file != path and bucket.file.exists()):
                owner = bucket.file or "a bucket that was added through the API"
                raise InvalidInput(f"{path}: {name} is the name of {owner} too.")
            bucket.define_by(path)  # even if this version is refused, so that its state can be reset
            await self._switch(bucket, version, reset_state=reset_state)

    async def remove_file(self, path: Path, *, but: Container[str] = ()) -> None:
        for name in [bucket.name for bucket in self.defined_in(path) if bucket.name not in but]:
            async with self._locked(name) as bucket:
                if bucket.file == path:
                    await bucket.undefine()

    async def sync_with_registry(self, only: str | None = None) -> None:
        """Apply the registry's documents and suspensions: all at start-up, and later other nodes' changes."""
        documents = {added.name: added for added in self._registry.buckets.all()}
        suspended = {suspension.name for suspension in self._registry.suspensions.all()}

        def needs_sync(name: str) -> bool:
            if not (bucket := self._buckets.get(name)):
                return name in documents
            is_outdated = not bucket.file and bucket.added != documents.get(name)
            return is_outdated or bucket.is_suspended != (name in suspended)

        names = {*documents, *self._buckets} if only is None else {only}
        await asyncio.gather(*map(self._sync, filter(needs_sync, sorted(names))))

    async def apply_grants(self, prefix: str) -> None:
        """Reload editors' buckets under a prefix whose grants changed. A bucket that now lacks a grant stops."""

        def is_affected(added: AddedBucket) -> bool:
            running = self._buckets[added.name].version  # can be an editor's, if an admin's edit was incompatible
            return covers(prefix, added.name) and (not added.author.is_admin or bool(running and running.is_sandboxed))

        await self._reload_added(is_affected, tolerated=())

    async def apply_library(self, name: str, uploader: Caller) -> None:
        """Reload the buckets that use an uploaded library. An editor's upload never affects an admin's bucket."""
        file_name = Path(name).name

        def is_affected(added: AddedBucket) -> bool:
            if not (bucket := self.get(added.name)) or (added.author.is_admin and not uploader.is_admin):
                return False
            if not bucket.version:
                return file_name in added.text
            return any(path.name == file_name for path in bucket.version.libraries)

        await self._reload_added(is_affected, tolerated=Exception)

    async def suspend(self, name: str, by: Caller) -> bool:
        """Return whether this changed anything."""
        async with self._locked(name) as bucket:
            if is_change := not self._registry.suspensions.has(name):
                await asyncio.to_thread(self._registry.suspensions.put, name, Suspension(name, by.name))
            await bucket.set_suspended(True)
        return is_change

    async def resume(self, name: str) -> bool:
        """End a suspension, and try a failing stream script again. Return whether this changed anything."""
        async with self._locked(name) as bucket:
            if bucket.version and bucket.version.bucket.settings.suspended:
                raise Conflict(f"{name} is suspended by its own document. Change that to resume it.")
            was_suspended = self._registry.suspensions.has(name)
            await asyncio.to_thread(self._registry.suspensions.remove, name)
            if is_paused := bool(bucket.run and "" in bucket.run.stream_health.failures):
                await bucket.stop()
            await bucket.set_suspended(False)
        return was_suspended or is_paused

    async def run_scripts(self, name: str, only: str | None) -> list[str]:
        """Start a bucket's scripts on this node, and return their names. Another node may run the bucket instead."""
        async with self._locked(name) as bucket:
            bucket.check_has_script(only)
            return [] if not bucket.run and self._placement.nodes_running(name) else bucket.run_scripts(only)

    async def reset(self, name: str) -> None:
        async with self._locked(name) as bucket:
            version, added = bucket.require_version(), bucket.added
            if added and added.text != version.text:  # another node accepted an edit that is incompatible here
                version = await self.admission.load_text(name, added.text, added.author)
            await self._switch(bucket, version, reset_state=True)

    async def purge(self, name: str) -> None:
        """Remove all that a bucket has stored, its cursors and state too. Buckets below its name keep theirs."""
        async with self._locked(name) as bucket:
            await bucket.purge()

    async def supervise(self) -> None:
        """Watch the drop folders, sample the counters, and restart buckets whose retry is due."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(poll_drop_folders(self._drop_folders))
            tasks.create_task(self._reread_idle_stores())
            tasks.create_task(self._count_alerts())
            while True:
                await wait_for_event(self._placement.changed, 1 - time.monotonic() % 1)
                placement_changed = self._placement.changed.is_set()
                self._placement.changed.clear()
                if (step := int(time.monotonic() / SAMPLE_S)) > self._step:
                    self._step, self._sampled_at_ms = step, now_ms()
                    for bucket in self:
                        bucket.history.add_sample(step, bucket.counters, bucket.lag)
                for bucket in self:
                    is_due = bucket.is_due_to_start(placement_changed=placement_changed)
                    if is_due and (placement_changed or not bucket.lock.locked()):
                        tasks.create_task(self._start_if_due(bucket, placement_changed=placement_changed))

    async def close(self) -> None:
        async def stop(bucket: ServedBucket) -> None:
            async with bucket.lock:
                await bucket.stop()

        self._is_closing = True
        await asyncio.gather(*map(stop, self._buckets.values()))

    def kill(self) -> None:
        for bucket in self._buckets.values():
            bucket.kill()

    @asynccontextmanager
    async def _locked(self, name: str) -> AsyncIterator[ServedBucket]:
        """Lock a bucket, creating it if needed. A deleted bucket keeps its object, so a name has only one lock."""
        if is_new := name not in self._buckets:
            self._buckets[name] = ServedBucket(name, self.admission.pool, self._placement)
            raise_open_file_limit(len(self._buckets))
        async with (bucket := self._buckets[name]).lock:
            if self._is_closing:
                raise TailraceError("the service is shutting down.")
            if is_new:
                await bucket.restore(is_suspended=self._registry.suspensions.has(name))
            yield bucket

    async def _switch(self, bucket: ServedBucket, version: BucketVersion, *, reset_state: bool = False) -> None:
        if version.bucket.settings.upstream_buckets:
            others = [other.version.bucket for other in self if other.version and other is not bucket]
            check_no_cycle([*others, version.bucket])
        await bucket.switch_to(version, reset_state=reset_state)

    async def _sync(self, name: str) -> None:
        async with self._locked(name) as bucket:
            if (is_suspended := self._registry.suspensions.has(name)) and not bucket.is_suspended:
                await bucket.set_suspended(True)
            if not bucket.file and (added := self._registry.buckets.get(name)) != bucket.added:
                await (self._load_added(bucket, added, tolerated=IncompatibleState) if added else bucket.undefine())
            await bucket.set_suspended(is_suspended)  # resuming comes last, so that an outdated version never starts

    async def _reload_added(self, is_affected: Callable[[AddedBucket], bool], *, tolerated: _Errors) -> None:
        async def reload(name: str) -> None:
            async with self._locked(name) as bucket:
                if bucket.added:
                    await self._load_added(bucket, bucket.added, tolerated=tolerated)

        await asyncio.gather(*(reload(bucket.name) for bucket in self if bucket.added and is_affected(bucket.added)))

    async def _load_added(self, bucket: ServedBucket, added: AddedBucket, *, tolerated: _Errors) -> None:
        """Load and run a document from the registry. Only a `tolerated` error leaves the old version running."""
        bucket.define_by(added)
        try:
            await self._switch(bucket, await self.admission.load_text(added.name, added.text, added.author))
        except Exception as error:
            bucket.refuse_edit(problem := describe_error(error))
            log.warning("%s: %s", added.name, problem)
            if not isinstance(error, tolerated):
                await bucket.invalidate()

    async def _count_alerts(self) -> None:
        while True:
            for bucket in self:
                await bucket.recount_alerts()
            await asyncio.sleep(SAMPLE_S)

    async def _reread_idle_stores(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_S)
            for bucket in self:
                if not (bucket.run or bucket.lock.locked()):
                    async with bucket.lock:
                        await bucket.reread_store()

    async def _start_if_due(self, bucket: ServedBucket, *, placement_changed: bool) -> None:
        async with bucket.lock:
            if bucket.is_due_to_start(placement_changed=placement_changed):
                await bucket.start()

    def _drop_folders(self) -> list[DropFolder]:
        return [bucket.run.drop_folder for bucket in self if bucket.run]

    def _refuse_if_in_file(self, bucket: ServedBucket, verb: str) -> None:
        if bucket.file:
            raise Conflict(f"{bucket.name} is defined by {bucket.file.name} in the served folder. {verb} that file.")
        if not bucket.added and (file := self._placement.file_on_other_node(bucket.name)):
            raise Conflict(f"{bucket.name} is defined by {file} on another node. {verb} that file.")
