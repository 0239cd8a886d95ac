"""A YAML or JSON file as plain data that remembers where each value stood."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from tailrace.errors import InvalidInput, Problem, did_you_mean

MAX_BYTES = 8 << 20
MAX_DEPTH = 64
MAX_VALUES = 50_000  # counted with aliases expanded

Location = tuple[str | int, ...]
_Node: TypeAlias = Any  # ruamel.yaml's nodes, which it leaves untyped


class Plain(str):
    """An unquoted scalar, kept as written. The setting's declared type decides whether `010` is text or a number."""

    __slots__ = ()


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
        """The parts of a location that are written in the file."""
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
    """What to say of a path that is not a file."""
    if path.is_dir():
        return "is a folder, not a file."
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    return f"does not exist.{did_you_mean(path.name, neighbours)}"


def read_text(path: Path) -> str:
    """Read a file that a person wrote: settings, a script or a job definition."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InvalidInput(Problem(f"the file is over the limit of {MAX_BYTES >> 20} MB.", str(path)))
        return data.decode("utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):
        raise InvalidInput(Problem(missing_file(path), str(path))) from None
    except OSError as error:
        raise InvalidInput(Problem(f"cannot be read: {error.strerror}.", str(path))) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(Problem("the encoding is not UTF-8. Save the file as UTF-8.", str(path), line)) from None


def load_document(path: Path) -> Document:
    return parse_document(read_text(path), path)


def parse_document(text: str, path: Path) -> Document:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    yaml = YAML(typ="safe", pure=True)
    compose_node, counter = yaml.composer.compose_node, _Builder(path)

    def counted(parent: _Node, index: object) -> _Node:
        """The parser is slow, so a file with too much in it is refused on the way and not at the end."""
        counter.count(yaml.parser.peek_event(), depth=0)
        return compose_node(parent, index)

    yaml.composer.compose_node = counted
    try:
        root = yaml.compose(text)
    except MarkedYAMLError as error:
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        line = (error.problem_mark or error.context_mark).line + 1
        raise InvalidInput(Problem(f"not valid YAML or JSON: {cause}.", str(path), line)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InvalidInput(Problem("a control character is not allowed here.", str(path), line)) from None
    except RecursionError:
        raise InvalidInput(Problem(f"nested more than {MAX_DEPTH} levels deep.", str(path))) from None
    if root is None:
        raise InvalidInput(Problem("the file is empty.", str(path)))
    builder = _Builder(path)
    return Document(path, builder.build(root, (), root), builder.lines, builder.blocks)


class _Builder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Location, int] = {}
        self.blocks: set[Location] = set()
        self.values = 0

    def build(self, node: _Node, location: Location, label: _Node) -> Any:
        self.lines[location] = label.start_mark.line + 1
        self.count(label, len(location))
        if node.id == "mapping":
            entries = self.entries(node, len(location))
            return {name: self.build(value, (*location, name), key) for name, (key, value) in entries.items()}
        if node.id == "sequence":
            return [self.build(item, (*location, index), item) for index, item in enumerate(node.value)]
        if node.style in ("|", ">"):
            self.blocks.add(location)
        if node.style:
            # JSON writes a character beyond U+FFFF as two escapes, which YAML leaves apart.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return None if str(node.tag).endswith(":null") else Plain(node.value)

    def entries(self, node: _Node, depth: int) -> dict[str, tuple[_Node, _Node]]:
        """A mapping's keys and values, with those that `<<` merges in."""
        self.count(node, depth)
        merged: dict[str, tuple[_Node, _Node]] = {}
        own: dict[str, tuple[_Node, _Node]] = {}
        for key, value in node.value:
            if key.id != "scalar":
                raise self.refusal(key, "a key must be text. If a value starts with { or [, put it in quotes.")
            if str(key.tag).endswith(":merge"):
                for base in value.value if value.id == "sequence" else [value]:
                    if base.id != "mapping":
                        raise self.refusal(key, "<< takes a mapping, or a list of them.")
                    merged = self.entries(base, depth + 1) | merged
            elif key.value in own:
                raise self.refusal(
                    key, f'"{key.value}" is set already, on line {own[key.value][0].start_mark.line + 1}.'
                )
            else:
                own[key.value] = (key, value)
        return merged | own

    def count(self, node: _Node, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.refusal(node, f"nested more than {MAX_DEPTH} levels deep.")
        if self.values > MAX_VALUES:
            raise self.refusal(node, f"the file holds more than {MAX_VALUES:,} values, counting what aliases repeat.")

    def refusal(self, node: _Node, message: str) -> InvalidInput:
        return InvalidInput(Problem(message, str(self.path), node.start_mark.line + 1))
