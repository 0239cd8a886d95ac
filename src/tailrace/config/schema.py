"""JSON Schemas of settings, for editors. They know keys and shapes; only `tailrace check` knows every rule."""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tailrace.config.keys import keys_of
from tailrace.config.settings import OneOrMany, Settings

Schema = dict[str, Any]

# An editor takes 010 for a number and true for a truth value, where Tailrace may want the text.
_SCALAR = ["string", "number", "boolean"]


def section_schema(*kinds: type[Settings]) -> Schema:
    """The schema of a section with the keys of all these classes. Only the first class's keys can be required."""
    properties: Schema = {}
    for key in (key for kind in kinds for key in keys_of(kind)):
        default = {} if key.default is None else {"default": key.default}
        schema = _value_schema(key.hint) if key.is_required else _or_empty(_value_schema(key.hint))
        properties.setdefault(key.name, {"description": key.meaning} | default | schema)
    required = [key.name for key in keys_of(kinds[0]) if key.is_required]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _value_schema(hint: Any) -> Schema:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        schema = _value_schema(arguments[0])
        return {"anyOf": [schema["items"], schema]} if OneOrMany in arguments else schema
    if origin in (Union, UnionType):
        first, *others = (_value_schema(option) for option in arguments if option is not NoneType)
        return first if all(other == first for other in others) else {"anyOf": [first, *others]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _value_schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _or_empty(_value_schema(arguments[1]))}
    if isinstance(hint, type) and issubclass(hint, Settings):
        has_shorthand = "from_shorthand" in vars(hint)
        return section_schema(hint) | ({"type": ["object", "array", *_SCALAR]} if has_shorthand else {})
    if hint is bool:
        return {"type": ["boolean", "string"]}  # yes and no are text in YAML 1.2
    return {} if hint is Any else {"type": _SCALAR}


def _or_empty(schema: Schema) -> Schema:
    """A key with no value keeps its default."""
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
