"""Entry points that never return what Tailrace needs from them."""

from collections.abc import Iterator

from tree_sitter import Node

from tailrace.stream.script import aleph2
from tailrace.stream.script.checks.subject import Mistake, Subject, misspelled, parameter
from tailrace.stream.script.flow import EQUALITY, LOGICAL, LOOPS, ORDER, operator, returned_values
from tailrace.stream.script.syntax import (
    FUNCTION_TYPES,
    Syntax,
    accessed_name,
    descendants,
    is_field,
    literal_name,
    parent,
    parts,
    text,
)

_NOTHING = {"null", "undefined", "false"}
_SCALARS = {"true", "number", "string", "template_string"}
_STATE_AND_OUTPUT = {"emit", "store", "reset", *aleph2.OUTPUT_GLOBALS}
_LOG = {"print", "console"}
_ENTRY = "Return {mapKey, mapValue, time}, or null to skip a record."
_SYNONYMS = {
    "mapKey": {"key"},
    "mapValue": {"value", "val"},
    "time": {"ts", "timestamp", "@timestamp", "date", "datetime", "eventtime", "event_time", "maptime"},
}


def result_mistakes(subject: Subject) -> Iterator[Mistake]:
    checks = {"map": _map, "enrich": _enrich, "update": _update, "checkEmit": _check_emit}
    for name, check in checks.items():
        function = subject.entry_point(name)
        # What a function returns may be meant for the script's own code, if that calls it too.
        is_helper = any(text(use) == name and use in subject.live for use in subject.syntax.global_uses)
        if function and "generator" not in function.type and not is_helper:
            yield from check(subject, function)


def _map(subject: Subject, function: Node) -> Iterator[Mistake]:
    entries = [entry for value in _results(function, subject.syntax) for entry in _elements(value, subject.syntax)]
    misspellings = [mistake for entry in entries for mistake in _misspelled_fields(subject, entry)]
    yield from misspellings
    if misspellings or not all(map(_lacks_key, entries)):
        return
    aggregates = any(map(subject.entry_point, ("update", "checkEmit")))
    if entries:
        yield Mistake(entries[0], f"map never returns a mapKey, so no record would be counted. {_ENTRY}")
    elif not _has_other_purpose(function, subject.syntax, _STATE_AND_OUTPUT | (set() if aggregates else _LOG)):
        yield Mistake(function, f"map never returns a mapKey, so no record would be counted. {_ENTRY}")


def _misspelled_fields(subject: Subject, entry: Node) -> Iterator[Mistake]:
    fields, settings, update = _fields(entry) or {}, subject.settings, subject.entry_point("update")
    given = {aleph2.ENTRY_FIELDS.get(name, name) for name in fields}
    has_effect = {
        "mapKey": True,
        "mapValue": bool(update and parameter(update, 2)),
        "time": bool(settings.window or settings.alerts or settings.ttl or not subject.has_all_settings),
    }
    for name in sorted(given - _SYNONYMS.keys()):
        # A field that would have no effect is missed only if it has just the letters of `name`.
        missed = [
            field
            for field in sorted(_SYNONYMS.keys() - given)
            if has_effect[field] or sorted(field.lower()) == sorted(name.lower())
        ]
        if meant := next((field for field in missed if name.lower() in _SYNONYMS[field]), misspelled(name, missed)):
            yield Mistake(fields[name], f'map returns "{name}", which Tailrace does not read. Write {meant} instead.')


def _enrich(subject: Subject, function: Node) -> Iterator[Mistake]:
    values = _results(function, subject.syntax)
    if values and all(_is_scalar(value) or _is_json_text(value) for value in values) and _always_returns(function):
        advice = "Return the record to keep it, or null to drop it."
        yield Mistake(values[0], f"enrich never returns a record, so the records would be rejected. {advice}")


def _always_returns(function: Node) -> bool:
    """Whether a function cannot end without a value, which for `enrich` would keep the record."""
    body = parts(function)[-1]
    if body.type != "statement_block":
        return True
    has_bare_return = any(node.type == "return_statement" and not parts(node) for node in descendants(body))
    return parts(body)[-1].type == "return_statement" and not has_bare_return


def _update(subject: Subject, function: Node) -> Iterator[Mistake]:
    syntax = subject.syntax
    may_keep_no_state = "fold" in syntax.globals or any(text(use) in _STATE_AND_OUTPUT for use in syntax.global_uses)
    if not (may_keep_no_state or returned_values(function) or _has_other_purpose(function, syntax, set())):
        yield Mistake(function, "update returns nothing, so every record would be rejected. Return the new state.")


