"""The one model of a job definition. YAML, Clojure and Python objects all fill it in through the same calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tailrace.errors import InvalidInput
from tailrace.launch import keys
from tailrace.launch.values import NOWHERE, Keyword, Place, Setting, Table, nested_settings

Command = Literal["local", "dry-run", "run", "start", "submit", "help", "formatted-help"]
Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Option:
    """Something that the job takes from its command line: `--name VALUE`, or a flag if the name ends in `?`."""

    name: str
    help: str = ""
    default: Any = None

    @property
    def is_flag(self) -> bool:
        return self.name.endswith("?")


@dataclass(frozen=True)
class ValueOf:
    """Another key's value as it is, where `${key}` would make text of it."""

    key: str

    def __call__(self, options: Settings) -> Any:
        return options.get(self.key)


@dataclass(frozen=True)
class LinkedArgument(ValueOf):
    """An `args.k` that takes its value from the option that it declared."""

    default: Any
    only_by_command_line: bool = False
    """In Lemur an option belongs to the first step that has it, so nothing in a definition reaches the later ones."""


class Definition:
    def __init__(self, path: Path, command: Command, profiles: Iterable[str], argv: Iterable[str]) -> None:
        self.path = path
        self.command = command
        self.argv = list(argv)
        self.asked_profiles = [name.removeprefix(":") for name in profiles]
        self.profiles = list(dict.fromkeys(self.asked_profiles))
        self.defaults = keys.defaults(path)
        self.bases: list[Settings] = []
        self.options = {name: Option(name, help) for name, help in keys.BUILT_IN_OPTIONS.items()}
        self.option_places: dict[str, Place] = {}
        self.validators: list[Callable[..., Any]] = []
        self.hooks: list[Callable[..., Any]] = []
        self.declared: list[Settings] = []
        """Every cluster and step, fired or not."""
        self.mentions: set[str] = set()
        """The names in the definition's code. It may read them as keys, or test for them as profiles."""
        self.reads_remaining = False
        self.context: dict[str, Any] = {"command": command, "jobdef-path": str(path), "raw-args": self.argv}
        """What its code can ask about the run, such as the `jobflow-id` once there is one."""
        self.options_from_steps: set[str] = set()

    def add_option(self, option: Option, place: Place) -> None:
        if option.name in self.options:
            raise InvalidInput(place.problem(f'the option "{option.name}" {self._declared_where(option.name)}'))
        self.options[option.name] = option
        self.option_places[option.name] = place

    def add_profiles(self, names: Iterable[str]) -> None:
        added = [name.removeprefix(":") for name in names]
        self.mentions.update(added)
        self.profiles = list(dict.fromkeys([*self.profiles, *added]))

    def add_cluster(self, name: str, settings: Iterable[Setting], place: Place) -> Table:
        cluster = Table([Setting(Keyword("cluster-name"), name, place), *settings])
        self.declared.append(cluster)
        return cluster

    def add_step(self, name: str, settings: Sequence[Setting], place: Place, *, as_lemur: bool = False) -> Table:
        """A step, with the order of its arguments written down and each of them declared as an option."""
        step = Table([Setting(Keyword("step-name"), name, place), *settings])
        order = [key for key, _, _ in settings if _is_argument(key)]
        for key in dict.fromkeys(order):
            value = step[key] if as_lemur else self._flag_named_by(step[key])
            step[key] = self._link(key, value, value, step.places[key], as_lemur)
        for key, value, written in list(nested_settings(step)):
            if _is_argument(key) and key not in step:  # only one of the step's profiles has it
                order.append(key)
                step.put(key, self._link(key, value, None, written, as_lemur), written)
        step.put(Keyword("args-order"), [Keyword(key) for key in order], place)
        self.declared.append(step)
        return step

    def _flag_named_by(self, value: Any) -> Any:
        """`${verbose}` for the flag `verbose?` is on or off, and not the text "true" or "false"."""
        name = value[2:-1] if isinstance(value, str) and value.startswith("${") and value.endswith("}") else None
        return ValueOf(f"{name}?") if name not in self.options and f"{name}?" in self.options else value

    def _link(self, key: str, value: Any, default: Any, place: Place, as_lemur: bool) -> Any:
        name = key.removeprefix("args.")
        if isinstance(value, bool) or value == ValueOf(f"{name}?"):
            name += "?"
        if key in keys.SPECIAL_ARGS or (name in self.options and name not in self.options_from_steps):
            return default
        reference = f"${{{name}}}"
        names_itself = default in (reference, ValueOf(name))
        if name not in self.options:
            default = None if names_itself else default
            self.add_option(Option(name, f"The argument --{name.removesuffix('?')}", default), place)
            self.options_from_steps.add(name)
            return LinkedArgument(name, default)
        if names_itself or (isinstance(default, str) and reference in default):
            return default  # it builds on an earlier step's option, and brings no default of its own
        return LinkedArgument(name, default, only_by_command_line=as_lemur)

    def _declared_where(self, name: str) -> str:
        if name in keys.BUILT_IN_OPTIONS:
            return "is built in. To give it a default, set it in the cluster."
        earlier = self.option_places[name]
        where = "" if earlier == NOWHERE else f" at {earlier}"
        if name in self.options_from_steps:
            return f"is declared already, by a step's argument{where}. Put catch-args before the step."
        return f"is declared already{where}."


def _is_argument(key: Any) -> bool:
    return isinstance(key, str) and key.startswith("args.")
