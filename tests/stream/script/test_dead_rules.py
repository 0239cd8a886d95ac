"""A script that is certain not to do what it says is refused. A script that works is not."""

import pytest

from tailrace import InvalidInput, check
from tests.service.server import Service
from tests.stream.rig import BY_KEY, whole_file


def in_map(body):
    return f"function map(json) {{ const r = JSON.parse(json); {body} }}"


def in_check(body):
    return BY_KEY + f"function checkEmit(key, n, window) {{ {body} }}"


def in_enrich(body):
    return f"function enrich(r) {{ {body} }}"


def quick_first(*cases):
    return [pytest.param(*case, marks=pytest.mark.slow if index else ()) for index, case in enumerate(cases)]


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "owners.csv").write_text("ip,owner\n1,ann\n")
    tables = {"owners": {"path": str(tmp_path / "owners.csv"), "key": "ip"}}
    return {"params": {"threshold": 1, "limits": {"most": 2}}, "tables": tables}


TEXT_AS_RECORD = quick_first(
    ("function map(r) { return r.status === 401 ? {mapKey: r.ip} : null }", 'text has no "status"'),
    ("const map = r => ({mapKey: r['ip']})", "JSON.parse(jsonIn); … } and use record.ip"),
    ("const map = ({status, ip}) => status ? {mapKey: ip} : null", 'text has no "status"'),
    ("function map({ip: address = 1} = {}) { return {mapKey: address} }", 'text has no "ip"'),
    ("function map(j) { const {ip} = j; return {mapKey: ip} }", 'text has no "ip"'),
    ("function map(j) { const r = j; if (!r?.ip) return null; return {mapKey: r.ip} }", 'text has no "ip"'),
    ("function map(r) { return {mapKey: r.ip ?? 'none'} }", 'text has no "ip"'),
    ("function map(r) { if (r.bad) { print(r); return {mapKey: 1} } }", 'text has no "bad"'),
    ("function map(r) { if (r.bad) return null; r = JSON.parse(r); return {mapKey: r.k} }", 'text has no "bad"'),
    ("function map(r) { try { return {mapKey: r.a.b} } catch { return null } }", 'text has no "a"'),
    ("const isBad = (r) => r.code > 1; const map = (r) => isBad(r) ? {mapKey: 1} : null", 'text has no "code"'),
    (in_map("return json.status > 1 ? {mapKey: r.ip} : null"), 'text has no "status"'),
    ("const map = (j) => ({mapKey: parse.syslog(j)?.host})", "Write parse.syslog(JSON.parse(j).message)"),
)
RECORD_AS_TEXT = quick_first(
    (in_enrich("return JSON.parse(r)"), "JSON.parse(r) fails. Use r itself"),
    (in_enrich("r = JSON.parse(r); return r"), "JSON.parse(r) fails"),
    (in_enrich("return parse.accessLog(r)"), "Write parse.accessLog(r.message)"),
    (in_enrich("return {words: r.split(' ')}"), 'no method "split". A line of text is in r.message'),
)
COUNT_AS_OBJECT = quick_first(
    (in_check("return n.count >= 5 ? {key} : null"), 'a number has no "count". Use the number itself'),
    (in_check("return n.length > 5 ? {key} : null"), 'a number has no "length"'),
    (BY_KEY + "const checkEmit = (key, {errors}) => errors > 1 ? {key} : null", 'a number has no "errors"'),
)
UNKNOWN_NAMES = quick_first(
    (in_enrich("return parse.sylog(r.message)"), 'there is no parse.sylog. Did you mean "syslog"?'),
    (in_enrich("return parse.xml(r.message)"), "parse has syslog, accessLog, "),
    (in_enrich("return r.lines.map(parse.acessLog)"), 'Did you mean "accessLog"?'),
    (in_enrich("return parse['sylog'](r.message)?.host"), 'Did you mean "syslog"?'),
    ("const {sylog} = parse;" + in_enrich("return sylog(r.message)"), 'Did you mean "syslog"?'),
    ("const p = parse;" + in_enrich("return p.sylog(r.message)"), 'Did you mean "syslog"?'),
    (in_enrich("try { return parse.sylog(r.message) } catch (e) { print(e); return null }"), "no parse.sylog"),
    (in_enrich("r.owner = tables.onwers.get(r.ip)"), 'there is no table "onwers". Did you mean "owners"?'),
    (in_enrich("r.city = tables.geo.get(r.ip)"), "--table geo=FILE:KEY"),
    (in_enrich("r.owner = tables.owners.lookup(r.ip)"), "tables.owners has get, has"),
    (in_enrich("r.owner = tables.owners[r.ip]"), "Write tables.owners.get(key)"),
    (in_check("return n >= params.treshold ? {n} : null"), 'params.treshold is not set. Did you mean "threshold"?'),
    (in_check("if (n >= params.floor) return {n}"), "give it a default: params.floor ?? VALUE"),
    (in_check("if (n >= params.limits.mots) return {n}"), 'Did you mean "most"?'),
    ("const FLOOR = params.floor;" + in_check("if (n > FLOOR) return {n}"), "params.floor is not set"),
    (in_check("if (n > FLOOR) return {n}") + "const {FLOOR} = params;", "params.FLOOR is not set"),
    (in_enrich("r.bad = params.blocked.includes(r.ip)"), "params.blocked is not set"),
    (in_enrich("r.limit = params.treshold"), 'Did you mean "threshold"?'),
    (in_enrich("r.same = r.n === params.treshold"), 'Did you mean "threshold"?'),
    (in_enrich("console.lgo(r)"), 'Did you mean "log"?'),
    (in_enrich("r.n = Math.flor(r.n)"), 'Did you mean "floor"?'),
    (in_check("if (n > 1) emitt({n})"), '"emitt" is not defined. Did you mean "emit"?'),
    ("const LIMIT = 1;" + in_check("return n > LIMT ? {n} : null"), 'Did you mean "LIMIT"?'),
    (in_check("return n > threshold ? {n} : null"), "Write params.threshold."),
    (in_check("return {ip: r.ip}"), "declared in another function"),
    (in_enrich("r.n = ++seen"), '"seen" is not defined'),
    (in_enrich("return {host}"), '"host" is not defined'),
    ("const helper = (r) => tidy(r);" + in_enrich("return helper(r)"), '"tidy" is not defined'),
    (in_enrich("setTimeout(() => 1)"), "no modules, files, network"),
    (BY_KEY + "const checkEmit = (key, n) => ({start: window.start})", "third argument of checkEmit"),
    (in_check("return {start: window.start}"), "Set window, as with --window 5m"),
)
ENTRY_POINTS = quick_first(
    (BY_KEY + "function checkemit(key, n) { return {n} }", 'Did you mean "checkEmit"?'),
    (BY_KEY + "const chekEmit = (key, n) => ({n})", 'Did you mean "checkEmit"?'),
    (BY_KEY + "udpate = function (key, n) { return n }", 'Did you mean "update"?'),
    (BY_KEY + "function enrichh(r) {}", 'Did you mean "enrich"?'),
    (in_enrich("") + "function Map(json) { return {mapKey: 1} }", 'Did you mean "map"?'),
    (in_enrich("") + "function mapp(json) { return {mapKey: 1} }", 'Did you mean "map"?'),
    (in_map("return {mapKey: 1}; function checkEmit() { return {} }"), "Move it to the top level"),
    (in_enrich("") + "const checkEmit = () => ({})", "checkEmit needs a script that defines map"),
    (in_enrich("if (r.a) emit(r)"), "emit needs a script that defines map"),
    ("function* map(json) { yield {mapKey: 1} }", "map cannot be a generator"),
    (BY_KEY + "const checkEmit = function* () { yield {} }", "checkEmit cannot be a generator"),
    ("const map = async (json) => ({mapKey: 1})", '"async" cannot be used'),
)
RESULTS = quick_first(
    (in_map("return r.bad ? {ip: r.ip} : null"), "map never returns a mapKey"),
    (in_map("return r.bad && {key: r.ip}"), '"key", which Tailrace does not read. Write mapKey'),
    (in_map("if (r.a) return {mapKey: 1}; return {mapKye: 2}"), "Write mapKey"),
    (in_map("const entry = {map_key: r.ip}; return entry"), "Write mapKey"),
    (in_map("return r.ips.map((ip) => ({ip}))"), "map never returns a mapKey"),
    (in_map("return [r.a ? {a: 1} : null, 'b']"), "map never returns a mapKey"),
    (in_map("return JSON.stringify({mapKey: r.ip})"), "map never returns a mapKey"),
    ("const map = (json) => { mapKey: JSON.parse(json).ip }", "map never returns a mapKey"),
    (in_map("return {mapKey: r.ip, tiem: r.t}"), "Write time"),
    (in_map("return {mapKey: r.ip, mapvalue: r.n}"), "Write mapValue"),
    (in_map("return {mapKey: r.ip, value: r.n}") + "const update = (k, s, v) => s + v", "Write mapValue"),
    (in_enrich("return r.status === 401"), "Return the record to keep it, or null to drop it"),
    (BY_KEY + "function update(key, state) { state = (state ?? 0) + 1 }", "Return the new state"),
    (in_check("return n > 5"), "checkEmit never returns a record"),
    (in_check("n > 5 ? {n} : null"), "checkEmit returns nothing"),
)