def _check_emit(subject: Subject, function: Node) -> Iterator[Mistake]:
    syntax, values = subject.syntax, _results(function, subject.syntax)
    advice = "Return a record, such as {count: state}, or null for no result."
    if values and all(_is_scalar(value) and "string" not in value.type for value in values):
        yield Mistake(values[0], f"checkEmit never returns a record, so there would be no results. {advice}")
    # A body that is empty, or that returns null, switches the default results off on purpose.
    elif not returned_values(function) and parts(parts(function)[-1]):
        emits = any(text(use) in _STATE_AND_OUTPUT for use in syntax.global_uses)
        if not emits and not _has_other_purpose(function, syntax, _LOG):
            yield Mistake(function, f"checkEmit returns nothing, so there would be no results. {advice}")


def _has_other_purpose(function: Node, syntax: Syntax, effects: set[str]) -> bool:
    """Whether a function, with those that it uses, has one of these effects, or may never reach its end."""
    reached = [function]
    for each in reached:
        for node in descendants(each):
            if node.type in (LOOPS - {"for_in_statement"}) or node.type == "throw_statement":
                return True
            if node.type == "identifier" and syntax.declaration(node) is None:
                helper = syntax.function(text(node))
                if text(node) in effects or (helper is None and _may_do_anything(node, syntax)):
                    return True
                reached += [helper] if helper and helper not in reached else []
    return False


def _may_do_anything(name: Node, syntax: Syntax) -> bool:
    """For a global that is not a plain function: whether it is called, or is the script's and has a method called."""
    has_method_called = is_field(name, "object") and is_field(parent(name), "function")
    return is_field(name, "function") or (has_method_called and text(name) in syntax.globals)


def _results(function: Node, syntax: Syntax) -> list[Node]:
    """The expressions other than null, undefined and false that a function may return, in the order of the text."""
    values = (result for value in returned_values(function) for result in _alternatives(value, syntax))
    return sorted(values, key=lambda value: value.start_byte)


def _alternatives(expression: Node, syntax: Syntax) -> Iterator[Node]:
    pending = [expression]
    for value in pending:
        if value.type in ("ternary_expression", "parenthesized_expression") or operator(value) in LOGICAL:
            # The left side of `&&` is returned only if it is falsy, and then it is no record and no entry.
            pending += parts(value)[-1 if operator(value) == "&&" else -2 :]
        elif (initial := _only_value(value, syntax)) is not None:
            pending.append(initial)
        elif value.type not in _NOTHING:
            yield value


def _only_value(name: Node, syntax: Syntax) -> Node | None:
    """The value of a local variable that is used just once, so that nothing can have changed it."""
    declaration = syntax.declaration(name) if name.type == "identifier" else None
    if declaration is None or syntax.uses(declaration) != [name] or parent(declaration).type != "variable_declarator":
        return None
    return parent(declaration).child_by_field_name("value") if parent(declaration).end_byte <= name.start_byte else None


def _elements(value: Node, syntax: Syntax) -> Iterator[Node]:
    """The entries in `[entry, entry]` or `list.map((item) => entry)`, or else the value itself."""
    callee, arguments = value.child_by_field_name("function"), value.child_by_field_name("arguments")
    callback = next(iter(parts(arguments)), None) if callee and arguments and accessed_name(callee) == "map" else None
    if callback and callback.type in FUNCTION_TYPES:
        yield from _results(callback, syntax)
    elif value.type == "array":
        yield from (entry for part in parts(value) for entry in _alternatives(part, syntax))
    else:
        yield value


def _fields(entry: Node) -> dict[str, Node] | None:
    """The fields of an object literal, or `None` if the value is anything else or may have more."""
    if entry.type != "object":
        return None
    keys = [part.child_by_field_name("key") or part.child_by_field_name("name") or part for part in parts(entry)]
    names = [None if key.type == "computed_property_name" else literal_name(key) for key in keys]
    fields = {name: key for name, key in zip(names, keys, strict=True) if name}
    return None if None in names or "__proto__" in fields else fields


def _lacks_key(entry: Node) -> bool:
    if (fields := _fields(entry)) is not None:
        return all(aleph2.ENTRY_FIELDS.get(name, name) != "mapKey" for name in fields)
    return _is_scalar(entry) or _is_json_text(entry)


def _is_scalar(value: Node) -> bool:
    return value.type in _SCALARS or operator(value) in (*ORDER, *EQUALITY, "!")


def _is_json_text(value: Node) -> bool:
    callee = value.child_by_field_name("function")
    return callee is not None and text(callee) == "JSON.stringify"
