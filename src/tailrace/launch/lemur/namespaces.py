"""Namespaces, as `ns`, `use`, `require` and `use-base` describe them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tailrace.errors import InvalidInput
from tailrace.launch.job.values import Keyword, SourceLocation, to_text
from tailrace.launch.lemur.reader import Symbol

LEMUR = "lemur.core"
"""This one namespace holds all that Lemur spread over `PARTS_OF_LEMUR`."""
PARTS_OF_LEMUR = ("lemur.common", "lemur.command-line", "lemur.base", "lemur.evaluating-map")
EMR = "com.climate.services.aws.emr"


class NamespaceImport(NamedTuple):
    """One namespace's import of another: its alias, and the names that it refers."""

    target: str
    alias: str | None = None
    refers_all: bool = False
    only: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def refers(self, name: str) -> bool:
        return name in self.only or (self.refers_all and name not in self.exclude)


@dataclass
class Namespace:
    name: str
    values: dict[str, Any] = field(default_factory=dict)
    imports: list[NamespaceImport] = field(default_factory=list)


STANDARD_IMPORTS = (
    NamespaceImport(LEMUR, refers_all=True),
    *(NamespaceImport(LEMUR, part) for part in PARTS_OF_LEMUR),
    NamespaceImport("clojure.java.io", "io"),
    NamespaceImport("clojure.string", "s"),
    NamespaceImport("clojure.tools.logging", "log"),
    NamespaceImport("com.climate.shell", "sh"),
    NamespaceImport("lemur.util", "util"),
    NamespaceImport(EMR, "emr"),
    NamespaceImport("com.climate.services.aws.s3", "s3"),
    NamespaceImport("com.climate.services.aws.ec2", "ec2"),
)


def parse_imports(
    specs: Iterable[Any], refer: bool, location: SourceLocation, prefix: str = ""
) -> Iterator[NamespaceImport]:
    """Parse the specs of `use` or `require`: `a.b`, `[a.b :as c]`, `[a.b :only [f]]` or `[a b [c :as d]]`."""
    for spec in specs:
        match spec:
            case Keyword():
                continue  # a flag, such as :reload
            case Symbol(name):
                yield NamespaceImport(prefix + name, refers_all=refer)
            case [Symbol(name), *rest] if rest and not isinstance(rest[0], Keyword):
                yield from parse_imports(rest, refer, location, f"{prefix}{name}.")
            case [Symbol(name), *rest] if len(rest) % 2 == 0:
                yield _parse_import(prefix + name, dict(zip(rest[::2], rest[1::2], strict=True)), refer)
            case _:
                raise InvalidInput(
                    location.problem(f"expected a quoted namespace, such as 'my.base, not {to_text(spec)}.")
                )


def _parse_import(target: str, options: dict[str, Any], refer: bool) -> NamespaceImport:
    def names(key: str) -> tuple[str, ...]:
        return tuple(symbol.name for symbol in options[key]) if isinstance(options.get(key), list) else ()

    only = names("only") + names("refer")
    alias = options["as"].name if "as" in options else None
    return NamespaceImport(target, alias, (refer and not only) or options.get("refer") == "all", only, names("exclude"))
