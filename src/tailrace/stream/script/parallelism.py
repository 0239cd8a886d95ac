"""Decides whether a script's only state is per key, so that any number of workers give the same results.

When in doubt, each rule chooses one worker. The runtime classifies each global's value after loading the script:

    constant   nothing about it can change
    function   may be a closure over variables, unless it is defined at the top level
    regexp     a regular expression with the g flag, whose `lastIndex` changes
    flat       a container of constants
    nested     a container of containers
    opaque     anything else
"""

import re
from collections.abc import Iterator, Mapping

from tree_sitter import Node

from tailrace.stream.script import aleph2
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
_RESETS_LAST_INDEX = {"match", "matchAll", "replace", "replaceAll", "search", "split"}
_COPYING_METHODS = {"concat", "filter", "flat", "flatMap", "map", "slice", "split", "toReversed", "toSorted"}
_CONSTRUCTORS = {"Map", "Set", "Date", *aleph2.MAP_CLASSES}
_CLOCK_OR_RANDOM = re.compile(
    r"Date\s*\.\s*now|new\s+Date\b\s*(?!\(\s*[^\s)])|(?<!new )\bDate\s*\(|\brandom\b|\bTemporal\b"
)


def changed_globals(syntax: Syntax, kinds: Mapping[str, str]) -> Iterator[str]:
    """Yield each reason why the script may carry state in its globals from one record to the next."""
    yield from _hidden_state(syntax, kinds)
    yield from (f'it may change the global "{name}"' for name in _mutable_globals(syntax, kinds))


def is_repeatable(syntax: Syntax, kinds: Mapping[str, str]) -> bool:
    """Whether `update`, with the functions that it uses, depends on its arguments alone."""
    mutable = set(_mutable_globals(syntax, kinds))
    if any(_hidden_state(syntax, kinds)) or "fold" in syntax.globals or mutable - syntax.globals.keys():
        return False
    impure = mutable | {"allEntries", *aleph2.STATE_GLOBALS}
    if any(shared_state(syntax)):
        impure |= {"store", "reset"}
    reached = ["update"]
    for name in reached:
        if name in impure:
            return False
        if function := syntax.function(name):
            if _CLOCK_OR_RANDOM.search(text(function)):
                return False
            used = set(descendants(function)).intersection(syntax.global_uses)
            reached += set(map(text, used)).difference(reached)
    return True


def _hidden_state(syntax: Syntax, kinds: Mapping[str, str]) -> Iterator[str]:
    for node in syntax.nodes:
        if node.type in ("this", "static", "with"):
            yield f'it uses "{node.type}"'
    for use in syntax.captured_from_blocks():
        yield f'it may change "{text(use)}", in a block at the top level'
    for name in FUNCTIONS:
        if kinds.get(name) == "function" and not syntax.function(name):
            yield f'"{name}" may be a closure that keeps state'


def _mutable_globals(syntax: Syntax, kinds: Mapping[str, str]) -> Iterator[str]:
    mutates = mutates_others(syntax)
    for use in syntax.global_uses:
        name = text(use)
        if name in kinds and not enclosing_function(use):
            continue  # top-level code may initialise its globals, because they are classified afterwards
        kind = "opaque" if name == "globalThis" else kinds.get(name, "constant")
        if name != aleph2.STATE_MAP and (_is_changed(use) or not _is_read_only(use, kind, syntax, mutates=mutates)):
            yield name


def shared_state(syntax: Syntax) -> Iterator[str]:
    """Yield each reason why the script may access the state of a key other than the current one."""
    if "fold" in syntax.globals:
        yield "it defines fold"
    own_keys = {syntax.first_parameter("update"), syntax.first_parameter("checkEmit")} - {None}
    for use in syntax.global_uses:
        name = text(use)
        if name in ("allEntries", aleph2.STATE_MAP):
            yield f"it uses {name}"
        elif name in ("store", "reset") and name not in syntax.globals:
            arguments = parent(use).child_by_field_name("arguments")
            key = arguments.named_child(0) if arguments and arguments.named_child_count else None
            if key is None or key.type != "identifier" or syntax.declaration(key) not in own_keys:
                yield f"it may {name} another key's state"


def reads_clock(syntax: Syntax) -> bool:
    return bool(_CLOCK_OR_RANDOM.search(text(syntax.root)))


def mutates_others(syntax: Syntax) -> bool:
    """Whether any function may mutate an object, other than `enrich`'s record or a newly created object."""
    record = syntax.first_parameter("enrich")
    for node in syntax.nodes:
        if node.type in ACCESSES:
            owner = node.child_by_field_name("object")
            mutates = _is_mutation(node) and not (owner and _is_local_object(owner, record, syntax))
        else:  # as in `const {assign} = Object`
            is_key = node.parent is not None and node.parent.type in ("object_pattern", "pair_pattern")
            mutates = is_key and bool(_MUTATORS.fullmatch(literal_name(node) or ""))
        if mutates and enclosing_function(node):
            return True
    return False


def _is_mutation(access: Node) -> bool:
    if is_assigned(access):
        return True
    name, next_access = accessed_name(access), access_of(access)
    may_be_called = is_called(access) or (
        next_access is not None and accessed_name(next_access) in ("call", "apply", "bind")
    )
    return may_be_called and (name is None or bool(_MUTATORS.fullmatch(name)))


def _is_local_object(owner: Node, record: Node | None, syntax: Syntax) -> bool:
    if owner.type != "identifier":
        return _is_new_object(owner)
    declaration = syntax.declaration(owner)
    if declaration is None or declaration == record:
        return declaration is not None
    is_constant = is_field(declaration, "name") and not any(map(is_assigned, syntax.uses(declaration)))
    return is_constant and _is_new_object(parent(declaration).child_by_field_name("value"))


def _is_new_object(value: Node | None) -> bool:
    if value is None:
        return False
    if callee := value.child_by_field_name("function"):
        return text(callee).startswith(("JSON.parse", "parse.")) or accessed_name(callee) in _COPYING_METHODS
    constructor = value.child_by_field_name("constructor")
    return text(constructor) in _CONSTRUCTORS if constructor else value.type in ("object", "array")


def _is_changed(use: Node) -> bool:
    """Whether a global, or anything reached through it, is assigned to or has a mutating method called."""
    node = use
    while access := access_of(node):
        if _is_mutation(access) and not (node == use and text(use) in ("Object", "Reflect") and is_called(access)):
            return True
        node = access
    callee = call_taking(node)
    return is_assigned(use) or (callee is not None and text(callee).startswith(("Object.assign", "Object.define")))


def _is_read_only(use: Node, kind: str, syntax: Syntax, *, mutates: bool) -> bool:
    match kind:
        case "function":
            return syntax.function(text(use)) is not None and not (mutates and access_of(use))
        case "regexp":
            callee = call_taking(use)
            return callee is not None and accessed_name(callee) in _RESETS_LAST_INDEX
        case "flat":
            is_read_in_place = access_of(use) or parent(use).type in ("for_in_statement", "spread_element")
            return bool(is_read_in_place) or not mutates
        case "nested":
            return not mutates
    return kind == "constant"
