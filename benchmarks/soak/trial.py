"""The soak itself. It runs in a copy of `pipeline/`, in which the folder `DISK` is a small file system."""

import os
import struct
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import cycle
from pathlib import Path
from random import Random

from benchmarks.soak import audit
from benchmarks.soak.damage import OTHER_FILES, STREAMS, Damager
from benchmarks.soak.processes import Broken, Command, kill
from benchmarks.soak.receiver import OUTAGES, Receiver
from benchmarks.soak.sources import DAYS, Sources
from tailrace.store.change import Change
from tailrace.store.journal import STREAM_POSITION
from tailrace.store.reading import open_view
from tailrace.store.writer import Store

DISK = "disk"

_TABLES = Path(DISK, "tables")
_FILLER = Path(DISK, "filler")
_VICTIMS = ["supervisor", "worker", "script", "supervisor", "worker", "collect", "script"]
_KILLS_A_ROUND = 20
"""Each round has two damaged files, and one spell each with the disk full, the output down and the clock wrong."""
_CLOCK_FILE = Path("clock-step")
_CLOCK_STEPS_S = [sign * hours * 3600 for hours in (1, 48, 400 * 24) for sign in (1, -1)]
_PATIENCE_S = 120


def soak(seed: int, kills: int, *, sabotage: bool) -> int:
    print(f"seed {seed}", flush=True)
    trial = Trial(Random(seed))
    try:
        for done in range(0, kills, _KILLS_A_ROUND):
            trial.round(min(kills - done, _KILLS_A_ROUND))
            print(", ".join(f"{count} {fault}" for fault, count in sorted(trial.faults.items())), flush=True)
        trial.finish(sabotage=sabotage)
        return audit.report(trial.sources, trial.receiver.taken, _TABLES, trial.damager)
    except Broken as error:
        print(f"FAILED {error}\nThe last damage: {trial.damager.last or 'none'}.")
        return 1


