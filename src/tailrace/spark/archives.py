"""Zip archives of Tailrace and a job's libraries, built from this installation and cached for later runs."""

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
from tailrace.fs.local import make_folders, sync_file

_MAX_UNUSED_SECONDS = 7 * 86_400
_EXCLUDED_FOLDERS = {"..", "__pycache__", "tests", "include"}
_EXCLUDED_SUFFIXES = {".a", ".c", ".cc", ".h", ".pxd", ".pxi", ".pyi", ".pyx"}
_UNCHECKED_BYTECODE = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # the header of PEP 552


def archives_for(libraries: Iterable[str]) -> list[Path]:
    """Return a zip file for Tailrace, each library and each dependency. A library is like `fastavro[codecs]`."""
    folder = tailrace_home() / "spark"
    make_folders(folder, 0o700)
    package = Path(tailrace.__file__).parent
    own = {PurePath(path).relative_to(package.parent): path for path in package.rglob("*")}
    archives = [_archive(folder, "tailrace", own)]
    for name, distribution in sorted(_with_dependencies(libraries).items()):
        files = {PurePath(file): Path(file.locate()) for file in distribution.files or ()}
        archives.append(_archive(folder, canonicalize_name(name), files))
    for old in folder.iterdir():
        with suppress(FileNotFoundError):  # another run removed it first
            if old.stat().st_atime < time.time() - _MAX_UNUSED_SECONDS:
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


def _archive(folder: Path, prefix: str, files: Mapping[PurePath, Path]) -> Path:
    """Build the archive unless it is cached. Its name is a hash of its files' sizes and modification times."""
    needed = {name: path for name, path in sorted(files.items()) if _is_needed(name) and path.is_file()}
    file_stats = [(str(name), (stat := path.stat()).st_size, stat.st_mtime_ns) for name, path in needed.items()]
    archive = folder / f"{prefix}-{hashlib.sha256(repr([sys.version, file_stats]).encode()).hexdigest()[:16]}.zip"
    if not archive.exists():
        _write_zip(needed, archive)
    # Record the use in the access time only: YARN refuses a file that was modified after it was submitted.
    os.utime(archive, ns=(time.time_ns(), archive.stat().st_mtime_ns))
    return archive


def _is_needed(name: PurePath) -> bool:
    return _EXCLUDED_FOLDERS.isdisjoint(name.parts) and name.suffix not in _EXCLUDED_SUFFIXES


def _write_zip(files: Mapping[PurePath, Path], archive: Path) -> None:
    """The zip is not compressed, because decompressing takes longer than a cluster's network takes to send it."""
    temporary = archive.with_name(f".{token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as zip_file:
                for name, path in files.items():
                    zip_file.write(path, name)
                for name, code in _bytecode(files):
                    zip_file.writestr(str(name), code)
            file.flush()
            sync_file(file.fileno())
        temporary.replace(archive)
    finally:
        temporary.unlink(missing_ok=True)


def _bytecode(files: Mapping[PurePath, Path]) -> Iterator[tuple[PurePath, bytes]]:
    """Yield unchecked `.pyc` files. Unzipping changes file times, so executors would recompile ordinary ones."""
    for name, path in files.items():
        if name.suffix == ".py":
            with suppress(SyntaxError):  # a module for another version of Python
                code = SourceFileLoader(name.stem, str(path)).get_code(name.stem)
                cached = name.parent / "__pycache__" / f"{name.stem}.{sys.implementation.cache_tag}.pyc"
                yield cached, _UNCHECKED_BYTECODE + marshal.dumps(code)
