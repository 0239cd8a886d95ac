"""Tailrace and the libraries that a job needs, packed from this installation and kept for the next run."""

import hashlib
import marshal
import os
import sys
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path, PurePath
from secrets import token_hex

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import tailrace
from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput
from tailrace.fs.local import make_folders

_UNUSED_SECONDS = 7 * 86_400
_NEEDLESS_FOLDERS = {"..", "__pycache__", "tests", "include"}
_NEEDLESS_SUFFIXES = {".a", ".c", ".cc", ".h", ".pxd", ".pxi", ".pyi", ".pyx"}
_UNCHECKED_BYTECODE = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # the header of PEP 552


def archives_for(libraries: Iterable[str]) -> list[Path]:
    """A zip file for each, to unpack onto a module path. `libraries` are requirements, such as `fastavro[codecs]`."""
    folder = tailrace_home() / "spark"
    make_folders(folder, 0o700)
    package = Path(tailrace.__file__).parent
    own = {PurePath(path).relative_to(package.parent): path for path in package.rglob("*")}
    archives = [_archive(folder, "tailrace", own)]
    for name, distribution in sorted(_with_dependencies(libraries).items()):
        files = {PurePath(file): Path(file.locate()) for file in distribution.files or ()}
        archives.append(_archive(folder, canonicalize_name(name), files))
    for old in folder.iterdir():
        with suppress(FileNotFoundError):  # another run is tidying too
            if old.stat().st_atime < time.time() - _UNUSED_SECONDS:
                old.unlink()
    return archives


def _with_dependencies(libraries: Iterable[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    seen: set[Requirement] = set()

    def add(requirement: Requirement, extras: Iterable[str]) -> None:
        marker = requirement.marker
        if requirement in seen or (marker and not any(marker.evaluate({"extra": extra}) for extra in ["", *extras])):
            return
        seen.add(requirement)
        try:
            distribution = metadata.distribution(requirement.name)
        except metadata.PackageNotFoundError:
            raise InvalidInput(f"the executors need {requirement.name}, which is not installed here.") from None
        found[distribution.name] = distribution
        for text in distribution.requires or ():
            add(Requirement(text), requirement.extras)

    for library in libraries:
        add(Requirement(library), ())
    return found


def _archive(folder: Path, title: str, files: Mapping[PurePath, Path]) -> Path:
    """Named for its files' sizes and times, so that a change makes a new one."""
    needed = {name: path for name, path in sorted(files.items()) if _is_needed(name) and path.is_file()}
    stamps = [(str(name), (stat := path.stat()).st_size, stat.st_mtime_ns) for name, path in needed.items()]
    archive = folder / f"{title}-{hashlib.sha256(repr([sys.version, stamps]).encode()).hexdigest()[:16]}.zip"
    if not archive.exists():
        _pack(needed, archive)
    # YARN refuses a file whose time of change has moved since it was submitted.
    os.utime(archive, ns=(time.time_ns(), archive.stat().st_mtime_ns))
    return archive


def _is_needed(name: PurePath) -> bool:
    return _NEEDLESS_FOLDERS.isdisjoint(name.parts) and name.suffix not in _NEEDLESS_SUFFIXES


def _pack(files: Mapping[PurePath, Path], archive: Path) -> None:
    """Not compressed: every executor would take longer to inflate it than a cluster's network takes to carry it."""
    aside = archive.with_name(f".{token_hex(8)}")
    try:
        with aside.open("xb") as file:
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as packed:
                for name, path in files.items():
                    packed.write(path, name)
                for name, code in _bytecode(files):
                    packed.writestr(str(name), code)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(archive)
    finally:
        aside.unlink(missing_ok=True)


def _bytecode(files: Mapping[PurePath, Path]) -> Iterator[tuple[PurePath, bytes]]:
    """Unpacking changes each source's time, so ordinary bytecode would be compiled again by every executor."""
    for name, path in files.items():
        if name.suffix == ".py":
            with suppress(SyntaxError):  # a module for another version of Python
                code = SourceFileLoader(name.stem, str(path)).get_code(name.stem)
                cached = name.parent / "__pycache__" / f"{name.stem}.{sys.implementation.cache_tag}.pyc"
                yield cached, _UNCHECKED_BYTECODE + marshal.dumps(code)