@pytest.mark.parametrize(
    ("script", "message"), TEXT_AS_RECORD + RECORD_AS_TEXT + COUNT_AS_OBJECT + UNKNOWN_NAMES + ENTRY_POINTS + RESULTS
)
def test_a_dead_rule_is_refused_with_what_to_write(rig, settings, script, message):
    with pytest.raises(InvalidInput) as refusal:
        rig.prepare(script, **settings)
    [problem] = refusal.value.problems
    assert message in problem.message


def test_another_word_for_time_is_refused_only_where_time_matters(rig):
    script = in_map("return {mapKey: r.k, timestamp: r.t}")
    assert rig(script, whole_file({"k": "a"})).results == [{"key": "a", "value": 1}]
    with pytest.raises(InvalidInput, match="Write time instead"):
        rig.prepare(script, window="1m")


@pytest.mark.parametrize(
    "script",
    [
        "const map = (j) => j.includes('a') && j.length > 1 && j[0] === j['0'] ? {mapKey: j.slice(0, 1)} : null",
        "const map = ({length}) => ({mapKey: length})",
        "function map(r) { r = JSON.parse(r); return {mapKey: r.k} }",
        "function map(r) { var r = JSON.parse(r); return {mapKey: r.k} }",
        "function map(r) { const key = () => r.k; r = JSON.parse(r); return {mapKey: key()} }",
        "function map(j) { return {mapKey: typeof j === 'string' ? JSON.parse(j).k : j.k} }",
        "function map(j) { const line = j.message ?? j; return {mapKey: line} }",
        "function map(j) { return {mapKey: j.k ? j.k : JSON.parse(j).k} }",
        "function map(j) { return [JSON.parse(j)].map((j) => ({mapKey: j.k})) }",
        "const keyOf = (x) => x.k ?? 1; const map = (j) => ({mapKey: keyOf(j) + keyOf(JSON.parse(j))})",
        "String.prototype.first = function () { return this[0] }; const map = (j) => ({mapKey: j.first()})",
        in_map("const entry = {}; entry.mapKey = r.k; return entry"),
        in_map("return {...{mapKey: r.k}, note: 1}"),
        in_map("return {['map' + 'Key']: r.k}"),
        in_map("return {'mapKey': r.k, line: 1, type: 2}"),
        in_map("const mapKey = r.k; return r.skip ? {} : {mapKey}"),
        in_map("return {mapkey: r.k, mapValueJson: json}"),
        in_map("return {get mapKey() { return r.k }}"),
        in_map("emit(r)"),
        "const out = {send: (r) => emit(r)};" + in_map("out.send(r)"),
        BY_KEY + "function update(key) { emit({key}) } function checkEmit() {}",
        in_check("return {n: n.toFixed(1), count: n.count ?? n}"),
        in_check("return {n: n.count}") + "const update = () => ({count: 1})",
        in_check("return {n: n.count}") + "globalThis.update = () => ({count: 1})",
        in_check("return {n: n.count}") + "const fold = (key) => store(key, {count: 1})",
        in_check("return window ? {start: window.start} : {n}"),
        in_check("return {start: window?.start, window}"),
        in_check('return `{"n": ${n}}`'),
        in_check("return n >= (params.floor ?? 1) && n < (params.top || 9) ? {n} : null"),
        in_check("if (params.floor !== undefined && n < params.floor) return null; return {n}"),
        in_check("return params.top > 0 && n > params.top ? null : {n}"),
        in_check("return n < (params.minutes * 60 || 300) && n < (+params.top || 9) ? {n} : null"),
        in_map("return {mapKey: r.k, uptime: 1, value: 2}") + "const update = (key, n) => n + 1",
        in_check("if ('floor' in params && n < params.floor) return null; return {n}"),
        in_check("const {floor = 0, top} = params; return n > floor && (!top || n < top) ? {n} : null"),
        in_enrich("r.time = parse.time('2020-01-01', params.format, params.zone); r.tag = params.tag"),
        in_enrich("if (r.k === params.skipped || params.blocked?.includes(r.k)) return null"),
        in_enrich("r.n = params.thresholds ?? params.threshold; r.has = params.hasOwnProperty('x')"),
        in_enrich("if (params.geo && r.k) r.city = tables.geo.get(r.k)"),
        in_enrich("r.city = tables.geo?.get(r.k); if (console.table) console.table(r); parse.xml?.(r.k)"),
        in_enrich("if (typeof hook === 'function') hook(r)"),
        in_enrich("r.x = typeof window === 'undefined' ? 1 : document.title"),
        in_enrich("try { r.home = process.env.HOME } catch { r.home = null }"),
        in_enrich("let record; try { record = JSON.parse(r) } catch { record = r } return record"),
        in_enrich("return typeof r === 'string' ? JSON.parse(r) : r"),
        in_enrich("r.inner = JSON.parse(r.text ?? '1'); r.has = r.hasOwnProperty('k')"),
        in_enrich("seen = 1; globalThis.later = 2; r.n = seen + later + arguments.length + NaN.toString()"),
        in_enrich("{ function inner() { return 1 } } r.n = inner()"),
        in_enrich("with (r) { r.copy = k }"),
        in_enrich("outer: for (const [a, {b = 1}] of [[1, {}]]) { r.n = a + b; break outer }"),
        in_enrich("r.n = [...(function* own(n) { if (n) yield* own(0) })(1)].length"),
        "const DEBUG = false; function log(r) { if (!DEBUG) return; logger.info(r) }" + in_enrich("log(r)"),
        "function selfTest() { assertEquals(1, java.lang.Math.abs(1)) } const max = () => 1;" + in_enrich(""),
        "const lib = {used: () => 1, unused() { return require('fs') }};" + in_enrich("r.n = lib.used()"),
        "if (typeof module !== 'undefined') module.exports = {enrich};" + in_enrich(""),
        "const parse = {line: (r) => r}; const map = new Map();" + in_enrich("return parse.line(r)"),
        "const update = (r) => { r.n = 1 };" + in_enrich("update(r)"),
    ],
)
@pytest.mark.slow
def test_a_script_that_works_is_not_refused(rig, settings, script):
    store = rig(script, whole_file({"k": "a", "t": 0}), **settings)
    assert store.causes == []
    assert store.results or store.records


