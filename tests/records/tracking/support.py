"""A log that can be rotated, and the tracker's users behind one interface."""

import asyncio
import gzip
import os
import shutil
import time
from itertools import count
from types import SimpleNamespace

import msgspec

from tailrace.records.reader import ReadOptions, decode
from tailrace.records.splits import load
from tailrace.stream.local.file_reader import ResumingFileReader
from tailrace.stream.local.progress import ProgressTracker, SourceOffsets
from tests.connectors.support import Bucket
from tests.support import Tailrace, json_lines


def compress(path):
    """Compress a file as gzip does, which keeps its time."""
    archive = path.with_name(f"{path.name}.gz")
    archive.write_bytes(gzip.compress(path.read_bytes()))
    shutil.copystat(path, archive)
    path.unlink()


def make_room(log):
    """Renumber a log's rotated files as logrotate does, and return the path that is now free."""
    older = {int(path.name.split(".")[2]): path for path in log.parent.glob(f"{log.name}.*")}
    for number, path in sorted(older.items(), reverse=True):
        path.rename(path.with_name(path.name.replace(f".{number}", f".{number + 1}")))
    return log.with_name(f"{log.name}.1")


def run_inputs_once(bucket):
    """Do what `run --once` does for a bucket's inputs, without the cost of a process."""

    async def main():
        async with bucket.opened() as (settings, context):
            inputs = [entry.create_input(context) for entry in settings.inputs]
            for each in inputs:
                await each.open()
            await asyncio.gather(*(each.run(once=True) for each in inputs))

    asyncio.run(main())


class Log:
    """`logs/app.log`. Each change is dated a minute after the one before, so nothing depends on the machine's speed."""

    def __init__(self, folder, banner=()):
        self.path = folder / "logs/app.log"
        self.path.parent.mkdir()
        self.written = []
        self._banner = banner
        self._clock = count(int(time.time()) - 86_400, 60)
        self.truncate()

    def write(self, repeats=1):
        """Append a line that is unlike any other. An empty file gets the banner first."""
        lines = [*([] if self.path.stat().st_size else self._banner), f"line {len(self.written):04}." * repeats]
        with self.path.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        self.written += lines
        self._touch(self.path)

    def grow(self):
        """Make the file large enough to be read in input splits."""
        for _ in range(3):
            self.write(5000)

    def rename(self):
        self.path.rename(make_room(self.path))
        self.truncate()

    def copy(self):
        self._touch(shutil.copyfile(self.path, make_room(self.path)))

    def copytruncate(self):
        self.copy()
        self.truncate()

    def compress(self):
        for path in list(self.path.parent.glob("app.log.*[0-9]")):
            compress(path)

    def truncate(self):
        self.path.write_bytes(b"")
        self._touch(self.path)

    def delete(self):
        self.path.unlink()
        self.truncate()

    def _touch(self, path):
        os.utime(path, (next(self._clock),) * 2)


class BucketDoor:
    """A bucket's file inputs, run in this process. Each `read` is a restart, and returns all the lines so far."""

    def __init__(self, folder, globs=("app.log*",)):
        inputs = [{"file": f"logs/{glob}"} for glob in globs]
        self._bucket = Bucket(Tailrace(folder), f"logs-{os.urandom(4).hex()}", {"inputs": inputs})

    def read(self):
        run_inputs_once(self._bucket)
        return self._bucket.messages()


class CommandDoor:
    """`tailrace stream --state --once`, with all the files named, oldest first."""

    def __init__(self, folder):
        self._folder, self._lines = folder, []

    def read(self):
        paths = sorted(self._folder.glob("logs/*"), key=lambda path: -int([*path.name.split("."), 0][2]))
        self._lines += (record["message"] for record in self._run(paths))
        return self._lines

    def _run(self, paths):
        tailrace = Tailrace(self._folder)
        script = tailrace.write("same.js", "function enrich() {}")
        return tailrace.records("stream", script, *paths, "--state", "state", "--once")


class ReaderDoor(CommandDoor):
    """The command's file reader and stored offsets without its workers, which take most of a run's time."""

    _stored = b"{}"

    def _run(self, paths):
        tracker = ProgressTracker(msgspec.json.decode(self._stored, type=SourceOffsets), 1)
        program = SimpleNamespace(has_map=False, notes=[])
        reader = ResumingFileReader(ReadOptions(), program, tracker, paths, may_grow=True)
        events = [event for path in paths for event in reader.events(path, path.stat().st_size)]
        tracker.commit(tracker.position_at_end(()))
        self._stored = msgspec.json.encode(tracker.progress)
        return json_lines(b"".join(decode(load(event.records, "auto")).data for event in events))
