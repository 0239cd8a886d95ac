"""The declarations of the `file` input and output."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tailrace.config.document import Location
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import InputSettings, OutputSettings
from tailrace.connectors.files.output import FileSender
from tailrace.connectors.kafka_settings import KafkaSettings
from tailrace.connectors.reading import Input
from tailrace.connectors.secrets import ExpandedPath
from tailrace.fs.glob import Glob
from tailrace.records.formats import plain_suffix
from tailrace.records.settings import ReadSettings


@dataclass(frozen=True, kw_only=True)
class FileInputSettings(InputSettings, ReadSettings):
    KIND = "file"
    GRANT = "path"
    EDITABLE = VISIBLE = ("file", "format", "encoding", "source_field", "multiline.start", "multiline.timeout")

    file: ExpandedPath
    """A glob. Each file that it matches is read from its start, and then followed."""

    def check(self, default_kafka: KafkaSettings | None) -> None:
        Glob(self.file.value, self.file.folder)  # raises if the braces are not valid

    def reads_from(self, output: OutputSettings) -> bool:
        if not isinstance(output, FileOutputSettings):
            return False
        return Glob(self.file.value, self.file.folder).matches(output.file.folder / output.file.value)

    def create_input(self, context: ConnectorContext) -> Input:
        from tailrace.connectors.files.input import FileInput

        return FileInput(self.file, self, context)


@dataclass(frozen=True, kw_only=True)
class FileOutputSettings(OutputSettings):
    KIND = "file"
    GRANT = "write"
    EDITABLE = VISIBLE = ("file", "name")

    file: ExpandedPath
    """A file to which records are appended, as JSON lines."""

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if plain_suffix(name := self.file.value.name) != Path(name).suffix.lower():
            yield ("file",), f'a file output is plain JSON lines, so its name cannot end in "{Path(name).suffix}".'

    def create_sender(self, context: ConnectorContext) -> FileSender:
        return FileSender(self.file)
