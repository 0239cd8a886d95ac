"""What can be known of a script from its text and from the values of its globals once it has loaded."""

from collections.abc import Mapping

from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean
from tailrace.stream.script.definition import FUNCTIONS, Script, Traits
from tailrace.stream.script.fields import touched_fields
from tailrace.stream.script.parallelism import changed_globals, is_repeatable, reads_clock, shared_state
from tailrace.stream.script.syntax import Syntax, is_assigned, text

_PROVIDED = {"emit", "store", "reset", "allEntries", "_map", "mapValueJson"}
_PARTNERS = ("update", "checkEmit", "merge", "fold")


class Analysis:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.syntax = Syntax(script.source)
        self.is_first_topology = script.settings.topology == "JavaScriptTopology"

    @property
    def global_names(self) -> list[str]:
        """The names whose values `traits` needs to have classified."""
        assigned = map(text, filter(is_assigned, self.syntax.global_uses))
        return sorted({*self.syntax.globals, *assigned, *FUNCTIONS} - {"_map"})

    def check_text(self) -> None:
        """Refuse what V8 would run, but not in its turn."""
        for node in self.syntax.nodes:
            if node.type in ("async", "import"):
                message = f'"{node.type}" cannot be used: a script runs one record at a time, with nothing to wait for.'
                raise InvalidInput(self._problem(message, node.start_point.row))

    def traits(self, kinds: Mapping[str, str | None]) -> Traits:
        defined = {name for name in FUNCTIONS if kinds.get(name) == "function"}
        has_map = "map" in defined or self.is_first_topology
        has_enrich = "enrich" in defined and not self.is_first_topology
        self._check_functions(defined, has_map=has_map)
        is_understood = not self.syntax.root.has_error
        changes = next(changed_globals(self.syntax, kinds), None) if is_understood else "its syntax is unusual"
        because = changes or next(shared_state(self.syntax), None)
        provided = {text(use) for use in self.syntax.global_uses} & _PROVIDED
        can_narrow = not (because or self.is_first_topology)
        return Traits(
            has_enrich=has_enrich,
            has_map=has_map,
            one_worker_because=because,
            changes_globals=changes is not None,
            reads_clock=reads_clock(self.syntax),
            is_repeatable=is_understood and is_repeatable(self.syntax, kinds),
            provided=frozenset(provided | {"emit"} if self.is_first_topology else provided),
            fields=touched_fields(self.syntax, has_enrich=has_enrich, has_map=has_map) if can_narrow else None,
        )

    def _check_functions(self, defined: set[str], *, has_map: bool) -> None:
        settings, problems = self.script.settings, Problems()
        has_script = settings.script is not None or settings.script_file is not None
        unused = set(filter(self.syntax.function, self.syntax.globals)) - set(map(text, self.syntax.global_uses))
        for name in sorted(unused - set(FUNCTIONS)):
            if hint := did_you_mean(name, {"enrich", "map", *_PARTNERS} - defined):
                is_needed = not has_map and "enrich" not in defined
                if is_needed or name.lower().replace("_", "") in map(str.lower, FUNCTIONS):
                    row = self.syntax.globals[name][0].start_point.row
                    problems.append(self._problem(f'nothing calls the function "{name}".{hint}', row))
        if not has_map and not problems:
            partners = [name for name in _PARTNERS if name in defined and name in unused]
            wanted = [name for name in ("window", "alerts", "ttl") if getattr(settings, name)]
            if has_script and "enrich" not in defined:
                problems.append(self._problem("the script defines neither enrich(record) nor map(jsonIn)."))
            elif partners or wanted:
                problems.append(self._problem(f"{(partners + wanted)[0]} needs a script that defines map(jsonIn)."))
        problems.raise_any()

    def _problem(self, message: str, row: int = 0) -> Problem:
        return Problem(message, self.script.name, self.script.first_line + row)
