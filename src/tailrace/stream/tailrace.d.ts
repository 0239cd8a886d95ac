// The globals that a Tailrace script can use, and the types of the functions that it may define.
// For completion in an editor, keep a copy beside the script and start the script with:
//
//   /// <reference path="tailrace.d.ts" />

declare namespace Tailrace {
  /** A JSON object. An integer beyond 2^53 is a `bigint`. */
  // biome-ignore lint/suspicious/noExplicitAny: only the script knows its records' fields
  type Fields = { [name: string]: any };
  type Key = string | number | bigint | boolean;
  /** JSON values, BigInt, Date, Map and Set, nested in any way. */
  // biome-ignore lint/suspicious/noExplicitAny: only the script knows its state's shape
  type State = any;

  /** In epoch milliseconds. A window includes its start and excludes its end. */
  interface Window {
    readonly start: number;
    readonly end: number;
  }

  interface Mapped {
    mapKey: Key;
    mapValue?: State;
    /** A Date, a timestamp as text, or an epoch number from seconds to nanoseconds. The default is the arrival time. */
    time?: Date | string | number | bigint;
  }

  /** Returning nothing keeps the record as the function left it; `null` drops it. */
  // biome-ignore lint/suspicious/noConfusingVoidType: a function with no return statement returns void
  type Enrich = (record: Fields) => Fields | Fields[] | null | void;
  type MapRecord = (jsonIn: string) => Mapped | Mapped[] | null;
  /** `state` is `null` at first. The default counts the values. */
  type Update = (mapKey: Key, state: State, value: State) => State;
  /** Called for each key at each tick, or as a window closes. */
  type CheckEmit = (mapKey: Key, state: State, window?: Window) => Fields | string | null;
  /** Two states as one; `a` is the earlier. It lets overlapping windows share work. */
  type Merge = (a: State, b: State) => State;
  /** Replaces the step that calls `update` and `store`. */
  type Fold = (mapKey: Key, mapValueJson: string) => void;

  interface Table {
    /** Keys are compared as text, so 404 finds "404". */
    get(key: Key): Readonly<Fields> | undefined;
    has(key: Key): boolean;
    keys(): IterableIterator<string>;
    values(): IterableIterator<Readonly<Fields>>;
    readonly size: number;
  }

  interface SyslogLine {
    time: Date | null;
    host: string | null;
    program: string | null;
    pid: number | string | null;
    message: string;
    /** These two are there if the line starts with a priority. */
    facility?: number;
    severity?: number;
    /** These two are there in RFC 5424. */
    msgid?: string | null;
    data?: string | null;
  }

  interface AccessLogLine {
    ip: string | null;
    user: string | null;
    time: Date;
    method: string | null;
    path: string | null;
    protocol: string | null;
    /** Null in Apache's ssl_request_log. */
    status: number | null;
    bytes: number;
    referrer: string | null;
    agent: string | null;
    /** These are there only if the line has them. */
    host?: string;
    port?: number | null;
    forwardedFor?: string;
    tlsVersion?: string;
    cipher?: string;
  }

  interface ErrorLogLine {
    time: Date;
    level: string;
    module: string | null;
    pid: number | null;
    ip: string | null;
    message: string;
  }
}

/** Add a record, or its JSON text, to the results. */
declare function emit(record: Tailrace.Fields | string): void;
declare function store(mapKey: Tailrace.Key, state: Tailrace.State): void;
/** Forget a key. Inside `update`, it overrides the returned state. */
declare function reset(mapKey: Tailrace.Key): void;
/** Every key's state, in the current window if there are windows. A script that uses this gets one worker. */
declare function allEntries(): Map<Tailrace.Key, Tailrace.State>;
/** Write to the log, at most 100 lines a second. `console.log` does the same. */
declare function print(...values: unknown[]): void;

declare const params: Readonly<Tailrace.Fields>;
declare const tables: { readonly [name: string]: Tailrace.Table };

/** A zone is an offset such as `+01:00` or a name such as `Europe/Zurich`. It applies to a timestamp without one. */
declare const parse: {
  syslog(line: string, zone?: string): Tailrace.SyslogLine | null;
  accessLog(line: string): Tailrace.AccessLogLine | null;
  errorLog(line: string, zone?: string): Tailrace.ErrorLogLine | null;
  keyValues(line: string): { [key: string]: string | null };
  /** `format` is in strftime's directives. Without one, the usual timestamps of logs are read. */
  time(text: string | number | bigint, format?: string | null, zone?: string): Date | null;
};
