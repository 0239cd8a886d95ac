import signal
import socket
from datetime import timedelta

import psutil
import pytest

from tailrace.harvest.run import ScriptExit
from tailrace.harvest.supervisor import failures_in_a_row
from tailrace.retry import backoff
from tests.support import eventually, messages, stored


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_timeout_keeps_what_the_script_prints_as_it_stops(tailrace):
    script = "trap 'echo bye; exit' TERM; sleep 300 & echo $!; wait"
    done = tailrace("run", "--once", tailrace.bucket(harvest={"script": script, "max_runtime_s": 1}), status=1)
    child, bye = messages("/b")
    assert (bye, is_running(child), "timed out" in done.stderr) == ("bye", False, True)


ESCAPES = {
    "setsid": "setsid sleep 300 & echo $!",
    "orphan": "(setsid sleep 300 > /dev/null 2>&1 & echo $!)",
    "no environment": "(env -i setsid sleep 300 > /dev/null 2>&1 & echo $!)",
    "no files": "python3 -c \"import subprocess as s; print(s.Popen(['sleep', '300'], start_new_session=True).pid)\"",
    "deaf": "(trap '' TERM; exec setsid sleep 300) & echo $!",
}


@pytest.mark.slow
def test_shutdown_stops_children_however_they_left(tailrace):
    running = tailrace.start("run", tailrace.bucket(harvest="\n".join([*ESCAPES.values(), "sleep 300"])))
    eventually(lambda: len(messages("/b")) == len(ESCAPES))
    assert all(map(is_running, messages("/b")))
    running.terminate()
    assert running.wait() == 0
    assert [how for how, pid in zip(ESCAPES, messages("/b"), strict=True) if is_running(pid)] == []


@pytest.mark.slow
def test_one_buckets_timeout_spares_anothers_children(tailrace):
    steady = tailrace.bucket("steady", harvest="(setsid sleep 300 & echo $!); sleep 300")
    brief = tailrace.bucket("brief", harvest={"script": "sleep 300", "max_runtime_s": 1, "watchdog_enabled": False})
    tailrace.start("run", brief, steady)
    eventually(lambda: any("timed out" in entry for entry in messages("/brief:log")))
    assert is_running(*eventually(lambda: messages("/steady")))


@pytest.mark.slow
def test_a_child_that_holds_the_pipe_does_not_hang_the_run(tailrace):
    tailrace("run", tailrace.bucket(harvest="sleep 300 & echo $!"))
    assert not is_running(*messages("/b"))


@pytest.mark.slow
def test_silence_stops_a_script_and_its_unfinished_line_is_a_reject(tailrace):
    script = "for n in 1 2 3 4; do echo $n; sleep 0.7; done; printf cut; sleep 300"
    done = tailrace("run", "--once", tailrace.bucket(harvest={"script": script, "max_silence_s": 2}), status=1)
    assert (messages("/b"), "printed nothing for 2s" in done.stderr) == (["1", "2", "3", "4"], True)
    assert [reject["text"] for reject in stored("/b:rejects")] == ["cut"]


@pytest.mark.slow
def test_a_failing_script_restarts_until_it_succeeds(tailrace):
    done = tailrace("run", tailrace.bucket(harvest="echo >> tries; wc -l < tries; [ $(wc -l < tries) = 3 ]"))
    assert [int(message) for message in messages("/b")] == [1, 2, 3]
    assert [line.split()[-1] for line in done.stderr.splitlines() if "restarts in" in line] == ["1s.", "2s."]
    assert done.stderr.count("INFO  /b ScriptHarvestService: Restarting") == 2


def test_delays_grow_to_the_cap_and_a_healthy_run_resets_them():
    assert [backoff(n).seconds for n in (1, 2, 3, 4, 5, 6, 7, 8, 10_000)] == [1, 2, 4, 8, 16, 32, 60, 60, 60]
    assert failures_in_a_row(6, ScriptExit("failed", timedelta(seconds=1))) == 7
    assert failures_in_a_row(6, ScriptExit("failed", timedelta(minutes=5))) == 1


