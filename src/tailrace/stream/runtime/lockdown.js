// V8 has no files, network or processes of its own. This removes whatever could run code outside a record's turn.

const FORBIDDEN = [
  "AsyncDisposableStack",
  "Atomics",
  "FinalizationRegistry",
  "Promise",
  "Proxy",
  "SharedArrayBuffer",
  "WeakRef",
  "WebAssembly",
  "__timer_manager",
  "clearTimeout",
  "setTimeout",
];

export function lockDown() {
  for (const name of FORBIDDEN) {
    if (!Reflect.deleteProperty(globalThis, name)) globalThis[name] = undefined;
  }
  delete Array.fromAsync;
}
