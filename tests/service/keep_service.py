"""Writes a service's home and a cluster's ZooKeeper tree, for later releases to open.

Run it once for each new format version: python -m tests.service.keep_service
A file that is in `kept/` is never made again.
"""

import json
import os
import subprocess
import tarfile
import tempfile
from base64 import b64decode, b64encode
from contextlib import contextmanager
from pathlib import Path

import psutil
from kazoo.security import make_digest_acl

from tailrace.config.values import parse_day
from tailrace.service.cluster.key import ClusterKey
from tests.service.cluster.nodes import KEY, QUICK, Cluster, ZooKeeperServer
from tests.service.server import Api, Service, jar
from tests.support import COMMAND, Tailrace, eventually

KEPT = Path(__file__).with_name("kept")
HOME_ARCHIVE, CLUSTER_DUMP = KEPT / "home-1.tar.gz", KEPT / "cluster-1.json"
MOUNT_POINT = "/srv/shop"
"""The last good version of a served file is stored under its whole path, so the folder is always mounted here."""
CURSOR_SCRIPT = 'echo "after ${TAILRACE_CURSOR:-nothing}"; echo 7 > $TAILRACE_CURSOR_FILE'
FROM_LIBRARY = {"resource_name": "run", "library_ids_or_names": "/tools.jar"}
LISTS = ("/api/grants", "/api/libraries", "/api/collections", "/api/changes")
COLLECTION = """schedule: 36500 days
recheck: 36500d
fout: out
streams: {Hits: {path: 'logs/{yyyy}-{mm}-{dd}.ndjson', columns: {n: {type: int}}}}
"""


class MountedService(Service):
    """A service that sees the test's folder, with its home, at `MOUNT_POINT`."""

    def launch(self):
        mount = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/srv", "--bind", self.tailrace.folder, MOUNT_POINT]
        mount += ["--die-with-parent", "--chdir", MOUNT_POINT, "--setenv", "TAILRACE_HOME", f"{MOUNT_POINT}/home"]
        with self.log_file.open("w") as log:
            command = [*mount, COMMAND, "serve", "served", "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        self.tailrace.started.append(self.process)
        return self

    def stop(self):
        [service] = psutil.Process(self.process.pid).children()  # bubblewrap passes no signal on
        service.terminate()
        assert self.process.wait(60) == 0 and "Traceback" not in self.log, self.log


def add_documents(admin, editor):
    """One of each kind of document that a home and a cluster both store."""
    admin("POST", "/api/grants/team?grant=webhook&grant=env:SHOP")
    admin("PUT", "/api/libraries/tools.jar", jar(run="echo from the library"))
    editor("PUT", "/api/libraries/team/own.jar", jar(run="true"))
    editor.put("/team/paused", on_failure={"webhook": "http://127.0.0.1:9/"})
    editor("POST", "/api/suspend/team/paused")
    admin.put("/cursor", harvest=CURSOR_SCRIPT)
    eventually(lambda: admin.runs("/cursor"))


def keep_home(tailrace):
    service, day = MountedService(tailrace), parse_day("yesterday")
    service.write("filed.js", "const enrich = (record) => ({...record, version: 1})")
    service.write("filed.yaml", "stream: {script_file: filed.js}")
    service.write(f"logs/{day}.ndjson", '{"n": 1}\n')
    service.write("hits.yaml", COLLECTION)
    admin, editor = service.start().admin, service.caller("eve", "editor", "/team")
    add_documents(admin, editor)
    eventually(lambda: (hits := admin("GET", "/api/collections")[0])["days"] and hits["next_run"])
    kept = {"admin": admin.token, "editor": editor.token, "answers": {path: admin("GET", path) for path in LISTS}}
    service.stop()
    service.log_file.unlink()
    tailrace.write("kept.json", json.dumps(kept))
    with tarfile.open(HOME_ARCHIVE, "x:gz") as archive:
        owner = {"uid": 0, "gid": 0, "uname": "", "gname": ""}
        archive.add(tailrace.folder, ".", filter=lambda member: member.replace(**owner, deep=False))


@contextmanager
def _signed_in(zookeeper, key):
    password = ClusterKey(key.encode(), "the test").password
    with zookeeper.client() as client:
        client.add_auth("digest", f"tailrace:{password}")
        yield client, [make_digest_acl("tailrace", password, all=True)]


def keep_cluster(cluster):
    [node] = cluster.add(1, QUICK)
    editor = Api(node, cluster.make_token("eve", "editor", "/team"))
    add_documents(node.admin, editor)
    answers = {path: node.admin("GET", path) for path in LISTS[:2]}
    node.stop()
    node.relay.close()
    tree, paths = {}, ["/tailrace"]
    with _signed_in(cluster.zookeeper, KEY) as (client, _):
        for path in paths:
            tree[path] = b64encode(client.get(cluster.path + path)[0]).decode()
            paths += [f"{path}/{name}" for name in sorted(client.get_children(cluster.path + path))]
    with CLUSTER_DUMP.open("x") as file:
        kept = {"key": KEY, "admin": cluster.token, "editor": editor.token, "answers": answers, "tree": tree}
        print(json.dumps(kept, indent=2), file=file)


def load_cluster(cluster):
    """Put the kept tree into the cluster's ZooKeeper, and return the whole dump."""
    kept = json.loads(CLUSTER_DUMP.read_text())
    with _signed_in(cluster.zookeeper, kept["key"]) as (client, acl):
        client.ensure_path(cluster.path)
        for path, data in kept["tree"].items():
            stem, _, number = (cluster.path + path).partition("~")
            # ZooKeeper's own snapshot would also keep each folder's next serial number.
            for _ in range(int(number or 0)):
                client.delete(client.create(stem, sequence=True))
            client.create(cluster.path + path, b64decode(data), acl)
    cluster.token, cluster.env["TAILRACE_CLUSTER_KEY"] = kept["admin"], kept["key"]
    return kept


def main():
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as nodes:
        os.environ["TAILRACE_HOME"] = f"{home}/home"
        commands = Tailrace(Path(home)), Tailrace(Path(nodes))
        zookeeper = ZooKeeperServer(Path(nodes)).start()
        try:
            keep_home(commands[0])
            keep_cluster(Cluster(commands[1], zookeeper))
        finally:
            for command in commands:
                command.stop_all()
            zookeeper.kill()


if __name__ == "__main__":
    main()
