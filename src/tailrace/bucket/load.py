"""From a bucket file to a bucket that is ready to run on this machine."""

import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from tailrace.bucket.aleph2.scripting import unwrap, with_scripts
from tailrace.bucket.aleph2.translation import Translation, is_aleph2, translate, unvalidated_harvest_configs
from tailrace.bucket.settings import BucketSettings, NodeSettings
from tailrace.config.document import Document, Location, Plain, load_document, read_text, typed
from tailrace.config.home import tailrace_home
from tailrace.config.settings import validate
from tailrace.connectors.table import check_connectors, section_entries
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.harvest.placement import exclusion_reason
from tailrace.harvest.script import HarvestScript, find_library, find_source
from tailrace.harvest.settings import HarvestSettings
from tailrace.store.names import parse_bucket_name

FindLibrary = Callable[[str, Path], Path]

_KEYS_THAT_FIND_A_SCRIPT = {
    "enabled",
    "script",
    "local_script_url",
    "resource_name",
    "library_ids_or_names",
    "required_assets",
}


@dataclass(frozen=True)
class Bucket:
    """A validated bucket file, with its scripts and libraries found on this machine."""

    name: str
    path: Path
    settings: BucketSettings
    node: NodeSettings
    scripts: tuple[HarvestScript, ...]
    as_json: str
    """The document, for `$A2_BUCKET_STR`."""
    script_line: int
    """The line of the file on which an inline stream script begins."""
    notes: Sequence[Problem]

    def refusal(self) -> str | None:
        """Return why the bucket may not run on this machine, or `None` if it may."""
        for script in self.scripts:
            for asset in script.settings.required_assets:
                if not asset.exists():
                    return f"the required asset {asset} is missing"
        return exclusion_reason(self.settings.node_list_rules, socket.gethostname(), self.node.labels)


def load_node_settings() -> NodeSettings:
    path = tailrace_home() / "config.yaml"
    has_settings = path.exists() and any(line.strip()[:1] not in "#" for line in read_text(path).splitlines())
    return validate(NodeSettings, load_document(path)) if has_settings else NodeSettings()


def load_buckets(document: Document, node: NodeSettings) -> list[Bucket]:
    """Return a file's bucket, followed by a bucket for each job of an Aleph2 document that has several."""
    name = f"/{document.path.stem}"
    document, translation = _translate(document, node, name, find_library)
    return [_build_bucket(document, each, node, name, find_library) for each in (translation, *translation.jobs)]


def load_bucket(
    document: Document, node: NodeSettings, *, default_name: str | None = None, find_library: FindLibrary = find_library
) -> Bucket:
    """Like `load_buckets`, but refuse a document that needs more than one bucket."""
    default_name = default_name or f"/{document.path.stem}"
    document, translation = _translate(document, node, default_name, find_library)
    translation.require_single_bucket(document)
    return _build_bucket(document, translation, node, default_name, find_library)


def _translate(
    document: Document, node: NodeSettings, default_name: str, find_library: FindLibrary
) -> tuple[Document, Translation]:
    if isinstance(document.data, dict):
        document = with_scripts(unwrap(document))
    try:
        if isinstance(document.data, dict) and is_aleph2(document):
            return document, translate(document, default_name)
        settings = validate(BucketSettings, document)
    except InvalidInput as error:
        problems = [*error.problems, *_missing_scripts(document, node, find_library)]
        raise InvalidInput(*sorted(problems, key=lambda problem: problem.line or 0)) from None
    return document, Translation(settings, [("harvest", index) for index in range(len(settings.harvest))])


def _missing_scripts(document: Document, node: NodeSettings, find_library: FindLibrary) -> Problems:
    """Find the missing scripts of an invalid document, so that all its problems are reported at once."""
    problems = Problems()
    for location, entry in _unvalidated_harvest_entries(document.data):
        keys = {key: value for key, value in entry.items() if key in _KEYS_THAT_FIND_A_SCRIPT}
        with (
            suppress(InvalidInput),
            _collect_errors(problems, document, location),
        ):  # validation errors are already reported
            settings = validate(HarvestSettings, replace(document, data=keys))
            if settings.enabled:
                _find_script("", settings, document.folder, node, find_library)
    return problems


def _unvalidated_harvest_entries(data: Any) -> Iterator[tuple[Location, dict[str, Any]]]:
    if isinstance(data, dict):
        entries = section_entries("harvest", data.get("harvest"))
        yield from ((location, entry) for location, entry in entries if isinstance(entry, dict))
        yield from unvalidated_harvest_configs(data)


def _build_bucket(
    document: Document, translation: Translation, node: NodeSettings, default_name: str, find_library: FindLibrary
) -> Bucket:
    settings, problems = translation.settings, Problems()
    name = settings.full_name or default_name
    with _collect_errors(problems, document, (), "The file's name cannot be the bucket's, so set full_name. "):
        parse_bucket_name(name)
    scripts: dict[str, HarvestScript] = {}
    for number, (entry, location) in enumerate(zip(settings.harvest, translation.harvest_locations, strict=True), 1):
        with _collect_errors(problems, document, location):
            script_name = entry.name or ("script" if number == 1 else f"script-{number}")
            if script_name in scripts:
                raise ValueError(f'two scripts are named "{script_name}". Each needs a name of its own for its cursor.')
            if entry.enabled:
                scripts[script_name] = _find_script(script_name, entry, document.folder, node, find_library)
    try:
        check_connectors(settings.inputs, settings.outputs, node.kafka, settings.on_failure)
    except InvalidInput as error:
        problems += [replace(problem, file=problem.file or str(document.path)) for problem in error.problems]
    problems += (document.problem(*found) for found in replace(settings, full_name=name).conflicts())
    problems.raise_any()
    as_json = msgspec.json.encode(_with_json_types({"full_name": name} | document.data)).decode()
    line = document.first_line_of_text(translation.script_location)
    return Bucket(name, document.path, settings, node, tuple(scripts.values()), as_json, line, translation.notes)


def _find_script(
    name: str, entry: HarvestSettings, folder: Path, node: NodeSettings, find_library: FindLibrary
) -> HarvestScript:
    libraries = tuple(find_library(library, folder) for library in entry.library_ids_or_names)
    working_dir = entry.working_dir or node.working_dir or Path(tempfile.gettempdir())
    # A script that exists on only some nodes is listed as a required asset. Its absence here is not an error.
    is_elsewhere = entry.local_script_url and not all(asset.exists() for asset in entry.required_assets)
    return HarvestScript(
        name, entry, b"" if is_elsewhere else find_source(entry, libraries, folder), libraries, working_dir
    )


@contextmanager
def _collect_errors(problems: Problems, document: Document, location: Location, preface: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        problems.append(document.problem(location, f"{preface}{error}"))


def _with_json_types(value: Any) -> Any:
    """Give unquoted values their JSON types. A number keeps its digits, so `1.10` does not become `1.1`."""
    match value:
        case dict():
            return {str(key): _with_json_types(item) for key, item in value.items()}
        case list():
            return [_with_json_types(item) for item in value]
        case Plain() if type(typed(value)) in (int, float):
            return msgspec.Raw(value.encode())
    return typed(value)
