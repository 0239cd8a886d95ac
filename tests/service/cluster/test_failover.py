from itertools import pairwise

import psutil
import pytest

from tests.service.cluster.nodes import COUNTER, QUICK, SLOW
from tests.service.server import is_alive
from tests.support import eventually, json_lines

pytestmark = pytest.mark.slow

WELL_UNDER_WAY = 40  # lines, which take long enough for a cursor to be shared


def counting(cluster, nodes, failover=QUICK):
    """Returns the node that runs /count, once its script is well under way."""
    first, *_ = cluster.add(nodes, failover)
    first.admin.put("/count", harvest=COUNTER)
    eventually(lambda: len([line for line in cluster.seen() if "n" in line]) > WELL_UNDER_WAY)
    return cluster.runner("/count", first)


def goes_on_elsewhere(cluster, *gone):
    """Returns the node that has taken /count over, once it has shared a cursor of its own."""
    goals = {node: len(cluster.seen(node)) + WELL_UNDER_WAY for node in cluster.others(*gone)}
    return eventually(lambda: next((node for node in goals if len(cluster.seen(node)) > goals[node]), None))


def assert_nothing_is_missing(cluster):
    """Each run starts from a cursor of the run before it, and all that came before that cursor is stored."""
    stored = {record["n"] for node in cluster.nodes if cluster.seen(node) for record in node.stored("/count")}
    assert stored == set(range(1, max(stored) + 1))
    runs = cluster.runs()
    for before, after in pairwise(runs):
        if len(before) > WELL_UNDER_WAY:
            assert before[0]["n"] < after[0]["n"] <= before[-1]["n"] + 1


def test_a_script_moves_with_its_cursor_when_its_node_is_killed_and_when_the_next_is_cut_off(cluster):
    first = counting(cluster, 3)
    first.kill()
    second = goes_on_elsewhere(cluster, first)
    second.cable.clear()
    third = goes_on_elsewhere(cluster, first, second)
    assert "out of touch" in second.admin("GET", "/api/buckets", status=503)["error"]

    second.cable.set()
    first.start()
    assert cluster.runner("/count", second) is third and cluster.runner("/count", first) is third
    assert [*dict.fromkeys(run[0]["node"] for run in cluster.runs())] == [first.name, second.name, third.name]
    assert_nothing_is_missing(cluster)


def test_a_frozen_node_loses_its_script_and_comes_back_to_the_newer_cursor(cluster):
    first = counting(cluster, 2)
    with first.frozen():
        second = goes_on_elsewhere(cluster, first)
    eventually(lambda: cluster.runner("/count", first) is second)
    second.stop()
    goes_on_elsewhere(cluster, second)
    *_, last_of_second = (run for run in cluster.runs() if run[0]["node"] == second.name)
    assert cluster.runs()[-1][0]["n"] >= last_of_second[-1]["n"]
    assert_nothing_is_missing(cluster)


def test_scripts_die_with_their_node_and_also_when_only_the_watchdog_is_killed(cluster):
    node = counting(cluster, 1, SLOW)
    node.watchdog().kill()
    eventually(lambda: len(cluster.runs()) > 1)
    run = cluster.runs()[-1][0]["run"]
    eventually(lambda: {"run": run} in cluster.seen())  # the script's child is running too
    processes = psutil.Process(node.process.pid).children(recursive=True)
    node.kill()
    eventually(lambda: not any(is_alive(each.pid) for each in processes))
    assert_nothing_is_missing(cluster)


def test_an_outage_of_zookeeper_moves_nothing_loses_nothing_and_ends_alone(cluster):
    node = counting(cluster, 2)
    cluster.zookeeper.kill()
    try:
        eventually(lambda: "was stopped" in node.tailrace("logs", "/count", env=node.env).stdout)
    finally:
        cluster.zookeeper.start()
    assert goes_on_elsewhere(cluster) is node
    cluster.others(node)[0].admin.put("/after", description="written after the outage")
    numbers = [record["n"] for record in node.stored("/count")]
    assert sorted(set(numbers)) == list(range(1, numbers[-1] + 1))
    assert len(numbers) - numbers[-1] < len(cluster.runs())  # TERM may come between a line and its cursor


def test_the_poll_schedule_and_an_end_for_good_move_too_and_a_restart_moves_nothing(cluster):
    [first] = cluster.add(1, QUICK)
    first.admin.put("/once", harvest='echo "{}" >> "$WITNESS"')
    first.admin.put("/daily", harvest='echo "{}" >> "$WITNESS"', poll_frequency="1 day")
    eventually(lambda: first.admin.runs("/once") and first.admin.runs("/daily"))
    [second] = cluster.add(1)
    first.stop()
    for name, words in [("/once", b"has ended for good"), ("/daily", b"is next due")]:
        eventually(lambda: words in second.admin.request("GET", f"/api/logs{name}").data)  # noqa: B023
    first.start()
    second.stop()
    second.start()
    assert cluster.runner("/once", first) is second and len(cluster.seen()) == 2


def test_a_failure_moves_with_its_script_and_any_node_can_run_that_script_now(cluster):
    [first] = cluster.add(1, QUICK)
    first.admin.put("/a", harvest='test -s "$WITNESS" || { echo {} >> "$WITNESS"; exit 3; }', poll_frequency="1 day")
    eventually(lambda: first.admin.runs("/a"))
    [second] = cluster.add(1)
    first.stop()
    eventually(lambda: b"is next due" in second.admin.request("GET", "/api/logs/a").data)
    first.start()
    [failure] = eventually(lambda: first.admin.status("/a")["failures"])
    assert "status 3" in failure["cause"] and first.admin.status("/a")["state"] == "failing"
    assert first.admin("POST", "/api/run/a") == {"scripts": [], "nodes": [second.url]}
    eventually(lambda: first.admin.status("/a")["state"] == "running")


def test_a_node_that_has_lost_a_bucket_still_delivers_what_it_harvested(cluster):
    out = cluster.tailrace.write("blocked", "a file where the output's folder should be") / "out.jsonl"
    [first], [second] = cluster.add(1, QUICK), cluster.add(1)
    settings = {"outputs": {"file": str(out)}}
    first.admin.put("/orders", node_list_rules=f"${first.name}", **settings)
    assert cluster.runner("/orders", second) is first
    first.admin.post("/orders", {"id": 1})
    first.kill()
    [ready] = first.home.rglob("orders/managed_bucket/import/ready")
    (ready / "dropped.jsonl").write_text('{"id": 2}\n')  # as its script might have, just before it died
    second.admin.put("/orders", node_list_rules=f"${second.name}", **settings)
    out.parent.unlink()
    out.parent.mkdir()
    assert cluster.runner("/orders", second) is second
    first.start()
    eventually(lambda: out.exists() and json_lines(out.read_text()) == [{"id": 1}, {"id": 2}])
