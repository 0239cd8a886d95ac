// The names that a script finds defined. tailrace.d.ts describes them to editors.

import { emissionText } from "./folder.js";
import { HashMap, javaGlobals } from "./java.js";
import { parseExact, stringifyExact } from "./json.js";
import { checkedKey } from "./keys.js";
import { isParsedAlready } from "./narrowed.js";
import { output } from "./output.js";
import { ABSENT } from "./panes.js";
import { parseAccessLog, parseKeyValues, parseSyslog } from "./parse_lines.js";
import { parseTime } from "./parse_time.js";
import { copy, isPrimitive, readOnly } from "./values.js";

const PARENTHESISED = /^\s*\((.*)\)\s*;?\s*$/s;

/** `running` tells which stage is calling the script. */
export function defineGlobals(running, params) {
  const folder = () => {
    if (!running.folder) throw new TypeError("state and emit can be used only inside the script's functions");
    return running.folder;
  };
  const states = stateMap(folder);
  const print = (...values) => void output.print(values);
  const emit = (record) => (running.stage ?? folder()).emit(emissionText(record, "emit"));

  Object.assign(globalThis, javaGlobals, {
    emit,
    store: (key, state) => void states.set(key, state),
    reset: (key) => void states.delete(key),
    allEntries: () => new Map(states),
    print,
    console: Object.freeze({ log: print, debug: print, info: print, warn: print, error: print }),
    params: guarded(params),
    tables: shared(Object.fromEntries(running.tables)),
    parse: shared({ syslog: parseSyslog, accessLog: parseAccessLog, keyValues: parseKeyValues, time: parseTime }),
    eval: evalJson,
    // Aleph2's own global script defines `emit` in terms of these.
    com: { ikanow: { aleph2: { storm: { samples: { bolts: { JavaScriptFolderBolt: boltWith(emit) } } } } } },
    _collector: null,
    _tuple: null,
  });
  // It also says `var _map = new HashMap()`, which must not part the script from the state that is saved.
  Object.defineProperty(globalThis, "_map", { get: () => states, set() {}, configurable: true });

  JSON.stringify = stringifyExact;
  JSON.parse = (text, reviver) => (isParsedAlready(text) ? text : parseExact(text, reviver));
}

const boltWith = (emit) => ({ emit: (_collector, _tuple, record) => emit(record) });

function shared(object) {
  readOnly.add(Object.freeze(object));
  return object;
}

/** Freezing alone would not do: outside strict mode, a write to a frozen object is ignored without a word. */
function guarded(value) {
  if (isPrimitive(value)) return value;
  for (const [name, member] of Object.entries(value)) {
    const set = () => {
      throw new TypeError(`params cannot be changed; copy what holds "${name}" first`);
    };
    guarded(member);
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
  return shared({
    get: (key) => rowOf(String(key)),
    has: (key) => rows.has(String(key)),
    keys: () => rows.keys(),
    values: () => rows.keys().map(rowOf),
    size: rows.size,
  });
}

/** Aleph2 scripts parse with `eval("(" + json + ")")`. The real one would run code that is hidden in a record. */
function evalJson(code) {
  try {
    return parseExact(PARENTHESISED.exec(code)?.[1] ?? code);
  } catch (error) {
    throw new SyntaxError(`eval reads JSON and runs no code here: ${error.message}`);
  }
}

/** `_map`: the states in hand, as a HashMap whose changes belong to the transaction. */
function stateMap(folder) {
  return new (class extends HashMap {
    has(key) {
      return folder().paneInHand().get(checkedKey(key)) !== undefined;
    }
    get(key) {
      return this.has(key) ? folder().open(key).state : null;
    }
    set(key, state) {
      folder().open(key).state = state ?? null;
      return this;
    }
    delete(key) {
      const had = this.has(key);
      if (had) folder().open(key).state = ABSENT;
      return had;
    }
    clear() {
      for (const key of this.keys()) this.delete(key);
    }
    size() {
      return this.keys().toArray().length;
    }
    keys() {
      return Iterator.from(folder().paneInHand().inOrder()).map((cell) => cell.key);
    }
    entries() {
      return this.keys().map((key) => [key, this.get(key)]);
    }
    [Symbol.iterator]() {
      return this.entries();
    }
  })();
}
