"""Write reference.md from the settings classes and the commands, so that each is described in one place."""

import re
import typing
from collections.abc import Iterator
from pathlib import Path

import click

from tailrace.bucket.settings import BucketSettings, NodeSettings
from tailrace.cli import tailrace
from tailrace.collect.collection import Collection
from tailrace.config.keys import Key, keys_of
from tailrace.config.settings import Settings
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
    rows, nested = [], []
    for key in keys_of(kind):
        text = key.meaning
        for inner in settings_in(key.hint):
            if inner not in places:
                connector = f" ({inner.KIND})" if hasattr(inner, "KIND") else ""
                places[inner] = f"{path}.{key.name}".lstrip(".") + connector
                nested.append(inner)
            text += (
                f" See `{places[inner]}` below." if inner in nested else f" The keys are those of `{places[inner]}`."
            )
        rows.append([f"`{key.name}`", default_of(key), text])
    yield table(["Key", "Default", "Meaning"], rows)
    for inner in nested:
        yield f"### {places[inner]}"
        yield from sections(inner, places[inner].partition(" (")[0], places)


def settings_in(hint: object) -> list[type]:
    if isinstance(hint, type) and issubclass(hint, Settings):
        return [hint]
    return [inner for argument in typing.get_args(hint) for inner in settings_in(argument)]


def default_of(key: Key) -> str:
    if key.default is None:
        return "required" if key.is_required else ""
    return f"`{str(key.default).lower() if isinstance(key.default, bool) else key.default}`"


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
