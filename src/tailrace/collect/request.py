"""What a caller asks for, checked against the collection file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from tailrace.collect.collection import Output, TableFormat
from tailrace.collect.limits import RejectLimit
from tailrace.collect.plan import CollectionPlan, TablePlan
from tailrace.collect.results import CollectProgress
from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean
from tailrace.fs import AnyPath, RemotePath, parse_path


@dataclass(frozen=True, kw_only=True)
class CollectRequest:
    """What is asked for, whatever the day."""

    streams: list[TablePlan]
    root: AnyPath
    fout: AnyPath
    instance: str
    format: TableFormat
    output: Output
    reject_limit: RejectLimit
    allow_empty: bool
    only_changed: bool
    on_progress: Callable[[CollectProgress], None]


def choose_fout(text: str, start: Path) -> AnyPath:
    if not text:
        raise InvalidInput("--fout is missing: name the folder that the tables go to.")
    with _about("--fout"):
        folder = parse_path(text, start)
        upwards: list[AnyPath] = [folder] if isinstance(folder, RemotePath) else [folder, *folder.parents]
        if (nearest := next((path for path in upwards if path.exists()), None)) and not nearest.is_dir():
            raise ValueError(f"{nearest} is not a folder.")
    return folder


def choose_root(text: str, start: Path) -> AnyPath:
    with _about("--root"):
        if not (folder := parse_path(text, start)).is_dir():
            raise ValueError(f"{folder} is not a folder.")
    return folder


@contextmanager
def _about(flag: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, InvalidInput) as error:
        raise InvalidInput(f"{flag}: {error}") from None


def choose_format(format: TableFormat) -> TableFormat:
    if format not in get_args(TableFormat):
        raise InvalidInput(f'--format: "{format}" is not one of {", ".join(get_args(TableFormat))}.')
    return format


def choose_streams(plan: CollectionPlan, wanted: str | Sequence[str], *, uniform: bool) -> list[TablePlan]:
    if uniform and not plan.uniform:
        raise InvalidInput('--uniform: the collection has no "uniform" section.')
    declared, problems = plan.uniform if uniform else plan.streams, Problems()
    spellings = {name.lower(): name for name in declared}
    words = [word.strip() for text in ([wanted] if isinstance(wanted, str) else wanted) for word in text.split(",")]
    names = [word if word in declared else spellings.get(word.lower(), word) for word in words if word]
    for name in names:
        if name not in declared:
            hint = did_you_mean(name, declared) or f" The streams are {', '.join(declared)}."
            problems.append(Problem(f'--streams: there is no stream "{name}".{hint}'))
    problems.raise_any()
    return [table for name, table in declared.items() if name in names or not names]


def choose_instance(instances: Sequence[str], wanted: str | None) -> str:
    if wanted is None:
        return instances[0] if instances else ""
    if not instances:
        raise InvalidInput('--inst: the collection lists no "instances".')
    for instance in instances:
        if instance.lower() == wanted.lower():
            return instance
    raise InvalidInput(f'--inst: "{wanted}" is not one of {", ".join(instances)}.')
