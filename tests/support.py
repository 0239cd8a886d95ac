"""What tests share, beside the fixtures."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tailrace

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
COMMAND = str(Path(sys.executable).with_name("tailrace"))
PATH = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
"""For shells, in which `tailrace` and `python` are then those under test."""
DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class Tailrace:
    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def __call__(self, *args, status=0, **options):
        """Run a command to its end, and check its exit status and that it showed no traceback."""
        options = {"cwd": self.folder, "text": True, "timeout": 240} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([COMMAND, *map(str, args)], capture_output=True, **options)
        assert "Traceback" not in str(done.stderr), done.stderr
        assert done.returncode == status, done.stderr
        return done

    def records(self, *args, **options):
        return json_lines(self(*args, **options).stdout)

    def start(self, *args, **options):
        """Start a command in the background. It is stopped when the test ends."""
        process = subprocess.Popen([COMMAND, *map(str, args)], **{"cwd": self.folder, "text": True} | options)
        self.started.append(process)
        return process

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def bucket(self, name="b", **settings):
        """Write the bucket file of `/name`. Its scripts run in the test's folder."""
        if isinstance(harvest := settings.get("harvest"), str):
            settings["harvest"] = harvest = {"script": harvest}
        if isinstance(harvest, dict):
            harvest.setdefault("working_dir", ".")
        return self.write(f"{name}.json", json.dumps(settings, indent=1))

    def stop_all(self):
        for process in self.started:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def json_lines(text):
    # Not splitlines(), which also cuts at U+2028 inside a string.
    return [json.loads(line) for line in text.split(b"\n" if isinstance(text, bytes) else "\n") if line]


def stored(name):
    """What a bucket holds now, which is nothing if it has not yet started."""
    try:
        return list(tailrace.read_records(name))
    except tailrace.InvalidInput:
        return []


def messages(name):
    return [record["message"] for record in stored(name)]


def eventually(condition, seconds=60):
    """Wait until a function returns something true, and return that. The limit is for a hang, not a speed check."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def needs_program(name):
    return pytest.mark.skipif(shutil.which(name) is None, reason=f"{name} is not installed")


def shift_clock(monkeypatch, by_ms):
    """Make this process take the time to be `by_ms` later than it is, at once."""
    monkeypatch.setattr("tailrace.clock.SteadyClock.read", lambda _, system_ms, __: system_ms + by_ms)
