"""Writes a small store with today's Tailrace, for later ones to open: python -m tests.store.keep_store

Run it once for each new format version. An archive that is in `kept/` is never made again.
"""

import gzip
import json
import subprocess
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from tailrace.clock import DAY_MS
from tailrace.records.batch import Batch
from tailrace.store.change import Change
from tailrace.store.group import CommitGroup
from tailrace.store.index import FORMAT_VERSION
from tailrace.store.names import STREAMS
from tailrace.store.writer import Store
from tests.support import COMMAND

KEPT = Path(__file__).with_name("kept")
PLACE = "/srv/shop"
"""Positions hold whole paths, so the folder is mounted here whenever it is used."""
ADDRESSES = [f"{bucket}:{stream}" for bucket in ("/orders", "/copy", "/slow") for stream in STREAMS]

FILES = {
    "orders.yaml": """
harvest: {name: api, script: bash fetch.sh, working_dir: .}
inputs: [{file: logs/shop.log*}]
time_field: ts
dedupe: {key: id, for: 36500d}
stream: {script_file: alert.js, window: {size: 1h}, alerts: {}}
outputs: [{file: alerts.jsonl}]
""",
    "copy.yaml": "inputs: [{bucket: /orders}]\n",
    "fetch.sh": """
# Each page starts with the last order of the page before.
first=${TAILRACE_CURSOR:-0}
for id in $(seq $first $((first + 3))); do
  printf '{"id":%d,"ts":"2025-03-03T09:%02d:00Z","shop":"Zürich"}\\n' $id $id
done
echo $id > "$TAILRACE_CURSOR_FILE"
echo "fetched from $first" >&2
""",
    "alert.js": """
function enrich(order) {
  if (!order.shop) throw new Error("no shop");
  order.checked = true;
}
function map(json) {
  const order = JSON.parse(json);
  return { mapKey: order.shop, time: order.ts };
}
function checkEmit(shop, orders) {
  return orders >= 3 ? { orders } : null;
}
""",
    "count.js": "function map(json) { return { mapKey: JSON.parse(json).shop }; }\n",
}


def order(number, moment, shop="Lyon"):
    return json.dumps({"id": number, "ts": f"2025-03-{moment}:00Z", "shop": shop}) + "\n"


def in_place(folder, *args):
    """What a command prints when it runs with the folder at `PLACE`."""
    mounted = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/srv", "--bind", folder, PLACE, "--chdir", PLACE]
    command = [*mounted, "--setenv", "TAILRACE_HOME", f"{PLACE}/home", COMMAND, *args]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_buckets(folder, *flags):
    in_place(folder, "run", "--once", *flags, "orders.yaml", "copy.yaml")


def run_filter(folder):
    in_place(folder, "stream", "count.js", "events.jsonl", "--state", "state", "--output", "counts.jsonl")


def fill(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text.lstrip())
    (folder / "logs").mkdir()
    rotated = "".join(order(100 + n, f"02T23:0{n}") for n in range(3)) + '{"broken\n' + order(103, "02T23:30", None)
    (folder / "logs/shop.log.1.gz").write_bytes(gzip.compress(rotated.encode()))
    # So few records close no window by themselves. A final run without the harvest closes two, and opens the alerts.
    closed = [order(104 + n, f"03T08:0{n}") for n in range(4)]
    closed += [order(120 + n, f"03T08:1{n}", "Zürich") for n in range(3)]
    (folder / "logs/shop.log").write_text("".join(closed))
    (folder / "fetch.sh").write_text("")
    run_buckets(folder, "--final")
    (folder / "fetch.sh").write_text(FILES["fetch.sh"].lstrip())
    still_open = [order(108 + n, f"03T09:0{n}") for n in range(3)]
    (folder / "logs/shop.log").write_text("".join(closed + still_open) + order(111, "03T09:10")[:20])
    run_buckets(folder)
    run_buckets(folder)
    _keep_a_slow_sources_sealed_day(folder / "home")
    (folder / "events.jsonl").write_text(order(1, "03T09:00") + order(2, "03T09:01") + order(3, "03T09:02", "Oslo"))
    run_filter(folder)
    (folder / "printed.json").write_text(json.dumps({name: in_place(folder, "cat", name) for name in ADDRESSES}))


def _keep_a_slow_sources_sealed_day(home):
    with closing(Store("/slow", home)) as store:
        for number in range(20):
            group = CommitGroup()
            group.add(Batch("sensor", b'{"n":%d}\n' % number, [number + 1]))
            store.commit(group.as_change(store, is_passthrough=True))
        with patch("tailrace.clock.SteadyClock.read", return_value=time.time_ns() // 1_000_000 + DAY_MS):
            store.commit(Change())


def _ownerless(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch))
        with tarfile.open(KEPT / f"format-{FORMAT_VERSION}.tar.gz", "x:gz") as archive:
            archive.add(scratch, ".", filter=_ownerless)
