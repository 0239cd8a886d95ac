"""Each expected value is what Clojure itself gives."""

import pytest

from tailrace import plan_job

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ('(flatten ["-i" ["a" [1]] nil "b"])', "-i|a|1|b"),
        ("(mapcat (fn [[k v]] [(name k) v]) {:z 1 :y 2 :x 3 :w 4 :v 5})", "z|1|y|2|x|3|w|4|v|5"),
        ('(vals (merge (assoc {"z" 1 "y" 2} "x" 3) {"w" 4 "v" 5 "z" 0}))', "0|2|3|4|5"),
        ("(keys (into {} (map vector [:z :y :x :w :v] (range))))", ":z|:y|:x|:w|:v"),
        ("(vals (dissoc (array-map :z 1 :y 2 :x 3 :w 4 :v 5) :y))", "1|3|4|5"),
        ('(keys (frequencies ["z" "y" "x" "z" "w" "v"]))', "z|y|x|w|v"),
        ("(let [m (reduce #(assoc %1 %2 %2) {} (range 999))] [(count m) (m 5) (m 998)])", "999|5|998"),
        ("[(= {:a 1 :b 2} {:b 2 :a 1}) (count (set [{:a 1 :b 2} {:b 2 :a 1}]))]", "true|1"),
        (r'(s/replace "2012-03-04" #"(\d+)-(\d+)-(\d+)" "$1/$2/$3")', "2012/03/04"),
        (r'(s/replace "a1" #"(\d)" #(str "<" (second %) ">"))', "a<1>"),
        (r'(s/replace "a" #"a" (s/re-quote-replacement "$1\\"))', "$1\\"),
        ('(s/replace "a.b.c" "." "$1")', "a$1b$1c"),
        ('(s/replace-first "aXa" #"(a)" "$1$1")', "aaXa"),
        ('(s/split ",a,,b,," #",")', "|a||b"),
        ('(s/split "a,b,," #"," -1)', "a|b||"),
        ('(s/split "a,b,c" #"," 2)', "a|b,c"),
        (r'(s/split "a1b" #"(\d)")', "a|b"),
        (r'(s/split-lines "a\r\nb\n\n")', "a|b"),
        (r'(map first (re-seq #"(\d)x" "1x2x"))', "1x|2x"),
        ('(s/join "," [true nil 1e7 :a])', "true,,1.0E7,:a"),
        (r'[(s/triml " a ") (s/trimr " a ") (s/trim-newline "a\n")]', "a | a|a"),
        ('(format "%2$s %1$s %S %b" "a" "b")', "b a A true"),
        ('(format "%.2f %.0f %08.2f %,d %-3s." 0.125 2.5 -3.14159 1234567 "a")', "0.13 3 -0003.14 1,234,567 a  ."),
        ('(str (io/file "./a/" "b"))', "./a/b"),
        ('(with-open [lines (io/reader "days.txt")] (doall (line-seq lines)))', "mon|tue"),
    ],
)
def test_code_gives_the_arguments_that_it_gave_in_clojure(tailrace, monkeypatch, code, arguments):
    monkeypatch.chdir(tailrace.folder)
    tailrace.write("days.txt", "mon\ntue\n")
    job = f'(defcluster c :bucket "b" :runtime-jar "a.jar") (defstep s :args.positional {code}) (fire! c s)'
    assert "|".join(plan_job(tailrace.write("job.clj", job)).steps[0].args) == arguments
