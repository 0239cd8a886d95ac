"""A real service on loopback, and callers of it."""

import json
import re
import subprocess
import zipfile
from functools import cached_property
from io import BytesIO

import psutil
import urllib3

from tailrace.config.home import tailrace_home
from tailrace.service.access import Caller, Role
from tailrace.service.registry import Registry
from tests.support import eventually, json_lines


class Service:
    def __init__(self, tailrace):
        self.tailrace = tailrace
        self.folder = tailrace.folder / "served"
        self.folder.mkdir(exist_ok=True)
        self.log_file = tailrace.folder / "serve.log"

    @cached_property
    def admin(self):
        return self.caller("root", "admin")

    def caller(self, name, role, prefix="/"):
        return Api(self, Registry.under(tailrace_home()).tokens.create(Caller(name, Role(role), prefix)))

    def write(self, name, content):
        return self.tailrace.write(f"served/{name}", json.dumps(content) if isinstance(content, dict) else content)

    def start(self, *flags, **options):
        return self.launch(*flags, **options).listening()

    def launch(self, *flags, **options):
        with self.log_file.open("w") as log:
            self.process = self.tailrace.start(
                "serve", self.folder, "--listen", "127.0.0.1:0", *flags, stdin=subprocess.DEVNULL, stderr=log, **options
            )
        return self

    def listening(self):
        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"Listening on (\S+)", self.log)

        self.url = eventually(address)[1]
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text()


class Api:
    def __init__(self, service, token):
        self.service = service
        self.token = token
        self.connections = urllib3.PoolManager(retries=False, timeout=120, maxsize=8)

    def request(self, method, path, body=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {}) if self.token else headers
        body = json.dumps(body) if isinstance(body, dict) else body
        return self.connections.request(method, self.service.url + path, body=body, headers=headers, **options)

    def __call__(self, method, path, body=None, *, status=None, **options):
        """The JSON answer, once its status has been checked."""
        answer = self.request(method, path, body, **options)
        assert answer.status == status if status else answer.status < 300, (answer.status, answer.data)
        return answer.json() if answer.data else None

    def put(self, name, document=None, status=None, **settings):
        return self("PUT", f"/api/buckets{name}", document or settings, status=status)

    def refusal(self, name, document=None, status=403, **settings):
        return self.put(name, document, status, **settings)["error"]

    def post(self, name, *records, status=None):
        return self("POST", f"/api/records{name}", "".join(json.dumps(each) + "\n" for each in records), status=status)

    def records(self, name):
        answer = self.request("GET", f"/api/records{name}")
        assert answer.status == 200, answer.data
        return json_lines(answer.data)

    def messages(self, name):
        return [record["message"] for record in self.records(name)]

    def status(self, name):
        return next((each for each in self("GET", "/api/buckets") if each["name"] == name), None)

    def runs(self, name):
        return self("GET", f"/api/status{name}")["runs"]

    def output_of(self, name, script, **harvest):
        """What a script prints, on stdout or stderr, when it is added as a bucket."""
        self.put(
            name, harvest={"script": f"exec 2>&1\n{script}", "watchdog_enabled": False, "format": "text"} | harvest
        )
        eventually(lambda: self.runs(name))
        return "\n".join(self.messages(name))

    def command(self, *args, **options):
        return self.service.tailrace(*args, "--server", self.service.url, "--token", self.token, **options)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def jar(**members):
    with zipfile.ZipFile(archive_bytes := BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return archive_bytes.getvalue()
