"""The placeholders in a table's `path`, such as `{yyyy}`. Braces around anything but one word belong to the glob."""

import re
from datetime import date

from tailrace.errors import InvalidInput
from tailrace.fs import parse_path
from tailrace.fs.glob import expand_braces

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NAMES = ("yyyy", "mm", "dd", "m", "d", "inst", "INST")


def check_template(text: str) -> str:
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
    return _PLACEHOLDER.sub(lambda match: values[_NAMES.index(match[1])], template)
