import os
import subprocess

import pytest

from tests.support import needs_program

pytestmark = pytest.mark.slow


@pytest.fixture(params=["C", pytest.param("latin-1", marks=needs_program("localedef"))])
def env(request, tmp_path):
    if request.param != "C":
        subprocess.run(["localedef", "-i", "en_US", "-f", "ISO-8859-1", tmp_path / request.param], check=True)
    return os.environ | {
        "LC_ALL": request.param,
        "LOCPATH": str(tmp_path),
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
    }


def test_text_is_utf_8_in_every_locale(tailrace, env):
    harvest = {"script": 'echo "$PRICE"; grep -o "costs €" <<< "$A2_BUCKET_STR"', "args": {"PRICE": "5 € é"}}
    tailrace("run", "--once", tailrace.bucket(description="costs €", harvest=harvest), env=env)
    table = tailrace("query", 'SELECT message FROM "/b"', "--format", "table", env=env).stdout
    assert "5 € é" in table and "costs €" in table


def test_a_name_that_the_locale_cannot_spell_is_refused_with_the_remedy(tailrace, env):
    bucket = tailrace.bucket(full_name="/€", harvest="echo hi")
    assert "set PYTHONUTF8=1" in tailrace("run", "--once", bucket, env=env, status=1).stderr
    tailrace("run", "--once", bucket, env=env | {"PYTHONUTF8": "1"})
