"""Namespaces, as `ns`, `use`, `require` and `use-base` describe them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tailrace.errors import InvalidInput
from tailrace.launch.lemur.reader import Symbol
from tailrace.launch.values import Keyword, Place, text

LEMUR = "lemur.core"
"""Holds all that Lemur spread over the namespaces in `PARTS_OF_LEMUR`."""
PARTS_OF_LEMUR = ("lemur.common", "lemur.command-line", "lemur.base", "lemur.evaluating-map")
EMR = "com.climate.services.aws.emr"


class Link(NamedTuple):
    """One namespace's view of another."""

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
    links: list[Link] = field(default_factory=list)


STANDARD_LINKS = (
    Link(LEMUR, refers_all=True),
    *(Link(LEMUR, part) for part in PARTS_OF_LEMUR),
    Link("clojure.java.io", "io"),
    Link("clojure.string", "s"),
    Link("clojure.tools.logging", "log"),
    Link("com.climate.shell", "sh"),
    Link("lemur.util", "util"),
    Link(EMR, "emr"),
    Link("com.climate.services.aws.s3", "s3"),
    Link("com.climate.services.aws.ec2", "ec2"),
)


def read_links(specs: Iterable[Any], refer: bool, place: Place, prefix: str = "") -> Iterator[Link]:
    """Each of `a.b`, `[a.b :as c]`, `[a.b :only [f]]` and `[a b [c :as d]]`."""
    for spec in specs:
        match spec:
            case Keyword():
                continue  # a flag, such as :reload
            case Symbol(name):
                yield Link(prefix + name, refers_all=refer)
            case [Symbol(name), *rest] if rest and not isinstance(rest[0], Keyword):
                yield from read_links(rest, refer, place, f"{prefix}{name}.")
            case [Symbol(name), *rest] if len(rest) % 2 == 0:
                yield _link(prefix + name, dict(zip(rest[::2], rest[1::2], strict=True)), refer)
            case _:
                raise InvalidInput(place.problem(f"expected a quoted namespace, such as 'my.base, not {text(spec)}."))


def _link(target: str, options: dict[str, Any], refer: bool) -> Link:
    def names(key: str) -> tuple[str, ...]:
        return tuple(symbol.name for symbol in options[key]) if isinstance(options.get(key), list) else ()

    only = names("only") + names("refer")
    alias = options["as"].name if "as" in options else None
    return Link(target, alias, (refer and not only) or options.get("refer") == "all", only, names("exclude"))
