"""A real ZooKeeper, and nodes that each reach it through a relay which a test can cut. All of it is on loopback."""

import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import psutil
from kazoo.client import KazooClient

from tests.fs.relay import Relay
from tests.service.server import Api, Service
from tests.support import eventually, free_port, json_lines

JAR = Path("/usr/share/java/zookeeper.jar")
KEY = "a key for tests, long enough to be taken"
# Only a node that is meant to fail is quick to, so that a loaded machine is not mistaken for a failure.
SLOW, QUICK = "5m", "8s"

# Each line goes to a witness file that all nodes share, as it is printed. The child leaves the script's session.
COUNTER = """
run=$RANDOM$RANDOM n=${TAILRACE_CURSOR:-0}
setsid bash -c 'while :; do echo "{\\"run\\": \\"$0\\"}" >> "$WITNESS"; sleep 0.2; done' $run >/dev/null 2>&1 &
while :; do
    line="{\\"run\\": \\"$run\\", \\"node\\": \\"$NODE\\", \\"n\\": $((++n))}"
    echo "$line" >> "$WITNESS"; echo "$line"; echo $n > "$TAILRACE_CURSOR_FILE"
    sleep 0.1
done
"""


class ZooKeeperServer:
    def __init__(self, folder):
        self.port = free_port()
        self.folder = folder
        # With this tick, the server cuts every session's timeout down to 4 s.
        settings = f"dataDir={folder}\nclientPortAddress=127.0.0.1\nclientPort={self.port}\ntickTime=200\n"
        (folder / "zoo.cfg").write_text(settings + "admin.enableServer=false\nmaxClientCnxns=0\npreAllocSize=1024\n")

    def start(self):
        flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-Dzookeeper.jmx.log4j.disable=true"]
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self.process = subprocess.Popen(
            ["java", *flags, "-cp", JAR, main, self.folder / "zoo.cfg"], stderr=subprocess.DEVNULL
        )
        with self.client():
            return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def client(self):
        client = KazooClient(f"127.0.0.1:{self.port}", connection_retry={"max_tries": -1, "max_delay": 0.2})
        client.start(120)
        try:
            yield client
        finally:
            client.stop()
            client.close()


class Node(Service):
    def __init__(self, cluster, name, failover):
        super().__init__(cluster.tailrace)
        self.cluster, self.name, self.failover = cluster, name, failover
        self.relay = Relay(cluster.zookeeper.port)
        self.cable = threading.Event()
        self.cable.set()
        self.relay.on_request = self.relay.on_answer = self._hold_while_cut
        self.home = cluster.tailrace.write(f"{name}/config.yaml", f"labels: {name}").parent
        self.log_file = self.home.with_suffix(".log")
        self.env = cluster.env | {"TAILRACE_HOME": str(self.home), "NODE": name}

    @property
    def admin(self):
        return Api(self, self.cluster.token)

    def launch(self):
        address = f"zk://127.0.0.1:{self.relay.port}{self.cluster.path}"
        return super().launch("--cluster", address, "--failover", self.failover, env=self.env)

    def stored(self, name):
        """Read from its disk, so it need not be running."""
        return self.tailrace.records("cat", name, env=self.env)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _hold_while_cut(self, chunk):
        """Connections stay open, and what was sent meanwhile arrives late, as when a cable is pulled and put back."""
        self.cable.wait()

    def watchdog(self):
        [found] = (child for child in psutil.Process(self.process.pid).children() if "watchdog" in str(child.cmdline()))
        return found


class Cluster:
    def __init__(self, tailrace, zookeeper):
        self.tailrace, self.zookeeper = tailrace, zookeeper
        self.path = f"/tests/{tailrace.folder.name}"
        self.address = f"zk://127.0.0.1:{zookeeper.port}{self.path}"
        self.witness = tailrace.write("witness", "")
        self.env = os.environ | {"TAILRACE_CLUSTER_KEY": KEY, "WITNESS": str(self.witness)}
        self.nodes = []

    def add(self, count, failover=SLOW):
        """Returns the new nodes, once they are running."""
        self.token = getattr(self, "token", None) or self.make_token("root", "admin")
        nodes = [Node(self, f"node{len(self.nodes) + number}", failover) for number in range(count)]
        self.nodes += nodes
        return [node.listening() for node in [node.launch() for node in nodes]]

    def make_token(self, name, role, prefix="/"):
        flags = ["--role", role, "--prefix", prefix, "--cluster", self.address]
        return self.tailrace("token", "create", name, *flags, env=self.env).stdout.strip()

    def others(self, *nodes):
        return [node for node in self.nodes if node not in nodes]

    def runner(self, name, asking):
        """The node that runs a bucket, once there is one."""

        def running():
            answer = asking.admin.request("GET", f"/api/status{name}")
            return answer.status == 200 and (status := answer.json()["status"])["state"] == "running" and status

        [url] = eventually(running)["nodes"]
        return next(node for node in self.nodes if node.url == url)

    def seen(self, node=None):
        lines = json_lines(self.witness.read_text().rpartition("\n")[0])
        return [line for line in lines if not node or line.get("node") == node.name]

    def runs(self):
        """The counted lines of each run, in order. Fails if a run, or its child, wrote after the next had begun."""
        runs = [
            (run, [line for line in lines if "n" in line])
            for run, lines in groupby(self.seen(), lambda line: line["run"])
        ]
        assert len(runs) == len(dict(runs)), "two runs overlapped"
        return [lines for _, lines in runs if lines]
