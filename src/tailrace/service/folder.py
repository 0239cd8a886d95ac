"""Watches the served folder, and applies changes to its bucket and collection files and to the files that they name."""

import asyncio
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

from tailrace.config.document import Document, parse_document, read_text
from tailrace.config.file_kinds import file_kind, outline
from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, TailraceError, did_you_mean
from tailrace.retry import backoff
from tailrace.service.access import Conflict
from tailrace.service.buckets.manager import BucketManager
from tailrace.service.collections.scheduled import CollectionDefinition, ScheduledCollection
from tailrace.service.file_changes import FileChange, changes_between, digests_of
from tailrace.service.placement import Placement
from tailrace.service.registry import GoodFile, Registry
from tailrace.service.tasks import describe_error, log, logging_errors

_SUFFIXES = (".yaml", ".yml", ".json")
_POLL_INTERVAL_S = 0.5
_RETRY_BROKEN_AFTER = (timedelta(seconds=2), timedelta(minutes=5))  # a file that it names may turn up

Fingerprint = tuple[tuple[int, int, int] | None, ...]
"""The inode, size and change time of a file and then of each dependency, or `None` for a missing file."""


@dataclass
class _WatchedFile:
    dependencies: list[Path] = field(default_factory=list)
    loaded: Fingerprint | None = None
    last_seen: Fingerprint | None = None
    problem: str | None = None
    failures: int = 0
    retry_at: float | None = None
    good: GoodFile | None = None
    is_busy: bool = False
    is_collection: bool = False


