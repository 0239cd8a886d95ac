"""Timing whole processes side by side. A suite is a module here with `run(bench)`; see `__main__.py`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

HERE = Path(__file__).parent
WORK = Path(os.environ.get("TAILRACE_BENCH_DIR", HERE / ".work")).absolute()
TAILRACE = str(Path(sys.executable).with_name("tailrace"))


@dataclass
class Contender:
    name: str
    command: Sequence[str | Path]
    result: Callable[[], object] | None = None
    """Reads what the command produced, in a form that must be equal among contenders."""
    prepare: Callable[[], object] | None = None
    """Runs before each timing, to clear the last run's output."""
    target: float | None = None
    """How many times as fast as this peer Tailrace is meant to be."""
    env: Mapping[str, str] = field(default_factory=dict)
    status: int = 0
    """The exit status that is right."""


@dataclass
class Bench:
    repeats: int
    scale: float
    """1 is the size that the docs report; less gives a quick look."""

    def compare(self, title: str, tailrace: Contender, *peers: Contender) -> None:
        """Run the contenders in turns, check that their results are equal, and print medians and ratios."""
        contenders = [tailrace, *peers]
        seconds: dict[str, list[float]] = {contender.name: [] for contender in contenders}
        results = {}
        for turn in range(self.repeats):
            for contender in contenders:
                seconds[contender.name].append(timed(contender))
                if turn == 0 and contender.result:
                    results[contender.name] = contender.result()
        for name, result in results.items():
            if result != results[tailrace.name]:
                sys.exit(f"{title}: the output of {name} differs from Tailrace's")
        ours = statistics.median(seconds[tailrace.name])
        print(f"\n{title}")
        for contender in contenders:
            median = statistics.median(seconds[contender.name])
            ratio = "" if contender is tailrace else f"  Tailrace is {median / ours:.2f}x as fast"
            target = f" (target {contender.target:.3g}x)" if contender.target else ""
            print(f"  {contender.name:<28}{median:8.2f} s{ratio}{target}", flush=True)

    def report(self, title: str, figures: Mapping[str, str]) -> None:
        """Print figures that are not ratios, such as memory and latency."""
        print(f"\n{title}")
        for name, figure in figures.items():
            print(f"  {name:<27} {figure}", flush=True)


def timed(contender: Contender) -> float:
    return _run(contender, subprocess.Popen.wait)


def timed_with_peak(contender: Contender) -> tuple[float, int]:
    """Also gives the most memory that the command and its children held at once, in bytes."""
    peak = 0

    def watch(process: subprocess.Popen) -> None:
        nonlocal peak
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)]))
            time.sleep(0.02)

    return _run(contender, watch), peak


def _run(contender: Contender, wait: Callable[[subprocess.Popen], object]) -> float:
    if contender.prepare:
        contender.prepare()
    os.sync()  # so that nobody pays for the writes of the run before
    with tempfile.TemporaryFile("w+") as messages:
        start = time.perf_counter()
        process = subprocess.Popen(
            contender.command, env=os.environ | dict(contender.env), stdout=subprocess.DEVNULL, stderr=messages
        )
        wait(process)
        elapsed = time.perf_counter() - start
        if process.returncode != contender.status:
            messages.seek(0)
            sys.exit(f"{contender.name} exited with {process.returncode}:\n{messages.read()[-4000:]}")
    return elapsed


def generated(name: str, make: Callable[[Path], object]) -> Path:
    """An input in the work folder, made once. `make` creates the file or folder that it is given."""
    path = WORK / name
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=WORK) as aside:
            make(Path(aside, name))
            Path(aside, name).rename(path)
    return path


def peer_python(name: str, *requirements: str) -> Path:
    """The interpreter of an environment that holds only a peer's packages."""
    folder = WORK / f"venv-{name}"
    installed = folder / "requirements.txt"
    if not installed.exists() or installed.read_text().split() != list(requirements):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
        installed.write_text("\n".join(requirements))
    return folder / "bin/python"
