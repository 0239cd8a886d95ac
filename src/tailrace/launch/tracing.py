"""Which values a plan shows, each with its origin."""

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.launch.definition import LinkedArgument
from tailrace.launch.layers import DEFAULT, OPTION_DEFAULT
from tailrace.launch.options import Options
from tailrace.launch.plan import Traced
from tailrace.launch.values import text

_DEFAULTS = (DEFAULT, OPTION_DEFAULT)
_BOOKKEEPING = frozenset(["args-order", "step-name", "command", "jobdef-dir", "jobdef-file", "jobdef-path"])


def traced(options: Options) -> Iterator[Traced]:
    """The values that were asked for, and the plain ones that somebody set. Nothing is worked out just to be shown."""
    for key, entry in options.entries.items():
        if key in options.settled:
            value = options.settled[key]
        elif (
            entry.layer not in _DEFAULTS and isinstance(entry.value, str | int | float) and "${" not in str(entry.value)
        ):
            value = entry.value
        else:
            continue
        is_off = value in (None, []) or (value is False and entry.layer == DEFAULT)
        if not is_off and key not in _BOOKKEEPING:
            yield Traced(str(key), _frozen(value), entry.origin)


def step_values(options: Options, shared: Options) -> tuple[Traced, ...]:
    """Its arguments, and what else it has that the whole job does not."""
    links = (options.entries[key].value for key in options.get("args-order") or [] if key in options)
    arguments = {link.key for link in links if isinstance(link, LinkedArgument)}
    common = set(traced(shared))
    return tuple(
        value for value in traced(options) if value.key in arguments or not (value in common or value.origin == DEFAULT)
    )


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple(f"{name}={text(item)}" for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return value if isinstance(value, bool) else text(value)
