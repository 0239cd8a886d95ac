"""Copy a plan's files between this machine, S3 and the web, and save the plan."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tailrace.config.document import missing_file
from tailrace.errors import InvalidInput, Problem, Problems, TailraceError
from tailrace.fs import writing
from tailrace.launch.plan import Plan, Upload
from tailrace.launch.report import as_yaml, plan_data
from tailrace.launch.uris import WEB_SCHEMES, base_name, file_type, is_remote, s3_files_under, s3_path

_MAX_CONCURRENT_COPIES = 8


def missing_sources(uploads: Iterable[Upload]) -> Iterator[Problem]:
    """The problems with these uploads that can be found without any network request."""
    for source, destination, key, location in uploads:
        if not is_remote(source) and not Path(source).exists():
            yield location.problem(f"{key}: {source} {missing_file(Path(source))}")
        if is_remote(source) and not source.startswith(("s3://", *WEB_SCHEMES)):
            yield location.problem(f"{key}: {source} must be a path, s3:// or http(s)://.")
        if is_remote(destination) and not destination.startswith("s3://"):
            yield location.problem(f"{key}: {destination} must be a path or s3://.")


class FileCopier:
    def __init__(self, region: str | None, log: Callable[[str], None]) -> None:
        self._region = region
        self._log = log

    def stage(self, plan: Plan) -> None:
        """Copy all that the steps need, and save the plan as METAJOB.yml."""
        self.copy(plan.uploads, plan.show_progress)
        if plan.saved_as is None:
            return
        document = as_yaml(plan_data(plan)).encode(errors="backslashreplace")
        if plan.saved_as.startswith("s3://"):
            s3_path(plan.saved_as, self._region).write_bytes(document)
        elif not is_remote(plan.saved_as):
            _with_parents_created(plan.saved_as).write_bytes(document)

    def copy(self, uploads: Iterable[Upload], show_progress: bool = False) -> None:
        """Nothing is copied unless every source is there."""
        problems = Problems(missing_sources(uploads))
        problems.raise_any()
        sources: dict[str, str] = {}  # by destination: of two uploads to one destination, the later wins
        for upload in uploads:
            with problems.gathering():
                sources.update((destination, source) for source, destination in self._file_pairs(upload))
        problems.raise_any()
        pool = ThreadPoolExecutor(_MAX_CONCURRENT_COPIES)
        try:
            for done, destination in enumerate(pool.map(self._copy_file, sources.values(), sources), 1):
                if show_progress:
                    self._log(f"Copied {done} of {len(sources)}: {destination}")
        finally:
            pool.shutdown(cancel_futures=True)

    def _file_pairs(self, upload: Upload) -> list[tuple[str, str]]:
        """List (source, destination) for each file, by rsync's rules for a trailing slash."""
        source, destination = upload.source, upload.destination
        names = self._names_in_folder(upload)
        into_local_folder = names is None and not is_remote(destination) and Path(destination).is_dir()
        if (destination.endswith("/") or into_local_folder) and not source.endswith("/"):
            destination = posixpath.join(destination, base_name(source))
        if names is None:
            return [(source, destination)]
        if any(name.startswith("/") or ".." in name.split("/") for name in names):
            raise InvalidInput(upload.location.problem(f"{source} holds a name that leads out of {destination}."))
        return [(posixpath.join(source, name), posixpath.join(destination, name)) for name in names]

    def _names_in_folder(self, upload: Upload) -> list[str] | None:
        """The files in a source folder, or None if the source is a single file."""
        source = upload.source
        if source.startswith("s3://"):
            if (kind := file_type(source, self._region)) is None:
                raise InvalidInput(upload.location.problem(f"{upload.key}: {source} does not exist."))
            return s3_files_under(source, self._region) if kind == "dir" else None
        if is_remote(source) or not Path(source).is_dir():
            return None
        walk = os.walk(source, onerror=_raise, followlinks=True)
        return [os.path.relpath(Path(folder, name), source) for folder, _, names in walk for name in names]

    def _copy_file(self, source: str, destination: str) -> str:
        from_s3, to_s3 = source.startswith("s3://"), destination.startswith("s3://")
        if source.startswith(WEB_SCHEMES):
            with tempfile.TemporaryDirectory() as scratch:
                _download(source, Path(scratch, "download"))
                self._copy_file(f"{scratch}/download", destination)
        elif from_s3 and to_s3:
            s3_path(source, self._region).copy(s3_path(destination, self._region))
        elif to_s3:
            with Path(source).open("rb") as file:
                s3_path(destination, self._region).upload(file)
        elif from_s3:
            with (
                s3_path(source, self._region).open("rb") as remote,
                writing(_with_parents_created(destination)) as local,
            ):
                shutil.copyfileobj(remote, local)
        elif Path(source).resolve() != Path(destination).resolve():
            shutil.copy(source, _with_parents_created(destination))
        return destination


def _with_parents_created(path: str) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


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