class Trial:
    def __init__(self, rng: Random) -> None:
        self.faults = Counter[str]()
        self.receiver = Receiver()
        home = Path(DISK, "home").resolve()
        os.environ.update(TAILRACE_HOME=str(home), RECEIVER=self.receiver.url)
        self.sources = Sources(Random(rng.random()), home / "data/orders/managed_bucket/import")
        self._rng = rng
        self._outages = cycle(rng.sample(OUTAGES, len(OUTAGES)))
        self.damager = Damager(Random(rng.random()))
        self._streams, self._other_files = cycle(STREAMS), cycle(OTHER_FILES)
        self._clock_steps = cycle(rng.sample(_CLOCK_STEPS_S, len(_CLOCK_STEPS_S)))
        _CLOCK_FILE.write_bytes(bytes(8))
        stepped = {"PYTHONPATH": str(Path(__file__).with_name("clock")), "SOAK_CLOCK_FILE": str(_CLOCK_FILE.resolve())}
        self._run = Command("run", "orders.yaml", "copy.yaml", **stepped)
        self._collect = Command("collect", "tables.yaml", "--date", "..".join(DAYS), "--fout", str(_TABLES))
        self._cat = Command("cat", "/orders")
        self._is_meant_to_run = self._has_lost_a_worker = False
        self.sources.give_more()
        self._until(lambda: self.receiver.taken, "the first result")
        self._collect_s = self._collect_to_end()

    def round(self, kills: int) -> None:
        victims = self._rng.sample((_VICTIMS * kills)[:kills], kills)
        fills_at, (falls_at, rises_at) = self._rng.randrange(kills), sorted(self._rng.choices(range(kills), k=2))
        steps_at, steps_back_at = sorted(self._rng.choices(range(kills), k=2))
        damages_at = self._rng.randrange(kills)
        for number, victim in enumerate(victims):
            if number == steps_at:
                self._step_clock(next(self._clock_steps))
            if number == damages_at:
                self._damage(next(self._streams))
                self._damage(next(self._other_files))
            if number == falls_at:
                self._begin_outage()
            if number == fills_at:
                self._run_out_of_room()
            elif number >= fills_at + 3:
                _FILLER.unlink(missing_ok=True)
            if self._rng.random() < 0.15:
                self.sources.rotate_log()
            self._kill(victim)
            if number == rises_at:
                self.receiver.become("up")
            if number == steps_back_at:
                self._step_clock(0)
        _FILLER.unlink(missing_ok=True)

    def finish(self, *, sabotage: bool) -> None:
        self._keep_running()
        self._run.stop()
        self.sources.give_more()
        self.sources.end()
        if sabotage:
            self.sources.spoil_last_page()
            _spoil_positions()
        self._run.start("--once", "--final")
        if self._run.wait():
            raise Broken(f"The last run failed:\n{self._run.last_messages}")
        self._collect_to_end()
        if sabotage:
            next(_TABLES.rglob("part-*")).write_bytes(b"")
        for messages in (self._run.messages, self._collect.messages):
            if "Traceback" in messages:
                raise Broken(messages[messages.index("Traceback") :][:5000])

    def _kill(self, victim: str) -> None:
        self._keep_running()
        if victim == "collect":
            self._kill_collect()
        elif victim == "supervisor":
            if self._rng.random() < 0.8:  # the other kills land in its start and its recovery
                self._until(lambda: "Starting" in self._run.last_messages or _FILLER.exists(), "a start")
            self._until(lambda: self._hit(self._run.itself), "the supervisor")
            self._run.wait()
            self._is_meant_to_run = self._has_lost_a_worker = False
        else:
            if victim == "worker":
                self._spare_the_next_worker()
            mark = "tailrace.stream.engine.workers" if victim == "worker" else "fetch.sh"
            if not self._hit(lambda: self._run.descendants(mark)):
                _FILLER.unlink(missing_ok=True)  # on a full disk there may never be one
                self._until(lambda: self._hit(lambda: self._run.descendants(mark)), f"a {victim}")
        self.faults[f"{victim} kills"] += 1

    def _spare_the_next_worker(self) -> None:
        """A record at which two workers die is taken for the cause and rejected, which the ledger cannot foresee."""
        if self._has_lost_a_worker:
            self._until_the_stream_moves()
        self._has_lost_a_worker = True

    def _until_the_stream_moves(self) -> None:
        _FILLER.unlink(missing_ok=True)
        before = _stream_position()
        self._until(lambda: self.sources.give_more() or _stream_position() > before, "the stream", 0.3)

    def _hit(self, find: Callable[[], list]) -> bool:
        """Kill one of some processes, soon after they were given work."""
        if not find():
            return False
        self.sources.give_more()
        time.sleep(self._rng.uniform(0, 0.15))
        return bool(found := find()) and kill(self._rng.choice(found))

    def _kill_collect(self) -> None:
        is_hit = False
        while not is_hit:
            self.sources.give_more()
            self._collect.start()
            time.sleep(self._rng.triangular(0, self._collect_s, 0.8 * self._collect_s))
            found = self._collect.itself() + self._collect.descendants()
            is_hit = bool(found) and kill(self._rng.choice(found))
            self._collect.wait()
            if torn := audit.torn_tables(_TABLES):
                raise Broken(f"Collect left these days torn: {torn}\n{self._collect.last_messages}")

    def _collect_to_end(self) -> float:
        started = time.monotonic()
        self._collect.start()
        if self._collect.wait():
            raise Broken(f"Collect failed:\n{self._collect.last_messages}")
        return time.monotonic() - started

    def _begin_outage(self) -> None:
        _FILLER.unlink(missing_ok=True)
        self.receiver.become(next(self._outages))
        self._until_told("Trying again in")
        self.faults["outages"] += 1

    def _run_out_of_room(self) -> None:
        """At first a little room is left, so that the disk runs out in the middle of some write. Then there is none."""
        self._until_the_stream_moves()  # or it might still be waiting out the last spell, and not speak of this one
        _fill_disk(leaves=self._rng.randrange(64 << 10))
        self._until_told("the disk is full")
        _fill_disk(leaves=0)
        self._cat.start()
        if self._cat.wait() or "api_id" not in self._cat.last_messages:
            raise Broken(f"cat failed on a full disk:\n{self._cat.last_messages[-5000:]}")
        self._stop()
        _fill_disk(leaves=0)
        self.faults["full disks"] += 1

    def _damage(self, target: str) -> None:
        """A bucket must go on past a damaged segment, so it runs for a while before that repair."""
        self._until_the_stream_moves()
        self._until(lambda: self._hit(self._run.itself), "the supervisor")
        self._stop()
        self.damager.damage(target)
        if target in STREAMS:
            self._until_the_stream_moves()
            self._stop()
        self.damager.repair()
        if target == "records":
            self._collect_to_end()  # or the tables would have records that the bucket no longer has
        self.faults["damaged files"] += 1

    def _step_clock(self, seconds: int) -> None:
        self._until_the_stream_moves()
        with _CLOCK_FILE.open("r+b") as file:
            file.write(struct.pack("q", seconds))
        self._until_the_stream_moves()
        self.faults["clock steps"] += 1

    def _stop(self) -> None:
        self._run.stop()
        self._is_meant_to_run = self._has_lost_a_worker = False

    def _until_told(self, words: str) -> None:
        """Give input until Tailrace has met a fault, which it shows by speaking of it."""
        before = self._run.messages.count(words)
        self._until(lambda: self.sources.give_more() or self._run.messages.count(words) > before, f'"{words}"', 0.3)

    def _until(self, condition: Callable[[], object], what: str, pause_s: float = 0.05) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if time.monotonic() > deadline:
                raise Broken(f"Waited {_PATIENCE_S} s for {what}:\n{self._run.last_messages[-5000:]}")
            self._keep_running()
            time.sleep(pause_s)

    def _keep_running(self) -> None:
        is_running, said = self._run.is_running, self._run.last_messages
        if self._is_meant_to_run and "The bucket has stopped" in said:
            raise Broken(f"A bucket stopped by itself:\n{said[-5000:]}")
        if is_running:
            return
        if self._is_meant_to_run:
            raise Broken(f"The supervisor ended by itself:\n{said[-5000:]}")
        self._run.start()
        self._is_meant_to_run = True


def _fill_disk(*, leaves: int) -> None:
    with _FILLER.open("ab", buffering=0) as filler:
        with suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        filler.truncate(filler.tell() - leaves)


def _stream_position() -> int:
    with open_view("/orders") as view:
        return int(view.metadata_value(STREAM_POSITION) or 0)


def _spoil_positions() -> None:
    """What a faulty commit would do: the log and the raw records are taken twice, and the output passes some over."""
    with closing(Store("/orders")) as store, store.view() as view:
        marks = dict.fromkeys(view.metadata("output/"), b"%d" % (view.counters()["results"] + 10))
        store.commit(Change(metadata=marks | dict.fromkeys(view.metadata("input/file")) | {STREAM_POSITION: b"0"}))
