"""Precedence: which of a definition's layers gives each key its value."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tailrace.errors import InvalidInput
from tailrace.launch.command_line import read_command_line
from tailrace.launch.definition import Definition, LinkedArgument, Settings
from tailrace.launch.exits import ProfileIsNoMap
from tailrace.launch.keys import NEWER_THAN_LEMUR
from tailrace.launch.values import NOWHERE, Place, Setting, Table, as_list, is_set, nested_settings, settings_of, text

DEFAULT = "default"
OPTION_DEFAULT = "option default"
COMMAND_LINE = "command line"
_LISTS_THAT_ADD_UP = ("upload", "display-in-metajob")


class Entry(NamedTuple):
    """A key's value before it is filled in, and where it came from."""

    value: Any
    layer: str
    place: Place = NOWHERE
    replaced: "Entry | None" = None
    """What an argument means by its own name."""

    @property
    def origin(self) -> str:
        return self.layer if self.place == NOWHERE else f"{self.layer}, {self.place}"


class Layers:
    """Lowest first: defaults, bases, option defaults, cluster, step, each active profile, the command line."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._below = {key: Entry(value, DEFAULT) for key, value in definition.defaults.items()}
        for base in definition.bases:
            _add_layer(self._below, settings_of(base), "base")
        _add_option_defaults(self._below, definition)
        given, remaining = read_command_line(definition.argv, definition.options)
        run = {"command": definition.command, "jobdef-path": str(definition.path), "remaining": remaining}
        self._above = {key: Entry(value, COMMAND_LINE) for key, value in (given | run).items()}

    def merged(self, cluster: Settings, step: Settings) -> dict[str, Entry]:
        entries = self._below.copy()
        settings = [setting._replace(value=self._linked_or_own(setting.value)) for setting in settings_of(step)]
        for _, link, place in settings:  # steps that share an option each keep their own default
            if isinstance(link, LinkedArgument) and link.default is not self._definition.options[link.key].default:
                entries[link.key] = Entry(link.default, OPTION_DEFAULT, place, entries[link.key])
        _add_layer(entries, settings_of(cluster), "cluster")
        if step:
            entries.pop("upload", None)  # so that a step's list holds only its own files
        _add_layer(entries, settings, "step")
        for name in self._definition.profiles:
            _add_profile(entries, name)
        entries.update(self._above)
        return entries

    def only_arguments(self, cluster: Settings) -> dict[str, Any]:
        """Tailrace's defaults for those of its keys that the job has only as a step's argument, such as `--region`."""
        definition = self._definition
        written = {key for table in [*definition.bases, cluster] for key, _, _ in nested_settings(table)}
        taken = (NEWER_THAN_LEMUR & definition.options_from_steps) - written
        return {key: definition.defaults.get(key) for key in taken}

    def _linked_or_own(self, value: Any) -> Any:
        is_own = isinstance(value, LinkedArgument) and value.only_by_command_line and value.key not in self._above
        return value.default if is_own else value


def _add_layer(entries: dict[str, Entry], settings: Iterable[Setting], layer: str) -> None:
    for key, value, place in settings:
        if not isinstance(key, str):
            raise InvalidInput(place.problem(f"a key must be a name, and {text(key) or 'nil'} is not."))
        if key == "remaining":
            raise InvalidInput(place.problem('"remaining" is reserved for the arguments that no option takes.'))
        # `command` is also the name of what was asked for, such as local, and a step may use both.
        name = "step-command" if key == "command" and not isinstance(value, str) else key
        below = entries[name].value if name in entries else None
        entries[name] = Entry(_combine(name, below, value), layer, place)


def _combine(key: str, below: Any, above: Any) -> Any:
    if isinstance(below, Mapping) and isinstance(above, Mapping):
        return Table([*settings_of(below), *settings_of(above)])
    if key in _LISTS_THAT_ADD_UP and above is not None and not callable(above):
        return as_list(below) + as_list(above)
    return above


def _add_option_defaults(entries: dict[str, Entry], definition: Definition) -> None:
    for name, place in definition.option_places.items():
        option = definition.options[name]
        if is_set(option.default) or option.is_flag:
            entries[name] = Entry(option.default if is_set(option.default) else False, OPTION_DEFAULT, place)
    for name in definition.options:
        entries.setdefault(name, Entry(None, OPTION_DEFAULT))


def _add_profile(entries: dict[str, Entry], name: str) -> None:
    profile = entries.get(name)
    if profile is None or not is_set(profile.value):
        return
    if not isinstance(profile.value, Mapping):
        message = f'the profile :{name} must be keys with values, not "{text(profile.value)}".'
        raise ProfileIsNoMap(profile.place.problem(message))
    layer = f"profile :{name}"
    for setting in settings_of(profile.value):
        link = entries[setting.key].value if setting.key in entries else None
        if isinstance(link, LinkedArgument):  # set its option, so that the command line still wins
            entries[link.key] = Entry(setting.value, layer, setting.place, entries[link.key])
        else:
            _add_layer(entries, [setting], layer)
    del entries[name]
