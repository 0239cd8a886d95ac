import os
import struct
import subprocess
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from tailrace.errors import InvalidInput
from tailrace.service.access import Caller, Conflict, Role
from tailrace.service.cluster import libraries, watchdog
from tailrace.service.cluster.address import parse_cluster
from tailrace.service.cluster.assignments import assign
from tailrace.service.cluster.key import ClusterKey
from tailrace.service.cluster.membership import Member, Membership
from tailrace.service.cluster.progress import Progress, SharingStore, read_progress
from tailrace.service.cluster.state import ClusterState
from tailrace.service.cluster.zookeeper import Create, Unreachable, ZooKeeper
from tailrace.service.registry import Registry
from tailrace.store.change import Change
from tests.fs.relay import Relay
from tests.service.cluster.nodes import KEY
from tests.service.server import jar
from tests.support import eventually


@pytest.fixture
def shared(cluster, home):
    (home / "cluster.key").write_text(KEY)
    with closing(ClusterState(parse_cluster(cluster.address), Registry.under(home))) as shared:
        yield shared


@pytest.mark.slow
def test_the_first_node_makes_a_private_key_and_none_joins_without_it(cluster, tailrace, home, tmp_path):
    listing = ["token", "list", "--cluster", cluster.address]
    founding = tailrace("token", "create", "ops", "--role", "admin", "--cluster", cluster.address)
    assert f"other nodes need the key in {home / 'cluster.key'}" in founding.stderr
    assert (home / "cluster.key").stat().st_mode & 0o077 == 0
    other = os.environ | {"TAILRACE_HOME": str(tmp_path / "other")}
    assert "needs its key. Copy cluster.key" in tailrace(*listing, env=other, status=2).stderr
    for key, refusal in [(KEY, "has another key"), ("short", "at least 32 characters")]:
        assert refusal in tailrace(*listing, env=other | {"TAILRACE_CLUSTER_KEY": key}, status=2).stderr
    tailrace.write("other/cluster.key", (home / "cluster.key").read_text().replace("\n", "\r\n"))
    assert "ops" in tailrace(*listing, env=other).stdout


@pytest.mark.slow
def test_of_nodes_that_start_together_only_the_founder_is_left_with_a_key(shared, home, monkeypatch):
    (home / "cluster.key").unlink()
    monkeypatch.setattr(KazooClient, "exists", lambda *_: None)  # as it was a moment before the other founded it
    with pytest.raises(InvalidInput, match="needs its key"):
        ZooKeeper(shared.zookeeper.address, [])
    assert not (home / "cluster.key").exists()


@pytest.mark.slow
def test_a_copy_of_a_running_nodes_home_cannot_join(cluster, tailrace):
    [node] = cluster.add(1)
    tailrace.write("copy/service/node", (node.home / "service" / "node").read_text())
    env = cluster.env | {"TAILRACE_HOME": str(tailrace.folder / "copy")}
    refused = tailrace("serve", "--listen", "127.0.0.1:0", "--cluster", cluster.address, env=env, status=2)
    assert f"is a copy of the home of {node.url}" in refused.stderr


@pytest.mark.slow
def test_a_token_is_revoked_even_on_a_node_that_cannot_take_in_other_changes(cluster, shared):
    [node] = cluster.add(1)
    node.admin("GET", "/api/me")
    shared.refresh()
    shared.zookeeper.write(Create("/buckets/x~", b'{"version": 99}'))
    eventually(lambda: "Upgrade Tailrace" in node.log)
    shared.registry.tokens.revoke("root")
    eventually(lambda: node.admin.request("GET", "/api/me").status == 401)


@pytest.mark.slow
def test_zookeeper_admits_no_outsider_holds_no_secret_and_cannot_forge_a_bucket(cluster):
    [node] = cluster.add(1)
    script = 'echo "key: ${TAILRACE_CLUSTER_KEY:-none}"'
    assert node.admin.output_of("/b", script, args={"PASSWORD": "hunter2"}) == "key: none"
    files = list(cluster.zookeeper.folder.rglob("log.*"))
    assert files and not any(b"hunter2" in path.read_bytes() for path in files)
    buckets = f"{cluster.path}/tailrace/buckets"
    with cluster.zookeeper.client() as client:
        for attempt in (client.get_children, lambda path: client.create(f"{path}/x")):
            with pytest.raises(NoAuthError):
                attempt(buckets)
        overheard = ClusterKey(KEY.encode(), "the test").password
        client.add_auth("digest", f"tailrace:{overheard}")
        client.create(f"{buckets}/x~", b'{"name": "/made-up", "text": "harvest: id"}', sequence=True)
    eventually(lambda: "was not written by a node of this cluster" in node.log)
    assert [status["name"] for status in node.admin("GET", "/api/buckets")] == ["/b"]


@pytest.mark.slow
def test_of_two_nodes_that_take_a_job_from_the_same_view_only_one_gets_it(shared):
    memberships = [Membership(shared.zookeeper, name) for name in "ab"]
    for membership in memberships:
        membership.refresh()
    member = Member("a", "http://a", 20, holds=frozenset(["/job"]))
    assert [membership.heartbeat(member, takes_more=True) for membership in memberships] == [True, False]


