"""One entry under `harvest`. The keys are those of Aleph2's script harvester, and a few more."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from tailrace.config.document import Location
from tailrace.config.settings import BesideFile, OneOrMany
from tailrace.config.values import LocalPath, PositiveDuration
from tailrace.records.settings import ReadSettings

_MODES = ("script", "local_script_url", "resource_name")


def _existing_folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{path} is not a folder.")
    return path


WorkingDir = Annotated[Path, BesideFile(_existing_folder)]


@dataclass(frozen=True, kw_only=True)
class HarvestSettings(ReadSettings):
    name: str | None = None
    """Names the script in the log, and keeps its cursor its own when entries are reordered."""
    enabled: bool = True
    """Whether the script runs."""
    script: str | None = None
    """The script itself. It runs under bash, or under its own `#!` line."""
    local_script_url: str | None = None
    """The path of a script on this machine."""
    resource_name: str | None = None
    """The name of a script inside one of the libraries."""
    library_ids_or_names: Annotated[tuple[str, ...], OneOrMany] = ()
    """Zip or jar files, each looked for at its path, under `$TAILRACE_HOME/library/`, then beside the bucket file."""
    args: dict[str, str | None] = field(default_factory=dict)
    """Environment variables for the script, exactly as written."""
    required_assets: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    """Paths that must exist on a node for the bucket to run there."""
    working_dir: WorkingDir | None = None
    """Where the script runs. Default: `working_dir` in `config.yaml`, else the system's temporary folder."""
    max_runtime_s: PositiveDuration | None = None
    """Stops a run that takes longer."""
    max_silence_s: PositiveDuration | None = None
    """Stops a run that prints nothing on stdout for this long."""
    watchdog_enabled: bool = True
    """With `false`, the script runs once and is not started again."""
    stdout: Literal["records", "log"] = "records"
    """Where the script's stdout goes. In Aleph2 documents the default is `log`."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"script": value} if isinstance(value, str) else value

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        modes = [mode for mode in _MODES if getattr(self, mode)]
        if len(modes) > 1:
            yield (modes[1],), f"{' and '.join(modes)} each name a script. Keep one of them."
        elif not modes and self.enabled:
            yield (), "there is no script to run. Give script, local_script_url or resource_name."
        elif "\0" in (self.script or ""):
            yield ("script",), "the script has a NUL character, which no shell can run."
        for name, value in self.args.items():
            if not name or "=" in name or "\0" in f"{name}{value}":
                yield (
                    ("args", name),
                    f'args: "{name}" cannot be an environment variable: it has "=" or a NUL, or is empty.',
                )
