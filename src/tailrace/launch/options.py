"""A job's values, each worked out when it is first asked for."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tailrace.errors import InvalidInput, Problem, did_you_mean
from tailrace.launch.layers import COMMAND_LINE, DEFAULT, Entry
from tailrace.launch.user_code import call_with
from tailrace.launch.values import Keyword, is_set, text

MAX_DEPTH = 50
MAX_NESTING = 120  # lists, maps, functions and references together
MAX_TEXT = 1 << 20
MAX_JOB_TEXT = 16 << 20

REFERENCE = re.compile(r"\$\$\{|\$\{([^}]{0,256}+)\}")


@dataclass
class Growth:
    """How much text has been filled in, for all the steps of one job."""

    characters: int = 0


class Options(Mapping[str, Any]):
    """What a function in a job definition is given: `options["bucket"]`, with `${...}` and functions filled in."""

    def __init__(
        self,
        entries: Mapping[str, Entry],
        only_arguments: Mapping[str, Any] | None = None,
        growth: Growth | None = None,
    ) -> None:
        self.entries = entries
        self.settled: dict[str, Any] = {}
        """The values that something has asked for."""
        self.environment: dict[str, str] = {}
        """The environment variables that went into them."""
        self.warnings: list[Problem] = []
        self._only_arguments = only_arguments or {}
        self._open: list[tuple[str, Entry]] = []
        self._literal: set[str] = set()
        self._growth = growth or Growth()
        self._nesting = 0

    def __getitem__(self, key: str) -> Any:
        entry = self.entries[key]
        if key in self.settled:
            return self.settled[key]
        if entry.replaced and self._is_open(entry):
            return self._work_out(key, entry.replaced)
        self.settled[key] = self._work_out(key, entry)
        return self.settled[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self.entries and self.entries[key].value is not None

    def __iter__(self) -> Iterator[str]:
        return (key for key in self.entries if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def setting(self, key: str) -> Any:
        """A key as Tailrace reads it, which a step's argument of the same name does not change."""
        return self._only_arguments[key] if key in self._only_arguments else self.get(key)

    def text(self, key: str) -> str | None:
        """A setting as text, or None if it is nil, false or empty."""
        value = self.setting(key)
        return text(value) or None if is_set(value) else None

    def is_on(self, key: str) -> bool:
        """`${flag?}` fills in text, so "false" must count as off."""
        return (self.text(key) or "false").lower() != "false"

    def problem(self, key: str, message: str) -> Problem:
        return self.entries[key].place.problem(message) if key in self.entries else Problem(message)

    def _is_open(self, entry: Entry) -> bool:
        return any(entry is other for _, other in self._open)

    def _work_out(self, key: str, entry: Entry) -> Any:
        if self._is_open(entry):
            names = [name for name, _ in self._open]
            circle = " -> ".join([*names[names.index(key) :], key])
            raise InvalidInput(entry.place.problem(f'"{key}" refers to itself: {circle}.'))
        if len(self._open) > MAX_DEPTH:
            raise InvalidInput(entry.place.problem(f'"{key}" ends a chain of more than {MAX_DEPTH} references.'))
        self._open.append((key, entry))
        try:
            return self._evaluate(entry.value, computed=False)
        finally:
            self._open.pop()

    def _evaluate(self, value: Any, computed: bool) -> Any:
        if self._nesting > MAX_NESTING:
            key, entry = self._open[-1]
            cause = "is a function that goes on returning functions" if callable(value) else "is nested too deeply"
            raise InvalidInput(entry.place.problem(f'"{key}" {cause}: the limit is {MAX_NESTING} levels.'))
        self._nesting += 1
        try:
            return self._evaluate_parts(value, computed)
        finally:
            self._nesting -= 1

    def _evaluate_parts(self, value: Any, computed: bool) -> Any:
        match value:
            case Keyword():
                return value
            case str():
                return self._fill_in(value, computed)
            case Mapping():
                return {self._evaluate(key, computed): self._evaluate(item, computed) for key, item in value.items()}
            case frozenset() | set():
                return self._evaluate(sorted(value, key=text), computed)
            case list() | tuple():
                return [self._evaluate(item, computed) for item in value]
        return self._evaluate(call_with(value, self), computed=True) if callable(value) else value

    def _fill_in(self, template: str, computed: bool) -> str:
        if "${" not in template or (computed and template in self._literal):
            return template
        key, entry = self._open[-1]
        length = 0

        def replace(match: re.Match[str]) -> str:
            nonlocal length
            # A function may hand on text that was filled in already. What stayed literal then stays so now.
            filling = match[0] if computed and match[0] in self._literal else self._filling(match)
            length += len(filling)
            if length > MAX_TEXT:
                raise InvalidInput(entry.place.problem(f'"{key}" grows to more than {MAX_TEXT:,} characters.'))
            self._growth.characters += len(filling)
            if self._growth.characters > MAX_JOB_TEXT:
                raise InvalidInput(f"the job's ${{...}} references fill in more than {MAX_JOB_TEXT:,} characters.")
            return filling

        filled = REFERENCE.sub(replace, template)
        if "${" in filled:
            self._literal.update([filled, *(match[0] for match in REFERENCE.finditer(filled))])
        return filled

    def _filling(self, match: re.Match[str]) -> str:
        name = match[1]
        key, entry = self._open[-1]
        if name is None:
            return "${"
        if name in self.entries:
            return text(self[name])
        variable = name.removeprefix("ENV.")
        if variable != name and variable in os.environ:
            return self.environment.setdefault(variable, os.environ[variable])
        if entry.layer in (COMMAND_LINE, DEFAULT):
            return match[0]
        if variable != name:
            return ""
        hint = self._hint(name, key)
        if key == "args.positional" and match[0] == match.string and not hint:
            # Lemur's way to leave a position empty, so that the arguments after it keep theirs.
            self.warnings.append(entry.place.problem(f"{match[0]} is not defined, so its position is left empty."))
            return ""
        raise InvalidInput(entry.place.problem(undefined_name(key, name, hint)))

    def _hint(self, name: str, key: str) -> str:
        for profile, entry in self.entries.items():
            if isinstance(entry.value, Mapping) and name in entry.value:
                return f" Only the profile :{profile} sets it. Give it a default, which may be nil."
        if name in os.environ:
            return f" For the environment variable, write ${{ENV.{name}}}."
        return did_you_mean(name, self.entries.keys() - {key})


def undefined_name(key: str, name: str, hint: str) -> str:
    advice = hint or " Set it, declare it in catch-args, or write $${ for a literal ${."
    return f'"{key}" uses ${{{name}}}, which is not defined.{advice}'
