"""The table of connectors, and the checks of a bucket's entries against it.

Validation, the JSON Schema, the reference page, and the service's grants and masking are all derived from this table.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from tailrace.config.document import Location
from tailrace.config.keys import keys_of
from tailrace.config.validation_errors import Conflicts
from tailrace.connectors.declaration import ConnectorSettings, InputSettings, OutputSettings
from tailrace.connectors.kafka_settings import KafkaSettings
from tailrace.errors import Problem, Problems

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema

_TABLE = (
    "files.connector:FileInputSettings",
    "files.connector:FileOutputSettings",
    "webhook.connector:WebhookOutputSettings",
    "kafka.connector:KafkaInputSettings",
    "kafka.connector:KafkaOutputSettings",
    "bucket:BucketInputSettings",
    "notify:NotifyOutputSettings",
)
CONNECTORS: list[type[ConnectorSettings]] = [resolve_name(f"tailrace.connectors.{line}") for line in _TABLE]


@dataclass(frozen=True, eq=False)
class ConnectorGroup:
    """All the inputs, or all the outputs. As an annotation, it validates an entry with the class of its kind."""

    noun: str
    kinds: Mapping[str, type[ConnectorSettings]]

    def selected_by(self, entry: Any) -> list[type[ConnectorSettings]]:
        """The connectors that an entry names, before it is validated. A valid entry names exactly one."""
        entry = self._as_mapping(entry)
        if not isinstance(entry, dict):
            return []
        named = (connector for kind, connector in self.kinds.items() if kind in entry)
        return [each for each in named if entry[each.KIND] is not None or _has_default_address(each)]

    def union(self) -> Any:
        """The type of an entry, in which the JSON Schema and the reference page find the connectors."""
        bare_kinds = tuple(kind for kind, connector in self.kinds.items() if _has_default_address(connector))
        return Union[(*self.kinds.values(), Literal[bare_kinds])]

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        # pydantic puts the tag into each error's location. The tag is a class, so it cannot be mistaken for a key.
        choices = {connector: handler.generate_schema(connector) for connector in self.kinds.values()}
        by_kind = core_schema.tagged_union_schema(choices, lambda entry: self.selected_by(entry)[0])
        return core_schema.no_info_wrap_validator_function(self._validate, by_kind)

    def _as_mapping(self, entry: Any) -> Any:
        """`- kafka` is short for `- kafka:`."""
        return {entry: None} if isinstance(entry, str) and entry in self.kinds else entry

    def _validate(self, entry: Any, build: Callable[[Any], ConnectorSettings]) -> ConnectorSettings:
        entry = self._as_mapping(entry)
        connector = self._only_connector(entry)
        foreign = [key for key in entry if key not in _keys(connector) and self._owners(key)]
        settings = build({key: value for key, value in entry.items() if key not in foreign})
        if misplaced := [
            ((key,), f'"{key}" is a setting of {" and ".join(self._owners(key))}, not of {connector.KIND}.')
            for key in foreign
            if not self._is_default(key, entry[key])
        ]:
            raise Conflicts(misplaced)
        return settings

    def _only_connector(self, entry: Any) -> type[ConnectorSettings]:
        from pydantic_core import PydanticKnownError, ValidationError

        if not isinstance(entry, dict):
            raise PydanticKnownError("dict_type")
        match self.selected_by(entry):
            case [connector]:
                return connector
            case [first, second, *_]:
                both = f"{first.KIND} and {second.KIND}"
                message = f'{self.noun} has one kind, but this has {both}. Start each with its own "-".'
                raise Conflicts([((second.KIND,), message)])
        known = list(dict.fromkeys([*self.kinds, *(key for each in self.kinds.values() for key in _keys(each))]))
        # These errors have the form that `Settings` gives an unknown key, so a misspelt kind gets a suggestion.
        errors: list[Any] = [
            {"type": "unexpected_keyword_argument", "loc": (key,), "input": known} for key in entry if key not in known
        ]
        if errors:
            raise ValidationError.from_exception_data(self.noun, errors)
        raise Conflicts([((), f"{self.noun} needs one of these keys, with a value: {', '.join(self.kinds)}.")])

    def _owners(self, key: str) -> list[str]:
        return [kind for kind, connector in self.kinds.items() if key in _keys(connector)]

    def _is_default(self, key: str, value: Any) -> bool:
        """Another connector's key is harmless if it is empty, or has its default value."""
        default = next(each.default for each in keys_of(self.kinds[self._owners(key)[0]]) if each.name == key)
        return value in (None, {}, str(default))


def _keys(connector: type[ConnectorSettings]) -> list[str]:
    return [field.name.removesuffix("_") for field in fields(connector)]


def _has_default_address(connector: type[ConnectorSettings]) -> bool:
    [address] = (field for field in fields(connector) if field.name == connector.KIND)
    return address.default is not MISSING or address.default_factory is not MISSING


INPUTS = ConnectorGroup("an input", {each.KIND: each for each in CONNECTORS if issubclass(each, InputSettings)})
OUTPUTS = ConnectorGroup("an output", {each.KIND: each for each in CONNECTORS if issubclass(each, OutputSettings)})
SECTIONS = {"inputs": INPUTS, "outputs": OUTPUTS, "on_failure": OUTPUTS}
"""The keys of a bucket file that hold connectors."""

if TYPE_CHECKING:
    InputEntry = InputSettings
    OutputEntry = OutputSettings
else:
    InputEntry = Annotated[INPUTS.union(), INPUTS]
    OutputEntry = Annotated[OUTPUTS.union(), OUTPUTS]


def connector_grants() -> tuple[str, ...]:
    """The grants that connectors declare, other than those with a scope."""
    grants = (connector.GRANT for connector in CONNECTORS)
    return tuple(dict.fromkeys(grant for grant in grants if grant and grant not in ("path", "write", "prefix")))


def section_entries(key: str, section: Any) -> list[tuple[Location, Any]]:
    """The location and data of each entry in a section, which may be written as its only entry."""
    if isinstance(section, list):
        return [((key, index), entry) for index, entry in enumerate(section)]
    return [((key,), section)]


def check_connectors(
    inputs: Sequence[InputSettings],
    outputs: Sequence[OutputSettings],
    default_kafka: KafkaSettings | None,
    on_failure: Sequence[OutputSettings] = (),
) -> None:
    """Raise `InvalidInput` with every reason why these connectors cannot start together."""
    problems = Problems(map(Problem, _clashes(inputs, outputs)))
    for entry in (*inputs, *outputs, *on_failure):
        with problems.gathering():
            entry.check(default_kafka)
    problems.raise_any()


def _clashes(inputs: Sequence[InputSettings], outputs: Sequence[OutputSettings]) -> Iterator[str]:
    """Find the connectors that would share an offset, or would form a loop."""
    for index, first in _duplicates([entry.identity() for entry in inputs]):
        yield f"inputs[{index}] reads the same as inputs[{first}]. Remove one."
    for index, first in _duplicates([entry.offset_key("records") for entry in outputs]):
        yield f"outputs[{index}] cannot be told from outputs[{first}]. Give each a name of its own."
    for input_index, source in enumerate(inputs):
        for output_index, target in enumerate(outputs):
            if source.reads_from(target):
                yield f"inputs[{input_index}] would read what outputs[{output_index}] writes, without end."


def _duplicates(items: Sequence[object]) -> list[tuple[int, int]]:
    """The index of each repeated item, with the index of its first occurrence."""
    return [(index, items.index(item)) for index, item in enumerate(items) if items.index(item) < index]
