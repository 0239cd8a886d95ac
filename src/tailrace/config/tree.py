"""YAML or JSON text as dicts, lists and text, within limits that hold however aliases multiply it."""

import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tailrace.errors import InvalidInput, Problem

MAX_BYTES = 8 << 20
MAX_DEPTH = 64
MAX_VALUES = 50_000  # counted with aliases expanded

_NO_BREAK_SPACE = "this line has a no-break space, as text copied from a web page does. Type a plain space."
_COMMON_MISTAKES = {
    r" *\t\s*(?:- |[\w.-]+:)": "this line is indented with a tab, and YAML takes only spaces.",
    r"[\w .-]*:?\xa0": _NO_BREAK_SPACE,
    r"```": "this is a Markdown fence. Remove it, and the one at the end.",
    r"\s*/[/*]": "a comment starts with # here. Only JSON may have // and /* */.",
}
_JSON_TOKEN = re.compile(
    r'"(?:[^"\\\n]|\\.)*+"|(?P<comment>//[^\n]*+|/\*(?s:.*?)\*/)|#[^\n]*+|[][{}:,\s]++|-?\d[\d.eE+-]*+|true|false|null'
)

Location = tuple[str | int, ...]
_Node: TypeAlias = Any  # ruamel.yaml's nodes, which it leaves untyped


class Plain(str):
    """An unquoted scalar, kept as written. The setting's declared type decides whether `010` is text or a number."""

    __slots__ = ()


class ParsedTree(NamedTuple):
    data: Any
    lines: dict[Location, int]
    blocks: set[Location]


def parse_tree(text: str, path: Path) -> ParsedTree:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    yaml = YAML(typ="safe", pure=True)
    compose_node, counter, depth = yaml.composer.compose_node, _Builder(path), 0

    def counted(parent: _Node, index: object) -> _Node:
        """The parser is slow, so a file with too much in it is refused on the way and not at the end."""
        nonlocal depth
        counter.count(yaml.parser.peek_event(), depth)
        depth += 1
        node = compose_node(parent, index)
        depth -= 1
        return node

    yaml.composer.compose_node = counted
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(_without_json_comments(text))
    except MarkedYAMLError as error:
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        line = (error.problem_mark or error.context_mark).line + 1
        raise InvalidInput(
            _common_mistake(text, path, line) or Problem(f"not valid YAML or JSON: {cause}.", str(path), line)
        ) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InvalidInput(Problem("a control character is not allowed here.", str(path), line)) from None
    except (AssertionError, KeyError, ValueError, OverflowError) as error:  # over `%YAML 1.7` and `"\UFFFFFFFF"`
        raise InvalidInput(Problem(f"not valid YAML or JSON: {error}.", str(path))) from None
    if root is None:
        raise InvalidInput(Problem("the file is empty.", str(path)))
    if root.id == "scalar" and (mistake := _common_mistake(text, path, 1)):
        raise InvalidInput(mistake)
    builder = _Builder(path)
    return ParsedTree(builder.build(root, (), root), builder.lines, builder.blocks)


def _without_json_comments(text: str) -> str:
    """Blank out the `//` and `/* */` comments of JSON, as in Aleph2's manual. In YAML they may be part of a value."""
    if "//" not in text and "/*" not in text:
        return text
    parts, position = [], 0
    while token := _JSON_TOKEN.match(text, position):
        parts.append(re.sub(r".", " ", token[0]) if token["comment"] else token[0])
        position = token.end()
    blanked = "".join(parts)
    return blanked if position == len(text) and blanked.lstrip().startswith(("{", "[")) else text


def _common_mistake(text: str, path: Path, line: int) -> Problem | None:
    """A common mistake on the line where the parser gave up, or on the one before it."""
    lines = text.split("\n", line)
    for number in range(min(line, len(lines)), max(line - 2, 0), -1):
        for pattern, message in _COMMON_MISTAKES.items():
            if re.match(pattern, lines[number - 1]):
                return Problem(message, str(path), number)
    return None


class _Builder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Location, int] = {}
        self.blocks: set[Location] = set()
        self.values = 0
        self.characters = 0

    def build(self, node: _Node, location: Location, label: _Node) -> Any:
        self.lines[location] = label.start_mark.line + 1
        self.count(label, len(location))
        if node.id == "mapping":
            entries = self.entries(node, len(location))
            return {name: self.build(value, (*location, name), key) for name, (key, value) in entries.items()}
        if node.id == "sequence":
            return [self.build(item, (*location, index), item) for index, item in enumerate(node.value)]
        self.measure(node, label)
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
                raise self.error_at(key, "a key must be text. If a value starts with { or [, put it in quotes.")
            self.measure(key, key)
            if not key.style and key.value != key.value.strip("\xa0"):
                raise self.error_at(key, _NO_BREAK_SPACE)
            if str(key.tag).endswith(":merge"):
                for base in value.value if value.id == "sequence" else [value]:
                    if base.id != "mapping":
                        raise self.error_at(key, "<< takes a mapping, or a list of them.")
                    merged = self.entries(base, depth + 1) | merged
            elif key.value in own:
                raise self.error_at(
                    key, f'"{key.value}" is set already, on line {own[key.value][0].start_mark.line + 1}.'
                )
            else:
                own[key.value] = (key, value)
        return merged | own

    def count(self, node: _Node, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.error_at(node, f"nested more than {MAX_DEPTH} levels deep.")
        if self.values > MAX_VALUES:
            raise self.error_at(node, f"the file holds more than {MAX_VALUES:,} values, counting what aliases repeat.")

    def measure(self, scalar: _Node, label: _Node) -> None:
        self.characters += len(scalar.value)
        if self.characters > MAX_BYTES:
            raise self.error_at(label, f"the file holds over {MAX_BYTES >> 20} MB, counting what aliases repeat.")

    def error_at(self, node: _Node, message: str) -> InvalidInput:
        return InvalidInput(Problem(message, str(self.path), node.start_mark.line + 1))
