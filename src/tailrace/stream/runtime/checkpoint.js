// A checkpoint is lines of JSON: a header, and then the cells of each pane, all of them or those that changed.

import { Refusal } from "./errors.js";
import { nativeParse, nativeStringify } from "./json.js";
import { ABSENT, paneNamed, panes } from "./panes.js";
import { decode, encode } from "./values.js";

const CHECKPOINT_FORMAT = 1;
const CELLS_PER_LINE = 10_000;

// A cell is stored as its key, its flags, its state unless it is removed, and its last value if it has one.
const REMOVED = 1;
const FRESH = 2;
const HAS_LAST_VALUE = 4;

/** Yields the text piece by piece. */
export function* saveCheckpoint(stream, isFull) {
  yield nativeStringify({ format: CHECKPOINT_FORMAT, panes: [...panes.keys()], stream: encode(stream) });
  for (const [name, pane] of panes) {
    const cells = isFull ? [...pane.cells.values()] : pane.unsaved;
    for (let start = 0; start < cells.length; start += CELLS_PER_LINE) {
      const row = [name];
      for (const cell of cells.slice(start, start + CELLS_PER_LINE)) saveCell(cell, row);
      yield `\n${nativeStringify(row)}`;
    }
    for (const cell of pane.unsaved) cell.isUnsaved = false;
    pane.unsaved = [];
  }
}

function saveCell({ key, state, isFresh, lastValue }, row) {
  if (state === ABSENT) return row.push(encode(key), REMOVED);
  row.push(encode(key), (isFresh ? FRESH : 0) | (lastValue === undefined ? 0 : HAS_LAST_VALUE), encode(state));
  if (lastValue !== undefined) row.push(lastValue);
}

/** Applies a checkpoint to the panes, and gives what the stream saved beside them. */
export function loadCheckpoint(text) {
  const [headerLine, ...lines] = text.split("\n");
  const header = nativeParse(headerLine);
  if (header.format > CHECKPOINT_FORMAT) {
    throw new Refusal("the saved state comes from a later Tailrace. Upgrade, or start afresh with --reset-state.");
  }
  const kept = new Set(header.panes);
  for (const name of panes.keys()) if (!kept.has(name)) panes.delete(name);
  for (const name of kept) paneNamed(name); // an empty one too holds its window open
  for (const line of lines) loadCells(nativeParse(line));
  return decode(header.stream);
}

function loadCells(row) {
  const pane = paneNamed(row[0]);
  for (let i = 1; i < row.length; ) {
    const key = decode(row[i++]);
    const flags = row[i++];
    if (flags & REMOVED) {
      pane.cells.delete(key);
    } else {
      const cell = pane.cell(key);
      cell.state = decode(row[i++]);
      cell.isFresh = Boolean(flags & FRESH);
      cell.lastValue = flags & HAS_LAST_VALUE ? row[i++] : undefined;
    }
  }
}
