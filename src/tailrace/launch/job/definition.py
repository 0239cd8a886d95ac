"""The model of a job definition, and its command line. YAML, Clojure and Python all build it by the same calls."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tailrace.errors import InvalidInput
from tailrace.launch.job import keys
from tailrace.launch.job.values import UNKNOWN_LOCATION, Keyword, Setting, SettingsMap, SourceLocation, nested_settings

Command = Literal["local", "dry-run", "run", "start", "submit", "help", "formatted-help"]
Settings = Mapping[str, Any]


class CommandLine(NamedTuple):
    given: dict[str, str | bool | None]
    remaining: list[str]


@dataclass(frozen=True)
class Option:
    """An option of the job's command line: `--name VALUE`, or a flag if the name ends in `?`."""

    name: str
    help: str = ""
    default: Any = None

    @property
    def is_flag(self) -> bool:
        return self.name.endswith("?")


@dataclass(frozen=True)
class ValueOf:
    """A reference to another key's value that keeps its type, whereas `${key}` gives text."""

    key: str

    def __call__(self, options: Settings) -> Any:
        return options.get(self.key)


@dataclass(frozen=True)
class LinkedArgument(ValueOf):
    """A step's `args.NAME`, which takes its value from the option `NAME` that it implicitly declared."""

    default: Any
    only_by_command_line: bool = False
    """In Lemur an option belongs to the first step that has it. Only the command line can set it for later steps."""


class JobDefinition:
    """All that a job definition has declared so far, with the command line that it is being run with."""

    def __init__(self, path: Path, command: Command, profiles: Iterable[str], argv: Iterable[str]) -> None:
        self.path = path
        self.command = command
        self.argv = list(argv)
        self.asked_profiles = [name.removeprefix(":") for name in profiles]
        self.profiles = list(dict.fromkeys(self.asked_profiles))
        self.defaults = keys.defaults(path)
        self.bases: list[Settings] = []
        self.options = {name: Option(name, help) for name, help in keys.BUILT_IN_OPTIONS.items()}
        self.option_locations: dict[str, SourceLocation] = {}
        self.validators: list[Callable[..., Any]] = []
        self.hooks: list[Callable[..., Any]] = []
        self.declared: list[Settings] = []
        """Every cluster and step, whether or not it is fired."""
        self.mentions: set[str] = set()
        """The names that appear in the definition's code, which may read them as keys or test them as profiles."""
        self.reads_remaining = False
        self.options_from_steps: set[str] = set()

    def add_option(self, option: Option, location: SourceLocation) -> None:
        if option.name in self.options:
            raise InvalidInput(location.problem(f'the option "{option.name}" {self._describe_conflict(option.name)}'))
        self.options[option.name] = option
        self.option_locations[option.name] = location

    def add_profiles(self, names: Iterable[str]) -> None:
        added = [name.removeprefix(":") for name in names]
        self.mentions.update(added)
        self.profiles = list(dict.fromkeys([*self.profiles, *added]))

    def add_cluster(self, name: str, settings: Iterable[Setting], location: SourceLocation) -> SettingsMap:
        cluster = SettingsMap([Setting(Keyword("cluster-name"), name, location), *settings])
        self.declared.append(cluster)
        return cluster

    def add_step(
        self, name: str, settings: Sequence[Setting], location: SourceLocation, *, as_lemur: bool = False
    ) -> SettingsMap:
        """Declare a step, record the order of its arguments, and declare an option for each argument."""
        step = SettingsMap([Setting(Keyword("step-name"), name, location), *settings])
        order = [key for key, _, _ in settings if _is_argument(key)]
        for key in dict.fromkeys(order):
            value = step[key] if as_lemur else self._as_flag_reference(step[key])
            step[key] = self._link_to_option(key, value, value, step.locations[key], as_lemur)
        for key, value, written in list(nested_settings(step)):
            if _is_argument(key) and key not in step:  # only one of the step's profiles has it
                order.append(key)
                step.put(key, self._link_to_option(key, value, None, written, as_lemur), written)
        step.put(Keyword("args-order"), [Keyword(key) for key in order], location)
        self.declared.append(step)
        return step

    def _as_flag_reference(self, value: Any) -> Any:
        """Treat `${verbose}` as the boolean value of the flag `verbose?`, and not as the text "true" or "false"."""
        name = value[2:-1] if isinstance(value, str) and value.startswith("${") and value.endswith("}") else None
        return ValueOf(f"{name}?") if name not in self.options and f"{name}?" in self.options else value

    def _link_to_option(self, key: str, value: Any, default: Any, location: SourceLocation, as_lemur: bool) -> Any:
        name = key.removeprefix("args.")
        if isinstance(value, bool) or value == ValueOf(f"{name}?"):
            name += "?"
        if key in keys.SPECIAL_ARGS or (name in self.options and name not in self.options_from_steps):
            return default
        reference = f"${{{name}}}"
        names_itself = default in (reference, ValueOf(name))
        if name not in self.options:
            default = None if names_itself else default
            self.add_option(Option(name, f"The argument --{name.removesuffix('?')}", default), location)
            self.options_from_steps.add(name)
            return LinkedArgument(name, default)
        if names_itself or (isinstance(default, str) and reference in default):
            return default  # the value refers to an earlier step's option, and is not a default for it
        return LinkedArgument(name, default, only_by_command_line=as_lemur)

    def _describe_conflict(self, name: str) -> str:
        if name in keys.BUILT_IN_OPTIONS:
            return "is built in. To give it a default, set it in the cluster."
        earlier = self.option_locations[name]
        where = "" if earlier == UNKNOWN_LOCATION else f" at {earlier}"
        if name in self.options_from_steps:
            return f"is declared already, by a step's argument{where}. Put catch-args before the step."
        return f"is declared already{where}."


def _is_argument(key: Any) -> bool:
    return isinstance(key, str) and key.startswith("args.")


def read_command_line(argv: Iterable[str], options: Container[str]) -> CommandLine:
    """Parse the words after the job definition, left to right. Words that name none of `options` remain."""
    given: dict[str, str | bool | None] = {}
    remaining: list[str] = []
    words = iter(argv)
    for word in words:
        name, equals, value = word.removeprefix("--").partition("=")
        negated = name.removeprefix("no-")
        if word == "--":
            remaining.extend(words)
        elif not word.startswith("--"):
            remaining.append(word)
        elif name in options and not name.endswith("?"):
            given[name] = value if equals else next(words, None)
            if given[name] is None:
                raise InvalidInput(f"{word} is missing its value. For no value, write --no-{name}.")
        elif f"{name}?" in options:
            given[f"{name}?"] = _parse_flag_value(name, value) if equals else True
        elif negated in options and not equals and not negated.endswith("?"):
            given[negated] = None
        elif f"{negated}?" in options and not equals:
            given[f"{negated}?"] = False
        else:
            remaining.append(word)
    return CommandLine(given, remaining)


def _parse_flag_value(name: str, value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise InvalidInput(f'--{name} is a flag, and cannot be "{value}". Write --{name} or --no-{name}.')
    return value.lower() == "true"
