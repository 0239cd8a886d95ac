"""A cluster's `zk://` address, and the one that this machine's service joined last."""

import re
from dataclasses import dataclass
from pathlib import Path

from tailrace.config.home import tailrace_home
from tailrace.fs.local import write_atomically

_HOST = r"(?:[\w.-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?"
_ADDRESS = re.compile(rf"zk://(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<path>(?:/\w[\w.-]*)*)/?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class ClusterAddress:
    hosts: str
    path: str

    def __str__(self) -> str:
        return f"zk://{self.hosts}{self.path}"


def parse_cluster(text: str) -> ClusterAddress:
    parts = _ADDRESS.fullmatch(text)
    if not parts or not all(0 < int(port) < 65_536 for port in re.findall(r":(\d+)(?=,|$)", parts["hosts"])):
        raise ValueError(f'"{text}" is not an address like zk://zk1:2181,zk2:2181/path.')
    return ClusterAddress(parts["hosts"], parts["path"])


def remember_cluster(address: ClusterAddress | None) -> None:
    """Save the address, so that `tailrace token` uses the same registry as the service on this machine."""
    if address:
        write_atomically(_address_file(), str(address).encode())
    else:
        _address_file().unlink(missing_ok=True)


def last_cluster() -> ClusterAddress | None:
    return parse_cluster(_address_file().read_text()) if _address_file().exists() else None


def _address_file() -> Path:
    return tailrace_home() / "service" / "cluster"
