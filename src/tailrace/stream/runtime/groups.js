// Keys shared among several kernels, which between them give just what one kernel would.
//
// A group folds the records of its own keys. It is also told the time of every other record, so that all groups keep
// the same clock and windows: each closes a window, and calls a record late, just when one kernel would.

import { EMITTED, Entries } from "./entries.js";
import { Refusal } from "./errors.js";
import { nativeParse, nativeStringify } from "./json.js";
import { output } from "./output.js";
import { turn } from "./turn.js";

export class KeyGroups {
  constructor(count, stream) {
    this.count = count;
    this.stream = stream;
    output.labelOf = (key) => `${nativeStringify([turn.record, turn.stage, turn.time, turn.part, key])}\t`;
  }

  /** Lines of JSON: how far each record's time is from the one before, and then each group's entries. */
  split({ records, keys, values, times }) {
    const shares = Array.from({ length: this.count }, () => new Entries());
    const { isTimed } = this.stream;
    const strides = [];
    for (let from = 0, to = 0, previous = 0; from < records.length; from = to) {
      let group = null;
      let time = -Infinity;
      for (; to < records.length && records[to] === records[from]; to++) {
        if (keys[to] === EMITTED) continue;
        if (group !== null && this.count > 1) throw new Refusal("a record has several keys; use --workers 1");
        group = hashOf(String(keys[to])) % this.count;
        time = Math.max(time, times[to]);
      }
      for (let i = from; i < to; i++) shares[group ?? 0].add(records[i], keys[i], values[i], times[i]);
      if (!isTimed || group === null || this.count === 1) continue;
      while (strides.length < records[from]) strides.push(null);
      strides.push(time - previous);
      previous = time;
    }
    return [nativeStringify(strides), ...shares.map((share) => share.pack())].join("\n");
  }

  /** Takes the first line that `split` gave, and this group's. */
  fold(text) {
    const { stream } = this;
    const [stridesText, packed] = text.split("\n");
    const strides = nativeParse(stridesText);
    let next = 0;
    let time = 0;
    const passTo = (own) => {
      for (const end = Math.min(own, strides.length); next < end; next++) {
        if (strides[next] === null) continue;
        time += strides[next];
        turn.record = next;
        stream.observe(time);
        stream.windows?.hold(time);
      }
      if (next < strides.length) time += strides[next++] ?? 0;
      turn.record = own;
    };
    stream.fold(Entries.unpack(packed), passTo);
    passTo(strides.length);
    turn.record = 0;
  }
}

/** FNV-1a, with its halves mixed. Saved state depends on it, so it must never change. */
function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (hash ^ (hash >>> 16)) >>> 0;
}
