// `parse.syslog`, `parse.accessLog` and `parse.keyValues`. The first two return null for a line in another format.

import { parseTime } from "./parse_time.js";

const QUOTED = String.raw`"([^"\\]*(?:\\.[^"\\]*)*)`;
const ACCESS_LOG = new RegExp(
  String.raw`^(\S+) (\S+) (.+?) \[([^\][]+)\] ${QUOTED}" (\d{3}) (\d+|-)(?: ${QUOTED}" ${QUOTED})?(?=["\s]|$)`,
);
const REQUEST = /^([A-Z-]+) (.+?)(?: (HTTP\/[\d.]+))?$/;
const RFC_5424 = /^<(\d{1,3})>1 (\S+) (\S+) (\S+) (\S+) (\S+) (-|(?:\[(?:[^\]\\]|\\.)*\])+)(?: \uFEFF?(.*))?$/s;
const RFC_3164 =
  /^(?:<(\d{1,3})>)?([a-z]{3} +\d\d? [\d:.]{8,}|\d{4}-\S+) (\S+)(?: +([^\s:[]+)(?:\[(\d+)\])?:)? ?(.*)$/is;
const PAIR = /(?<![^\s,;([])([^\s=,;"([]+)=(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(\S*))/g;
const ESCAPED = { n: "\n", r: "\r", t: "\t" };

const orNull = (text) => (text === undefined || text === "-" ? null : text);
const unquoted = (text) => (text?.includes("\\") ? text.replace(/\\(["\\])/g, "$1") : text);

/** The common and combined formats of Apache and nginx. */
export function parseAccessLog(line) {
  const match = ACCESS_LOG.exec(line);
  const time = match && parseTime(match[4], "%d/%b/%Y:%T %z");
  if (!time) return null;
  const [, ip, , user, , request, status, bytes, referrer, agent] = match;
  const [, method = null, path = null, protocol = null] = REQUEST.exec(unquoted(request)) ?? [];
  return {
    ip,
    user: orNull(user),
    time,
    method,
    path,
    protocol,
    status: Number(status),
    bytes: bytes === "-" ? 0 : Number(bytes),
    referrer: orNull(unquoted(referrer)),
    agent: orNull(unquoted(agent)),
  };
}

/** RFC 5424, RFC 3164, and the lines that syslog daemons write to files. */
export function parseSyslog(line, zone) {
  const rfc5424 = RFC_5424.exec(line);
  const match = rfc5424 ?? RFC_3164.exec(line);
  if (!match) return null;
  const [, priority, stamp, host, program, pid] = match;
  const time = parseTime(stamp, null, zone);
  if (!time && stamp !== "-") return null;
  const entry = {
    time,
    host: orNull(host),
    program: orNull(program),
    pid: /^\d+$/.test(pid) ? Number(pid) : orNull(pid),
    message: match.at(-1) ?? "",
  };
  if (priority) Object.assign(entry, { facility: priority >> 3, severity: priority & 7 });
  return rfc5424 ? Object.assign(entry, { msgid: orNull(rfc5424[6]), data: orNull(rfc5424[7]) }) : entry;
}

/** The `a=1 b="two words"` pairs in a line. Values stay text, so that `007` keeps its zeros. */
export function parseKeyValues(line) {
  const pairs = Array.from(String(line).matchAll(PAIR), ([, key, quoted, singleQuoted, bare]) => [
    key,
    quoted?.replace(/\\(["\\nrt])/g, (_, code) => ESCAPED[code] ?? code) ?? singleQuoted ?? bare.replace(/[,;]$/, ""),
  ]);
  return Object.fromEntries(pairs);
}