class ServedFolder:
    """Polls the folder, hands bucket files to the `BucketManager`, and owns the scheduled collections."""

    def __init__(self, path: Path | None, buckets: BucketManager, placement: Placement, registry: Registry) -> None:
        self.collections: dict[Path, ScheduledCollection] = {}
        self._path = path
        self._buckets = buckets
        self._placement = placement
        self._registry = registry
        self._files: dict[Path, _WatchedFile] = {}
        self._collection_lock = asyncio.Lock()

    def collection(self, name: str) -> ScheduledCollection | None:
        return next((each for each in self.collections.values() if each.definition.name == name), None)

    def invalid_files(self, *, collections: bool) -> dict[Path, str]:
        """Return the problem of each collection file, or of each other file, of which no version runs.

        Lookup tables that lie in the folder are left out.
        """
        used = {bucket.file for bucket in self._buckets} | self.collections.keys()
        used.update(path for file in self._files.values() for path in file.dependencies)
        return {
            path: file.problem
            for path, file in self._files.items()
            if file.problem and file.is_collection == collections and path not in used
        }

    async def load(self) -> None:
        """Load every file at start-up, and log what has changed since. A broken file runs in its last good version."""
        fingerprints = await asyncio.to_thread(self._scan)
        removed = []
        for good in self._registry.good_files.all():
            if Path(good.path) in fingerprints:
                self._files[Path(good.path)] = _WatchedFile(good=good)
            else:
                removed.append(good)
        for path, fingerprint in fingerprints.items():
            await self._load_file(path, fingerprint)
            if (file := self._files[path]).problem and file.good:
                with suppress(TailraceError, OSError):  # the files that it names may be gone too
                    await self._apply(parse_document(file.good.text, path), file.good.text, file, file.good.script)
                    log.warning("%s runs on in its last good version.", path.name)
                self._show_problem(path)
        for good in removed:
            for change in changes_between(good, None):
                if not (self._buckets.get(change.name) or self.collection(change.name)):  # else it was only renamed
                    await self._log_change(change)
            await self._save_good_version(Path(good.path), None)

    async def keep_watching(self) -> None:
        """Apply a change once two scans in a row agree, so that a half-written file is not loaded."""
        async with asyncio.TaskGroup() as tasks:
            while self._path:
                await asyncio.sleep(_POLL_INTERVAL_S)
                try:
                    fingerprints = await asyncio.to_thread(self._scan)
                except OSError:
                    continue  # a folder that cannot be listed for now has not lost its files
                stable = {}
                for path, fingerprint in fingerprints.items():
                    file = self._files.setdefault(path, _WatchedFile())
                    is_due = file.retry_at is not None and file.retry_at < time.monotonic()
                    if fingerprint == file.last_seen and (fingerprint != file.loaded or is_due) and not file.is_busy:
                        stable[path], file.is_busy = fingerprint, True
                    file.last_seen = fingerprint
                if stable:
                    tasks.create_task(self._apply_changes(stable))  # a bucket that is slow to stop delays no later edit

    async def reset(self, path: Path, name: str) -> None:
        """Reload one of a file's buckets, and drop the saved state of its stream script."""
        text, document = await asyncio.to_thread(_read, path)
        versions = {each.bucket.name: each for each in await self._buckets.admission.load_file(document, text)}
        if name not in versions:
            raise Conflict(f"{path.name} now defines {', '.join(versions)}, and not {name}.")
        await self._buckets.put_file(path, versions[name], reset_state=True)

    async def close(self) -> None:
        await asyncio.gather(*(collection.close() for collection in self.collections.values()))

    def _scan(self) -> dict[Path, Fingerprint]:
        if not self._path:
            return {}
        listed = (path for path in self._path.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != ".")
        paths = {*listed, *self._files} - {tailrace_home() / "config.yaml"}
        return {path: _fingerprint(path, *self._files.get(path, _WatchedFile()).dependencies) for path in sorted(paths)}

    async def _apply_changes(self, fingerprints: dict[Path, Fingerprint]) -> None:
        """Removals come last, so that a renamed file keeps its bucket running."""
        await asyncio.gather(*(self._load_file(path, each) for path, each in fingerprints.items() if each[0]))
        await asyncio.gather(*(self._remove_file(path) for path, each in fingerprints.items() if not each[0]))

    async def _load_file(self, path: Path, fingerprint: Fingerprint) -> None:
        file = self._files.setdefault(path, _WatchedFile())
        file.loaded = fingerprint
        try:
            text = await asyncio.to_thread(read_text, path)
            name = await self._apply(await self._parse(text, path), text, file)
        except Exception as error:  # no file may end the service
            problem = describe_error(error)
            file.failures = file.failures + 1 if problem == file.problem else 1
            if file.failures == 1:
                log.warning("%s", problem)
            delay = backoff(file.failures, *_RETRY_BROKEN_AFTER)
            file.problem, file.retry_at = problem, time.monotonic() + delay.total_seconds()
            self._show_problem(path)
        else:
            file.problem = file.retry_at = None
            bucket = self._buckets.get(name) if name else None
            program = bucket.version.program if bucket and bucket.version else None
            digests = await asyncio.to_thread(digests_of, file.dependencies)
            good = (
                GoodFile(str(path), text, program.script.source if program else None, name, digests) if name else None
            )
            if good != file.good:
                for change in changes_between(file.good, good):
                    await self._log_change(change)
                file.good = good
                await self._save_good_version(path, good)
        file.is_busy = False

    async def _parse(self, text: str, path: Path) -> Document:
        try:
            return await asyncio.to_thread(parse_document, text, path)
        except InvalidInput:
            self._files[path].is_collection = _is_scheduled_collection(outline(text, path))
            raise

    def _show_problem(self, path: Path) -> None:
        problem = self._files[path].problem
        for bucket in self._buckets.defined_in(path):
            bucket.refuse_edit(problem)
        if collection := self.collections.get(path):
            collection.refuse_edit(problem)

    async def _apply(self, document: Document, text: str, file: _WatchedFile, script: str | None = None) -> str | None:
        """Run what the file defines, and return its name. Return `None` for a file that the service skips."""
        path, kind = document.path, file_kind(document)
        stays_collection = path in self.collections and (kind != "bucket" or not document.data)
        file.is_collection = _is_scheduled_collection(document) or stays_collection
        if file.is_collection:
            definition = await CollectionDefinition.load(document, text)
            await self._buckets.remove_file(path)
            if path in self.collections:
                self.collections[path].redefine(definition)
            else:
                self.collections[path] = ScheduledCollection(definition, self._placement, self._collection_lock)
            return definition.name
        # A file whose bucket runs is never skipped, because a typo in one key would then silently stop the bucket.
        if kind in ("job", "collection") and not self._buckets.defined_in(path):
            log.info("%s is skipped: it is a job, or a collection with no schedule.", path.name)
            return None
        versions = await self._buckets.admission.load_file(document, text, script)
        dependencies = [each for version in versions for each in version.dependencies]
        if dependencies != file.dependencies and file.loaded:
            file.dependencies, file.loaded = dependencies, file.loaded[:1] + _fingerprint(*dependencies)
        for version in versions:
            await self._buckets.put_file(path, version)
        await self._stop_jobs(path, but=[version.bucket.name for version in versions])
        return versions[0].bucket.name

    async def _remove_file(self, path: Path) -> None:
        names = [bucket.name for bucket in self._buckets.defined_in(path)]
        names += [self.collections[path].definition.name] if path in self.collections else []
        await self._stop_jobs(path)
        await self._save_good_version(path, None)
        del self._files[path]
        for name in names:
            await self._log_change(FileChange("delete", name, path.name))

    async def _stop_jobs(self, path: Path, *, but: Container[str] = ()) -> None:
        await self._buckets.remove_file(path, but=but)
        if collection := self.collections.pop(path, None):
            await collection.close()
            collection.withdraw()

    async def _log_change(self, change: FileChange) -> None:
        log.info("%s: %s %s", change.files, change.action, change.name)
        with logging_errors():
            await asyncio.to_thread(self._registry.changes.add, "(file)", *change)

    async def _save_good_version(self, path: Path, good: GoodFile | None) -> None:
        store = self._registry.good_files
        with logging_errors():
            await asyncio.to_thread(partial(store.put, str(path), good) if good else partial(store.remove, str(path)))


def _is_scheduled_collection(document: Document) -> bool:
    """One wrong key, such as `stream` for `streams`, does not make a collection file a bucket file."""
    if not (isinstance(document.data, dict) and did_you_mean("schedule", map(str, document.data))):
        return False
    return file_kind(document) == "collection" or {"schedule", "fout"} <= document.data.keys()


def _read(path: Path) -> tuple[str, Document]:
    return (text := read_text(path)), parse_document(text, path)


def _fingerprint(*paths: Path) -> Fingerprint:
    def identify(path: Path) -> tuple[int, int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    return tuple(map(identify, paths))
