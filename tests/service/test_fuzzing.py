import subprocess
import sys
from pathlib import Path


def test_schemathesis_finds_no_server_error(service, editor, tmp_path):
    service.admin.put("/web/access", stream={"script": "const enrich = (record) => record"})
    service.admin.post("/web/access", {"n": 1})
    # A followed stream never ends, and the example's bucket must outlive the routes that come before its own.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.follow" = false\n')
    fuzz = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    fuzz += ["--header", f"Authorization: Bearer {service.admin.token}", "--checks", "not_a_server_error"]
    fuzz += ["--phases", "examples,fuzzing", "--max-examples", "15", "--seed", "1", "--request-timeout", "120"]
    fuzz += ["--suppress-health-check", "all", "--exclude-path-regex", "trials"]
    done = subprocess.run(fuzz, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
