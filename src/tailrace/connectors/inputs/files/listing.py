"""What is on disk. A file or folder that goes away or cannot be read meanwhile is simply not there."""

import glob
import os
from contextlib import suppress
from pathlib import Path

from tailrace.connectors.inputs.files.cursor import Found
from tailrace.connectors.secrets import ExpandedPath


def matching_files(setting: ExpandedPath) -> tuple[dict[Path, Found], dict[Path, str]]:
    """The files that the glob matches, with links followed, and the name that matched each."""
    files, names = {}, {}
    for name in sorted(glob.iglob(str(setting.value), root_dir=setting.folder, recursive=True)):  # noqa: PTH207
        path = setting.folder / name
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        if (target not in files or target == path) and (found := Found.at(target)):
            files[target], names[target] = found, os.path.normpath(path)
    return files, names


def folders_of(setting: ExpandedPath) -> set[Path]:
    """Where a new match, or a new folder that may get one, would appear."""
    folders = set()
    for pattern in (setting.value.parent, *setting.value.parent.parents):
        names = glob.glob(f"{pattern}/", root_dir=setting.folder, recursive=True)  # noqa: PTH207
        folders |= {setting.folder / name for name in names}
        if names and not glob.has_magic(str(pattern)):
            break
    return folders


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def files_near(folder: Path) -> list[Found]:
    """Those in a folder and in its subfolders, where logrotate's `olddir` often is."""
    entries = [folder / name for name in names_in(folder)]
    below = [entry / name for entry in entries for name in names_in(entry)]
    return list(filter(None, map(Found.at, entries + below)))


def has_changed(folder: Path, since_ns: int) -> bool:
    with suppress(OSError):
        return folder.stat().st_mtime_ns >= since_ns
    return False
