"""Entry points that mistake an argument: `map`'s text, `enrich`'s record, or `checkEmit`'s count or window."""

from collections.abc import Iterator

from tree_sitter import Node

from tailrace.stream.script import aleph2
from tailrace.stream.script.checks.subject import MissingNames, Mistake, NamePath, Subject, parameter
from tailrace.stream.script.flow import ORDER, bound_references, is_tested, members, needs_value, operator
from tailrace.stream.script.syntax import (
    access_of,
    accessed_name,
    ancestors,
    call_taking,
    enclosing_function,
    is_called,
    is_field,
    parent,
    text,
)

_TEXT, _RECORD, _COUNT = ("String", "prototype"), ("Object", "prototype"), ("Number", "prototype")
_STATE_MAKERS = {"update", "fold", "merge", "store", aleph2.STATE_MAP}
_LINE_PARSERS = ("parse.syslog", "parse.accessLog")
_TEXT_PARSERS = ("JSON.parse", "parse.keyValues", *_LINE_PARSERS)


class ArgumentCheck:
    """A worker says which of `paths` are missing, which tells a record's field from a method of text."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._text = self._argument_of("map")
        self._record = self._argument_of("enrich")
        is_counted = subject.entry_point("map") and not any(text(node) in _STATE_MAKERS for node in self._names())
        self._count = self._argument_of("checkEmit", 1) if is_counted else []

    @property
    def paths(self) -> list[NamePath]:
        arguments = ((self._text, _TEXT), (self._record, _RECORD), (self._count, _COUNT))
        return [path for references, prototype in arguments for path, _ in self._members(references, prototype)]

    def mistakes(self, missing: MissingNames) -> Iterator[Mistake]:
        wrong_types = (self._text_as_record(missing), self._record_as_text(missing), self._count_as_object(missing))
        for found in (*wrong_types, self._absent_window()):
            # One example of each is enough, as one change corrects them all.
            yield from [mistake for mistake in found if mistake.place in self._subject.live][:1]

    def _names(self) -> Iterator[Node]:
        return (node for node in self._subject.syntax.nodes if node.type.endswith("identifier"))

    def _argument_of(self, name: str, index: int = 0) -> list[Node]:
        """The references to an entry point's argument. None are given if the script allows for other types."""
        syntax, function = self._subject.syntax, self._subject.entry_point(name)
        if function is None or any(text(use) == name and enclosing_function(use) for use in syntax.global_uses):
            return []
        found, parameters = [], [parameter(function, index)]
        for each in filter(None, parameters):
            own = list(bound_references(each.child_by_field_name("left") or each, syntax))
            if not any(map(_is_type_test, own)):
                found += own
                parameters += [parameter(helper, 0) for helper in map(self._helper_only_for, own) if helper]
        return found

    def _helper_only_for(self, argument: Node) -> Node | None:
        """The script's own function that takes this argument, if nothing else calls that function."""
        syntax, callee = self._subject.syntax, call_taking(argument)
        if callee is None or [use for use in syntax.global_uses if text(use) == text(callee)] != [callee]:
            return None
        return None if text(callee) in self._subject.entry_points else syntax.function(text(callee))

    def _members(self, references: list[Node], prototype: NamePath) -> Iterator[tuple[NamePath, Node]]:
        for reference in references:
            for name, place, _ in members(reference, self._subject.syntax):
                if not name.isdigit():
                    yield (*prototype, name), place

    def _text_as_record(self, missing: MissingNames) -> Iterator[Mistake]:
        advice = "Write function map(jsonIn) { const record = JSON.parse(jsonIn); … } and use"
        for path, place in self._members(self._text, _TEXT):
            if path in missing and not self._falls_back_to_text(place):
                problem = f'map gets each record as JSON text, and text has no "{path[-1]}".'
                yield Mistake(place, f"{problem} {advice} record.{path[-1]}.")
        for reference in self._text:
            if (callee := self._provided_callee(reference)) in _LINE_PARSERS:
                problem = f"map gets each record as JSON text, which {callee} cannot read."
                yield Mistake(reference, f"{problem} Write {callee}(JSON.parse({text(reference)}).message).")

    def _falls_back_to_text(self, read: Node) -> bool:
        """Whether a field is read as in `line.message ?? line`, by a script that takes either a record or text."""
        as_text = (each for each in self._text if not access_of(each) or is_called(parent(each)))
        choices = {node for each in as_text for node in ancestors(each) if _is_fallback(each, node)}
        tests = [place for _, place in self._members(self._text, _TEXT) if is_tested(place)]
        tested = {node for node in choices for test in tests if _is_within(test, _condition(node))}
        return not tested.isdisjoint(ancestors(read))

    def _record_as_text(self, missing: MissingNames) -> Iterator[Mistake]:
        problem = "enrich gets each record already parsed"
        for reference in self._record:
            name, callee = text(reference), self._provided_callee(reference)
            if callee == "JSON.parse":
                yield Mistake(reference, f"{problem}, so JSON.parse({name}) fails. Use {name} itself.")
            elif callee in _TEXT_PARSERS:
                yield Mistake(reference, f"{problem}, and {callee} needs text. Write {callee}({name}.message).")
        methods = [(path, place) for path, place in self._members(self._record, _RECORD) if path in missing]
        optional = {path[-1] for path, place in methods if is_tested(place)}
        for (*_, method), place in methods:
            if is_called(place) and method not in optional and method not in self._subject.assigned_members:
                advice = f"A line of text is in {text(place.children[0])}.message."
                yield Mistake(place, f'{problem}, and a record has no method "{method}". {advice}')

    def _count_as_object(self, missing: MissingNames) -> Iterator[Mistake]:
        reads = [(path[-1], place) for path, place in self._members(self._count, _COUNT) if path in missing]
        optional = {name for name, place in reads if is_tested(place) and operator(parent(place)) not in ORDER}
        for name, place in reads:
            if name not in optional and name not in self._subject.assigned_members:
                problem = (
                    f'Without update, the state is the number of the key\'s records, and a number has no "{name}".'
                )
                yield Mistake(place, f"{problem} Use the number itself, or define update to build another state.")

    def _provided_callee(self, argument: Node) -> str | None:
        """The name of the function that takes this argument first, unless the script has its own of that name."""
        syntax, callee = self._subject.syntax, call_taking(argument)
        if callee is None or callee.type != "member_expression":
            return None
        return None if text(callee.children[0]) in syntax.declared_names else text(callee)

    def _absent_window(self) -> Iterator[Mistake]:
        subject, function = self._subject, self._subject.entry_point("checkEmit")
        window = function and parameter(function, 2)
        if window is None or subject.settings.window or not subject.has_all_settings:
            return
        references = list(bound_references(window, subject.syntax))
        if not any(map(is_tested, references)):
            message = "checkEmit reads its window, but there is none. Set window, as with --window 5m."
            yield from (Mistake(reference, message) for reference in references if needs_value(reference))


def _is_type_test(reference: Node) -> bool:
    access, callee = access_of(reference), call_taking(reference)
    return bool(
        operator(parent(reference)) in ("typeof", "instanceof")
        or (access and accessed_name(access) == "constructor")
        or (callee and text(callee).endswith(("Array.isArray", "toString.call", "isString", "isObject")))
    )


def _condition(choice: Node) -> Node | None:
    return choice.child_by_field_name("condition") or choice.child_by_field_name("left")


def _is_fallback(node: Node, choice: Node) -> bool:
    """Whether a node is in the part of a `?:`, an `if`, a `||` or a `??` that applies when the condition fails."""
    is_either = operator(choice) in ("||", "??")
    branches = (each for each in (node, *ancestors(node)) if each.parent == choice)
    return any(is_field(branch, "right" if is_either else "alternative") for branch in branches)


def _is_within(node: Node, outer: Node | None) -> bool:
    return outer in (node, *ancestors(node))
