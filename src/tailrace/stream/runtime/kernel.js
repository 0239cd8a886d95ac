// The runtime's door: the commands that kernel.py gives, in the order in which it first gives them.
//
//   records ─▶ mapper.js ─▶ entries.js ─▶ stream.js ─▶ folder.js ─▶ alerts.js ─▶ output.js
//              enrich, map                time, windows  update, checkEmit

import { firstTopology } from "./aleph2_topology.js";
import { JsonBatch, TextBatch } from "./batches.js";
import { arrival } from "./calendar.js";
import { loadCheckpoint, saveCheckpoint } from "./checkpoint.js";
import { Entries } from "./entries.js";
import { causeOf, origin, Refusal } from "./errors.js";
import { Folder } from "./folder.js";
import { defineGlobals, lookupTable } from "./globals.js";
import { KeyGroups } from "./groups.js";
import { nativeParse, parseExact, teachJson } from "./json.js";
import { lockDown } from "./lockdown.js";
import { Mapper } from "./mapper.js";
import { ColumnBatch, ShapedBatch } from "./narrowed.js";
import { output } from "./output.js";
import { panes } from "./panes.js";
import { steps } from "./steps.js";
import { Stream } from "./stream.js";
import { classify } from "./values.js";

const running = {
  tables: [],
  saved: undefined,
  mapper: null,
  folder: null,
  stream: null,
  groups: null,
  /** The mapper, while it is the one calling the script. */
  stage: null,
  isOneByOne: false,
  fields: null,
};

const COMMANDS = {
  table({ name }, text) {
    running.tables.push([name, lookupTable(text)]);
  },

  /** Before the script is loaded. */
  prepare({ name, firstLine }, params, { buffer, offset }) {
    Object.assign(origin, { name, firstLine });
    steps.gauge = new Int32Array(buffer, offset, 1);
    lockDown();
    teachJson();
    defineGlobals(running, parseExact(params));
  },

  classify: (_, __, globals) =>
    Object.fromEntries(
      Object.entries(globals).map(([name, value]) => [name, value === undefined ? null : classify(value)]),
    ),

  restore(_, checkpoint) {
    running.saved = loadCheckpoint(checkpoint);
  },

  start(options, _, globals) {
    const functions = Object.fromEntries(Object.entries(globals).filter(([, value]) => typeof value === "function"));
    const script = options.isFirstTopology ? firstTopology(functions, globalThis.params, globalThis.emit) : functions;
    const provided = new Set(options.provided);
    const uses = (...names) => Boolean(script.fold) || names.some((name) => provided.has(name));
    const folder = new Folder(script, {
      maxKeys: options.maxKeys,
      provided,
      isRepeatable: options.isRepeatable,
    });
    const { window } = options;
    const canMerge = Boolean(folder.merge) && !uses("emit", "store", "reset", "allEntries", "_map", "mapValueJson");
    const canSlice = canMerge && window?.size > window?.slide && window.size % window.slide === 0;
    checkSavedWindows(window, canMerge);
    output.timeField = options.timeField;
    Object.assign(running, {
      folder,
      mapper: new Mapper(script, { ...options, valuesAsJson: uses("mapValueJson") }),
      stream: new Stream(folder, { ...options, canSlice }, running.saved),
      isOneByOne: options.isOneByOne,
      fields: options.fields,
    });
    running.groups = options.keyGroups ? new KeyGroups(options.keyGroups, running.stream) : null;
  },

  /** The first stage alone. */
  map: withBatch((_, batch) => {
    const entries = mapBatch(batch);
    output.mapped = running.groups ? running.groups.split(entries) : entries.pack();
  }),

  /** The second stage alone. */
  fold({ source }, mapped) {
    running.stream.listenTo(source);
    if (running.groups) running.groups.fold(mapped);
    else foldEntries(Entries.unpack(mapped));
  },

  /** Both stages. */
  process: withBatch(({ source }, batch) => {
    running.stream.listenTo(source);
    foldEntries(mapBatch(batch, running.isOneByOne ? foldAtOnce : undefined));
  }),

  opened({ source }) {
    running.stream.clock.open(source);
  },

  ended({ source }) {
    running.stream.clock.end(source);
    running.stream.catchUp();
  },

  tick({ quietUntil }) {
    running.stream.tick(new Map(Object.entries(quietUntil)));
  },

  finish({ closeWindows }) {
    running.stream.finish(closeWindows);
  },

  settle() {
    for (const pane of panes.values()) {
      for (const cell of pane.unsaved) if (cell.history) running.folder.transaction.settle(cell);
    }
  },

  checkpoint({ isFull }) {
    output.pages = saveCheckpoint(running.stream.save(), isFull);
  },

  page() {
    output.mapped = output.nextPage();
  },

  summary: () => running.stream.summary(),
};

const BATCHES = {
  json: (text) => new JsonBatch(text),
  text: (text) => TextBatch.of(text),
  columns: (text) => new ColumnBatch(text, running.fields),
  "one shape": (text) => ShapedBatch.of(text, running.fields),
};

/** Answers with the number of records, or with null, having done nothing, if they do not have the form named. */
function withBatch(command) {
  return (header, text) => {
    const batch = BATCHES[header.form](text);
    if (batch) command(header, batch);
    return batch?.count ?? null;
  };
}

function mapBatch(batch, afterRecord) {
  running.stage = running.mapper;
  const entries = running.mapper.run(batch, afterRecord);
  running.stage = null;
  return entries;
}

function foldEntries(entries) {
  running.stage = null;
  running.stream.fold(entries);
}

/** A script with more state than its key's may see, in `map`, what the last record's `update` did. */
function foldAtOnce(entries, passed) {
  if (passed && entries.length > 0) foldEntries(entries);
  else if (passed) running.folder.commit();
  else running.folder.rollBack();
  entries.truncate(0);
  running.stage = running.mapper;
}

function checkSavedWindows(window, canMerge) {
  if (!running.saved) return;
  const saved = running.saved.windows;
  const advice = "or start afresh with --reset-state.";
  if (["size", "slide", "lateness"].some((setting) => saved?.[setting] !== window?.[setting])) {
    const was = saved ? `size ${saved.size}ms, slide ${saved.slide}ms, lateness ${saved.lateness}ms` : "no window";
    throw new Refusal(`the window settings differ from those of the saved state (${was}). Put them back, ${advice}`);
  }
  if (saved?.isSliced && !canMerge) {
    throw new Refusal(
      `the saved windows need merge, and a script with no emit, store or reset. Keep to that, ${advice}`,
    );
  }
}

export function dispatch(headerJson, text = "", argument = undefined) {
  const header = nativeParse(headerJson);
  arrival.time = header.time ?? arrival.time;
  steps.begin(header.skipped);
  try {
    return output.reply({ answer: COMMANDS[header.command](header, text, argument) });
  } catch (error) {
    return output.reply({ failure: causeOf(error) });
  } finally {
    steps.leave();
  }
}
