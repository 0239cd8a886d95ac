"""Declaring settings once, as dataclasses, and checking a document against them.

    @dataclass(frozen=True, kw_only=True)
    class Window(Settings):
        size: Duration
        '''How long a window is.'''

pydantic does the checking, and loads only when a file is checked: workers and commands that take only flags use the
same classes without paying for it.
"""

import dataclasses
import posixpath
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

from tailrace.config.document import Document, Location
from tailrace.config.validation_errors import Conflicts, explain, is_unknown_key
from tailrace.errors import InvalidInput

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, TypeAdapter
    from pydantic_core import CoreSchema

T = TypeVar("T")

MAX_VALUE_CHARACTERS = 10_000


def _key_of(field: str) -> str:
    """A key that is a Python keyword, such as `for`, is declared with an underscore after it."""
    return field.removesuffix("_")


def _choices_of(kind: Any) -> list[Any]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in _choices_of(part)] if get_origin(kind) is Union else []


def _as_spelled(value: Any, choices: list[Any]) -> Any:
    """A choice may be written in any letter case: `format: JSON`."""
    same = (choice for choice in choices if isinstance(value, str) and str(choice).lower() == value.lower())
    return next(same, value)


class Settings:
    """The base of a dataclass of settings. An unknown key is an error, and a key with no value keeps its default."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "alias_generator": _key_of}

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        """What is wrong between settings that are each valid: the key to point at, and a whole sentence."""
        return iter(())

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """Turn a short spelling, such as a bare string, into the keys that it stands for."""
        return value

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        known = [_key_of(field.name) for field in dataclasses.fields(source)]
        choices = {_key_of(field.name): _choices_of(field.type) for field in dataclasses.fields(source)}

        def check(value: Any, build: Callable[[Any], Settings]) -> Settings:
            value = cls.from_shorthand(value)
            if isinstance(value, dict):
                given = {key: item for key, item in value.items() if item is not None or key not in known}
                # pydantic reports an unknown key with its value, so the value carries what a suggestion needs.
                value = {key: _as_spelled(item, choices[key]) if key in known else known for key, item in given.items()}
            settings = build(value)
            if conflicts := list(settings.conflicts()):
                raise Conflicts(conflicts)
            return settings

        # A class's second use is looked up by its ref, which must therefore name the wrapper.
        schema = dict(handler.resolve_ref_schema(handler(source)))
        ref = schema.pop("ref")
        return core_schema.no_info_wrap_validator_function(check, schema, ref=ref)


@dataclasses.dataclass(frozen=True)
class Parsed:
    """Annotates a setting that a function reads. Its `ValueError` is the message that follows the setting's name."""

    parse: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(self.parse)


@dataclasses.dataclass(frozen=True)
class FromText:
    """Like `Parsed`, for a setting that is written as one piece of text."""

    parse: Callable[[str], Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(
            self.parse, core_schema.str_schema(coerce_numbers_to_str=True, max_length=MAX_VALUE_CHARACTERS)
        )


@dataclasses.dataclass(frozen=True)
class BesideFile:
    """Annotates a path that starts at the settings file's folder. `check` may raise `ValueError`."""

    check: Callable[[Path], Path] = Path

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.with_info_after_validator_function(
            lambda text, info: self._checked(info.context["folder"], text), core_schema.str_schema(min_length=1)
        )

    def _checked(self, folder: Path, text: str) -> Path:
        if "\0" in text:
            raise ValueError("a path cannot have a NUL in it.")
        try:
            return self.check(folder / posixpath.expanduser(text))  # pathlib's raises on a user that is not known
        except OSError as error:
            raise ValueError(f"{text} cannot be reached: {error.strerror}.") from None


class OneOrMany:
    """Annotates a tuple that may be written as its only item."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(
            lambda value: value if isinstance(value, list | tuple) else [value], handler(source)
        )


def validate(kind: type[T], document: Document) -> T:
    """Build settings from a document, or raise `InvalidInput` with every problem in it."""
    from pydantic import ValidationError

    try:
        settings: T = _adapter(kind).validate_python(document.data, context={"folder": document.folder})  # type: ignore[arg-type]
    except ValidationError as error:
        problems = [problem for details in error.errors() for problem in explain(details, document)]
        # A section with an unknown key was never built, so what its other keys conflict in is still to be found.
        unknown = {document.locate(details["loc"]) for details in error.errors() if is_unknown_key(details)}
        if (data := _without(unknown, document.data)) != document.data:
            try:
                validate(kind, dataclasses.replace(document, data=data))
            except InvalidInput as more:
                # One that points at the section itself may only be missing the key that was misspelt.
                sections = {document.lines.get(location[:-1]) for location in unknown}
                problems += [problem for problem in more.problems if problem.line not in sections]
        raise InvalidInput(*sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)) from None
    return settings


def _without(locations: set[Location], value: Any, at: Location = ()) -> Any:
    match value:
        case dict():
            kept = ((key, item) for key, item in value.items() if (*at, key) not in locations)
            return {key: _without(locations, item, (*at, key)) for key, item in kept}
        case list():
            return [_without(locations, item, (*at, index)) for index, item in enumerate(value)]
    return value


@cache
def _adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
