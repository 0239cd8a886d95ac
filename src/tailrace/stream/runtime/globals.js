// A script's global scope: what the runtime adds to it and removes from it. tailrace.d.ts describes it to editors.

import { emissionText } from "./aggregator.js";
import { defineAleph2Globals } from "./aleph2/topologies.js";
import { parseExact, stringifyExact } from "./json.js";
import { output } from "./output.js";
import { parseTime } from "./parse_time.js";
import { parseKeyValues } from "./parsers/logfmt.js";
import { parseSyslog } from "./parsers/syslog.js";
import { parseAccessLog, parseErrorLog } from "./parsers/web.js";
import { isParsedAlready } from "./projection.js";
import { copy, isPrimitive, readOnly } from "./values.js";

/** `kernel` is the state in kernel.js, which tells whether the mapper or the aggregator is calling the script. */
export function defineGlobals(kernel, params) {
  const aggregator = () => {
    if (!kernel.aggregator) throw new TypeError("state and emit can be used only inside the script's functions");
    return kernel.aggregator;
  };
  const print = (...values) => void output.print(values);
  const emit = (record) => (kernel.activeMapper ?? aggregator()).emit(emissionText(record, "emit"));

  Object.assign(globalThis, {
    emit,
    store: (key, state) => aggregator().setState(key, state),
    reset: (key) => void aggregator().deleteState(key),
    allEntries: () => new Map(aggregator().entries()),
    print,
    console: Object.freeze({ log: print, debug: print, info: print, warn: print, error: print }),
    params: throwOnWrite(params),
    tables: frozen(Object.fromEntries(kernel.tables)),
    parse: frozen({
      syslog: parseSyslog,
      accessLog: parseAccessLog,
      errorLog: parseErrorLog,
      keyValues: parseKeyValues,
      time: parseTime,
    }),
  });
  defineAleph2Globals(aggregator, emit);

  JSON.stringify = stringifyExact;
  JSON.parse = (text, reviver) => (isParsedAlready(text) ? text : parseExact(text, reviver));
}

function frozen(object) {
  readOnly.add(Object.freeze(object));
  return object;
}

/** Makes `params` read-only. Freezing is not enough: outside strict mode, a write to a frozen object is ignored. */
function throwOnWrite(value) {
  if (isPrimitive(value)) return value;
  for (const [name, member] of Object.entries(value)) {
    const set = () => {
      throw new TypeError(`params cannot be changed; copy what holds "${name}" first`);
    };
    throwOnWrite(member);
    Object.defineProperty(value, name, { get: () => member, set });
  }
  return Object.freeze(value);
}

/** Keys are compared as text, because a CSV file cannot tell 404 from "404". A row is parsed when it is first used. */
export function lookupTable(text) {
  const [keys, ...lines] = text.split("\n");
  const rows = new Map();
  for (const key of parseExact(keys)) rows.set(key, lines[rows.size]);
  const rowOf = (key) => {
    const row = rows.get(key);
    return copy(typeof row === "string" ? rows.set(key, parseExact(row)).get(key) : row);
  };
  return frozen({
    get: (key) => rowOf(String(key)),
    has: (key) => rows.has(String(key)),
    keys: () => rows.keys(),
    values: () => rows.keys().map(rowOf),
    size: rows.size,
  });
}

/** V8 has no files, network or processes. These globals could run code outside a record's step, and are removed. */
const ASYNCHRONOUS = ["AsyncDisposableStack", "Promise", "setTimeout", "clearTimeout", "__timer_manager"];
const LOW_LEVEL = ["Atomics", "FinalizationRegistry", "Proxy", "SharedArrayBuffer", "WeakRef", "WebAssembly"];

export function lockDown() {
  for (const name of [...ASYNCHRONOUS, ...LOW_LEVEL]) {
    if (!Reflect.deleteProperty(globalThis, name)) globalThis[name] = undefined;
  }
  delete Array.fromAsync;
}
