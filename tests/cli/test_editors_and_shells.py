import json
import os
import subprocess

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

import tailrace as package
from tailrace.api.schemas import json_schema
from tests.support import PATH, ROOT, needs_program

FILES = {
    "bucket": ["examples/java-logs/app.yaml", "examples/paged-api/orders.yaml", "examples/service/buckets/access.yaml"],
    "stream": ["examples/ssh-brute-force/stream.yaml"],
    "collection": ["examples/collect-web/web.yaml", "src/tailrace/collect/cms.yaml"],
    "job": ["examples/launch-collect/job.yaml"],
    "config": [],
}


def mistakes(schema, text):
    return [error.json_path for error in Draft7Validator(schema).iter_errors(YAML().load(text))]


@pytest.mark.parametrize("kind", FILES)
def test_a_schema_accepts_the_examples_and_refuses_an_unknown_key(tailrace, kind):
    schema = json.loads(tailrace("schema", kind).stdout)
    Draft7Validator.check_schema(schema)
    for file in FILES[kind]:
        assert mistakes(schema, (ROOT / file).read_text()) == []
    assert "$" in mistakes(schema, "frob: 1")


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ("harvest: date", True),
        ("harvest: [date, {script: date, args: {N: 010, EMPTY: }, max_runtime_s: 60}]", True),
        ("{harvest: date, stream: {script: 'const map = () => ({mapKey: 1})', window: 5m}, outputs: }", True),
        ("harvest: {script: date, max_runtime: 60}", False),
        ("harvest: {script: date, format: xml}", False),
        ("{harvest: date, stream: {script: 'const map = () => ({mapKey: 1})', window: {slide: 1m}}}", False),
        ("{harvest: date, poll_frequency: [5m]}", False),
    ],
)
def test_the_schema_agrees_with_check(tailrace, text, is_right):
    assert (not package.check(tailrace.write("b.yaml", text)).problems) == is_right
    assert (not mistakes(json_schema("bucket"), text)) == is_right


def in_shell(*command):
    return subprocess.check_output(command, env=os.environ | {"PATH": PATH}, text=True)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("tailrace co", ["collect", "completion"]),
        ("tailrace run --re", ["--reset-state"]),
        ("tailrace query --format t", ["table"]),
        ("tailrace cat /w", ["/web/access"]),
    ],
)
def test_bash_completes(tailrace, typed, offered):
    package.run_buckets(tailrace.bucket(full_name="/web/access", harvest="echo a"))
    script = f"""
        eval "$(tailrace completion bash)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        _tailrace_completion tailrace
        echo "${{COMPREPLY[@]}}"
    """
    assert in_shell("bash", "-c", script).split() == offered


@needs_program("fish")
def test_fish_completes():
    script = "tailrace completion fish | source; complete --do-complete 'tailrace rep'"
    assert in_shell("fish", "--no-config", "-c", script).startswith("replay\tRebuild")


@needs_program("zsh")
def test_zsh_takes_its_script():
    script = 'autoload compinit; compinit -uD; eval "$(tailrace completion zsh)"; echo $_comps[tailrace]'
    assert in_shell("zsh", "-fc", script) == "_tailrace_completion\n"
