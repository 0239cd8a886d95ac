import json
import os
import subprocess
import sys
import zipfile

import pytest

from tailrace import InvalidInput, plan_job

pytestmark = pytest.mark.slow

CLUSTER = '(defcluster c :bucket "bkt" :runtime-jar "job.jar" :run-id "R")\n'


def job(*settings, before="", after=""):
    return f"{before}\n{CLUSTER}(defstep s {' '.join(settings)})\n(fire! c s)\n{after}"


@pytest.fixture
def arguments(tailrace):
    """Each step's arguments, planned in this process so that the compiler starts only once."""

    def planned(definition, *args, **options):
        return [list(step.args) for step in plan_job(tailrace.write("job.clj", definition), args, **options).steps]

    return planned


@pytest.mark.parametrize(
    ("written", "argument"),
    [
        ("-1e3", "-1000.0"),
        ("12345678.9", "1.23456789E7"),
        ("2r101", "5"),
        ("4/2", "2"),
        ("1.50M", "1.50"),
        (r'"\u00e9a \ud83d\ude00 \101\t\"\\"', 'éa 😀 A\t"\\'),
        ("#_ ignored 3", "3"),
        ("(* 1e5 1e5)", "1.0E10"),
        ('(str "\\u00e9a" 1e7 nil :k true)', "éa1.0E7:ktrue"),
        ('(format "%s-%03d-%.1f-%s" true 7 2.0 :k)', "true-007-2.0-:k"),
        ('(s/join "," (map inc [1 2]))', "2,3"),
        ('(clojure.string/upper-case "a")', "A"),
        ("(count (clojure.set/union #{1} #{2}))", "2"),
        ('(lfn [bucket run-id] (str bucket "/" run-id))', "bkt/R"),
        ("(fn [{:keys [bucket absent] :or {absent 1}}] (str bucket absent))", "bkt1"),
        ("#(str (% :bucket) (get % :absent 2) (contains? % :app))", "bkt2true"),
        ("#(:bucket (select-keys % [:bucket]))", "bkt"),
        ("#(:bucket (assoc % :x 1))", "bkt"),
        ("#(count (filter #{:bucket} (keys %)))", "1"),
        ("(comp s/upper-case :bucket)", "BKT"),
        ('(constantly "x")', "x"),
        ("(try (/ 1 0) (catch clojure.lang.ExceptionInfo e 1) (catch Throwable t 2))", "2"),
        ("(fn [^java.util.Map eopts] (let [^String bucket (:bucket eopts)] bucket))", "bkt"),
        ('"one\r\ntwo"', "one\ntwo"),
        ("(with-eopts [c] [eopts] (:run-id eopts))", "R"),
        ('(util/data-path "a/b.txt")', "s3://bkt/runs/R/data/b.txt"),
        ('(s/trim (:out (sh/sh "echo" "hi")))', "hi"),
        ('(try (throw (ex-info "no" {})) (catch Exception e "caught"))', "caught"),
        ('(if (dry-run?) "dry" "wet")', "dry"),
        ("(lemur.common/eoval :bucket)", "bkt"),
        ("(cli-opt :num-instances)", "1"),
        ("(count (util/time-str \"yyyyMMdd'T'\"))", "9"),
    ],
)
def test_a_value_is_spelled_as_clojure_spells_it(arguments, written, argument):
    assert arguments(job(":args.a", written)) == [["--a", argument]]


def test_ordinary_clojure_works_around_lemurs_forms(arguments):
    definition = f"""{CLUSTER}
        (def sizes {{:small 1 :large 9}})
        (defn size [eopts] (get sizes (keyword (:size eopts))))
        (catch-args [:size "How much" "small"])
        (defmacro defcount [name] `(defstep ~name :args.n size :args.name "${{step-name}}"))
        (defcount first-step)
        (when (profile? :both) (defstep other-step :args.z "z" :args.a "a"))
        (def renamed (assoc first-step :step-name "again"))
        (fire! c (concat [first-step renamed] (when (profile? :both) [other-step])))"""
    assert arguments(definition, "--size", "large", profiles=["both"]) == [
        ["--n", "9", "--name", "first"],
        ["--n", "9", "--name", "again"],
        ["--z", "z", "--a", "a"],
    ]


