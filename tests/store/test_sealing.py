"""Sealing merges a slow source's frames, and a bucket with no script keeps its bytes once. No reader can tell."""

import errno
import shutil
import subprocess
from contextlib import closing

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import read_records, verify_bucket
from tailrace.clock import DAY_MS, day_of, now_ms
from tailrace.records.batch import Batch
from tailrace.store import sealing
from tailrace.store.change import STREAM_POSITION, Change, Frame, compress, make_frame
from tailrace.store.extents import encode_line_numbers
from tailrace.store.group import CommitGroup
from tailrace.store.names import Address
from tailrace.store.reading import open_view, snapshot
from tailrace.store.writer import Store
from tests.support import json_lines, messages, needs_program, shift_clock, stored


def line(number):
    return b'{"n":%d,"message":"GET /api/v1/items 200 Mozilla/5.0 (X11; Linux x86_64) Firefox/121.0"}\n' % number


def trickle(numbers, *, is_passthrough=True):
    """One commit for each, from two sources in turn."""
    with closing(Store("/b")) as store:
        for number in numbers:
            group = CommitGroup()
            group.add(Batch(f"source {number % 2}", line(number), [number + 1]))
            store.commit(group.as_change(store, is_passthrough=is_passthrough))


def numbers(name):
    return [record["n"] for record in stored(name)]


def bytes_on_disk(home):
    return sum({path.stat().st_ino: path.stat().st_size for path in home.rglob("*.zst")}.values())


@pytest.fixture
def next_day(monkeypatch):
    return lambda: shift_clock(monkeypatch, DAY_MS)


def test_a_slow_sources_day_shrinks_when_it_is_sealed(home, next_day, tailrace):
    trickle(range(500))
    before = bytes_on_disk(home)
    next_day()
    trickle([500])
    assert bytes_on_disk(home) < before / 10
    assert numbers("/b") == numbers("/b:raw") == list(range(501))
    assert tailrace.records("query", 'SELECT count(*) AS n FROM "/b"') == [{"n": 501}]


def test_a_reader_that_began_before_the_sealing_gets_the_same_records(next_day):
    trickle(range(20))
    listed, follower = snapshot(Address("/b")), read_records("/b", follow=True)
    assert [next(follower)["n"] for _ in range(20)] == list(range(20))
    trickle(range(20, 40))
    next_day()
    trickle([40])
    assert b"".join(extent.read() for extent in listed) == b"".join(map(line, range(20)))
    assert [next(follower)["n"] for _ in range(21)] == list(range(20, 41))


def test_a_bucket_and_an_output_that_stood_inside_a_sealed_day_go_on_from_there(next_day, tailrace, tmp_path):
    files = tailrace.bucket(outputs=[{"file": "out"}]), tailrace.bucket("reader", inputs=[{"bucket": "/b"}])
    for some in (range(10), range(10, 20)):
        trickle(some)
        tailrace("run", "--once", *files)
    trickle(range(20, 40))
    next_day()
    trickle([40])
    tailrace("run", "--once", *files)
    assert numbers("/reader") == list(range(41))
    assert json_lines((tmp_path / "out").read_text()) == stored("/b")


@pytest.mark.parametrize("is_passthrough", [True, False], ids=["replayed", "not yet processed"])
def test_raw_records_keep_their_source_and_line(next_day, tailrace, is_passthrough):
    day = day_of(now_ms())
    trickle(range(30), is_passthrough=is_passthrough)
    next_day()
    trickle([30], is_passthrough=is_passthrough)
    path = tailrace.bucket(stream={"script": "function enrich(r) { if (r.n % 10 === 7) throw new Error('no'); }"})
    tailrace(*(["replay", path, "--date", day] if is_passthrough else ["run", path, "--once"]))
    places = [(reject["source"], reject["line"]) for reject in stored("/b:rejects")]
    assert places == [("source 1", 8), ("source 1", 18), ("source 1", 28)]
    assert sorted(numbers("/b")) == [number for number in range(31) if number % 10 != 7]


