"""Questions about a script's syntax tree: what each name refers to, and what is done with it."""

from collections import defaultdict
from collections.abc import Iterator

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

FUNCTIONS = {
    "arrow_function",
    "function_declaration",
    "function_expression",
    "generator_function",
    "generator_function_declaration",
    "method_definition",
}
ACCESSES = {"member_expression", "subscript_expression"}

_NAMES = {"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"}
_BLOCKS = {"statement_block", "for_statement", "for_in_statement", "switch_body"}
_PATTERNS = {"object_pattern", "array_pattern", "rest_pattern", "parenthesized_expression"}
_PATTERN_TARGETS = {"pair_pattern": "value", "assignment_pattern": "left", "object_assignment_pattern": "left"}
_ASSIGNMENTS = {"assignment_expression", "augmented_assignment_expression", "for_in_statement"}


class Syntax:
    def __init__(self, source: str) -> None:
        self.root = Parser(Language(tree_sitter_javascript.language())).parse(source.encode()).root_node
        self.nodes = list(descendants(self.root))
        self.globals: dict[str, list[Node]] = defaultdict(list)
        """Each name that the script declares at its top level, with the places where it does."""
        self._locals: dict[tuple[int, str], Node] = {}
        uses = []
        for name in (node for node in self.nodes if node.type in _NAMES):
            scope = self._scope_declared_in(name)
            if scope is None:
                uses.append(name)
            elif scope == self.root:
                self.globals[text(name)].append(name)
            elif self._locals.setdefault((scope.id, text(name)), name) != name:
                uses.append(name)  # `var` again, which assigns
        self._uses: dict[Node | None, list[Node]] = defaultdict(list)
        for use in uses:
            self._uses[self.declaration(use)].append(use)

    def declaration(self, use: Node) -> Node | None:
        """Where a local name is declared; `None` for a global."""
        name = text(use)
        return next(filter(None, (self._locals.get((scope.id, name)) for scope in ancestors(use))), None)

    def uses(self, declaration: Node) -> list[Node]:
        return self._uses.get(declaration, [])

    @property
    def global_uses(self) -> list[Node]:
        return self._uses.get(None, [])

    def captured_from_blocks(self) -> Iterator[Node]:
        """Where a function uses a variable of a top-level block, which lasts as long as a global does."""
        for declaration, uses in self._uses.items():
            if declaration and not enclosing_function(declaration):
                yield from filter(enclosing_function, uses)

    def function(self, name: str) -> Node | None:
        """A global function, if it is written out once and its name is never given another value."""
        places = self.globals.get(name, [])
        if len(places) != 1 or any(text(use) == name and is_assigned(use) for use in self.global_uses):
            return None
        holder = parent(places[0])
        written = holder.child_by_field_name("value") if holder.type == "variable_declarator" else holder
        return written if written and written.type in FUNCTIONS else None

    def first_parameter(self, function_name: str) -> Node | None:
        """A global function's first parameter, if it is a plain name that keeps its value."""
        function = self.function(function_name)
        if function is None:
            return None
        listed = function.child_by_field_name("parameters")
        first = next(iter(parts(listed)), None) if listed else function.child_by_field_name("parameter")
        is_plain = first is not None and first.type == "identifier"
        return first if first and is_plain and not any(map(is_assigned, self.uses(first))) else None

    def _scope_declared_in(self, name: Node) -> Node | None:
        target = _whole_pattern(name)
        holder = parent(target)
        if holder.type == "formal_parameters":
            return holder.parent
        if is_field(target, "parameter") or (
            is_field(target, "name") and holder.type in ("function_expression", "class")
        ):
            return holder
        if holder.type == "for_in_statement" and is_field(target, "left"):
            keyword = holder.child_by_field_name("kind")
            return keyword and (self._around(holder, FUNCTIONS) if keyword.type == "var" else holder)
        if not is_field(target, "name") or not holder.type.endswith(("_declaration", "_declarator")):
            return None
        is_var = parent(holder).type == "variable_declaration"
        return self._around(holder, FUNCTIONS if is_var else _BLOCKS)

    def _around(self, node: Node, types: set[str]) -> Node:
        return next((scope for scope in ancestors(node) if scope.type in types), self.root)


def text(node: Node) -> str:
    return (node.text or b"").decode()


def parent(node: Node) -> Node:
    assert node.parent is not None, "only the root has no parent"
    return node.parent


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent is not None:
        node = node.parent
        yield node


def descendants(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def is_field(node: Node, field: str) -> bool:
    return parent(node).child_by_field_name(field) == node


def enclosing_function(node: Node) -> Node | None:
    return next((scope for scope in ancestors(node) if scope.type in FUNCTIONS), None)


def _whole_pattern(node: Node) -> Node:
    """The outermost pattern in which a node takes a value, or the node itself."""
    while (holder := parent(node)).type in _PATTERNS or (
        holder.type in _PATTERN_TARGETS and is_field(node, _PATTERN_TARGETS[holder.type])
    ):
        node = holder
    return node


def is_assigned(node: Node) -> bool:
    """Whether a name or a field is assigned to, counted up or down, or deleted."""
    target = _whole_pattern(node)
    holder = parent(target)
    if holder.type in _ASSIGNMENTS:
        return is_field(target, "left")
    if holder.type == "variable_declarator":
        return is_field(target, "name")
    return holder.type == "update_expression" or holder.children[0].type == "delete"


def is_called(node: Node) -> bool:
    while parent(node).type == "parenthesized_expression":
        node = parent(node)
    return is_field(node, "function")


def access_of(node: Node) -> Node | None:
    """`node.name` or `node[…]`, if that is where the node stands."""
    return node.parent if parent(node).type in ACCESSES and is_field(node, "object") else None


def accessed_name(access: Node) -> str | None:
    """The `name` of `x.name` or `x["name"]`."""
    return literal_name(access.child_by_field_name("property") or access.child_by_field_name("index"))


def literal_name(node: Node | None) -> str | None:
    if node is None or "\\" in text(node):
        return None
    if node.type == "string":
        return text(node)[1:-1]
    return text(node) if "property_identifier" in node.type else None


def call_taking(argument: Node) -> Node | None:
    """The function, as it is written, to which a node is the first argument."""
    arguments = parent(argument)
    is_first = arguments.type == "arguments" and parts(arguments)[0] == argument
    return parent(arguments).child_by_field_name("function") if is_first else None
