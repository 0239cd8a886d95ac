"""What a served file's new version changes, for the change log."""

from collections.abc import Iterable
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

from tailrace.service.registry import GoodFile


class FileChange(NamedTuple):
    action: str
    name: str
    files: str


def digests_of(paths: Iterable[Path]) -> dict[str, str]:
    """Hash the files that exist. This blocks."""
    digests = {}
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            digests[str(path)] = file_digest(file, "sha256").hexdigest()
    return digests


def changes_between(before: GoodFile | None, after: GoodFile | None) -> list[FileChange]:
    """Compare two good versions of one file. Only content counts, so saving a file unchanged is no change."""
    if before and after and before.name in (None, after.name):
        edited = [Path(path).name for path in _edited_files(before, after)]
        return [FileChange("change", _name_of(after), ", ".join(edited))] if edited else []
    versions = [("delete", before), ("add", after)]
    return [FileChange(action, _name_of(good), Path(good.path).name) for action, good in versions if good]


def _edited_files(before: GoodFile, after: GoodFile) -> list[str]:
    edited = [path for path, digest in after.digests.items() if before.digests.get(path, digest) != digest]
    is_script_edited = before.script != after.script and not edited  # all that is known if there were no digests
    return [after.path, *edited] if before.text != after.text or is_script_edited else edited


def _name_of(good: GoodFile) -> str:
    return good.name or f"/{Path(good.path).stem}"
