"""The input, outputs and state that a Spark job names, resolved and checked before Spark starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.fs import AnyPath, RemotePath, is_url, real_path
from tailrace.stream.local.job import StreamJob, check_files, is_topic, parse_location, remote_files
from tailrace.stream.local.sink import OutputFile
from tailrace.stream.spark.kafka import FollowedTopic
from tailrace.stream.spark.staging import PART_NAME


class InputFile(NamedTuple):
    name: str
    """As the user wrote it, for messages."""
    path: AnyPath
    size: int


class NamedFolder(NamedTuple):
    name: str
    path: AnyPath


@dataclass(frozen=True)
class JobLocations:
    """Where a job reads and writes. A list of files runs as one batch, and a folder or a topic is followed."""

    source: list[InputFile] | NamedFolder | FollowedTopic
    output: OutputFile | NamedFolder
    rejects: OutputFile
    state: AnyPath | None

    @property
    def executor_paths(self) -> list[AnyPath]:
        """The paths that executors open."""
        read = [file.path for file in self.source] if isinstance(self.source, list) else []
        return read + [end.path for end in (self.source, self.output) if isinstance(end, NamedFolder)]


def resolve_locations(job: StreamJob) -> JobLocations:
    problems, source = Problems(), None
    with problems.gathering():
        source = _source(job)
    output, rejects = _output(job.output), _local_file(job.rejects)
    state = parse_location(job.state) if job.state else None
    if isinstance(source, list) and state:
        message = "on Spark, named files are one batch that keeps no --state. To resume later, name their folder."
        problems.append(Problem(message))
    if isinstance(source, NamedFolder | FollowedTopic) and not state:
        problems.append(Problem("following a folder or a topic needs --state DIR, for Spark's checkpoints."))
    if isinstance(state, RemotePath) and state.scheme == "s3":
        problems.append(Problem("--state cannot be on S3, which cannot rename a checkpoint. Use hdfs:// or a mount."))
    files = source if isinstance(source, list) else []
    inputs = [Path(file.name) if isinstance(file.path, Path) else file.path for file in files]
    problems += check_files(job.settings, inputs, [output, rejects], None if files else state)
    problems.raise_any()
    assert source is not None
    locations = JobLocations(source, output, rejects, state)
    Problems([*_outputs_inside_input(locations), *_inputs_inside_output(job, locations)]).raise_any()
    return locations


def _source(job: StreamJob) -> list[InputFile] | NamedFolder | FollowedTopic:
    if job.records is not None:
        raise InvalidInput("Spark's executors cannot read records=. Write them to a file.")
    if not job.inputs or "-" in job.inputs:
        raise InvalidInput("Spark cannot read stdin. Name files, a folder to follow, or kafka://HOST:PORT/TOPIC.")
    followed = [text for text in job.inputs if is_topic(text) or parse_location(text).is_dir()]
    if followed and len(job.inputs) > 1:
        raise InvalidInput("a folder or a topic is followed, so it must be the only input.")
    if followed:
        [text] = followed
        return FollowedTopic.parse(text) if is_topic(text) else NamedFolder(text.rstrip("/"), parse_location(text))
    return [file for text in job.inputs for file in _files(text)]


def _files(text: str) -> list[InputFile]:
    """A missing local file is left to `check_files`."""
    if isinstance(path := parse_location(text), Path):
        if path.exists() and not path.is_file():
            raise InvalidInput(Problem("is a pipe or a device, which executors cannot read.", text))
        return [InputFile(str(path if is_url(text) else Path(text)), path, path.stat().st_size if path.exists() else 0)]
    return [InputFile(str(file.path), file.path, file.size) for file in remote_files(path)]


def _output(output: str | BinaryIO) -> OutputFile | NamedFolder:
    if not isinstance(output, str):
        return output
    path = parse_location(output)
    if isinstance(path, Path) and not (output.endswith("/") or path.is_dir()):
        return _local_file(output)
    if path.is_file():
        raise InvalidInput(Problem("is a file, and the output there would be a folder of parts.", output))
    return NamedFolder(output, path)


def _local_file(target: str | BinaryIO) -> OutputFile:
    if not isinstance(target, str):
        return target
    if isinstance(path := parse_location(target), RemotePath):
        raise InvalidInput(Problem("--rejects takes a file on this machine.", target))
    return path if is_url(target) else Path(target)


def _outputs_inside_input(locations: JobLocations) -> list[Problem]:
    source, output = locations.source, locations.output
    if not isinstance(source, NamedFolder):
        return []
    written = [output.path if isinstance(output, NamedFolder) else output, locations.rejects, locations.state]
    inside = [path for path in written if isinstance(path, Path | RemotePath) and _is_inside(path, source.path)]
    return [Problem(f"is in {source.name}, so it would be read as input.", str(path)) for path in inside]


def _inputs_inside_output(job: StreamJob, locations: JobLocations) -> list[Problem]:
    """Find inputs that the output folder would replace, such as a link to a part or a table that is a part."""
    if not isinstance(locations.output, NamedFolder):
        return []
    folder = real_path(locations.output.path).rstrip("/")
    files = locations.source if isinstance(locations.source, list) else []
    tables = [table.path for table in job.settings.tables.values() if PART_NAME.fullmatch(table.path.resolve().name)]
    read = [*((file.name, file.path) for file in files), *((str(path), path) for path in tables)]
    at_risk = [name for name, path in read if real_path(path).rpartition("/")[0] == folder]
    return [Problem("is an input, so its folder cannot take the output.", name) for name in at_risk[:1]]


def _is_inside(path: AnyPath, folder: AnyPath) -> bool:
    return f"{real_path(path)}/".startswith(f"{real_path(folder).rstrip('/')}/")
