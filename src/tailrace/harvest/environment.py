"""The environment that a script gets."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from math import ceil
from pathlib import Path

from tailrace.fs import AnyPath
from tailrace.harvest.script import HarvestScript
from tailrace.processes.text import os_text
from tailrace.store.names import signature

CURSOR_FILE = "TAILRACE_CURSOR_FILE"
MAX_VARIABLE_BYTES = 128 << 10  # Linux's limit for a name, "=", a value and a NUL


@dataclass(frozen=True)
class TrialLimits:
    """The limits of `tailrace test`."""

    num_objects: int
    max_runtime: timedelta


def bucket_variables(name: str, folder: AnyPath, as_json: str, trial: TrialLimits | None) -> dict[str, str]:
    variables = {
        "A2_BUCKET_HDFS_PATH": str(folder),
        "A2_BUCKET_PATH": name,
        "A2_BUCKET_STR": os_text(as_json),
        "A2_BUCKET_SIGNATURE": signature(name),
    }
    if trial:
        variables["A2_TEST_NUM_OBJECTS"] = str(trial.num_objects)
        variables["A2_TEST_MAX_RUNTIME_S"] = str(ceil(trial.max_runtime.total_seconds()))
    return variables


def script_environment(
    script: HarvestScript, bucket: Mapping[str, str], cursor: bytes, run_folder: Path, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Merge the caller's variables, Tailrace's and `args`. An oversize value moves to the file `$NAME_FILE`."""
    libraries = os.pathsep.join(map(str, script.libraries))
    environment = {
        "PYTHONUNBUFFERED": "1",  # or a cursor could be committed while the lines before it still sit in a buffer
        **{name: value for name, value in inherited.items() if not name.startswith("A2_TEST_")},
        "PWD": str(script.working_dir),
        **bucket,
        "A2_MODULE_PATH": "",  # Aleph2's own jars, of which there are none here
        "A2_LIBRARY_PATH": libraries,
        "A2_CLASS_PATH": libraries,
        "TAILRACE_CURSOR": os.fsdecode(cursor.rstrip(b"\r\n").replace(b"\0", b"")),
        **{os_text(name): os_text(value or "") for name, value in script.settings.args.items()},
        CURSOR_FILE: str(run_folder / "cursor"),
    }
    for number, (name, value) in enumerate(list(environment.items())):
        if len(os.fsencode(f"{name}={value}")) >= MAX_VARIABLE_BYTES:
            path = run_folder / f"variable-{number}"
            path.write_bytes(os.fsencode(environment.pop(name)))
            environment.setdefault(f"{name}_FILE", str(path))
    return environment
