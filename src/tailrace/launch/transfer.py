"""Copying a plan's files, and saving the plan, between this machine, S3 and the web."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.config.document import missing_file
from tailrace.errors import InvalidInput, Problem, Problems, TailraceError
from tailrace.launch.plan import Plan, Upload
from tailrace.launch.report import as_yaml, plan_data
from tailrace.launch.uploads import base_name, is_remote

if TYPE_CHECKING:
    from tailrace.launch.s3 import S3

_AT_ONCE = 8
_WEB = ("http://", "https://")


def missing_sources(uploads: Iterable[Upload]) -> Iterator[Problem]:
    """What can be told without contacting anything."""
    for source, destination, key, place in uploads:
        if not is_remote(source) and not Path(source).exists():
            yield place.problem(f"{key}: {source} {missing_file(Path(source))}")
        if is_remote(source) and not source.startswith(("s3://", *_WEB)):
            yield place.problem(f"{key}: {source} must be a path, s3:// or http(s)://.")
        if is_remote(destination) and not destination.startswith("s3://"):
            yield place.problem(f"{key}: {destination} must be a path or s3://.")


class Transfers:
    def __init__(self, region: str | None, say: Callable[[str], None]) -> None:
        self._region = region
        self._say = say

    @cached_property
    def s3(self) -> "S3":
        from tailrace.launch.s3 import S3

        return S3(self._region)

    def stage(self, plan: Plan) -> None:
        """Put in place all that the steps need, and the plan itself."""
        self.copy(plan.uploads, plan.show_progress)
        if plan.saved_as is None:
            return
        document = as_yaml(plan_data(plan)).encode(errors="backslashreplace")
        if plan.saved_as.startswith("s3://"):
            self.s3.write(plan.saved_as, document)
        elif not is_remote(plan.saved_as):
            _with_folder(plan.saved_as).write_bytes(document)

    def copy(self, uploads: Iterable[Upload], show_progress: bool = False) -> None:
        """Nothing is copied unless every source is there."""
        problems = Problems(missing_sources(uploads))
        problems.raise_any()
        sources: dict[str, str] = {}  # by destination: where two uploads meet, the later one wins
        for upload in uploads:
            with problems.gathering():
                sources.update((destination, source) for source, destination in self._files(upload))
        problems.raise_any()
        if any(location.startswith("s3://") for pair in sources.items() for location in pair):
            _ = self.s3  # boto3 makes its clients safely in one thread only
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for done, destination in enumerate(pool.map(self._copy_file, sources.values(), sources), 1):
                if show_progress:
                    self._say(f"Copied {done} of {len(sources)}: {destination}")
        finally:
            pool.shutdown(cancel_futures=True)

    def _files(self, upload: Upload) -> list[tuple[str, str]]:
        """As with rsync, a slash after the destination means "into", and one after a folder means its contents."""
        source, destination = upload.source, upload.destination
        names = self._names_in_folder(upload)
        is_folder_here = names is None and not is_remote(destination) and Path(destination).is_dir()
        if (destination.endswith("/") or is_folder_here) and not source.endswith("/"):
            destination = posixpath.join(destination, base_name(source))
        if names is None:
            return [(source, destination)]
        if any(name.startswith("/") or ".." in name.split("/") for name in names):
            raise InvalidInput(upload.place.problem(f"{source} holds a name that leads out of {destination}."))
        return [(posixpath.join(source, name), posixpath.join(destination, name)) for name in names]

    def _names_in_folder(self, upload: Upload) -> list[str] | None:
        """None if the source is one file."""
        source = upload.source
        if source.startswith("s3://"):
            if (kind := self.s3.kind_at(source)) is None:
                raise InvalidInput(upload.place.problem(f"{upload.key}: {source} does not exist."))
            return list(self.s3.files_under(source)) if kind == "dir" else None
        if is_remote(source) or not Path(source).is_dir():
            return None
        walk = os.walk(source, onerror=_raise, followlinks=True)
        return [os.path.relpath(Path(folder, name), source) for folder, _, names in walk for name in names]

    def _copy_file(self, source: str, destination: str) -> str:
        from_s3, to_s3 = source.startswith("s3://"), destination.startswith("s3://")
        if source.startswith(_WEB):
            with tempfile.TemporaryDirectory() as aside:
                _download(source, Path(aside, "download"))
                self._copy_file(f"{aside}/download", destination)
        elif from_s3 and to_s3:
            self.s3.copy(source, destination)
        elif to_s3:
            self.s3.upload(Path(source), destination)
        elif from_s3:
            self.s3.download(source, _with_folder(destination))
        elif Path(source).resolve() != Path(destination).resolve():
            shutil.copy(source, _with_folder(destination))
        return destination


def _with_folder(location: str) -> Path:
    Path(location).parent.mkdir(parents=True, exist_ok=True)
    return Path(location)


def _raise(error: OSError) -> None:
    raise error


def _download(url: str, path: Path) -> None:
    import urllib3

    try:
        with urllib3.request("GET", url, preload_content=False, timeout=60) as response, path.open("wb") as file:
            if response.status != 200:
                raise TailraceError(f"Downloading {url} failed: the server answered {response.status}.")
            shutil.copyfileobj(response, file)
    except urllib3.exceptions.HTTPError as error:
        raise TailraceError(f"Downloading {url} failed: {error}") from error
