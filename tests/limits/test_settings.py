import json

import pytest

from tests.limits import bombs

STEP = {"command": ["true"]}


def job(cluster=None, steps=(STEP,)):
    return json.dumps({"cluster": cluster or {}, "steps": list(steps)})


def clojure_job(argument):
    return f'(defcluster c) (defstep s :command ["true"] :args.a {argument}) (fire! c s)'


def scripting(block, script="$$SCRIPT_0$$"):
    return json.dumps({"harvest": script, "scripting": block})


def doubling(count, last="x"):
    """Keys that each hold the next one twice."""
    return {f"k{n}": f"${{k{n + 1}}}" * 2 for n in range(count)} | {f"k{count}": last}


def aliases(template):
    return "\n".join(["a0: &a0 {k: x}", *(f"a{n}: &a{n} " + template % (f"*a{n - 1}," * 9) for n in range(1, 12))])


CASES = {
    "size": ("b.yaml", "#" * (9 << 20), "over the limit of 8 MB"),
    "values": ("b.yaml", "a: [" + "1," * 400_000 + "]", "more than 50,000 values"),
    "depth": ("b.yaml", "a: " + "[" * 5000, "nested more than 64 levels"),
    "aliases of lists": ("b.yaml", aliases("[%s]"), "what aliases repeat"),
    "aliases that merge": ("b.yaml", aliases("{<<: [%s]}"), "what aliases repeat"),
    "aliases of long text": ("b.yaml", f'a: &a "{"x" * 100_000}"\nb: [{"*a," * 20_000}]', "over 8 MB, counting"),
    "alias of itself": ("b.yaml", "a: &a [*a]", "nested more than 64 levels"),
    "long value": ("b.yaml", "retention: " + "1" * 200_000, "at most 10000 characters"),
    "long duration": ("b.yaml", "retention: 99999 weeks", "over a hundred years"),
    "long count": ("b.yaml", "stream: {script: a, max_keys: %s}" % ("9" * 5000), "over 18 digits"),
    "long name": ("b.yaml", "full_name: /" + "x" * 256, "too long"),
    "long name in parts": ("b.yaml", "full_name: " + "/abcdef" * 101, "too long"),
    "small memory": ("b.yaml", "stream: {script: a, memory_limit: 255MB}", "The least is 256MB"),
    "overlap": ("b.yaml", "stream: {script: a, window: {size: 1d, slide: 1s}}", "over 10,000 windows"),
    "repeats": ("b.yaml", "harvest: {script: a, multiline: {start: '((a{999}){999}){999}'}}", "over 100,000 repeats"),
    "groups": ("b.yaml", "harvest: {script: a, multiline: {start: '%s'}}" % ("(" * 4000 + ")" * 4000), "many groups"),
    "field's dots": ("c.yaml", "streams: {s: {path: a, columns: {c: a%s}}}" % (".a" * 10), "more than 9 dots"),
    "separator": ("b.json", scripting({"0": {"script": "a" * 80, "separator_regex": "(a|aa)+[^a]"}}), "took over 2 s"),
    "scripts": ("b.json", scripting({str(n): {"script": "a"} for n in range(101)}), "more than 100 scripts"),
    "markers": (
        "b.json",
        scripting({str(n): {"script": f"$$SCRIPT_{n + 1}$$" * 100} for n in range(20)}),
        "expand to over the limit of 8 MB",
    ),
    "jobs": ("b.json", json.dumps({"analytic_thread": {"jobs": [{}] * 101}}), "more than 100 enabled jobs"),
    "chain": ("job.json", job(doubling(60) | {"comment": "${k0}"}), "more than 50 references"),
    "doubling": ("job.json", job(doubling(45) | {"comment": "${k0}"}), "more than 1,048,576 characters"),
    "text of a job": (
        "job.json",
        job(doubling(19), [STEP | {"args.positional": ["x${k0}"] * 3000}]),
        "more than 16,777,216 characters",
    ),
    "steps": ("job.json", job(steps=[STEP] * 1001), "the limit is 1,000"),
    "functions": ("job.clj", clojure_job("((fn again [] (fn [_] (again))))"), "the limit is 120 levels"),
    "items": ("job.clj", clojure_job("(range)"), "more than 100,000 items"),
    "forms": ("job.clj", "1 " * (4 << 20), "more than 50,000 forms"),
    "Clojure's depth": ("job.clj", "(" * 100_000, "nested more than 64 levels"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "text", "message"), CASES.values(), ids=CASES)
def test_a_file_past_a_limit_is_refused_with_the_limit(tailrace, name, text, message):
    assert message in tailrace("check", tailrace.write(name, text).name, status=2).stderr


def test_a_file_that_never_ends_is_refused(tailrace):
    assert "over the limit of 8 MB" in tailrace("check", "/dev/zero", status=2).stderr


@pytest.mark.slow
def test_a_local_steps_argument_may_be_as_long_as_linux_takes(tailrace):
    def launch(size, status):
        path = tailrace.write("job.json", job(steps=[{"command": ["true", "x" * size]}]))
        return tailrace("launch", "local", path, "--base-uri", f"out{size}", status=status).stderr

    launch(131_071, status=0)
    assert "more than 131,071 bytes" in launch(131_072, status=2)


def test_a_name_over_the_limit_is_no_reference(tailrace):
    longest, longer = "k" * 256, "k" * 257
    step = STEP | {"args.positional": [f"${{{longest}}}", f"${{{longer}}}"]}
    path = tailrace.write("job.json", job({longest: "filled", longer: "filled"}, [step]))
    [step] = json.loads(tailrace("launch", "dry-run", "--json", ":local", path).stdout)["steps"]
    assert json.dumps(["filled", f"${{{longer}}}"])[1:] in json.dumps(step)


def test_a_range_of_days_over_the_limit_is_refused(tailrace):
    path = tailrace.write("c.yaml", "streams: {s: {path: a, columns: {a: a}}}")
    said = tailrace("collect", path, "--date", "1900-01-01..2026-01-01", "--fout", "out", status=2).stderr
    assert "over a hundred years" in said


@pytest.mark.slow
def test_a_job_at_the_limits_is_planned(tailrace):
    steps = [STEP | {f"args.a{n}": "${" * 100} for n in range(1000)]
    plan = tailrace("launch", "dry-run", "--json", ":local", tailrace.write("job.json", job(steps=steps))).stdout
    assert len(json.loads(plan)["steps"]) == 1000


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "message"), bombs.JARS.values(), ids=bombs.JARS)
def test_a_jar_is_not_unpacked_past_the_limit(tailrace, monkeypatch, kind, message):
    monkeypatch.setenv("LEMUR_EXTRA_CLASSPATH", str(tailrace.write("x.jar", bombs.jar("base.clj", **kind))))
    bucket = tailrace.bucket(harvest={"resource_name": "base.clj", "library_ids_or_names": "x.jar"})
    assert message in tailrace("check", tailrace.write("job.clj", "(use-base 'base)"), status=2).stderr
    assert message in tailrace("check", bucket, status=2).stderr
