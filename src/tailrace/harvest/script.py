"""Finding a harvest entry's script, in any of its three modes, and the command that runs it."""

import os
from codecs import BOM_UTF8
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

import msgspec

from tailrace.config.home import tailrace_home
from tailrace.config.jars import NotInJar, read_from_jar
from tailrace.config.values import existing_file
from tailrace.errors import did_you_mean
from tailrace.harvest.sandbox import Sandbox
from tailrace.harvest.settings import HarvestSettings


@dataclass(frozen=True)
class HarvestScript:
    name: str
    settings: HarvestSettings
    source: bytes | Path
    """The script's text, or the file that is run in place."""
    libraries: tuple[Path, ...]
    working_dir: Path
    sandbox: Sandbox | None = None

    def fingerprint(self) -> bytes:
        """Changes with the script's text, or its path if it is run in place, and with its arguments."""
        return sha256(os.fsencode(self.source) + msgspec.json.encode(self.settings.args, enc_hook=str)).digest()

    def revision(self) -> bytes:
        """Changes with any edit that could repair the script: its text, settings, libraries or sandbox."""
        files = [*self.libraries, *([self.source] if isinstance(self.source, Path) else ())]
        return sha256(ascii((self, [_size_and_time(path) for path in files])).encode()).digest()

    def command(self, run_folder: Path) -> list[str]:
        """The `#!` line is read here, so a script needs no execute bit and may be on a noexec mount."""
        if isinstance(self.source, bytes):
            path = run_folder / "script"
            path.write_bytes(self.source)
        else:
            path = self.source
        with path.open("rb") as file:
            first_line = file.readline(4096)
        if b"\0" in first_line:
            return [str(path)]  # a compiled program
        interpreter = os.fsdecode(first_line[2:]).strip().split(maxsplit=1) if first_line.startswith(b"#!") else []
        return [*(interpreter or ["bash"]), str(path)]


def _size_and_time(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def find_source(settings: HarvestSettings, libraries: tuple[Path, ...], folder: Path) -> bytes | Path:
    """Raises `ValueError` when the script is not there."""
    if url := settings.local_script_url:
        path = "/" + unquote(url).removeprefix("file:").lstrip("/") if url.startswith("file:") else url
        return _runnable(existing_file(folder / Path(path).expanduser()))
    if settings.resource_name:
        return _with_unix_endings(_from_libraries(settings.resource_name, libraries))
    return (settings.script or "").encode()


def find_library(name: str, folder: Path) -> Path:
    """Raises `ValueError` when the library is not there."""
    library_folder, path = tailrace_home() / "library", Path(name)
    for candidate in (folder / path, library_folder / name.lstrip("/"), library_folder / path.name, folder / path.name):
        if candidate.is_file():
            return candidate
    raise ValueError(f'the library "{name}" is not at that path, under {library_folder} or beside the bucket file.')


def _with_unix_endings(script: bytes) -> bytes:
    return script.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def _runnable(path: Path) -> bytes | Path:
    """A shell cannot run a script with CRLFs or a byte-order mark, so a clean copy runs in its candidate."""
    with path.open("rb") as file:
        first_line = file.readline(4096)
    is_from_windows = first_line.startswith(BOM_UTF8) or (first_line.endswith(b"\r\n") and b"\0" not in first_line)
    return _with_unix_endings(path.read_bytes()) if is_from_windows else path


def _from_libraries(resource: str, libraries: tuple[Path, ...]) -> bytes:
    if not libraries:
        raise ValueError("resource_name needs the jar that holds it. List that under library_ids_or_names.")
    name, others = resource.lstrip("/"), []
    for library in libraries:
        try:
            return read_from_jar(library, name)
        except NotInJar as error:
            others += error.names
    raise ValueError(f'"{resource}" is not in {", ".join(map(str, libraries))}.{did_you_mean(name, others)}')
