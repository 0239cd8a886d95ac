"""What an earlier Tailrace stored opens whole, and work goes on from it. `keep_store.py` wrote the archives."""

import json
import tarfile

import pytest

from tailrace import verify_bucket
from tailrace.store.index import FORMAT_VERSION
from tailrace.store.reading import open_view
from tailrace.store.writer import Store
from tests.connectors.support import append
from tests.store.keep_store import KEPT, in_place, order, run_buckets, run_filter
from tests.support import json_lines, needs_program, stored


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format-{}".format)
def folder(request, tmp_path, monkeypatch):
    with tarfile.open(KEPT / f"format-{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / "home"))
    return tmp_path


def printed_then(folder):
    return {name: json_lines(text) for name, text in json.loads((folder / "printed.json").read_text()).items()}


def test_every_stream_reads_as_it_did(folder, tailrace):
    before = printed_then(folder)
    assert {name: stored(name) for name in before} == before
    assert [record["id"] for record in tailrace.records("cat", "/orders", "--date", "2025-03-02")] == [100, 101, 102]
    rows = tailrace.records("query", 'FROM "/orders" UNION ALL FROM "/copy" ORDER BY id')
    assert rows == sorted(before["/orders:records"] * 2, key=lambda order: order["id"])


@pytest.mark.slow
@needs_program("bwrap")
def test_a_bucket_goes_on_from_its_cursor_keys_files_alerts_and_output(folder):
    before = printed_then(folder)
    rest_of_last_line, repeat = order(111, "03T09:10")[20:], order(100, "02T23:00")
    append(folder / "logs/shop.log", rest_of_last_line + repeat + "".join(order(n, "03T10:30") for n in (20, 21, 22)))
    run_buckets(folder, "--final")

    assert {name: stored(name)[: len(old)] for name, old in before.items()} == before
    new = {name: stored(name)[len(old) :] for name, old in before.items()}
    for name in ("/orders:raw", "/orders:records", "/copy:raw", "/copy:records"):
        assert sorted(record["id"] for record in new[name]) == [7, 8, 9, 20, 21, 22, 111]
    assert new["/orders:rejects"] == []
    episodes = {alert["key"]: alert["alert_id"] for alert in before["/orders:results"]}
    alerts = [(alert["alert_id"], alert["status"]) for alert in new["/orders:results"]]
    # Before format 3, the end of a run also judged the window of 09:00, which was still open.
    was_judged = before["/orders:results"][-1]["time"] > "2025-03-03T09:01"
    of_the_open_window = [] if was_judged else [(episodes["Lyon"], "firing"), (episodes["Zürich"], "firing")]
    assert alerts == [*of_the_open_window, (episodes["Lyon"], "firing"), (episodes["Zürich"], "resolved")]
    assert json_lines((folder / "alerts.jsonl").read_text()) == stored("/orders:results")


@pytest.mark.slow
@needs_program("bwrap")
def test_its_open_windows_close_with_the_orders_that_they_had(folder):
    settings = folder / "orders.yaml"
    settings.write_text(settings.read_text().replace(", alerts: {}", ""))
    run_buckets(folder, "--final")
    assert stored("/orders:results")[-2:] == [{"orders": 3}, {"orders": 10}]


@pytest.mark.slow
@needs_program("bwrap")
def test_its_raw_input_can_be_replayed(folder):
    before = printed_then(folder)
    for bucket in ("orders", "copy"):
        in_place(folder, "replay", f"{bucket}.yaml", "--date", before[f"/{bucket}:log"][0]["time"][:10])
        assert stored(f"/{bucket}") == before[f"/{bucket}:records"]


@pytest.mark.slow
@needs_program("bwrap")
def test_a_filter_goes_on_from_its_state_folder(folder):
    append(folder / "events.jsonl", order(4, "03T09:03"))
    run_filter(folder)
    counts = [(result["key"], result["value"]) for result in json_lines((folder / "counts.jsonl").read_text())]
    assert counts == [("Lyon", 2), ("Oslo", 1), ("Lyon", 3)]


def test_it_has_no_damage_and_once_it_has_run_its_index_can_be_rebuilt(folder):
    before, index = printed_then(folder)["/orders:records"], folder / "home/data/orders/managed_bucket/index.sqlite"
    assert verify_bucket("/orders").damage == []
    Store("/orders").close()
    with open_view("/orders") as view:
        state = view.metadata(), view.checkpoints()
    index.unlink()
    verify_bucket("/orders", repair=True)
    with open_view("/orders") as view:
        assert (stored("/orders"), view.metadata(), view.checkpoints()) == (before, *state)
