"""A job's values, each evaluated when it is first read."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tailrace.errors import InvalidInput, Problem, did_you_mean
from tailrace.launch.job.user_code import call_with_options
from tailrace.launch.job.values import Keyword, is_set, to_text
from tailrace.launch.planner.layers import COMMAND_LINE, DEFAULT, LayeredValue

MAX_DEPTH = 50
MAX_NESTING = 120  # lists, maps, functions and references together
MAX_TEXT = 1 << 20
MAX_JOB_TEXT = 16 << 20

REFERENCE = re.compile(r"\$\$\{|\$\{([^}]{0,256}+)\}")


@dataclass
class ExpansionCounter:
    """Counts the text that `${...}` references have produced, over all the steps of one job."""

    characters: int = 0


class Options(Mapping[str, Any]):
    """The mapping that a job's functions receive. `options["bucket"]` has `${...}` and functions evaluated."""

    def __init__(
        self,
        entries: Mapping[str, LayeredValue],
        only_arguments: Mapping[str, Any] | None = None,
        expansion: ExpansionCounter | None = None,
    ) -> None:
        self.entries = entries
        self.resolved: dict[str, Any] = {}
        """The values that have been read so far."""
        self.environment: dict[str, str] = {}
        """The environment variables that those values used."""
        self.warnings: list[Problem] = []
        self._only_arguments = only_arguments or {}
        self._in_progress: list[tuple[str, LayeredValue]] = []
        self._literal: set[str] = set()
        self._expansion = expansion or ExpansionCounter()
        self._nesting = 0

    def __getitem__(self, key: str) -> Any:
        entry = self.entries[key]
        if key in self.resolved:
            return self.resolved[key]
        if entry.replaced and self._is_in_progress(entry):
            return self._resolve(key, entry.replaced)
        self.resolved[key] = self._resolve(key, entry)
        return self.resolved[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self.entries and self.entries[key].value is not None

    def __iter__(self) -> Iterator[str]:
        return (key for key in self.entries if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def setting(self, key: str) -> Any:
        """The value of a built-in key. A step's argument with the same name does not affect it."""
        return self._only_arguments[key] if key in self._only_arguments else self.get(key)

    def text(self, key: str) -> str | None:
        """A setting as text, or None if it is nil, false or empty."""
        value = self.setting(key)
        return to_text(value) or None if is_set(value) else None

    def is_on(self, key: str) -> bool:
        """Whether a flag is on. `${flag?}` gives text, so the text "false" counts as off."""
        return (self.text(key) or "false").lower() != "false"

    def problem(self, key: str, message: str) -> Problem:
        return self.entries[key].location.problem(message) if key in self.entries else Problem(message)

    def _is_in_progress(self, entry: LayeredValue) -> bool:
        return any(entry is other for _, other in self._in_progress)

    def _resolve(self, key: str, entry: LayeredValue) -> Any:
        if self._is_in_progress(entry):
            names = [name for name, _ in self._in_progress]
            cycle = " -> ".join([*names[names.index(key) :], key])
            raise InvalidInput(entry.location.problem(f'"{key}" refers to itself: {cycle}.'))
        if len(self._in_progress) > MAX_DEPTH:
            raise InvalidInput(entry.location.problem(f'"{key}" ends a chain of more than {MAX_DEPTH} references.'))
        self._in_progress.append((key, entry))
        try:
            return self._evaluate(entry.value, computed=False)
        finally:
            self._in_progress.pop()

    def _evaluate(self, value: Any, computed: bool) -> Any:
        if self._nesting > MAX_NESTING:
            key, entry = self._in_progress[-1]
            cause = "is a function that goes on returning functions" if callable(value) else "is nested too deeply"
            raise InvalidInput(entry.location.problem(f'"{key}" {cause}: the limit is {MAX_NESTING} levels.'))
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
                return self._interpolate(value, computed)
            case Mapping():
                return {self._evaluate(key, computed): self._evaluate(item, computed) for key, item in value.items()}
            case frozenset() | set():
                return self._evaluate(sorted(value, key=to_text), computed)
            case list() | tuple():
                return [self._evaluate(item, computed) for item in value]
        return self._evaluate(call_with_options(value, self), computed=True) if callable(value) else value

    def _interpolate(self, template: str, computed: bool) -> str:
        if "${" not in template or (computed and template in self._literal):
            return template
        key, entry = self._in_progress[-1]
        length = 0

        def replace(match: re.Match[str]) -> str:
            nonlocal length
            # A function may return text that was interpolated already. A `${` that was literal then stays literal.
            substitution = match[0] if computed and match[0] in self._literal else self._substitution(match)
            length += len(substitution)
            if length > MAX_TEXT:
                raise InvalidInput(entry.location.problem(f'"{key}" grows to more than {MAX_TEXT:,} characters.'))
            self._expansion.characters += len(substitution)
            if self._expansion.characters > MAX_JOB_TEXT:
                raise InvalidInput(f"the job's ${{...}} references fill in more than {MAX_JOB_TEXT:,} characters.")
            return substitution

        result = REFERENCE.sub(replace, template)
        if "${" in result:
            self._literal.update([result, *(match[0] for match in REFERENCE.finditer(result))])
        return result

    def _substitution(self, match: re.Match[str]) -> str:
        name = match[1]
        key, entry = self._in_progress[-1]
        if name is None:
            return "${"
        if name in self.entries:
            return to_text(self[name])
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
            self.warnings.append(entry.location.problem(f"{match[0]} is not defined, so its position is left empty."))
            return ""
        raise InvalidInput(entry.location.problem(undefined_name(key, name, hint)))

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
