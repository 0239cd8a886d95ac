"""Damage to one file costs at most that file's records, deletes nothing intact, and is named with its remedy."""

import os
import random
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tailrace import TailraceError, read_lines, verify_bucket
from tailrace.clock import DAY_MS, now_ms
from tailrace.records.batch import Batch
from tailrace.store.change import Change, make_frame
from tailrace.store.group import CommitGroup
from tailrace.store.reading import open_view
from tailrace.store.writer import Store
from tests.support import json_lines

STREAMS = ("raw", "records", "results")
REMEDY = "tailrace verify /b --repair"
SEEDS = int(os.environ.get("DAMAGE_SEEDS", "80"))


def add_input(store, numbers):
    group = CommitGroup(metadata={"input/file/1": b"cursor %d" % numbers[-1]})
    group.add(Batch("source", b"".join(b'{"n":%d}\n' % n for n in numbers), [n + 1 for n in numbers]))
    store.commit(group.as_change(store, is_passthrough=True))


def add_result(store, number):
    frame = make_frame("results", b'{"n":%d}\n' % number, 1, now_ms() - number % 2 * DAY_MS)
    store.commit(
        Change([frame], {"output/1": b"%d" % number}, checkpoints=[b"state %d" % number], seen={b"%d" % number})
    )


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A store with compacted, sealed and hard-linked segments: as a kill leaves it, and after an orderly stop."""
    home, killed = tmp_path_factory.mktemp("stopped"), tmp_path_factory.mktemp("killed")
    with closing(Store("/b", home)) as store:
        for number in range(20):
            add_input(store, [number])
            add_result(store, number)
        store.commit(Change(seals=True))
        store.close_index()
        for number in range(20, 26):
            add_input(store, range(number * 50, number * 50 + 50))
            add_result(store, number)
        subprocess.run(["cp", "-a", home / "data", killed], check=True)
    return home, killed


def read(stream):
    """The numbers that can be read, and the error that follows them."""
    numbers = []
    try:
        for block in read_lines(f"/b:{stream}"):
            numbers += [record["n"] for record in json_lines(block)]
    except TailraceError as error:
        return numbers, str(error)
    return numbers, ""


def contents(home):
    """Each record's position and file, and all the state."""
    with open_view("/b", home) as view:
        places = {
            (stream, record["n"]): (extent.first + line, Path(extent.path).relative_to(home))
            for stream in STREAMS
            for extent in view.after(stream, 0, -1)
            for line, record in enumerate(json_lines(extent.read()))
        }
        state = view.metadata("input/"), view.metadata("output/"), view.checkpoints(), view.seen_since([b"7"], 0)
        return places, (state, view.metadata("epoch/"), [view.counters()[stream] for stream in STREAMS])


def damage_one_file(home, rng):
    files = sorted(path for path in home.rglob("*") if path.is_file() and path.stat().st_size)
    path = rng.choice(rng.choice([files, [file for file in files if file.suffix != ".zst"]]))
    data, names = bytearray(path.read_bytes()), [file for file in files if file.samefile(path)]
    at = next(at for at in rng.choices(range(len(data)), k=10_000) if data[at])  # most of a SQLite page is unused
    match rng.choice(["flip", "flip", "flip", "cut", "delete"]):
        case "flip":
            data[at] ^= 1 << rng.randrange(8)
            path.write_bytes(data)
        case "cut":
            os.truncate(path, rng.choice([0, at, at]))
        case "delete":
            path.unlink()
            return [path]
    return names


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, SEEDS))])
def test_damage_to_one_file_costs_at_most_its_records(originals, home, seed, monkeypatch):
    monkeypatch.setattr("tailrace.store.integrity._COMMIT_WAIT_S", 0)
    monkeypatch.setattr("tailrace.store.verification._APPEND_WAIT_S", 0)
    rng = random.Random(seed)
    places, state = contents(originals[0])
    subprocess.run(["cp", "-a", rng.choice(originals) / "data", home], check=True)
    damaged = damage_one_file(home, rng)
    safe = {key for key, (_, file) in places.items() if home / file not in damaged}
    segments = {path.read_bytes() for path in home.rglob("*.zst")} - {b""}

    for stream in STREAMS:
        (numbers, error), expected = read(stream), [number for name, number in places if name == stream]
        assert {key for key in safe if key[0] == stream} <= {(stream, number) for number in numbers}, (damaged, error)
        assert sorted(numbers) == [number for number in expected if number in numbers]
        if len(numbers) < len(expected):
            assert any(str(path) in error for path in damaged) and REMEDY in error
            assert f" {len(expected) - len(numbers)} record" in error

    if rng.random() < 0.5:  # the bucket starts before anyone has noticed
        try:
            Store("/b").close()
        except TailraceError as error:
            assert "index.sqlite" in str(error) and REMEDY in str(error)

    named = {damage.path.name for damage in verify_bucket("/b").damage}
    assert named <= {path.name.removesuffix("-wal") for path in damaged}
    repaired = verify_bucket("/b", repair=True)
    assert verify_bucket("/b").damage == []

    places_now, state_now = contents(home)
    assert safe <= places_now.keys() and places_now.items() <= places.items() and state_now == state
    reported = {(lost.stream, lost.first + offset) for lost in repaired.lost for offset in range(lost.records)}
    assert reported == {(key[0], places[key][0]) for key in places.keys() - places_now.keys()}
    assert segments <= {path.read_bytes() for path in home.rglob("*.zst")}
    with closing(Store("/b")) as store:
        add_input(store, [9999])
    assert contents(home)[0]["records", 9999][0] == state[2][1]
