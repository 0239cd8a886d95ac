"""What `tailrace stream --master` was asked to do, and the checks that need no Spark."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.fs import AnyPath, RemotePath, is_url, real_path
from tailrace.spark.target import SparkTarget
from tailrace.stream.local.paths import parse_stream_path, remote_files
from tailrace.stream.local.run import Filter, StreamJob, check_files
from tailrace.stream.local.sink import OutputFile
from tailrace.stream.spark.kafka import Topic
from tailrace.stream.spark.needed import is_topic
from tailrace.stream.spark.parts import is_part


@dataclass(frozen=True, kw_only=True)
class SparkStream(StreamJob):
    """Its places are as the user wrote them, since they may be URLs."""

    target: SparkTarget
    inputs: Sequence[str]
    output: str | BinaryIO
    rejects: str | BinaryIO
    state: str | None = None


class NamedFile(NamedTuple):
    name: str
    path: AnyPath
    size: int


class Folder(NamedTuple):
    name: str
    path: AnyPath


@dataclass(frozen=True)
class Places:
    source: list[NamedFile] | Folder | Topic
    output: OutputFile | Folder
    rejects: OutputFile
    state: AnyPath | None

    @property
    def paths(self) -> list[AnyPath]:
        """Those that executors open."""
        read = [file.path for file in self.source] if isinstance(self.source, list) else []
        return read + [place.path for place in (self.source, self.output) if isinstance(place, Folder)]


def find_places(job: SparkStream) -> Places:
    problems, source = Problems(), None
    with problems.gathering():
        source = _source(job)
    output, rejects = _output(job.output), _local_file(job.rejects)
    state = parse_stream_path(job.state) if job.state else None
    if isinstance(source, list) and state:
        message = "on Spark, named files are one batch that keeps no --state. To go on later, name their folder."
        problems.append(Problem(message))
    if isinstance(source, Folder | Topic) and not state:
        problems.append(Problem("following a folder or a topic needs --state DIR, for Spark's checkpoints."))
    if isinstance(state, RemotePath) and state.scheme == "s3":
        problems.append(Problem("--state cannot be on S3, which cannot rename a checkpoint. Use hdfs:// or a mount."))
    files = source if isinstance(source, list) else []
    problems += check_files(
        Filter(
            settings=job.settings,
            inputs=[Path(file.name) if isinstance(file.path, Path) else file.path for file in files],
            output=Path("/dev/null") if isinstance(output, Folder) else output,
            rejects=rejects,
            log=job.log,
            state=state if isinstance(state, Path) and not files else None,
        )
    )
    problems.raise_any()
    assert source is not None
    places = Places(source, output, rejects, state)
    Problems([*_read_again(places), *_replaced(job, places)]).raise_any()
    return places


def _source(job: SparkStream) -> list[NamedFile] | Folder | Topic:
    if not job.inputs or "-" in job.inputs:
        raise InvalidInput("Spark cannot read stdin. Name files, a folder to follow, or kafka://HOST:PORT/TOPIC.")
    followed = [text for text in job.inputs if is_topic(text) or parse_stream_path(text).is_dir()]
    if followed and len(job.inputs) > 1:
        raise InvalidInput("a folder or a topic is followed, so it must be the only input.")
    if followed:
        [text] = followed
        return Topic.parse(text) if is_topic(text) else Folder(text.rstrip("/"), parse_stream_path(text))
    return [file for text in job.inputs for file in _files(text)]


def _files(text: str) -> list[NamedFile]:
    """A missing local file is left to `check_files`."""
    if isinstance(path := parse_stream_path(text), Path):
        if path.exists() and not path.is_file():
            raise InvalidInput(Problem("is a pipe or a device, which executors cannot read.", text))
        return [NamedFile(str(path if is_url(text) else Path(text)), path, path.stat().st_size if path.exists() else 0)]
    return [NamedFile(str(file.path), file.path, file.size) for file in remote_files(path)]


def _output(output: str | BinaryIO) -> OutputFile | Folder:
    if not isinstance(output, str):
        return output
    path = parse_stream_path(output)
    if isinstance(path, Path) and not (output.endswith("/") or path.is_dir()):
        return _local_file(output)
    if path.is_file():
        raise InvalidInput(Problem("is a file, and the output there would be a folder of parts.", output))
    return Folder(output, path)


def _local_file(target: str | BinaryIO) -> OutputFile:
    if not isinstance(target, str):
        return target
    if isinstance(path := parse_stream_path(target), RemotePath):
        raise InvalidInput(Problem("--rejects takes a file on this machine.", target))
    return path if is_url(target) else Path(target)


def _read_again(places: Places) -> list[Problem]:
    source, output = places.source, places.output
    if not isinstance(source, Folder):
        return []
    written = [output.path if isinstance(output, Folder) else output, places.rejects, places.state]
    inside = [path for path in written if isinstance(path, Path | RemotePath) and _is_in(path, source.path)]
    return [Problem(f"is in {source.name}, so it would be read as input.", str(path)) for path in inside]


def _replaced(job: SparkStream, places: Places) -> list[Problem]:
    """An input may be a link to a part, and a table may be the part that an earlier run wrote."""
    if not isinstance(places.output, Folder):
        return []
    folder, files = real_path(places.output.path).rstrip("/"), places.source if isinstance(places.source, list) else []
    tables = [table.path for table in job.settings.tables.values() if is_part(table.path.resolve().name)]
    read = [*((file.name, file.path) for file in files), *((str(path), path) for path in tables)]
    taken = [name for name, path in read if real_path(path).rpartition("/")[0] == folder]
    return [Problem("is an input, so its folder cannot take the output.", name) for name in taken[:1]]


def _is_in(path: AnyPath, folder: AnyPath) -> bool:
    return f"{real_path(path)}/".startswith(f"{real_path(folder).rstrip('/')}/")
