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
from tailrace.bucket.aleph2.translation import Translation, is_aleph2, translate
from tailrace.bucket.settings import BucketSettings, NodeSettings
from tailrace.config.document import Document, Location, Plain, load_document, read_text, typed
from tailrace.config.home import tailrace_home
from tailrace.config.settings import validate
from tailrace.connectors.check import check_connectors
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.harvest.placement import refusal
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
        """Why the bucket may not run on this machine."""
        for script in self.scripts:
            for asset in script.settings.required_assets:
                if not asset.exists():
                    return f"the required asset {asset} is missing"
        return refusal(self.settings.node_list_rules, socket.gethostname(), self.node.labels)


def load_node_settings() -> NodeSettings:
    path = tailrace_home() / "config.yaml"
    has_settings = path.exists() and any(line.strip()[:1] not in "#" for line in read_text(path).splitlines())
    return validate(NodeSettings, load_document(path)) if has_settings else NodeSettings()


def load_buckets(document: Document, node: NodeSettings) -> list[Bucket]:
    """A file's bucket, and then one for each job of an Aleph2 document that has several."""
    document, translation = _translated(document, node, _name_of(document), find_library)
    return [
        _bucket(document, each, node, _name_of(document), find_library) for each in (translation, *translation.jobs)
    ]


def load_bucket(
    document: Document, node: NodeSettings, *, default_name: str | None = None, find_library: FindLibrary = find_library
) -> Bucket:
    """For a caller that can run only one bucket for each document."""
    default_name = default_name or _name_of(document)
    document, translation = _translated(document, node, default_name, find_library)
    if translation.jobs:
        message = "here a document runs one stream script. Give each job a bucket of its own, with this one as input."
        raise InvalidInput(document.problem(("analytic_thread", "jobs"), message))
    return _bucket(document, translation, node, default_name, find_library)


def _name_of(document: Document) -> str:
    return f"/{document.path.stem}"


def _translated(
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
    """Mistakes in other keys need not hide that a script is not there."""
    problems = Problems()
    for place, entry in _written_entries(document.data):
        finding = {key: value for key, value in entry.items() if key in _KEYS_THAT_FIND_A_SCRIPT}
        with suppress(InvalidInput), _reported(problems, document, place):  # what validate finds is reported already
            settings = validate(HarvestSettings, replace(document, data=finding))
            if settings.enabled:
                _script("", settings, document.folder, node, find_library)
    return problems


def _written_entries(data: Any) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Each harvest entry, as far as it can be made out in a document that is not valid."""
    for key in ("harvest", "harvest_configs") if isinstance(data, dict) else ():
        for index, entry in enumerate(data[key] if isinstance(data.get(key), list) else [data.get(key)]):
            match entry:
                case {"config": dict(config)} if key == "harvest_configs":
                    libraries = {"library_ids_or_names": entry.get("library_names_or_ids")}
                    yield (key, index, "config"), libraries | entry | config
                case dict():
                    yield (key, index), entry


def _bucket(
    document: Document, translation: Translation, node: NodeSettings, default_name: str, find_library: FindLibrary
) -> Bucket:
    settings, problems = translation.settings, Problems()
    name = settings.full_name or default_name
    with _reported(problems, document, (), "The file's name cannot be the bucket's, so set full_name. "):
        parse_bucket_name(name)
    scripts: dict[str, HarvestScript] = {}
    for number, (entry, place) in enumerate(zip(settings.harvest, translation.harvest_places, strict=True), 1):
        with _reported(problems, document, place):
            script_name = entry.name or ("script" if number == 1 else f"script-{number}")
            if script_name in scripts:
                raise ValueError(f'two scripts are named "{script_name}". Each needs a name of its own for its cursor.')
            if entry.enabled:
                scripts[script_name] = _script(script_name, entry, document.folder, node, find_library)
    try:
        check_connectors(settings.inputs, settings.outputs, node.kafka, settings.on_failure)
    except InvalidInput as error:
        problems += [replace(problem, file=problem.file or str(document.path)) for problem in error.problems]
    problems += (document.problem(*found) for found in replace(settings, full_name=name).conflicts())
    problems.raise_any()
    as_json = msgspec.json.encode(_as_written({"full_name": name} | document.data)).decode()
    line = document.first_line_of_text(translation.script_place)
    return Bucket(name, document.path, settings, node, tuple(scripts.values()), as_json, line, translation.notes)


def _script(
    name: str, entry: HarvestSettings, folder: Path, node: NodeSettings, find_library: FindLibrary
) -> HarvestScript:
    libraries = tuple(find_library(library, folder) for library in entry.library_ids_or_names)
    working_dir = entry.working_dir or node.working_dir or Path(tempfile.gettempdir())
    # A script that lies on some nodes only is one of its own assets, and missing assets are no fault of the file.
    is_elsewhere = entry.local_script_url and not all(asset.exists() for asset in entry.required_assets)
    return HarvestScript(
        name, entry, b"" if is_elsewhere else find_source(entry, libraries, folder), libraries, working_dir
    )


@contextmanager
def _reported(problems: Problems, document: Document, place: Location, preface: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        problems.append(document.problem(place, f"{preface}{error}"))


def _as_written(value: Any) -> Any:
    """JSON types for unquoted values, but with a number's own digits: `1.10` stays so."""
    match value:
        case dict():
            return {str(key): _as_written(item) for key, item in value.items()}
        case list():
            return [_as_written(item) for item in value]
        case Plain() if type(typed(value)) in (int, float):
            return msgspec.Raw(value.encode())
    return typed(value)
