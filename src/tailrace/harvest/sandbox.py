"""Running a script under bubblewrap, where it sees its own folders, the system's programs, and nothing else."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from glob import glob
from math import ceil
from pathlib import Path

MAX_MEMORY_BYTES = 1 << 30
MAX_PROCESSES = 128
MAX_DISK_BYTES = 1 << 30
MAX_TEMP_BYTES = 256 << 20

_PATH = "/usr/local/bin:/usr/bin:/bin"
_NOBODY = "65534"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Not all of /etc, which holds the secrets of whatever else the service's user may read.
_SYSTEM_SETTINGS = (
    *("alternatives", "ld.so.cache", "localtime", "java*", "ssl/certs", "ssl/openssl.cnf", "ca-certificates"),
    *("pki/ca-trust", "pki/tls/certs", "protocols", "services"),
)
_NETWORK_SETTINGS = ("hosts", "nsswitch.conf", "resolv.conf")
# The script's variables come from a file, and only now: as LD_PRELOAD or BASH_ENV, they could take over bubblewrap
# or skip the limits, and on a command line other users could read them. In a cluster, descriptor 9 is a file that
# all of the node's scripts depend on.
_ENTER = (
    f"ulimit -c 0 -d {MAX_MEMORY_BYTES >> 10} -u {MAX_PROCESSES} -f $1 && shift && "
    'mapfile -d "" -t variables < "$0" && exec env -i -- "${variables[@]}" "$@" 9>&-'
)


@dataclass(frozen=True)
class Sandbox:
    has_network: bool = False
    readable: tuple[Path, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """All that the script gets of the caller's environment."""
    hidden: tuple[Path, ...] = ()
    """Folders that are hidden even if they are inside a readable one."""
    max_disk_bytes: int | None = MAX_DISK_BYTES
    """`None` leaves only the limit that the disk's free space sets."""

    def environment(self, home: Path) -> dict[str, str]:
        return {"PATH": _PATH, "HOME": str(home), "LANG": "C.UTF-8", "TMPDIR": "/tmp", **self.variables}

    def wrap(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        run_folder: Path,
        writable: Sequence[Path],
        libraries: Sequence[Path],
        working_dir: Path,
        max_file_bytes: int,
    ) -> list[str]:
        """Return a command that runs `command` in the sandbox, with `environment`. Folders keep their paths inside."""
        variables = run_folder / "variables"
        variables.write_bytes(b"".join(os.fsencode(f"{name}={value}\0") for name, value in environment.items()))
        args = _isolation(has_network=self.has_network)
        for path in self.readable:
            args += ["--ro-bind-try", path, path]
        visible = [*map(Path, _SYSTEM), *self.readable]
        covered = [path for path in self.hidden if any(path.resolve().is_relative_to(each) for each in visible)]
        for path in covered:
            args += ["--tmpfs", path.resolve()]
        for path in libraries:
            args += ["--ro-bind", path, path]
        for path in (run_folder, *writable):
            args += ["--bind", path, path]
        for path in (*(path.resolve() for path in covered), Path("/dev"), Path("/")):
            args += ["--remount-ro", path]
        args += ["--chdir", working_dir, "--", "bash", "-c", _ENTER, variables, str(ceil(max_file_bytes / 1024))]
        return [*map(str, args), *command]


def sandbox_problem() -> str | None:
    """Explain why this machine cannot run a sandbox, or return `None` if it can."""
    return _probe(program) if (program := shutil.which("bwrap")) else "bubblewrap is not installed"


@cache
def _probe(program: str) -> str | None:
    tried = subprocess.run([*_isolation(has_network=False), "--", "true"], capture_output=True, text=True, env={})
    return f"bubblewrap does not work here: {tried.stderr.strip().rstrip('.')}" if tried.returncode else None


def _isolation(*, has_network: bool) -> list[str | Path]:
    args: list[str | Path] = [shutil.which("bwrap") or "/usr/bin/bwrap", "--unshare-all", "--unshare-user"]
    args += ["--disable-userns", "--cap-drop", "ALL", "--uid", _NOBODY, "--gid", _NOBODY, "--hostname", "sandbox"]
    args += ["--clearenv", "--setenv", "PATH", _PATH, "--proc", "/proc", "--dev", "/dev"]
    for folder in ("/tmp", "/dev/shm"):
        args += ["--size", str(MAX_TEMP_BYTES), "--tmpfs", folder]
    if has_network:
        args.append("--share-net")
    settings = (*_SYSTEM_SETTINGS, *(_NETWORK_SETTINGS if has_network else ()))
    for path in (*_SYSTEM, *(found for name in settings for found in glob(f"/etc/{name}"))):  # noqa: PTH207
        args += ["--ro-bind-try", path, path]
    return args
