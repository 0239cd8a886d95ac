"""Write reference.md from the settings classes and the commands, so that each is described in one place."""

import ast
import dataclasses
import inspect
import re
import typing
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import click

from tailrace.bucket.settings import BucketSettings, NodeSettings
from tailrace.cli import tailrace
from tailrace.collect.collection import Collection
from tailrace.config.settings import Settings
from tailrace.config.values import format_duration
from tailrace.service.collections.settings import ScheduleSettings

PAGE = Path(__file__).with_name("reference.md")
FILES = {
    "Bucket file": BucketSettings,
    "Collection file": Collection,
    "Collection file, under the service": ScheduleSettings,
    "config.yaml": NodeSettings,
}
INTRODUCTION = """\
# Reference

Every key and flag. `docs/make_reference.py` writes this page; job definitions are under [Launch](launch.md).

A duration is written like `30s`, `5m`, `2 hours` or `1h30m`, and a size like `512MB`. A day is UTC, and written
`2017-04-12`, `20170412`, `today` or `yesterday`. Commands exit 0 on success, 1 when the work failed, and 2 for a wrong
command line or file."""


def reference() -> str:
    parts, places = [INTRODUCTION], {}
    for title, kind in FILES.items():
        parts += [f"## {title}", *sections(kind, "", places)]
    parts += ["## Commands", *commands(tailrace, click.Context(tailrace, info_name="tailrace"))]
    return "\n\n".join(parts) + "\n"


def sections(kind: type, path: str, places: dict[type, str]) -> Iterator[str]:
    hints, texts, rows, nested = typing.get_type_hints(kind), docstrings(kind), [], []
    for field in dataclasses.fields(kind):
        key, text = field.name.removesuffix("_"), texts[field.name]
        for inner in settings_in(hints[field.name]):
            if inner not in places:
                places[inner] = f"{path}.{key}".lstrip(".")
                nested.append(inner)
            text += (
                f" See `{places[inner]}` below." if inner in nested else f" The keys are those of `{places[inner]}`."
            )
        rows.append([f"`{key}`", default_of(field), text])
    yield table(["Key", "Default", "Meaning"], rows)
    for inner in nested:
        yield f"### {places[inner]}"
        yield from sections(inner, places[inner], places)


def docstrings(kind: type) -> dict[str, str]:
    """Python keeps no docstring of a field, so they are read from the source."""
    found = {}
    for base in reversed(kind.__mro__[:-1]):
        for field, text in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[field.target.id] = text.value.value
    return found


def settings_in(hint: object) -> list[type]:
    if isinstance(hint, type) and issubclass(hint, Settings):
        return [hint]
    return [inner for argument in typing.get_args(hint) for inner in settings_in(argument)]


def default_of(field: dataclasses.Field) -> str:
    match field.default:
        case dataclasses.MISSING:
            return "required" if field.default_factory is dataclasses.MISSING else ""
        case bool():
            return f"`{str(field.default).lower()}`"
        case None | () | "":
            return ""
        case timedelta():
            return f"`{format_duration(field.default)}`"
        case int() if field.default and field.default % (1 << 30) == 0:
            return f"`{field.default >> 30}GB`"
    return f"`{field.default}`"


def commands(group: click.Group, context: click.Context) -> Iterator[str]:
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        inner = click.Context(command, context, info_name=name)
        if isinstance(command, click.Group):
            yield from commands(command, inner)
            continue
        yield f"### {inner.command_path}"
        usage = " ".join([inner.command_path, *command.collect_usage_pieces(inner)])
        yield f"`{usage}`\n\n{one_line(command.help.split(chr(10) * 2)[0])}"
        flags = filter(
            None, (param.get_help_record(inner) for param in command.params if isinstance(param, click.Option))
        )
        if rows := [[f"`{flag}`", text] for flag, text in flags]:
            yield table(["Flag", "Meaning"], rows)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(one_line(cell).replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text).strip()


if __name__ == "__main__":
    PAGE.write_text(reference())
