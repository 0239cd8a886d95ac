// The runtime's entry point: `dispatch` runs the commands that kernel.py sends.
//
//   batch ─▶ mapper.js ─▶ shuffle.js ─▶ operator.js ─▶ aggregator.js ─▶ alerts.js ─▶ output.js
//            enrich, map   by key        event time     update, checkEmit
//
// A batch comes from batches.js or projection.js. The operator uses watermark.js, windows.js and timers.js. State is
// kept in state.js, changed through transaction.js, and copied by values.js. aleph2/ has all that emulates Aleph2.

import { Aggregator } from "./aggregator.js";
import { firstTopology } from "./aleph2/topologies.js";
import { JsonBatch, TextBatch } from "./batches.js";
import { arrival } from "./calendar.js";
import { describeError, marker, RejectError, scriptLocation } from "./errors.js";
import { defineGlobals, lockDown, lookupTable } from "./globals.js";
import { installToJson, nativeParse, parseExact } from "./json.js";
import { Mapper } from "./mapper.js";
import { missingNames } from "./names.js";
import { StatefulOperator } from "./operator.js";
import { output } from "./output.js";
import { ColumnBatch, UniformBatch } from "./projection.js";
import { Entries, KeyGroups } from "./shuffle.js";
import { estimateSavedBytes, loadCheckpoint, panes, saveCheckpoint } from "./state.js";
import { classify } from "./values.js";

const kernel = {
  tables: [],
  saved: undefined,
  mapper: null,
  aggregator: null,
  operator: null,
  groups: null,
  /** The mapper while it is calling the script, and null while the aggregator is. */
  activeMapper: null,
  options: null,
};

const COMMANDS = {
  table({ name }, text) {
    kernel.tables.push([name, lookupTable(text)]);
  },

  /** Runs before the script is loaded. */
  prepare({ name, firstLine }, params, { buffer, offset }) {
    Object.assign(scriptLocation, { name, firstLine });
    marker.word = new Int32Array(buffer, offset, 1);
    lockDown();
    installToJson();
    defineGlobals(kernel, parseExact(params));
  },

  classify: (_, __, globals) => Object.fromEntries(Object.keys(globals).map((name) => [name, classify(globals[name])])),

  missingNames: ({ paths }) => missingNames(paths),

  restore(_, checkpoint) {
    kernel.saved = loadCheckpoint(checkpoint);
  },

  start(options, _, globals) {
    const functions = Object.fromEntries(Object.entries(globals).filter(([, value]) => typeof value === "function"));
    const script = options.isFirstTopology ? firstTopology(functions, globalThis.params, globalThis.emit) : functions;
    const provided = new Set(options.provided);
    const uses = (...names) => Boolean(script.fold) || names.some((name) => provided.has(name));
    const aggregator = new Aggregator(script, { ...options, provided });
    const { window } = options;
    const canMerge = Boolean(aggregator.merge) && !uses("emit", "store", "reset", "allEntries", "_map", "mapValueJson");
    const canSlice = canMerge && window?.size > window?.slide && window.size % window.slide === 0;
    checkSavedWindows(window, canMerge);
    output.timeField = options.timeField;
    output.tracksEpisodes = options.wantsRecords;
    Object.assign(kernel, {
      aggregator,
      mapper: new Mapper(script, { ...options, valuesAsJson: uses("mapValueJson") }),
      operator: new StatefulOperator(aggregator, { ...options, canSlice }, kernel.saved),
      options,
    });
    kernel.groups = options.keyGroups ? new KeyGroups(options.keyGroups, kernel.operator) : null;
  },

  /** The stateless stage alone. */
  map: withBatch((_, batch) => {
    const entries = mapBatch(batch);
    output.mapped = kernel.groups ? kernel.groups.split(entries) : entries.serialize();
  }),

  /** The stateful stage alone. */
  fold({ source }, mapped) {
    kernel.operator.selectSource(source);
    if (kernel.groups) kernel.groups.fold(mapped);
    else foldEntries(Entries.deserialize(mapped));
  },

  /** Both stages. */
  process: withBatch(({ source }, batch) => {
    kernel.operator.selectSource(source);
    foldEntries(mapBatch(batch, kernel.options.isSequential ? foldImmediately : undefined));
  }),

  opened({ source, wallTime }) {
    if (wallTime) kernel.operator.watermark.setClock(wallTime);
    kernel.operator.watermark.open(source);
  },

  ended({ source }) {
    kernel.operator.watermark.end(source);
    kernel.operator.fireTimers();
  },

  tick: ({ quietUntil }) => kernel.operator.tick(new Map(Object.entries(quietUntil))),

  finish: ({ closeWindows }) => kernel.operator.finish(closeWindows),

  savedBytes: estimateSavedBytes,

  setMemoryPressure({ pressure }) {
    kernel.aggregator.transaction.memoryPressure = pressure;
  },

  validateState() {
    for (const pane of panes.values()) {
      for (const cell of pane.dirty) if (cell.history) kernel.aggregator.transaction.validate(cell);
    }
  },

  checkpoint({ isFull }) {
    output.pages = saveCheckpoint(kernel.operator.save(), isFull);
  },

  page() {
    output.mapped = output.nextPage();
  },

  summary: () => kernel.operator.summary(),
};

const BATCHES = {
  json: (text) => new JsonBatch(text),
  text: (text) => TextBatch.of(text),
  columns: (text) => new ColumnBatch(text, kernel.options.fields),
  uniform: (text) => UniformBatch.of(text, kernel.options.fields),
};

/** Wraps a command that takes a batch. It returns the record count, or null if the text lacks the named form. */
function withBatch(command) {
  return (header, text) => {
    const batch = BATCHES[header.form](text);
    if (batch) command(header, batch);
    return batch?.count ?? null;
  };
}

function mapBatch(batch, afterRecord) {
  kernel.activeMapper = kernel.mapper;
  const entries = kernel.mapper.run(batch, afterRecord);
  kernel.activeMapper = null;
  return entries;
}

function foldEntries(entries) {
  kernel.activeMapper = null;
  kernel.operator.fold(entries);
}

/** Folds each record before the next is mapped, as a script with shared state may read that state in `map`. */
function foldImmediately(entries, succeeded) {
  if (succeeded && entries.length > 0) foldEntries(entries);
  else if (succeeded) kernel.aggregator.commit();
  else kernel.aggregator.rollBack();
  entries.truncate(0);
  kernel.activeMapper = kernel.mapper;
}

function checkSavedWindows(window, canMerge) {
  if (!kernel.saved) return;
  const saved = kernel.saved.windows;
  const reset = "or start afresh with --reset-state.";
  if (["size", "slide"].some((setting) => saved?.[setting] !== window?.[setting])) {
    const was = saved ? `size ${saved.size}ms, slide ${saved.slide}ms` : "no window";
    throw new RejectError(`the window settings differ from those of the saved state (${was}). Put them back, ${reset}`);
  }
  if (saved?.isSliced && !canMerge) {
    throw new RejectError(`the saved windows need merge, and no emit, store or reset. Put the script back, ${reset}`);
  }
}

export function dispatch(headerJson, text = "", argument = undefined) {
  const header = nativeParse(headerJson);
  arrival.time = header.time ?? arrival.time;
  marker.begin(header.skipped);
  try {
    return output.reply({ returned: COMMANDS[header.command](header, text, argument) });
  } catch (error) {
    return output.reply({ failure: describeError(error) });
  } finally {
    marker.leave();
  }
}
