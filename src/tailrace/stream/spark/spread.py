"""Whether a script's keys may be shared among key groups. Every rule here errs towards one group.

An error in `update` must undo all that its record did. Groups cannot undo each other's work, so a record may have
only one key. And when Spark maps a piece again for one group, the piece must give the keys that it gave the others.
"""

from tree_sitter import Node

from tailrace.stream.script.definition import Script
from tailrace.stream.script.sharing import reads_clock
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

_NO_ARRAYS = {"object", "null", "undefined", "false"}
_MAPS = ("Map", "HashMap", "java.util.HashMap")


def one_group_because(script: Script) -> str | None:
    syntax, mapping = Syntax(script.source), script.source
    for function in filter(None, map(syntax.function, ("update", "checkEmit", "merge"))):
        mapping = mapping.replace(text(function), "")
    if reads_clock(Syntax(mapping)):
        return "its keys may depend on the clock or on chance"
    if script.settings.topology == "JavaScriptTopology":
        return None
    proof = _Proof(syntax)
    names = ("enrich", "map") if script.traits.has_enrich else ("map",)
    return next((f"{name} may return an array" for name in names if not proof.returns_no_array(name)), None)


class _Proof:
    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._asked: set[Node] = set()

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
        if value is None or value in self._asked:  # a cycle brings no value of its own
            return value is not None
        self._asked.add(value)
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
                return (kind := field("constructor")) is not None and text(kind) in _MAPS
            case "call_expression":
                return self._call_gives_no_array(value.children[0])
            case "identifier":
                return self._holds_no_array(value)
        return value.type in _NO_ARRAYS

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
        givers = [parent(name) for name in (declaration, *filter(is_assigned, self._syntax.uses(declaration)))]
        return all(
            self._is_no_array(giver.child_by_field_name("value") or giver.child_by_field_name("right"))
            if giver.type in ("variable_declarator", "assignment_expression")
            else False
            for giver in givers
            if giver.child_count > 1  # `let entry;` gives nothing
        )
