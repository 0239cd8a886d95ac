"""What an earlier release's service stored opens whole, and work goes on from it. `keep_service.py` wrote it."""

import json
import tarfile

import pytest

from tests.service.keep_service import CURSOR_SCRIPT, FROM_LIBRARY, HOME_ARCHIVE, MountedService
from tests.service.server import Api
from tests.support import eventually, needs_program


def assert_documents_go_on(service, kept):
    admin, editor = Api(service, kept["admin"]), Api(service, kept["editor"])
    eventually(lambda: {path: admin("GET", path) for path in kept["answers"]} == kept["answers"])
    assert editor("GET", "/api/me") == {"name": "eve", "role": "editor", "prefix": "/team"}
    paused = editor.status("/team/paused")
    assert (paused["state"], paused["author"], paused["is_sandboxed"]) == ("suspended", "eve", True)
    editor("POST", "/api/resume/team/paused")
    admin.put("/cursor", harvest=f"{CURSOR_SCRIPT} # changed, so that it runs again")
    admin.put("/tools", harvest=FROM_LIBRARY)
    eventually(lambda: editor.status("/team/paused")["state"] == "running")
    eventually(lambda: admin.runs("/tools") and admin.runs("/cursor"))
    assert admin.messages("/tools") == ["from the library"]
    eventually(lambda: admin.messages("/cursor")[-1] == "after 7")
    return admin


@pytest.mark.slow
@needs_program("bwrap")
def test_a_kept_home_goes_on_with_its_documents_good_files_change_log_and_collection(tailrace, tmp_path):
    with tarfile.open(HOME_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    kept, service = json.loads((tmp_path / "kept.json").read_text()), MountedService(tailrace)
    service.write("filed.js", "const enrich = (")
    admin = assert_documents_go_on(service.start(), kept)
    assert admin.messages("/cursor") == ["after nothing", "after 7"]

    admin.post("/filed", {"n": 1})
    assert eventually(lambda: admin.records("/filed")) == [{"n": 1, "version": 1}]
    changes = admin("GET", "/api/changes")
    assert changes[:-3] == kept["answers"]["/api/changes"]
    assert [change["action"] for change in changes[-3:]] == ["resume", "change", "add"]

    [day] = kept["answers"]["/api/collections"][0]["days"]
    service.write(f"logs/{day['day']}.ndjson", '{"n": 1}\n{"n": 2}\n')
    admin("POST", "/api/collections/hits")
    eventually(lambda: admin("GET", "/api/collections?days=40000")[0]["days"][-1]["written"] == 2)
    service.stop()
