"""A job definition in YAML. Its keys are Lemur's, without the colons."""

import shlex
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tailrace.config.document import Document, Location, Plain, load_document, parse_document
from tailrace.errors import InvalidInput, Problems, did_you_mean
from tailrace.launch.job.bases import find_base
from tailrace.launch.job.definition import JobDefinition, Option
from tailrace.launch.job.keys import FREE_FORM_MAPS, KNOWN_KEYS
from tailrace.launch.job.validators import check_options, check_remaining
from tailrace.launch.job.values import Setting, SettingsMap, SourceLocation, nested_settings, settings_of, to_strings
from tailrace.launch.launcher import FireHandler

if TYPE_CHECKING:
    from tailrace.launch.lemur.loader import ClojureLoader

_SHARED_SECTIONS = ("use-base", "catch-args", "add-profiles", "add-validators")
_SWITCHES = ("args.passthrough", "args.data-uri", "metajob-file", "idle-timeout")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_yaml(definition: JobDefinition, handler: FireHandler) -> None:
    loader = _YamlLoader(definition, handler)
    job = loader.read(load_document(definition.path), own_sections=("cluster", "steps"))
    cluster = loader.table(job, "cluster")
    steps = list(loader.steps(job))
    loader.add_flag_suffixes([*definition.bases, cluster, *steps])
    loader.problems.raise_any()
    location = job.locations.get("cluster", SourceLocation(str(definition.path), 1))
    name = cluster.pop("name", definition.defaults["jobdef-file"])
    handler.fire(definition, definition.add_cluster(name, settings_of(cluster), location), steps)


class _YamlLoader:
    def __init__(self, definition: JobDefinition, handler: FireHandler) -> None:
        self.definition = definition
        self.handler = handler
        self.problems = Problems()
        self._bases_read: set[str] = set()

    def read(self, document: Document, own_sections: tuple[str, ...]) -> SettingsMap:
        """Apply the sections that jobs and bases have in common, and return all the sections."""
        sections, known = _convert(document, document.data, ()), (*_SHARED_SECTIONS, *own_sections)
        if not isinstance(sections, SettingsMap):
            raise InvalidInput(document.problem((), f"expected keys with values, such as {own_sections[-1]}."))
        for key, _, location in settings_of(sections):
            if key not in known:
                hint = did_you_mean(key, known) or f" The keys here are {', '.join(known)}."
                self.problems.append(location.problem(f'unknown key "{key}".{hint}'))
        for name in to_strings(sections.get("use-base")):
            with self.problems.gathering():
                self._use_base(name, sections.locations["use-base"])
        for setting in settings_of(self.table(sections, "catch-args")):
            with self.problems.gathering():
                self.definition.add_option(_option(*setting), setting.location)
        self.definition.add_profiles(to_strings(sections.get("add-profiles")))
        for check, subject, location in settings_of(self.table(sections, "add-validators")):
            with self.problems.gathering():
                self.definition.validators.append(
                    check_remaining(subject, None, location)
                    if check == "remaining" and isinstance(subject, SettingsMap)
                    else check_options([check], to_strings(subject), None, location)
                )
        return sections

    def table(self, sections: SettingsMap, key: str) -> SettingsMap:
        value = sections.get(key)
        if isinstance(value, SettingsMap):
            return value
        if value is not None:
            self.problems.append(sections.locations[key].problem(f"{key} must be keys with values."))
        return SettingsMap()

    def steps(self, job: SettingsMap) -> Iterator[SettingsMap]:
        steps = job.get("steps") or []
        if not isinstance(steps, list) or not all(isinstance(step, SettingsMap) and step for step in steps):
            self.problems.append(job.locations["steps"].problem("steps must be a list, each item keys with values."))
            return
        for number, step in enumerate(steps, 1):
            location = next(iter(step.locations.values()))
            if "args" in step:
                advice = "Write args.NAME for each option, and args.positional for a list."
                self.problems.append(step.locations["args"].problem(f'unknown key "args". {advice}'))
            yield self.definition.add_step(step.pop("name", f"step-{number}"), settings_of(step), location)

    def add_flag_suffixes(self, tables: list[Any]) -> None:
        """Add the `?` that ends a flag's key, which YAML jobs may leave out."""
        known = KNOWN_KEYS | self.definition.options.keys()
        nested = [value for table in tables for _, value, _ in nested_settings(table) if isinstance(value, SettingsMap)]
        for table in [*tables, *nested]:
            for key, value, location in settings_of(table):
                if (
                    f"{key}?" in known
                    and key not in known
                    and (isinstance(_as_boolean(value), bool) or "${" in str(value))
                ):
                    del table[key]
                    table.put(f"{key}?", _as_boolean(value), location)

    @cached_property
    def _clojure(self) -> "ClojureLoader":
        from tailrace.launch.lemur.loader import ClojureLoader

        return ClojureLoader(self.definition, self.handler)

    def _use_base(self, name: str, location: SourceLocation) -> None:
        if name in self._bases_read:
            return
        self._bases_read.add(name)
        source = find_base(name, (".yaml", ".yml", ".clj"), self.definition.path.parent, location)
        if source.path.suffix == ".clj":
            self._clojure.load(source, name)
        else:
            base = self.read(parse_document(source.text, source.path), own_sections=("base",))
            self.definition.bases.append(self.table(base, "base"))


