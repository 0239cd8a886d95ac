"""Queries on a script's tree-sitter syntax tree: what each name refers to, and how it is used."""

from collections import defaultdict
from collections.abc import Iterator

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

FUNCTION_TYPES = {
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
        """The declarations of each top-level name."""
        self._locals: dict[tuple[int, str], Node] = {}
        uses = []
        for name in (node for node in self.nodes if node.type in _NAMES):
            scope = self._scope_declared_in(name)
            if scope is None:
                uses.append(name)
            elif scope == self.root:
                self.globals[text(name)].append(name)
            elif self._locals.setdefault((scope.id, text(name)), name) != name:
                uses.append(name)  # a repeated `var` is an assignment
        self._uses: dict[Node | None, list[Node]] = defaultdict(list)
        for use in uses:
            self._uses[self.declaration(use)].append(use)

    def declaration(self, use: Node) -> Node | None:
        """Where a local name is declared; `None` for a global."""
        name = text(use)
        return next(filter(None, (self._locals.get((scope.id, name)) for scope in ancestors(use))), None)

    def uses(self, declaration: Node) -> list[Node]:
        return self._uses.get(declaration, [])

    def uses_of_variable(self, declaration: Node) -> list[Node]:
        """The uses of a local or a global variable. There are none if the name is declared more than once."""
        name = text(declaration)
        if self.globals.get(name) == [declaration]:
            return [use for use in self.global_uses if text(use) == name]
        return self.uses(declaration)

    @property
    def declared_names(self) -> set[str]:
        return {*self.globals, *(name for _, name in self._locals)}

    @property
    def global_uses(self) -> list[Node]:
        return self._uses.get(None, [])

    def captured_from_blocks(self) -> Iterator[Node]:
        """Yield each use, inside a function, of a top-level block's variable. Such a variable lives like a global."""
        for declaration, uses in self._uses.items():
            if declaration and not enclosing_function(declaration):
                yield from filter(enclosing_function, uses)

    def function(self, name: str) -> Node | None:
        """The definition of a global function, if there is exactly one and its name is never reassigned."""
        declarations = self.globals.get(name, [])
        if len(declarations) != 1 or any(text(use) == name and is_assigned(use) for use in self.global_uses):
            return None
        container = parent(declarations[0])
        definition = container.child_by_field_name("value") if container.type == "variable_declarator" else container
        return definition if definition and definition.type in FUNCTION_TYPES else None

    def first_parameter(self, function_name: str) -> Node | None:
        """A global function's first parameter, if it is a plain name that is never reassigned."""
        function = self.function(function_name)
        if function is None:
            return None
        parameters = function.child_by_field_name("parameters")
        first = next(iter(parts(parameters)), None) if parameters else function.child_by_field_name("parameter")
        is_plain = first is not None and first.type == "identifier"
        return first if first and is_plain and not any(map(is_assigned, self.uses(first))) else None

    def _scope_declared_in(self, name: Node) -> Node | None:
        target = _outermost_pattern(name)
        container = parent(target)
        if container.type == "formal_parameters":
            return container.parent
        if is_field(target, "parameter") or (
            is_field(target, "name") and container.type in ("function_expression", "generator_function", "class")
        ):
            return container
        if container.type == "for_in_statement" and is_field(target, "left"):
            keyword = container.child_by_field_name("kind")
            return keyword and (self._nearest(container, FUNCTION_TYPES) if keyword.type == "var" else container)
        if not is_field(target, "name") or not container.type.endswith(("_declaration", "_declarator")):
            return None
        is_var = parent(container).type == "variable_declaration"
        return self._nearest(container, FUNCTION_TYPES if is_var else _BLOCKS)

    def _nearest(self, node: Node, types: set[str]) -> Node:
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
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def is_field(node: Node, field: str) -> bool:
    return parent(node).child_by_field_name(field) == node


def enclosing_function(node: Node) -> Node | None:
    return next((scope for scope in ancestors(node) if scope.type in FUNCTION_TYPES), None)


def _outermost_pattern(node: Node) -> Node:
    """The outermost destructuring pattern that has the node as a target, or else the node itself."""
    while (container := parent(node)).type in _PATTERNS or (
        container.type in _PATTERN_TARGETS and is_field(node, _PATTERN_TARGETS[container.type])
    ):
        node = container
    return node


def is_assigned(node: Node) -> bool:
    """Whether a name or a field is assigned, incremented, decremented or deleted."""
    target = _outermost_pattern(node)
    container = parent(target)
    if container.type in _ASSIGNMENTS:
        return is_field(target, "left")
    if container.type == "variable_declarator":
        return is_field(target, "name")
    return container.type == "update_expression" or container.children[0].type == "delete"


def is_called(node: Node) -> bool:
    while parent(node).type == "parenthesized_expression":
        node = parent(node)
    return is_field(node, "function")


def access_of(node: Node) -> Node | None:
    """The enclosing `node.name` or `node[…]` expression, if there is one."""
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
    """The callee of the call that has this node as its first argument, if there is such a call."""
    arguments = parent(argument)
    is_first = arguments.type == "arguments" and parts(arguments)[0] == argument
    return parent(arguments).child_by_field_name("function") if is_first else None
