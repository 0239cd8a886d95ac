"""Checks a script and derives its `Traits`, from its text and from the values of its globals after loading."""

from collections.abc import Mapping

from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean
from tailrace.stream.script import aleph2
from tailrace.stream.script.definition import FUNCTIONS, Script, Traits
from tailrace.stream.script.fields import touched_fields
from tailrace.stream.script.parallelism import changed_globals, is_repeatable, reads_clock, shared_state
from tailrace.stream.script.syntax import Syntax, is_assigned, text

_PROVIDED_GLOBALS = {"emit", "store", "reset", "allEntries", *aleph2.STATE_GLOBALS}
_AGGREGATION_FUNCTIONS = ("update", "checkEmit", "merge", "fold")


class Analysis:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.syntax = Syntax(script.source)
        self.is_first_topology = aleph2.is_first_topology(script.settings)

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

    def traits(self, kinds: Mapping[str, str]) -> Traits:
        """`kinds` classifies each of `global_names`; `parallelism` lists the kinds."""
        defined = {name for name in FUNCTIONS if kinds.get(name) == "function"}
        has_map = "map" in defined or self.is_first_topology
        has_enrich = "enrich" in defined and not self.is_first_topology
        self._check_functions(defined, has_map=has_map)
        is_parsed = not self.syntax.root.has_error
        changes = next(changed_globals(self.syntax, kinds), None) if is_parsed else "its syntax is unusual"
        reason = changes or next(shared_state(self.syntax), None)
        provided = {text(use) for use in self.syntax.global_uses} & _PROVIDED_GLOBALS
        can_project = not (reason or self.is_first_topology)
        return Traits(
            has_enrich=has_enrich,
            has_map=has_map,
            single_worker_reason=reason,
            changes_globals=changes is not None,
            reads_clock=reads_clock(self.syntax),
            is_repeatable=is_parsed and is_repeatable(self.syntax, kinds),
            provided=frozenset(provided | {"emit"} if self.is_first_topology else provided),
            fields=touched_fields(self.syntax, has_enrich=has_enrich, has_map=has_map) if can_project else None,
        )

    def _check_functions(self, defined: set[str], *, has_map: bool) -> None:
        """Refuse misspelled entry points, and functions or settings that have no effect without `map`."""
        settings, problems = self.script.settings, Problems()
        has_script = settings.script is not None or settings.script_file is not None
        unused = set(filter(self.syntax.function, self.syntax.globals)) - set(map(text, self.syntax.global_uses))
        for name in sorted(unused - set(FUNCTIONS)):
            if hint := did_you_mean(name, {"enrich", "map", *_AGGREGATION_FUNCTIONS} - defined):
                is_needed = not has_map and "enrich" not in defined
                if is_needed or name.lower().replace("_", "") in map(str.lower, FUNCTIONS):
                    row = self.syntax.globals[name][0].start_point.row
                    problems.append(self._problem(f'nothing calls the function "{name}".{hint}', row))
        if not has_map and not problems:
            orphans = [name for name in _AGGREGATION_FUNCTIONS if name in defined and name in unused]
            needing_map = [name for name in ("window", "alerts", "ttl") if getattr(settings, name)]
            if has_script and "enrich" not in defined:
                problems.append(self._problem("the script defines neither enrich(record) nor map(jsonIn)."))
            elif orphans or needing_map:
                problems.append(self._problem(f"{(orphans + needing_map)[0]} needs a script that defines map(jsonIn)."))
        problems.raise_any()

    def _problem(self, message: str, row: int = 0) -> Problem:
        return Problem(message, self.script.name, self.script.first_line + row)
