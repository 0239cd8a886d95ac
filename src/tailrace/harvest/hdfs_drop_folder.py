"""A bucket's drop folder on HDFS, under `import_root`.

Files are claimed by a rename on HDFS, which only one node can win, and are fetched into a local folder of the claim's
name. The claim is removed once that is on the disk, and only then is the folder handed to the local drop folder. So a
crash at any point leaves a local folder that shows what remains to be done.

With `redact` no copy may be written, so the local folder stays empty and the files are read where they are.
"""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from secrets import token_hex
from typing import TypeVar

from tailrace.errors import TailraceError
from tailrace.fs import FileInfo, RemotePath, writing
from tailrace.fs.filesystem import StorageUnavailable
from tailrace.fs.local import make_folders, sync_folder, take_lock
from tailrace.harvest.claims import SUBSYSTEM
from tailrace.harvest.drop_folder import MAX_CLAIM_FILES, DropFolder, claim_name
from tailrace.harvest.script import HarvestScript
from tailrace.processes.threads import SerialExecutor
from tailrace.records.settings import ReadSettings
from tailrace.store.journal import Journal
from tailrace.store.names import MANAGED, PRIVATE

T = TypeVar("T")

_POLL_INTERVAL_S = 5
_MAX_CLAIM_BYTES = 256 << 20


def create_drop_folder(
    name: str,
    scripts: Sequence[HarvestScript],
    import_root: RemotePath | None,
    journal: Journal,
    names: tuple[str, ...],
    report_failure: Callable[[str], None],
    *,
    is_trial: bool,
) -> DropFolder:
    """Create a bucket's drop folder. It stays local for a sandboxed script, which has no Hadoop settings or ticket."""
    settings = scripts[0].settings if scripts else ReadSettings()
    if not import_root or any(script.sandbox for script in scripts):
        return DropFolder(journal, settings, names, report_failure)
    folder = import_root / (f".trial-{token_hex(6)}" if is_trial else name)
    return _HdfsDropFolder(journal, settings, names, report_failure, folder, is_trial=is_trial)


class _HdfsDropFolder(DropFolder):
    """A drop folder that reads `ready/` on HDFS as well as the local one."""

    def __init__(
        self,
        journal: Journal,
        settings: ReadSettings,
        names: tuple[str, ...],
        report_failure: Callable[[str], None],
        folder: RemotePath,
        *,
        is_trial: bool,
    ) -> None:
        super().__init__(journal, settings, names, report_failure)
        self.bucket_folder = self._folder = folder
        self._is_trial = is_trial
        self._fetcher = _Fetcher(folder / MANAGED, self._claimed)
        self._executor = SerialExecutor()
        self._is_down = False

    async def open(self) -> None:
        await self._attempt(self._fetcher.make_folders)

    async def close(self) -> None:
        if self._is_trial:
            await self._attempt(self._folder.remove)

    async def _read_waiting(self) -> None:
        await super()._read_waiting()
        if self._is_down:
            await self.open()
        while await self._reporting_outage(self._take_claim()):
            while self._fetcher.failures:
                self._report_failure(self._fetcher.failures.pop())
            self._register_claimed()
            await self._read_claimed()

    async def _take_claim(self) -> bool:
        """Finish one claim, if there is one or files wait for one."""
        call, fetcher = self._executor.call, self._fetcher
        if self._journal.redactor and (claim := await call(fetcher.claim_in_place)):
            paths = sorted((entry.path for entry in await call(claim.entries)), key=str)
            self._register_sources([path.name for path in paths])
            keys = await self._claim_reader.read(claim.name, paths, fetcher.failed)
            await call(partial(fetcher.release, claim))
            await self._journal.add([], dict.fromkeys(keys))
            has_taken = True
        else:
            has_taken = await call(partial(fetcher.fetch, may_claim=not self._journal.redactor))
        if self._is_down:
            self._is_down = False
            self._journal.log("INFO", SUBSYSTEM, "import_root works again.")
        self.health.clear()
        return has_taken

    async def _wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_INTERVAL_S):
                await super()._wait()

    async def _attempt(self, work: Callable[[], object]) -> None:
        await self._reporting_outage(self._executor.call(work))

    async def _reporting_outage(self, work: Awaitable[T]) -> T | None:
        """Await work on HDFS, and return `None` if it fails."""
        try:
            return await work
        except (TailraceError, OSError) as error:
            self.health.fail(f"Files dropped under import_root must wait: {error}")
            self._is_down = True
            return None


class _Fetcher:
    """Claims files on HDFS and downloads them. Its methods block."""

    def __init__(self, managed: RemotePath, claimed: Path) -> None:
        self.failures: list[str] = []
        self.failed = managed / "dropped/failed"
        self._managed = managed
        self._claimed = claimed
        self._fetching = claimed.with_name("fetching")

    def make_folders(self) -> None:
        for name in ("temp", "ready"):
            (self._managed / "import" / name).make_folders()

    def claim_in_place(self) -> RemotePath | None:
        """Return a claim's folder on HDFS, or `None` if nothing waits or an earlier download must be finished."""
        with self._locked():
            local = min(self._fetching.iterdir(), default=None) or self._claim()
            return self._managed / "dropped/claimed" / local.name if local and not any(local.iterdir()) else None

    def release(self, claim: RemotePath) -> None:
        claim.remove()
        (self._fetching / claim.name).rmdir()
        sync_folder(self._fetching)

    def fetch(self, *, may_claim: bool) -> bool:
        """Download one claim, if there is one or files wait for one."""
        with self._locked():
            if not (local := min(self._fetching.iterdir(), default=None) or (self._claim() if may_claim else None)):
                return False
            claim = self._managed / "dropped/claimed" / local.name
            for entry in claim.entries():
                self._download(entry.path, local / entry.path.name)
            claim.remove()
            for unfinished in local.glob(".*"):
                unfinished.unlink()
            local.rename(self._claimed / local.name)
            sync_folder(self._claimed)
            return True

    def _locked(self) -> AbstractContextManager[object]:
        make_folders(self._fetching, PRIVATE)
        return take_lock(self._fetching.with_suffix(".lock"), "an earlier fetch is still under way.")

    def _claim(self) -> Path | None:
        waiting = list(filter(_is_ready, (self._managed / "import/ready").entries()))[:MAX_CLAIM_FILES]
        if not waiting:
            return None
        make_folders(local := self._fetching / claim_name(), PRIVATE)
        (claim := self._managed / "dropped/claimed" / local.name).make_folders()
        for entry, bytes_before in zip(waiting, accumulate((each.size for each in waiting), initial=0), strict=False):
            if bytes_before < _MAX_CLAIM_BYTES:
                with suppress(FileNotFoundError):  # another node has it
                    entry.path.rename(claim / entry.path.name)
        return local

    def _download(self, path: RemotePath, target: Path) -> None:
        try:
            with path.open("rb") as source, writing(target) as file:
                shutil.copyfileobj(source, file)
        except StorageUnavailable:
            raise
        except TailraceError as error:  # such as a file that only its writer may read, which must not hold up others
            (failed := self.failed / path.parent.name).make_folders()
            path.rename(failed / path.name)
            self.failures.append(f"{str(error).rstrip('.')}. Nothing of it is stored, and it is kept in {failed}.")


def _is_ready(entry: FileInfo) -> bool:
    """`hdfs dfs -put` adds `._COPYING_` to a file's name until the file is whole."""
    return not (entry.is_folder or entry.path.name.startswith(".") or entry.path.name.endswith("._COPYING_"))