def test_a_later_step_can_build_on_an_earlier_steps_option(arguments):
    steps = '(defstep a :args.n "1") (defstep b :args.n "x${n}") (defstep d :args.n #(:n %)) (fire! c a b d)'
    assert arguments(CLUSTER + steps) == [["--n", "1"], ["--n", "x1"], ["--n", "1"]]
    assert arguments(CLUSTER + steps, "--n", "9") == [["--n", "9"], ["--n", "x9"], ["--n", "9"]]


def test_only_the_command_line_reaches_a_later_steps_argument_of_the_same_name(arguments):
    steps = '(defstep a :args.out "x") (defstep b :args.in "${out}" :args.out "y") (fire! c a b)'
    definition = CLUSTER.replace(":bucket", ':test {:out "t"} :bucket') + steps
    assert arguments(definition) == [["--out", "x"], ["--in", "x", "--out", "y"]]
    assert arguments(definition, profiles=["test"]) == [["--out", "t"], ["--in", "t", "--out", "y"]]
    assert arguments(definition, "--out", "z") == [["--out", "z"], ["--in", "z", "--out", "z"]]


def test_code_can_take_an_argument_out_of_a_step_or_build_one_as_lemurs_emr_did(arguments):
    built = '(emr/step-config "copy" false "s3://bkt/a.jar" nil ["${x}" ""] :action-on-failure "CONTINUE")'
    steps = f"(defstep s :args.a 1 :args.b 2) (fire! c (debug-step-config) (dissoc s :args.a) {built})"
    assert arguments(CLUSTER + steps) == [["--b", "2"], ["${x}", ""]]


def test_a_base_may_define_a_name_that_looks_like_one_of_lemurs(tailrace, arguments):
    tailrace.write("team.clj", "(ns team) (defn add-my-profiles [] (add-profiles :big))")
    before = "(use-base 'team) (add-my-profiles)"
    assert arguments(job(":args.n 1 :big {:n 9}", before=before)) == [["--n", "9"]]


def test_an_lfn_runs_once_for_each_set_of_values(arguments):
    definition = f"""(def runs (atom 0)) (catch-args [:n "" (lfn [bucket] (swap! runs inc))]) {CLUSTER}
        (defstep s :args.n "${{n}}") (fire! c s s (assoc s :bucket "other"))"""
    assert arguments(definition) == [["--n", "1"], ["--n", "1"], ["--n", "2"]]


def test_text_from_the_command_line_is_not_interpolated_twice(arguments):
    definition = job(':args.positional (lfn [remaining] (map #(str "-" %) remaining))')
    assert arguments(definition, "${nope}", "$${app}", "${app}") == [["-${nope}", "-${app}", "-job"]]


BASE = """(ns my-org.base
  (:use lemur.core [lemur.common :only [val-opts]])
  (:require [clojure.string :as string] [com.climate.services.aws [s3 :as s3] [emr :as emr]])
  (:import java.io.File)
  (:gen-class))
(catch-args [:env "Where" "dev"])
(defn shout [eopts] (string/upper-case (:env eopts)))
(update-base {:team "%s" :prod {:team "ops"}})
"""


def test_a_base_is_found_beside_the_job_and_then_on_the_class_path(tailrace, arguments, monkeypatch):
    definition = job(':args.positional ["${team}" shout]', before="(use-base 'my-org.base)")
    with zipfile.ZipFile(tailrace.write("jars/bases.jar", b""), "w") as jar:
        jar.writestr("my_org/base.clj", BASE % "jar")
    monkeypatch.setenv("LEMUR_EXTRA_CLASSPATH", f"{tailrace.folder}/lib:{tailrace.folder}/jars/*")
    assert arguments(definition) == [["jar", "DEV"]]
    tailrace.write("lib/my_org/base.clj", BASE % "lib")
    assert arguments(definition, "--env", "qa") == [["lib", "QA"]]
    tailrace.write("my_org/base.clj", BASE % "beside")
    assert arguments(definition) == [["beside", "DEV"]]
    assert arguments(definition, profiles=[":prod"]) == [["ops", "DEV"]]


