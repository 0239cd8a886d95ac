"""Whether a script's keys may be partitioned into several key groups. When in doubt, there is one group.

Two things must hold:

- Each record has at most one key. An error in `update` undoes all that its record did, and groups cannot undo each
  other's work. So `map` and `enrich` must provably never return an array.
- Keys are deterministic. When Spark maps a chunk again for one group, it must get the keys that the other groups got.
"""

from tree_sitter import Node

from tailrace.stream.script.definition import Script
from tailrace.stream.script.parallelism import reads_clock
from tailrace.stream.script.syntax import (
    Syntax,
    descendants,
    enclosing_function,
    is_assigned,
    is_field,
    parent,
    parts,
    text,
)

_NON_ARRAY_NODES = {"object", "null", "undefined", "false"}
_MAP_CLASSES = ("Map", "HashMap", "java.util.HashMap")


def single_group_reason(script: Script) -> str | None:
    """Say why the script needs a single key group, or return `None` if it may have several."""
    syntax, map_source = Syntax(script.source), script.source
    for function in filter(None, map(syntax.function, ("update", "checkEmit", "merge"))):
        map_source = map_source.replace(text(function), "")
    if reads_clock(Syntax(map_source)):
        return "its keys may depend on the clock or on chance"
    if script.settings.topology == "JavaScriptTopology":
        return None
    analysis = _ArrayAnalysis(syntax)
    names = ("enrich", "map") if script.traits.has_enrich else ("map",)
    return next((f"{name} may return an array" for name in names if not analysis.returns_no_array(name)), None)


class _ArrayAnalysis:
    """Each method returns True only if the syntax proves that a value is never an array."""

    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._visited: set[Node] = set()

    def returns_no_array(self, name: str) -> bool:
        function = self._syntax.function(name)
        if function is None or (body := function.child_by_field_name("body")) is None:
            return False
        if body.type != "statement_block":
            return self._is_no_array(body)
        returns = (node for node in descendants(body) if node.type == "return_statement")
        values = (value for node in returns if enclosing_function(node) == function for value in parts(node))
        return all(map(self._is_no_array, values))

    def _is_no_array(self, value: Node | None) -> bool:
        if value is None or value in self._visited:  # a cycle adds no new value
            return value is not None
        self._visited.add(value)
        field = value.child_by_field_name
        match value.type:
            case "parenthesized_expression":
                return self._is_no_array(parts(value)[0])
            case "ternary_expression":
                return self._is_no_array(field("consequence")) and self._is_no_array(field("alternative"))
            case "binary_expression":
                may_give_left = any(child.type in ("||", "??") for child in value.children)
                return self._is_no_array(field("right")) and (not may_give_left or self._is_no_array(field("left")))
            case "new_expression":
                return (kind := field("constructor")) is not None and text(kind) in _MAP_CLASSES
            case "call_expression":
                return self._call_gives_no_array(value.children[0])
            case "identifier":
                return self._holds_no_array(value)
        return value.type in _NON_ARRAY_NODES

    def _call_gives_no_array(self, callee: Node) -> bool:
        if callee.type == "identifier":
            return self._syntax.declaration(callee) is None and self.returns_no_array(text(callee))
        return text(callee).startswith("parse.")

    def _holds_no_array(self, use: Node) -> bool:
        declaration = self._syntax.declaration(use)
        if declaration is None or declaration == self._syntax.first_parameter("enrich"):
            return declaration is not None
        if parent(declaration).type != "variable_declarator" or not is_field(declaration, "name"):
            return False
        assignments = [parent(name) for name in (declaration, *filter(is_assigned, self._syntax.uses(declaration)))]
        return all(
            self._is_no_array(assignment.child_by_field_name("value") or assignment.child_by_field_name("right"))
            if assignment.type in ("variable_declarator", "assignment_expression")
            else False
            for assignment in assignments
            if assignment.child_count > 1  # `let entry;` assigns nothing
        )
