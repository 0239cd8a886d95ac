"""Checks a script and derives its `Traits`, from its text and from the values of its globals after loading."""

from collections.abc import Mapping

from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.stream.script import aleph2
from tailrace.stream.script.checks.arguments import ArgumentCheck
from tailrace.stream.script.checks.entry_points import entry_point_mistakes
from tailrace.stream.script.checks.names import NameCheck
from tailrace.stream.script.checks.results import result_mistakes
from tailrace.stream.script.checks.subject import MissingNames, NamePath, Subject
from tailrace.stream.script.definition import FUNCTIONS, Script, Traits
from tailrace.stream.script.fields import touched_fields
from tailrace.stream.script.parallelism import changed_globals, is_repeatable, reads_clock, shared_state
from tailrace.stream.script.syntax import Syntax, is_assigned, text

_PROVIDED_GLOBALS = {"emit", "store", "reset", "allEntries", *aleph2.STATE_GLOBALS}


class Analysis:
    def __init__(self, script: Script, *, has_all_settings: bool = True) -> None:
        """`has_all_settings` is false for a script that is checked alone, without its params, tables and window."""
        self.script = script
        self.syntax = Syntax(script.source)
        self.is_first_topology = aleph2.is_first_topology(script.settings)
        self._subject = Subject(self.syntax, script.settings, has_all_settings=has_all_settings)
        # V8 may accept syntax that tree-sitter does not. Nothing is certain about such a script.
        self._is_parsed = not self.syntax.root.has_error
        self._name_checks = (NameCheck(self._subject), ArgumentCheck(self._subject)) if self._is_parsed else ()

    @property
    def name_paths(self) -> list[NamePath]:
        """The globals and members that the runtime must look for before `check` is called."""
        return sorted({path for check in self._name_checks for path in check.paths})

    @property
    def global_names(self) -> list[str]:
        """The globals whose values the runtime must classify before `traits` is called."""
        assigned = map(text, filter(is_assigned, self.syntax.global_uses))
        return sorted({*self.syntax.globals, *assigned, *FUNCTIONS} - {aleph2.STATE_MAP})

    def check_text(self) -> None:
        """Refuse asynchronous code, which V8 would run after its record has been processed."""
        for node in self.syntax.nodes:
            if node.type in ("async", "import"):
                message = f'"{node.type}" cannot be used: a script runs one record at a time, with nothing to wait for.'
                raise InvalidInput(self._problem(message, node.start_point.row))

    def check(self, kinds: Mapping[str, str], missing: MissingNames) -> None:
        """Refuse a script that is certain not to do what it says, with all of its mistakes."""
        mistakes = list(entry_point_mistakes(self._subject, kinds))
        mistakes += (mistake for check in self._name_checks for mistake in check.mistakes(missing))
        mistakes += result_mistakes(self._subject) if self._is_parsed else ()
        rows = ((0 if place == self.syntax.root else place.start_point.row, message) for place, message in mistakes)
        Problems(self._problem(message, row) for row, message in sorted(rows)).raise_any()

    def traits(self, kinds: Mapping[str, str]) -> Traits:
        """`kinds` classifies each of `global_names`; `parallelism` lists the kinds."""
        defined = {name for name in FUNCTIONS if kinds.get(name) == "function"}
        has_map = "map" in defined or self.is_first_topology
        has_enrich = "enrich" in defined and not self.is_first_topology
        changes = next(changed_globals(self.syntax, kinds), None) if self._is_parsed else "its syntax is unusual"
        reason = changes or next(shared_state(self.syntax), None)
        provided = {text(use) for use in self.syntax.global_uses} & _PROVIDED_GLOBALS
        can_project = not (reason or self.is_first_topology)
        return Traits(
            has_enrich=has_enrich,
            has_map=has_map,
            has_check_emit=has_map and "checkEmit" in defined,
            single_worker_reason=reason,
            changes_globals=changes is not None,
            reads_clock=reads_clock(self.syntax),
            is_repeatable=self._is_parsed and is_repeatable(self.syntax, kinds),
            provided=frozenset(provided | {"emit"} if self.is_first_topology else provided),
            fields=touched_fields(self.syntax, has_enrich=has_enrich, has_map=has_map) if can_project else None,
        )

    def _problem(self, message: str, row: int) -> Problem:
        return Problem(message, self.script.name, self.script.first_line + row)