def test_a_definition_without_code_needs_no_compiler(tailrace):
    tailrace.write("team.clj", '(ns team (:use lemur.core) (:require [clojure.string :as s])) (update-base {:x "1"})')
    before = "(use-base 'team) (def n 2) (add-validators (local?) (val-opts :required :y)) (comment (foo))"
    tailrace.write("plain.clj", job(":args.a (eoval :x) :args.b n", before=before))
    tailrace.write("code.clj", job(":args.a (inc 1)"))
    without = [sys.executable, "-c", "import sys; sys.modules['basilisp'] = None; import tailrace.__main__"]

    def dry_run(name):
        words = [*without, "launch", "dry-run", "--json", name]
        return subprocess.run(words, cwd=tailrace.folder, capture_output=True, text=True)

    assert json.loads(dry_run("plain.clj").stdout)["steps"][0]["args"] == ["--a", "1", "--b", "2"]
    assert dry_run("code.clj").stderr == (
        "code.clj:3: (inc 1) is code, and running it needs the clojure extra: pip install 'tailrace[clojure]'\n"
    )


def test_the_compiled_core_is_kept_where_python_writes_no_bytecode(tailrace):
    tailrace.write("job.clj", job(":args.a (inc 1)"))
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    tailrace("launch", "dry-run", "job.clj", env=environment)
    assert "Compiling" not in tailrace("launch", "dry-run", "job.clj", env=environment).stderr


HOOKS = """
(defn both ([eopts] (println "before" (:app eopts)) {:n 1}) ([eopts state] (println "after" (:n state))))
(add-hooks both
           (run?) (fn [eopts] (println "never"))
           (fn [eopts] (println "second" (first (:remaining eopts))))
           (local?) (fn [eopts _] (println "last added")))"""


def test_hooks_run_before_the_launch_and_in_reverse_after_it(tailrace):
    tailrace.write("job.clj", job(':command ["echo" "step"]', before=HOOKS, after='(wait :ready) (println "end")'))
    printed = tailrace("launch", "local", "job.clj", "--base-uri", "out", "word").stdout
    assert printed.splitlines() == ["before job", "second word", "step", "last added", "after 1", "end"]


def test_a_dry_run_calls_no_hook_and_keeps_its_json_clean(tailrace):
    tailrace.write("job.clj", job(before=HOOKS + '(println "loading")'))
    done = tailrace("launch", "dry-run", "--json", "job.clj")
    assert (json.loads(done.stdout)["hooks"], "loading" in done.stderr.splitlines()) == (2, True)


def test_all_validators_report_before_anything_starts(tailrace, hadoop):
    validators = """(catch-args :days "How many" :input "What")
        (add-validators
          (val-opts :required :numeric [:days])
          (val-opts :file :input "give a file of stations")
          (val-remaining :mini-spec [:foo :bar?] :required [:foo] :empty true)
          (lfn [days] (when (= days "x") ["not x" "really"]))
          (mk-validator :absent "absent is absent")
          (fn [] false)
          (fn [eopts] true))"""
    tailrace.write("job.clj", job(before=validators))
    failed = tailrace("launch", "local", "job.clj", "--days", "x", "--input", "no", "--bar", "more", status=3)
    assert failed.stderr.splitlines()[-8:] == [
        'job.clj:3: days ("x") must be numeric.',
        'job.clj:4: input ("no"): give a file of stations',
        "job.clj:5: --foo is required.",
        'job.clj:5: the job takes no more arguments, and got ("more").',
        "job.clj:6: not x",
        "job.clj:6: really",
        "job.clj:7: absent is absent",
        "job.clj:8: a validator failed.",
    ]
    assert hadoop() == []


@pytest.mark.parametrize(("written", "status"), [("b\\na\\n", 0), ("a\\nc\\n", 1)])
def test_diff_test_data_compares_the_output_in_any_order(tailrace, written, status):
    tailrace.write("fixtures/expected/out/part-0", "a\nb\n")
    script = f"mkdir -p $0/out && printf '{written}' > $0/out/part-1"
    hook = '(add-hooks (when-local-test) (diff-test-data ["counts" "out"]))'
    definition = job(f':command ["sh" "-c" "{script}"] :args.data-uri true', before=hook)
    tailrace.write("job.clj", definition.replace(":bucket", ':test-uri "fixtures" :bucket'))
    said = tailrace("launch", "local", ":test", "job.clj", "--base-uri", "out", status=status).stderr
    assert ("-b\n+c" if status else "as expected") in said


def test_help_shows_a_functions_default_doc(tailrace):
    option = '(defn ^{:default-doc "the app"} f [e] (:app e)) (catch-args [:name "A name" (pddd f)])'
    tailrace.write("job.clj", job(before=option, after='(println "after")'))
    done = tailrace("launch", "help", "job.clj")
    assert "A name (default: the app)" in done.stdout
    assert "after" not in done.stderr


