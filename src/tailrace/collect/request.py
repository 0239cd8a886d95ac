"""The flags of a run, checked against the collection file.

This module does not load Polars, so that the workers can be started before the slow imports.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, get_args

from tailrace.collect.locations import depends_on_the_day
from tailrace.collect.results import CollectProgress
from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean
from tailrace.fs import AnyPath, RemotePath, parse_path

if TYPE_CHECKING:
    from tailrace.collect.collection import Output, TableFormat
    from tailrace.collect.plan import CollectionPlan, TablePlan


class RejectLimit(NamedTuple):
    """A table fails when its rejects exceed both `records` and `fraction` of the records read."""

    records: int = 10
    fraction: Fraction = Fraction(1, 100)
    text: str = "1% and 10 records, or over half"
    allows_majority: bool = False

    def is_exceeded(self, rejected: int, read: int) -> bool:
        is_majority = 2 * rejected > read and not self.allows_majority
        return is_majority or (rejected > self.records and rejected > self.fraction * read)


def parse_reject_limit(text: str) -> RejectLimit:
    """Parse a count such as `100`, or a fraction such as `0.5%` or `0.005`."""
    compact = text.replace(" ", "")
    if re.fullmatch(r"[0-9]{1,18}", compact):
        return RejectLimit(int(compact), Fraction(0), compact, allows_majority=True)
    if number := re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,18})(%?)", compact):
        fraction = Fraction(number[1]) / (100 if number[2] else 1)
        if fraction < 1 or (fraction == 1 and number[2]):
            return RejectLimit(0, fraction, f"{float(fraction * 100):g}%", allows_majority=True)
    raise ValueError(f'"{text}" is not a count or a percentage. Write it like 100 or 0.5%.')


@dataclass(frozen=True, kw_only=True)
class CollectOptions:
    """The checked options that apply to every day of a run."""

    streams: "list[TablePlan]"
    root: AnyPath
    fout: AnyPath
    instance: str
    format: "TableFormat"
    output: "Output"
    reject_limit: RejectLimit
    allow_empty: bool
    only_changed: bool
    is_dry_run: bool
    on_progress: Callable[[CollectProgress], None]


def choose_fout(text: str, base: Path) -> AnyPath:
    if not text:
        raise InvalidInput("--fout is missing: name the folder that the tables go to.")
    with _naming_flag("--fout"):
        folder = parse_path(text, base)
        ancestors: list[AnyPath] = [folder] if isinstance(folder, RemotePath) else [folder, *folder.parents]
        if (nearest := next((path for path in ancestors if path.exists()), None)) and not nearest.is_dir():
            raise ValueError(f"{nearest} is not a folder.")
    return folder


def choose_root(text: str, base: Path) -> AnyPath:
    with _naming_flag("--root"):
        if not (folder := parse_path(text, base)).is_dir():
            raise ValueError(f"{folder} is not a folder.")
    return folder


@contextmanager
def _naming_flag(flag: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, InvalidInput) as error:
        raise InvalidInput(f"{flag}: {error}") from None


def choose_format(format: "TableFormat") -> "TableFormat":
    from tailrace.collect.collection import TableFormat

    if format not in get_args(TableFormat):
        raise InvalidInput(f'--format: "{format}" is not one of {", ".join(get_args(TableFormat))}.')
    return format


def choose_streams(plan: "CollectionPlan", wanted: str | Sequence[str], *, uniform: bool) -> "list[TablePlan]":
    if uniform and not plan.uniform:
        raise InvalidInput('--uniform: the collection has no "uniform" section.')
    declared, problems = plan.uniform if uniform else plan.streams, Problems()
    by_lower_case = {name.lower(): name for name in declared}
    words = [word.strip() for text in ([wanted] if isinstance(wanted, str) else wanted) for word in text.split(",")]
    names = [word if word in declared else by_lower_case.get(word.lower(), word) for word in words if word]
    for name in names:
        if name not in declared:
            hint = did_you_mean(name, declared) or f" The streams are {', '.join(declared)}."
            problems.append(Problem(f'--streams: there is no stream "{name}".{hint}'))
    problems.raise_any()
    return [table for name, table in declared.items() if name in names or not names]


def check_days(streams: "list[TablePlan]", days: int) -> None:
    """Refuse to publish the same rows as several days."""
    from tailrace.collect.plan import catalogues_of

    problems = Problems()
    for stream in streams if days > 1 else ():
        paths = [path for table in (stream, *catalogues_of([stream])) for path in table.settings.path]
        if stream.settings.path and not any(map(depends_on_the_day, paths)):
            advice = "so every day would get the same rows. Put {yyyy}, {mm} and {dd} into it, or collect one day."
            problems.append(Problem(f'--date: the path "{paths[0]}" of {stream.name} names no day, {advice}'))
    problems.raise_any()


def choose_instance(instances: Sequence[str], wanted: str | None) -> str:
    if wanted is None:
        return instances[0] if instances else ""
    if not instances:
        raise InvalidInput('--inst: the collection lists no "instances".')
    for instance in instances:
        if instance.lower() == wanted.lower():
            return instance
    raise InvalidInput(f'--inst: "{wanted}" is not one of {", ".join(instances)}.')
