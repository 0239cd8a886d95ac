"""The served folder: its bucket and collection files, and noticing when they, or the files that they name, change."""

import asyncio
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

from tailrace.config.document import Document, parse_document, read_text
from tailrace.config.home import tailrace_home
from tailrace.errors import TailraceError, did_you_mean
from tailrace.retry import backoff
from tailrace.service.access import Conflict
from tailrace.service.buckets.fleet import Fleet
from tailrace.service.collections.scheduled import Definition, ScheduledCollection
from tailrace.service.faults import explain, log, surviving
from tailrace.service.placement import Placement
from tailrace.service.registry import GoodFile, Registry

_SUFFIXES = (".yaml", ".yml", ".json")
_LOOK_EVERY_S = 0.5
_RETRY_BROKEN_AFTER = (timedelta(seconds=2), timedelta(minutes=5))  # what it lacks may be a file that it names
_BUCKET_KEYS = {"full_name", "harvest", "inputs", "outputs", "dedupe", "stream", "time_field", "retention"}
_NOT_BUCKETS = {"steps", "cluster", "catch-args", "streams", "catalogues"}

Stamp = tuple[tuple[int, int, int] | None, ...]


@dataclass
class _File:
    dependencies: list[Path] = field(default_factory=list)
    loaded: Stamp | None = None
    last_seen: Stamp | None = None
    problem: str | None = None
    failures: int = 0
    retry_at: float | None = None
    good: GoodFile | None = None
    is_busy: bool = False


