import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft7Validator

import tailrace as package
from tailrace.bucket.settings import BucketSettings
from tailrace.config.document import parse_document
from tailrace.config.schema import section_schema
from tailrace.config.settings import validate
from tailrace.connectors.context import offset_key
from tailrace.connectors.secrets import Expanded, hide


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "inputs:\n- source_field: a",
            "b.yaml:2: an input needs one of these keys, with a value: file, kafka, bucket.",
        ),
        ("inputs:\n- file: a\n  bucket: /a", "b.yaml:3: an input has one kind, but this has file and bucket."),
        ("inputs:\n- bucket: /a\n  format: csv", 'b.yaml:3: "format" is a setting of file and kafka, not of bucket.'),
        ("inputs:\n- bucket: /a:result", 'b.yaml:2: inputs[0].bucket: a bucket has no stream "result". Did you mean'),
        ("inputs:\n- file: a\n- file: a", "inputs[1] reads the same as inputs[0]."),
        ("inputs:\n- a.log", 'b.yaml:2: inputs[0] must be keys with values, not "a.log".'),
        ("inputs:\n- file: '{a,..}/b'", ".."),
        ("inputs:\n- kafka: a b", 'b.yaml:2: inputs[0].kafka: "a b" is not a topic'),
        ("inputs:\n- kafka:", "b.yaml: kafka needs brokers."),
        ("inputs:\n- kafka: {brokers: '127.0.0.1:1', options: {nope: 1}}", 'No such configuration property: "nope"'),
        (
            "outputs:\n- webhok: http://127.0.0.1",
            'b.yaml:2: unknown key "webhok" in outputs[0]. Did you mean "webhook"?',
        ),
        ("outputs:\n- file: a\n  template: b", 'b.yaml:3: "template" is a setting of notify, not of file.'),
        ("outputs:\n- webhook: 127.0.0.1/in", "b.yaml:2: outputs[0].webhook: this is not a URL like"),
        ('outputs:\n- webhook: http://127.0.0.1\n  headers: {A: "b\\nC: d"}', "b.yaml:3: the header A must be ASCII"),
        (
            "outputs:\n- file: a.jsonl.gz",
            'b.yaml:2: a file output is plain JSON lines, so its name cannot end in ".gz".',
        ),
        ("inputs:\n- kafka: {options: {auto.offset.reset: latest}}", "b.yaml:2: a topic is always read from its earli"),
        ("outputs:\n- file: a\n- file: a", "outputs[1] cannot be told from outputs[0]. Give each a name of its own."),
        ("on_failure:\n- notify: nope://sesame", "b.yaml: notify nope://: Apprise does not take this URL."),
        ("on_failure:\n- file: a\n- notify: ${ENV.UNSET_URL}", "b.yaml:3: on_failure[1].notify: the environment vari"),
        ("on_failure:\n- notify: ${SLACK_URL}", "write an environment variable as ${ENV.SLACK_URL}."),
        ("inputs:\n- file: 'logs/**/*'\noutputs:\n- file: ./logs/out", "inputs[0] would read what outputs[0] writes"),
        ("inputs:\n- kafka: a\noutputs:\n- kafka: a", "inputs[0] would read what outputs[0] writes"),
    ],
)
def test_a_mistake_is_explained_before_anything_starts(tailrace, text, expected):
    assert expected in "\n".join(map(str, package.check(tailrace.write("b.yaml", text)).problems))


@pytest.mark.parametrize(
    ("output", "key"),
    [
        ({"file": "out/a.jsonl"}, "775c3e0ff98faf65"),
        ({"file": "${ENV.HOME}/a.jsonl"}, "f4fa41895335cba5"),
        ({"webhook": "https://al:secret@example.com/in?x=1"}, "6f1ae58df95e246c"),
        ("kafka", "9efe2bb6ff86386d"),
        ({"kafka": {"topic": "orders", "brokers": ["b:9092", "a:9092"]}}, "cf1f67d801069722"),
        ({"notify": "json://al:secret@example.com"}, "86ba500aa8dae838"),
        ({"file": "a", "name": "billing"}, "ef21e92d2f5612ea"),
    ],
)
def test_an_output_is_valid_and_has_the_offset_key_that_existing_stores_have(output, key):
    document = {"outputs": [output]}
    [settings] = validate(BucketSettings, parse_document(json.dumps(document), Path("b.json"))).outputs
    assert settings.offset_key("records") == f"output/records/{key}"
    assert Draft7Validator(section_schema(BucketSettings)).is_valid(document)


def test_a_kafka_partition_has_the_offset_key_that_existing_stores_have():
    assert offset_key("input/kafka", "cluster", "orders", "0") == "input/kafka/b97a314a8a952488"


def test_another_connectors_key_is_allowed_if_it_changes_nothing(tailrace):
    text = "inputs: {bucket: /a, format: auto}\noutputs: {file: a, webhook: , headers: {}, batch: 1000, timeout: 30s}"
    assert not package.check(tailrace.write("b.yaml", text)).problems


def test_a_bad_secret_is_not_quoted_in_its_error(make_bucket, monkeypatch):
    monkeypatch.setenv("SECRET", "sesame")
    options = {"brokers": "127.0.0.1:1", "options": {"security.protocol": "${ENV.SECRET}"}}
    for output in ({"webhook": "${ENV.SECRET}"}, {"notify": "${ENV.SECRET}"}, {"kafka": options}):
        [problem] = package.check(make_bucket(outputs=[output]).file).problems
        assert "sesame" not in str(problem)


def test_a_variable_in_a_glob_may_be_an_absolute_folder_and_stays_out_of_records(make_bucket, tailrace, monkeypatch):
    monkeypatch.setenv("LOGS", str(tailrace.write("sesame/a.log", "a\n").parent))
    bucket = make_bucket(inputs=[{"file": "${ENV.LOGS}/*.log", "source_field": "file"}])
    bucket.run_here()
    assert bucket.stored() == [{"message": "a", "file": "${ENV.LOGS}/a.log"}]


@given(token=st.text("abcdef0123", min_size=4), around=st.text(" :/'x"))
def test_no_part_of_a_secret_url_survives_in_a_message(token, around):
    url = Expanded("${ENV.URL}", (("${ENV.URL}", f"https://user:{token}@host.test/{token}?key={token}"),))
    assert token not in hide(f"{around}{token}{around}/{token}?key={token}", [url])


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_no_client_library_loads_until_a_connector_needs_it():
    modules = "tailrace.connectors.table, tailrace.connectors.delivery"
    code = f"import sys, {modules}; print({{'urllib3', 'confluent_kafka', 'apprise'}} & set(sys.modules))"
    assert run_python(code).stdout == "set()\n"


@pytest.mark.parametrize(("extra", "module"), [("kafka", "confluent_kafka"), ("notify", "apprise")])
@pytest.mark.slow
def test_a_missing_extra_says_what_to_install(make_bucket, extra, module):
    arguments = ["tailrace", "check", str(make_bucket(outputs=[{extra: "a"}]).file)]
    done = run_python(f"import sys; sys.modules['{module}'] = None; sys.argv = {arguments}; import tailrace.__main__")
    assert (done.returncode, f"pip install 'tailrace[{extra}]'" in done.stderr) == (2, True)
