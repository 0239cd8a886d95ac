"""The orders that go in, by three ways, and the ledger of them that everything is checked against."""

import gzip
import json
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from random import Random

DAYS = ["2025-03-03", "2025-03-04"]

_START_S = int(datetime.fromisoformat(DAYS[0]).replace(tzinfo=UTC).timestamp())
_LOG = Path("logs/orders.log")


class Sources:
    def __init__(self, rng: Random, drop_folder: Path) -> None:
        self.orders: list[dict] = []
        self.broken_lines: list[str] = []
        self._rng = rng
        self._drop_folder = drop_folder
        self._pages = self._rotations = self._made = 0
        for folder in (Path("pages"), _LOG.parent, drop_folder / "temp", drop_folder / "ready"):
            folder.mkdir(parents=True)
        _LOG.touch()

    def give_more(self) -> None:
        self._publish_page()
        self._append_to_log()
        if self._rng.random() < 0.3:
            self._drop_file()

    def rotate_log(self) -> None:
        self._rotations += 1
        rotated = _LOG.with_name(f"{_LOG.name}-{self._rotations:08}")
        if self._rng.random() < 0.5:
            _LOG.rename(rotated)
        else:
            shutil.copyfile(_LOG, rotated)
        _LOG.write_bytes(b"")
        if self._rng.random() < 0.5:
            Path(f"{rotated}.gz").write_bytes(gzip.compress(rotated.read_bytes(), 1))
            rotated.unlink()

    def spoil_last_page(self) -> None:
        Path(f"pages/{self._pages - 1}").write_text("")

    def end(self) -> None:
        Path("pages/no-more").touch()

    def _publish_page(self) -> None:
        orders = [order | {"api_id": order["id"]} for order in self._some("api")]
        Path("pages/next").write_text(_lines(orders))
        Path("pages/next").rename(f"pages/{self._pages}")
        self._pages += 1
        self.orders += orders

    def _append_to_log(self) -> None:
        orders, broken = self._some("log"), f'{{"broken": {len(self.broken_lines)}'
        with _LOG.open("a") as log:
            log.write(f"{_lines(orders)}{broken}\n")
        self.orders += orders
        self.broken_lines.append(broken)

    def _drop_file(self) -> None:
        orders, aside = self._some("drop"), self._drop_folder / "temp/orders"
        with suppress(OSError):  # a file that did not fit on the disk was never given
            aside.write_text(_lines(orders))
            aside.rename(self._drop_folder / "ready" / orders[0]["id"])
            self.orders += orders

    def _some(self, source: str) -> list[dict]:
        """Mostly a few. Now and then there are enough to keep a second worker busy."""
        rng, first = self._rng, self._made
        self._made += rng.randint(1, 3000 if rng.random() < 0.05 else 100)
        return [
            {
                "id": f"{source}-{number}",
                "ts": _START_S + rng.randrange(86400 * len(DAYS)),
                "user": f"user-{rng.randrange(200)}",
                "cents": rng.randint(-100, 10_000),
            }
            for number in range(first, self._made)
        ]


def _lines(orders: list[dict]) -> str:
    return "".join(f"{json.dumps(order)}\n" for order in orders)
