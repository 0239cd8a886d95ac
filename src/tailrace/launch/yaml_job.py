"""A job definition in YAML. Its keys are Lemur's, without the colons."""

import shlex
from collections.abc import Iterator
from typing import Any

from tailrace.config.document import Document, Location, Plain, load_document, parse_document
from tailrace.errors import InvalidInput, Problems, did_you_mean
from tailrace.launch.bases import find_base
from tailrace.launch.definition import Definition, Option
from tailrace.launch.keys import KNOWN_KEYS, MAPS_OF_DATA
from tailrace.launch.launcher import Audience
from tailrace.launch.validators import check_options, check_remaining
from tailrace.launch.values import Place, Setting, Table, nested_settings, settings_of, words

_SHARED_SECTIONS = ("use-base", "catch-args", "add-profiles", "add-validators")
_SWITCHES = ("args.passthrough", "args.data-uri", "metajob-file", "idle-timeout")
_WORDS_FOR_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_yaml(definition: Definition, audience: Audience) -> None:
    reader = _Reader(definition, audience)
    job = reader.read(load_document(definition.path), own_sections=("cluster", "steps"))
    cluster = reader.table(job, "cluster")
    steps = list(reader.steps(job))
    reader.name_flags([*definition.bases, cluster, *steps])
    reader.problems.raise_any()
    place = job.places.get("cluster", Place(str(definition.path), 1))
    name = cluster.pop("name", definition.defaults["jobdef-file"])
    audience.fire(definition, definition.add_cluster(name, settings_of(cluster), place), steps)


class _Reader:
    def __init__(self, definition: Definition, audience: Audience) -> None:
        self.definition = definition
        self.audience = audience
        self.problems = Problems()
        self._bases_read: set[str] = set()

    def read(self, document: Document, own_sections: tuple[str, ...]) -> Table:
        """Take in the sections that a job and a base have in common."""
        sections, known = _convert(document, document.data, ()), (*_SHARED_SECTIONS, *own_sections)
        if not isinstance(sections, Table):
            raise InvalidInput(document.problem((), f"expected keys with values, such as {own_sections[-1]}."))
        for key, _, place in settings_of(sections):
            if key not in known:
                hint = did_you_mean(key, known) or f" The keys here are {', '.join(known)}."
                self.problems.append(place.problem(f'unknown key "{key}".{hint}'))
        for name in words(sections.get("use-base")):
            with self.problems.gathering():
                self._use_base(name, sections.places["use-base"])
        for setting in settings_of(self.table(sections, "catch-args")):
            with self.problems.gathering():
                self.definition.add_option(_option(*setting), setting.place)
        self.definition.add_profiles(words(sections.get("add-profiles")))
        for check, subject, place in settings_of(self.table(sections, "add-validators")):
            with self.problems.gathering():
                self.definition.validators.append(
                    check_remaining(subject, None, place)
                    if check == "remaining" and isinstance(subject, Table)
                    else check_options([check], words(subject), None, place)
                )
        return sections

    def table(self, sections: Table, key: str) -> Table:
        value = sections.get(key)
        if isinstance(value, Table):
            return value
        if value is not None:
            self.problems.append(sections.places[key].problem(f"{key} must be keys with values."))
        return Table()

    def steps(self, job: Table) -> Iterator[Table]:
        steps = job.get("steps") or []
        if not isinstance(steps, list) or not all(isinstance(step, Table) and step for step in steps):
            self.problems.append(job.places["steps"].problem("steps must be a list, each item keys with values."))
            return
        for number, step in enumerate(steps, 1):
            place = next(iter(step.places.values()))
            if "args" in step:
                advice = "Write args.NAME for each option, and args.positional for a list."
                self.problems.append(step.places["args"].problem(f'unknown key "args". {advice}'))
            yield self.definition.add_step(step.pop("name", f"step-{number}"), settings_of(step), place)

    def name_flags(self, tables: list[Any]) -> None:
        """A flag's key ends in `?`, which looks odd in YAML and may be left out."""
        known = KNOWN_KEYS | self.definition.options.keys()
        nested = [value for table in tables for _, value, _ in nested_settings(table) if isinstance(value, Table)]
        for table in [*tables, *nested]:
            for key, value, place in settings_of(table):
                if f"{key}?" in known and key not in known and (isinstance(_truth(value), bool) or "${" in str(value)):
                    del table[key]
                    table.put(f"{key}?", _truth(value), place)

    def _use_base(self, name: str, place: Place) -> None:
        if name in self._bases_read:
            return
        self._bases_read.add(name)
        source = find_base(name, (".yaml", ".yml", ".clj"), self.definition.path.parent, place)
        if source.path.suffix == ".clj":
            from tailrace.launch.lemur.loader import Loader

            Loader(self.definition, self.audience).load(source, name)
        else:
            base = self.read(parse_document(source.text, source.path), own_sections=("base",))
            self.definition.bases.append(self.table(base, "base"))


def _option(name: str, details: Any, place: Place) -> Option:
    if not isinstance(details, Table):
        return Option(name, " ".join(words(details)))
    for key, _, written in settings_of(details):
        if key not in ("help", "default"):
            hint = did_you_mean(key, ("help", "default")) or " The keys here are help, default."
            raise InvalidInput(written.problem(f'unknown key "{key}" in the option "{name}".{hint}'))
    default = _truth(details.get("default")) if name.endswith("?") else details.get("default")
    key = f"{name.removesuffix('?')}?" if isinstance(default, bool) else name
    return Option(key, " ".join(words(details.get("help"))), default)


def _convert(document: Document, value: Any, location: Location) -> Any:
    """Only true and false get a type. Every other scalar is an argument to be, so `1.10` and `010` stay as written."""
    key = str(location[-1]) if location else ""
    is_data = any(part in MAPS_OF_DATA for part in location[:-1]) and location[0] != "catch-args"
    match value:
        case dict() if location[:1] != ("catch-args",) and any(map(_holds_arguments, location)):
            message = 'an argument is text or a list, and this is keys with values. Put JSON or "a: b" in quotes.'
            raise InvalidInput(document.problem(location, message))
        case str() if is_data or (location and isinstance(location[-1], int)):
            return str(value)
        case dict():
            return Table(
                Setting(name, _convert(document, item, (*location, name)), _place(document, (*location, name)))
                for name, item in value.items()
            )
        case list():
            return [_convert(document, item, (*location, index)) for index, item in enumerate(value)]
        case str() if key == "command" and location[0] != "catch-args":
            try:
                return shlex.split(value)
            except ValueError as error:
                raise InvalidInput(document.problem(location, f"command: {str(error).lower()}.")) from None
        case Plain() if value.lower() in ("true", "false"):
            return value.lower() == "true"
        case str():
            return _truth(str(value)) if key.endswith("?") or key in _SWITCHES else str(value)
    return value


def _holds_arguments(key: str | int) -> bool:
    return key in ("command", "spark-args") or str(key).startswith("args.")


def _truth(value: Any) -> Any:
    """For a key that can only be on or off, where `no` as text would count as on."""
    return _WORDS_FOR_TRUTH.get(value.lower(), value) if isinstance(value, str) else value


def _place(document: Document, location: Location) -> Place:
    return Place(str(document.path), document.lines[location])
