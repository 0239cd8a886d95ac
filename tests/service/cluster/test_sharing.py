import random
from collections import Counter
from functools import partial

import pytest

from tailrace.config.values import parse_day
from tests.connectors.test_kafka import Cluster as Kafka
from tests.service.cluster.nodes import QUICK
from tests.service.server import Api, jar
from tests.support import eventually, needs_program

pytestmark = pytest.mark.slow


def test_buckets_spread_over_the_nodes_that_their_rules_and_assets_allow(cluster):
    nodes = first, second, third = cluster.add(3)
    for number in range(6):
        first.admin.put(f"/b{number}", description="posted")
    assert Counter(cluster.runner(f"/b{number}", third) for number in range(6)) == dict.fromkeys(nodes, 2)
    listing = second.admin.command("bucket", "list").stdout
    assert all(listing.count(node.url) == 2 for node in nodes)

    first.admin.put("/ruled", node_list_rules=["$node*", "-$node0", "-$node1"])
    first.admin.put("/reader", inputs={"bucket": "/ruled"})
    assert cluster.runner("/ruled", first) is third and cluster.runner("/reader", first) is third
    asset = cluster.tailrace.folder / "asset"
    status = first.admin.put("/needy", harvest={"script": "echo ran", "required_assets": str(asset)})
    assert status["state"] == "waiting" and f"{asset} is missing" in status["problem"]
    asset.touch()
    eventually(lambda: cluster.runner("/needy", first).admin.messages("/needy") == ["ran"])

    first.admin.put("/all", harvest="echo $NODE", multi_node_enabled=True, node_list_rules="-$node1")
    eventually(lambda: set(second.admin.status("/all")["nodes"]) == {first.url, third.url})
    eventually(lambda: [node.admin.messages("/all") for node in (first, third)] == [["node0"], ["node2"]])
    assert f"The rest is on {third.url}" in first.admin.command("cat", "/all").stderr
    assert "needs multi_node_enabled too" in first.admin.put("/of-all", inputs={"bucket": "/all"})["problem"]


def test_any_node_changes_a_bucket_and_the_wrong_one_says_where_its_records_are(cluster):
    here, there = cluster.add(2)
    script = 'echo "after ${TAILRACE_CURSOR:-nothing}"; echo 7 > $TAILRACE_CURSOR_FILE'
    here.admin.put("/b", harvest=script, node_list_rules="$node1")
    assert cluster.runner("/b", here) is there
    eventually(lambda: there.admin.runs("/b"))
    for method, path in [("GET", "/api/records/b"), ("GET", "/api/logs/b"), ("POST", "/api/records/b")]:
        assert there.url in here.admin(method, path, "{}" * (method == "POST"), status=421)["error"]
    assert there.url in here.admin.command("cat", "/b", status=1).stderr
    assert b'bucket="/b",state="standby"} 1' in here.admin.request("GET", "/metrics").data

    here.admin("POST", "/api/suspend/b")
    eventually(lambda: there.admin.status("/b")["state"] == "suspended")
    here.admin("POST", "/api/resume/b")
    cluster.runner("/b", here).admin.post("/b", {"message": "posted"})
    here.admin("DELETE", "/api/records/b")
    eventually(lambda: there.admin.messages("/b") == ["after nothing"] and there.admin.runs("/b"))

    here.admin.put("/b", harvest=f"{script} # changed", node_list_rules="$node0")
    eventually(lambda: cluster.runner("/b", there) is here)
    eventually(lambda: here.admin.messages("/b") == ["after 7"])
    there.stop()
    here.admin("DELETE", "/api/records/b")
    there.start()
    eventually(lambda: there.admin.request("GET", "/api/records/b").status == 421)
    there.admin("DELETE", "/api/buckets/b")
    eventually(lambda: here.admin("GET", "/api/buckets") == [])


def replace_with_other_windows(cluster, first_author, **first_settings):
    """The second version is sent to the first node, and the first version runs on the second."""
    here, there = cluster.nodes

    def document(size):
        return {"stream": {"script": "const map = () => ({mapKey: 1})", "window": size}, "node_list_rules": "$node1"}

    first_author.put("/b", document("1h") | first_settings)
    cluster.runner("/b", here).admin.post("/b", {"k": 1})
    eventually(lambda: (status := there.admin.status("/b"))["counts"]["records"] and not status["lag"])
    here.admin.put("/b", document("2h"))
    assert "reset" in eventually(lambda: here.admin.status("/b")["problem"])


def test_an_editors_version_that_outlasts_its_replacement_stops_with_its_grant(cluster):
    here, there = cluster.add(2)
    here.admin("POST", "/api/grants/b?grant=webhook")
    replace_with_other_windows(
        cluster, Api(here, cluster.make_token("eve", "editor")), on_failure={"webhook": here.url}
    )
    here.admin("DELETE", "/api/grants/b?grant=webhook")
    eventually(lambda: there.admin.status("/b")["state"] == "invalid")


