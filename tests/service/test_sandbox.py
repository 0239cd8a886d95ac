import os
import shutil
import socket
import stat
import zipfile
from io import BytesIO

import psutil
import pytest

from tests.service.server import jar
from tests.support import eventually, needs_program

pytestmark = [needs_program("bwrap"), pytest.mark.usefixtures("shared_service")]

IMPORT = '"$A2_BUCKET_HDFS_PATH/managed_bucket/import"'


@pytest.fixture(autouse=True)
def secret(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_SECRET", "swordfish")
    (folder := tmp_path / "private").mkdir()
    (folder / "secret.txt").write_text("swordfish\n")
    return folder / "secret.txt"


def test_a_script_sees_no_other_bucket_no_token_and_none_of_the_environment(admin, editor, home, secret):
    admin.put("/team/a/below", description="a bucket whose folder is inside that of /team/a")
    script = f"cat {secret}; env; cat /proc/*/environ | tr '\\0' '\\n'; find {home} -type f; echo done"
    seen = editor.output_of("/team/a", script)
    assert seen.endswith("done") and "A2_BUCKET_PATH=/team/a" in seen
    assert not any(word in seen for word in ["swordfish", "service/tokens", "index.sqlite", "/below"])
    assert all(word in admin.output_of("/b", script) for word in ["swordfish", "service/tokens", "index.sqlite"])


def test_a_script_writes_only_to_its_own_folders_and_keeps_its_scratch(editor):
    script = "for place in / /usr /etc /dev /tmp .; do touch $place/x 2>&- && echo $place; done"
    assert editor.output_of("/team/a", script) == "/tmp\n."
    editor.put("/team/a", harvest="ls x /tmp/x || true")
    eventually(lambda: len(editor.runs("/team/a")) == 2)
    assert editor.messages("/team/a")[2:] == ["x"]


def test_memory_and_processes_are_limited_whatever_the_arguments_say(editor):
    seen = editor.output_of(
        "/team/a", "builtin ulimit -Hd; builtin ulimit -Hu", args={"BASH_FUNC_ulimit%%": "() { :; }"}
    )
    assert seen.split()[-2:] == ["1048576", "128"]


def test_temporary_space_is_limited(editor):
    assert editor.output_of("/team/a", "df -m --output=size /tmp /dev/shm").split()[-2:] == ["256", "256"]


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_arguments_do_not_reach_bubblewrap_itself(service, editor):
    editor.put("/team/a", harvest={"script": "echo up; sleep 600", "args": {"LD_LIBRARY_PATH": "/mine"}})
    eventually(lambda: editor.messages("/team/a"))
    wrappers = [child for child in psutil.Process(service.process.pid).children() if child.name() == "bwrap"]
    assert wrappers and not any("/mine" in str([each.environ(), each.cmdline()]) for each in wrappers)


def test_the_network_needs_a_grant(admin, editor):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"(: > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}) 2>&- && echo reached || echo cut off"
        assert editor.output_of("/team/a", script) == "cut off"
        admin("POST", "/api/grants/team/b?grant=network")
        assert editor.output_of("/team/b", script) == "reached"


def test_granted_folders_and_variables_are_there_to_read(admin, editor, secret):
    admin("POST", f"/api/grants/team?grant=path:{secret.parent}&grant=env:SERVICE_SECRET")
    script = f"cat {secret}; echo $SERVICE_SECRET; rm {secret} 2>&- || echo read-only"
    assert editor.output_of("/team/a", script).split() == ["swordfish", "swordfish", "read-only"]


@pytest.mark.slow
def test_dropped_files_are_read_but_links_and_pipes_are_rejects(editor, secret):
    script = f"cd {IMPORT}; ln -s {secret} ready/link; mkfifo ready/pipe; echo good > temp/a; mv temp/a ready/"
    editor.output_of("/team/a", script)
    eventually(lambda: len(editor.records("/team/a:rejects")) == 2)
    assert eventually(lambda: editor.messages("/team/a")) == ["good"]
    assert all("not a plain file" in reject["cause"] for reject in editor.records("/team/a:rejects"))


def test_a_drop_folder_swapped_for_a_link_is_not_followed(editor, secret):
    editor.output_of("/team/a", f"cd {IMPORT}; rmdir ready temp; ln -s {secret.parent} ready; ln -s /nowhere temp")
    editor("POST", "/api/suspend/team/a")
    assert editor("POST", "/api/resume/team/a")["state"] == "running"
    editor("POST", "/api/suspend/team/a")
    assert editor.records("/team/a") == [] and secret.exists()
    editor("DELETE", "/api/records/team/a")
    assert secret.exists()


@pytest.mark.parametrize("swap", ["ln -sf {secret} $F", "rm $F; mkfifo $F", "rm $F; mkdir -p $F/in; chmod 0 $F"])
@pytest.mark.slow
def test_a_cursor_that_is_no_plain_file_fails_the_run_and_is_never_read_or_written(editor, secret, swap):
    script = f'echo "at $TAILRACE_CURSOR"; F=$TAILRACE_CURSOR_FILE; {swap.format(secret=secret)}'
    editor.put("/team/a", harvest=script, poll_frequency="200ms")
    eventually(lambda: len(editor.runs("/team/a")) >= 2)
    assert all("cannot be read" in run["ending"] for run in editor.runs("/team/a"))
    assert "swordfish" not in str(editor.records("/team/a") + editor.records("/team/a:log"))
    assert secret.read_text() == "swordfish\n"


def test_a_path_or_a_link_inside_a_jar_leads_nowhere(editor, secret, home):
    with zipfile.ZipFile(archive_bytes := BytesIO(), "w") as archive:
        link = zipfile.ZipInfo("link.sh")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, str(secret))
        archive.writestr("../../../escaped.sh", "echo from the jar")
    editor("PUT", "/api/libraries/team/x.jar", archive_bytes.getvalue())
    for number, resource in enumerate(["link.sh", "../../../escaped.sh"]):
        editor.put(f"/team/{number}", harvest={"resource_name": resource, "library_ids_or_names": "x.jar"})
        eventually(lambda: editor.runs(f"/team/{number}"))  # noqa: B023
    assert "swordfish" not in str(editor.records("/team/0") + editor.records("/team/0:log"))
    assert editor.messages("/team/1") == ["from the jar"] and not list(home.parent.rglob("escaped.sh"))
    assert "is not in" in editor.refusal(
        "/team/c", status=400, harvest={"resource_name": str(secret), "library_ids_or_names": "x.jar"}
    )


