"""Scripts in Aleph2's style, unchanged."""

import re
from collections import Counter

import pytest

from tailrace import TailraceError, run_stream
from tests.stream.rig import END, arrived, quiet, whole_file

COUNT_NETWORKS = """
var HashMap = Java.type("java.util.HashMap");

function map(jsonIn) {
    var record = eval('(' + jsonIn + ')');
    var result = new HashMap();
    var dot = record["ip"].lastIndexOf(".");
    if (dot > -1) {
        result.put("mapKey", record["ip"].substring(0, dot));
        result.put("mapValueJson", JSON.stringify({ip: record["ip"]}));
    }
    return result;
}
function update(mapKey, state) {
    return state == null ? 1 : state + 1;
}
function checkEmit(mapKey, state) {
    if (state >= 2) {
        emit(JSON.stringify({network: mapKey, count: state, last: eval('(' + mapValueJson + ')').ip}));
        reset(mapKey);
    }
    return null;
}
"""
OWN_FOLD = """
function fold(mapKey, mapValueJson) {
    store(mapKey, update(mapKey, _map.get(mapKey)));
}
"""
OWN_PLUMBING = """
var _map = new HashMap();
function store(key, state) { _map.put(key, state); }
function reset(key) { _map.put(key, 0); }
function allEntries() { return _map; }
function emit(text) { com.ikanow.aleph2.storm.samples.bolts.JavaScriptFolderBolt.emit(_collector, _tuple, text); }
"""


@pytest.fixture
def addresses(shared_data):
    return re.findall(r"(?m)^[\d.]+$", (shared_data / "blocked-ips.txt").read_text())


@pytest.mark.parametrize("extra", ["", OWN_FOLD, OWN_FOLD + OWN_PLUMBING], ids=["plain", "fold", "global script"])
def test_the_second_topology_counts_networks_across_a_restart(rig, addresses, extra):
    records, script = [{"ip": ip} for ip in [*addresses, "no dot"]], COUNT_NETWORKS + extra
    store = rig(script, [arrived(*records[:100])], topology="JavaScriptTopology2")
    rig(script, [arrived(*records[100:]), quiet(1), END], store, topology="JavaScriptTopology2")
    networks = {ip: ip.rpartition(".")[0] for ip in addresses}
    counts, last = Counter(map(networks.get, addresses)), {network: ip for ip, network in networks.items()}
    expected = [{"network": name, "count": n, "last": last[name]} for name, n in sorted(counts.items()) if n >= 2]
    assert (store.results, store.causes) == (expected, [])
    assert expected


def test_the_first_topology_needs_no_script(rig, shared_data, addresses):
    lines = (shared_data / "blocked-ips.txt").read_bytes().splitlines()
    store = rig(None, whole_file(*lines), topology="JavaScriptTopology", params={"threshold": 1})
    counts, expected = Counter(), []
    for ip in addresses:
        counts[network := ip.rpartition(".")[0]] += 1
        expected += [{"ipNo": ip, "ipCount": counts[network]}] * (counts[network] > 1)
    assert (store.results, store.causes) == (expected, [])
    assert expected


def test_the_first_topology_calls_check_and_split_ip(rig):
    script = """
        function check() { return _ip.indexOf("skip") < 0; }
        function splitIP() {
            var parts = new java.util.HashMap(), address = eval('(' + _ip + ')').address;
            parts.put("ipNo", address); parts.put("network", address[0]); parts.put("subnet", address[2]);
            return parts;
        }"""
    records = [{"address": "1.skip"}] + [{"address": f"1.{n}"} for n in range(11)]
    assert rig(script, whole_file(*records), topology="JavaScriptTopology").results == [{"ipNo": "1.10", "ipCount": 11}]


def test_a_check_that_skips_every_record_is_an_error():
    script, options = "function check() { return _ip.includes('.9'); }", {"topology": "JavaScriptTopology"}
    with pytest.raises(TailraceError, match=r"check\(\) skipped every record.*Aleph2 never called"):
        run_stream(script, records=["10.0.0.1", "10.0.0.2"], **options)
    assert run_stream(script, records=["10.0.0.1", "10.0.0.9"], **options).counts == {"skipped": 1, "passed": 1}


def test_eval_never_runs_code_that_is_hidden_in_a_record(rig):
    store = rig("function enrich(r) { return eval('(' + r.inner + ')'); }", [arrived({"inner": "print('ran'), {}"})])
    assert (store.log, store.records) == ([], [])
    assert "runs no code" in store.causes[0]


def test_java_collections_in_a_state_survive_a_restart(rig):
    script = """
        function map(json) { return {mapkey: "all", mapValueJson: json}; }
        function update(key, state, json) {
            if (state == null) { state = new java.util.HashMap(); state.put("seen", new java.util.ArrayList()); }
            state.get("seen").add(JSON.parse(json).n);
            state.put("size", state.get("seen").size());
            return state;
        }"""
    store = rig(script, whole_file({"n": 2}), rig(script, [arrived({"n": 1})]))
    assert store.results == [{"key": "all", "value": {"seen": [1, 2], "size": 2}}]
