"""The placeholders in a `path` or a `value`, such as `{yyyy}`. Other braces belong to the glob."""

import re
from datetime import date

from tailrace.config.environment import with_variables
from tailrace.errors import InvalidInput
from tailrace.fs import parse_path
from tailrace.fs.glob import expand_braces

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NAMES = ("yyyy", "mm", "dd", "m", "d", "inst", "INST")
_KNOWN_PLACEHOLDER = re.compile(rf"\{{({'|'.join(_NAMES)})\}}")


def check_template(text: str) -> str:
    text = with_variables(text)
    for name in _PLACEHOLDER.findall(text):
        if name not in _NAMES:
            raise ValueError(f"{{{name}}} is not one of {', '.join(f'{{{known}}}' for known in _NAMES)}.")
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path.")
    parse_path(text)
    try:
        expand_braces(text)
    except InvalidInput as error:
        raise ValueError(str(error)) from None
    return text


def fill_placeholders(template: str, day: date, instance: str) -> str:
    values = (f"{day.year:04}", f"{day:%m}", f"{day:%d}", str(day.month), str(day.day), instance, instance.upper())
    return _KNOWN_PLACEHOLDER.sub(lambda match: values[_NAMES.index(match[1])], template)


def has_placeholder(template: str) -> bool:
    return bool(_KNOWN_PLACEHOLDER.search(template))


def depends_on_the_day(template: str) -> bool:
    return any(name.lower() != "inst" for name in _KNOWN_PLACEHOLDER.findall(template))
