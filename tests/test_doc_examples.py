"""Runs the fenced blocks of each page, in order, in one shell that can write only temporary files and has no network.

yaml, js, clojure, python   with a first line such as `# orders.yaml`: saved under that name, and checked
yaml                        without one: checked as the kind of file, or part of one, that it can be
python, sh                  run
console                     each `$` line is run, and prints what follows it; `…` stands for anything
LANGUAGE elsewhere          needs root, AWS or a cluster, so it is only parsed, with its `tailrace` commands
json, or no language        output; JSON must parse
"""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import textwrap

import click
import pytest

import tailrace
from tailrace.bucket.settings import NodeSettings
from tailrace.cli import tailrace as root_command
from tailrace.config.document import load_document
from tailrace.config.settings import validate
from tests.doc_pages import PAGES, TAKEN_FOR_GRANTED
from tests.support import PATH, ROOT, needs_program

BLOCK = re.compile(r"^( *)```(\w*)( elsewhere)?\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//|;) ([\w-]+\.(?:yaml|js|clj|py))\n")
ISOLATED = shlex.split("bwrap --ro-bind / / --bind /tmp /tmp --dev /dev --proc /proc --unshare-net --unshare-pid")
A_STREAM = (
    "streams:\n  S:\n    path: log\n    columns: {status: {type: int}, bytes: {type: int}, method: , owner: , ip: }\n"
)


@pytest.mark.slow
@needs_program("bwrap")
@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_every_example_works(page, tmp_path, home, monkeypatch):
    (home / "config.yaml").write_text("kafka: {brokers: 127.0.0.1:9092}")
    for name in re.findall(r"\$\{ENV\.(\w+)\}", page.read_text()):
        monkeypatch.setenv(name, "json://127.0.0.1:9000/secret")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script, last, outputs = [TAKEN_FOR_GRANTED.get(page.name, "")], [], []
    for _, language, is_elsewhere, indented in BLOCK.findall(page.read_text()):
        text = textwrap.dedent(indented)
        if is_elsewhere:
            parse(language, text)
        elif name := FILE_NAME.match(text):
            script.append(f"printf %s {shlex.quote(text)} > {name[1]}")
            last.append(f"tailrace check {name[1]}")
        elif language == "console":
            for command, printed in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                script.append(f"{{ {command}\n}} > {tmp_path}/.output-{len(outputs)} 2>&1 || true")
                outputs.append(printed)
        elif language in ("sh", "python"):
            script.append(text if language == "sh" else f"python -c {shlex.quote(text)}")
        elif language == "yaml":
            assert_is_settings(text, tmp_path / "part.yaml")
        else:
            parse(language, text)

    base = tmp_path.parent
    done = subprocess.run(
        [
            *ISOLATED,
            "--die-with-parent",
            "--bind",
            base,
            base,
            "bash",
            "-eo",
            "pipefail",
            "-c",
            "\n".join([*script, *last]),
        ],
        cwd=tmp_path,
        env=os.environ | {"PATH": PATH, "SPARK_LOCAL_IP": "127.0.0.1", "XDG_CACHE_HOME": str(base / "cache")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    for number, expected in enumerate(outputs):
        printed = (tmp_path / f".output-{number}").read_text()
        assert "Traceback" not in printed
        assert re.fullmatch(".*".join(map(re.escape, re.split(r"…\n|…", expected))), printed, re.DOTALL), printed


def assert_is_settings(text, file):
    found = []
    for whole in [text, A_STREAM + text, A_STREAM + textwrap.indent(text, "    ")]:
        file.write_text(whole)
        found.append(tailrace.check(file).problems)
    if all(found):
        file.write_text(text)
        print(*found, sep="\n")
        validate(NodeSettings, load_document(file))


def parse(language, text):
    if language == "python":
        ast.parse(text)
    elif language == "json":
        json.loads(text)
    elif language in ("sh", "console"):
        for line in re.findall(r"(?:^|[ /(])tailrace ([a-z]+ .*)", text.replace("\\\n", ""), re.MULTILINE):
            parse_command_line(shlex.split(re.split(r" [|&<>#]|\)$", line)[0]))
    else:
        assert not language, "this block can be neither run nor parsed"


def parse_command_line(words):
    command, context = root_command, click.Context(root_command)
    while isinstance(command, click.Group):
        command = command.get_command(context, words.pop(0))
    command.make_context(command.name, words, context)
