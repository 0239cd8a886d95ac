"""Whether a script keeps nothing but its own key's state, so that any number of workers give the same results.

Every rule here errs towards one worker. The runtime classifies each global's value once the script has loaded:

    constant   nothing about it can change
    function   may hide variables, unless it is written out at the top level
    cursor     a regular expression with the g flag, which remembers where it stopped
    flat       a container of constants
    nested     a container of containers
    opaque     anything else
"""

import re
from collections.abc import Iterator, Mapping

from tree_sitter import Node

from tailrace.stream.script.definition import FUNCTIONS
from tailrace.stream.script.syntax import (
    ACCESSES,
    Syntax,
    access_of,
    accessed_name,
    call_taking,
    descendants,
    enclosing_function,
    is_assigned,
    is_called,
    is_field,
    literal_name,
    parent,
    text,
)

_MUTATORS = re.compile(
    r"add.*|assign|clear|compile|copyWithin|define.*|delete.*|fill|freeze|getOrInsert.*|pop|preventExtensions|push"
    r"|put.*|remove|reverse|seal|set.*|shift|sort|splice|unshift|__define.*"
)
_RESETS_CURSOR = {"match", "matchAll", "replace", "replaceAll", "search", "split"}
_COPIES = {"concat", "filter", "flat", "flatMap", "map", "slice", "split", "toReversed", "toSorted"}
_CLOCKS = re.compile(r"Date\s*\.\s*now|new\s+Date\b\s*(?!\(\s*[^\s)])|(?<!new )\bDate\s*\(|\brandom\b|\bTemporal\b")


def changed_globals(syntax: Syntax, kinds: Mapping[str, str | None]) -> Iterator[str]:
    """The reasons to think that a script carries something in its globals from one record to the next."""
    yield from _hiding_places(syntax, kinds)
    yield from (f'it may change the global "{name}"' for name in _changeable(syntax, kinds))


def is_repeatable(syntax: Syntax, kinds: Mapping[str, str | None]) -> bool:
    """Whether `update`, with the functions that it uses, depends on its arguments alone."""
    changeable = set(_changeable(syntax, kinds))
    if any(_hiding_places(syntax, kinds)) or "fold" in syntax.globals or changeable - syntax.globals.keys():
        return False
    unsteady = changeable | {"allEntries", "_map", "mapValueJson"}
    if any(shared_state(syntax)):
        unsteady |= {"store", "reset"}
    reached = ["update"]
    for name in reached:
        if name in unsteady:
            return False
        if function := syntax.function(name):
            if _CLOCKS.search(text(function)):
                return False
            used = set(descendants(function)).intersection(syntax.global_uses)
            reached += set(map(text, used)).difference(reached)
    return True


def _hiding_places(syntax: Syntax, kinds: Mapping[str, str | None]) -> Iterator[str]:
    for node in syntax.nodes:
        if node.type in ("this", "static", "with"):
            yield f'it uses "{node.type}"'
    for use in syntax.captured_from_blocks():
        yield f'it may change "{text(use)}", in a block at the top level'
    for name in FUNCTIONS:
        if kinds.get(name) == "function" and not syntax.function(name):
            yield f'"{name}" may hide variables'


def _changeable(syntax: Syntax, kinds: Mapping[str, str | None]) -> Iterator[str]:
    mutates = mutates_others(syntax)
    for use in syntax.global_uses:
        name = text(use)
        if name in kinds and not enclosing_function(use):
            continue  # the top level may set its own globals up, since they are classified afterwards
        kind = "opaque" if name == "globalThis" else kinds.get(name) or "constant"
        if name != "_map" and (_is_changed(use) or not _is_safe(use, kind, syntax, mutates=mutates)):
            yield name


def shared_state(syntax: Syntax) -> Iterator[str]:
    """The reasons to think that a script reaches the state of other keys than the one in hand."""
    if "fold" in syntax.globals:
        yield "it defines fold"
    own_keys = {syntax.first_parameter("update"), syntax.first_parameter("checkEmit")} - {None}
    for use in syntax.global_uses:
        name = text(use)
        if name in ("allEntries", "_map"):
            yield f"it uses {name}"
        elif name in ("store", "reset") and name not in syntax.globals:
            arguments = parent(use).child_by_field_name("arguments")
            key = arguments.named_child(0) if arguments and arguments.named_child_count else None
            if key is None or key.type != "identifier" or syntax.declaration(key) not in own_keys:
                yield f"it may {name} another key's state"


def reads_clock(syntax: Syntax) -> bool:
    return bool(_CLOCKS.search(text(syntax.root)))


def mutates_others(syntax: Syntax) -> bool:
    """Whether any function may change an object other than `enrich`'s record itself, or one that it has just made."""
    record = syntax.first_parameter("enrich")
    for node in syntax.nodes:
        if node.type in ACCESSES:
            owner = node.child_by_field_name("object")
            is_at_fault = _is_mutation(node) and not (owner and _is_own(owner, record, syntax))
        else:  # as in `const {assign} = Object`
            is_key = node.parent is not None and node.parent.type in ("object_pattern", "pair_pattern")
            is_at_fault = is_key and bool(_MUTATORS.fullmatch(literal_name(node) or ""))
        if is_at_fault and enclosing_function(node):
            return True
    return False


def _is_mutation(access: Node) -> bool:
    if is_assigned(access):
        return True
    name, onward = accessed_name(access), access_of(access)
    may_be_called = is_called(access) or (onward is not None and accessed_name(onward) in ("call", "apply", "bind"))
    return may_be_called and (name is None or bool(_MUTATORS.fullmatch(name)))


def _is_own(owner: Node, record: Node | None, syntax: Syntax) -> bool:
    if owner.type != "identifier":
        return _is_fresh(owner)
    declaration = syntax.declaration(owner)
    if declaration is None or declaration == record:
        return declaration is not None
    is_kept = is_field(declaration, "name") and not any(map(is_assigned, syntax.uses(declaration)))
    return is_kept and _is_fresh(parent(declaration).child_by_field_name("value"))


def _is_fresh(value: Node | None) -> bool:
    if value is None:
        return False
    if callee := value.child_by_field_name("function"):
        return text(callee).startswith(("JSON.parse", "parse.")) or accessed_name(callee) in _COPIES
    constructor = value.child_by_field_name("constructor")
    return text(constructor) in ("Map", "Set", "Date", "HashMap") if constructor else value.type in ("object", "array")


def _is_changed(use: Node) -> bool:
    """Whether a global, or anything reached through it, is assigned to or has a mutating method called."""
    node = use
    while access := access_of(node):
        if _is_mutation(access) and not (node == use and text(use) in ("Object", "Reflect") and is_called(access)):
            return True
        node = access
    callee = call_taking(node)
    return is_assigned(use) or (callee is not None and text(callee).startswith(("Object.assign", "Object.define")))


def _is_safe(use: Node, kind: str, syntax: Syntax, *, mutates: bool) -> bool:
    match kind:
        case "function":
            return syntax.function(text(use)) is not None and not (mutates and access_of(use))
        case "cursor":
            callee = call_taking(use)
            return callee is not None and accessed_name(callee) in _RESETS_CURSOR
        case "flat":
            is_read_in_place = access_of(use) or parent(use).type in ("for_in_statement", "spread_element")
            return bool(is_read_in_place) or not mutates
        case "nested":
            return not mutates
    return kind == "constant"
