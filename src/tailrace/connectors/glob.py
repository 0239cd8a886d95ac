# TRANSITIONAL: this whole file -> tailrace.fs.glob (Glob, GlobScan)
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.connectors.secrets import ExpandedPath
from tailrace.fs import glob


@dataclass
class Walk:
    paths: list[Path] = field(default_factory=list)
    folders: set[Path] = field(default_factory=set)
    closed: dict[Path, str] = field(default_factory=dict)


class Glob(glob.Glob):
    def __init__(self, setting: ExpandedPath) -> None:
        super().__init__(setting.value, setting.folder)
        self.setting = setting

    def walk(self) -> Walk:
        scan = self.scan()
        return Walk(scan.paths, scan.folders, scan.unreadable)
