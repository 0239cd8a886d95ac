"""All the buckets of the service, and the changes that callers and files make to them."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Container, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from tailrace.errors import InvalidInput, TailraceError, did_you_mean
from tailrace.harvest.drop_folder import DropFolder, keep_watching
from tailrace.pipeline.supervisor import allow_files_for, check_no_cycle
from tailrace.processes.tree import remove_tree
from tailrace.service.access import Caller, Conflict, Elsewhere, NotFound, covers
from tailrace.service.buckets.admission import Admission, Version
from tailrace.service.buckets.hosted import Hosted, Misfit
from tailrace.service.buckets.showing import shown_report, shown_status
from tailrace.service.buckets.status import SAMPLE_S, BucketStatus
from tailrace.service.faults import explain, log
from tailrace.service.placement import Placement
from tailrace.service.registry import AddedBucket, Registry, Suspension
from tailrace.service.waiting import sleep_unless
from tailrace.store.writer import Store

_Errors = type[Exception] | tuple[()]


class Fleet:
    def __init__(self, registry: Registry, admission: Admission, placement: Placement) -> None:
        self.admission = admission
        self._registry = registry
        self._placement = placement
        self._hosted: dict[str, Hosted] = {}
        self._first_step = self._step = int(time.time() / SAMPLE_S)
        self._is_closing = False

    def __iter__(self) -> Iterator[Hosted]:
        return (hosted for hosted in list(self._hosted.values()) if hosted.file or hosted.author)

    def get(self, name: str) -> Hosted | None:
        hosted = self._hosted.get(name)
        return hosted if hosted and (hosted.file or hosted.author) else None

    def has_version(self, name: str) -> bool:
        return bool((hosted := self.get(name)) and hosted.version)

    def find(self, name: str, caller: Caller) -> Hosted:
        if not (hosted := self.get(name)):
            if urls := self._placement.runners(name):
                raise Elsewhere(f"{name} is defined by a file that this node lacks. Ask {', '.join(urls)}.")
            hint = did_you_mean(name, [other.name for other in self if caller.sees(other.name)])
            raise NotFound(f"there is no bucket {name}.{hint}")
        return hosted

    def status_of(self, hosted: Hosted, caller: Caller, samples: int = 0) -> BucketStatus:
        status, samples = shown_status(hosted, caller, self._placement), min(samples, self._step - self._first_step)
        return replace(status, history=hosted.history.series(self._step, samples)) if samples else status

    def foreign_statuses(self, caller: Caller) -> list[BucketStatus]:
        reports = self._placement.reports().values()
        return [shown_report(each, caller) for each in reports if caller.sees(each.name) and not self.get(each.name)]

    async def put(self, name: str, text: str, author: Caller, *, reset_state: bool = False) -> bool:
        """Add a bucket or replace it. True if it is new."""
        version = await self.admission.of_text(name, text, author)
        async with self._turn_of(name) as hosted:
            self._refuse_if_in_file(hosted, "Edit")
            shelf, before = self._registry.buckets, self._registry.buckets.get(name)
            await asyncio.to_thread(shelf.put, name, added := AddedBucket(name, text, author))
            try:
                await self._switch(hosted, version, reset_state=reset_state)
            except Exception:
                await asyncio.to_thread(partial(shelf.put, name, before) if before else partial(shelf.remove, name))
                raise
            hosted.added = added
        return before is None

    async def delete(self, name: str) -> None:
        """Its data stays."""
        async with self._turn_of(name) as hosted:
            self._refuse_if_in_file(hosted, "Remove")
            await asyncio.to_thread(self._registry.buckets.remove, name)
            await asyncio.to_thread(self._registry.suspensions.remove, name)
            hosted.is_suspended = False
            await hosted.forget()

    async def put_file(self, path: Path, version: Version, *, reset_state: bool = False) -> None:
        async with self._turn_of(name := version.bucket.name) as hosted:
            if hosted.author or (hosted.file and hosted.file != path and hosted.file.exists()):
                holder = hosted.file or "a bucket that was added through the API"
                raise InvalidInput(f"{path}: {name} is the name of {holder} too.")
            hosted.file = path  # even if this version is refused, so that its state can be reset
            await self._switch(hosted, version, reset_state=reset_state)

    async def remove_file(self, path: Path, *, but: Container[str] = ()) -> None:
        for name in [hosted.name for hosted in self if hosted.file == path and hosted.name not in but]:
            async with self._turn_of(name) as hosted:
                if hosted.file == path:
                    await hosted.forget()

    async def follow_registry(self, only: str | None = None) -> None:
        """Take in the documents and suspensions that are new: all at the start, and later those of other nodes."""
        documents = {added.name: added for added in self._registry.buckets.all()}
        suspended = {suspension.name for suspension in self._registry.suspensions.all()}

        def is_behind(name: str) -> bool:
            if not (hosted := self._hosted.get(name)):
                return name in documents
            is_outdated = not hosted.file and hosted.added != documents.get(name)
            return is_outdated or hosted.is_suspended != (name in suspended)

        names = {*documents, *self._hosted} if only is None else {only}
        await asyncio.gather(*map(self._follow, filter(is_behind, sorted(names))))

    async def take_grants(self, prefix: str) -> None:
        """A bucket must not run on with what has been taken from it."""

        def is_affected(added: AddedBucket) -> bool:
            running = self._hosted[added.name].version  # an editor's may run on if an admin's did not fit its state
            return covers(prefix, added.name) and (not added.author.is_admin or bool(running and running.is_sandboxed))

        await self._readmit(is_affected, tolerated=())

    async def take_library(self, name: str, uploader: Caller) -> None:
        """An editor's upload is nothing to an admin's bucket."""
        file_name = Path(name).name

        def is_affected(added: AddedBucket) -> bool:
            if not (hosted := self.get(added.name)) or (added.author.is_admin and not uploader.is_admin):
                return False
            if not hosted.version:
                return file_name in added.text
            return any(path.name == file_name for path in hosted.version.libraries)

        await self._readmit(is_affected, tolerated=Exception)

    async def suspend(self, name: str, by: Caller) -> None:
        async with self._turn_of(name) as hosted:
            await asyncio.to_thread(self._registry.suspensions.put, name, Suspension(name, by.name))
            hosted.is_suspended = True
            await hosted.stop()
            await hosted.start()

    async def resume(self, name: str) -> None:
        async with self._turn_of(name) as hosted:
            if hosted.version and hosted.version.bucket.settings.suspended:
                raise Conflict(f"{name} is suspended by its own document. Change that to resume it.")
            await asyncio.to_thread(self._registry.suspensions.remove, name)
            hosted.is_suspended = False
            await hosted.start()

    async def reset(self, name: str) -> None:
        async with self._turn_of(name) as hosted:
            version, added = hosted.require_version(), hosted.added
            if added and added.text != version.text:  # another node took it in, and here it did not fit
                version = await self.admission.of_text(name, added.text, added.author)
            await self._switch(hosted, version, reset_state=True)

    async def purge(self, name: str) -> None:
        """Remove all that a bucket has stored, its cursors and state too. Buckets below its name keep theirs."""
        async with self._turn_of(name) as hosted:
            await hosted.stop()
            try:
                await asyncio.to_thread(_remove_store, name)
                await self._placement.forget(name)
            finally:
                await hosted.recall()
                await hosted.start()

    async def keep_up(self) -> None:
        """Watch the drop folders, take samples, and start again what has stopped."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_watching(self._drop_folders))
            tasks.create_task(self._keep_counting_alerts())
            while True:
                await sleep_unless(self._placement.news, 1 - time.time() % 1)
                has_news = self._placement.news.is_set()
                self._placement.news.clear()
                if (step := int(time.time() / SAMPLE_S)) > self._step:
                    self._step = step
                    for hosted in self:
                        hosted.history.note(step, hosted.counters, hosted.lag)
                for hosted in self:
                    if hosted.is_due_to_start(has_news=has_news) and (has_news or not hosted.turn.locked()):
                        tasks.create_task(self._retry(hosted, has_news=has_news))

    async def close(self) -> None:
        async def stop(hosted: Hosted) -> None:
            async with hosted.turn:
                await hosted.stop()

        self._is_closing = True
        await asyncio.gather(*map(stop, self._hosted.values()))

    def kill(self) -> None:
        for hosted in self._hosted.values():
            hosted.kill()

    @asynccontextmanager
    async def _turn_of(self, name: str) -> AsyncIterator[Hosted]:
        """A name keeps its `Hosted` when its bucket is gone, so that all who wait for it wait on one lock."""
        if is_new := name not in self._hosted:
            self._hosted[name] = Hosted(name, self.admission.pool, self._placement)
            allow_files_for(len(self._hosted))
        async with (hosted := self._hosted[name]).turn:
            if self._is_closing:
                raise TailraceError("the service is shutting down.")
            if is_new:
                hosted.is_suspended = self._registry.suspensions.has(name)
                await hosted.recall()
            yield hosted

    async def _switch(self, hosted: Hosted, version: Version, *, reset_state: bool = False) -> None:
        if any(entry.bucket for entry in version.bucket.settings.inputs):
            others = [other.version.bucket for other in self if other.version and other is not hosted]
            check_no_cycle([*others, version.bucket])
        await hosted.switch_to(version, reset_state=reset_state)

    async def _follow(self, name: str) -> None:
        async with self._turn_of(name) as hosted:
            if (is_suspended := self._registry.suspensions.has(name)) != hosted.is_suspended:
                hosted.is_suspended = is_suspended
                await hosted.stop()
            if not hosted.file and (added := self._registry.buckets.get(name)) != hosted.added:
                await (self._judge(hosted, added, tolerated=Misfit) if added else hosted.forget())
            await hosted.start()

    async def _readmit(self, is_affected: Callable[[AddedBucket], bool], *, tolerated: _Errors) -> None:
        async def readmit(name: str) -> None:
            async with self._turn_of(name) as hosted:
                if hosted.added:
                    await self._judge(hosted, hosted.added, tolerated=tolerated)

        await asyncio.gather(*(readmit(hosted.name) for hosted in self if hosted.added and is_affected(hosted.added)))

    async def _judge(self, hosted: Hosted, added: AddedBucket, *, tolerated: _Errors) -> None:
        """After a problem that is `tolerated`, the last good version runs on."""
        hosted.added = added
        try:
            await self._switch(hosted, await self.admission.of_text(added.name, added.text, added.author))
        except Exception as error:
            hosted.edit_problem = explain(error)
            log.warning("%s: %s", added.name, hosted.edit_problem)
            if not isinstance(error, tolerated):
                await hosted.stop()
                hosted.version = None
                await hosted.start()

    async def _keep_counting_alerts(self) -> None:
        while True:
            for hosted in self:
                await hosted.recount_alerts()
            await asyncio.sleep(SAMPLE_S)

    async def _retry(self, hosted: Hosted, *, has_news: bool) -> None:
        async with hosted.turn:
            if hosted.is_due_to_start(has_news=has_news):
                await hosted.start()

    def _drop_folders(self) -> list[DropFolder]:
        return [hosted.run.drop_folder for hosted in self if hosted.run]

    def _refuse_if_in_file(self, hosted: Hosted, verb: str) -> None:
        if hosted.file:
            raise Conflict(f"{hosted.name} is defined by {hosted.file.name} in the served folder. {verb} that file.")
        if not hosted.added and (file := self._placement.foreign_file(hosted.name)):
            raise Conflict(f"{hosted.name} is defined by {file} on another node. {verb} that file.")


def _remove_store(name: str) -> None:
    """The rename makes it all or nothing. It is to a name that no bucket can have."""
    with closing(Store(name)) as store:
        store.rest()
        remove_tree(doomed := store.folder.with_name("managed_bucket;purged"))
        store.folder.rename(doomed)
    remove_tree(doomed)
