"""Where a script's values go, and which of its code runs. Each answer errs towards "unknown"."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tree_sitter import Node

from tailrace.stream.script.syntax import (
    FUNCTION_TYPES,
    Syntax,
    access_of,
    accessed_name,
    ancestors,
    descendants,
    enclosing_function,
    is_assigned,
    is_called,
    is_field,
    literal_name,
    parent,
    parts,
    text,
)

LOOPS = {"for_statement", "for_in_statement", "while_statement", "do_statement"}
LOGICAL = {"&&", "||", "??"}
EQUALITY = {"==", "===", "!=", "!=="}
ORDER = {"<", "<=", ">", ">="}
_ARITHMETIC = {"+", "-", "*", "/", "%", "**"}
_MENTIONS = {"identifier", "property_identifier", "shorthand_property_identifier"}
_NAME_FIELDS = {"variable_declarator": "name", "pair": "key", "assignment_expression": "left"}


def operator(node: Node) -> str | None:
    symbol = node.child_by_field_name("operator")
    return symbol.type if symbol else None


def live_nodes(syntax: Syntax, entry_points: Iterable[str]) -> set[Node]:
    """The code that runs for some record, and whose failure the script does not handle.

    That leaves out functions that nothing mentions, a `try` with a fallback, and branches that a setting may switch
    off, such as those of `if (params.debug)` or `if (typeof module !== "undefined")`.
    """
    entry_points = set(entry_points)
    mentioned, pending, live = {*entry_points, "constructor"}, [syntax.root], set()
    waiting = defaultdict[str, list[Node]](list)
    while pending:
        live.add(node := pending.pop())
        children = _live_children(node, syntax, entry_points)
        if node.type in FUNCTION_TYPES and (name := function_name(node)) and name not in mentioned:
            waiting[name] += children
        else:
            pending += children
        if node.type in _MENTIONS and not _is_definition(node):
            mentioned.add(text(node))
            pending += waiting.pop(text(node), [])
    return live


def function_name(function: Node) -> str | None:
    """The name by which other code calls a function: its own, or that of the variable or member that holds it."""
    if not function.type.endswith(("_declaration", "_definition")):
        function = parent(function)
        if function.type not in _NAME_FIELDS:
            return None
    name = function.child_by_field_name(_NAME_FIELDS.get(function.type, "name"))
    return name and text(name.child_by_field_name("property") or name)


def _is_definition(name: Node) -> bool:
    access = parent(name) if is_field(name, "property") else name
    return is_field(name, "name") or is_field(name, "key") or is_assigned(access)


def _live_children(node: Node, syntax: Syntax, entry_points: set[str]) -> list[Node]:
    field = node.child_by_field_name
    match node.type:
        case "if_statement" | "ternary_expression" | "switch_statement":
            if (condition := field("condition") or field("value")) and _is_switch(condition, syntax):
                return [condition]
        case "binary_expression" if operator(node) in LOGICAL:
            return _up_to_first(list(_terms(node)), lambda term: _is_switch(term, syntax))
        case "try_statement" if _has_fallback(node, entry_points):
            return []
        case "statement_block":
            return _up_to_first(parts(node), lambda statement: _may_always_leave(statement, syntax))
    return node.named_children


def _up_to_first(nodes: list[Node], is_last: Callable[[Node], bool]) -> list[Node]:
    return nodes[: next((index + 1 for index, node in enumerate(nodes) if is_last(node)), None)]


def _terms(condition: Node) -> Iterator[Node]:
    """Yield what `&&`, `||`, `??` and `!` join, from left to right."""
    pending = [condition]
    while pending:
        term = pending.pop()
        if term.type == "parenthesized_expression" or operator(term) in (*LOGICAL, "!"):
            pending += reversed(parts(term))
        else:
            yield term


def _may_always_leave(statement: Node, syntax: Syntax) -> bool:
    condition = statement.child_by_field_name("condition") if statement.type == "if_statement" else None
    if condition and _is_switch(condition, syntax):
        return any(node.type in ("return_statement", "continue_statement") for node in descendants(statement))
    return statement.type in ("return_statement", "throw_statement")


def _is_switch(condition: Node, syntax: Syntax) -> bool:
    """Whether the condition, or one of the terms that it joins, may be the same for every record."""
    return any(
        all(_is_fixed(node, syntax) for node in descendants(term) if node.type == "identifier")
        for term in _terms(condition)
    )


def _is_fixed(name: Node, syntax: Syntax) -> bool:
    """Whether a name is a global, or a variable that was set from globals alone."""
    declaration = syntax.declaration(name)
    if declaration is None:
        return True
    declarator = next((node for node in ancestors(declaration) if not node.type.endswith("pattern")), declaration)
    value = declarator.child_by_field_name("value") if declarator.type == "variable_declarator" else None
    if value is None or any(map(is_assigned, syntax.uses(declaration))):
        return False
    return not any(node.type == "identifier" and syntax.declaration(node) for node in descendants(value))


def _has_fallback(statement: Node, entry_points: set[str]) -> bool:
    """Whether a `try` recovers. One that only throws again, or makes an entry point skip its record, does not."""
    handler = statement.child_by_field_name("handler")
    if handler is None:
        return False
    last = [handler, *parts(parts(handler)[-1])][-1]
    function = enclosing_function(statement)
    is_skip = last.type == "return_statement" and [value.type for value in parts(last)] == ["null"]
    return not (last.type == "throw_statement" or (is_skip and function and function_name(function) in entry_points))


def references(value: Node, syntax: Syntax) -> Iterator[Node]:
    """Yield the places where a value is used: the expression itself, or the uses of the variable that it is put in.

    `value` is an expression, or the name or pattern that a value is bound to. A pattern is yielded as it is.
    """
    container = parent(value)
    if container.type == "parenthesized_expression" and not is_field(container, "condition"):
        yield from references(container, syntax)
    elif container.type == "variable_declarator" and is_field(value, "value"):
        yield from bound_references(container.children[0], syntax)
    else:
        yield value


def bound_references(target: Node, syntax: Syntax) -> Iterator[Node]:
    """Like `references`, for a variable, a parameter or a pattern. Uses after another assignment are left out."""
    if target.type.endswith("_pattern") and target.type != "shorthand_property_identifier_pattern":
        yield target
        return
    uses = syntax.uses_of_variable(target)
    assignments = [parent(use) for use in uses if is_assigned(use)]
    scope = enclosing_function(target)
    for use in uses:
        is_in_order = enclosing_function(use) == scope and not any(node.type in LOOPS for node in ancestors(use))
        is_before = all(
            is_in_order and enclosing_function(each) == scope and use.start_byte < each.end_byte for each in assignments
        )
        is_set = use.start_byte > target.start_byte or enclosing_function(use) != scope
        if is_set and is_before and not is_assigned(use):
            yield from references(use, syntax)


def members(reference: Node, syntax: Syntax) -> Iterator[tuple[str, Node, list[Node]]]:
    """Yield (name, place, the references to its value) for each member that one of `references` reads by name.

    A member that is destructured with a default has no references.
    """
    if reference.type == "object_pattern":
        for part in parts(reference):
            key, target = part.child_by_field_name("key") or part, part.child_by_field_name("value") or part
            if name := literal_name(key.child_by_field_name("left") or key):
                has_default = target.type.endswith("assignment_pattern")
                yield name, part, [] if has_default else list(bound_references(target, syntax))
    elif (access := access_of(reference)) and (name := accessed_name(access)) and not is_assigned(access):
        yield name, access, list(references(access, syntax))


def is_tested(reference: Node) -> bool:
    """Whether the script allows for this value to be `undefined` here."""
    container = parent(reference)
    if operator(container) in ORDER:  # as in `params.limit > 0 && …`
        return any(side.type == "number" for side in parts(container))
    if operator(container) in EQUALITY:
        return any(side.type in ("null", "undefined") or operator(side) == "void" for side in parts(container))
    whole = container if container.type == "parenthesized_expression" else reference
    if is_field(whole, "condition") or operator(container) in ("typeof", "!", *LOGICAL):
        return True
    is_subject = container.children[0] == reference
    return is_subject and any(child.type in ("optional_chain", "?.") for child in container.children)


def needs_value(reference: Node) -> bool:
    """Whether `undefined` here throws, or turns a calculation or a comparison into nonsense."""
    container = calculation = parent(reference)
    while operator(parent(calculation)) in _ARITHMETIC or parent(calculation).type == "parenthesized_expression":
        calculation = parent(calculation)
    has_default = operator(parent(calculation)) == "||"  # as in `params.minutes * 60 || 300`
    return bool(
        reference.type in ("object_pattern", "array_pattern")
        or access_of(reference)
        or is_called(reference)
        or is_field(reference, "constructor")
        or operator(container) in ORDER
        or (operator(container) in _ARITHMETIC and not has_default)
        or (operator(container) == "of" and is_field(reference, "right"))
        or container.type == "template_substitution"
    )


def returned_values(function: Node) -> list[Node]:
    """Each expression that a function may return, with both sides of a `?:` apart."""
    body = function.child_by_field_name("body")
    assert body is not None, "every function has a body"
    statements = [node for node in descendants(body) if node.type == "return_statement"]
    pending = [value for node in statements if enclosing_function(node) == function for value in parts(node)]
    # tree-sitter reads the block in `() => { name: value }` as an object.
    pending += [] if body.type in ("statement_block", "object") else [body]
    values = []
    while pending:
        value = pending.pop()
        if value.type in ("ternary_expression", "parenthesized_expression"):
            pending += parts(value)[-2:]
        else:
            values.append(value)
    return values
