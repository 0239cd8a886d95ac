"""The script under check, and what the checks share."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node

from tailrace.stream.script import aleph2
from tailrace.stream.script.definition import FUNCTIONS
from tailrace.stream.script.flow import live_nodes
from tailrace.stream.script.syntax import ACCESSES, Syntax, accessed_name, is_assigned, parts
from tailrace.stream.settings import StreamSettings

NamePath = tuple[str, ...]
"""A global followed by members, such as ("parse", "syslog")."""
MissingNames = Mapping[NamePath, Sequence[str]]
"""The paths whose last name does not exist in the loaded script, each with the names that do exist in its place."""


class Mistake(NamedTuple):
    place: Node
    message: str


class Subject:
    def __init__(self, syntax: Syntax, settings: StreamSettings, *, has_all_settings: bool) -> None:
        """Without `has_all_settings`, flags may still add params, tables and a window."""
        self.syntax, self.settings, self.has_all_settings = syntax, settings, has_all_settings
        first = aleph2.FIRST_TOPOLOGY_FUNCTIONS
        self.entry_points = first if aleph2.is_first_topology(settings) else tuple(set(FUNCTIONS) - set(first))
        """The functions that Tailrace calls with these settings."""

    @cached_property
    def live(self) -> set[Node]:
        return live_nodes(self.syntax, self.entry_points)

    @cached_property
    def assigned_members(self) -> set[str | None]:
        """The names that the script sets on any object. Such a member may exist later, though it does not at first."""
        return {accessed_name(node) for node in self.syntax.nodes if node.type in ACCESSES and is_assigned(node)}

    def entry_point(self, name: str) -> Node | None:
        return self.syntax.function(name) if name in self.entry_points else None


def parameter(function: Node, index: int) -> Node | None:
    """A function's parameter: a name or a pattern, with its default if it has one."""
    several = function.child_by_field_name("parameters")
    declared = parts(several) if several else [function.child_by_field_name("parameter")]
    return declared[index] if index < len(declared) else None


def misspelled(word: str, names: Iterable[str]) -> str | None:
    """The name that `word` is a slip of the pen for. This is stricter than a suggestion, as it justifies a refusal."""
    from difflib import SequenceMatcher

    plain = word.lower().replace("_", "")
    for name in sorted(names):
        known = name.lower().replace("_", "")
        has_same_letters = set(plain) == set(known) and plain[0] == known[0]
        # One changed letter turns a short name into another word, such as "map" into "max".
        if has_same_letters or (len(known) > 3 and SequenceMatcher(None, plain, known).ratio() >= 0.8):
            return name
    return None