@pytest.mark.slow
def test_a_node_that_was_evicted_can_neither_send_a_heartbeat_nor_overwrite_a_cursor(shared):
    stale, other = Membership(shared.zookeeper, "a"), Membership(shared.zookeeper, "b")
    member, progress = Member("a", "http://a", 0.01), Progress(None)
    assert stale.heartbeat(member, takes_more=False)
    progress.update({"cursor": b"1"})
    stale.share_progress({"/job": progress})
    eventually(lambda: not other.refresh() and not other.peers)
    progress.update({"cursor": b"2"})
    for _ in range(2):
        stale.share_progress({"/job": progress})
    assert not stale.heartbeat(member, takes_more=False)
    assert read_progress(shared.zookeeper, ["/job"])["/job"].entries == {"cursor": b"1"}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.slow
def test_the_connection_comes_back_after_a_malformed_response(cluster, shared):
    with closing(Relay(cluster.zookeeper.port)) as relay:
        address = parse_cluster(f"zk://127.0.0.1:{relay.port}{cluster.path}")
        with closing(ZooKeeper(address, [])) as zookeeper:
            answers = [struct.pack("!iiqi", 16, 12345, 0, 0)]
            relay.on_answer = lambda chunk: answers.pop() if answers else None

            def is_answered():
                with suppress(Unreachable):
                    return zookeeper.children("")

            assert not is_answered() and eventually(is_answered)


@pytest.mark.slow
def test_libraries_have_a_limit_in_all_and_a_replaced_one_frees_its_room(shared, monkeypatch):
    content, author = jar(padding=bytes(700_000)), Caller("ops", Role.ADMIN)
    monkeypatch.setattr(libraries, "MAX_TOTAL_BYTES", len(content))
    for _ in range(2):
        shared.libraries.add("/a.jar", content, author)
    with pytest.raises(Conflict):
        shared.libraries.add("/b.jar", content, author)
    assert len(shared.zookeeper.children(libraries.CHUNKS)) == 2


@pytest.mark.slow
def test_a_value_is_judged_by_its_size_once_compressed(shared):
    assert shared.zookeeper.write(Create("/plain", bytes(2_000_000)))
    with pytest.raises(InvalidInput, match="over the 1 MB"):
        shared.zookeeper.write(Create("/random", os.urandom(1_000_000)))


@pytest.mark.slow
def test_a_library_that_is_refused_takes_no_room_in_zookeeper(shared):
    author = Caller("eve", Role.EDITOR, "/team")
    shared.libraries.add("/team/a.jar", jar(run="true"), author)
    with pytest.raises(Conflict, match="both a library and the folder"):
        shared.libraries.add("/team/a.jar/b.jar", jar(run="true"), author)
    assert len(shared.zookeeper.children(libraries.CHUNKS)) == 1


def test_a_store_keeps_its_own_cursor_unless_another_has_taken_over_since(tmp_path):
    def take_over(home, shared, then=None):
        """Returns the cursor that it starts from, and the metadata that it shares at the start."""
        with closing(SharingStore("/b", tmp_path / home, progress := Progress(shared), ("harvest/",))) as store:
            with store.view() as view:
                found = view.metadata_value("harvest/cursor"), progress.entries
            store.commit(Change(metadata={"harvest/cursor": then, "input/file": b"local"}))
        assert progress.entries.get("harvest/cursor") == then and "input/file" not in progress.entries
        return found

    _, shared = take_over("a", None, then=b"5")
    cursor, shared = take_over("a", shared, then=b"9")
    assert cursor == b"5"
    cursor, shared = take_over("b", shared)
    assert cursor == b"5"
    assert take_over("a", shared)[0] == b"5"


def test_no_command_starts_under_a_lease_that_has_ended(tmp_path):
    (lease := tmp_path / "lease").mkdir()
    command = [*watchdog.permit_scripts(lease), "printenv", "odd.name"]
    assert subprocess.check_output(command, env=os.environ | {"odd.name": "kept"}) == b"kept\n"
    (lease / "permit").unlink()
    done = subprocess.run(command, capture_output=True, env=os.environ | {"odd.name": "kept"})
    assert (done.stdout, done.stderr) == (b"", b"This node has lost its lease.\n")


NAMES = st.frozensets(st.sampled_from([f"/b{number}" for number in range(12)]))


@given(st.lists(NAMES, min_size=1, max_size=4), st.randoms())
def test_every_node_plans_alike_and_gives_each_job_to_one_that_wants_it(wants, random):
    members = [Member(f"n{number}", "", 20, wants=names) for number, names in enumerate(wants)]
    names = [*frozenset().union(*wants)]
    plan = assign(names, members, {"/b0": "n0"})
    assert plan == assign(names[::-1], random.sample(members, len(members)), {"/b0": "n0"})
    assert all(name in plan[name].wants for name in names)
    assert "/b0" not in wants[0] or plan["/b0"].node == "n0"


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        (["--cluster", "127.0.0.1:2181"], "is not an address like zk://"),
        (["--cluster", "zk://127.0.0.1:99999"], "is not an address like zk://"),
        (["--cluster", "zk://127.0.0.1:1/a/../b"], "is not an address like zk://"),
        (["--node-url", "node1"], "is not a URL"),
        (["--failover", "1s"], "one late heartbeat"),
    ],
)
@pytest.mark.slow
def test_a_wrong_flag_is_refused_before_anything_starts(tailrace, flags, refusal):
    assert refusal in tailrace("serve", "--listen", "127.0.0.1:0", *flags, status=2).stderr
