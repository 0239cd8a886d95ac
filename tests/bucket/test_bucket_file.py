import pytest

import tailrace as package
from tests.support import messages

MISTAKES = """\
full_name: web/access
poll_frequency: now and then
harvest:
  script: echo a
  max_runtime: 5
  format: jsno
stream:
  script_file: prase.js
  window: {size: 5m, slide: 10m}
retension: 30d
"""


def problems(tailrace, text):
    return "\n".join(map(str, package.check(tailrace.write("b.yaml", text)).problems))


@pytest.mark.parametrize("command", ["check", "run", "test"])
@pytest.mark.slow
def test_every_problem_comes_at_once_with_its_line_and_a_suggestion(tailrace, home, command):
    tailrace.write("parse.js", "")
    errors = tailrace(command, tailrace.write("access.yaml", MISTAKES).name, status=2).stderr.splitlines()
    assert [error.split(": ")[0] for error in errors] == [f"access.yaml:{line}" for line in (1, 2, 5, 6, 8, 9, 10)]
    assert errors[2] == 'access.yaml:5: unknown key "max_runtime" in harvest. Did you mean "max_runtime_s"?'
    for error, suggestion in zip(errors[3:], ['"json"', '"parse.js"', "no window", '"retention"'], strict=True):
        assert suggestion in error
    assert list(home.iterdir()) == []


@pytest.mark.slow
def test_an_unknown_key_hides_neither_a_conflict_nor_a_syntax_error(tailrace):
    text = "harvest:\n  script: a\n  resource_name: b\n  nmae: c\nstream:\n  script: function (\n"
    errors = tailrace("check", tailrace.write("b.yaml", text).name, status=2).stderr.splitlines()
    assert [error.split(": ")[0] for error in errors] == ["b.yaml:3", "b.yaml:4", "b.yaml:6"]


@pytest.mark.parametrize(
    "text",
    [
        "harvest:\n- local_script_url: fetch.sh\n  max_runtime: 5\n",
        "harvest_configs:\n- {library_names_or_ids: fetch.sh, config: {resource_name: a}}\nretention: 5\n",
    ],
)
def test_a_wrong_key_does_not_hide_a_missing_script(tailrace, text):
    missing, wrong = tailrace("check", tailrace.write("b.yaml", text).name, status=2).stderr.splitlines()
    assert (missing.split(": ")[0], wrong.split(": ")[0]) == ("b.yaml:2", "b.yaml:3")
    assert "fetch.sh" in missing


@pytest.mark.slow
def test_a_scripts_syntax_error_names_its_line_in_the_bucket_file(tailrace):
    tailrace.write("b.yaml", "harvest: echo a\nstream:\n  script: |\n    function enrich(r) {\n      r.a = ;\n    }\n")
    assert tailrace("run", "b.yaml", status=2).stderr.startswith("b.yaml:5: ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("harvest: {script: a, local_script_url: b}", "b.yaml:1: script and local_script_url each name a script"),
        ("harvest: {name: a}", "b.yaml:1: there is no script"),
        ("harvest:\n- {name: a, script: x}\n- {name: a, script: y}", 'b.yaml:3: two scripts are named "a"'),
        ("harvest: {resource_name: a.sh, library_ids_or_names: x.jar}", 'the library "x.jar" is not at that path'),
        ("harvest: {resource_name: a.sh, library_ids_or_names: b.yaml}", "cannot be read as a zip or jar"),
        ("retention: 30", "has no unit"),
        ("retention: 6m", "could be minutes or months"),
        ("inputs: {bucket: /b}", "cannot be its own input"),
        ("harvest: a\nharvest: b", 'b.yaml:2: "harvest" is set already, on line 1'),
        ("harvest: [a\nstream: b", "b.yaml:2: not valid YAML or JSON"),
        ("- a", "must be keys with values"),
        ("", "the file is empty"),
        ("a: caf\xe9", "b.yaml:1: the encoding is not UTF-8"),
        ("harvest:\n\tscript: a", "b.yaml:2: this line is indented with a tab"),
        ("```yaml\nharvest: a\n```", "b.yaml:1: this is a Markdown fence"),
        ("// old\nharvest: a", "b.yaml:1: a comment starts with #"),
        ("harvest: {script: a, working_dir: ~nobody-here}", "is not a folder"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_is_refused_with_its_cause(tailrace, text, message):
    assert message in problems(tailrace, text.encode("latin-1"))


@pytest.mark.parametrize("text", ["retention:\xa030d\nharvest: a", "\xa0\xa0script: a\nharvest: a"])
def test_a_no_break_space_is_named(tailrace, text):
    assert "b.yaml:1: this line has a no-break space" in problems(tailrace, text)


@pytest.mark.parametrize(
    "text",
    [
        "harvest:\r  script: |\r    echo 😀\r    true\r",
        "harvest: echo 😀\r\n".encode("utf-16"),
        "harvest: {script: echo 😀, format: TEXT, stdout: Records, max_runtime_s: 1 Hour}",
        "\ufeffharvest:\r\n  script: |\r\n    echo 😀\r\n    true\r\n",
        '{\n\t"harvest": {"script": "echo \\ud83d\\ude00"}\n}',
        '// mine\n{"harvest": { // it\'s: "one"\n"script": "echo 😀 # http://a /* b */", /* c\nd */\n//etc, etc\n}}',
        "{harvest: echo 😀 && true //not a comment}",
        "---\nstream:\nharvest:\n  - <<: {script: echo 😀, enabled: no}\n    enabled: Yes\n",
    ],
)
def test_a_file_works_however_it_was_saved(tailrace, text):
    package.run_buckets(tailrace.write("b.yaml", text), once=True)
    assert messages("/b") == ["😀"]