class ServedFolder:
    def __init__(self, path: Path | None, fleet: Fleet, placement: Placement, registry: Registry) -> None:
        self.collections: dict[Path, ScheduledCollection] = {}
        self._path = path
        self._fleet = fleet
        self._placement = placement
        self._registry = registry
        self._files: dict[Path, _File] = {}
        self._collecting = asyncio.Lock()

    def collection(self, name: str) -> ScheduledCollection | None:
        return next((each for each in self.collections.values() if each.definition.name == name), None)

    def unusable(self) -> dict[Path, str]:
        """The files of which no version runs, less the tables that lie among them."""
        used = {hosted.file for hosted in self._fleet} | self.collections.keys()
        used.update(path for file in self._files.values() for path in file.dependencies)
        return {path: file.problem for path, file in self._files.items() if file.problem and path not in used}

    async def load(self) -> None:
        """A file that has been broken since it last ran goes on as it was then."""
        stamps = await asyncio.to_thread(self._stamps)
        for good in self._registry.good_files.all():
            if Path(good.path) in stamps:
                self._files[Path(good.path)] = _File(good=good)
            else:
                await self._remember(Path(good.path), None)
        for path, stamp in stamps.items():
            await self._take(path, stamp, is_news=False)
            if (file := self._files[path]).problem and file.good:
                with suppress(TailraceError, OSError):  # what it names may be gone as well
                    await self._apply(parse_document(file.good.text, path), file.good.text, file, file.good.script)
                    log.warning("%s runs on in its last good version.", path.name)
                self._show_problem(path)

    async def keep_watching(self) -> None:
        """A file is taken once it looks the same twice in a row, so that one being written is not taken in part."""
        async with asyncio.TaskGroup() as tasks:
            while self._path:
                await asyncio.sleep(_LOOK_EVERY_S)
                try:
                    stamps = await asyncio.to_thread(self._stamps)
                except OSError:
                    continue  # a folder that cannot be listed for now has not lost its files
                settled = {}
                for path, stamp in stamps.items():
                    file = self._files.setdefault(path, _File())
                    is_due = file.retry_at is not None and file.retry_at < time.monotonic()
                    if stamp == file.last_seen and (stamp != file.loaded or is_due) and not file.is_busy:
                        settled[path], file.is_busy = stamp, True
                    file.last_seen = stamp
                if settled:
                    tasks.create_task(self._take_all(settled))  # a bucket that is slow to stop delays no later edit

    async def reset(self, path: Path, name: str) -> None:
        """Take one of a file's buckets as it is now, without the saved state of its stream script."""
        text, document = await asyncio.to_thread(_read, path)
        versions = {each.bucket.name: each for each in await self._fleet.admission.of_file(document, text)}
        if name not in versions:
            raise Conflict(f"{path.name} now defines {', '.join(versions)}, and not {name}.")
        await self._fleet.put_file(path, versions[name], reset_state=True)

    async def close(self) -> None:
        await asyncio.gather(*(collection.close() for collection in self.collections.values()))

    def _stamps(self) -> dict[Path, Stamp]:
        if not self._path:
            return {}
        listed = (path for path in self._path.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != ".")
        paths = {*listed, *self._files} - {tailrace_home() / "config.yaml"}
        return {path: _stamp(path, *self._files.get(path, _File()).dependencies) for path in sorted(paths)}

    async def _take_all(self, stamps: dict[Path, Stamp]) -> None:
        """Removals come last, so that a renamed file keeps its bucket running."""
        await asyncio.gather(*(self._take(path, stamp) for path, stamp in stamps.items() if stamp[0]))
        await asyncio.gather(*(self._drop(path) for path, stamp in stamps.items() if not stamp[0]))

    async def _take(self, path: Path, stamp: Stamp, *, is_news: bool = True) -> None:
        file = self._files.setdefault(path, _File())
        file.loaded = stamp
        try:
            text, document = await asyncio.to_thread(_read, path)
            name = await self._apply(document, text, file)
        except Exception as error:  # no file may end the service
            problem = explain(error)
            file.failures = file.failures + 1 if problem == file.problem else 1
            if file.failures == 1:
                log.warning("%s", problem)
            delay = backoff(file.failures, *_RETRY_BROKEN_AFTER)
            file.problem, file.retry_at = problem, time.monotonic() + delay.total_seconds()
            self._show_problem(path)
        else:
            if name and is_news and not (file.good and file.good.text == text):
                await self._note("change" if file.good else "add", name, path)
            file.problem = file.retry_at = None
            program = hosted.version.program if name and (hosted := self._fleet.get(name)) and hosted.version else None
            good = GoodFile(str(path), text, program.script.source if program else None) if name else None
            if good != file.good:
                file.good = good
                await self._remember(path, good)
        file.is_busy = False

    def _show_problem(self, path: Path) -> None:
        for owner in (*(hosted for hosted in self._fleet if hosted.file == path), self.collections.get(path)):
            if owner:
                owner.edit_problem = self._files[path].problem

    async def _apply(self, document: Document, text: str, file: _File, script: str | None = None) -> str | None:
        """Returns the name of what the file defines, if that is something for the service."""
        path, keys = document.path, set(document.data if isinstance(document.data, dict) else ())
        is_bucket = bool(keys & _BUCKET_KEYS)
        is_scheduled = "streams" in keys and did_you_mean("schedule", keys)
        if not is_bucket and (is_scheduled or path in self.collections):
            definition = await Definition.checked(document, text)
            await self._fleet.remove_file(path)
            if path in self.collections:
                self.collections[path].redefine(definition)
            else:
                self.collections[path] = ScheduledCollection(definition, self._placement, self._collecting)
            return definition.name
        # A file that runs is never passed over, or a slip in one key would end it without a word.
        if keys & _NOT_BUCKETS and not is_bucket and not any(hosted.file == path for hosted in self._fleet):
            log.info("%s is passed over: it is a job, or a collection with no schedule.", path.name)
            return None
        versions = await self._fleet.admission.of_file(document, text, script)
        dependencies = [each for version in versions for each in version.dependencies]
        if dependencies != file.dependencies and file.loaded:
            file.dependencies, file.loaded = dependencies, file.loaded[:1] + _stamp(*dependencies)
        for version in versions:
            await self._fleet.put_file(path, version)
        await self._withdraw(path, but=[version.bucket.name for version in versions])
        return versions[0].bucket.name

    async def _drop(self, path: Path) -> None:
        names = [hosted.name for hosted in self._fleet if hosted.file == path]
        names += [self.collections[path].definition.name] if path in self.collections else []
        await self._withdraw(path)
        await self._remember(path, None)
        del self._files[path]
        for name in names:
            await self._note("delete", name, path)

    async def _withdraw(self, path: Path, *, but: Container[str] = ()) -> None:
        await self._fleet.remove_file(path, but=but)
        if collection := self.collections.pop(path, None):
            await collection.close()
            collection.withdraw()

    async def _note(self, action: str, name: str, path: Path) -> None:
        log.info("%s: %s %s", path.name, action, name)
        with surviving():
            await asyncio.to_thread(self._registry.changes.add, "(file)", action, name, path.name)

    async def _remember(self, path: Path, good: GoodFile | None) -> None:
        shelf = self._registry.good_files
        with surviving():
            await asyncio.to_thread(partial(shelf.put, str(path), good) if good else partial(shelf.remove, str(path)))


def _read(path: Path) -> tuple[str, Document]:
    return (text := read_text(path)), parse_document(text, path)


def _stamp(*paths: Path) -> Stamp:
    def of(path: Path) -> tuple[int, int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    return tuple(map(of, paths))