def test_a_disk_with_no_room_for_the_copy_stops_no_commit(next_day, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trickle(range(20))
    next_day()
    monkeypatch.setattr(sealing, "write_synced", no_room)
    trickle([20])
    assert numbers("/b") == list(range(21))


def test_a_replay_leaves_each_of_a_slow_sources_records_in_the_window_of_its_arrival(tailrace):
    start_ms = (now_ms() // DAY_MS - 2) * DAY_MS
    frames = [
        Frame("raw", compress(line(n)), 1, start_ms + 100 * n, day_of(start_ms), "s", encode_line_numbers([n + 1]))
        for n in range(30)
    ]
    with closing(Store("/b")) as store:
        store.commit(Change(frames, {STREAM_POSITION: b"30"}))
        store.commit(Change(seals=True))
    script = "function map() { return {mapKey: 'all'}; }"
    path = tailrace.bucket(stream={"script": script, "window": {"size": "500ms", "lateness": "0s"}})
    tailrace("replay", path, "--date", day_of(start_ms))
    assert numbers("/b") == list(range(30))
    assert [result["value"] for result in stored("/b:results")] == [5] * 5  # and the last is still open


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from("1112"), st.sampled_from([0, 0, 0, 1])), min_size=30))
def test_sealing_changes_no_position_day_arrival_or_muting(tmp_path_factory, commits):
    def parts():
        with open_view("/b", home) as view:
            found = [part for extent in view.after("records", 0, -1) for part in extent.parts()]
        return [(part.first, part.read(), part.path.split("/")[-2], part.arrival_ms, part.is_muted) for part in found]

    home = tmp_path_factory.mktemp("home")
    with closing(Store("/b", home)) as store, pytest.MonkeyPatch.context() as patch:
        for number, (count, day, is_muted) in enumerate(commits):
            frame = make_frame("records", line(number) * count, count, number * 7 % 11, f"2027-01-0{day}")
            store.commit(Change([frame], is_muted=is_muted))
        before = parts()
        patch.setattr(sealing, "now_ms", lambda: now_ms() + DAY_MS)
        store.commit(Change())
    assert parts() == before


def test_a_bucket_with_no_script_keeps_its_bytes_once(tailrace, home):
    for _ in range(2):
        tailrace("run", tailrace.bucket(harvest="seq 3"))
    [raw], [records] = (home.glob(f"data/b/*/{stream}/*/*/*/*.zst") for stream in ("raw", "records"))
    assert raw.samefile(records)


def test_raw_and_records_part_ways_when_a_script_is_added(tailrace):
    tailrace("run", tailrace.bucket(harvest="echo a"))
    tailrace("run", tailrace.bucket(harvest="echo b", stream={"script": "function enrich(r) { r.message += '!'; }"}))
    tailrace("run", tailrace.bucket(harvest="echo c"))
    assert (messages("/b:raw"), messages("/b")) == (["a", "b", "c"], ["a", "b!", "c"])


def test_a_store_that_was_copied_without_its_links_goes_on(home, tmp_path, monkeypatch):
    trickle(range(2))
    monkeypatch.setenv("TAILRACE_HOME", str(shutil.copytree(home, tmp_path / "copy")))
    trickle([2])
    assert numbers("/b") == numbers("/b:raw") == [0, 1, 2]


def test_records_that_compress_very_well_are_not_merged_into_one_huge_read():
    with closing(Store("/b")) as store:
        store.commit(Change([make_frame("records", line(0) * 5000, 5000, now_ms())] * 50))
        store.commit(Change(seals=True))
    sizes = [len(extent.read()) for extent in snapshot(Address("/b"))]
    assert sum(sizes) == len(line(0)) * 5000 * 50
    assert max(sizes) < 4 << 20


def restore_from_before_a_sealing(home, next_day, *names):
    files = [home / "data/b/managed_bucket" / name for name in names]
    trickle(range(20))
    backed_up = [file.read_bytes() for file in files]
    next_day()
    trickle([20])
    for file, data in zip(files, backed_up, strict=True):
        file.write_bytes(data)


def test_an_index_from_before_a_sealing_is_brought_up_to_date(home, next_day):
    restore_from_before_a_sealing(home, next_day, "index.sqlite")
    trickle([21])
    assert numbers("/b") == list(range(22))


def test_a_backup_whose_index_and_log_are_from_before_a_sealing_is_refused_and_not_emptied(home, next_day, tailrace):
    restore_from_before_a_sealing(home, next_day, "index.sqlite", "commits.log")
    segments = set(home.rglob("*.zst"))
    assert "copied while the bucket ran" in tailrace("run", tailrace.bucket(harvest="true"), status=1).stderr
    assert set(home.rglob("*.zst")) == segments
    assert verify_bucket("/b", repair=True).lost == []
    assert numbers("/b") == numbers("/b:raw") == list(range(21))


@needs_program("zstdcat")
def test_other_tools_read_a_merged_day_with_no_help(home, next_day):
    trickle(range(20))
    next_day()
    trickle([20])
    for stream in ("raw", "records"):
        segments = sorted(map(str, home.glob(f"data/b/*/{stream}/*/*/*/*")))
        assert subprocess.check_output(["zstdcat", *segments]) == b"".join(map(line, range(21)))
        assert duckdb.read_json(segments).count("*").fetchall() == [(21,)]