def test_a_change_of_windows_needs_a_reset_on_whichever_node_it_is_sent_to(cluster):
    here, there = cluster.add(2)
    replace_with_other_windows(cluster, here.admin)
    here.admin("POST", "/api/reset/b")
    eventually(lambda: not here.admin.status("/b")["problem"])
    assert there.admin("GET", "/api/buckets/b")["stream"]["window"] == "2h"


@needs_program("bwrap")
def test_tokens_grants_and_large_libraries_reach_every_node_and_one_that_joins_later(cluster):
    [first] = cluster.add(1)
    padding = random.Random(1).randbytes(3 << 20)
    eve = cluster.make_token("eve", "editor", "/team")
    Api(first, eve)("PUT", "/api/libraries/team/x.jar", jar(run="echo one $NODE", padding=padding))
    first.admin("POST", "/api/grants/team?grant=env:NODE&grant=webhook")
    cluster.add(1)
    harvest = {"resource_name": "run", "library_ids_or_names": "x.jar"}
    Api(first, eve).put("/team/b", harvest=harvest, node_list_rules="$node1", on_failure={"webhook": first.url})
    editor = Api(cluster.runner("/team/b", first), eve)
    eventually(lambda: editor.messages("/team/b") == ["one node1"])
    Api(first, eve)("PUT", "/api/libraries/team/x.jar", jar(run="echo two", padding=padding))
    eventually(lambda: editor.messages("/team/b") == ["one node1", "two"])

    first.admin("DELETE", "/api/grants/team?grant=webhook")
    eventually(lambda: editor.status("/team/b")["state"] == "invalid")
    cluster.tailrace("token", "revoke", "eve", env=first.env)  # with no flag, it goes to the cluster of that home
    eventually(lambda: editor.request("GET", "/api/me").status == 401)


@needs_program("bwrap")
def test_an_editors_script_gets_no_hold_of_the_lease_that_all_scripts_share(cluster):
    [node] = cluster.add(1)
    open_files = Api(node, cluster.make_token("eve", "editor")).output_of("/b", "readlink /proc/$$/fd/*")
    assert "/dev/null" in open_files and "leases" not in open_files


def test_a_collection_runs_on_one_node_and_its_reports_move_with_it(cluster):
    write = cluster.tailrace.write
    write(f"served/logs/{parse_day('yesterday')}.ndjson", '{"n": 1}\n')
    streams = "streams: {Hits: {path: 'logs/{yyyy}-{mm}-{dd}.ndjson', columns: {n: {type: int}}}}"
    write("served/hits.yaml", f"schedule: 300 days\nfout: out\n{streams}")
    [first] = cluster.add(1, QUICK)

    def status(node):
        return node.admin("GET", "/api/collections")[0]

    before = eventually(lambda: (found := status(first))["days"] and found["next_run"] and found)
    [second] = cluster.add(1)
    eventually(lambda: (status(second)["node"], status(second)["days"]) == (first.url, []))
    first.stop()
    eventually(lambda: status(second) == before | {"node": second.url})


def test_a_bucket_of_one_nodes_folder_is_listed_everywhere_and_goes_on_from_its_cursor_of_before(cluster):
    home = {"TAILRACE_HOME": str(cluster.tailrace.folder / "node1")}
    script = 'echo "after ${TAILRACE_CURSOR:-nothing}"; echo 7 > $TAILRACE_CURSOR_FILE'
    cluster.tailrace("run", cluster.tailrace.bucket("old", harvest=script), "--once", env=cluster.env | home)
    first, second = cluster.add(2)
    first.admin.put("/old", harvest=script)
    eventually(lambda: second.admin.messages("/old") == ["after nothing", "after 7"])

    second.stop()
    second.folder = cluster.tailrace.write("own/local.yaml", "description: posted").parent
    second.start()
    assert eventually(lambda: first.admin.status("/local"))["file"] == "local.yaml"
    assert second.url in first.admin("POST", "/api/suspend/local", status=421)["error"]
    assert "on another node" in first.admin.refusal("/local", description="mine", status=409)
    second.admin("POST", "/api/suspend/local")
    eventually(lambda: not first.admin.status("/local"))
    assert "local.yaml on another node" in first.admin.refusal("/local", description="mine", status=409)


def test_kafka_offsets_move_with_their_bucket(cluster):
    kafka, stored = Kafka(), []
    for number, node in enumerate(cluster.add(2)):
        node.admin.put("/b", inputs=kafka.topic(), node_list_rules=f"${node.name}")
        eventually(lambda: cluster.runner("/b", node) is node)  # noqa: B023
        kafka.produce([{"n": number}])
        stored += eventually(partial(node.admin.records, "/b"))
    assert stored == [{"n": 0}, {"n": 1}]