def _option(name: str, details: Any, location: SourceLocation) -> Option:
    if not isinstance(details, SettingsMap):
        return Option(name, " ".join(to_strings(details)))
    for key, _, written in settings_of(details):
        if key not in ("help", "default"):
            hint = did_you_mean(key, ("help", "default")) or " The keys here are help, default."
            raise InvalidInput(written.problem(f'unknown key "{key}" in the option "{name}".{hint}'))
    default = _as_boolean(details.get("default")) if name.endswith("?") else details.get("default")
    key = f"{name.removesuffix('?')}?" if isinstance(default, bool) else name
    return Option(key, " ".join(to_strings(details.get("help"))), default)


def _convert(document: Document, value: Any, key_path: Location) -> Any:
    """Convert YAML to settings. Scalars other than true and false stay text, so `1.10` and `010` are unchanged."""
    key = str(key_path[-1]) if key_path else ""
    is_data = any(part in FREE_FORM_MAPS for part in key_path[:-1]) and key_path[0] != "catch-args"
    match value:
        case dict() if key_path[:1] != ("catch-args",) and any(map(_holds_arguments, key_path)):
            message = 'an argument is text or a list, and this is keys with values. Put JSON or "a: b" in quotes.'
            raise InvalidInput(document.problem(key_path, message))
        case str() if is_data or (key_path and isinstance(key_path[-1], int)):
            return str(value)
        case dict():
            return SettingsMap(
                Setting(name, _convert(document, item, (*key_path, name)), _location(document, (*key_path, name)))
                for name, item in value.items()
            )
        case list():
            return [_convert(document, item, (*key_path, index)) for index, item in enumerate(value)]
        case str() if key in ("command", "spark-args") and key_path[0] != "catch-args":
            try:
                return shlex.split(value)
            except ValueError as error:
                raise InvalidInput(document.problem(key_path, f"{key}: {str(error).lower()}.")) from None
        case Plain() if value.lower() in ("true", "false"):
            return value.lower() == "true"
        case str():
            return _as_boolean(str(value)) if key.endswith("?") or key in _SWITCHES else str(value)
    return value


def _holds_arguments(key: str | int) -> bool:
    return key in ("command", "spark-args") or str(key).startswith("args.")


def _as_boolean(value: Any) -> Any:
    """Convert yes, no, on and off for a boolean key, where the text "no" would otherwise count as on."""
    return _BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value


def _location(document: Document, key_path: Location) -> SourceLocation:
    return SourceLocation(str(document.path), document.lines[key_path])
