"""Counting what came out against the ledger of what went in."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.soak.damage import Damager, by_position
from benchmarks.soak.sources import DAYS, Sources
from tailrace import read_records
from tailrace.records.formats import zstd

_WINDOW_S = 6 * 3600


def report(sources: Sources, taken: list[tuple[str, int, dict]], tables: Path, damager: Damager) -> int:
    """Print a line for each count. Returns the exit status."""
    never_read = {order["id"] for order in damager.unprocessed}  # "raw" accounts for them, so no later count does
    processed = [order for order in sources.orders if order["id"] not in never_read]
    good = [order for order in processed if order["cents"] >= 0]
    refunds = [order for order in processed if order["cents"] < 0]
    checked = [order | {"checked": True} for order in good]
    windows = {order["id"]: (order["user"], order["ts"] // _WINDOW_S * _WINDOW_S) for order in good}
    totals = Counter(windows.values())

    def both(stream: str, pick: Callable[[list[dict]], Iterable[object]]) -> tuple[Iterable[object], ...]:
        """What a stream has, and what it was reported to have lost."""
        return pick(list(read_records(f"/orders:{stream}"))), pick(list(damager.lost[stream].values()))

    def steps(results: list[dict]) -> list[dict]:
        return [result for result in results if "nth" in result]

    lost_records, lost_results = list(damager.lost["records"].values()), damager.lost["results"]
    counts = {
        "raw": (sources.orders, *both("raw", list)),
        "records": (checked, *both("records", list)),
        "rejects": (refunds + sources.broken_lines, *both("rejects", _rejected)),
        "results": (list(windows), *both("results", lambda results: (step["id"] for step in steps(results)))),
        "state": (
            [(window, nth + 1) for window, total in totals.items() for nth in range(total)],
            *both("results", lambda results: ((windows.get(step["id"]), step["nth"]) for step in steps(results))),
        ),
        "windows": (
            [{"user": user, "orders": total, "start": start} for (user, start), total in totals.items()],
            *both("results", lambda results: (result for result in results if "orders" in result)),
        ),
        "second bucket": (checked, read_records("/copy"), lost_records),
        "archive": (checked, _archived("records"), lost_records),
        "output": ((by_position("results") | lost_results).items(), _delivered(taken), lost_results.items()),
        "tables": (
            map(_as_row, good),
            ((day, row) for day in DAYS for row in _rows(_folder(tables, day))),
            map(_as_row, lost_records),
        ),
    }
    print(f"\n{'':<15}{'expected':>10}{'lost':>10}{'extra':>10}{'reported lost':>15}")
    agreements = [_compare(name, *sides) for name, sides in counts.items()]
    print(f"\nThe output got {len(taken) - len(_delivered(taken)):,} results again, with the ids that they had.")
    print("Nothing was doubled, or lost without a report." if all(agreements) else "FAILED")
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


def _compare(name: str, *sides: Iterable[object]) -> bool:
    """The sides are what is expected, what was found, and what may be missing because it was reported lost."""
    wanted, got, reported = (Counter(json.dumps(each, sort_keys=True) for each in side) for side in sides)
    missing, extra = wanted - got, got - wanted
    lost = missing - reported
    example = f"  such as {next(iter(extra or lost))[:200]}" if lost or extra else ""
    numbers = f"{wanted.total():>10,}{lost.total():>10,}{extra.total():>10,}{(missing & reported).total():>15,}"
    print(f"{name:<15}{numbers}{example}")
    return not (lost or extra)


def _delivered(taken: list[tuple[str, int, dict]]) -> list[tuple[int | str, dict]]:
    """Each result with its position, without repeats. A repeat has both the id and the content of an earlier one."""
    firsts = {(prefix, position, str(record)): (position, record) for prefix, position, record in taken}.values()
    before = [-1, *(position for position, _ in firsts)]
    return [
        (position if position > last else "out of order", record)
        for (position, record), last in zip(firsts, before, strict=False)
    ]


def _archived(stream: str) -> list[dict]:
    segments = Path("archive/orders", stream).glob("*/*/*/*.jsonl.zst")
    return [json.loads(line) for path in segments for line in zstd.decompress(path.read_bytes()).splitlines()]


def _rejected(rejects: list[dict]) -> Iterable[object]:
    for reject in rejects:
        if "refund" in reject["cause"]:
            yield json.loads(reject["text"])
        elif reject["source"] != "api":  # a killed script may leave half a line, which its next run prints whole
            yield reject["text"]


def _as_row(order: dict) -> tuple[str, dict]:
    day = f"{datetime.fromtimestamp(order['ts'], UTC):%Y-%m-%d}"
    return day, {key: order[key] for key in ("id", "user", "cents")}


def _folder(tables: Path, day: str) -> Path:
    return tables.joinpath("Orders", *day.split("-"))


def _rows(folder: Path) -> list[dict]:
    return [json.loads(line) for part in sorted(folder.glob("part-*")) for line in part.read_bytes().splitlines()]
