"""A YAML or JSON file as plain data that remembers where each value stood."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from tailrace.config.tree import MAX_BYTES, parse_tree
from tailrace.config.tree import Location as Location
from tailrace.config.tree import Plain as Plain
from tailrace.errors import InvalidInput, Problem, did_you_mean


def typed(value: Any) -> Any:
    """Give unquoted scalars their JSON types, for settings that declare none. `010` and `yes` stay text."""
    import msgspec

    match value:
        case dict():
            return {key: typed(item) for key, item in value.items()}
        case list():
            return [typed(item) for item in value]
        case Plain() if value.lower() in ("true", "false"):
            return value.lower() == "true"
        case Plain():
            try:
                return msgspec.json.decode(str(value), type=int | float)
            except msgspec.DecodeError:
                return str(value)
    return value


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    lines: dict[Location, int] = field(default_factory=dict)
    blocks: set[Location] = field(default_factory=set)
    """The values written after `|` or `>`, whose text begins on the line below their key."""

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent

    def locate(self, location: Location) -> Location:
        """Drop the parts of a location that the file does not spell out, as with a shorthand."""
        found: Location = ()
        for part in location:
            if (*found, part) in self.lines:
                found = (*found, part)
        return found

    def first_line_of_text(self, location: Location) -> int:
        return self.lines.get(self.locate(location), 1) + (location in self.blocks)

    def problem(self, location: Location, message: str) -> Problem:
        return Problem(message, str(self.path), self.lines.get(self.locate(location), 1))


def missing_file(path: Path) -> str:
    """The end of a sentence that says why `path` is not a file, with a suggestion."""
    if path.is_dir():
        return "is a folder, not a file."
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    return f"does not exist.{did_you_mean(path.name, neighbours)}"


def read_text(path: Path) -> str:
    """Read a file that a person wrote: settings, a script or a job definition."""
    try:
        with path.open("rb") as file:
            return text_of(file.read(MAX_BYTES + 1), str(path))
    except (FileNotFoundError, IsADirectoryError):
        raise InvalidInput(Problem(missing_file(path), str(path))) from None
    except OSError as error:
        raise InvalidInput(Problem(f"cannot be read: {error.strerror}.", str(path))) from None


def text_of(data: bytes, name: str) -> str:
    """Decode UTF-8, or the UTF-16 and UTF-32 that YAML and JSON allow, and make every line end an LF."""
    if len(data) > MAX_BYTES:
        raise InvalidInput(Problem(f"the file is over the limit of {MAX_BYTES >> 20} MB.", name))
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(Problem("the encoding is not UTF-8. Save the file as UTF-8.", name, line)) from None


def load_document(path: Path) -> Document:
    return parse_document(read_text(path), path)


def document_of(data: Mapping[str, Any], name: str) -> Document:
    """Read a dictionary as if it were a JSON file in the working folder. Paths and dates are taken as text."""

    def as_json(value: Any) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        return value.isoformat() if isinstance(value, date) else os.fspath(value)

    try:
        return parse_document(json.dumps(data, default=as_json, indent=1), Path(name))
    except (TypeError, ValueError) as error:
        raise InvalidInput(Problem(f"a value cannot be written as JSON: {error}.", name)) from None


def parse_document(text: str, path: Path) -> Document:
    return Document(path, *parse_tree(text, path))
