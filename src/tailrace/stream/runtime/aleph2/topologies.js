// The two Storm topologies that Aleph2 ran scripts in: `JavaScriptTopology` and `JavaScriptTopology2`.

import { parseExact } from "../json.js";
import { output } from "../output.js";
import { asObject, HashMap, javaGlobals } from "./java.js";

const PARENTHESISED = /^\s*\((.*)\)\s*;?\s*$/s;
const IPV4 = /^(\d{1,3}\.\d{1,3}\.\d{1,3})\.(\d{1,3})$/;

function splitAddress() {
  const record = parseExact(globalThis._ip);
  const [ipNo, network, subnet] = IPV4.exec(String(record.ip ?? record.ipNo ?? record.message).trim()) ?? [];
  return { ipNo, network, subnet };
}

/** `JavaScriptTopology` as a script: count by network, and emit each record once its network is over the threshold. */
export function firstTopology({ check, splitIP = splitAddress }, { threshold = 10 }, emit) {
  return {
    map(jsonIn) {
      globalThis._ip = jsonIn;
      const isSkipped = check?.() === false;
      if (check) output.count(isSkipped ? "skipped" : "passed");
      if (isSkipped) return null;
      const { ipNo = null, network } = asObject(splitIP()) ?? {};
      return network === undefined || network === null ? null : { mapKey: network, mapValue: ipNo };
    },
    update(_network, count, ipNo) {
      const ipCount = (count ?? 0) + 1;
      if (ipCount > threshold) emit({ ipNo, ipCount });
      return ipCount;
    },
  };
}

/** `JavaScriptTopology2` also lets `map` return a HashMap, and spell its fields `mapkey` and `mapValueJson`. */
export const entryOf = (returned) => (returned.mapKey === undefined ? asObject(returned) : returned);
export const mapKeyOf = (entry) => entry.mapKey ?? entry.mapkey;
export const mapValueOf = (entry) => (entry.mapValue === undefined ? entry.mapValueJson : entry.mapValue);

/** Defines the globals that Nashorn and `JavaScriptTopology2` gave a script. `aggregator()` holds the keyed state. */
export function defineAleph2Globals(aggregator, emit) {
  const JavaScriptFolderBolt = { emit: (_collector, _tuple, record) => emit(record) };
  Object.assign(globalThis, javaGlobals, {
    eval: evalJson,
    // Aleph2's own global script defines `emit` in terms of these three.
    com: { ikanow: { aleph2: { storm: { samples: { bolts: { JavaScriptFolderBolt } } } } } },
    _collector: null,
    _tuple: null,
  });
  // That script also runs `var _map = new HashMap()`. The assignment is ignored, so `_map` stays the checkpointed state.
  const states = stateMap(aggregator);
  Object.defineProperty(globalThis, "_map", { get: () => states, set() {}, configurable: true });
}

/** Aleph2 scripts parse with `eval("(" + json + ")")`. The real `eval` would run code that is hidden in a record. */
function evalJson(code) {
  try {
    return parseExact(PARENTHESISED.exec(code)?.[1] ?? code);
  } catch (error) {
    throw new SyntaxError(`eval reads JSON and runs no code here: ${error.message}`);
  }
}

/** `_map`: a HashMap view of the current pane. Its changes belong to the current transaction. */
function stateMap(aggregator) {
  return new (class extends HashMap {
    has(key) {
      return aggregator().hasState(key);
    }
    get(key) {
      return aggregator().getState(key);
    }
    set(key, state) {
      aggregator().setState(key, state);
      return this;
    }
    delete(key) {
      return aggregator().deleteState(key);
    }
    clear() {
      for (const key of this.keys()) this.delete(key);
    }
    size() {
      return this.keys().toArray().length;
    }
    keys() {
      return aggregator().keys();
    }
    entries() {
      return aggregator().entries();
    }
    [Symbol.iterator]() {
      return this.entries();
    }
  })();
}