def test_every_mistake_is_reported_at_once_with_its_line(rig):
    script = "function map(r) {\n  const line = parse.sylog(r.message);\n  return {mapKy: line.host};\n}"
    with pytest.raises(InvalidInput) as refusal:
        rig.prepare(script)
    assert [problem.line for problem in refusal.value.problems] == [2, 2, 3]


def test_a_script_that_is_checked_alone_may_get_its_params_tables_and_window_later(tmp_path):
    script = in_check("return n > params.floor ? {start: window.start, owner: tables.owners.get(key)} : null")
    (tmp_path / "rule.js").write_text(script)
    assert check(tmp_path / "rule.js").problems == []


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "stream", "test", "run --once"])
def test_no_command_starts_a_dead_rule(tailrace, command):
    rule = "function map(r) {\n      return r.status === 401 ? {mapKey: r.ip} : null }"
    tailrace.write("b.yaml", f"harvest:\n  script: touch {tailrace.folder}/ran\nstream:\n  script: |\n    {rule}\n")
    done = tailrace(*command.split(), "b.yaml", status=2)
    assert 'b.yaml:6: map gets each record as JSON text, and text has no "status"' in done.stderr
    assert not (tailrace.folder / "ran").exists()


@pytest.mark.slow
def test_the_service_refuses_a_dead_rule(tailrace):
    admin = Service(tailrace).start().admin
    refusal = admin.refusal("/b", status=400, stream={"script": in_enrich("return parse.sylog(r.message)")})
    assert 'Did you mean "syslog"?' in refusal
    assert admin.status("/b") is None
