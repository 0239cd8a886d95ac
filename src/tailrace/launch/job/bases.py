"""Find the base that `use-base` names. A base is a file of settings that several jobs inherit."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tailrace.config.document import read_text, text_of
from tailrace.config.jars import NotInJar, read_from_jar
from tailrace.errors import InvalidInput, did_you_mean
from tailrace.launch.job.values import SourceLocation


class SourceFile(NamedTuple):
    path: Path
    text: str


def find_base(name: str, suffixes: Sequence[str], folder: Path, location: SourceLocation) -> SourceFile:
    """`my-org.base` is `my_org/base.clj` beside the job definition or, failing that, on the extra class path."""
    stem = name.replace(".", "/").replace("-", "_")
    files = [name] if name.endswith(tuple(suffixes)) else [stem + end for end in suffixes]
    for root in [folder, *_class_path()]:
        for file in files:
            if (root / file).is_file():
                return SourceFile(root / file, read_text(root / file))
            if root.suffix == ".jar" and (text := _read_from_jar(root, file, location)) is not None:
                return SourceFile(root / file, text)
    wanted = folder / files[0]
    neighbours = [path.name for path in wanted.parent.iterdir()] if wanted.parent.is_dir() else []
    message = f"{name} was not found: there is no {files[0]} beside the job definition or on $LEMUR_EXTRA_CLASSPATH."
    raise InvalidInput(location.problem(message + did_you_mean(wanted.name, neighbours)))


def _class_path() -> Iterator[Path]:
    for entry in filter(None, os.environ.get("LEMUR_EXTRA_CLASSPATH", "").split(os.pathsep)):
        path = Path(entry)
        yield from sorted(path.parent.glob("*.jar")) if path.name == "*" else [path]


def _read_from_jar(jar: Path, file: str, location: SourceLocation) -> str | None:
    try:
        return text_of(read_from_jar(jar, file), str(jar / file)) if jar.exists() else None
    except NotInJar:
        return None
    except ValueError as error:
        raise InvalidInput(location.problem(f"on $LEMUR_EXTRA_CLASSPATH, {error}")) from None