@pytest.mark.slow
def test_without_the_watchdog_a_script_runs_once(tailrace):
    entry = {"script": "echo a; exit 1", "watchdog_enabled": False}
    tailrace("run", tailrace.bucket(harvest=entry, poll_frequency="1s"), status=1)
    assert messages("/b") == ["a"]


@pytest.mark.slow
def test_fifty_failures_leave_no_zombie_and_no_descriptor(tailrace):
    script = """
        echo >> tries; n=$(($(wc -l < tries)))
        case $n in 3|53) echo $n; until rm go 2> /dev/null; do sleep 0.1; done; esac
        exit 1
    """
    supervisor = psutil.Process(tailrace.start("run", tailrace.bucket(harvest=script, poll_frequency="100ms")).pid)

    def descriptors_at(pause):
        eventually(lambda: len(messages("/b")) == pause)
        eventually(lambda: not any("sqlite" in file.path for file in supervisor.open_files()))
        assert [child.status() == psutil.STATUS_ZOMBIE for child in supervisor.children()] == [False]
        return supervisor.num_fds()

    before = descriptors_at(1)
    tailrace.write("go", "")
    assert descriptors_at(2) == before


@pytest.mark.slow
def test_polls_never_overlap(tailrace):
    tailrace.start("run", tailrace.bucket(harvest="echo in; sleep 0.35; echo out", poll_frequency="100ms"))
    assert eventually(lambda: len(seen := messages("/b")) >= 6 and seen)[:6] == ["in", "out"] * 3


@pytest.mark.slow
def test_the_schedule_survives_a_restart(tailrace):
    path = tailrace.bucket(harvest="echo polled", poll_frequency="1h")
    for awaited in ("exited", "next due"):
        running = tailrace.start("run", path)
        eventually(lambda awaited=awaited: any(awaited in entry for entry in messages("/b:log")))
        running.terminate()
        running.wait()
    assert messages("/b") == ["polled"]


@pytest.mark.slow
def test_after_a_crash_one_copy_of_the_script_runs(tailrace):
    script = "setsid sleep 300 & echo $$ $!; wait"
    path = tailrace.bucket(harvest=script, poll_frequency="1h")
    crashed = tailrace.start("run", path)
    [old] = eventually(lambda: messages("/b"))
    assert "running already" in tailrace("run", path, status=1).stderr
    crashed.send_signal(signal.SIGKILL)
    crashed.wait()
    tailrace.start("run", tailrace.bucket(harvest={"name": "renamed", "script": script}, poll_frequency="1h"))
    _, new = eventually(lambda: len(seen := messages("/b")) == 2 and seen)
    assert [is_running(pid) for pid in f"{old} {new}".split()] == [False, False, True, True]


@pytest.mark.slow
def test_a_bucket_that_may_not_run_here_says_why(tailrace, home):
    asset = tailrace.bucket("asset", harvest={"script": "echo a", "required_assets": ["missing.pem"]})
    assert "missing.pem is missing" in tailrace("run", asset, status=2).stderr
    rule = tailrace.bucket("rule", harvest="echo a", node_list_rules=[f"-{socket.gethostname()}"])
    assert f'the rule "-{socket.gethostname()}"' in tailrace("run", rule, status=2).stderr

    (home / "config.yaml").write_text("labels: [edge]")
    tailrace("run", asset, tailrace.bucket(harvest="echo a", node_list_rules="$edge"))
    assert (messages("/asset"), messages("/b")) == ([], ["a"])


@pytest.mark.slow
def test_output_that_is_still_on_its_way_when_the_script_exits_is_kept(tailrace):
    tailrace("run", "--once", tailrace.bucket(harvest="exec > >(while read n; do sleep 0.3; echo $n; done); seq 8"))
    assert len(messages("/b")) == 8


@pytest.mark.slow
def test_a_child_that_prints_forever_fails_the_run_and_does_not_hang_it(tailrace):
    done = tailrace("run", "--once", tailrace.bucket(harvest="while sleep 0.1; do echo a; done &"), status=1)
    assert "a child went on printing" in done.stderr


def test_a_closed_stdout_is_silence(tailrace):
    entry = {"script": "exec > /dev/null; sleep 300", "max_silence_s": 0.5}
    assert "printed nothing" in tailrace("run", "--once", tailrace.bucket(harvest=entry), status=1).stderr
