"""Counting what came out against the ledger of what went in."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.soak.sources import DAYS, Sources
from tailrace import read_records
from tailrace.records.formats import zstd

_WINDOW_S = 6 * 3600


def report(sources: Sources, taken: list[tuple[int, dict]], tables: Path) -> int:
    """Print a line for each count. Returns the exit status."""
    good = [order for order in sources.orders if order["cents"] >= 0]
    refunds = [order for order in sources.orders if order["cents"] < 0]
    checked = [order | {"checked": True} for order in good]
    windows = {order["id"]: (order["user"], order["ts"] // _WINDOW_S * _WINDOW_S) for order in good}
    totals = Counter(windows.values())

    results = list(read_records("/orders:results"))
    steps = [result for result in results if "nth" in result]
    # A killed script may leave half a line, which its next run prints whole.
    rejects = [each for each in read_records("/orders:rejects") if each["source"] != "api" or "refund" in each["cause"]]
    counts = {
        "raw": (sources.orders, read_records("/orders:raw")),
        "records": (checked, read_records("/orders")),
        "rejects": (refunds + sources.broken_lines, map(_rejected, rejects)),
        "results": (list(windows), (step["id"] for step in steps)),
        "state": (
            [(window, nth + 1) for window, total in totals.items() for nth in range(total)],
            ((windows.get(step["id"]), step["nth"]) for step in steps),
        ),
        "windows": (
            [{"user": user, "orders": total, "start": start} for (user, start), total in totals.items()],
            (result for result in results if "orders" in result),
        ),
        "second bucket": (checked, read_records("/copy")),
        "archive": (checked, _archived("records")),
        "output": (list(enumerate(enumerate(results))), enumerate(_without_repeats(taken))),
        "tables": (
            [(_day(order), {key: order[key] for key in ("id", "user", "cents")}) for order in good],
            ((day, row) for day in DAYS for row in _rows(_folder(tables, day))),
        ),
    }
    print(f"\n{'':<15}{'expected':>10}{'lost':>10}{'extra':>10}")
    agreements = [_compare(name, *sides) for name, sides in counts.items()]
    print(f"\nThe output got {len(taken) - len(_without_repeats(taken)):,} results again, with the ids that they had.")
    print("Nothing was lost or doubled." if all(agreements) else "FAILED")
    return 0 if all(agreements) else 1


def torn_tables(tables: Path) -> list[str]:
    """The days whose table is not as its manifest says, or is not the start of what the bucket has."""

    def is_whole(day: str) -> bool:
        folder = _folder(tables, day)
        if not (folder / "_SUCCESS").exists():
            return False
        ids, written = [row["id"] for row in _rows(folder)], json.loads((folder / "_manifest.json").read_text())["rows"]
        return ids == [record["id"] for record in read_records("/orders", day)][:written] and len(ids) == written

    return [day for day in DAYS if not is_whole(day)]


def _compare(name: str, expected: Iterable[object], found: Iterable[object]) -> bool:
    wanted, got = (Counter(json.dumps(each, sort_keys=True) for each in side) for side in (expected, found))
    lost, extra = wanted - got, got - wanted
    example = f"  such as {next(iter(extra or lost))[:200]}" if lost or extra else ""
    print(f"{name:<15}{wanted.total():>10,}{lost.total():>10,}{extra.total():>10,}{example}")
    return wanted == got


def _without_repeats(taken: list[tuple[int, dict]]) -> list[tuple[int, dict]]:
    """In the order of first arrival. One id with two contents is no repeat."""
    return list({(position, str(record)): (position, record) for position, record in taken}.values())


def _archived(stream: str) -> list[dict]:
    segments = Path("archive/orders", stream).glob("*/*/*/*.jsonl.zst")
    return [json.loads(line) for path in segments for line in zstd.decompress(path.read_bytes()).splitlines()]


def _rejected(reject: dict) -> object:
    return json.loads(reject["text"]) if "refund" in reject["cause"] else reject["text"]


def _day(order: dict) -> str:
    return f"{datetime.fromtimestamp(order['ts'], UTC):%Y-%m-%d}"


def _folder(tables: Path, day: str) -> Path:
    return tables.joinpath("Orders", *day.split("-"))


def _rows(folder: Path) -> list[dict]:
    return [json.loads(line) for part in sorted(folder.glob("part-*")) for line in part.read_bytes().splitlines()]
