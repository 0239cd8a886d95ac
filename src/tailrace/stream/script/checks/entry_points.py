"""Functions that Tailrace would never call or cannot call, and settings that need a `map`."""

from collections.abc import Iterator, Mapping

from tailrace.errors import did_you_mean
from tailrace.stream.script import aleph2
from tailrace.stream.script.checks.subject import Mistake, Subject, misspelled
from tailrace.stream.script.syntax import enclosing_function, is_assigned, parent, text

_AGGREGATION_FUNCTIONS = ("update", "checkEmit", "merge", "fold")


def entry_point_mistakes(subject: Subject, kinds: Mapping[str, str]) -> Iterator[Mistake]:
    """`kinds` classifies the script's globals, as `parallelism` describes."""
    defined = {name for name in subject.entry_points if kinds.get(name) == "function"}
    for name in sorted(defined):
        if (function := subject.syntax.function(name)) and "generator" in function.type:
            yield Mistake(function, f"{name} cannot be a generator. Remove the *, and return in place of yield.")
    uncalled = [*_misspelled(subject, kinds, defined), *_nested(subject, defined)]
    yield from uncalled
    if not uncalled and "map" not in defined and not aleph2.is_first_topology(subject.settings):
        yield from _needing_map(subject, defined)


def _read_globals(subject: Subject) -> set[str]:
    return {text(use) for use in subject.syntax.global_uses if not is_assigned(use)}


def _misspelled(subject: Subject, kinds: Mapping[str, str], defined: set[str]) -> Iterator[Mistake]:
    syntax, absent = subject.syntax, set(subject.entry_points) - defined
    has_no_start = {"enrich", "map"} <= absent
    functions = {name for name, kind in kinds.items() if kind == "function"}
    for name in sorted(functions - _read_globals(subject) - set(subject.entry_points)):
        meant = misspelled(name, absent)
        hint = did_you_mean(name, [meant] if meant else absent if has_no_start else ())
        places = syntax.globals.get(name) or [use for use in syntax.global_uses if text(use) == name]
        if hint and places:
            yield Mistake(places[0], f'nothing calls the function "{name}".{hint}')


def _nested(subject: Subject, defined: set[str]) -> Iterator[Mistake]:
    """A misplaced brace puts an entry point inside another one."""
    syntax, absent = subject.syntax, set(subject.entry_points) - defined
    for function in (node for node in syntax.nodes if node.type == "function_declaration"):
        name, outer = function.child_by_field_name("name"), enclosing_function(function)
        if name and outer and text(name) in absent and not syntax.uses(name) and outer in map(syntax.function, defined):
            message = f"{text(name)} is inside another function, where nothing calls it. Move it to the top level."
            yield Mistake(name, message)


def _needing_map(subject: Subject, defined: set[str]) -> Iterator[Mistake]:
    syntax, settings, read = subject.syntax, subject.settings, _read_globals(subject)
    has_script = settings.script is not None or settings.script_file is not None
    if has_script and "enrich" not in defined:
        yield Mistake(syntax.root, "the script defines neither enrich(record) nor map(jsonIn).")
        return
    places = {name: syntax.function(name) for name in _AGGREGATION_FUNCTIONS if name in defined - read}
    places |= {name: None for name in ("window", "alerts", "ttl") if getattr(settings, name)}
    for name, place in places.items():
        advice = f"Add a map that returns {{mapKey, mapValue, time}}, or remove {name}."
        yield Mistake(place or syntax.root, f"{name} needs a script that defines map(jsonIn). {advice}")
    if "emit" in read and "emit" not in syntax.globals:
        for use in syntax.global_uses:
            if text(use) == "emit" and parent(use).type == "call_expression" and use in subject.live:
                advice = "To make several records, return an array from enrich."
                yield Mistake(use, f"emit needs a script that defines map(jsonIn). {advice}")