def test_an_editors_upload_never_replaces_what_an_admins_bucket_runs(admin, editor):
    admin("PUT", "/api/libraries/team/x.jar", jar(run="echo admins"))
    editor("PUT", "/api/libraries/team/x.jar", jar(run="echo editors"))
    harvest = {"resource_name": "run", "library_ids_or_names": "/team/x.jar"}
    for caller, name, said in [(admin, "/team/a", "admins"), (editor, "/team/b", "editors")]:
        caller.put(name, harvest=harvest)
        assert eventually(lambda: caller.messages(name)) == [said]  # noqa: B023


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_suspending_lets_a_script_clean_up_and_stops_children_that_hid(service, editor):
    script = "trap 'echo bye; exit' TERM; (setsid env -i sleep 600 >&- 2>&- &); echo up; sleep 600 & wait"
    editor.put("/team/a", harvest=script)
    eventually(lambda: editor.messages("/team/a"))
    family = psutil.Process(service.process.pid).children(recursive=True)
    editor("POST", "/api/suspend/team/a")
    assert editor.messages("/team/a") == ["up", "bye"]
    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_a_script_that_ends_cleanly_leaves_no_warning(editor):
    assert editor.output_of("/team/a", "echo hi") == "hi"
    assert {entry["level"] for entry in editor.records("/team/a:log")} == {"INFO"}


def test_a_trial_is_sandboxed_too(editor, secret):
    trial = editor("POST", "/api/trials/team/a", {"harvest": f"cat {secret} || echo unseen"})
    assert trial["lines"] == ['{"message":"unseen"}']


@pytest.mark.slow
def test_without_bubblewrap_an_editors_script_is_refused(stopped, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    (tools / "bash").symlink_to(shutil.which("bash"))
    editor = stopped.start(env=os.environ | {"PATH": str(tools)}).caller("eve", "editor")
    assert "bubblewrap is not installed" in editor.refusal("/a", harvest="echo hi")
    editor.put("/a", stream={"script": "const enrich = (record) => record"})


@pytest.mark.slow
def test_links_that_a_sandboxed_script_left_do_not_mislead_the_admins_script_that_replaces_it(admin, editor, secret):
    editor.output_of("/team/a", f"ln -s {secret} {IMPORT}/temp/out")
    admin.put("/team/a", harvest=f"cd {IMPORT}; echo good > temp/out; mv temp/out ready/")
    assert eventually(lambda: admin.messages("/team/a")) == ["good"] and secret.read_text() == "swordfish\n"