def test_quit_chooses_the_exit_code(refusal):
    assert refusal("job.clj", job(before='(quit :msg "not today" :exit-code 9)'), status=9) == "not today\n"


def test_no_catch_hides_the_end_of_a_job(tailrace):
    for ending, status in [("(quit :exit-code 9)", 9), ("(fire! c s)", 7)]:
        step = '(defstep s :command ["sh" "-c" "exit 7"])'
        tailrace.write("job.clj", f"{CLUSTER}{step} (try {ending} (catch Throwable t nil))")
        tailrace("launch", "local", "job.clj", "--base-uri", "out", status=status)


def test_a_dry_run_shows_the_plan_of_a_job_that_quits_over_its_outcome(tailrace, dry_run):
    tailrace.write("job.clj", job(":args.a 1", after="(quit :exit-code (if (:success (wait-on-step s 60)) 0 1))"))
    assert dry_run("job.clj")["steps"][0]["args"] == ["--a", "1"]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("\n(deflcuster c)", 'job.clj:2: unknown form "deflcuster". Did you mean "defcluster"?'),
        (job(after="(fire c s)"), 'job.clj:5: unknown form "fire". Did you mean "fire!"?'),
        (
            CLUSTER + "(defstep my-step)\n(fire! c my-stpe)",
            'job.clj:3: unknown name "my-stpe". Did you mean "my-step"?',
        ),
        (job(':args.a (fn [e]\n(s/uper-case "a"))'), 'job.clj:4: unknown name "s/uper-case". Did you mean "s/upper-'),
        (job('\n:main-clas "x"'), 'job.clj:4: unknown key "main-clas". Did you mean "main-class"?'),
        (job(':args.a (System/getenv "X")'), 'job.clj:3: (System/getenv "X") is Java interop'),
        (job(after="(defn f [] (java.util.Date.))"), "job.clj:5: (java.util.Date.) is Java interop"),
        (job(":args.a #(-> % :app .toUpperCase)"), ".toUpperCase is Java interop, which Tailrace cannot run. Write s/"),
        (job(':args.a (fn [e] (throw (ex-info "no way" {})))'), "job.clj:3: this code failed. no way"),
        (job(":args.a (fn [e]\n(/ 1 0))"), "job.clj:4: this code failed. ZeroDivisionError"),
        (job(":args.a (fn again [e] again)"), 'job.clj:3: "a" is a function that goes on returning functions'),
        (job(":args.a (fn again [e] [again again])"), "the limit is 120 levels"),
        (job(":args.a '{[1] 2}"), "job.clj:3: a key here must be a name"),
        (job(":args.a (fn [e] (range))"), "a sequence of more than"),
        (job(':n "5" :args.a (lfn [n] (* n 2))'), 'job.clj:3: this code failed. TypeError: * takes numbers, not "5"'),
        (job(':args.a (> "10" "9")'), '> takes numbers, not "10"'),
        (job(':args.a (format "%d" 1.5)'), 'format cannot write "1.5" as %d'),
        (job(':args.a "${rate}" :test {:rate 1}'), "Only the profile :test sets it"),
        (job(":args.a (io/resource 1)"), 'unknown name "io/resource"'),
        (job(":args.a (if)"), "job.clj:3: if forms must have"),
        (job(":args.a\n:args.b 1"), "job.clj:3: :args.a has no value"),
        (job(":args.a 3days"), "job.clj:3: 3days is not a number"),
        (job(':args.a "C:\\data"'), "job.clj:3: \\d is not an escape"),
        ("(defcluster c\n :a [1 2)", "job.clj:2: ) cannot close the [ on line 2."),
        ("\n(defcluster c\n :a 1", "job.clj:2: this ( is never closed."),
        ('(defcluster c :a "1)', 'job.clj:1: this " is never closed.'),
        ("[" * 5000, "nested more than"),
        ("(defstep :a 1)", "job.clj:1: defstep needs a name first"),
        ("(use-base 'no.such-base)", "job.clj:1: no.such-base was not found: there is no no/such_base.clj"),
        ("(catch-args :a)", "job.clj:1: catch-args cannot take these arguments: :a has no value."),
        ("(val-opts :requierd :a)", 'Did you mean "required"?'),
        (CLUSTER + '(fire! c "s")', 'expected steps to fire, and got "s"'),
        (CLUSTER, "the job never fires"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_line(arguments, definition, message):
    with pytest.raises(InvalidInput) as refused:
        arguments(definition)
    assert message in str(refused.value)
