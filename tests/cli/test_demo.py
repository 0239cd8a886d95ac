import os
import subprocess

import pytest

from tests.support import PATH


@pytest.mark.slow
def test_the_demo_shows_each_stage_and_its_suggestions_work(tailrace, home):
    shown, suggested = tailrace("demo", "here").stdout.split("Try next")
    for sight in [
        "20,120 records",
        '"status":"firing","key":"203.0.113.66"',
        "not an access-log line",
        ",Mobile carrier",
    ]:
        assert sight in shown
    assert list(home.iterdir()) == []

    tried = subprocess.run(["bash", "-ec", suggested], capture_output=True, text=True, env=os.environ | {"PATH": PATH})
    assert tried.returncode == 0, tried.stderr
    assert '{"status":401,"requests":' in tried.stdout
    assert "20,120 records" in tried.stderr.splitlines()[-1]


def test_the_demo_leaves_a_folder_that_is_in_use_alone(tailrace):
    tailrace.write("mine/access.yaml", "precious")
    assert "is not empty" in tailrace("demo", "mine", status=2).stderr
