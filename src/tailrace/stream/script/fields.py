"""Proves which fields of a record a script can read or set, so that the fast path can project the others away.

The proof holds if the record is only used as `record.name`, or destructured by name. `enrich` may also set fields, and
return the record or `{...record, name: value}`. Any other use, such as a function argument, could reach any field.
"""

from tree_sitter import Node

from tailrace.stream.script.definition import PLAIN_NAME, Fields
from tailrace.stream.script.flow import returned_values
from tailrace.stream.script.parallelism import mutates_others
from tailrace.stream.script.syntax import (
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
    parts,
    text,
)


class _Unprovable(Exception):
    pass


def touched_fields(syntax: Syntax, *, has_enrich: bool, has_map: bool) -> Fields | None:
    """The fields, or `None` if there is no proof. Valid only for a script whose globals cannot change."""
    if (has_enrich and has_map) or any(text(use) == "arguments" for use in syntax.global_uses):
        return None
    try:
        if has_enrich:
            return _enrich_fields(syntax)
        return _map_fields(syntax) if has_map else Fields()
    except _Unprovable:
        return None


def _map_fields(syntax: Syntax) -> Fields:
    reads: list[str] = []
    uses = syntax.uses(_record_parameter("map", syntax))
    _require(len(uses) <= 1 and "JSON" not in syntax.globals)
    for use in uses:
        callee = call_taking(use)
        _require(callee and text(callee) == "JSON.parse" and len(parts(parent(use))) == 1)
        _require(callee and syntax.declaration(callee.children[0]) is None)
        parsed = parent(parent(use))
        name = parent(parsed).child_by_field_name("name") if parent(parsed).type == "variable_declarator" else None
        is_named = name is not None and name.type == "identifier"
        _require(not name or not is_named or syntax.declaration(name) == name)
        for record in syntax.uses(name) if name and is_named else [parsed]:
            reads += _names_read(record)
    return Fields(reads=tuple(dict.fromkeys(reads)))


def _enrich_fields(syntax: Syntax) -> Fields:
    record = _record_parameter("enrich", syntax)
    function = enclosing_function(record)
    if function is None or "generator" in function.type:
        raise _Unprovable
    returned = returned_values(function)
    _require(not mutates_others(syntax))
    copies = {copy: value for value in returned if (copy := _spread_source(value)) in syntax.uses(record)}
    allowed = {*syntax.uses(record), *copies.values()}
    _require(all(value in allowed or value.type in ("null", "undefined") for value in returned))
    reads: list[str] = []
    assignments = [part for value in copies.values() for part in parts(value)[1:]]
    adds = [_require_plain(literal_name(part.child_by_field_name("key") or part)) for part in assignments]
    for use in syntax.uses(record):
        access = access_of(use)
        if access and parent(access).type == "assignment_expression" and is_field(access, "left"):
            adds.append(_require_plain(accessed_name(access)))
            assignments.append(parent(access))
        elif use not in returned and use not in copies:
            reads += _names_read(use)
    # A field that is computed from itself exists in every record, so no record could take the fast path.
    for name, assignment in zip(adds, assignments, strict=True):
        value = assignment.child_by_field_name("right") or assignment
        _require(all(text(node) != f"{text(record)}.{name}" for node in descendants(value)))
    return Fields(tuple(name for name in dict.fromkeys(reads) if name not in adds), tuple(dict.fromkeys(adds)))


def _spread_source(value: Node) -> Node | None:
    """The `record` of `{...record, name: value}`."""
    members = parts(value) if value.type == "object" else []
    return parts(members[0])[0] if members and members[0].type == "spread_element" else None


def _record_parameter(function: str, syntax: Syntax) -> Node:
    parameter = syntax.first_parameter(function)
    if parameter is None or any(text(use) == function for use in syntax.global_uses):
        raise _Unprovable
    return parameter


def _names_read(record: Node) -> list[str]:
    if access := access_of(record):
        _require(not is_assigned(access) and not is_called(access))
        return [_require_plain(accessed_name(access))]
    pattern = parent(record).child_by_field_name("name") if parent(record).type == "variable_declarator" else None
    if pattern is None or pattern.type != "object_pattern":
        raise _Unprovable
    keys = (part.child_by_field_name("key") or part.child_by_field_name("left") or part for part in parts(pattern))
    return [_require_plain(literal_name(key)) for key in keys]


def _require_plain(name: str | None) -> str:
    if name is None or not PLAIN_NAME.fullmatch(name):
        raise _Unprovable
    return name


def _require(condition: object) -> None:
    if not condition:
        raise _Unprovable
