"""`tailrace stream` and `run_stream`."""

from benchmarks.survey.site import Case, Job, Site, lines_out, number_out, python, tailrace, total_out

ENRICH = "function enrich(record) { record.is_error = record.status >= 400; }"
WHOLE_RECORD = "function enrich(record) { record.fields = Object.keys(record).length; }"
COUNT = "function map(json) {{ const r = JSON.parse(json); return {{mapKey: {key}, time: r.ts}}; }}"
ALEPH2 = """
    function map(jsonIn) { var r = eval('(' + jsonIn + ')'), m = new (Java.type("java.util.HashMap"))();
                           m.put("mapKey", r.net); m.put("mapValueJson", jsonIn); return m; }
"""


def enrich(form: str, script: str = ENRICH, *flags: str) -> Case:
    def case(site: Site) -> Job:
        log = site.log(form)
        broken = log.records // 10 if "broken" in form else 0
        command = tailrace("stream", site.write("script.js", script), *log.files, "--rejects", "rejects", *flags)
        return Job(command, lines_out, log.records - broken, status=int(bool(broken)))

    return case


def from_a_pipe(site: Site) -> Job:
    log, command = site.log(), tailrace("stream", site.write("script.js", ENRICH))
    return Job(["sh", "-c", 'cat "$0" | "$@"', *log.files, *command], lines_out, log.records)


def with_a_table(site: Site) -> Job:
    site.write("users.csv", "user,team\n" + "".join(f"user{n},team{n % 50}\n" for n in range(5000)))
    script = "function enrich(record) { record.team = tables.users.get(record.user).team; }"
    return enrich("JSON lines", script, "--table", "users=users.csv:user")(site)


def from_python(source: str) -> Case:
    def case(site: Site) -> Job:
        log = site.log()
        code = f"len(tailrace.run_stream({ENRICH!r}, {source.format(repr(str(log.files[0])))}).records)"
        return Job(python(code), number_out, log.records)

    return case


def count(script: str, *flags: str, field: str = "value", windows_each: int = 1) -> Case:
    def case(site: Site) -> Job:
        log = site.log("sessions")
        command = tailrace("stream", site.write("script.js", script), *log.files, *flags)
        return Job(command, total_out(field), log.records * windows_each)

    return case


def alerts(site: Site) -> Job:
    log, script = site.log("sessions"), site.write("script.js", COUNT.format(key="r.net"))
    command = tailrace("stream", script, *log.files, "--window", "5m", "--alerts", "--cooldown", "1d", "--no-resolve")
    return Job(command, lines_out, min(log.records, 10_000))


SHAPES = ["JSON lines", "500 fields", "50 levels", "non-ASCII text", "lines of 1 MB", "files of 100 records"]
FORMATS = [
    *["gzip", "zstd", "xz", "bzip2", "UTF-16", "text", "CSV"],
    *["one JSON array", "pretty-printed JSON", "one line in ten broken"],
]

FAMILIES = {
    "stream: enrich": {
        **{form: enrich(form) for form in SHAPES + FORMATS},
        "from a pipe": from_a_pipe,
        "a lookup table": with_a_table,
        "a script that sees every field": enrich("JSON lines", WHOLE_RECORD),
        "run_stream(files)": from_python("{}"),
        "run_stream(records=)": from_python("records=map(json.loads, open({}))"),
    },
    "stream: count five times as many short records": {
        "10,000 keys": count(COUNT.format(key="r.net")),
        "one hot key": count(COUNT.format(key="'all'")),
        "a key for each record": count(COUNT.format(key="r.session")),
        "tumbling windows": count(COUNT.format(key="r.net"), "--window", "5m"),
        "sliding windows": count(COUNT.format(key="r.net"), "--window", "15m", "--slide", "5m", windows_each=3),
        "alerts": alerts,
        "--state": count(COUNT.format(key="r.net"), "--state", "state"),
        "an Aleph2 script": count(ALEPH2),
    },
}
