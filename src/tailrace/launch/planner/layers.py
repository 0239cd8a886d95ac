"""Precedence: which of a definition's layers gives each key its value."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tailrace.errors import InvalidInput
from tailrace.launch.exits import InvalidProfile
from tailrace.launch.job.definition import JobDefinition, LinkedArgument, Settings, read_command_line
from tailrace.launch.job.keys import NEWER_THAN_LEMUR
from tailrace.launch.job.values import (
    UNKNOWN_LOCATION,
    Setting,
    SettingsMap,
    SourceLocation,
    as_list,
    is_set,
    nested_settings,
    settings_of,
    to_text,
)

DEFAULT = "default"
OPTION_DEFAULT = "option default"
COMMAND_LINE = "command line"
_CONCATENATED_KEYS = ("upload", "display-in-metajob")


class LayeredValue(NamedTuple):
    """A key's value before `${...}` and functions are evaluated, with the layer and line that set it."""

    value: Any
    layer: str
    location: SourceLocation = UNKNOWN_LOCATION
    replaced: "LayeredValue | None" = None
    """The entry that this one overrides. A value that refers to its own key gets the overridden value."""

    @property
    def origin(self) -> str:
        return self.layer if self.location == UNKNOWN_LOCATION else f"{self.layer}, {self.location}"


class Layers:
    """The layers, lowest first: defaults, bases, option defaults, cluster, step, active profiles, command line."""

    def __init__(self, definition: JobDefinition) -> None:
        self._definition = definition
        self._below = {key: LayeredValue(value, DEFAULT) for key, value in definition.defaults.items()}
        for base in definition.bases:
            _add_layer(self._below, settings_of(base), "base")
        _add_option_defaults(self._below, definition)
        given, remaining = read_command_line(definition.argv, definition.options)
        run = {"command": definition.command, "jobdef-path": str(definition.path), "remaining": remaining}
        self._above = {key: LayeredValue(value, COMMAND_LINE) for key, value in (given | run).items()}

    def merged(self, cluster: Settings, step: Settings) -> dict[str, LayeredValue]:
        entries = self._below.copy()
        settings = [setting._replace(value=self._unlink_unless_given(setting.value)) for setting in settings_of(step)]
        for _, link, location in settings:  # steps that share an option each keep their own default
            if isinstance(link, LinkedArgument) and link.default is not self._definition.options[link.key].default:
                entries[link.key] = LayeredValue(link.default, OPTION_DEFAULT, location, entries[link.key])
        _add_layer(entries, settings_of(cluster), "cluster")
        if step:
            entries.pop("upload", None)  # so that a step's list holds only its own files
        _add_layer(entries, settings, "step")
        for name in self._definition.profiles:
            _add_profile(entries, name)
        entries.update(self._above)
        return entries

    def only_arguments(self, cluster: Settings) -> dict[str, Any]:
        """The defaults of built-in keys that the job uses only as a step's argument, such as `--region`."""
        definition = self._definition
        written = {key for table in [*definition.bases, cluster] for key, _, _ in nested_settings(table)}
        taken = (NEWER_THAN_LEMUR & definition.options_from_steps) - written
        return {key: definition.defaults.get(key) for key in taken}

    def _unlink_unless_given(self, value: Any) -> Any:
        uses_default = isinstance(value, LinkedArgument) and value.only_by_command_line and value.key not in self._above
        return value.default if uses_default else value


def _add_layer(entries: dict[str, LayeredValue], settings: Iterable[Setting], layer: str) -> None:
    for key, value, location in settings:
        if not isinstance(key, str):
            raise InvalidInput(location.problem(f"a key must be a name, and {to_text(key) or 'nil'} is not."))
        if key == "remaining":
            raise InvalidInput(location.problem('"remaining" is reserved for the arguments that no option takes.'))
        # `command` also holds the launch command, such as "local", so a step's own command is stored apart.
        name = "step-command" if key == "command" and not isinstance(value, str) else key
        below = entries[name].value if name in entries else None
        entries[name] = LayeredValue(_combine(name, below, value), layer, location)


def _combine(key: str, below: Any, above: Any) -> Any:
    if isinstance(below, Mapping) and isinstance(above, Mapping):
        return SettingsMap([*settings_of(below), *settings_of(above)])
    if key in _CONCATENATED_KEYS and above is not None and not callable(above):
        return as_list(below) + as_list(above)
    return above


def _add_option_defaults(entries: dict[str, LayeredValue], definition: JobDefinition) -> None:
    for name, location in definition.option_locations.items():
        option = definition.options[name]
        if is_set(option.default) or option.is_flag:
            entries[name] = LayeredValue(option.default if is_set(option.default) else False, OPTION_DEFAULT, location)
    for name in definition.options:
        entries.setdefault(name, LayeredValue(None, OPTION_DEFAULT))


def _add_profile(entries: dict[str, LayeredValue], name: str) -> None:
    profile = entries.get(name)
    if profile is None or not is_set(profile.value):
        return
    if not isinstance(profile.value, Mapping):
        message = f'the profile :{name} must be keys with values, not "{to_text(profile.value)}".'
        raise InvalidProfile(profile.location.problem(message))
    layer = f"profile :{name}"
    for setting in settings_of(profile.value):
        link = entries[setting.key].value if setting.key in entries else None
        if isinstance(link, LinkedArgument):  # set its option, so that the command line still wins
            entries[link.key] = LayeredValue(setting.value, layer, setting.location, entries[link.key])
        else:
            _add_layer(entries, [setting], layer)
    del entries[name]
