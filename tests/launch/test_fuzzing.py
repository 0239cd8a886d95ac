"""Any job definition and command line give a plan that can be printed, or a clean error."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.api.launch import dry_run
from tailrace.errors import InvalidInput, TailraceError
from tailrace.launch import report
from tailrace.launch.job.keys import KNOWN_KEYS
from tailrace.launch.lemur.reader import portable_text, read_forms
from tests.fuzzing import damaged, fuzz, soup, trees

pytestmark = pytest.mark.slow

JOB = {
    "catch-args": {"days": {"help": "Days", "default": "7"}, "fast?": "Hurry"},
    "add-profiles": ["test"],
    "add-validators": {"required": ["days"], "numeric": "days", "remaining": {"max": "3"}},
    "cluster": {"bucket": "b", "runtime-jar": "s3://b/a.jar", "a": "${days}", "test": {"num-instances": "2"}},
    "steps": [{"name": "s", "args.a": "${a}", "args.positional": ["x"], "args.passthrough": True}],
}
PARTS = r"${ } $${ ${a} ${days} ${ENV.A} ${run-id} a 1 -1 1e999 ² , % : / . ~x nil :to s3:// http://[ \ '"
TEXTS = soup(PARTS, " ", "\0", "x" * 300, size=4)
KEYS = st.sampled_from([*sorted(KNOWN_KEYS), "bootstrap-action.1", "hadoop-config.a", "args.b", "test", ""])
VALUES = TEXTS | trees(st.none() | st.booleans() | TEXTS, KEYS)
WORDS = soup("-- no- days fast a = ? ${a} ${days} num-instances spot-task-group true 1", "\udcff", size=4)

ATOMS = r"""nil true 1 -1.5 1e999 1/2 2M 0x1F "a" "${a}" "\ud800" "" :a :args.a :upload :test 'a '{[1]2} []"""
CLOJURE = soup(r"""( ) [ ] { } #{ #( #_ #' ^ ' ` ~@ \ \a " #" ; 08 1/0 99r1 ::a""", *ATOMS.split(), " ", " ", "\n")
DATA = st.recursive(
    st.sampled_from(ATOMS.split()) | KEYS.map(":{}".format),
    lambda inner: st.builds(
        lambda ends, items: " ".join(items).join(ends), st.sampled_from(["[]", "{}"]), st.lists(inner, max_size=4)
    ),
    max_leaves=5,
)
HEADS = "catch-args add-profiles add-validators add-hooks use-base update-base fire! ns val-opts val-remaining"
CALLS = st.builds(
    lambda head, arguments: f"({head} {' '.join(arguments)})",
    st.sampled_from([*HEADS.split(), "defstep s", "defcluster c"]),
    st.lists(DATA, max_size=3),
)


def printed(path, definition, args=()):
    """The plan, or the error."""
    path.write_text(definition)
    try:
        [plan, *_] = dry_run(path, args)
    except (TailraceError, OSError) as error:
        return error
    return json.dumps(report.plan_data(plan)) + report.plan_text(plan)


def test_the_job_that_gets_damaged_is_good(tmp_path):
    assert '["--a", "7", "x"]' in printed(tmp_path / "job.json", json.dumps(JOB))


@fuzz(200)
@given(job=damaged(JOB, VALUES), args=st.lists(WORDS, max_size=3))
def test_a_damaged_job_with_any_command_line_is_planned_or_refused(tmp_path, job, args):
    assert str(printed(tmp_path / "job.json", json.dumps(job), args))


@fuzz(300)
@given(key=KEYS, value=VALUES, is_in_step=st.booleans())
def test_any_value_of_any_key_is_planned_or_refused(tmp_path, key, value, is_in_step):
    change = {"steps": [JOB["steps"][0] | {key: value}]} if is_in_step else {"cluster": JOB["cluster"] | {key: value}}
    assert str(printed(tmp_path / "job.json", json.dumps(JOB | change)))


@fuzz(500)
@given(CLOJURE)
def test_any_clojure_is_read_or_refused_at_a_line(source):
    try:
        forms = read_forms(source, "job.clj")
    except InvalidInput as error:
        assert 1 <= error.problems[0].line <= source.count("\n") + 1
    else:
        assert all(portable_text(form, source) for form in forms)


@fuzz(400)
@given(call=CALLS, key=KEYS, value=DATA)
def test_lemurs_forms_take_any_data_or_refuse_it(tmp_path, call, key, value):
    start = f'(defcluster c :bucket "b" :runtime-jar "s3://b/a.jar") (defstep s :args.a 1 :{key} {value})'
    assert str(printed(tmp_path / "job.clj", f"{start} (fire! c s)"))
    assert str(printed(tmp_path / "job.clj", f"(defcluster c) (defstep s) {call} {start} (fire! c s)"))
